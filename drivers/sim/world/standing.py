"""How an arm that we know only by its description stands to the task."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.optimize import least_squares

from recorder.model.chain import Chain, chain_of
from recorder.model.robot import Robot
from recorder.pose import Vec3, compose, invert, rotated, to_rotvec

from .bodies import RAISED_M, Stance
from .task import PUSH_HEIGHT_M, START_M

_TRIES = 8


def stance_of(robot: Robot) -> Stance:
    """The task lies along its x axis, at a size that suits its reach, and its tool points down at it."""
    chain = chain_of(robot)
    low, high = np.array([link.limits or (-math.pi, math.pi) for link in robot.joints]).T
    middle, half = (low + high) / 2, np.minimum((high - low) / 2, math.pi)
    postures = middle + half * np.random.default_rng(0).uniform(-0.9, 0.9, (200, len(low)))
    scale = max(math.hypot(*chain.forward(joint)[:2]) for joint in postures.tolist()) or 1.0
    ahead, overhang_m = _tool(chain, middle.tolist())

    def solve(point: Vec3) -> tuple[float, ...]:
        goal = np.array([-point[1], point[0], point[2]]) * scale
        goal[2] += max(overhang_m - PUSH_HEIGHT_M * scale / 2, 0.0)

        def miss(joint: np.ndarray) -> list[float]:
            pose = chain.forward(joint.tolist())
            tilt = np.add(rotated(pose[3:], ahead), (0, 0, 1))
            return [*(pose[:3] - goal) / scale, *0.3 * tilt, *0.002 * (joint - middle) / half]

        def rank(joint: np.ndarray) -> float:
            """Of those that arrive, one with its elbow up and its joints near their middles."""
            heights_m = [position[2] for position, _ in chain.frames(joint.tolist())]
            strain = 3 * float(np.linalg.norm((joint - middle) / half))
            return 50 * math.hypot(*miss(joint)[:6]) - 5 * float(np.mean(heights_m)) / scale + strain

        bounds = (middle - 0.9 * half, middle + 0.9 * half)
        starts = (middle, *(postures[:_TRIES] + middle) / 2)
        found = (least_squares(miss, start, bounds=bounds, max_nfev=40).x for start in starts)
        return tuple(min(found, key=rank).tolist())

    return Stance(robot, solve(START_M), solve(RAISED_M), ahead, scale)


def _tool(chain: Chain, joint: Sequence[float]) -> tuple[Vec3, float]:
    """The tool's own axis that points away from the arm, and how far its shapes reach past it that way."""
    robot, back = chain.robot, invert(chain.forward(joint))
    frames = {
        link.name: compose(back, (*position, *to_rotvec(turn)))
        for link, (position, turn) in zip(robot.links, chain.frames(joint), strict=True)
    }
    moving = [link for link in robot.path_to(robot.tool_link) if link.kind != "fixed"]
    away = -np.array(frames[moving[-1].name][:3])
    if np.linalg.norm(away) < 0.02:  # a bare flange, which faces along its joint
        away = np.array(rotated(frames[moving[-1].name][3:], moving[-1].axis))
        behind = (along for link in moving[::-1] if abs(along := away @ frames[link.name][:3]) > 0.01)
        away *= -np.sign(next(behind, -1.0))
    x, y, z = (np.sign(away) * (np.arange(3) == np.abs(away).argmax())).tolist()
    reaches_m = [
        float(np.dot(compose(frames[link.name], (*end, 0, 0, 0))[:3], (x, y, z)))
        + capsule.radius_m * (not link.is_finger)
        for link in robot.links
        if moving[-1] in robot.path_to(link.name)
        for capsule in link.capsules
        for end in (capsule.start_m, capsule.end_m)
    ]
    return (x, y, z), max(reaches_m, default=0.0)
