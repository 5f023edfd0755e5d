"""At the default clearance, the guard against collisions leaves ordinary work alone."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from recorder.bus.messages import Command
from recorder.model.bundled import MODELS
from recorder.model.measured import FRANKA_HAND, ROBOTIQ_85, ROBOTIQ_140, measured
from recorder.motion.gates.gaps import Gaps
from recorder.pose import compose
from recorder.schema.limits import Limits
from recorder_drivers.sim.teleop import Operator
from recorder_drivers.sim.world.bodies import BODIES
from recorder_drivers.sim.world.scene import SceneReader
from tests.device.stepped import Stepped, together
from tests.model import urdfs

ARM = '[devices.{}]\ndriver = "sim-arm"\nrate_hz = 125\n{}\n'
WIDE = "safety = { workspace_min_m = [-1, -1, 0], workspace_max_m = [1, 1, 1] }"
# An arm, its gripper, and how far the maker's meshes of the fingers reach from the flange.
GRIPPERS = [("ur5e", ROBOTIQ_85, 0.174), ("ur5e", ROBOTIQ_140, 0.2466), ("fr3", FRANKA_HAND, 0.1129)]
ORDINARY = {  # by the number of joints, the lowest and the highest of each
    5: ((-1.5, -1, -1, 0, -2.7), (1.5, 0.8, 0.8, 1.5, 2.7)),
    6: ((-3, -2.2, 0.3, -3, -2.3, -3), (3, 0.1, 2, -0.8, -0.8, 3)),
    7: ((-2, -1, -1, -2.6, -1, 1.2, -2.8), (2, 1, 1, -1, 1, 3.2, 2.8)),
}


def slowed_by(*arms):
    commands = [each for arm in arms for each in arm.sent if isinstance(each, Command)]
    assert commands
    return {each.near for each in commands if "collision" in each.clamps}


def do_the_task(arms, times):
    operators = [(arm, Operator(str(at)), arm.driver.context) for at, arm in enumerate(arms)]
    watching = [(arm, operator, SceneReader(context, context.name)) for arm, operator, context in operators]

    def steer():
        for arm, operator, scene in watching:
            velocity = operator.velocity(scene.latest(), arm.now_ns)
            arm.push(velocity and arm.gate.from_twist((*velocity, 0, 0, 0)))

    arms[0].until(lambda: all(arm.driver.detail()["solved"] >= times for arm in arms), steer, most_s=40)


@pytest.mark.parametrize(
    "keys", ["", 'model = "fr3"', 'model = "so101"', 'urdf = "six.urdf"\ntool_link = "tip"']
)
def test_the_demos_task(tmp_path, monkeypatch, keys):
    urdfs.six(tmp_path)
    arm = Stepped(tmp_path, monkeypatch, ARM.format("robot", keys))
    do_the_task([arm], times=2)
    assert not slowed_by(arm)


def test_the_task_on_both_arms_of_the_example_rig(tmp_path, monkeypatch):
    rig = (Path(__file__).parents[2] / "config/two-arms.toml").read_text()
    do_the_task(arms := together(tmp_path, monkeypatch, rig, "left", "right"), times=1)
    assert not slowed_by(*arms)


@pytest.mark.parametrize("name", [name for name in MODELS if name in measured()])
def test_a_bundled_arm_is_clear_of_itself_in_ordinary_postures(name):
    low, high = ORDINARY[len(MODELS[name].joint_names)]
    gaps = Gaps(MODELS[name].robot, Limits(workspace_min_m=(-1, -1, 0), workspace_max_m=(1, 1, 1)), {}, {})
    postures = np.random.default_rng(0).uniform(low, high, (200, len(low))).tolist()
    narrow = [{words for words, m in gaps.at(joint).items() if m < 0} & gaps.to_itself for joint in postures]
    assert sum(map(bool, narrow)) < 15, set().union(*narrow)


def fit(monkeypatch, model, gripper, length_m):
    """Give the simulated arm a real gripper's shapes, with the tool's point at its fingertips."""
    monkeypatch.setitem(BODIES, model, body := replace(BODIES[model], tool_m=length_m))
    laden = body.kinematics.carrying(measured()[gripper])
    monkeypatch.setattr(type(body), "with_tool", lambda *_, **__: laden)


@pytest.mark.slow
@pytest.mark.parametrize(("model", "gripper", "length_m"), GRIPPERS)
def test_a_handover_with_the_fingertips_5_cm_apart(tmp_path, monkeypatch, model, gripper, length_m):
    fit(monkeypatch, model, gripper, length_m)
    rig = "".join(
        ARM.format(name, f'model = "{model}"\nbase_pose = {base}\n{WIDE}')
        for name, base in (("left", [0] * 6), ("right", [0, -1.5, 0, 0, 0, math.pi]))
    )
    arms = together(tmp_path, monkeypatch, rig, "left", "right")
    level = compose((0, 0, 0, -math.pi / 2, 0, 0), (0, 0, 0, *BODIES[model].down))[3:]

    def alive():
        for arm in arms:
            arm.alive()

    for arm in arms:
        assert arm.client("claim", alive, source="policy") is None
    for y_m, seconds in ((-0.6, 2.0), (-0.725, 1.0), (-0.6, 0.6)):
        for arm in arms:
            assert arm.plan({seconds: (0, y_m, 0.35, *level)}, alive) is None
        arms[0].run(seconds + 0.3, alive)
        assert not slowed_by(*arms)
        assert all(math.dist(arm.gate.measured.pose[:3], (0, y_m, 0.35)) < 0.001 for arm in arms)


@pytest.mark.parametrize(("model", "gripper", "length_m"), GRIPPERS)
def test_real_fingers_touch_the_table(tmp_path, monkeypatch, model, gripper, length_m):
    fit(monkeypatch, model, gripper, length_m)
    arm = Stepped(tmp_path, monkeypatch, ARM.format("robot", f'model = "{model}"\n{WIDE}'))
    arm.push((0, 0, -0.1, 0, 0, 0))
    arm.run(0.8)
    assert arm.gate.measured.pose[2] < 0.001
