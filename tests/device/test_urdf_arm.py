"""An arm whose driver only reads and commands joints, from its rig file to its exports."""

import json
import math
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from recorder.client import Client
from recorder.device import SetupError
from recorder.device.description import DriverDescription
from recorder.device.poses import ToolPoses
from recorder.model.chain import Chain
from recorder.model.urdf import read_urdf
from recorder.pose import displacement
from recorder.rig.arms import arm_settings
from recorder.rig.arrays import layout
from recorder.rig.file import load_rig
from recorder.rig.text import RigError
from recorder.schema.action_space import arm_space
from recorder.store import ReplayBuffer
from tests.device.stepped import Stepped
from tests.device.test_python_key import environment
from tests.export.test_actions import exported, worst_error
from tests.model.urdfs import BOX, SIX, SIX_JOINTS, START, joint, odd, six, written
from tests.plugins import JointsArm, installed
from tests.rig import PATIENT, PATIENT_DATASET, PATIENT_SAFETY, Daemon, recorder, wait_for
from tests.setup.test_doctor import Checkup
from tests.setup.test_drawing import LEFT

URDF = 'urdf = "six.urdf"\ntool_link = "tip"'


def rig(keys=URDF, safety=""):
    arm = f'[devices.robot]\ndriver = "JointsArm"\nrate_hz = 100\n{keys}\n'
    return f"[dataset]\n{PATIENT_DATASET}\n{arm}[devices.robot.safety]\n{BOX}\n{safety}\n"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    installed(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "plugins")
    six(tmp_path)
    return tmp_path


def loaded(folder, keys):
    (folder / "rig.toml").write_text(rig(keys))
    return load_rig(folder / "rig.toml", folder / "dataset")


def test_it_follows_poses_and_stops_short_of_full_stretch(folder, monkeypatch):
    arm = Stepped(folder, monkeypatch, rig(f'{URDF}\naction = "pose"'))
    start = arm.gate.measured.pose
    assert start[:3] == pytest.approx((0.444, 0, 0.371), abs=1e-3)
    assert arm.run(0.1) and arm.driver.joint == pytest.approx(START)
    goal = (0.35, 0.1, 0.3, *start[3:])
    assert arm.client("claim", source="policy") is None and arm.plan({0.1: start, 1.5: goal}) is None
    arm.run(0.8, arm.alive)
    assert arm.gate.measured.pose_vel[:3] == pytest.approx(np.subtract(goal, start)[:3] / 1.4, abs=0.01)
    arm.run(1.2, arm.alive)
    assert math.hypot(*displacement(arm.gate.measured.pose, goal)) < 1e-4
    assert arm.plan({0.1: goal, 3.5: (0.95, 0.1, 0.3, *start[3:])}) is None
    arm.run(4, arm.alive)
    assert arm.driver.joint[2] == pytest.approx(0.2, abs=0.03)


def test_no_pose_turns_a_joint_faster_than_the_limit_and_one_out_of_reach_turns_none(folder):
    driver = loaded(folder, URDF).devices["robot"].launch().driver()
    poses, sent = ToolPoses(driver, 1.5), []
    driver.servo_joint = sent.append
    x, y, *rest = poses.complete(driver.read()).pose
    poses.servo((2, y, *rest))
    poses.servo((x, y + 0.04, *rest))
    assert sent[0] == START and np.abs(np.subtract(sent[1], START)).max() == pytest.approx(1.5 / 100)


def test_a_pose_that_is_not_its_tool_links_keeps_it_from_moving(folder, monkeypatch):
    keys = f"{URDF}\npose = [0.444, 0, 0.371, 0, 2.9, 0]"
    assert Stepped(folder, monkeypatch, rig(keys), enabled=False).ask("enable") is None
    arm = Stepped(folder, monkeypatch, rig(keys.replace("tip", "f")), enabled=False)
    assert "0.10 m and 0° from where its urdf has `f`" in arm.ask("enable")


def test_too_few_joints_are_named(folder, monkeypatch):
    with pytest.raises(SetupError, match=r"sent 6 joints, and its urdf has 7 .*twist, grip"):
        Stepped(folder, monkeypatch, rig(URDF.replace("tip", "jaw")))


@pytest.mark.parametrize(("is_blocked", "end_m"), [(False, 0.385), (True, 0.05)])
def test_a_slide_stops_millimetres_short_of_its_end_and_is_led_by_no_more_than_max_lead_m(
    folder, monkeypatch, is_blocked, end_m
):
    rail = joint("waist", "prismatic", "base", "a", "0 0 0.15", ends=(-0.4, 0.4))
    written(folder / "six.urdf", [rail if '"waist"' in part else part for part in SIX])
    if is_blocked:
        monkeypatch.setattr(JointsArm, "servo_joint", lambda *_: None)
    arm = Stepped(folder, monkeypatch, rig())
    arm.push((1, 0, 0, 0, 0, 0))
    assert arm.run(2)[0] == pytest.approx(end_m, abs=0.003) and arm.gate.state == "enabled"


