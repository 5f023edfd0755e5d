"""All of `ros2-arm` that needs no rclpy. tools/interop/drive_ros_arm.py runs the rest."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from recorder.bus.messages import Command, Sample
from recorder.device.driver import ArmState
from recorder.device.process.listening_loop import ListeningLoop
from recorder.device.state_clock import StateClock
from recorder.device.targets import PartOrder
from recorder.foreign.importing.bags.mapping import load_mapping
from recorder.rig import arrays
from recorder.rig.file import load_rig
from recorder.ros.controllers import NUMBERS, TRAJECTORY, Controller, HeldTarget, fill_gripper_goal, state_in
from recorder.schema.errors import UserError
from recorder.store import ReplayBuffer
from tests.daemon.stepped import SteppedRig
from tests.foreign.bags import COMMANDS, JOINTS, MS, make, session
from tests.foreign.test_bags import GRIPPER, RIG, imported
from tests.model.urdfs import BOX, six

ARM = '[devices.robot]\ndriver = "ros2-arm"\ntopic = "/joint_states"\nrate_hz = 50\n'
URDF = 'urdf = "six.urdf"\ntool_link = "tip"\n'
HEARD = f'{ARM}action_topic = "/arm/commands"\n'
DRIVEN = f'{ARM}{URDF}command_topic = "/arm/commands"\n'
SAFETY = f"[devices.robot.safety]\n{BOX}\n"
NAMED = 'joints = ["a", "b"]\n'


def loaded(folder, text):
    six(folder)
    (folder / "rig.toml").write_text(text)
    return load_rig(folder / "rig.toml", folder / "dataset")


@pytest.mark.parametrize(
    "text",
    [
        HEARD + NAMED,
        HEARD + URDF + 'action = "pose"\neffort = true\n' + GRIPPER,
        DRIVEN + GRIPPER + SAFETY,
        DRIVEN + "velocity = false\n" + SAFETY,
    ],
)
def test_a_rig_file_gives_a_recording_and_an_import_the_same_arrays(tmp_path, text):
    live = arrays.layout(loaded(tmp_path, text))
    assert live == arrays.layout(load_mapping(tmp_path / "rig.toml", tmp_path / "out", [], []))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ARM + NAMED, "needs a command_topic to be driven, or an action_topic"),
        (DRIVEN, "needs a workspace box"),
        (DRIVEN.replace("50", "5") + SAFETY, "rate_hz from 20 to 1000"),
        (HEARD + NAMED + SAFETY, "safety: has no effect, since another program drives"),
        (HEARD + NAMED + 'action = "pose"', '"pose" needs six joints'),
        (HEARD + NAMED + 'target_order = ["a", "a"]', "target_order must name each"),
        (HEARD + URDF + "[obstacles.post]\nmin_m = [0, 0, 0]\nmax_m = [1, 1, 1]", "cannot stop robot"),
        (HEARD + URDF + '[devices.puck]\ndriver = "sim-teleop"', "puck: cannot move or stop"),
        (HEARD + URDF + '[devices.pedal]\ndriver = "evdev"\npath = "x"\nbuttons.a = "disable"', "or stop"),
        (HEARD + URDF + '[devices.other]\ndriver = "sim-arm"', "other: cannot move or stop"),
    ],
)
def test_a_rig_that_would_seem_safer_than_it_is_is_refused(tmp_path, text, cause):
    with pytest.raises(UserError, match=cause):
        loaded(tmp_path, text)


POSITION = Controller("/lab/arm", NUMBERS, ("b", "a"), "position", "active")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({}, None),
        ({"joints": ("grip", "a", "b"), "state": None}, None),
        ({"type": TRAJECTORY, "interface": ""}, None),
        ({"interface": "velocity"}, "is velocity"),
        ({"interface": ""}, "is not set"),
        ({"joints": ("a",)}, "commands a, and the rig has a, b"),
        ({"joints": ("a", "b", "rail")}, "commands a, b, rail"),
        ({"joints": ("a", "b", "b")}, "commands a, b, b"),
        ({"type": "geometry_msgs/msg/Twist"}, "takes a geometry_msgs/msg/Twist"),
        ({"state": "inactive"}, "--activate arm`"),
    ],
)
def test_only_a_controller_that_takes_these_joints_positions_is_commanded(changes, cause):
    fault = replace(POSITION, **changes).fault(["a", "b"], "grip")
    assert (fault.fix and cause in str(fault)) if cause else fault is None


def test_the_answers_and_goals_of_ros2_control():
    listed = [SimpleNamespace(name="hand", state="active"), SimpleNamespace(name="arm", state="inactive")]
    assert state_in(SimpleNamespace(controller=listed), "/lab/arm") == "inactive"
    fill_gripper_goal(older := SimpleNamespace(position=0.0, max_effort=0.0), "grip", 0.4, 20.0)
    fill_gripper_goal(parallel := make("sensor_msgs/JointState"), "grip", 0.4, None)
    assert (older.position, older.max_effort) == (0.4, 20.0)
    assert (parallel.name, parallel.position, parallel.effort) == (["grip"], [0.4], [])


def test_a_stop_draws_back_a_far_target_and_leaves_one_that_is_about_to_be_reached():
    sent = {"blocked": 0.3, "moving": 0.06, "sagging": -0.015, "grip": 0.7}
    stopped = HeldTarget(list(sent)[:3], 0.0).stop(sent, [0, 0, 0], [0, 1.0, 0], 0)
    assert stopped == sent | {"blocked": 0.02}


def test_a_stop_does_not_follow_a_state_that_has_wrapped_round():
    assert HeldTarget(["a"], 0.0).stop({"a": 3.15}, [-3.14], [0.0], 0) == {"a": 3.15}


@pytest.mark.parametrize(("joint", "grip_at"), [(0.497, 0.3), (0.49, 0.4)])
def test_the_next_enable_goes_on_from_the_held_target_only_if_nothing_has_moved(joint, grip_at):
    held = HeldTarget(["a"], 0.0)
    held.stop({"a": 0.5}, [0.47], [0.5], 0)
    assert held.holding([0.49], 0.3, 400 * MS) == held.holding([0.49], 0.3, 9000 * MS) == [0.5]
    assert not held.holding([joint], grip_at, 9001 * MS) and not held.holding([0.49], 0.3, 9002 * MS)


def test_a_state_is_timed_by_its_driver_unless_the_rig_states_a_latency():
    state, now_ns = ArmState(host_ns=970 * MS, number=7), 1000 * MS
    own, stated = (StateClock("robot", latency_s).sample(state, now_ns) for latency_s in (0, 0.01))
    assert (own.capture_ns, own.number, stated.capture_ns) == (970 * MS, 7, 990 * MS)


class Heard:
    """The real listening loop and driver, with the driver's two queues filled by the test."""

    def __init__(self, folder):
        rig = loaded(folder, HEARD + NAMED)
        launch = rig.launch(rig.devices["robot"], folder, 0)
        self.now_ns, self.sent, self.arm = 10**12, [], launch.driver()
        self.loop = ListeningLoop(
            self.arm, launch, SimpleNamespace(add=self.sent.append), lambda: self.now_ns
        )

    def run(self, seconds, joint, target=None, age_ns=0):
        """Returns the newest command."""
        for step in range(round(seconds * 100)):
            self.now_ns += 10 * MS
            at = {"capture_ns": self.now_ns - age_ns, "arrival_ns": self.now_ns}
            orders = [PartOrder(stream="", part=0, points=[(0, target)], **at)] if target and not step else []
            self.arm.read_all = lambda: [ArmState(joint=joint, joint_vel=[0, 0], host_ns=self.now_ns)]
            self.arm.orders = orders.copy
            self.loop.tick()
        return [m for m in self.sent if isinstance(m, Command)][-1]


