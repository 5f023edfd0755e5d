"""Why an arm could not follow a handheld take."""

import math

import numpy as np
import pytest

from recorder.rig.file import load_rig
from recorder.rig.rehearsal import ArmAtRest, Rehearsal
from recorder_drivers.sim.world.bodies import BODIES

BODY, DOWN = BODIES["ur5e"], [0, 0, 0, math.pi, 0, 0]
ARM = '[devices.{}]\ndriver = "sim-arm"\n{}\n[devices.{}.safety]\nhome_pose = [0, -0.5, 0.2, 3.1416, 0, 0]\n'
ROBOT = ARM.format("robot", "", "robot")
ROOMY = "workspace_min_m = [-2, -2, -1]\nworkspace_max_m = [2, 2, 2]\n"


def fault(tmp_path, text, end, seconds, start=DOWN):
    """Of a straight take. Its tool points down, so that its y is the base's -y, and its z is down."""
    (tmp_path / "rig.toml").write_text(text)
    rig, joint = load_rig(tmp_path / "rig.toml", tmp_path), BODY.first_joints()
    arms = {
        arm.name: ArmAtRest(arm, joint, BODY.tool_pose(joint), BODY.kinematics, arm.description.robot)
        for arm in rig.of_kind("arm")
    }
    path = np.linspace(np.zeros(6), end, round(seconds * 30)).tolist()
    return Rehearsal(rig, arms).fault(dict.fromkeys(arms, path), dict.fromkeys(arms, start), 30)


@pytest.mark.parametrize(
    ("keys", "end", "seconds", "words"),
    [
        ("", [0.2, 0.1, -0.1, 0.2, 0, 0.5], 2, None),
        ("", [0.5, 0, 0, 0, 0, 0], 4, "step 96 (3.2 s): at [0.403, -0.5, 0.2], it is outside the workspace"),
        (ROOMY, [0, 0.6, 0, 0, 0, 0], 12, "reach"),
        (f"{ROOMY}floor_m = 0", [0, 0, 0.3, 0, 0, 0], 4, "floor"),
        ("", [0.2, 0, 0, 0, 0, 0], 0.5, "faster than its 0.25 m/s"),
        ("max_speed_m_s = 0.5", [0.2, 0, 0, 0, 0, 0], 0.5, None),
        ("", [0, 0, 0, 0, 0, 1], 0.7, "turns faster than its 1 rad/s"),
        ("max_joint_speed_rad_s = 0.3", [0, 0, 0, 0, 0, 1], 2, "a joint would have to turn faster"),
        (
            "[obstacles.vase]\nmin_m = [0.2, -0.55, 0]\nmax_m = [0.3, -0.45, 0.3]",
            [0.3, 0, 0, 0, 0, 0],
            3,
            "vase",
        ),
    ],
)
def test_each_limit_is_named(tmp_path, keys, end, seconds, words):
    found = fault(tmp_path, ROBOT + keys, end, seconds)
    assert words in found if words else found == ""


def test_a_take_that_begins_at_another_tilt_is_named_but_its_heading_is_not(tmp_path):
    assert "90° tilted" in fault(tmp_path, ROBOT, np.zeros(6), 1, start=[0, 0, 0, math.pi / 2, 0, 0])
    assert fault(tmp_path, ROBOT, np.zeros(6), 1, start=[5, 1, 2, 0, math.pi, 0]) == ""


def test_two_arms_that_would_meet_are_named(tmp_path):
    bases = {"a": [0, 0, 0, 0, 0, 0], "b": [0, -1.4, 0, 0, 0, math.pi]}
    text = "".join(ARM.format(name, f"base_pose = {base}", name) for name, base in bases.items())
    assert fault(tmp_path, text, [0, 0.05, 0, 0, 0, 0], 1) == ""
    assert "could not follow" in fault(tmp_path, text, [0, 0.2, 0, 0, 0, 0], 2)
