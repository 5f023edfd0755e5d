"""How far each link of an arm is from all that it could hit. MuJoCo measures, and simulates nothing."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, product
from typing import NamedTuple

import mujoco
import numpy as np

from recorder.model.chain import Drive, chain_of
from recorder.model.robot import IDENTITY, Capsule, Link, Robot
from recorder.pose import compose, multiply, rotated, to_quat, to_rotvec
from recorder.schema.limits import Limits

FAR_M = 0.08  # a wider gap is not measured
_ABOVE_FLOOR_M, _BETWEEN_FINGERS_M = 0.004, 0.003
_FINGER_SINKS_M = 0.005  # its capsule's axis may, since the capsule is longer than the finger
_OWN = "its own"
_LEAST_M = 1e-5  # MuJoCo takes no size of 0


class Box(NamedTuple):
    pose: Sequence[float]  # of its middle
    half_m: Sequence[float]


class Placed(NamedTuple):
    robot: Robot
    pose: Sequence[float]  # of its base


class _Shape(NamedTuple):
    name: str  # in MuJoCo's model
    link: Link
    capsule: Capsule
    # By each moving link that carries it: the most that it travels for a radian or a metre of that joint.
    levers_m: Mapping[int, float]


def _numbers(*values: float) -> str:
    return " ".join(repr(float(value)) for value in values)


def _place(pose: Sequence[float]) -> str:
    x, y, z, w = to_quat(pose[3:])
    return f'pos="{_numbers(*pose[:3])}" quat="{_numbers(w, x, y, z)}"'


def _travel_m(link: Link) -> float:
    """The furthest that a link's frame lies from its parent's."""
    slide_m = max(map(abs, link.limits or (0.0,))) if link.kind == "prismatic" else 0.0
    return math.hypot(*link.origin[:3]) + slide_m


def reach_m(robot: Robot) -> float:
    """No part of the arm is ever further from its base."""
    return max(
        (
            sum(map(_travel_m, robot.path_to(link.name))) + math.hypot(*end) + each.radius_m
            for link in robot.links
            for each in link.capsules
            for end in (each.start_m, each.end_m)
        ),
        default=0.0,
    )


class _Arm:
    """One arm as MuJoCo's bodies."""

    def __init__(self, number: int, robot: Robot, pose: Sequence[float]) -> None:
        self.robot, self._number = robot, number
        self._drive_of = chain_of(robot).drives
        self.drives: list[Drive] = []  # in MuJoCo's order
        self.shapes: list[_Shape] = []
        self.xml = f"<body {_place(pose)}>{''.join(self._bodies(None, {}))}</body>"

    def _bodies(self, parent: str | None, turning_m: Mapping[int, float]) -> Iterator[str]:
        """`turning_m` has, for each moving link above, the furthest that the parent's frame is from it."""
        links = self.robot.links
        for at, link in ((at, link) for at, link in enumerate(links) if link.parent == parent):
            yield f"<body {_place(link.origin)}>"
            away_m = {above: length_m + _travel_m(link) for above, length_m in turning_m.items()}
            if drive := self._drive_of[at]:
                self.drives.append(drive)
                away_m[at], kind = 0.0, "slide" if link.kind == "prismatic" else "hinge"
                yield f'<joint type="{kind}" axis="{_numbers(*link.axis)}"/>'
                yield '<inertial pos="0 0 0" mass="1" diaginertia="1 1 1"/>'
            for each in link.capsules:
                name, ends = f"{self._number}/{len(self.shapes)}", (each.start_m, each.end_m)
                out_m = max(math.hypot(*end) for end in ends)
                levers_m = {k: 1.0 if links[k].kind == "prismatic" else m + out_m for k, m in away_m.items()}
                self.shapes.append(_Shape(name, link, each, levers_m))
                form = f'type="capsule" fromto="{_numbers(*each.start_m, *each.end_m)}"'
                if math.dist(*ends) < _LEAST_M:
                    form = f'type="sphere" pos="{_numbers(*each.start_m)}"'
                yield f'<geom name="{name}" {form} size="{_numbers(max(each.radius_m, _LEAST_M))}"/>'
            yield from self._bodies(link.name, away_m)
            yield "</body>"

    def positions(self, joint: Sequence[float]) -> list[float]:
        return [joint[index] * multiplier + offset for index, multiplier, offset in self.drives]

    def by_joint(self, levers_m: Mapping[int, float]) -> list[float]:
        joints_m = [0.0] * len(self.robot.joint_names)
        for at, lever_m in levers_m.items():
            index, multiplier, _ = self._drive_of[at] or (0, 0.0, 0.0)
            joints_m[index] += lever_m * abs(multiplier)
        return joints_m

    def longest_levers_m(self) -> list[float]:
        levers_m = [self.by_joint(shape.levers_m) for shape in self.shapes]
        return [max(each) for each in zip(self.by_joint({}), *levers_m, strict=True)]

    def lifting(self, shape: _Shape) -> dict[int, float]:
        """Its levers, less the first ones that only carry it about at one height."""
        levers_m, turn = dict(shape.levers_m), (0.0, 0.0, 0.0, 1.0)
        for link in self.robot.path_to(shape.link.name):
            turn = multiply(turn, to_quat(link.origin[3:]))
            if (at := self.robot.links.index(link)) in levers_m:
                upright = abs(rotated(to_rotvec(turn), link.axis)[2])
                if abs(upright - (link.kind != "prismatic")) > 1e-6:
                    break
                del levers_m[at]
        return levers_m


