"""The daemon as systemd sees it."""

import contextlib
import json
import os
import select
import signal
import socket
import stat
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest

from recorder.daemon.systemd import SystemdNotifier
from recorder.device.process.lifeline import LAST_SIGNAL
from recorder.setup.doctor.machine import may_run_in_real_time
from tests.drivers.support import needs
from tests.rig import PATIENT, PATIENT_DATASET, Daemon, ur_rig, wait_for
from tools.emulators.bench import Bench


class Manager:
    """systemd's end of the notify socket."""

    def __init__(self, listener, address):
        self.listener, self.address, self.heard = listener, address, []

    def drain(self):
        fields = []
        with contextlib.suppress(BlockingIOError):
            while True:
                fields += self.listener.recv(4096, socket.MSG_DONTWAIT).decode().split("\n")
        self.heard += fields
        return fields

    def expect(self, text):
        wait_for(lambda: any(text in field for field in self.drain()), lambda: f"{text} in {self.heard}")


@pytest.fixture
def manager():
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind("")  # the kernel picks a free abstract address
        yield Manager(listener, "@" + listener.getsockname()[1:].decode())


def test_a_full_socket_neither_blocks_nor_loses_ready(manager, monkeypatch):
    monkeypatch.setenv("NOTIFY_SOCKET", manager.address)
    notifier = SystemdNotifier()
    for number in range(2000):
        notifier.alive(str(number), 0)
    notifier.ready()
    assert "READY=1" not in manager.drain()
    notifier.alive("two\nlines", 0)
    assert sorted(manager.drain()) == ["READY=1", "STATUS=two lines"]
    notifier.alive("two\nlines", 0)
    assert not manager.drain()


@pytest.mark.parametrize("ours", [True, False])
def test_the_watchdog_is_fed_when_due_and_only_if_it_is_ours(tmp_path, monkeypatch, ours):
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind("notify")
        monkeypatch.setenv("NOTIFY_SOCKET", "notify")
        monkeypatch.setenv("WATCHDOG_USEC", "4000000")
        monkeypatch.setenv("WATCHDOG_PID", str(os.getpid() if ours else os.getppid()))
        notifier = SystemdNotifier()
        for now_ns, is_due in ((0, True), (999_000_000, False), (1_000_000_000, True)):
            notifier.alive("", now_ns)
            assert Manager(listener, "notify").drain() == ["WATCHDOG=1"] * (ours and is_due)


# Blocks the loop's thread alone, so that a ping from any other thread would still arrive.
STICK_ON_SIGUSR1 = """
import os, runpy, signal, sys, time
def stick(*_):
    open(os.environ["STUCK"], "w").close()
    while os.path.exists(os.environ["STUCK"]):
        time.sleep(0.01)
signal.signal(signal.SIGUSR1, stick)
sys.argv = sys.argv[3:]
runpy.run_module("recorder", run_name="__main__")
"""


def test_the_daemon_is_ready_without_its_camera_and_pings_only_while_its_loop_turns(tmp_path, manager):
    stuck = tmp_path / "stuck"
    rig = f"""
        [dataset]\n{PATIENT_DATASET}
        [devices.camera_0]\ndriver = "opencv"\npath = "/dev/v4l/by-id/unplugged"
        [devices.robot]\ndriver = "sim-arm"\nrate_hz = 125\n{PATIENT}
    """
    env = {"NOTIFY_SOCKET": manager.address, "WATCHDOG_USEC": "400000", "STUCK": str(stuck)}
    with Daemon(
        tmp_path, rig, env=env, ready=False, prefix=[sys.executable, "-c", STICK_ON_SIGUSR1]
    ) as daemon:
        manager.expect("READY=1")
        wait_for(
            lambda: manager.drain() and any("camera_0 is down" in field for field in manager.heard),
            lambda: manager.heard,
        )
        assert not daemon.status()["ready"]
        assert b"NOTIFY_SOCKET" not in Path(f"/proc/{daemon.device('robot')['pid']}/environ").read_bytes()
        modes = [path.stat().st_mode for path in daemon.runtime.iterdir() if path.is_socket()]
        assert len(modes) > 2 and {stat.S_IMODE(mode) for mode in modes} == {0o660}
        assert not daemon.runtime.stat().st_mode & 0o007

        daemon.process.send_signal(signal.SIGUSR1)
        wait_for(stuck.exists)
        manager.drain()
        time.sleep(0.5)  # silence is the behaviour: longer than the watchdog's whole timeout
        pings = manager.drain()
        stuck.unlink()
        assert not pings
        manager.expect("WATCHDOG=1")

        daemon.process.terminate()
        manager.expect("STOPPING=1")
        assert daemon.process.wait(30) == 0


