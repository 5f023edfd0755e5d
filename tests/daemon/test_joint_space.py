"""Joint actions on simulated arms, through the real daemon: teleop, clients, homing, replay and training."""

import math
import time

import numpy as np
import pytest

from recorder.client import ActionRefused, Client, ControlError
from recorder.client.gymnasium import RobotEnv
from recorder.client.playback import play
from recorder.console.review_plots import plots
from recorder.model.ur import UR5E
from recorder.rig.file import load_rig
from recorder.rig.text import RigError
from recorder.schema.episodes.idle import active_span, rests_of
from recorder.train import make_shape_meta
from tests.rig import PATIENT, PATIENT_DATASET, PATIENT_SAFETY, SIM_ARM, SMALL_CAMERA, Daemon

JOINTS = {"ur5e": 6, "fr3": 7, "so101": 5}


def arm_table(name, model, action="joint", more=""):
    keys = f'{SIM_ARM}\nmodel = "{model}"\naction = "{action}"\ngripper = true\n{more}'
    return f"[devices.{name}]\n{keys}\n[devices.{name}.safety]\n{PATIENT_SAFETY}\n"


def input_table(driver, arm="robot", more=""):
    return f'[devices.{arm}_hand]\ndriver = "{driver}"\narm = "{arm}"\n{PATIENT}\n{more}\n'


def rig(*tables):
    return f"[dataset]\n{PATIENT_DATASET}\n" + "".join(tables)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "action", "driver"),
    [
        *((model, "joint", "sim-leader") for model in JOINTS),
        ("so101", "joint", "sim-teleop"),
        ("fr3", "pose", "sim-teleop"),
        ("ur5e", "pose", "sim-leader"),
    ],
)
def test_the_scripted_operator_does_the_task_and_the_cameras_see_it(tmp_path, model, action, driver):
    text = rig(
        f"[devices.camera_0]\n{SMALL_CAMERA}\n", arm_table("robot", model, action), input_table(driver)
    )
    with Daemon(tmp_path, text) as daemon:
        daemon.start()
        daemon.wait_status(lambda status: status["devices"]["robot"]["solved"], timeout_s=90)
        assert daemon.call("stop", outcome="success")["status"] == "complete"
    buffer = daemon.buffer()
    measured = buffer["robot_joint" if action == "joint" else "robot_eef_pose"][:]
    actions = buffer["action"][:]
    assert actions.shape[1] == measured.shape[1] + 1 and buffer["robot_joint"].shape[1] == JOINTS[model]
    assert np.abs(actions[:, :-1] - measured).max() < 0.3 < np.ptp(buffer["robot_joint"][:], axis=0).sum()
    assert ("robot_wrench" in buffer) == (model != "so101")
    assert driver != "sim-leader" or ((actions[:, -1] > 0.1) & (actions[:, -1] < 0.9)).sum() > 3
    assert (np.abs(buffer["camera_0"][0].astype(int) - buffer["camera_0"][-1]).max(axis=2) > 40).sum() > 10


