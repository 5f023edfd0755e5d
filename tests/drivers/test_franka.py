"""The `franka` driver's model, thresholds and gains, on a stand-in for franky."""

import sys

import numpy as np
import pytest

from recorder.device import Context, SetupError
from recorder.device.description import describe
from recorder.model.bundled import FR3
from recorder.pose import displacement
from recorder.pose.jacobians import at_tool
from recorder.rig.arms import arm_settings
from recorder_drivers.franka.arm import FrankaArm, FrankaOptions
from tests.drivers import franky_mock
from tests.drivers.franky_mock import READY

BOX = {"workspace_min_m": [0.3, -0.35, 0.02], "workspace_max_m": [0.7, 0.35, 0.65]}


@pytest.fixture
def robot(monkeypatch):
    robot = franky_mock.Robot()
    monkeypatch.setitem(sys.modules, "franky", franky_mock.franky(robot=robot))
    return robot


@pytest.fixture
def arm_with(robot, tmp_path, request):
    def make(**options):
        arm = FrankaArm(FrankaOptions(host="mock", **options), Context("robot", tmp_path))
        request.addfinalizer(arm.close)
        return arm

    return make


@pytest.mark.parametrize(
    ("name", "stated", "model", "joint_6_rad"),
    [
        ("fr3", {}, "FR3", 4.5169),
        ("fr3v2", {}, "FR3", 4.5169),
        ("fer", {}, "Panda", 3.7525),
        (None, {"model": "panda"}, "Panda", 3.7525),
        (None, {"model": "fr3"}, "FR3", 4.5169),
    ],
)
def test_the_model_is_the_robots_own_word_or_else_the_rigs(robot, arm_with, name, stated, model, joint_6_rad):
    robot.model_urdf = f'<robot name="{name}"/>'
    if name is None:
        del robot.model_urdf
    arm = arm_with(**stated)
    assert arm.open()["model"] == model
    arm.engage()
    assert arm.kinematic_model().model == model and arm.joint_limits_rad[5][1] == joint_6_rad


def test_an_unknown_or_misstated_model_is_refused(robot, arm_with):
    robot.model_urdf = '<robot name="xr9"/>'
    with pytest.raises(SetupError, match="xr9"):
        arm_with().open()
    del robot.model_urdf
    with pytest.raises(SetupError, match="which model"):
        arm_with().open()
    robot.model_urdf = '<robot name="fr3"/>'
    with pytest.raises(SetupError, match=r"FR3.*Panda"):
        arm_with(model="panda").open()


def test_at_the_defaults_our_latch_comes_before_any_reflex(robot, arm_with):
    arm = arm_with()
    arm.open()
    limits = arm_settings({"driver": "franka", "safety": BOX}, describe(arm, "arm"), "robot").safety
    assert (robot.torque_thresholds < (87, 87, 87, 87, 12, 12, 12)).all()  # the joints' ratings
    assert (robot.force_thresholds > [limits.max_force_n] * 3 + [limits.max_torque_nm] * 3).all()
    for joint in np.random.default_rng(0).uniform(*np.transpose(FR3.joint_limits_rad), (300, 7)):
        flange = FR3.forward(joint)
        fingertips = flange[:3] + 0.1034 * np.array(FR3.jacobian(joint)[-1][3:])
        levers_m = np.linalg.norm(np.array(at_tool(FR3.jacobian(joint), flange, fingertips))[:, :3], axis=1)
        assert (levers_m * limits.max_force_n + limits.max_torque_nm < robot.torque_thresholds).all()


def test_every_joint_has_the_stated_lag(robot, arm_with):
    arm = arm_with()
    lag_s = arm.open()["expected_lag_s"]
    arm.engage()
    # franky damps towards rest, so at a steady speed a joint trails by its damping over its stiffness.
    assert robot.damping / robot.stiffness == pytest.approx([lag_s] * 7)


def test_the_elbow_comes_back_with_the_tool_and_rests_with_it(robot, arm_with):
    arm = arm_with()
    arm.open()
    arm.engage()
    x, y, z, *turn = FR3.forward(READY)
    for _ in range(5):
        for step, angle in enumerate(np.linspace(0, 2 * np.pi, 101)):
            pose = (x + 0.1 * np.sin(angle), y + 0.15 * (1 - np.cos(angle)), z - 0.15 * np.sin(angle), *turn)
            predicted = arm.kinematic_model().inverse(pose, robot.joint)
            arm.servo(pose)
            assert robot.joint == pytest.approx(predicted, abs=1e-6)  # so the gate knows what the joints do
            if step == 40:
                arm.engage()
                arm.servo(pose)
                assert robot.joint == pytest.approx(predicted, abs=1e-6)
        assert np.abs(displacement(FR3.forward(robot.joint), pose)).max() < 1e-6
        assert robot.joint == pytest.approx(READY, abs=0.05)


def test_an_elbow_that_was_placed_by_hand_stays_there(robot, arm_with):
    arm = arm_with()
    arm.open()
    arm.engage()
    arm.release()
    robot.joint = placed = (0.6, -0.785, -0.5, -2.356, -0.3, 1.571, 1.1)
    arm.engage()
    x, *rest = FR3.forward(placed)
    for angle in np.linspace(0, np.pi, 50):
        arm.servo((x + 0.1 * np.sin(angle), *rest))
    assert robot.joint == pytest.approx(placed, abs=0.02)
