"""The fault matrix's rig: the real daemon and drivers on emulated hardware, and what every case checks.

It shows what real processes and vendors' libraries do in a fault, and not when: most timeouts get far more
than their defaults, so that a slow day is no fault. test_timeouts.py and tests/device/test_servo_loop.py test
the shipped values on a clock of their own.
`python -m tools.bench.faults` runs the same cases at the defaults.
"""

import contextlib
import os
import re
import time

import numpy as np
import pytest

from recorder.bus.control import ControlError
from recorder.store.check.verify import verify_dataset
from tests.drivers.support import needs
from tests.rig import PATIENT_DATASET, Daemon, wait_for
from tools.emulators.bench import Bench

NEEDS = [needs("pyrealsense2"), needs("rtde_control"), needs("pyspacemouse", "libhidapi-hidraw.so.0")]
MAX_STEP_M = 0.25 * 2 / 125  # two periods at max_speed_m_s
PATIENT = dict(
    camera_s=3,
    robot_s=3,
    teleop_s=3,
    state_s=3,
    daemon_s=5,
    input_s=1,
    watchdog_hz=1,
    dataset=PATIENT_DATASET,
)
RIG = """
[dataset]
{dataset}
[devices.camera_0]
driver = "realsense"
serial = "012345678901"
width = 128
height = 96
max_age_s = {camera_s}
[devices.robot]
driver = "ur"
host = "{host}"
rate_hz = 125
gripper = "robotiq"
watchdog_hz = {watchdog_hz}
max_age_s = {robot_s}
[devices.robot.safety]
workspace_min_m = [-0.4, -0.8, 0.02]
workspace_max_m = [0.4, -0.25, 0.5]
state_timeout_s = {state_s}
daemon_timeout_s = {daemon_s}
input_timeout_s = {input_s}
[devices.teleop]
driver = "spacemouse"
max_age_s = {teleop_s}
"""


@contextlib.contextmanager
def faulty_rig(folder, limits):
    """With None for `limits`, every timeout is left at its default."""
    with Bench() as bench:
        bench.shift_wall_clock(0)
        robot, camera, puck = bench.ur(), bench.realsense(), bench.spacemouse("wireless")
        lines = RIG.splitlines()
        if limits is None:
            lines = [line for line in lines if not any(f"{{{key}}}" in line for key in PATIENT)]
        text = "\n".join(lines).format(host=robot.host, **PATIENT | (limits or {}))
        with Daemon(folder, text, env=bench.env()) as daemon:
            yield FaultyRig(bench, robot, camera, puck, daemon)


def run_case(folder, case, limits):
    with faulty_rig(folder, limits) as rig:
        case(rig)
        rig.check_controller()
        rig.check_next_episode()


def each(cases):
    """A mark that makes each case a test of its own, named after it."""
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.__name__)