@pytest.mark.slow
def test_two_arms_of_different_kinds_follow_a_client_go_home_and_replay(tmp_path):
    tables = arm_table("left", "so101"), arm_table("right", "fr3", "pose"), arm_table("third", "ur5e")
    with Daemon(tmp_path, rig(*tables)) as daemon, Client(daemon.runtime) as client:
        daemon.when_ready("enable")
        assert [arm["width"] for arm in client.arms.values()] == [6, 7, 7]
        client.take_control()
        episode_id = client.start_episode()
        seen = client.observe(after_s=0)
        start, step = seen["action"][-1], np.zeros(20)
        step[[0, 4, 5, 8, 13, 18]] = 0.2, 0.5, 0.7, 0.05, 0.1, 0.6
        for wrong, kind in ((np.eye(20)[1] * 4, "far"), (np.eye(20)[14] * np.nan, "malformed")):
            with pytest.raises(ActionRefused) as refused:
                client.schedule([start + wrong], [client.observe().time_s[-1] + 1])
            assert refused.value.kind == kind
        times_s = client.observe().time_s[-1] + np.array([1.0, 2.0])
        client.schedule([start, start + step], times_s)
        end = client.observe(after_s=times_s[-1] + 1.5)
        assert client.stop_episode("success")["status"] == "complete"
        client.release_control()
        assert end["action"][-1] == pytest.approx(start + step, abs=0.02)
        assert end["left_joint"][-1] == pytest.approx((start + step)[:5], abs=0.02)
        client.home()
        home = client.observe(after_s=client.observe().time_s[-1] + 0.2)["action"][-1]
        assert np.delete(home - start, 5) == pytest.approx(0, abs=0.001)
        replayed = daemon.cli("replay", daemon.dataset, episode_id, "--yes")
        assert replayed.returncode == 0 and replayed.stdout.count("tracking error") == 3, replayed.stderr
        assert daemon.cli("zero").stdout.count("zeroed") == 2
        assert "no force sensor" in daemon.cli("zero", "--arm", "left").stderr
    buffer = daemon.buffer()
    assert set(make_shape_meta(buffer)["obs"]) == {
        *("left_joint", "right_eef_pose", "third_joint", "left_gripper", "right_gripper", "third_gripper")
    }
    assert make_shape_meta(buffer, rotation="6d")["action"]["shape"] == [23]
    drawn = plots(buffer.declarations, lambda key: buffer[key][:])
    assert len(drawn) == 20 and all(plot["state"] for plot in drawn)
    active = active_span(buffer["action"][:], rests_of(buffer.declarations["action"]), 30)
    assert active.start > 10 and active.stop < buffer.n_steps - 10


def test_an_environment_has_the_joints_bounds_and_steps_by_them(tmp_path):
    with Daemon(tmp_path, rig(arm_table("robot", "fr3"))) as daemon:
        daemon.when_ready("enable")
        absolute, delta = (
            RobotEnv(daemon.runtime, record=False),
            RobotEnv(daemon.runtime, action="delta", record=False),
        )
        assert absolute.action_space.high == pytest.approx(
            [2.7437, 1.7837, 2.9007, -0.1518, 2.8065, 4.5169, 3.0159, 1]
        )
        absolute.close()
        start = delta.reset()[1]["action"]
        for _ in range(20):
            info = delta.step([0, 0, 0, 0, 0, 0, 1, -1])[-1]
        delta.close()
    moved = info["action"] - start
    assert 0.02 < moved[6] <= 20 * 1.5 / 30 / 2 + 1e-6 and np.delete(moved, 6) == pytest.approx(0, abs=1e-9)


@pytest.mark.slow
def test_replay_refuses_joints_that_would_take_the_tool_out_of_the_box(tmp_path):
    with Daemon(tmp_path, rig(arm_table("robot", "ur5e"), input_table("sim-leader"))) as daemon:
        daemon.start()
        daemon.wait_status(lambda status: status["devices"]["robot"]["pose"][0] > 0, timeout_s=90)
        episode_id = daemon.call("stop")["id"]
    narrow = arm_table("robot", "ur5e") + "workspace_max_m = [-0.05, -0.25, 0.5]\n"
    with Daemon(tmp_path, rig(narrow)) as daemon:
        daemon.when_ready("enable")
        before, replayed = (
            daemon.device("robot")["joint"],
            daemon.cli("replay", daemon.dataset, episode_id, "--yes"),
        )
        assert "outside the workspace box" in replayed.stderr and daemon.device("robot")["joint"] == before


