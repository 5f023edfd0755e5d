"""`recorder doctor --move`, and the first day from `init` to a verified episode."""

import json
import os
import pty
import subprocess
import sys

import numpy as np
import pytest

from recorder.rig.file import load_rig
from recorder.store.format.paths import DatasetPaths
from recorder.store.format.rawlog import read_messages
from tests.daemon.faults import NEEDS
from tests.rig import PATIENT, SMALL_CAMERA, SMALL_RIG, Daemon, recorder, ur_rig, wait_for
from tests.setup.test_doctor import Checkup, camera
from tools.emulators.bench import Bench
from tools.emulators.pictures import frame_number

pytestmark = NEEDS
SIM_CAMERA = f'driver = "sim-camera"\nwidth = 320\nheight = 240\n{PATIENT}'


def rig_for(robot):
    rig = ur_rig(robot.host, "rate_hz = 125") + camera("camera_0", "1", PATIENT)
    return rig.replace(
        "[dataset]", '[console]\ntoken = "a-secret-token-of-some-length"\n[dataset]\npath = "data"'
    )


@pytest.mark.slow
def test_it_measures_the_rig_with_small_motions_and_writes_one_report(tmp_path):
    with Bench() as bench:
        robot, puck, _ = bench.ur(), bench.spacemouse(), bench.realsense("1")
        (tmp_path / "rig.toml").write_text(rig_for(robot))
        start, env = (
            robot.flange(),
            {**os.environ, **bench.env(), "RECORDER_RUNTIME_DIR": str(tmp_path / "run")},
        )
        keyboard, terminal = pty.openpty()
        command = [sys.executable, "-m", "recorder", "doctor", "--move", "--report", "report.json"]
        pipes = {"stdin": terminal, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=env, cwd=tmp_path, **pipes) as doctor:
            said = ""
            while "emergency stop?" not in said:
                said += doctor.stderr.read(1) or pytest.fail(said + doctor.stdout.read())
            assert not robot.events("script")
            os.write(keyboard, b"y\n")
            for line in doctor.stderr:
                puck.push(x=0.5) if "push the puck" in line else puck.release()
            output = doctor.stdout.read()
        assert doctor.returncode == 0, output
        moved = np.array([state.pose[:3] for state in robot.states()]) - start[:3]
        assert np.linalg.norm(moved, axis=1).max() < 0.03 and moved[:, 2].min() > -1e-5
        assert not robot.program_running() and not robot.events("protective_stop")
    text = (tmp_path / "report.json").read_text()
    report = json.loads(text)
    found = {each["check"]: each for each in report["assumptions"]}
    assert found.pop("latency")["held"] is None  # the emulated camera does not see the arm
    assert set(found) == {"lag", "tracking", "stop", "force_noise", "clock", "frame_rate", "report_timing"}
    assert all(found[check]["held"] for check in ("tracking", "stop", "force_noise"))
    assert 0.08 < found["lag"]["figures"]["lag_s"] < 0.2 and "held: " in output
    assert found["force_noise"]["figures"]["noise_n"] == pytest.approx(0.2 * 3**0.5, rel=0.3)
    assert found["clock"]["figures"]["domains"] == ["hardware_clock"]
    assert found["report_timing"]["figures"]["median_s"] < 0.05
    assert report["devices"]["robot"]["controller"]["model"] == "UR5e" and "secret" not in text
    assert sorted(os.listdir(tmp_path)) == ["report.json", "rig.toml", "run"]


@pytest.mark.slow
def test_it_says_which_assumptions_did_not_hold_and_uses_a_running_daemon(tmp_path):
    with Bench() as bench:
        robot, _, lens = bench.ur(), bench.spacemouse(), bench.realsense("1")
        robot.set_slider(0.3), robot.drift_sensor((0, 40, 0, 0, 0, 0)), lens.set_domain("system_time")
        with Daemon(tmp_path, rig_for(robot), env=bench.env()) as daemon:
            checkup = Checkup(tmp_path, None, "--move", "--yes", "--wait", "0", env=bench.env())
            assert daemon.device("robot")["gate"] == "disabled"
    checkup.says("robot lag", "warn", "DID NOT HOLD")
    checkup.says("robot speed_slider", "warn", "30%")
    checkup.says("robot force_noise", "warn", "bias 40")
    checkup.says("camera_0 clock", "warn", "system_time")
    checkup.says("camera_0 timing", "warn", "no episode will start")
    checkup.says("camera_0 latency", "warn", "calibrate latency --write")
    checkup.says("teleop report_timing", "skip")
    assert len(list(tmp_path.glob("recorder-report-*.json"))) == 1


