import math
import signal
import subprocess
import sys

import msgspec
import numpy as np
import pytest

from recorder.device import DeviceError
from recorder_drivers.sim.arm import SimArm
from recorder_drivers.sim.camera import SimCamera
from recorder_drivers.sim.teleop import SimTeleop


def during(kind, **more):
    return {"faults": [{"kind": kind, "at_s": 1.0, "for_s": 1.0, **more}]}


def film(start, now, sim):
    """The frames of each of three seconds, as (number, device time, pixels)."""
    camera = start(SimCamera, "camera", width=32, height=32, sim=sim)
    seconds = [[], [], [], []]
    while now.ns < now.started_ns + 3e9:
        if frame := camera.read(0.1):
            seconds[(now.ns - now.started_ns) // 10**9].append(
                (frame.number, frame.device_ns, frame.rgb.tobytes())
            )
    return seconds[:3]


@pytest.mark.parametrize(("kind", "frames", "lost"), [("silence", 0, 30), ("slow", 15, 0), ("drop", 20, 10)])
def test_a_camera_loses_frames_and_recovers(start, now, kind, frames, lost):
    seconds = film(start, now, during(kind))
    assert [len(second) for second in seconds] == [30, frames, 30]
    assert seconds[2][-1][0] + 1 - (60 + frames) == lost


def test_a_frozen_camera_repeats_its_pixels_under_new_numbers(start, now):
    seconds = film(start, now, during("freeze"))
    assert [len({pixels for *_, pixels in second}) for second in seconds] == [30, 1, 30]
    assert len({number for number, *_ in seconds[1]}) == 30


def test_a_covered_camera_is_black(start, now):
    brightest = [max(max(pixels) for *_, pixels in second) for second in film(start, now, during("black"))]
    assert brightest[1] < 16 and min(brightest[0], brightest[2]) > 150


def test_a_clock_jumps_once(start, now):
    seconds = film(start, now, during("clock_jump", jump_s=-5))
    steps_s = np.diff([device_ns for second in seconds for _, device_ns, _ in second]) / 1e9 - 1 / 30
    assert steps_s[abs(steps_s) > 1e-6] == pytest.approx([-5])


def test_a_hang_blocks_the_read_and_spares_the_restarted_driver(start, now):
    hung = start(SimTeleop, "teleop", sim=during("hang"))
    hung.read(1.1)
    assert now.ns - now.started_ns == pytest.approx(2e9, abs=2e7)
    now.ns = now.started_ns + 1_200_000_000
    start(SimTeleop, "teleop", sim=during("hang")).read(0.1)
    assert now.ns - now.started_ns == pytest.approx(1.3e9, abs=2e7)


@pytest.mark.parametrize("driver_type", [SimArm, SimCamera, SimTeleop])
def test_an_unplugged_device_fails_until_its_file_goes(start, now, tmp_path, driver_type):
    flag = tmp_path / "unplugged"
    sim = {"faults": [{"kind": "unplug", "while_file": str(flag)}]}
    driver = start(driver_type, sim=sim)
    flag.touch()
    now.sleep(0.01)
    with pytest.raises(DeviceError, match="unplugged"):
        driver.read() if driver_type is SimArm else driver.read(0)
    with pytest.raises(DeviceError, match="unplugged"):
        start(driver_type, sim=sim)
    flag.unlink()
    start(driver_type, sim=sim)


def test_a_crash_kills_the_process_once(tmp_path):
    code = """
import pathlib, sys, msgspec
from recorder.device import Context
from recorder_drivers.sim.arm import SimArm
options = msgspec.convert({"sim": {"faults": [{"kind": "crash", "at_s": 0}]}}, SimArm.options_type)
SimArm(options, Context("robot", pathlib.Path(sys.argv[1]))).open()
"""
    runs = [subprocess.run([sys.executable, "-c", code, tmp_path], timeout=60) for _ in range(2)]
    assert [run.returncode for run in runs] == [-signal.SIGKILL, 0]


def lift(arm, now, seconds):
    states = []
    for _ in range(round(seconds * 500)):
        arm.servo((-0.13, -0.52, 0.03 + 0.1 * (now.ns - now.started_ns) / 1e9, math.pi, 0, 0))
        now.sleep(0.002)
        states.append(arm.read())
    return [state for state in states if state]


@pytest.mark.parametrize(
    ("kind", "rate", "moves", "force_n", "resumes"),
    [
        ("slow", 250, True, 0, True),
        ("freeze", 500, False, 0, True),
        ("blocked", 500, False, 0, True),
        ("force", 500, True, 200, True),
        ("protective_stop", 500, False, 0, False),
    ],
)
def test_arm_faults(start, now, kind, rate, moves, force_n, resumes):
    arm = start(SimArm, sim=during(kind))
    arm.engage()
    lift(arm, now, 1.1)
    states = lift(arm, now, 0.8)
    assert len(states) / 0.8 == pytest.approx(rate, abs=3)
    assert (states[-1].pose[2] > states[0].pose[2]) == moves
    assert states[-1].wrench[2] == pytest.approx(force_n, abs=1)
    assert (states[-1].stop is None) == resumes
    if not resumes:
        with pytest.raises(DeviceError, match="protective stop"):
            arm.engage()
    after = lift(arm, now, 0.5)[-1]
    assert after.stop is None
    assert (after.pose[2] > states[-1].pose[2]) == resumes


def test_a_frozen_puck_goes_silent_while_deflected(start, now):
    arm, puck = start(SimArm), start(SimTeleop, "teleop", sim=during("freeze"))
    arm.engage()
    reports = []
    while now.ns < now.started_ns + 2.1e9:
        lift(arm, now, 0.002)
        if report := puck.read(0):
            reports.append((now.monotonic(), report))
    gaps_s = np.diff([time_s for time_s, _ in reports])
    assert gaps_s.max() == pytest.approx(1, abs=0.03)
    assert any(reports[gaps_s.argmax()][1].axes)


@pytest.mark.parametrize(
    ("driver_type", "fault", "message"),
    [
        (SimArm, {"kind": "black", "at_s": 1}, "no fault 'black'; use one of: blocked"),
        (SimCamera, {"kind": "force", "at_s": 1}, "no fault 'force'"),
        (SimTeleop, {"kind": "clock_jump", "at_s": 1}, "no fault 'clock_jump'"),
        (SimArm, {"kind": "slow"}, "either at_s or while_file"),
        (SimArm, {"kind": "slow", "while_file": "x", "for_s": 1}, "for_s goes with at_s"),
        (SimArm, {"kind": "slow", "at_s": math.nan}, "at_s"),
    ],
)
def test_a_fault_that_makes_no_sense_is_refused(driver_type, fault, message):
    with pytest.raises(msgspec.ValidationError, match=message):
        msgspec.convert({"sim": {"faults": [fault]}}, driver_type.options_type)
