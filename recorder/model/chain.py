"""The kinematics of any description, on plain floats so that the servo loop can afford them."""

import copy
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from recorder.model.kinematics import Kinematics
from recorder.model.robot import Link, Robot, with_links
from recorder.pose import Quat, Vec3, displacement, multiply, rotated, to_quat, to_rotvec
from recorder.pose.jacobians import Jacobian, joint_motion, tool_motion

Frame = tuple[Vec3, Quat]
Drive = tuple[int, float, float]  # which of the arm's joints moves a link, a multiplier and an offset
_BASE: Frame = ((0.0, 0.0, 0.0), (0.0, 0.0, 0.0, 1.0))
# For each radian that the joints turn for the tool's sake, the elbow swings back by this many times its
# distance from its posture, and by no more than the second figure.
_RETURN_PER_RAD, _MOST_RETURN = 4.0, 0.3


def _drive(link: Link, joint_names: Sequence[str]) -> Drive | None:
    mimic = link.mimic
    if link.kind == "fixed" or (name := mimic.joint if mimic else link.joint) not in joint_names:
        return None
    return (joint_names.index(name), mimic.multiplier if mimic else 1.0, mimic.offset if mimic else 0.0)


class _Step(NamedTuple):
    """From a parent's frame to a link's, with all that can be worked out beforehand."""

    parent: int  # 0 is the base frame
    shift_m: Sequence[float]
    turn: Quat
    drive: Drive | None
    half_turn: Quat  # `turn` when the joint stands at half a turn; any other angle is a mix of the two
    slide: Sequence[float]  # a prismatic joint's axis in the parent's frame, and otherwise empty


class _Walk:
    """Works out the frames of some links, among which are all their parents."""

    def __init__(self, links: Sequence[Link], joint_names: Sequence[str]) -> None:
        places = {link.name: at for at, link in enumerate(links, 1)}
        self._steps = [
            _Step(
                0 if link.parent is None else places[link.parent],
                link.origin[:3],
                turn := to_quat(link.origin[3:]),
                _drive(link, joint_names),
                multiply(turn, (*link.axis, 0.0)),
                rotated(link.origin[3:], link.axis) if link.kind == "prismatic" else (),
            )
            for link in links
        ]
        self._last: tuple[tuple[float, ...] | None, list[Frame]] = (None, [])

    def frames(self, joint: Sequence[float]) -> list[Frame]:
        angles, frames = self._last  # a pose and its Jacobian are mostly wanted one after the other
        if angles == (joint := tuple(joint)):
            return frames
        frames = [_BASE]
        for parent, (a, b, c), turn, drive, (hx, hy, hz, hw), slide in self._steps:
            if drive:
                value = joint[drive[0]] * drive[1] + drive[2]
                if slide:
                    a, b, c = a + slide[0] * value, b + slide[1] * value, c + slide[2] * value
                else:
                    sin, cos, (x, y, z, w) = math.sin(value / 2), math.cos(value / 2), turn
                    turn = x * cos + hx * sin, y * cos + hy * sin, z * cos + hz * sin, w * cos + hw * sin
            (px, py, pz), quat = frames[parent]
            x, y, z, w = quat
            i, j, k = 2 * (y * c - z * b), 2 * (z * a - x * c), 2 * (x * b - y * a)
            px += a + w * i + y * k - z * j
            py += b + w * j + z * i - x * k
            pz += c + w * k + x * j - y * i
            frames.append(((px, py, pz), multiply(quat, turn)))
        del frames[0]
        self._last = joint, frames
        return frames


