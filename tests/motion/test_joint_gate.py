"""Seeded property tests of the gate in joint space, and proof that they notice the loss of any one check."""

import itertools
import math
import random
from collections import Counter

import numpy as np
import pytest

from recorder.model.bundled import FR3, SO101
from recorder.model.ur import UR5E
from recorder.motion.gates import arm, gate, walls
from recorder.motion.gates import joint as joint_gate
from recorder.pose import compose, displacement
from recorder.schema.limits import Limits
from tests.motion.mutants import mutated, together

MODULES = (gate, arm, walls, joint_gate)
REAL = together(MODULES)
PERIOD_S, MS, EPSILON = 0.008, 10**6, 1e-7
STARTS = {
    UR5E: (1.3, -1.5, 2.0, -2.07, -1.57, 0.0),
    FR3: (0, 0.2, 0, -2.0, 0, 2.2, 0.8),
    SO101: (0, 0, 0.3, 1, 0),
}
TOOL = (0.02, -0.01, 0.15, 0.1, 0.2, 0.3)  # the gate is never told of it
WIDE = {
    "workspace_min_m": (-9, -9, -9),
    "workspace_max_m": (9, 9, 9),
    "max_speed_m_s": 9,
    "max_turn_rad_s": 99,
    "max_program_speed_m_s": 9,
    "max_program_turn_rad_s": 99,
}


def tool_pose(model, joint):
    return compose(model.forward(joint), TOOL)


def box(model, below_m, above_m):
    position = np.array(tool_pose(model, STARTS[model])[:3])
    return {"workspace_min_m": tuple(position - below_m), "workspace_max_m": tuple(position + above_m)}


class Rig:
    """A gate, with an arm that closes `follow` of its lag each tick, and rests `sag` below its target."""

    def __init__(self, module=REAL, model=UR5E, *, enabled=True, sag_rad=0.0, **limits):
        self.module, self.model, self.limits = module, model, Limits(**WIDE | limits)
        self.gate = module.JointGate(self.limits, PERIOD_S, model, model.joint_limits_rad, sag_rad=sag_rad)
        self.joint, self.now_ns, self.follow, self.sag = np.array(STARTS[model], float), 10**12, 0.3, 0.0
        self.velocity, self.clamps = np.zeros(len(self.joint)), Counter()
        self.report()
        if enabled:
            assert self.gate.enable(self.now_ns) is None

    def report(self, **changes):
        joint = self.joint.tolist()
        state = {"capture_ns": self.now_ns, "pose": tool_pose(self.model, joint), "pose_vel": (0,) * 6}
        state |= {"wrench": (), "joint": joint, "joint_vel": self.velocity.tolist()}
        self.gate.observe(self.module.Measured(**state | changes))
        self.gate.daemon_ns = self.now_ns

    def move_towards(self, target):
        change = (np.array(target) - self.sag - self.joint) * self.follow if target else self.joint * 0
        self.joint, self.velocity = self.joint + change, change / PERIOD_S

    def run(self, velocity, seconds):
        for _ in range(round(seconds / PERIOD_S)):
            self.now_ns += 8 * MS
            self.report()
            self.move_towards(self.gate.step(self.now_ns, velocity() if callable(velocity) else velocity))
            self.clamps.update(self.gate.clamps)
        return np.array(self.gate.target)

    def go_to(self, goal, seconds):
        return self.run(lambda: self.gate.follow(goal, goal, 1.0, goal, stops=True), seconds)

    def tool(self):
        return np.array(tool_pose(self.model, self.gate.target))


def only(at, rad_s, count=6):
    return [rad_s * (index == at) for index in range(count)]


def outside_m(limits, position):
    return np.maximum(
        np.maximum(np.subtract(limits.workspace_min_m, position), position - limits.workspace_max_m), 0
    )


