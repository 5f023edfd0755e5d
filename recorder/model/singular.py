"""Find the angles of single joints at which an arm is singular, such as a straight elbow or wrist."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.optimize import minimize_scalar

from recorder.model.chain import Chain
from recorder.model.robot import Robot, SingularAngle

_GRID_STEPS, _POSTURES = 48, 3
# Of the Jacobian's least singular value. A file that writes a quarter turn as 1.57 leaves nearly this much.
_LOST = 1e-3
_ASIDE_RAD = 0.3


def singular_angles(robot: Robot) -> tuple[SingularAngle, ...]:
    """The first and the last joint only turn the whole, so neither has any."""
    chain, joints = Chain(robot), robot.joints
    postures = np.random.default_rng(0).uniform(0.3, 1.2, (_POSTURES, len(joints))).tolist()
    return tuple(
        SingularAngle("reach" if _is_stretched(chain, postures[0], at, angle) else link.joint, at, angle)
        for at, link in list(enumerate(joints))[1:-1]
        if link.kind != "prismatic"
        for angle in _angles(chain, postures, at)
    )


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


def _is_stretched(chain: Chain, joint: Sequence[float], at: int, angle: float) -> bool:
    """Whether the wrist is further from the shoulder at this angle than on either side of it."""
    robot = chain.robot
    shoulder, wrist = (robot.links.index(robot.joints[place]) for place in (1, -2))
    before, here, after = (
        math.dist(frames[shoulder][0], frames[wrist][0])
        for aside in (-_ASIDE_RAD, 0.0, _ASIDE_RAD)
        for frames in [chain.frames(_with(joint, at, angle + aside))]
    )
    return here > max(before, after) + 1e-6
