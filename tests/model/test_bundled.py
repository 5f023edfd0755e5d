"""Each kinematic chain against poses that another library worked out from its maker's own description."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

from recorder.device import Kinematics
from recorder.model.bundled import FR3, MODELS, SO101
from recorder.pose import displacement, to_rotvec
from recorder.pose.jacobians import joint_motion, tool_motion

POSES = json.loads(Path(__file__).with_name("chain_poses.json").read_text())
CASES = [(MODELS[name], joint, pose) for name in ("FR3", "SO-101") for joint, pose in POSES[name]]


def test_forward_kinematics_agree_with_pinocchio():
    # The SO-101's file writes a quarter turn as 1.5708, and ours is exact.
    assert max(math.hypot(*displacement(model.forward(joint), pose)) for model, joint, pose in CASES) < 3e-5


def test_a_chains_jacobian_is_the_slope_of_its_forward_kinematics():
    for model, joint, _ in CASES:
        assert np.allclose(model.jacobian(joint), Kinematics.jacobian(model, joint), atol=1e-5)


def test_inverse_kinematics_stay_near_their_start_and_know_what_is_out_of_reach():
    for model, joint, _ in CASES:
        pose = model.forward(joint)
        solved = model.inverse(pose, np.add(joint, 0.01).tolist())
        assert math.hypot(*displacement(model.forward(solved), pose)) < 1e-9
        assert np.abs(np.subtract(solved, joint)).max() < 0.03
        assert model.inverse((2, 0, 0, *pose[3:]), joint) is None


def test_joint_motion_is_numpys_least_squares():
    twist = (0.1, -0.2, 0.05, 0.3, 0.1, -0.4)
    for model, joint, _ in CASES[::4]:
        jacobian = model.jacobian(joint)
        expected = np.linalg.pinv(np.transpose(jacobian)) @ twist
        assert joint_motion(jacobian, twist) == pytest.approx(expected, rel=1e-3, abs=1e-4)
        assert tool_motion(jacobian, expected) == pytest.approx(np.transpose(jacobian) @ expected)


@pytest.mark.parametrize(("model", "wrist"), [(FR3, 5), (SO101, 3)])
def test_full_stretch_is_where_the_wrist_is_furthest_from_the_shoulder(model, wrist):
    def joint(angle):
        return [angle * (at == model.robot.singular_angles[0].joint) for at in range(len(model.joint_names))]

    def span_m(angle):
        frames = model.frames(joint(angle))[1:]
        return math.dist(frames[1][0], frames[wrist][0])

    assert model.singularities(joint(max(np.linspace(-3, 0, 3001), key=span_m)))["reach"] < 0.001


def test_speed_ranges_are_what_libfranka_computes():
    # The FR3's were printed by rate_limiting.h of libfranka 0.15.0, and the Panda's by that of 0.9.2.
    top = np.array([2.619, 2.619, 2.619, 2.619, 5.259, 4.179, 5.259])
    high, low = (2.6, 1.6, 2.7, -0.3, 2.7, 4.3, 2.9), (-2.6, -1.6, -2.7, -2.9, -2.7, 0.7, -2.9)
    panda = np.array([2.129, 2.1515, 2.144, 2.1365, 2.564, 2.549, 2.549])
    for name, joint, least, most in (
        ("FR3", high, -top, (1.0411, 0.7948, 1.0013, 0.8097, 1.5838, 1.2064, 1.6655)),
        ("FR3", low, (-1.0411, -0.7948, -1.0013, -0.7875, -1.5838, -0.9718, -1.6655), top),
        ("Panda", low, -panda, panda),
    ):
        ranges = MODELS[name].speed_ranges_rad_s(joint)
        assert np.array(ranges) == pytest.approx(np.transpose([least, most]), abs=1e-4)


def test_an_fr3_at_or_past_a_stop_may_rest_and_back_away():
    for past_rad in (0.0, 0.1):
        ranges = FR3.speed_ranges_rad_s([high + past_rad for _, high in FR3.joint_limits_rad])
        assert all(least < -2 and 0 <= most < 0.01 for least, most in ranges)


@pytest.mark.parametrize("name", MODELS)
def test_the_last_link_of_each_description_is_at_its_flange(name):
    """A UR's flange is worked out in closed form, apart from its links."""
    model = MODELS[name]
    for joint in np.random.default_rng(0).uniform(-3, 3, (5, len(model.joint_names))).tolist():
        position, turn = model.frames(joint)[[link.name for link in model.robot.links].index("flange")]
        assert math.hypot(*displacement((*position, *to_rotvec(turn)), model.forward(joint))) < 1e-9