class FaultyRig:
    def __init__(self, bench, robot, camera, puck, daemon):
        self.bench, self.robot, self.camera, self.puck, self.daemon = bench, robot, camera, puck, daemon
        self.first_pose = robot.flange()

    def begin(self):
        """Start an episode, and hold the puck so that the arm is moving when the fault comes."""
        self.id = self.daemon.start()
        self.since_ns, self.pids = time.monotonic_ns(), self.driver_pids()
        self._log_start = len(self.daemon.log)
        self.from_x = self.robot.flange()[0]
        self.direction = -1 if self.from_x > 0 else 1
        self.puck.push(x=0.3 * self.direction)
        self.wait_moving()
        self.daemon.wait_steps(3)

    def driver_pids(self):
        return {name: device["pid"] for name, device in self.daemon.status()["devices"].items()}

    def signal(self, device, number):
        os.kill(self.pids[device], number)

    def events(self, *names):
        return self.robot.events(*names, since_ns=self.since_ns)

    def wait_logged(self, text):
        """In this case: an earlier one may have logged the same."""
        wait_for(lambda: text in self.daemon.log[self._log_start :], f"`{text}` in the log")

    def wait_moving(self):
        x = self.robot.flange()[0]
        wait_for(lambda: abs(self.robot.flange()[0] - x) > 0.001, "the arm to move")

    def more_steps(self, steps):
        self.daemon.wait_steps(self.daemon.status()["episode"]["steps"] + steps)

    def wait_holding(self):
        """Wait until the controller is sent one target over and over, and return it."""

        def held():
            targets = [event.values[:6] for event in self.events("servoL")[-20:]]
            return len(targets) == 20 and len(set(targets)) == 1 and targets[0]

        return wait_for(held, "the target to stand still")

    def wait_stopped(self, *ways):
        """Wait until the controller's program has ended, by one of these events."""
        wait_for(lambda: self.events("program_stopped"), "the control program to end")
        assert self.events(*ways), self.events("program_stopped", "servoStop", "dashboard")
        assert "watchdog" in ways or not self.events("protective_stop")
        self.stopped_ns, self.stopped_at = self.events("program_stopped")[0].time_ns, self.robot.flange()

    def wait_restarted(self, device):
        """Only that device's driver is replaced."""

        def is_back(status):
            new = status["devices"][device]
            return new["pid"] != self.pids[device] and (status["ready"] or new.get("robot_stop"))

        self.daemon.wait_status(is_back)
        assert self.driver_pids() | {device: self.pids[device]} == self.pids

    def stored(self):
        episode = self.daemon.buffer().episodes[-1]
        assert episode.id == self.id and episode.steps >= 3
        return episode

    def faulted(self, reason):
        status = self.daemon.wait_status(lambda s: not s["episode"])
        episode = self.stored()
        assert episode.status == "faulted" and re.search(reason, episode.reason), episode.reason
        assert any(n["kind"] == "fault" and episode.reason in n["text"] for n in status["notices"])
        return episode

    def completes(self, warning=None):
        self.daemon.call("stop")
        episode = self.stored()
        assert (episode.status, episode.reason) == ("complete", "stopped by the operator")
        assert not warning or re.search(warning, "\n".join(episode.warnings)), episode.warnings
        assert self.driver_pids() == self.pids
        return episode

    def timestamps(self):
        buffer = self.daemon.buffer()
        return buffer.get_episode(buffer.n_episodes - 1, keys=["timestamp"])["timestamp"]

    def refused(self, command, why):
        with pytest.raises(ControlError, match=why):
            self.daemon.call(command)

    def still_under_control(self):
        """A fault of another device neither stops the arm nor takes it from the operator."""
        self.wait_moving()
        assert not self.events("servoStop", "watchdog", "program_stopped", "script")

    def stays_put(self):
        """With the puck still held, neither recovery, `reset` nor a refused `enable` moves anything."""
        if self.events("watchdog"):  # its trip is a protective stop, which only the operator clears
            self.daemon.wait_status(lambda s: "protective stop" in (s["devices"]["robot"]["problem"] or ""))
            self.robot.clear_stop()
        self.daemon.wait_ready()
        assert self.daemon.device("robot")["gate"] != "enabled"
        self.daemon.call("reset")
        self.daemon.wait_status(lambda s: s["devices"]["robot"]["gate"] == "disabled")
        self.refused("start", "robot is not enabled")
        assert self.robot.flange() == self.stopped_at
        assert not self.robot.events("script", "gripper", since_ns=self.stopped_ns)
        assert not self.robot.program_running()

    def check_controller(self):
        """Every target lies on the line that the puck asked for, with no jump, and no stop was cleared."""
        targets = np.array([event.values[:6] for event in self.events("servoL")])
        assert np.abs(targets[:, 1:3] - self.first_pose[1:3]).max() < 1e-6
        assert np.abs(np.abs(targets[:, 3:]) - np.abs(self.first_pose[3:])).max() < 1e-6
        assert np.abs(np.diff(targets[:, 0])).max() <= MAX_STEP_M
        assert ((targets[:, 0] - self.from_x) * self.direction).min() > -1e-4
        assert not [event for event in self.robot.events("gripper") if "POS" in event.values]
        asked = {event.values for event in self.robot.events("dashboard")}
        assert asked <= {"PolyscopeVersion", "get serial number", "is in remote control", "stop"}

    def check_next_episode(self):
        self.puck.release()
        self.daemon.wait_ready()
        if self.daemon.device("robot")["gate"] == "enabled":
            self.since_ns = time.monotonic_ns()
            at = self.wait_holding()
        else:
            at = self.robot.flange()
        self.daemon.record(steps=3)
        wait_for(lambda: np.abs(self.robot.velocity()).max() < 1e-4, "the arm to settle")
        assert self.robot.flange()[:3] == pytest.approx(at[:3], abs=1e-4)
        problems = verify_dataset(self.daemon.dataset).problems
        assert not problems, list(map(str, problems))
