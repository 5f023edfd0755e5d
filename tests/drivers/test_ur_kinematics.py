import math

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from recorder_drivers.ur_kinematics import forward, inverse, link_points, singularity_margin

# a, d, alpha of a UR5e, as Universal Robots publishes them
TABLE = [
    (0, 0.1625, math.pi / 2),
    (-0.425, 0, 0),
    (-0.3922, 0, 0),
    (0, 0.1333, math.pi / 2),
    (0, 0.0997, -math.pi / 2),
    (0, 0.0996, 0),
]
JOINTS = np.random.default_rng(0).uniform(-math.tau, math.tau, (200, 6))
CLEAR = (1.3, -1.5, 1.9, -1.97, -1.57, 0.0)


def frames(joint):
    position, rotation = np.zeros(3), Rotation.identity()
    for angle, (a, d, alpha) in zip(joint, TABLE, strict=True):
        rotation = rotation * Rotation.from_euler("z", angle)
        position = position + rotation.apply([a, 0, d])
        rotation = rotation * Rotation.from_euler("x", alpha)
        yield position, rotation


def test_forward_matches_a_product_of_link_transforms():
    for joint in JOINTS:
        chain = list(frames(joint))
        flange, rotation = chain[-1]
        pose = forward(joint, 0.1)
        assert np.allclose(link_points(joint)[:6], [position for position, _ in chain])
        assert np.allclose(pose[:3], flange + rotation.apply([0, 0, 0.1]))
        assert (Rotation.from_rotvec(pose[3:]) * rotation.inv()).magnitude() < 1e-9


def test_inverse_keeps_the_branch_and_the_turn_count():
    clear = [joint for joint in JOINTS if singularity_margin(joint) > 0.3]
    assert len(clear) > 100
    for joint in clear:
        assert np.allclose(inverse(forward(joint, 0.1), joint + 0.01, 0.1), joint, atol=1e-8)


@pytest.mark.parametrize("position", [(0, -1.5, 0.2), (0, 0, 0.4), (math.nan, -0.5, 0.2)])
def test_inverse_gives_nothing_out_of_reach(position):
    assert inverse((*position, math.pi, 0, 0), CLEAR) is None


@pytest.mark.parametrize(
    "joint",
    [
        (1.3, -1.5, 1.9, -1.97, 0, 0),
        (1.3, -1.0, 0, -1.97, -1.57, 0),
        (0, math.atan2(0.425, 0.3922) - math.pi, math.pi / 2, math.atan2(0.3922, 0.425), 1, 0),
    ],
    ids=["wrist", "elbow", "shoulder"],
)
def test_margin_is_zero_where_the_jacobian_loses_rank(joint):
    chain = [(np.zeros(3), Rotation.identity()), *frames(joint)]
    axes = [(position, rotation.apply([0, 0, 1])) for position, rotation in chain[:6]]
    jacobian = [[*np.cross(axis, chain[-1][0] - position), *axis] for position, axis in axes]
    assert abs(np.linalg.det(jacobian)) < 1e-9
    assert singularity_margin(joint) < 1e-9
    assert singularity_margin(CLEAR) > 1
