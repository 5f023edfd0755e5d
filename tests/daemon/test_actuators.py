"""Hands, bases and trackers in a rig file and under the real daemon."""

import json

import numpy as np
import pytest

from recorder.bus.control import ControlError
from recorder.rig.file import load_rig
from recorder.rig.text import RigError
from recorder.store import read_log
from recorder.store.quality import CONTROL_TELEOP
from tests.rig import PATIENT, PATIENT_DATASET, PATIENT_SAFETY, SIM_ARM, Daemon, recorder

ARM, HAND, BASE = (f'[devices.{name}]\ndriver = "sim-{name}"\n' for name in ("arm", "hand", "base"))
RIG = f"""
[dataset]
{PATIENT_DATASET}
[devices.robot]
{SIM_ARM}
carries = {{ driver = "sim-gripper" }}
[devices.robot.safety]
{PATIENT_SAFETY}
{HAND}{PATIENT}
[devices.hand.safety]
{PATIENT_SAFETY}
{BASE}{PATIENT}
[devices.base.safety]
{PATIENT_SAFETY}
[devices.tracker]
driver = "sim-tracker"
{PATIENT}
[devices.glove]
driver = "sim-leader"
model = "hand"
arm = "hand"
{PATIENT}
"""


def load(tmp_path, text):
    (tmp_path / "rig.toml").write_text(text)
    return load_rig(tmp_path / "rig.toml", tmp_path / "dataset")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (f"{BASE}safety.max_speed_m_s = 250", "looks like millimetres.*max_speed_m_s = 0.25"),
        (
            f"{BASE}safety.velocity.max_turn_rad_s = 30",
            "safety.velocity.max_turn_rad_s: 30 looks like degrees",
        ),
        (f"{BASE}safety.client_timeout_s = 300", "looks like milliseconds"),
        (f"{BASE}safety.max_lead_rad = 0.1", "max_lead_rad: unknown key"),
        (f"{BASE}safety.wheels.max_speed_m_s = 1", "wheels: unknown key"),
        (f"{BASE}safety.max_accel_m_s2 = 0", "max_accel_m_s2: expected"),
        (f"{HAND}safety.max_joint_speed_rad_s = 90", "looks like degrees"),
        (f"{HAND}safety.fingers.joint_max_rad = {[90] * 16}", "looks like degrees"),
        (f"{HAND}safety.joint_max_rad = [1, 1]", "one for each of the 16"),
        (f"{HAND}safety.joint_max_rad = [{'nan, ' * 16}]", "finite"),
        (f"{HAND}safety.home_joint_rad = {[3] * 16}", "out of range"),
        (f"{HAND}safety.workspace_min_m = [0, 0, 0]", "unknown key"),
        (f'{HAND}[devices.puck]\ndriver = "spacemouse"', "velocity, which hand lacks"),
        (f'{BASE}[devices.leader]\ndriver = "sim-leader"', "joints, which base lacks"),
        (f'{BASE}[devices.tracker]\ndriver = "sim-tracker"', "a tool, which base lacks"),
        (f'{HAND}{BASE}[devices.puck]\ndriver = "spacemouse"', "arm: needed"),
        (
            f'{ARM}[devices.a]\ndriver = "sim-tracker"\n[devices.b]\ndriver = "spacemouse"',
            "a already drives arm",
        ),
        (f'{ARM}[devices.a]\ndriver = "sim-tracker"\nscale = 100', "scale"),
        (
            f'{ARM}{BASE}[devices.a]\ndriver = "evdev"\npath = "x"\nbuttons.key_a = "hold_to_move"',
            "arm: needed",
        ),
        (f'{ARM}gripper = true\ncarries.driver = "sim-gripper"', "a gripper of its own"),
        (f'{ARM}carries.driver = "sim-hand"', "no GripperDriver"),
        (f'{ARM}carries = {{ driver = "sim-gripper", speed = 1 }}', "carries.speed: unknown key"),
        ('[devices.grip]\ndriver = "sim-gripper"', "ARM.carries"),
    ],
)
def test_a_rig_that_cannot_be_meant_is_refused(tmp_path, text, said):
    with pytest.raises(RigError, match=said):
        load(tmp_path, text)


def test_a_parts_own_table_overrules_the_devices_and_the_drivers_ranges_are_stored(tmp_path):
    keys = "safety = { max_lead_rad = 0.2, max_joint_speed_rad_s = 1, fingers = { max_lead_rad = 0.1 } }"
    safety = load(tmp_path, HAND + keys).resolved()["devices"]["hand"]["safety"]
    assert (safety["fingers"]["max_lead_rad"], safety["fingers"]["max_joint_speed_rad_s"]) == (0.1, 1)
    assert safety["fingers"]["joint_max_rad"] == [1.6] * 16 and safety["state_timeout_s"] == 0.1


def test_a_person_records_with_a_tracker_and_a_glove_and_orders_reach_every_device(tmp_path):
    def gates():
        return [daemon.device(name)["gate"] for name in ("robot", "hand", "base")]

    fault = f'sim.faults = [{{ kind = "protective_stop", while_file = "{tmp_path}/bumper" }}]\n'
    with Daemon(tmp_path, RIG.replace(BASE, BASE + fault)) as daemon:
        daemon.when_ready("enable", arm="base")
        assert gates() == ["disabled", "disabled", "enabled"] and daemon.device("hand")["pose"] is None
        assert "hand is not enabled" in " ".join(daemon.status()["refusals"])
        with pytest.raises(ControlError, match="no joints, and so no home"):
            daemon.call("home", arm="base")
        daemon.when_ready("enable", arm="hand")
        assert daemon.call("home", arm="hand") == {"arms": ["hand"]}
        episode = daemon.start()
        daemon.wait_steps(45)
        assert daemon.call("stop")["status"] == "complete"
        daemon.call("disable", arm="hand")
        assert gates() == ["enabled", "disabled", "enabled"]
        (tmp_path / "bumper").touch()
        daemon.wait_status(lambda _: gates() == ["latched", "disabled", "latched"])
        assert daemon.device("robot")["gate_reason"] == "base latched"
        assert "latched (protective stop" in daemon.cli("status").stdout
    buffer = daemon.buffer()
    own = {key for key in buffer.keys() if key.startswith(("hand", "base"))}  # noqa: SIM118
    assert own == {"hand_fingers", "base_velocity"} and buffer["action"].shape[1] == 7 + 16 + 3
    assert (buffer.quality["control"][:, :2] == CONTROL_TELEOP).all() and not buffer["action"][:, -3:].any()
    for key in ("robot_eef_pose", "robot_gripper", "hand_fingers"):
        assert np.ptp(buffer[key][:, 0]) > 0.005
    logged = dict(read_log(daemon.dataset, episode))
    assert len(logged["tracker"]["pose"]) == 6 and len(logged["glove"]["joint"]) == 16


@pytest.mark.slow
def test_doctor_probes_them(tmp_path):
    (tmp_path / "rig.toml").write_text(RIG.replace("[dataset]", '[dataset]\npath = "d"'))
    env = {"RECORDER_RUNTIME_DIR": str(tmp_path / "run")}
    checks = json.loads(recorder("doctor", "--json", cwd=tmp_path, env=env).stdout)["checks"]
    found = {(each["subject"], each["check"]): each["status"] for each in checks}
    assert {found[name, check] for name in ("hand", "base") for check in ("device", "mode")} == {"ok"}
    assert found["robot", "gripper"] == "ok" and ("tracker", "rate") in found