@pytest.mark.slow
def test_nothing_moves_without_consent_or_after_a_failed_check(tmp_path):
    with Bench() as bench:
        robot, _, _ = bench.ur(), bench.spacemouse(), bench.realsense("1", usb="2.1")
        (tmp_path / "rig.toml").write_text(rig_for(robot))
        unasked = recorder("doctor", "--move", cwd=tmp_path, stdin=subprocess.DEVNULL)
        assert unasked.returncode == 2 and "--yes" in unasked.stderr
        checkup = Checkup(tmp_path, None, "--move", "--yes", env=bench.env())
        assert not robot.events("script")
    checkup.says("rig move", "skip", "nothing was moved")
    checkup.says("camera_0 usb", "fail", "USB 2.1")


@pytest.mark.slow
def test_it_measures_a_cameras_delay_and_offers_to_write_it(tmp_path):
    late = f"{SIM_CAMERA}\nlatency_s = 0.01\nsim = {{ delay_s = 0.06 }}"
    rig = SMALL_RIG.replace(SMALL_CAMERA, late).replace("[dataset]", '[dataset]\npath = "data"')
    (tmp_path / "rig.toml").write_text(rig)
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"y\ny\n")
    env = {"RECORDER_RUNTIME_DIR": str(tmp_path / "run")}
    result = recorder("doctor", "--move", env=env, cwd=tmp_path, stdin=terminal)
    assert "ms late" in result.stdout and "Write that into" in result.stderr, result.stdout + result.stderr
    settings = load_rig(tmp_path / "rig.toml").devices["camera_0"].settings
    assert (settings.latency_s, settings.latency_from) == (pytest.approx(0.06, abs=0.005), "arrival")


def skews_ms(daemon, camera):
    """For each step that has a frame of its own: its time, less the true middle of that frame's exposure."""
    buffer, exposures_ns = daemon.buffer(), {sent.number: sent.exposure_ns for sent in camera.frames()}
    for index, episode in enumerate(buffer.episodes):
        if episode.status == "complete":
            start_ns = next(read_messages(DatasetPaths(daemon.dataset), episode.id)).capture_ns
            steps = buffer.get_episode(index)
            numbers = [frame_number(image) for image in steps["camera_0"]]
            for step in np.unique(numbers, return_index=True)[1]:
                since_s = steps["timestamp"][step].item() - episode.started_unix_s
                yield since_s * 1e3 + (start_ns - exposures_ns[numbers[step]]) / 1e6


@pytest.mark.slow
@pytest.mark.parametrize("model", ["ur5e", "ur10"])
def test_the_rig_that_init_writes_records_and_verifies_at_the_shipped_limits(tmp_path, model):
    """A stall of a busy machine rightly ends a take at these timeouts, so a take may be tried again."""
    with Bench() as bench:
        robot, puck = bench.ur(model=model), bench.spacemouse()
        lens = bench.realsense(delay_s=0.04, drift=5e-5)
        assert recorder("init", "--robot", robot.host, env=bench.env(), cwd=tmp_path).returncode == 0
        with Daemon(tmp_path, (tmp_path / "rig.toml").read_text(), env=bench.env()) as daemon:
            verdicts = []

            def take():
                puck.release(), robot.clear_stop(), daemon.call("reset")
                direction = -1 if robot.flange()[0] > 0 else 1
                lens.expose_for(4000)
                daemon.start()
                puck.push(x=direction, z=0.3, yaw=0.5 * direction)
                for steps, exposure_us in enumerate(np.linspace(4000, 32000, 8).astype(int).tolist(), 1):
                    lens.expose_for(exposure_us)
                    status = daemon.wait_status(
                        lambda s, least=steps * 8: not s["episode"] or s["episode"]["steps"] > least
                    )
                daemon.cli("stop", "--outcome", "success")
                verdicts.append(daemon.wait_status(lambda s: not s["episode"])["last_episode"])
                assert "force" not in verdicts[-1]["reason"], status
                return sum(verdict["status"] == "complete" for verdict in verdicts) == 2

            wait_for(take, lambda: f"two whole takes among {verdicts}", 180)
            assert daemon.cli("verify", daemon.dataset).returncode == 0
        assert {event.values for event in robot.events("protective_stop")} <= {"watchdog"}
        skews = np.abs(list(skews_ms(daemon, lens)))
    print(f"skew of {len(skews)} frames: {np.percentile(skews, 99):.2f} ms at p99")
    assert np.percentile(skews, 99) < 2
    buffer = daemon.buffer()
    assert buffer.episodes[-1].devices["camera_0"]["timing"]["by"] == "stamp"
    assert buffer.episodes[-1].devices["robot"]["controller"]["model"].lower() == model
    assert np.ptp(buffer["robot_eef_pose"][:][:, 0]) > 0.02 and buffer["camera_0"].shape[1:] == (480, 640, 3)