class Gaps:
    """A gap is how much nearer two things may come. Each is known by its words, such as "a came near b".

    All poses are in the arm's base frame.
    """

    def __init__(
        self, robot: Robot, limits: Limits, boxes: Mapping[str, Box], others: Mapping[str, Placed]
    ) -> None:
        self._own = own = _Arm(0, robot, IDENTITY)
        self._others = {name: _Arm(at, *each) for at, (name, each) in enumerate(others.items(), 1)}
        self.levers_m: dict[str, list[float]] = {}  # the most that each joint changes a gap, for a radian
        self.other_arm: dict[str, str] = {}  # of those gaps that are to another arm
        self.to_itself: set[str] = set()
        self.longest_levers_m = own.longest_levers_m()
        self.others_levers_m = {name: arm.longest_levers_m() for name, arm in self._others.items()}
        pairs = []
        for shape, name, what, least_m, levers_m, whose in self._pairs(limits, boxes):
            words, joints_m = f"{shape.link.name} came near {what}", own.by_joint(levers_m)
            self.levers_m[words] = list(map(max, joints_m, self.levers_m.get(words, joints_m)))
            if whose == _OWN:
                self.to_itself.add(words)
            elif whose:
                self.other_arm[words] = whose
            pairs.append((shape.name, name, words, least_m))
        self._model = model = mujoco.MjModel.from_xml_string(self._xml(limits.floor, boxes, pairs))
        self._data = mujoco.MjData(model)
        self._qpos = self._data.qpos[: len(own.drives)]
        ids = {model.geom(at).name: at for at in range(model.ngeom)}
        self._rules: list[dict[int, tuple[str, float]]] = [{} for _ in ids]
        for a, b, words, least_m in pairs:
            self._rules[ids[a]][ids[b]] = self._rules[ids[b]][ids[a]] = words, least_m
        self._spans: dict[str, tuple[slice, slice]] = {}  # of another arm's joints, and of its shapes
        start = len(own.drives)
        for name, arm in self._others.items():
            first = ids[arm.shapes[0].name]
            self._spans[name] = slice(start, start + len(arm.drives)), slice(first, first + len(arm.shapes))
            start += len(arm.drives)
        self._radii_m = model.geom_size[:, 0].copy()
        self._halves_m = model.geom_rbound - self._radii_m

    def _pairs(
        self, limits: Limits, boxes: Mapping[str, Box]
    ) -> Iterator[tuple[_Shape, str, str, float, Mapping[int, float], str]]:
        """A shape, what it may hit (by name and in words), their least distance, the levers, and whose."""
        own, clearance_m = self._own, limits.clearance_m
        for shape in own.shapes:
            if lifting := own.lifting(shape):
                sunk_m = -shape.capsule.radius_m - _FINGER_SINKS_M
                least_m = sunk_m if shape.link.is_finger else _ABOVE_FLOOR_M
                yield shape, "floor", "the floor", least_m, lifting, ""
            for at, name in enumerate(boxes if shape.levers_m else ()):
                yield shape, f"box/{at}", f"the obstacle {name}", clearance_m, shape.levers_m, ""
        unchecked = set(map(frozenset, own.robot.unchecked_pairs))
        for a, b in combinations(own.shapes, 2):
            both = {**a.levers_m, **b.levers_m}
            between = {at: both[at] for at in a.levers_m.keys() ^ b.levers_m.keys()}
            is_clear = a.link.name in b.capsule.clear_of or b.link.name in a.capsule.clear_of
            if between and not is_clear and frozenset((a.link.name, b.link.name)) not in unchecked:
                yield b, a.name, f"{_OWN} {a.link.name}", clearance_m, between, _OWN
        for name, arm in self._others.items():
            for a, b in product(own.shapes, arm.shapes):
                are_fingers = a.link.is_finger and b.link.is_finger
                least_m = min(_BETWEEN_FINGERS_M, clearance_m) if are_fingers else clearance_m
                if a.levers_m or b.levers_m:
                    yield a, b.name, f"{name}'s {b.link.name}", least_m, a.levers_m, name

    def _xml(self, floor_m: float, boxes: Mapping[str, Box], pairs: Sequence[tuple]) -> str:
        world = [f'<geom name="floor" type="plane" size="0 0 1" pos="{_numbers(0, 0, floor_m)}"/>']
        for at, (pose, half_m) in enumerate(boxes.values()):
            world.append(f'<geom name="box/{at}" type="box" size="{_numbers(*half_m)}" {_place(pose)}/>')
        world += [arm.xml for arm in (self._own, *self._others.values())]
        contact = (
            f'<pair geom1="{a}" geom2="{b}" margin="{_numbers(FAR_M + max(least_m, 0))}"/>'
            for a, b, _, least_m in pairs
        )
        return (
            f'<mujoco><compiler inertiafromgeom="false"/><size memory="{1024 + 4 * len(pairs)}K"/>'
            '<default><geom contype="0" conaffinity="0"/></default>'
            f"<worldbody>{''.join(world)}</worldbody><contact>{''.join(contact)}</contact></mujoco>"
        )

    def at(self, joint: Sequence[float]) -> dict[str, float]:
        """The gaps under `FAR_M` with the arm at these joints. One that is too narrow is negative."""
        self._qpos[:] = self._own.positions(joint)
        mujoco.mj_kinematics(self._model, self._data)
        mujoco.mj_collision(self._model, self._data)
        contact, rules, gaps_m = self._data.contact, self._rules, dict[str, float]()
        for (a, b), distance_m in zip(contact.geom.tolist(), contact.dist.tolist(), strict=True):
            words, least_m = rules[a][b]
            if distance_m - least_m < gaps_m.get(words, FAR_M):
                gaps_m[words] = distance_m - least_m
        return gaps_m

    def place(self, name: str, way: Sequence[Sequence[float]], swell_m: float = 0.0) -> None:
        """Put another arm at the middle of a way, with each shape so swollen that it covers the whole way."""
        model, data, arm, (joints, shapes) = self._model, self._data, self._others[name], self._spans[name]
        middle = [(first + last) / 2 for first, last in zip(way[0], way[-1], strict=True)]
        radii_m, halves_m = self._radii_m[shapes] + swell_m, self._halves_m[shapes]
        if any(joint != way[0] for joint in way):
            ends = np.empty((len(way) + 1, 2, len(halves_m), 3))
            for at, joint in enumerate((middle, *way)):
                data.qpos[joints] = arm.positions(joint)
                mujoco.mj_kinematics(model, data)
                centres, along = data.geom_xpos[shapes], data.geom_xmat[shapes, 2::3] * halves_m[:, None]
                ends[at, 0], ends[at, 1] = centres + along, centres - along
            radii_m += np.sqrt(np.square(ends[1:] - ends[0]).sum(axis=3).max(axis=(0, 1)))
        data.qpos[joints] = arm.positions(middle)
        model.geom_size[shapes, 0], model.geom_rbound[shapes] = radii_m, radii_m + halves_m


def box_between(low_m: Sequence[float], high_m: Sequence[float], frame: Sequence[float]) -> Box:
    """The corners are given in a frame that has this pose."""
    middle = [(low + high) / 2 for low, high in zip(low_m, high_m, strict=True)]
    half_m = [(high - low) / 2 for low, high in zip(low_m, high_m, strict=True)]
    return Box(compose(frame, (*middle, 0.0, 0.0, 0.0)), half_m)
