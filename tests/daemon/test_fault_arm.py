"""Faults of the arm's driver and link stop the arm, and nothing moves until it is enabled again."""

import signal

import numpy as np
import pytest

from tests.daemon.faults import NEEDS, each, run_case
from tests.rig import wait_for

pytestmark = NEEDS
# Whichever of ur-rtde's threads notices first decides whether it reports it, crashes, hangs or reconnects.
LINK_LOST = "^robot (went silent|.*(Lost the (control )?link|ended by signal|control program stopped))"


def killed(rig):
    rig.begin()
    rig.signal("robot", signal.SIGKILL)
    rig.faulted("^robot is down: .*signal 9")
    rig.wait_stopped("watchdog", "dashboard")  # its successor can be quicker than this rig's slow watchdog
    rig.wait_restarted("robot")
    rig.stays_put()


def hung(rig):
    rig.begin()
    rig.signal("robot", signal.SIGSTOP)
    rig.faulted("^robot went silent")
    rig.wait_stopped("watchdog")
    rig.wait_restarted("robot")
    rig.stays_put()


def link_dropped(rig):
    rig.begin()
    rig.robot.drop_link(stay_down=True)
    rig.faulted(LINK_LOST)
    rig.wait_stopped("watchdog")
    rig.wait_logged("robot is down: No UR controller answers")
    rig.robot.restore_link()
    rig.wait_restarted("robot")
    rig.stays_put()


def link_dropped_for_a_moment(rig):
    """ur-rtde then tries to reconnect by itself, and to start a script that has no watchdog."""
    rig.begin()
    rig.robot.drop_link()
    rig.faulted(LINK_LOST)
    rig.wait_restarted("robot")
    wait_for(lambda: not rig.robot.program_running(), "any script that it started to be stopped too")
    rig.wait_stopped("watchdog", "dashboard", "servoStop")
    rig.stopped_ns = rig.events("program_stopped")[-1].time_ns
    rig.stays_put()


def unplugged(rig):
    rig.begin()
    rig.robot.go_silent()
    rig.faulted("^robot (latched: the arm's state is stale|latched: The robot .* went silent|went silent)")
    rig.wait_stopped("watchdog")
    rig.wait_logged("went silent. Check its cable")
    rig.robot.restore_link()
    rig.wait_restarted("robot")
    rig.stays_put()


def frozen(rig):
    rig.begin()
    rig.robot.freeze_stream()
    rig.faulted("^robot latched: the arm's state is stale")
    rig.wait_stopped("dashboard")
    rig.robot.restore_link()
    # On a slow day the driver gives the link up first, and is replaced.
    rig.daemon.wait_status(lambda s: s["ready"] and s["devices"]["robot"]["age_s"] < 0.3)
    rig.stays_put()


def slowed(rig):
    rig.begin()
    rig.robot.slow_stream(5)
    rig.more_steps(12)
    rig.completes("robot held its last value")
    wait_for(lambda: "Hz of 125" in (rig.daemon.device("robot")["problem"] or ""), "the rate to show")
    rig.refused("start", "robot gives")
    rig.still_under_control()
    rig.robot.restore_link()


def clock_jumps(rig):
    rig.begin()
    for seconds in (60, -90):
        rig.robot.jump_clock(seconds)
        rig.more_steps(8)
    rig.completes("robot was timed by arrival")
    assert np.diff(rig.timestamps()).max() < 0.1
    rig.still_under_control()


CASES = [link_dropped_for_a_moment, killed, hung, slowed, clock_jumps, frozen, unplugged, link_dropped]


@pytest.mark.slow
@each(CASES)
def test_recording_survives_a_fault_of_the_arm(tmp_path, case):
    run_case(
        tmp_path, case, {"state_s": 0.7} if case in (frozen, unplugged, link_dropped) else {"robot_s": 1.5}
    )
