"""The real daemon and driver processes, on simulated devices."""

import json
import socket
import time

import imagecodecs.numcodecs
import numpy as np
import pytest
import zarr

from recorder.bus.control import ControlError
from recorder.bus.runtime import CONTROL, socket_path
from recorder.store.check.verify import verify_dataset
from recorder.store.format.rawlog import read_log
from tests.rig import (
    PATIENT_DATASET,
    PATIENT_SAFETY,
    SIM_ARM,
    SMALL_CAMERA,
    SMALL_RIG,
    Daemon,
    recorder,
    wait_for,
)


@pytest.mark.slow
def test_a_session_from_the_command_line(tmp_path):
    task = '<b>stack</b> "$(x)" [red]ü'
    with Daemon(tmp_path) as daemon:
        refused = daemon.cli("start")
        assert refused.returncode == 1 and "robot is not enabled" in refused.stderr
        assert daemon.cli("enable").returncode == 0
        daemon.wait_status(lambda status: not status["refusals"])
        assert daemon.cli("start", "--task", task).returncode == 0
        status = json.loads(daemon.cli("status", "--json").stdout)
        assert (status["state"], status["devices"]["robot"]["gate"]) == ("recording", "enabled")

        follower, ends = daemon.buffer(), set()

        def follow():
            follower.refresh()
            if follower.n_steps:
                ends.add(follower.n_steps)
                assert {len(array) for array in follower.values()} == {follower.n_steps}
                assert follower["camera_0"][-1].any() and follower["timestamp"][-1] > 0
            return len(ends) >= 3

        wait_for(follow, "episode_ends to advance")
        assert daemon.cli("mark").stdout == "Stage 1\n"
        daemon.wait_steps(daemon.status()["episode"]["steps"] + 30)
        assert daemon.cli("stop", "--outcome", "Success").returncode == 0
        assert daemon.cli("stop").returncode == 1
        assert daemon.cli("shutdown").returncode == 0 and daemon.process.wait(10) == 0
        assert "No daemon is running" in daemon.cli("status").stderr

    buffer = daemon.buffer()
    (episode,) = buffer.episodes
    assert (episode.status, episode.outcome, episode.task) == ("complete", "success", task)
    assert abs(buffer["timestamp"][0] - time.time()) < 240
    assert list(np.unique(buffer["stage"][:])) == [0, 1]
    assert np.ptp(buffer["action"][:][:, :2], axis=0).max() > 0.005
    assert np.abs(np.diff(buffer["robot_eef_pose"][:][:, 3:], axis=0)).max() < 0.1
    imagecodecs.numcodecs.register_codecs(verbose=False)
    for key in buffer:
        plain = zarr.open(str(daemon.dataset / "replay_buffer.zarr"), mode="r")["data"][key]
        assert plain.shape[0] == buffer.n_steps
        np.testing.assert_allclose(plain[2:9], buffer[key][2:9], atol=2 if key == "camera_0" else 0)

    log = list(read_log(daemon.dataset, episode.id))
    assert {"camera_0", "robot", "robot/command", "teleop", "daemon/event"} <= {topic for topic, _ in log}
    assert set(np.diff([message["sequence"] for topic, message in log if topic == "robot"])) == {1}


