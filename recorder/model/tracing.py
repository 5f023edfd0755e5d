"""A description for an arm whose driver has only kinematics of its own, so that a dataset can keep them."""

import math
import random
from collections.abc import Sequence
from itertools import combinations, pairwise
from operator import mul
from typing import Any, NamedTuple

from msgspec.structs import replace

from recorder.model.chain import Chain
from recorder.model.kinematics import Kinematics
from recorder.model.robot import FLANGE, Capsule, Link, Mimic, Robot
from recorder.pose import displacement

_NUDGE_RAD, _NONE = 0.5, 1e-6
_CHECKS, _MOST_ERROR = 20, 2e-4  # in metres and radians
_LINE_RADIUS_M = 0.001


class _Axis(NamedTuple):
    """How one joint moves the tool from the middle of every range, in the base frame."""

    direction: Any
    point: Any  # None for a joint that slides
    keeps_level: bool = False  # the tool goes round without turning, as on a parallelogram


def _sum(a: Sequence[float], b: Sequence[float], times: float) -> Any:
    return tuple(p + q * times for p, q in zip(a, b, strict=True))


def _cross(a: Sequence[float], b: Sequence[float]) -> Sequence[float]:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


def _unit(vector: Sequence[float]) -> Any:
    length = math.hypot(*vector)
    return tuple(value / length for value in vector) if length > _NONE else None


def _axis(kinematics: Kinematics, middle: Sequence[float], at: int, nudge: float) -> _Axis:
    before, here, after = (
        kinematics.forward([angle + nudge * sign * (index == at) for index, angle in enumerate(middle)])
        for sign in (-1, 0, 1)
    )
    moved = displacement(here, after)
    chord, turn = moved[:3], _unit(moved[3:])
    if not (direction := turn or _unit(_cross(displacement(before, here)[:3], chord))):
        return _Axis(slide, None) if (slide := _unit(chord)) else _Axis((0.0, 0.0, 1.0), here[:3], True)
    centre = _sum(_sum(here[:3], chord, 0.5), _cross(direction, chord), 0.5 / math.tan(nudge / 2))
    return _Axis(direction, centre, keeps_level=not turn)


def _anchors(axes: Sequence[_Axis], tool: Sequence[float]) -> list[Sequence[float]]:
    """Any point of an axis would do. The nearest to the next one puts the links about where the arm's are."""
    anchors = [tool]
    for direction, point, _ in reversed(axes):
        along_m = sum(map(mul, _sum(anchors[0], point, -1), direction)) if point else 0.0
        anchors.insert(0, _sum(point, direction, along_m) if point else anchors[0])
    return anchors[:-1]


def _links(kinematics: Kinematics, names: Sequence[str], limits: Sequence[tuple[float, float]]) -> list[Link]:
    """At the middle of every range, each link's frame is parallel to the base's."""
    middle = [(low + high) / 2 for low, high in limits]
    nudges = [min(_NUDGE_RAD, (high - low) / 2) for low, high in limits]
    axes = [_axis(kinematics, middle, at, nudge) for at, nudge in enumerate(nudges)]
    tool = tuple(map(float, kinematics.forward(middle)))
    links, places, level = [Link("base")], [(0.0, 0.0, 0.0)], list[int]()

    def add(name: str, place: Any, back: Sequence[float], **joint: Any) -> None:
        origin = _sum((*_sum(place, places[-1], -1), 0, 0, 0), back, 1)
        links.append(Link(name, links[-1].name, tuple(map(float, origin)), **joint))  # type: ignore[arg-type]
        places.append(place)

    def turn_back() -> None:
        for at in reversed(level):
            name, axis = f"{names[at]} leveller", tuple(map(float, axes[at].direction))
            back = (0, 0, 0, *(value * middle[at] for value in axis))
            add(name, tool[:3], back, kind="continuous", axis=axis, joint=name, mimic=Mimic(names[at], -1.0))
        level.clear()

    for at, (axis, place) in enumerate(zip(axes, _anchors(axes, tool[:3]), strict=True)):
        if axis.keeps_level:
            level.append(at)
        else:
            turn_back()
        to_zero = [-value * middle[at] for value in axis.direction]
        direction = tuple(map(float, axis.direction))
        kind, back = ("revolute", (0, 0, 0, *to_zero)) if axis.point else ("prismatic", (*to_zero, 0, 0, 0))
        add(f"{names[at]} link", place, back, kind=kind, axis=direction, joint=names[at], limits=limits[at])
    turn_back()
    add(FLANGE, tool[:3], (0, 0, 0, *tool[3:]))
    return links


def traced(kinematics: Kinematics, joint_limits_rad: Sequence[tuple[float, float]]) -> Robot | None:
    """Joints in a row that move the tool just as `forward` does. None if there are none, as on a delta."""
    names = tuple(str(name).removeprefix("the ").replace(" ", "_") for name in kinematics.joint_names)
    if len({*names}) != len(joint_limits_rad) or len(names) != len(joint_limits_rad):
        return None
    limits = [
        (max(float(low), -2 * math.tau), min(float(high), 2 * math.tau)) for low, high in joint_limits_rad
    ]
    draw = random.Random(0)
    samples = [[draw.uniform(*ends) for ends in limits] for _ in range(_CHECKS)]
    try:
        chain = Chain(Robot("custom arm", tuple(_links(kinematics, names, limits)), names, FLANGE))
        errors = [math.hypot(*displacement(chain.forward(q), kinematics.forward(q))) for q in samples]
    except (ArithmeticError, ValueError):  # a linkage cannot take every set of angles
        return None
    return as_skeleton(chain.robot) if all(error < _MOST_ERROR for error in errors) else None


def as_skeleton(robot: Robot) -> Robot:
    """For an arm whose shape is not known: a line from each joint to the next, which it surely fills."""
    lines = {
        link.name: Capsule((0.0, 0.0, 0.0), child.origin[:3], _LINE_RADIUS_M)
        for link, child in pairwise(robot.path_to(robot.tool_link)[1:])
        if child.kind != "prismatic" and math.hypot(*child.origin[:3]) > _LINE_RADIUS_M
    }
    last = next(reversed(lines), None)  # it ends in the tool, which may touch the table
    links = tuple(
        replace(link, capsules=(lines[link.name],), is_finger=link.name == last)
        if link.name in lines
        else link
        for link in robot.links
    )
    return replace(robot, links=links, unchecked_pairs=tuple(combinations(lines, 2)), is_skeleton=True)
