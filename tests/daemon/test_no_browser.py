"""Whole recording runs with no display: from buttons alone, and from the terminal alone."""

import contextlib
import os
import struct
import subprocess
import time

import pytest

from recorder.device import Context, DeviceError
from recorder.device.contract import TeleopContract
from recorder_drivers.evdev import EvdevButtons, EvdevOptions
from tests.drivers.support import needs
from tests.rig import (
    PATIENT,
    PATIENT_DATASET,
    PATIENT_SAFETY,
    SIM_ARM,
    SMALL_CAMERA,
    Daemon,
    recorder,
)
from tests.terminal import Terminal
from tools.emulators.bench import Bench

KEY_A, KEY_B, KEY_C = 30, 48, 46
RIG = f"""
[dataset]
goal = 500
{PATIENT_DATASET}
[devices.camera_0]
{SMALL_CAMERA}
extrinsics = {{ pose = [0.5, 0, 0.4, 0, 2.1, 0], date = 2026-01-31, error_m = 0.002 }}
[devices.robot]
{SIM_ARM}
gripper = true
[devices.robot.safety]
{PATIENT_SAFETY}
"""


class Pedal:
    """The kernel's event records, through a FIFO in place of the device node."""

    def __init__(self, folder):
        self.path = folder / "pedal"
        os.mkfifo(self.path)
        self.descriptor = os.open(self.path, os.O_RDWR)

    def send(self, code, *values, kind=1):
        for value in values:
            os.write(self.descriptor, struct.pack("llHHi", 0, 0, kind, code, value) + bytes(24))


class TestEvdev(TeleopContract):
    @pytest.fixture
    def driver(self, tmp_path):
        self.pedal = Pedal(tmp_path)
        return EvdevButtons(EvdevOptions(path=str(self.pedal.path)), Context("pedal", tmp_path))

    def provoke(self, driver):
        self.pedal.send(KEY_A, 1)
        return True

    def test_repeats_are_ignored_an_overrun_lets_go_and_an_unplug_is_an_error(self, driver):
        driver.open()
        self.pedal.send(KEY_B, 1, 2, 2)
        self.pedal.send(3, 0, kind=0)
        assert [driver.read(1).buttons, driver.read(1).buttons] == [{"key_b"}, set()]
        os.close(self.pedal.descriptor)
        with pytest.raises(DeviceError, match="unplugged"):
            driver.read(1)


def until(daemon, press, done, settle_s=3):
    """Press again if the daemon refused, as it may on a busy machine."""
    for _ in range(10):
        press()
        with contextlib.suppress(AssertionError):
            return daemon.wait_status(done, settle_s)
    raise AssertionError(daemon.log)


def enabled(status):
    return status["devices"]["robot"]["gate"] == "enabled"


def recording(status):
    return status["episode"] and status["episode"]["steps"] > 10


@pytest.mark.slow
@needs("pyspacemouse", "libhidapi-hidraw.so.0")
def test_a_whole_run_from_a_puck_and_a_pedal(tmp_path):
    pedal = Pedal(tmp_path)
    rig = f"""{RIG}
        [devices.puck]
        driver = "spacemouse"
        buttons = {{ left = "gripper", right = "record", right_long = "discard" }}
        {PATIENT}
        [devices.pedal]
        driver = "evdev"
        path = "{pedal.path}"
        buttons = {{ KEY_A = "enable", key_b = "failure", key_c = "undo" }}
        {PATIENT}
    """
    with Bench() as bench:
        puck = bench.spacemouse()
        with Daemon(tmp_path, rig, env=bench.env()) as daemon:
            puck.click("right")
            daemon.wait_status(lambda s: any("robot is not enabled" in n["text"] for n in s["notices"]))
            until(daemon, lambda: pedal.send(KEY_A, 1, 0), enabled)
            until(daemon, lambda: puck.click("right"), lambda status: status["episode"])
            puck.click("left")
            daemon.wait_steps(daemon.status()["episode"]["steps"] + 15)
            puck.click("right")
            assert daemon.wait_status(lambda status: status["good_episodes"] == 1)["takes_left"] > 0
            until(daemon, lambda: puck.click("right"), recording)
            pedal.send(KEY_B, 1, 0)
            daemon.wait_status(lambda status: status["state"] == "idle")
            puck.press("right")
            daemon.wait_status(lambda status: status["n_episodes"] == 1)
            puck.press("right", False)
            pedal.send(KEY_C, 1, 0)
            assert daemon.wait_status(lambda status: status["n_episodes"] == 2)["state"] == "idle"
            assert "1 of 500 good, 2 in all" in daemon.cli("status").stdout
    buffer = daemon.buffer()
    assert [episode.outcome for episode in buffer.episodes] == ["success", "failure"]
    assert buffer.get_episode(0)["action"][-1, 6] == 1
    stored = buffer.episodes[0].rig["devices"]["camera_0"]["extrinsics"]
    assert stored == {
        "pose": [0.5, 0, 0.4, 0, 2.1, 0],
        "frame": "base",
        "date": "2026-01-31",
        "error_m": 0.002,
        **dict.fromkeys(("error_rad", "view", "tool")),
    }


@pytest.mark.slow
def test_a_whole_run_from_the_terminal(tmp_path):
    with Daemon(tmp_path, RIG) as daemon:
        assert recorder("session", env=daemon.env, stdin=subprocess.DEVNULL).returncode == 2
        daemon.call("set", task="[bold]sort[/bold]")
        with Terminal(daemon, "session") as terminal:

            def key(text, done):
                until(daemon, lambda: terminal.hold(text), done)

            terminal.wait("NOT READY")
            terminal.wait("task: [bold]sort[/bold]")
            key("e", enabled)
            key(" ", recording)
            key("m", lambda status: status["episode"]["stage"])
            key("S", lambda status: status["good_episodes"] == 1)
            terminal.wait("RECORDING")
            terminal.wait("1 of 500 good")
            key("x", lambda status: status["n_episodes"] == 0)
            key("u", lambda status: status["good_episodes"] == 1)
            terminal.paste("\x1b")
            daemon.wait_status(lambda status: not enabled(status))
            terminal.paste("q")
            assert terminal.exit_code() == 0


@pytest.mark.slow
def test_driving_with_nothing_recording_brings_a_warning_and_silent_keys_stop_the_arm(tmp_path):
    with Daemon(tmp_path, f'{RIG}\n[devices.teleop]\ndriver = "sim-teleop"\n{PATIENT}') as daemon:
        daemon.call("jog")  # which retires the scripted operator
        daemon.when_ready("enable")

        def drive(_):
            daemon.call("jog")
            daemon.call("jog", axes=[0.05 if time.monotonic() % 4 < 2 else -0.05, 0, 0, 0, 0, 0])
            return daemon.status()["unrecorded_driving"]

        def stopped(status):
            # `driven` alone may be from a moment between two jogs.
            lost = any(n["number"] > seen and "keyboard went silent" in n["text"] for n in status["notices"])
            return lost and not status["devices"]["robot"]["driven"]

        assert not daemon.status()["unrecorded_driving"]
        seen = daemon.wait_status(drive, 90)["notices"][-1]["number"]
        daemon.wait_status(stopped)
        daemon.start()
        daemon.wait_steps(15)
        assert not daemon.status()["unrecorded_driving"]
        daemon.call("stop")
    actions = daemon.buffer()["action"][:]
    assert abs(actions[-1, :3] - actions[0, :3]).max() < 1e-4