class Chain(Kinematics):
    """What is called the flange elsewhere is the description's `tool_link`."""

    def __init__(self, robot: Robot) -> None:
        self.robot, self.model = robot, robot.name
        self.joint_names = robot.joint_names
        self.joint_limits_rad = robot.joint_limits
        self.drives = [_drive(link, robot.joint_names) for link in robot.links]
        path = robot.path_to(robot.tool_link)
        self._whole, self._to_tool = _Walk(robot.links, robot.joint_names), _Walk(path, robot.joint_names)
        self._axes = [
            (at, link.axis, link.kind == "prismatic", drive)
            for at, link in enumerate(path)
            if (drive := _drive(link, robot.joint_names))
        ]
        speeds = [link.max_speed or math.inf for link in robot.joints]
        self._speed_ranges_rad_s = [(-most, most) for most in speeds] if min(speeds) < math.inf else []
        self._posture: Sequence[float] = ()

    def with_posture(self, joint: Sequence[float]) -> "Chain":
        """The same, but `inverse` keeps an elbow that is free to swing near to where these joints have it."""
        held = copy.copy(self)
        held._posture = tuple(joint) if len(joint) > 6 else ()
        return held

    def carrying(self, links: Sequence[Link]) -> "Chain":
        """The same, with the shapes of a gripper or a tool that is fixed to it."""
        laden = copy.copy(self)
        laden.robot = robot = with_links(self.robot, links)
        laden.drives = [_drive(link, robot.joint_names) for link in robot.links]
        laden._whole = _Walk(robot.links, robot.joint_names)
        return laden

    def frames(self, joint: Sequence[float]) -> list[Frame]:
        """The frame of each of the robot's links, in the base frame."""
        return self._whole.frames(joint)

    def forward(self, joint: Sequence[float]) -> tuple[float, ...]:
        position, turn = self._to_tool.frames(joint)[-1]
        return (*position, *to_rotvec(turn))

    def jacobian(self, joint: Sequence[float]) -> Jacobian:
        frames = self._to_tool.frames(joint)
        fx, fy, fz = frames[-1][0]
        columns: list[Sequence[float]] = [()] * len(joint)
        for at, (a, b, c), slides, (index, share, _) in self._axes:
            (px, py, pz), (x, y, z, w) = frames[at]
            i, j, k = 2 * (y * c - z * b), 2 * (z * a - x * c), 2 * (x * b - y * a)
            a = (a + w * i + y * k - z * j) * share
            b = (b + w * j + z * i - x * k) * share
            c = (c + w * k + x * j - y * i) * share
            dx, dy, dz = fx - px, fy - py, fz - pz
            own = (
                (a, b, c, 0, 0, 0) if slides else (b * dz - c * dy, c * dx - a * dz, a * dy - b * dx, a, b, c)
            )
            others = columns[index]  # a mimic joint adds to the column of the one that it follows
            columns[index] = [p + q for p, q in zip(others, own, strict=True)] if others else own
        return columns

    def inverse(self, pose: Sequence[float], near: Sequence[float]) -> Sequence[float] | None:
        """Turning seven joints as little as possible walks the elbow away with each lap of the tool.

        So with a posture it is drawn back, in step with the tool's motion: while the tool rests, so does it.
        """
        if self._posture:
            jacobian = self.jacobian(near)
            step_rad = math.hypot(*joint_motion(jacobian, displacement(self.forward(near), pose)))
            back = [goal - angle for goal, angle in zip(self._posture, near, strict=True)]
            moves_tool = joint_motion(jacobian, tool_motion(jacobian, back))
            swing = [whole - part for whole, part in zip(back, moves_tool, strict=True)]
            rate = _MOST_RETURN / max(math.hypot(*swing), _MOST_RETURN / _RETURN_PER_RAD)
            near = [angle + turn * min(rate * step_rad, 1.0) for angle, turn in zip(near, swing, strict=True)]
        return super().inverse(pose, near)

    def singularities(self, joint: Sequence[float]) -> dict[str, float]:
        nearest: dict[str, float] = {}
        for each in self.robot.singular_angles:
            angle_rad = abs(math.remainder(joint[each.joint] - each.angle_rad, math.tau))
            nearest[each.part] = min(angle_rad, nearest.get(each.part, math.inf))
        return nearest

    def speed_ranges_rad_s(self, joint: Sequence[float]) -> Sequence[tuple[float, float]]:
        return self._speed_ranges_rad_s


@lru_cache(maxsize=64)
def chain_of(robot: Robot) -> Chain:
    return Chain(robot)