def inject_hazard(rig, rng, velocity):
    kind = rng.choice(["force", "torque", "stop", "joint", "speed", "command", "short", "stale", "daemon"])
    if kind in ("command", "short"):
        return [*velocity[1:], *[rng.choice([math.nan, math.inf])] * (kind == "command")]
    if kind == "daemon":
        rig.gate.daemon_ns -= 501 * MS
        return velocity
    nan = [math.nan] * len(velocity)
    changes = {
        "force": {"wrench": (60, -60, 60, 0, 0, 0)},
        "torque": {"wrench": (0, 0, 0, 0, 11, 11)},
        "stop": {"stop": "overloaded"},
        "joint": {"joint": nan},
        "speed": {"joint_vel": nan},
        "stale": {"capture_ns": rig.now_ns - 101 * MS},
    }
    rig.gate.measured = None
    rig.report(**changes[kind])
    return velocity


def drive(module, seed, seen):
    """Arbitrary commands, states and timings. Every output is judged against the limits alone."""
    rng = random.Random(seed)
    model = list(STARTS)[seed % 3]
    start, count = np.array(STARTS[model], float), len(STARTS[model])
    limits = {
        "max_joint_speed_rad_s": rng.choice([0.3, 1.5, 3.0]),
        "max_joint_accel_rad_s2": rng.choice([2.0, 10.0, 40.0]),
        "max_lead_rad": rng.choice([0.1, 0.3, 1.0]),
        "max_speed_m_s": rng.choice([0.2, 1.0, 9]),
        "joint_min_rad": tuple(start - [rng.choice([0.03, 0.2, 0.6, 2]) for _ in start]),
        "joint_max_rad": tuple(start + [rng.choice([0.2, 0.6, 2]) for _ in start]),
    }
    rig = Rig(
        module, model, enabled=False, **limits, **box(model, rng.choice([-0.05, 0.03, 0.15, 0.15]), 0.15)
    )
    gate, limits, latched, latest_ns = rig.gate, rig.limits, False, rig.now_ns
    lows, highs = np.transpose(limits.joint_ranges(model.joint_limits_rad))
    wanted, last = gate.still, None
    for _ in range(700):
        if rng.random() < 0.03:
            size = rng.choice([0, 0.1, 1, 1, 5, 1e30])
            wanted = [rng.gauss(0, 1) * size * (rng.random() < 0.7) for _ in start]
            rig.follow = rng.choice([0, 0.02, 0.3, 1, 1, 1])
        shoved = rng.random() < 0.002
        rig.joint = rig.joint + only(count - 1, rng.choice([-1.2, 1.2]) * shoved, count)
        rig.now_ns = latest_ns + rng.choice([8 * MS] * 12 + [0, MS, 90 * MS, 5000 * MS, -20 * MS])
        dt_s, latest_ns = min(max(rig.now_ns - latest_ns, 0) / 1e9, 2 * PERIOD_S), max(rig.now_ns, latest_ns)
        rig.report(capture_ns=latest_ns)
        hazard = rng.random() < 0.004
        output = gate.step(rig.now_ns, inject_hazard(rig, rng, wanted) if hazard else wanted)
        if hazard or last is None:
            assert output is None
            gate.measured = None
        else:
            assert output or shoved, "only a shove may take the arm past its lead"
        if output is None:
            latched, last, rig.now_ns = latched or last is not None, None, latest_ns
            assert gate.state == ("latched" if latched else "disabled")
            rig.report()
            action = rng.choice(["disable", "reset", "enable", "enable"])
            if action == "enable":
                assert (gate.enable(rig.now_ns) is not None) == latched
                last, velocity = (None if latched else rig.joint), np.zeros(count)
                least_m = outside_m(limits, np.array(tool_pose(model, rig.joint)[:3]))
            else:
                getattr(gate, action)()
                latched &= action != "reset"
            continue
        joint = np.array(output)
        assert (joint >= np.minimum(lows + 0.04, last) - EPSILON).all()
        assert (joint <= np.maximum(highs - 0.04, last) + EPSILON).all()
        assert np.abs(joint - rig.joint).max() <= limits.max_lead_rad
        assert np.abs(joint - last).max() <= limits.max_joint_speed_rad_s * dt_s + 1e-12
        beyond_m = outside_m(limits, rig.tool()[:3])
        assert (beyond_m <= least_m + np.where(least_m, 0.001, 0.0003)).all()
        least_m = np.minimum(least_m, beyond_m)
        if dt_s:
            before, velocity = velocity, (joint - last) / dt_s
            assert np.abs(velocity - before).max() <= limits.max_joint_accel_rad_s2 * dt_s + EPSILON
        seen.update(["moved"] * bool((joint != last).any()) + gate.clamps)
        rig.move_towards(output)
        last = joint


