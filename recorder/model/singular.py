"""Find the angles of single joints at which an arm is singular, such as a straight elbow or wrist."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace
from scipy.optimize import minimize_scalar

from recorder.model.chain import Chain
from recorder.model.robot import Robot, SingularAngle

_GRID_STEPS, _POSTURES = 48, 3
# Of the Jacobian's least singular value. A file that writes a quarter turn as 1.57 leaves nearly this much.
_LOST = 1e-3
_ASIDE_RAD = 0.3


def singular_angles(robot: Robot) -> tuple[SingularAngle, ...]:
    """The first and the last joint only turn the whole, so neither has any.

    Full stretch counts even where offsets leave a little motion, as on many arms with seven joints.
    """
    chain, joints = Chain(robot), robot.joints
    postures = np.random.default_rng(0).uniform(0.3, 1.2, (_POSTURES, len(joints))).tolist()
    turning = [at for at in range(1, len(joints) - 1) if joints[at].kind != "prismatic"]
    found = [SingularAngle(joints[at].joint, at, a) for at in turning for a in _angles(chain, postures, at)]
    if not (reach := _full_stretch(chain, postures[0], [at for at in turning if 1 < at < len(joints) - 2])):
        return tuple(found)
    for place, each in enumerate(found):
        if each.joint == reach.joint and math.cos(each.angle_rad - reach.angle_rad) > math.cos(_ASIDE_RAD):
            return (*found[:place], replace(each, part=reach.part), *found[place + 1 :])
    return (*found, reach)


def _with(joint: Sequence[float], at: int, angle: float) -> list[float]:
    return [*joint[:at], angle, *joint[at + 1 :]]


def _angles(chain: Chain, postures: Sequence[Sequence[float]], at: int) -> Iterator[float]:
    def mobility(angle: float) -> float:
        jacobians = [chain.jacobian(_with(joint, at, angle)) for joint in postures]
        return float(np.linalg.svd(np.array(jacobians), compute_uv=False)[:, -1].max())

    step = math.tau / _GRID_STEPS
    grid = np.array([mobility(number * step) for number in range(_GRID_STEPS)])
    for number in np.flatnonzero((grid <= np.roll(grid, 1)) & (grid < np.roll(grid, -1))).tolist():
        bounds = ((number - 1) * step, (number + 1) * step)
        least = minimize_scalar(mobility, bounds=bounds, method="bounded")
        # An arm that lacks a direction everywhere has no place to stop short of.
        if least.fun < _LOST and mobility(least.x + _ASIDE_RAD) > 5 * max(least.fun, 1e-6):
            yield round(math.remainder(least.x, math.tau), 4)


def _full_stretch(chain: Chain, joint: Sequence[float], elbows: Sequence[int]) -> SingularAngle | None:
    """The elbow is the joint that does most to part the wrist from the shoulder."""
    robot, grid = chain.robot, np.linspace(-math.pi, math.pi, _GRID_STEPS + 1).tolist()

    def span_m(at: int, angle: float) -> float:
        frames = chain.frames(_with(joint, at, angle))
        return math.dist(*(frames[robot.links.index(robot.joints[place])][0] for place in (1, -2)))

    spans = {at: [span_m(at, angle) for angle in grid] for at in elbows}
    elbow = max(spans, key=lambda at: max(spans[at]) - min(spans[at]), default=None)
    if elbow is None or min(spans[elbow]) >= max(spans[elbow]) / 2:
        return None
    near = grid[int(np.argmax(spans[elbow]))]
    bounds = (near - _ASIDE_RAD, near + _ASIDE_RAD)
    furthest = minimize_scalar(lambda angle: -span_m(elbow, angle), bounds=bounds, method="bounded")
    return SingularAngle("reach", elbow, round(float(furthest.x), 4))