def test_a_target_that_comes_late_is_in_force_from_its_own_time(tmp_path):
    heard = Heard(tmp_path)
    before = heard.run(0.2, [0.0, 0.1])
    assert (before.target, before.source) == ([0.0, 0.1], "none")
    ordered_ns = heard.now_ns + 10 * MS - 35 * MS
    assert heard.run(0.2, [0.0, 0.1], [0.2, 0.3], age_ns=35 * MS).source == "teleop"
    commands = [m for m in heard.sent if isinstance(m, Command)]
    assert all((m.target == [0.2, 0.3]) == (m.capture_ns >= ordered_ns) for m in commands)
    assert (
        ordered_ns in [m.capture_ns for m in commands]
        and sum(isinstance(m, Sample) for m in heard.sent) == 40
    )


def test_an_old_target_stands_until_something_else_moves_the_arm(tmp_path):
    heard = Heard(tmp_path)
    assert heard.run(5, [0.0, 0.1], [0.2, 0.3]).target == [0.2, 0.3]  # as when it is blocked
    homed = heard.run(0.2, [-0.5, 0.1])
    assert (homed.target, homed.source) == ([-0.5, 0.1], "none")


def test_a_take_of_an_arm_that_only_listens_needs_no_enable_and_counts_lost_states(tmp_path, monkeypatch):
    rig = SteppedRig(tmp_path, f"[dataset]\nmin_free_gb = 0\n{HEARD}{NAMED}", monkeypatch)
    try:
        rig.until(lambda: rig.status()["ready"])
        assert "gate" not in rig.device("robot") and rig.call("enable") == {"arms": []}
        rig.call("start")
        puppet, numbers = rig.puppets["robot"], iter([1, 2, 5, *range(6, 999)])
        add = puppet._add
        puppet._add = lambda kind, *a, **k: add(
            kind, *a, **k | ({"number": next(numbers)} if kind is Sample else {})
        )
        rig.run(1)
        assert rig.call("stop")["status"] == "complete"
        assert ReplayBuffer(rig.dataset).episodes[0].counts["lost_samples"] == {"robot": 2}
    finally:
        rig.close()


def test_a_bag_of_a_controller_whose_order_is_not_the_urdfs_imports_with_the_fix_that_is_named(tmp_path):
    def turned(message):
        return make("std_msgs/Float64MultiArray", data=[*np.roll(message.data[:6], 2), message.data[6]])

    six(tmp_path)
    messages = [(t, at, turned(m) if t == COMMANDS else m) for t, at, m in session()]
    with pytest.raises(UserError, match="Set target_order") as refusal:
        imported(tmp_path, messages, RIG + URDF + GRIPPER)
    fix = str(refusal.value).partition("Set ")[2].rstrip(".")
    buffer, _ = imported(tmp_path, tmp_path / "bag", f"{RIG}{URDF}{GRIPPER}{fix}")
    lead = (buffer["action"][:][:, : len(JOINTS)] - buffer["robot_joint"][:])[-10:]
    np.testing.assert_allclose(lead, 0.01, atol=0.003)
