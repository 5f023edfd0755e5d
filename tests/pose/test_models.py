"""Each kinematic chain against poses that another library worked out from its maker's own description."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

from recorder.device import Kinematics
from recorder.pose import displacement
from recorder.pose.jacobians import joint_motion, tool_motion
from recorder.pose.models import FR3, MODELS, SO101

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
        return [angle * (at == model.straight_elbow[0]) for at in range(len(model.joint_names))]

    def span_m(angle):
        frames = model.frames(joint(angle))
        return math.dist(frames[1][0], frames[wrist][0])

    assert model.singularities(joint(max(np.linspace(-3, 0, 3001), key=span_m)))["reach"] < 0.001