def test_a_simulated_leaders_faults_move_nothing(tmp_path):
    faults = [f'{{ kind = "{kind}", while_file = "{tmp_path / kind}" }}' for kind in ("wild", "lost_turn")]
    leader = input_table("sim-leader", more=f"sim = {{ script = false, faults = [{', '.join(faults)}] }}")
    with Daemon(tmp_path, rig(arm_table("robot", "ur5e"), leader)) as daemon:
        daemon.when_ready("enable")
        daemon.when_ready("clutch")
        daemon.wait_status(lambda status: status["devices"]["robot"]["leader"]["hold"] == "tracking")
        daemon.when_ready("start")
        for steps, kind in ((20, "wild"), (50, "lost_turn")):
            daemon.wait_steps(steps)
            (tmp_path / kind).touch()
        daemon.wait_steps(80)
        daemon.call("stop")
    buffer = daemon.buffer()
    assert (
        np.ptp(buffer["action"][15:], axis=0).max() < 1e-6
        and buffer.episodes[0].counts["clamps"]["wild_sample"]
    )


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        (arm_table("robot", "so101", "pose"), '5 joints cannot follow a pose. Set action = "joint"'),
        (arm_table("robot", "fr3") + "home_joint_rad = [0, 0, 0, 0, 0, 0]", "each of the 7 joints"),
        (arm_table("robot", "so101") + "home_joint_rad = [0, 0, 2, 0, 0]", "joint 3 is out of range"),
        (arm_table("robot", "so101") + "joint_max_rad = [90, 90, 90, 90, 90]", "in radians"),
        (arm_table("robot", "so101") + "joint_min_rad = [0, 2, 0, 0, 0]", "joint 2 is left no range"),
        (
            arm_table("a", "fr3") + arm_table("b", "fr3") + '[devices.c]\ndriver = "sim-leader"',
            "several arms",
        ),
        (
            arm_table("robot", "fr3") + input_table("sim-leader") + '[devices.c]\ndriver = "sim-teleop"',
            "already drives",
        ),
    ],
)
def test_a_wrong_rig_is_refused_with_its_fix(tmp_path, tables, message):
    (tmp_path / "rig.toml").write_text(tables)
    with pytest.raises(RigError, match=message):
        load_rig(tmp_path / "rig.toml", tmp_path)


def test_a_driver_may_state_its_own_speed_and_the_rig_has_the_last_word(tmp_path):
    def speed(tables):
        (tmp_path / "rig.toml").write_text(tables)
        return (
            load_rig(tmp_path / "rig.toml", tmp_path).devices["robot"].settings.safety.max_joint_speed_rad_s
        )

    assert speed(arm_table("robot", "fr3")) == 1.5 and speed(arm_table("robot", "so101")) == 3
    assert speed(arm_table("robot", "so101") + "max_joint_speed_rad_s = 0.5") == 0.5


@pytest.mark.slow
def test_replay_slows_a_quick_hand_to_a_programs_speed_and_never_unwinds_a_joint(tmp_path):
    with Daemon(tmp_path, rig(arm_table("robot", "ur5e"))) as daemon, Client(daemon.runtime) as client:
        daemon.when_ready("enable")
        start, times_s = client.observe()["action"][-1], np.arange(40) / 30
        actions = start + np.outer(np.sin(times_s / times_s[-1] * np.pi) ** 2, [0.35, 0, 0, 0, 0, 0, 0])
        poses = {"robot": np.array([UR5E.forward(row[:6], 0.15) for row in actions])}
        wound = actions - np.eye(7)[3] * math.copysign(math.tau, start[3])
        with pytest.raises(ControlError, match=r"Nothing was moved.*joint 4 by .360°"):
            play(client, times_s, wound, poses)
        assert client.observe(after_s=time.monotonic())["action"][-1] == pytest.approx(start)
        client.start_episode()
        play(client, times_s, actions, poses)
        client.stop_episode()
    # Held back by the gate, it would have turned back before it had got there.
    assert daemon.buffer()["action"][:][:, 0].max() == pytest.approx(actions[:, 0].max(), abs=0.01)
