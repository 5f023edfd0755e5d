"""The arms that `sim-arm` can be, and how each one stands to the task."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from recorder.model.bundled import FR3, PANDA, SO101
from recorder.model.chain import Chain, chain_of
from recorder.model.robot import FLANGE, Capsule, Link, Robot
from recorder.model.ur import UR5E
from recorder.pose import Vec3, compose, invert, rotated
from recorder.pose.jacobians import at_tool, joint_motion

from ...servos.so101 import SAFETY_DEFAULTS
from .task import LANE_Y_M, START_M, TOOL_LENGTH_M, TOOL_RADIUS_M

# With a calibration board the tool starts here, from where it can turn and a wrist camera sees it all.
RAISED_M = (0.0, LANE_Y_M, 0.28)
_HELD_OUT = (0.0, -0.14, 0.0, -0.72 * math.pi, 0.0, 0.0)  # from the tip, facing up and to the table's front
_ROD = Capsule((0.0, 0.0, 0.0), (0.0, 0.0, TOOL_LENGTH_M - TOOL_RADIUS_M), TOOL_RADIUS_M)
_FINGERS = tuple(Capsule((x, 0.0, 0.015), (x, 0.0, 0.085), 0.021) for x in (-0.031, 0.031))  # at any opening
_pointing = lru_cache(maxsize=2)(rotated)  # the tool often keeps its rotation from tick to tick


class Stance(NamedTuple):
    """What makes a body of a URDF. The arm's process works it out, and leaves it for those that watch."""

    robot: Robot
    start: tuple[float, ...]
    raised: tuple[float, ...]
    ahead: Vec3
    scale: float