def no_output_breaks_a_limit(module):
    seen = Counter()
    for seed in range(24):
        drive(module, seed, seen)
    assert seen["moved"] > 8000
    assert min(seen[clamp] for clamp in ("joint_speed", "speed", "joint_limit", "workspace", "lead")) > 100


def it_reaches_a_goal_at_full_speed_and_does_not_overshoot(module):
    rig = Rig(module)
    goal = rig.joint + only(0, 1.0)
    path = np.array([rig.go_to(goal, PERIOD_S)[0] for _ in range(150)])
    assert np.diff(path).max() == pytest.approx(1.5 * PERIOD_S) and np.diff(path).min() > -1e-12
    assert rig.gate.target == pytest.approx(goal, abs=1e-4) and not rig.gate.moving


def it_slides_along_a_wall_and_comes_away_again(module):
    for model, rad in ((UR5E, 0.15), (FR3, 0.15), (SO101, 0.2)):
        rig = Rig(module, model, **box(model, (1, 1, 0.02), 1))
        start, count = rig.joint, len(rig.joint)
        below = start + only(1, rad, count)  # which would take the tool several centimetres through the floor
        rig.go_to(below, 1)
        heights = []
        for step in range(100):
            rig.go_to(below + only(0, step * 0.005, count) + only(2, -step * 0.0003, count), PERIOD_S)
            heights.append(rig.tool()[2] - rig.limits.workspace_min_m[2])
        assert min(heights) >= 0 and max(heights) < 0.002 and rig.clamps["workspace"] > 100
        assert rig.gate.target[0] - start[0] == pytest.approx(0.495, abs=0.05)
        assert rig.go_to(start, 1.5) == pytest.approx(start, abs=1e-4)


def one_joint_stops_short_of_its_limit_and_the_others_go_on(module):
    for side, key in ((1, "joint_max_rad"), (-1, "joint_min_rad")):
        rig = Rig(module, **{key: tuple(np.add(STARTS[UR5E], np.multiply(side, [0.3, 3, 3, 3, 3, 3])))})
        moved = rig.run(np.multiply(side, [1.4, 0, 0, 0, 0, 1.0]).tolist(), 1.0) - STARTS[UR5E]
        assert moved[0] * side == pytest.approx(0.25, abs=0.002) and moved[5] * side > 0.85
        assert rig.gate.obstacle == "the base is near its limit" and rig.gate.clamps == ["joint_limit"]
        rig.run(only(0, -side), 0.3)
        assert rig.gate.obstacle is None


def a_joint_still_brakes_in_time_while_another_takes_up_the_acceleration(module):
    for stop_rad, follow in (
        (0.5, 1),
        (3, np.array([0, 1, 1, 1, 1, 1])),
    ):  # a limit, and then a blocked joint
        rig = Rig(module, max_joint_speed_rad_s=3, joint_max_rad=tuple(np.add(STARTS[UR5E], stop_rad)))
        rig.follow = follow
        for _ in range(120):
            rig.run([3, 0, 0, 0, 0, 3 if rig.velocity[5] < 0 else -3], PERIOD_S)
            assert rig.gate.state == "enabled" and rig.gate.target[0] - STARTS[UR5E][0] <= stop_rad - 0.04


def the_tool_keeps_to_its_own_speed_limits(module):
    for limits, part in (({"max_speed_m_s": 0.1}, slice(3)), ({"max_turn_rad_s": 0.1}, slice(3, 6))):
        rig = Rig(module, **limits)
        rig.run(only(0, 1.5), 0.3)
        before = rig.tool()
        rig.run(only(0, 1.5), PERIOD_S)
        assert math.hypot(*displacement(before, rig.tool())[part]) / PERIOD_S == pytest.approx(0.1, rel=0.01)