@needs("rtde_control")
@needs("pyspacemouse", "libhidapi-hidraw.so.0")
def test_sigterm_stops_a_moving_arm_and_commits_the_episode_as_interrupted(tmp_path):
    with Bench() as bench:
        robot, puck = bench.ur(), bench.spacemouse()
        with Daemon(tmp_path, ur_rig(robot.host, "rate_hz = 125"), env=bench.env()) as daemon:
            episode = daemon.start()
            puck.push(x=0.3)
            wait_for(lambda: robot.flange()[0] > 0.01, "the arm to move")
            daemon.wait_steps(10)
            sent_ns = time.monotonic_ns()
            daemon.process.terminate()
            assert daemon.process.wait(30) == 0
        commands = robot.events("servoL", "servoStop", "watchdog", since_ns=sent_ns)
        assert commands[-1].name == "servoStop" and not robot.program_running()
    record = daemon.dataset / "episodes" / f"{episode}.json"
    assert json.loads(record.read_text())["status"] == "interrupted"
    assert len(daemon.buffer().get_episode(0)["action"]) >= 10


@needs("rtde_control")
@needs("pyspacemouse", "libhidapi-hidraw.so.0")
@pytest.mark.parametrize("death", [signal.SIGKILL, signal.SIGABRT], ids=["crash", "watchdog"])
def test_after_the_daemon_dies_the_units_last_signal_lets_a_moving_arm_be_stopped(tmp_path, death):
    unit = (Path(__file__).parents[2] / "config" / "robot-recorder.service.in").read_text()
    keys = dict(line.split("=", 1) for line in unit.splitlines() if "=" in line)
    assert keys["KillMode"] == "mixed"  # so with the daemon gone, systemd sends the others this at once
    last_signal = signal.Signals[keys.get("FinalKillSignal", "SIGKILL")]
    with Bench() as bench:
        robot, puck = bench.ur(), bench.spacemouse()
        with Daemon(tmp_path, ur_rig(robot.host, "rate_hz = 125"), env=bench.env()) as daemon:
            daemon.when_ready("enable")
            puck.push(yaw=1)
            wait_for(lambda: robot.velocity()[5] > 0.35, "a speed at which stopping takes time")
            driver = os.pidfd_open(daemon.device("robot")["pid"])
            bench.callback(os.close, driver)
            daemon.process.send_signal(death)
            daemon.process.wait(30)
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(driver, last_signal)
            assert select.select([driver], [], [], 30)[0], "the driver did not end"
        assert wait_for(lambda: robot.events("program_stopped"))[0].values == "stopScript"
        assert not robot.events("protective_stop")


def test_the_units_last_signal_ends_a_daemon_outright(tmp_path):
    with Daemon(tmp_path, f'[dataset]\n{PATIENT_DATASET}\n[devices.robot]\ndriver = "sim-arm"\n') as daemon:
        daemon.process.send_signal(LAST_SIGNAL)
        assert daemon.process.wait(30) == -LAST_SIGNAL


@needs("rtde_control")
@pytest.mark.skipif(not may_run_in_real_time(), reason="needs an rtprio limit of 40")
def test_the_threads_that_feed_the_servo_loop_run_just_below_it(tmp_path):
    with Bench() as bench:
        rig = ur_rig(bench.ur().host, "rate_hz = 125").partition("[devices.teleop]")[0]
        with Daemon(tmp_path, rig) as daemon:
            arm = daemon.device("robot")
            threads = map(int, os.listdir(f"/proc/{arm['pid']}/task"))
            priorities = {thread: os.sched_getparam(thread).sched_priority for thread in threads}
    assert arm["realtime"] and priorities.pop(arm["pid"]) == 40 and set(priorities.values()) == {39}


@needs("rtde_control")
@pytest.mark.skipif(not may_run_in_real_time(), reason="needs an rtprio limit of 40")
def test_the_servo_loop_gives_up_its_priority_only_while_it_engages(tmp_path):
    with Bench() as bench, ThreadPoolExecutor() as pool:
        rig = ur_rig(bench.ur().host, "rate_hz = 125").partition("[devices.teleop]")[0]
        with Daemon(tmp_path, rig) as daemon:
            pid = daemon.device("robot")["pid"]

            def stepped_down():
                daemon.call("disable")
                enabling, priorities = pool.submit(daemon.when_ready, "enable"), set()
                while not wait([enabling], 0.002).done:
                    priorities.add(os.sched_getparam(pid).sched_priority)
                return 0 in priorities

            wait_for(stepped_down, "a look at the loop while it engages")
            assert daemon.device("robot")["gate"] == "enabled"
            assert os.sched_getparam(pid).sched_priority == 40