@dataclass(frozen=True)
class Body:
    """The task has its own coordinates, which are a UR5e's. A small arm gets a small copy in front of it."""

    kinematics: Chain
    posture: Sequence[float]  # near the joints that it starts with
    tool_m: float = TOOL_LENGTH_M
    down: Vec3 = (math.pi, 0.0, 0.0)  # the tool's rotation at the start
    scale: float = 1.0  # metres for each metre of the task
    task_yaw_rad: float = 0.0  # of the task's axes, in the arm's base frame
    has_wrench: bool = True
    raised: tuple[float, ...] = ()  # its joints beside a calibration board, if it cannot point down up there
    safety: Mapping[str, Any] = field(default_factory=dict)
    start: tuple[float, ...] = ()  # its first joints, if they were searched for
    ahead: Vec3 = (0.0, 0.0, 1.0)  # where its tool points, in the tool's frame

    @classmethod
    def of(cls, stance: Stance) -> "Body":
        chain, scale = chain_of(stance.robot), stance.scale
        x, y, z, rx, ry, rz = chain.forward(stance.start)
        side_m = round(1.5 * max(scale, math.hypot(x, y, z)), 2)
        box = {
            "workspace_min_m": [-side_m, -side_m, round(min(0.02 * scale, z - 0.005), 3)],
            "workspace_max_m": [side_m] * 3,
        }
        places: dict[str, Any] = {"raised": stance.raised, "start": stance.start, "ahead": stance.ahead}
        return cls(chain, stance.start, 0.0, (rx, ry, rz), scale, math.pi / 2, safety=box, **places)

    def with_tool(self, *, gripper: bool) -> Chain:
        """With the shapes of the rod and the simulated gripper, unless it has a tool of its own."""
        if not self.tool_m:
            return self.kinematics
        capsules = (_ROD, *_FINGERS) if gripper else (_ROD,)
        return self.kinematics.carrying([Link("tool", FLANGE, capsules=capsules, is_finger=True)])

    def to_base(self, point: Sequence[float]) -> Vec3:
        """A point or a velocity of the task, in the arm's base frame. With no z, it lies on the table."""
        x, y, z = (*point, 0.0)[:3]
        cos, sin = math.cos(self.task_yaw_rad) * self.scale, math.sin(self.task_yaw_rad) * self.scale
        return cos * x - sin * y, sin * x + cos * y, z * self.scale

    def to_task(self, position: Sequence[float]) -> Vec3:
        if not self.task_yaw_rad and self.scale == 1:
            return position[0], position[1], position[2]
        cos, sin = math.cos(self.task_yaw_rad) / self.scale, math.sin(self.task_yaw_rad) / self.scale
        x, y, z = position
        return cos * x + sin * y, cos * y - sin * x, z / self.scale

    def _along_tool(self, pose: Sequence[float], length_m: float) -> tuple[float, ...]:
        x, y, z = _pointing(rotation := tuple(pose[3:]), self.ahead)
        return (pose[0] + x * length_m, pose[1] + y * length_m, pose[2] + z * length_m, *rotation)

    def tool_pose(self, joint: Sequence[float]) -> tuple[float, ...]:
        return self._along_tool(self.kinematics.forward(joint), self.tool_m)

    def joints_for(self, pose: Sequence[float], near: Sequence[float]) -> tuple[float, ...] | None:
        joint = self.kinematics.inverse(self._along_tool(pose, -self.tool_m), near)
        return tuple(joint) if joint else None

    def first_joints(self, *, raised: bool = False) -> tuple[float, ...]:
        if known := self.raised if raised else self.start:
            return known
        joint = self.joints_for((*self.to_base(RAISED_M if raised else START_M), *self.down), self.posture)
        assert joint is not None
        return joint

    @cached_property
    def path(self) -> list[tuple[int, Vec3]]:
        """Each joint on the way to the tool, and then the tool: its place among the links, and its axis."""
        robot = self.kinematics.robot
        links = robot.path_to(robot.tool_link)
        joints = [(robot.links.index(link), link.axis) for link in links if link.kind != "fixed"]
        return [*joints, (robot.links.index(links[-1]), self.ahead)]

    @cached_property
    def laid_board(self) -> tuple[float, ...]:
        """The middle of a calibration board on the table, in the base frame. The raised tool points at it."""
        pose = self.tool_pose(self.first_joints(raised=True))
        spot = self._along_tool(pose, -pose[2] / min(rotated(pose[3:], self.ahead)[2], -0.1))
        return compose((*spot[:3], 0, 0, self.task_yaw_rad), (0, 0, 0, math.pi, 0, 0))

    @cached_property
    def held_board(self) -> tuple[float, ...]:
        """The middle of a calibration board on the tool, in the tool's frame."""
        turn = self.tool_pose(self.first_joints(raised=True))[3:]
        return compose(invert((0, 0, 0, *turn)), compose((0, 0, 0, 0, 0, self.task_yaw_rad), _HELD_OUT))

    def joint_velocity(self, joint: Sequence[float], twist: Sequence[float]) -> list[float]:
        kinematics = self.kinematics
        jacobian = at_tool(kinematics.jacobian(joint), kinematics.forward(joint), self.tool_pose(joint))
        return joint_motion(jacobian, twist, metres_a_radian=0.1, damping_m=0.002)


BODIES = {  # a URDF's joins them under a hash of its stance
    "ur5e": Body(UR5E, (1.2, -1.4, 2.0, -2.2, -math.pi / 2, 2.8)),
    "fr3": Body(
        FR3,
        (-1.8, 0.5, 0.0, -2.2, 0.0, 2.7, -0.2),
        down=(math.pi / math.sqrt(2), -math.pi / math.sqrt(2), 0.0),
    ),
    "so101": Body(
        SO101,
        (0.3, 0.1, 0.3, 1.1, 0.3),
        tool_m=0.0,
        down=(0.0, math.pi, 0.0),
        scale=0.42,
        task_yaw_rad=math.pi / 2,
        has_wrench=False,
        raised=(0.0, -0.2, -0.2, 1.15, 0.0),
        safety={
            "workspace_min_m": [0.0, -0.35, 0.005],
            "workspace_max_m": [0.45, 0.35, 0.45],
            **SAFETY_DEFAULTS,
        },
    ),
}
BODIES["panda"] = replace(BODIES["fr3"], kinematics=PANDA)
