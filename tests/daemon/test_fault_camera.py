"""Camera faults end or flag the episode, and leave the arm with the operator."""

import signal
import time

import numpy as np
import pytest

from tests.daemon.faults import NEEDS, each, run_case
from tests.rig import wait_for
from tools.emulators.pictures import frame_number

pytestmark = NEEDS


def killed(rig):
    rig.begin()
    rig.signal("camera_0", signal.SIGKILL)
    rig.faulted("^camera_0 is down: .*signal 9")
    rig.still_under_control()
    rig.wait_restarted("camera_0")


def hung(rig):
    rig.begin()
    rig.signal("camera_0", signal.SIGSTOP)
    rig.faulted("^camera_0 went silent")
    rig.still_under_control()
    rig.wait_restarted("camera_0")
    rig.wait_logged("camera_0 is down: its driver hung")


def unplugged(rig):
    rig.begin()
    rig.camera.unplug()
    rig.faulted("^camera_0 went silent")
    rig.refused("start", "camera_0")
    rig.still_under_control()
    rig.camera.replug()
    rig.wait_restarted("camera_0")


def wedged(rig):
    rig.begin()
    rig.camera.wedge()
    rig.faulted("^camera_0 went silent")
    rig.still_under_control()
    rig.wait_restarted("camera_0")
    assert rig.camera.resets() == 1


def frozen(rig):
    rig.begin()
    rig.camera.repeat_pixels()
    episode = rig.faulted("^camera_0 froze")
    rig.refused("start", "camera_0 is frozen")
    rig.still_under_control()
    rig.camera.restore()
    images = rig.daemon.buffer()["camera_0"][-episode.steps :]
    pictures = [frame_number(image) for image in images]
    assert pictures.count(pictures[-1]) == 1  # it ends at its last good step


def slowed(rig):
    rig.begin()
    rig.camera.half_rate()
    rig.more_steps(24)
    lasted_s = (time.monotonic_ns() - rig.since_ns) / 1e9
    episode = rig.completes("camera_0 held its last value")
    assert episode.counts["held_steps"]["camera_0"] >= 8
    assert np.ptp(rig.timestamps()) > lasted_s - 0.2 and episode.steps > 27 * (lasted_s - 0.2)
    wait_for(lambda: "Hz of 30" in (rig.daemon.device("camera_0")["problem"] or ""), "the rate to show")
    rig.refused("start", "camera_0 gives")
    rig.still_under_control()
    rig.camera.restore()


def clock_jumps(rig):
    rig.begin()
    for seconds in (60, -90):
        rig.camera.jump_clock(seconds)
        rig.more_steps(12)
    rig.completes("camera_0 was timed by arrival")
    assert 0 < np.diff(rig.timestamps()).min() <= np.diff(rig.timestamps()).max() < 0.1
    rig.still_under_control()


CASES = [killed, hung, unplugged, frozen, clock_jumps, slowed, wedged]


@pytest.mark.slow
@each([case for case in CASES if case is not hung])  # which shows only what test_timeouts.py does
def test_recording_survives_a_fault_of_a_camera(tmp_path, case):
    run_case(tmp_path, case, {"camera_s": 1})