def an_arm_outside_the_box_may_come_in_but_go_no_further_out(module):
    rig = Rig(module, **box(UR5E, (1, 1, -0.05), 1))
    start_m = rig.tool()[2]
    rig.run(only(1, 0.3), 0.5)
    assert rig.tool()[2] == pytest.approx(start_m, abs=0.001)
    rig.run(only(1, -0.3), 1.0)
    assert rig.tool()[2] > start_m + 0.07
    rig.run(only(1, 0.3), 1.0)
    assert rig.tool()[2] == pytest.approx(start_m + 0.0505, abs=0.0005)
    rig.gate.disable()
    rig.joint = np.array(STARTS[UR5E])  # moved out by hand
    rig.report()
    rig.gate.enable(rig.now_ns)
    rig.run(only(5, 0.01), 0.5)
    assert rig.tool()[2] == pytest.approx(start_m, abs=0.001)


def a_blocked_arm_does_not_catch_up_later(module):
    rig = Rig(module)
    start, rig.follow = rig.joint, 0
    pushed = rig.run(only(0, 1.5), 2) - start
    assert rig.gate.state == "enabled" and pushed[0] == pytest.approx(0.285, abs=0.002)
    rig.run(rig.gate.still, 0.8)
    rig.follow = 0.3
    assert np.abs(rig.run(rig.gate.still, 1) - start).max() < 0.03


def an_arm_that_sags_neither_sinks_nor_drops_at_the_next_enable(module):
    rig = Rig(module, SO101, sag_rad=0.1)
    start, rig.sag = rig.joint, 0.08
    assert rig.run(rig.gate.still, 2) == pytest.approx(start)
    rig.gate.disable()
    rig.report(holding=start.tolist())
    rig.gate.enable(rig.now_ns)
    assert rig.run(rig.gate.still, 1) == pytest.approx(start)


def a_puck_moves_the_tool_straight_and_stops_short_of_full_stretch(module):
    for model in STARTS:
        rig = Rig(module, model)
        start = rig.tool()
        outward = (*(0.1 * start[:2] / np.linalg.norm(start[:2])), 0, 0, 0, 0)
        rig.run(lambda rig=rig, outward=outward: rig.gate.from_twist(outward), 7)
        moved = np.array(displacement(start, rig.tool()))
        assert (
            np.linalg.norm(np.cross(moved[:3], outward[:3])) / 0.1 < 0.005 and np.abs(moved[3:]).max() < 0.03
        )
        assert rig.gate.obstacle == "the arm is at the edge of its reach"
        assert model.singularities(rig.gate.target)["reach"] == pytest.approx(0.2, abs=0.01)


def a_leader_that_rests_a_little_past_a_stop_is_no_clamp(module):
    for past_rad, clamps in ((0.1, []), (0.3, ["joint_speed", "joint_limit"])):
        rig = Rig(module, joint_max_rad=tuple(np.add(STARTS[UR5E], 0.15)))
        leader = rig.joint + only(0, 0.1 + past_rad)
        rig.run(
            lambda g=rig.gate, at=leader: g.follow(
                *[g.place_at(at, g.measured)] * 2, 1, g.place_at(at, g.measured), stops=True
            ),
            1,
        )
        assert rig.gate.target[0] - STARTS[UR5E][0] == pytest.approx(0.1, abs=1e-3)
        assert rig.gate.clamps == clamps


def a_joint_keeps_to_the_speed_that_its_controller_allows_near_a_stop(module):
    for at, side in itertools.product(range(7), (1, -1)):
        rig = Rig(module, FR3, max_joint_speed_rad_s=2.5, max_joint_accel_rad_s2=30, max_lead_rad=1)
        for _ in range(250):
            before = rig.gate.target
            rate = (rig.run(only(at, 2.5 * side, 7), PERIOD_S)[at] - before[at]) / PERIOD_S
            least, most = FR3.speed_ranges_rad_s(rig.gate.target)[at]
            assert least <= rate <= most
        assert min(np.abs(np.subtract(FR3.joint_limits_rad[at], rig.gate.target[at]))) < 0.1


