"""What one arm tells the others about the room that it takes up."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from recorder.model.chain import chain_of
from recorder.model.robot import Capsule, Link, Robot
from recorder.motion.shaping import difference, stepped
from recorder.pose import compose, invert, to_rotvec

STANCE_PERIOD_NS = 20_000_000
_TOOL, _TOOL_RADIUS_M = "the tool", 0.01
_TOOL_STEP_M = 0.002  # coarser than the noise of a pose, so that the same tool gives the same shapes


class Stance(NamedTuple):
    """The arm is somewhere on the way from `joint` by `target` to `end`, where it could have stopped."""

    joint: Sequence[float]
    target: Sequence[float]
    end: Sequence[float]
    velocity: Sequence[float]
    accel_m_s2: float  # with which a link may have set off since

    def way(self, age_s: float) -> tuple[Sequence[float], ...]:
        """While an arm gathers speed, the place where it could stop runs ahead twice as fast as it does."""
        return self.joint, self.target, stepped(self.end, self.velocity, 2 * age_s)

    def swell_m(self, age_s: float) -> float:
        """Half of this is covered as it sets off, and half as it brakes."""
        return self.accel_m_s2 * age_s**2


def with_tool(robot: Robot, joint: Sequence[float], pose: Sequence[float]) -> Robot:
    """A tool that the description lacks counts as a thin finger, from the flange to the measured position."""
    chain = chain_of(robot)
    for link, (position, turn) in zip(robot.links, chain.frames(joint), strict=True):
        point = compose(invert((*position, *to_rotvec(turn))), pose)[:3]
        if any(_outside_m(point, capsule) < _TOOL_RADIUS_M for capsule in link.capsules):
            return robot
    tool = compose(invert(chain.forward(joint)), pose)
    x, y, z = (round(value / _TOOL_STEP_M) * _TOOL_STEP_M for value in tool[:3])
    stick = Capsule((0.0, 0.0, 0.0), (x, y, z), _TOOL_RADIUS_M)
    wrist = next(link.name for link in reversed(robot.path_to(robot.tool_link)) if link.kind != "fixed")
    unchecked = [(_TOOL, a if b == wrist else b) for a, b in robot.unchecked_pairs if wrist in (a, b)]
    return msgspec.structs.replace(
        robot,
        links=(*robot.links, Link(_TOOL, robot.tool_link, capsules=(stick,), is_finger=True)),
        unchecked_pairs=(*robot.unchecked_pairs, *unchecked),
    )


def _outside_m(point: Sequence[float], capsule: Capsule) -> float:
    axis, offset = difference(capsule.end_m, capsule.start_m), difference(point, capsule.start_m)
    along = sum(a * b for a, b in zip(axis, offset, strict=True)) / (math.hypot(*axis) ** 2 or 1.0)
    return math.hypot(*stepped(offset, axis, -min(max(along, 0.0), 1.0))) - capsule.radius_m
