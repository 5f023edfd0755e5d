import math
from itertools import pairwise

import numpy as np
import pytest

from recorder.model.ur import UR5E
from recorder.pose import turn_between
from recorder_drivers.sim.arm import SimArm
from recorder_drivers.sim.teleop import SimTeleop
from recorder_drivers.sim.world.task import CONTACT_M, TOOL_LENGTH_M


def run(arm, now, seconds, target=None):
    states = []
    for _ in range(round(seconds * 500)):
        if target is not None:
            arm.servo(target)
        now.sleep(0.002)
        states.append(arm.read())
    return [state for state in states if state]


def test_it_rests_pointing_down_with_a_sign_that_flips(start, now):
    arm = start(SimArm)
    states = run(arm, now, 0.1, target=(0, -0.4, 0.2, 3, 0, 0))  # not engaged
    assert len({state.pose[:3] for state in states}) == 1
    assert {round(state.pose[3], 3) for state in states} == {3.142, -3.142}
    assert min(arm.kinematic_model().singularities(states[0].joint).values()) > 0.5


def test_it_lags_by_50_ms_and_its_joints_agree_with_its_pose(start, now):
    arm = start(SimArm)
    first = run(arm, now, 0.01)[-1]
    arm.engage()
    target = (*first.pose[:2], first.pose[2] + 0.1, 3.0, 0.3, 0.1)
    states = run(arm, now, 0.8, target)
    assert states[24].pose[2] - first.pose[2] == pytest.approx(0.1 * (1 - 1 / math.e), abs=0.003)
    assert states[-1].pose == pytest.approx(target, abs=1e-4)
    for state in states:
        pose = UR5E.forward(state.joint, TOOL_LENGTH_M)
        assert math.dist(pose[:3], state.pose[:3]) < 1e-9
        assert math.hypot(*turn_between(pose[3:], state.pose[3:])) < 1e-4
    dt_s = np.diff([state.device_ns for state in [first, *states]]) / 1e9
    assert dt_s @ [s.joint_vel for s in states] == pytest.approx(np.subtract(states[-1].joint, first.joint))
    assert dt_s @ [s.pose_vel[2] for s in states] == pytest.approx(0.1, abs=1e-5)


def test_states_arrive_late_and_in_order_on_a_drifting_clock(start, now):
    arm = start(SimArm, sim={"truth": True, "delay_s": 0.02, "jitter_s": 0.002, "drift_ppm": 500})
    rows = []
    for _ in range(4000):
        now.sleep(0.0005)
        if state := arm.read():
            rows.append((state.extras["true_time"][0], state.device_ns / 1e9, now.monotonic()))
    true_s, device_s, arrival_s = np.transpose(rows)
    assert (np.diff(true_s) > 0).all()
    assert 0.02 <= min(arrival_s - true_s) < 0.0205
    assert np.ptp(device_s) / np.ptp(true_s) == pytest.approx(1.0005, abs=1e-7)


def test_a_restart_keeps_the_arm_and_gripper_where_they_were(start, now):
    arm = start(SimArm, gripper=True)
    arm.engage()
    arm.gripper().move(0.6)
    before = run(arm, now, 0.5, (0.1, -0.4, 0.2, 3.0, 0, 0))[-1]
    again = start(SimArm, gripper=True)
    after = run(again, now, 0.05)[-1]
    assert after.pose == pytest.approx(before.pose, abs=1e-4)
    assert again.gripper().read() == pytest.approx(0.6)


def test_each_engage_places_the_block_anew_and_clear_of_the_tool(start, now):
    arm = start(SimArm, sim={"scene": True})
    places = set()
    for x in np.linspace(-0.2, 0.2, 9):
        run(arm, now, 0.2, (x, -0.52, 0.03, math.pi, 0, 0))
        arm.engage()
        state = run(arm, now, 0.01)[-1]
        assert math.dist(state.pose[:2], state.extras["block_xy"]) > CONTACT_M
        assert math.dist(state.extras["goal_xy"], state.extras["block_xy"]) > 0.08
        places.add(state.extras["block_xy"])
    assert len(places) == 9


def test_the_table_pushes_back(start, now):
    arm = start(SimArm)
    arm.engage()
    state = run(arm, now, 0.3, (-0.13, -0.52, -0.005, math.pi, 0, 0))[-1]
    assert state.pose[2] == pytest.approx(0, abs=1e-4)
    assert state.wrench[2] == pytest.approx(50, abs=1)


def operate(arm, puck, now, seconds, obey=True):
    """The default teleop mapping. Return each report with its time, and the arm's states."""
    target, axes, reports, states = list(run(arm, now, 0.02)[-1].pose), (0,) * 6, [], []
    for _ in range(round(seconds / 0.004)):
        now.sleep(0.004)
        states.append(arm.read())
        while report := puck.read(0):
            axes = report.axes
            reports.append((now.monotonic(), axes))
        for i in range(3 if obey else 0):
            target[i] += math.copysign(max(abs(axes[i]) - 0.05, 0) / 0.95, axes[i]) * 0.15 * 0.004
        arm.servo(target)
    return reports, [state for state in states if state]


def test_the_operator_solves_the_task_over_and_over(start, now):
    arm, puck = start(SimArm), start(SimTeleop, "teleop")
    assert operate(arm, puck, now, 0.5)[0] == []
    arm.engage()
    engaged_s = now.monotonic()
    reports, states = operate(arm, puck, now, 30)
    assert arm.detail()["solved"] >= 6
    assert 0.2 <= reports[0][0] - engaged_s < 0.22
    for (time_s, axes), (next_s, _) in pairwise(reports):
        assert next_s - time_s < 0.013 if any(axes) else next_s - time_s > 0.9
    positions = np.array([state.pose[:3] for state in states])
    assert (positions > (-0.4, -0.8, 0.02)).all() and (positions < (0.4, -0.25, 0.5)).all()
    assert max(math.hypot(*state.wrench[:2]) for state in states) == pytest.approx(3, abs=0.2)


def test_the_operator_works_from_any_pose(start, now):
    arm, puck = start(SimArm), start(SimTeleop, "teleop")
    for solved, position in enumerate([(0.0, -0.52, 0.3), (0.35, -0.3, 0.02), (-0.01, -0.75, 0.1)], 1):
        arm.engage()
        run(arm, now, 0.4, (*position, math.pi, 0, 0))
        arm.engage()
        for _ in range(20):
            operate(arm, puck, now, 0.5)
            if arm.detail()["at_goal"]:
                break
        assert arm.detail() == {"solved": solved, "at_goal": True}


def test_the_operator_lets_go_when_the_arm_does_not_follow_or_is_released(start, now):
    arm, puck = start(SimArm), start(SimTeleop, "teleop")
    arm.engage()
    deflected = [any(axes) for _, axes in operate(arm, puck, now, 0.75, obey=False)[0]]
    assert deflected.count(False) == 1 and deflected[-1]
    arm.release()
    assert not any(operate(arm, puck, now, 0.1)[0][-1][1])


@pytest.mark.parametrize("options", [{"sim": {"script": False}}, {"arms": ("real",)}, {"arms": ()}])
def test_the_operator_rests_unless_it_has_a_simulated_arm_and_a_script(start, now, options):
    arm, puck = start(SimArm), start(SimTeleop, "teleop", **options)
    arm.engage()
    assert operate(arm, puck, now, 1)[0] == []
