import math

import numpy as np
import pytest
from scipy.spatial.transform import Rotation, Slerp

from recorder import pose

ROTVECS = [
    *np.random.default_rng(0).normal(size=(60, 3)) * 2,
    *np.array([[0, 0, 0], [math.pi, 0, 0], [-math.pi, 1e-9, 0], [1e-14, 0, 0], [0, math.tau, 0]]),
]
PAIRS = list(zip(ROTVECS, ROTVECS[7:] + ROTVECS[:7], strict=True))


def angle(a, b):
    return (Rotation.from_rotvec(a) * b.inv()).magnitude()


def test_turns_agree_with_scipy():
    for a, b in PAIRS:
        first, second = Rotation.from_rotvec(a), Rotation.from_rotvec(b)
        assert angle(pose.turn_between(a, b), second * first.inv()) < 1e-9
        assert math.hypot(*pose.turn_between(a, b)) <= math.pi + 1e-12
        assert angle(pose.turned(a, b), second * first) < 1e-9


def test_interpolation_agrees_with_scipy():
    for a, b in PAIRS:
        result = pose.interpolate_pose([0, 0, 4, *a], [1, 2, 0, *b], 0.25)
        assert result[:3] == pytest.approx((0.25, 0.5, 3))
        assert angle(result[3:], Slerp([0, 1], Rotation.from_rotvec([a, b]))(0.25)) < 1e-9


def test_a_branch_is_the_same_rotation_and_no_further_away():
    for a, near in PAIRS:
        branch = pose.nearest_branch(a, near)
        assert angle(branch, Rotation.from_rotvec(a)) < 1e-9
        assert math.dist(branch, near) <= math.dist(a, near) + 1e-9
    assert pose.nearest_branch([-3.14, 0, 0], [3.14, 0, 0]) == pytest.approx((math.tau - 3.14, 0, 0))