@pytest.mark.slow
def test_two_arms_depth_and_mixed_rates_append_across_restarts(tmp_path):
    rig = f"""
        [dataset]
        rate_hz = 15
        chunk_steps = {{ action = 4 }}
        {PATIENT_DATASET}
        [devices.wrist]
        {SMALL_CAMERA}
        depth = true
        codec = "lossless"
        [devices.side]
        {SMALL_CAMERA}
        fps = 10
        [devices.left]
        {SIM_ARM}
        gripper = true
        [devices.left.safety]
        {PATIENT_SAFETY}
        [devices.right]
        {SIM_ARM}
        [devices.right.safety]
        {PATIENT_SAFETY}
    """
    ids = []
    for _ in range(2):
        with Daemon(tmp_path, rig) as daemon:
            ids.append(daemon.record(6)["id"])
    buffer = daemon.buffer()
    assert [episode.id for episode in buffer.episodes] == ids and verify_dataset(
        daemon.dataset
    ).problems == []
    assert buffer["action"].chunks == (4, 13) and buffer["wrist_depth"][0].dtype == np.uint16
    assert np.median(np.diff(buffer["timestamp"][:])) == pytest.approx(1 / 15, rel=0.1)
    np.testing.assert_allclose(buffer["action"][:][:, 7:], buffer["right_eef_pose"][:], atol=0.01)

    before = {file: file.stat().st_mtime_ns for file in daemon.dataset.rglob("*")}
    daemon.rig_file.write_text(rig.replace("rate_hz = 15", "rate_hz = 30").replace("depth = true", ""))
    result = daemon.cli("run", "--config", daemon.rig_file, "--dataset", daemon.dataset)
    assert result.returncode == 1 and "rate_hz is 15" in result.stderr and "wrist_depth" in result.stderr
    assert before == {file: file.stat().st_mtime_ns for file in daemon.dataset.rglob("*")}


def test_bad_callers_and_a_second_daemon_change_nothing(tmp_path):
    with Daemon(tmp_path, f"[dataset]\n{PATIENT_DATASET}\n[devices.camera_0]\n{SMALL_CAMERA}") as daemon:
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as silent:
            silent.connect(socket_path(daemon.runtime, CONTROL))
            for command, arguments in [
                ("fly", {}),
                ("stop", {"outcome": "x"}),
                ("start", {"task": "x" * 9999}),
            ]:
                with pytest.raises(ControlError, match="Bad request"):
                    daemon.call(command, **arguments)
        second = daemon.cli("run", "--config", daemon.rig_file, "--dataset", tmp_path / "other")
        assert second.returncode == 1 and f"pid {daemon.process.pid}" in second.stderr
        assert daemon.record(3)["saved"] and "action" not in daemon.buffer()


def test_a_missing_extra_is_named_and_nothing_is_written(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['pyrealsense2'] = None")
    (tmp_path / "rig.toml").write_text('[devices.camera_0]\ndriver = "realsense"\nserial = "012345678901"')
    env = {"PYTHONPATH": str(tmp_path), "RECORDER_RUNTIME_DIR": str(tmp_path / "run")}
    result = recorder("run", "--config", tmp_path / "rig.toml", "--dataset", tmp_path / "data", env=env)
    assert result.returncode == 1 and "pip install '.[realsense]'" in result.stderr
    assert "Traceback" not in result.stderr and not (tmp_path / "data").exists()


@pytest.mark.slow
def test_the_demo_records_verifies_and_reports(tmp_path):
    (tmp_path / "rig.toml").write_text(SMALL_RIG)
    result = recorder("demo", "--config", "rig.toml", "--episodes", 2, "--seconds", 1, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "OK, 2 episodes" in result.stdout and str(tmp_path / "recorder-demo") in result.stdout
    assert recorder("run").returncode == 2


def test_an_export_offers_the_simulators_clock_to_no_policy(tmp_path):
    with Daemon(tmp_path, SMALL_RIG.replace(SIM_ARM, SIM_ARM + "\nsim = { truth = true }")) as daemon:
        daemon.record(3)
    assert "robot_true_time" in daemon.buffer()
    assert recorder("export", daemon.dataset, "--format", "zarr", "--out", tmp_path / "out").returncode == 0
    inputs = json.loads((tmp_path / "out/manifest.json").read_text())["policy"]["inputs"]
    assert "robot_eef_pose" in inputs and "robot_true_time" not in inputs


def test_status_shows_a_terminal_code_in_a_path_as_text(tmp_path):
    with Daemon(tmp_path, dataset=tmp_path / "red\x1b[31m") as daemon:
        assert "red\\x1b[31m" in daemon.cli("status").stdout
