"""PolyScope X, where the Robot API takes the dashboard's place."""

import os
import time
from pathlib import Path

import pytest

from recorder.device.driver import DeviceError
from tests.drivers.support import needs, until
from tests.drivers.test_ur import opened, servo_until
from tests.drivers.test_ur_day_one import running
from tests.rig import wait_for
from tools.emulators.bench import Bench

FIRST_FREE_PORT = int(Path("/proc/sys/net/ipv4/ip_unprivileged_port_start").read_text())
pytestmark = [
    needs("rtde_control"),
    pytest.mark.skipif(os.geteuid() != 0 and FIRST_FREE_PORT > 80, reason="needs to listen on port 80"),
]
FIRST, LATER = (10, 11, 0, 0), (10, 12, 0, 0)


@pytest.fixture
def bench():
    with Bench() as bench:
        yield bench


def paused_and_released(bench, robot):
    arm = opened(bench, robot)
    arm.engage()
    pose = arm.read().pose
    robot.safeguard_stop()
    servo_until(arm, pose, lambda state: state.stop)
    arm.release()
    robot.clear_stop()
    return arm


@needs("pyspacemouse", "libhidapi-hidraw.so.0")
def test_an_episode_is_recorded(tmp_path):
    with running(tmp_path, version=FIRST) as rig:
        rig.daemon.start()
        rig.puck.push(x=1)
        wait_for(lambda: rig.robot.flange()[0] > 0.02, "the arm to move")
        assert rig.daemon.call("stop")["status"] == "complete"
        rig.daemon.call("disable")
        wait_for(lambda: not rig.robot.program_running())


@pytest.mark.parametrize("redirected", [False, True])
def test_a_paused_script_is_ended(bench, redirected):
    robot = bench.ur(version=FIRST)
    if redirected:
        robot.move_api_stop("/universal-robots/robot-api/program/v2/state")
    robot.run_program()
    paused_and_released(bench, robot)
    until(lambda: not robot.program_paused())
    assert not robot.program_running()
    assert {event.values for event in robot.events("program_stopped")} == {"robot_api"}


def test_an_answer_of_ok_is_not_taken_for_a_stop(bench):
    robot = bench.ur(version=FIRST)
    robot.let_api_stop("playing")
    arm = paused_and_released(bench, robot)
    until(lambda: (state := arm.read()) and "press Stop" in (state.stop or ""))
    with pytest.raises(DeviceError, match="press Stop"):
        arm.engage()
    robot.stop_program()
    until(lambda: (state := arm.read()) and not state.stop)
    arm.engage()


def test_a_controller_that_does_not_stop_our_script_when_asked_is_refused(bench):
    robot = bench.ur(version=FIRST)
    robot.let_api_stop()
    with pytest.raises(DeviceError, match="Robot API did not stop"):
        opened(bench, robot).engage()
    until(lambda: not robot.program_running())


def test_a_program_that_cannot_be_stopped_is_not_taken_for_ours(bench):
    robot = bench.ur(version=FIRST)
    robot.local_mode(), robot.run_program()
    arm = opened(bench, robot)
    with pytest.raises(DeviceError, match="Remote Control"):
        arm.engage()
    since_ns = time.monotonic_ns()
    robot.local_mode(False)
    until(lambda: arm.read() and time.monotonic_ns() > since_ns + 1.6e9)  # past the first retry of a stop
    assert robot.program_running() and not robot.events("script")


def test_local_mode_and_a_closed_api_are_named(bench):
    robot = bench.ur(version=LATER)
    arm = opened(bench, robot)
    found = {finding.check: finding.status for finding in arm.diagnose()}
    assert found == dict.fromkeys(("script_port", "robot_api", "remote_control", "registers"), "ok")
    robot.local_mode()
    with pytest.raises(DeviceError, match="local mode"):
        arm.engage()
    robot.switch_service(80, False)
    with pytest.raises(DeviceError, match="Robot API"):
        arm.engage()
    assert not robot.events("script")