BEHAVIOURS = [
    a_leader_that_rests_a_little_past_a_stop_is_no_clamp,
    a_joint_keeps_to_the_speed_that_its_controller_allows_near_a_stop,
    it_reaches_a_goal_at_full_speed_and_does_not_overshoot,
    one_joint_stops_short_of_its_limit_and_the_others_go_on,
    a_joint_still_brakes_in_time_while_another_takes_up_the_acceleration,
    the_tool_keeps_to_its_own_speed_limits,
    an_arm_outside_the_box_may_come_in_but_go_no_further_out,
    a_blocked_arm_does_not_catch_up_later,
    an_arm_that_sags_neither_sinks_nor_drops_at_the_next_enable,
    it_slides_along_a_wall_and_comes_away_again,
    a_puck_moves_the_tool_straight_and_stops_short_of_full_stretch,
    no_output_breaks_a_limit,
]


@pytest.mark.slow
@pytest.mark.parametrize("behaviour", BEHAVIOURS, ids=lambda behaviour: behaviour.__name__)
def test_joint_gate(behaviour):
    behaviour(REAL)


# The latches are shared with the pose gate, whose tests take each of those out.
REMOVALS = {
    "finite joints": ("arm.joint, arm.joint_vel, arm.holding", "arm.joint"),
    "the rig's ranges": ("self.limits.joint_ranges(joint_limits_rad)", "joint_limits_rad"),
    "stopping short": ("(a + end.stop_rad, b - end.stop_rad)", "(a, b)"),
    "easing up to a limit": ("if abs(rate) * ahead_s > room_rad:", "if False:"),
    "braking for a limit": ('return "joint_limit"', "pass"),
    "joint speed": ('wanted, limits.max_joint_speed_rad_s, "joint_speed"', 'wanted, 1e9, "joint_speed"'),
    "speed after sliding": ("ahead_s), peak(asked))", "ahead_s), 1e9)"),
    "resting on a stop": ("<= _RESTING_RAD", "<= 0"),
    "the controller's speeds": ("self._keep_to_ratings(velocity, ahead_s)", "velocity"),
    "tool speed": ("/ most_m_s", "/ 1e9"),
    "tool turn": ("/ most_rad_s", "/ 1e9"),
    "acceleration": ("self.limits.max_joint_accel_rad_s2 * dt_s", "1e9"),
    "no overshoot": ("max_joint_accel_rad_s2 * BRAKE_SHARE", "max_joint_accel_rad_s2 * 99"),
    "easing up to the lead": ("stoppable_speed(room_rad,", "stoppable_speed(1e9,"),
    "braking for the lead": ('return "lead"', "pass"),
    "lead latch": ("abs(lead) > most for", "abs(lead) > 1e9 for"),
    "giving way": ("velocity if any(velocity) else self._give_way(arm)", "velocity"),
    "sag": ("_SLACK_RAD + self._sag_rad", "_SLACK_RAD"),
    "the held target": ("arm.holding or arm.joint", "arm.joint"),
    "start from rest": ("self._velocity, self._blockage = self.still, None", "pass"),
    "sliding": ("self._walls.slide(in_range, ahead_s)", "in_range"),
    "braking for a wall": ("self._walls.admits(velocity, span_s)", "True"),
    "the tool": ("x, y, z = rotated(flange[3:], self._tool)", "x, y, z = 0, 0, 0"),
    "low walls": ("min(low + _MARGIN_M, at)", "-9"),
    "high walls": ("max(high - _MARGIN_M, at)", "9"),
    "walls after a move by hand": ("self._walls.forget()", "pass"),
    "a puck's limits": ("if closing_rad_s > 0.01 and", "if False and"),
}


@pytest.mark.slow
@pytest.mark.parametrize("check", REMOVALS)
def test_removing_any_one_check_fails_a_test(check, monkeypatch):
    mutant = mutated(monkeypatch, MODULES, *REMOVALS[check])
    with pytest.raises((AssertionError, ArithmeticError, ValueError)):
        for behaviour in BEHAVIOURS:
            behaviour(mutant)
