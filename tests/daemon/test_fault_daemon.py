"""Faults of the daemon and its host."""

import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest

from tests.daemon.faults import NEEDS, each, run_case
from tests.rig import wait_for

pytestmark = NEEDS


def state_of(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except OSError:
        return "Z"


def wall_clock_steps(rig):
    rig.begin()
    for seconds in (3600, -86400):
        rig.bench.shift_wall_clock(seconds)
        rig.more_steps(5)
    rig.completes()
    assert 0 < np.diff(rig.timestamps()).min() <= np.diff(rig.timestamps()).max() < 0.1
    rig.still_under_control()
    rig.daemon.record(steps=3)
    assert abs(time.time() - 86400 - rig.timestamps()[0]) < 600  # the daemon did see the step


def hung(rig):
    rig.begin()
    rig.daemon.process.send_signal(signal.SIGSTOP)
    past_hung_s = time.monotonic() + 3.2  # the drivers then look hung to a daemon that forgets its own stall
    try:
        rig.wait_stopped("servoStop")
        wait_for(lambda: time.monotonic() > past_hung_s)
    finally:
        rig.daemon.process.send_signal(signal.SIGCONT)
    rig.faulted("^robot latched: the daemon is silent")
    rig.refused("enable", "latched")
    rig.stays_put()
    assert rig.driver_pids() == rig.pids


def kill_and_relaunch(rig, *ways):
    rig.daemon.process.kill()
    rig.daemon.process.wait()
    try:
        wait_for(lambda: all(state_of(pid) == "Z" for pid in rig.pids.values()), "the drivers to end", 20)
    except AssertionError:
        for pid in rig.pids.values():
            if state_of(pid) != "Z":
                os.kill(pid, signal.SIGKILL)
        raise
    rig.wait_stopped(*ways)
    rig.daemon.launch()
    rig.stays_put()
    assert rig.stored().status == "interrupted"


def begin_and_commit(rig):
    before = rig.daemon.buffer().n_steps
    rig.begin()
    wait_for(lambda: rig.daemon.buffer().n_steps >= before + 3, "a checkpoint")


def killed(rig):
    begin_and_commit(rig)
    kill_and_relaunch(rig, "servoStop")


def killed_while_its_drivers_hang(rig):
    begin_and_commit(rig)
    for device, pid in rig.pids.items():
        rig.signal(device, signal.SIGSTOP)
        wait_for(lambda pid=pid: state_of(pid) == "T")
    # A driver that wakes with no state from the last 50 ms ends the program through the dashboard.
    kill_and_relaunch(rig, "servoStop", "dashboard", "watchdog")


CASES = [wall_clock_steps, hung, killed, killed_while_its_drivers_hang]


@pytest.mark.slow
@each(CASES)
def test_recording_survives_a_fault_of_the_daemon(tmp_path, case):
    run_case(tmp_path, case, {"daemon_s": 1.5})
