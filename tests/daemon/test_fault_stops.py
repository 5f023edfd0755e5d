"""The robot's own stops and a failing gripper latch the arm with their cause, and restart nothing."""

import pytest

from tests.daemon.faults import NEEDS, each, run_case

pytestmark = NEEDS


def protective_stop(rig):
    rig.begin()
    rig.robot.protective_stop()
    rig.faulted("^robot latched: protective stop")
    rig.wait_stopped("dashboard")
    rig.daemon.call("reset")
    rig.refused("enable", "protective stop")
    assert rig.daemon.device("robot")["safety_mode"] == 3
    rig.robot.clear_stop()
    rig.stays_put()
    assert rig.driver_pids() == rig.pids


def emergency_stop_cuts_tool_power(rig):
    rig.begin()
    rig.robot.emergency_stop()
    rig.robot.power_gripper(False)
    rig.faulted("^robot latched: emergency stop")
    rig.wait_stopped("dashboard")
    status = rig.daemon.wait_status(lambda s: s["devices"]["robot"]["gripper_problem"])
    assert "emergency stop" in status["devices"]["robot"]["problem"]
    rig.robot.clear_stop()
    rig.robot.power_gripper(True)
    rig.stays_put()
    assert rig.driver_pids() == rig.pids


def gripper_unplugged(rig):
    rig.begin()
    rig.robot.power_gripper(False)
    rig.faulted("^robot latched: gripper: .*Check its power and cable")
    rig.wait_stopped("servoStop")
    rig.daemon.call("reset")
    rig.refused("enable", "Check its power and cable")
    rig.refused("start", "robot: gripper: ")
    rig.robot.power_gripper(True)
    rig.stays_put()
    assert rig.driver_pids() == rig.pids


CASES = [protective_stop, emergency_stop_cuts_tool_power, gripper_unplugged]


@pytest.mark.slow
@each(CASES)
def test_recording_survives_a_fault_of_the_robot_or_gripper(tmp_path, case):
    run_case(tmp_path, case, {})