def test_a_joint_that_slides_is_stored_in_metres(folder):
    odd(folder)
    arrays = {each.key: each.attrs for each in layout(loaded(folder, URDF.replace("six", "odd"))).arrays}
    assert list(arrays["action"]["units"]) == list(arrays["robot_joint"]["units"]) == ["m", "rad", "rad"]
    assert arrays["robot_joint_vel"]["units"][0] == "m/s"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("", "cannot be kept from collisions.*Give it a `urdf`"),
        ("urdf = false", "keep to the box by kinematics. Give it a `urdf`"),
        ("urdf = true", "expected a path"),
        ('tool_link = "tip"', "Give `urdf` too"),
        (URDF.replace("six", "lost"), r"devices\.robot\.urdf: cannot read .*lost\.urdf"),
        (URDF.replace("tip", "e") + '\naction = "pose"', "5 joints cannot follow a pose"),
    ],
)
def test_a_wrong_rig_is_refused(folder, keys, message):
    with pytest.raises(RigError, match=message):
        loaded(folder, keys)


def test_a_driver_with_kinematics_of_its_own_must_have_the_urdfs_joints(folder):
    text = rig(URDF.replace("tip", "e")).replace('"JointsArm"', '"ur"\nhost = "127.0.0.1"')
    (folder / "rig.toml").write_text(text.replace("rate_hz = 100", ""))
    with pytest.raises(RigError, match="its driver has 6 joints, and its urdf has 5"):
        load_rig(folder / "rig.toml", folder / "dataset")


@pytest.mark.slow
def test_doctor_passes_it_and_draws_it(folder):
    env = {"PYTHONPATH": f"{folder / 'plugins'}:{Path(__file__).parents[2]}"}
    text = rig().replace("[dataset]", '[dataset]\npath = "data"')
    checkup = Checkup(folder, text, "--drawing", "rig.png", env=env)
    checkup.says("robot mode", "ok")
    assert "robot workspace" not in checkup.checks
    assert np.count_nonzero((cv2.imread(str(folder / "rig.png")) == LEFT).all(axis=2)) > 1000


def test_a_missing_reader_is_named(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "yourdfpy", None)
    with pytest.raises(RigError, match=r"pip install '\.\[urdf\]'"):
        loaded(folder, URDF)


@pytest.mark.slow
def test_its_episodes_convert_wherever_they_go_with_no_driver_and_no_urdf(tmp_path):
    site = environment(lab := tmp_path / "lab", drivers=False)
    (site / "lab.pth").write_text(installed(lab)["PYTHONPATH"].replace(":", "\n"))
    (site / "yourdfpy.py").write_text("raise ImportError('the driver must not need it')")
    chain = Chain(read_urdf(six(lab), "tip")[0])
    keys = f'{URDF}\naction = "pose"\npython = "env/bin/python"\n{PATIENT}'
    with Daemon(lab, rig(keys, PATIENT_SAFETY)) as daemon, Client(daemon.runtime) as client:
        daemon.when_ready("enable")
        client.take_control()
        client.start_episode()
        client.schedule([(0.4, 0.05, 0.33, 0, 2.9, 0)], [client.observe().time_s[-1] + 1])
        wait_for(lambda: client.observe()["robot_eef_pose"][-1, 1] > 0.049, daemon.status)
        client.stop_episode("success")
    poses = daemon.buffer()["action"][:]
    assert math.dist(poses[0, :3], poses[-1, :3]) > 0.05
    for command in (
        ("merge", daemon.dataset, "--out", tmp_path / "merged"),
        ("sync", tmp_path / "merged", tmp_path / "archive"),
        ("pull", tmp_path / "archive", "--out", tmp_path / "pulled", "--driven-by", "any"),
    ):
        assert (done := recorder(*command)).returncode == 0, done.stderr
    shutil.rmtree(lab)
    options = {"action": "joint", "driven_by": "any"}
    exported(tmp_path / "pulled", tmp_path / "joint", **options)
    assert worst_error(map(chain.forward, ReplayBuffer(tmp_path / "joint")["action"][:]), poses) < 1e-5
    exported(tmp_path / "archive", tmp_path / "lerobot", "lerobot", **options)
    names = json.loads((tmp_path / "lerobot/meta/info.json").read_text())["features"]["action"]["names"]
    assert names == [f"{name}.pos" for name in SIX_JOINTS]


@pytest.mark.parametrize("key", ["floor_m", "clearance_m"])
def test_a_limit_on_links_is_refused_for_an_arm_whose_links_are_not_known(key):
    arm = DriverDescription(
        kind="arm", options={}, simulated=True, action_spaces={"pose": arm_space("robot")}
    )
    with pytest.raises(RigError, match=f"{key}.*links are not known"):
        arm_settings({"driver": "own", "safety": {key: 0.01}}, arm, "devices.robot")
