"""A leader arm, its clutch and its follower as pure logic, and proof that each of their checks is tested."""

import math
import random

import numpy as np
import pytest

from recorder.model.ur import UR5E
from recorder.motion import pilot
from recorder.motion.gates.pose import PoseGate
from recorder.motion.sources import angles, leader, source, trigger
from recorder.motion.sources.keyboard import KEYBOARD, Keyboard
from recorder.pose import compose, invert
from recorder.schema.action_space import arm_space
from recorder.schema.limits import Limits
from tests.motion.mutants import mutated, together
from tests.motion.test_joint_gate import MS, PERIOD_S, STARTS, TOOL, Rig, only, tool_pose
from tests.motion.words import lead, say

MODULES = (source, trigger, angles, leader, pilot)
REAL = together(MODULES)
START = np.array(STARTS[UR5E])


class Desk:
    """An operator with a leader, which reports once a tick."""

    def __init__(self, module, gap=(0,) * 6, *, trigger=0.0, settle_s=1.0, **mapping):
        self.rig, self.joint, self.trigger = Rig(), START + gap, trigger
        self.gate = self.rig.gate
        self.link = module.LeaderLink("leader", module.LeaderMap(**mapping), self.gate)
        self.pilot = module.Pilot(self.gate, arm_space("robot", 6, gripper=True), [self.link])
        self.path, self.clamps, self.actions = [START], set(), ()
        self.tick(self.joint)
        self.take_hold()
        self.run(settle_s)

    def tick(self, report):
        now_ns = self.rig.now_ns + 8 * MS
        if report is not None:
            lead(self.pilot, now_ns, report, self.trigger, self.actions)
        self.pilot.lease.hear("a", now_ns)
        self.path.append(self.rig.run(self.pilot.steer(now_ns), PERIOD_S))
        self.clamps.update(self.pilot.clamps)

    def run(self, seconds, velocity=(0,) * 6, *, reports=True):
        """Returns how far the follower's target went on each joint."""
        before = self.path[-1]
        for _ in range(round(seconds / PERIOD_S)):
            self.joint = self.joint + np.multiply(velocity, PERIOD_S)
            self.tick(self.joint if reports else None)
        return self.path[-1] - before

    def squeeze(self, to):
        grippers = []
        for position in np.linspace(self.trigger, to, 40).tolist():
            self.trigger = position
            self.tick(self.joint)
            grippers.append(self.pilot.gripper)
        return grippers

    def fastest_rad_s(self, since=0):
        return np.abs(np.diff(self.path[since:], axis=0)).max() / PERIOD_S

    def claim(self):
        assert self.pilot.claim("a", "policy", self.rig.now_ns, self.rig.now_ns) is None

    def take_hold(self):
        assert self.pilot.take_hold(self.rig.now_ns) is None


def a_small_gap_is_shown_and_closed_slowly_before_it_tracks(module):
    desk = Desk(module, [0.25, 0, -0.1, 0, 0, 0], settle_s=0)
    assert "the base +14°, the shoulder +0°, the elbow -6°" in desk.link.clutch(desk.rig.now_ns).text
    desk.run(1.0)
    assert desk.link.hold == "closing" and desk.clamps == {"leader_gap"}
    desk.run(0.5)
    assert desk.link.hold == "tracking" and desk.fastest_rad_s() <= 0.201
    assert desk.path[-1] == pytest.approx(desk.joint, abs=1e-4)
    assert desk.run(0.5, only(5, 1.0))[5] > 0.4 and desk.pilot.clamps == []


def a_large_gap_on_any_side_of_any_joint_moves_nothing(module):
    for at in range(6):
        for rad in (0.35, -0.35):
            desk = Desk(module, only(at, rad), settle_s=0.8)
            assert desk.fastest_rad_s() == 0 and desk.link.hold == "waiting"
    desk.run(0.2, only(5, 1.0))
    desk.run(1.5)
    assert desk.link.hold == "tracking" and desk.fastest_rad_s() <= 0.201


def a_leader_that_runs_off_while_the_gap_closes_is_not_chased(module):
    desk = Desk(module, only(0, 0.25), settle_s=0.1)
    desk.run(0.25, only(0, 1.5))
    assert desk.link.hold == "waiting" and abs(desk.run(2)[0]) < 0.01


def a_dropped_leader_is_left_behind(module):
    desk = Desk(module)
    moved = desk.run(0.2, only(1, -8)) + desk.run(2)
    assert abs(moved[1]) < 0.25 and desk.link.hold == "waiting"
    assert [kind for kind, _ in desk.pilot.events][-1] == "left_behind"


def a_wrap_and_a_lost_turn_are_no_motion(module):
    desk = Desk(module, [math.tau, 0, -math.tau, 0, 0, 2 * math.tau])
    desk.joint[3] += math.tau
    desk.run(0.3)
    assert desk.fastest_rad_s() < 1e-9 and desk.link.hold == "tracking" and "wild_sample" not in desk.clamps
    for _ in range(600):  # the wrist turns through the point where its encoder wraps
        desk.joint[5] = math.remainder(desk.joint[5] + PERIOD_S, math.tau)
        desk.tick(desk.joint)
    assert np.diff([step[5] for step in desk.path]).min() > -1e-9
    assert desk.path[-1][5] == pytest.approx(4.8, abs=0.1)


def one_wild_sample_moves_nothing_and_is_recorded(module):
    rng, desk = random.Random(0), Desk(module)
    for size in (0.03, 0.1, 0.5, 3, math.nan, math.inf):
        desk.tick(desk.joint + only(rng.randrange(6), size * rng.choice([-1, 1])))
        desk.run(0.04)
        assert "wild_sample" in desk.clamps
    desk.trigger = 1.0
    desk.tick(desk.joint)
    assert desk.pilot.gripper == 0
    desk.trigger = 0.0
    desk.run(0.1)
    assert desk.fastest_rad_s() == 0 and desk.link.hold == "tracking" and "wild_sample" in desk.clamps
    assert not desk.run(0.1).any() and desk.run(0.3, only(0, 0.5))[0] > 0.1


def a_run_of_nonsense_is_lost_input(module):
    for nonsense in (lambda n: only(0, n % 2 + 1.0), lambda n: only(0, math.nan)):
        desk = Desk(module)
        for count in range(15):
            desk.tick(desk.joint + nonsense(count))
        assert desk.fastest_rad_s() == 0 and "input_lost" in dict(desk.pilot.events)


def a_leader_that_leaps_is_let_go(module):
    for rad, rad_s in ((0.05, 0), (0.5, 0), (0.35, 5)):
        desk = Desk(module, max_gap_rad=0.7)
        desk.run(0.04, only(5, rad_s))
        desk.joint = desk.joint + only(0, rad)
        assert not (desk.run(0.024, only(5, rad_s)) + desk.run(1))[0] and desk.link.hold == "released"
        assert "leapt" in dict(desk.pilot.events)["left_behind"]


def a_hand_is_followed_whatever_its_pace_and_however_unevenly_it_is_read(module):
    rng, desk = random.Random(0), Desk(module)
    for tick in range(1500):
        late = rng.choice([0] * 8 + [1, 4])
        desk.run(late * PERIOD_S, reports=False)
        at_s = (desk.rig.now_ns - 10**12) / 1e9 - 1 - rng.choice([0, late]) * PERIOD_S
        desk.tick(START + only(5, 0.15 * math.sin(max(at_s, 0) * 15) * (tick > 0)))
        assert desk.link.hold == "tracking"


def a_reading_that_is_no_angle_is_silence_and_is_named(module):
    desk = Desk(module)
    desk.joint = desk.joint + only(2, 57 * math.tau)
    assert not desk.run(0.5).any() and desk.link.hold == "released"
    assert "360.1 on joint 3" in (desk.pilot.take_hold(desk.rig.now_ns) or "")


def a_glitch_of_the_trigger_moves_nothing_and_is_recorded(module):
    for glitch, reports, gap_s in ((1.0, 6, 0), (1.0, 3, 0.032), (100.0, 12, 0)):
        desk = Desk(module)
        desk.clamps.clear()
        desk.trigger = glitch
        for _ in range(reports):
            desk.run(gap_s, reports=False)
            desk.tick(desk.joint)
            assert desk.pilot.gripper == 0
        desk.trigger = 0.0
        desk.run(0.02)
        assert "wild_sample" in desk.clamps


def silence_brakes_within_100_ms_and_a_brief_one_ends_slowly(module):
    desk = Desk(module)
    desk.run(0.3, only(5, 3.0))  # faster than the follower, so that old angles would lead it on
    desk.run(0.096, only(5, 1.0), reports=False)
    assert not any(desk.pilot.steer(desk.rig.now_ns)) and "input_lost" in dict(desk.pilot.events)
    desk.run(0.16, only(5, -2.5), reports=False)
    since = len(desk.path)
    desk.run(2)
    assert desk.link.hold == "tracking" and desk.fastest_rad_s(since) <= 0.201


def after_a_long_silence_or_a_restart_only_the_clutch_resumes(module):
    for lose in (lambda desk: desk.run(0.4, reports=False), lambda desk: desk.tick(())):
        desk = Desk(module)
        lose(desk)
        assert not (desk.run(0.2, only(0, 0.5)) + desk.run(1)).any() and desk.link.hold == "released"
        desk.take_hold()
        assert desk.run(1)[0] == pytest.approx(0.1, abs=1e-3)


def the_clutch_lets_go_and_takes_hold_again(module):
    desk = Desk(module)
    desk.pilot.let_go("the clutch has let go")
    assert not desk.run(1, only(0, 1.0)).any() and desk.squeeze(1.0)[-1] == 0
    desk.take_hold()
    assert not desk.run(0.6, only(0, -1.0)).any()
    desk.run(0.2, only(0, -1.0))
    desk.run(1.5)
    assert desk.path[-1] == pytest.approx(desk.joint, abs=1e-4) and desk.fastest_rad_s() <= 0.201


def the_trigger_is_continuous_and_has_the_gripper_only_once_it_has_met_it(module):
    desk = Desk(module)
    assert desk.squeeze(0.4) == pytest.approx(np.linspace(0, 0.4, 40)) and desk.squeeze(1.1)[-1] == 1
    desk.pilot.let_go("the clutch has let go")
    desk.squeeze(0.0)
    desk.pilot.gripper = 0.8  # as if it held something
    desk.take_hold()
    assert set(desk.squeeze(0.6)) == {0.8} and "trigger" in desk.link.clutch(desk.rig.now_ns).text
    desk.squeeze(0.9)
    assert desk.squeeze(0.1)[-1] == pytest.approx(0.1)


def a_policy_is_taken_over_only_by_the_clutch_and_never_by_the_leader_lying_near(module):
    desk = Desk(module)
    desk.claim()
    now_ns = desk.rig.now_ns
    assert desk.pilot.schedule("a", now_ns, now_ns, [now_ns + 10**9], [[*START + only(0, 0.8), 0]]) is None
    desk.run(0.3, only(1, -0.3))
    assert desk.pilot.source == "policy" and desk.link.hold == "released" and desk.path[-1][1] == START[1]
    desk.joint[0] += 0.25
    desk.run(0.024)
    desk.take_hold()
    desk.run(0.12)
    since = len(desk.path)
    desk.run(1.5)
    assert desk.pilot.source == "teleop" and desk.pilot.lease.taken_over and desk.link.hold == "tracking"
    assert desk.fastest_rad_s(since) <= 0.201
    assert desk.pilot.hand_back(desk.rig.now_ns) is None
    desk.pilot.lease.release("a")
    assert np.abs(desk.run(1, only(0, 0.1))).max() < 1e-6


def homing_and_the_keyboard_let_go_of_the_leader(module):
    desk = Desk(module)
    desk.pilot.go_home(desk.rig.now_ns, (START + only(0, 0.2)).tolist())
    assert desk.run(6)[0] == pytest.approx(0.2, abs=1e-3) and ("home_ended", "") in desk.pilot.events
    desk.pilot.go_home(desk.rig.now_ns, (START + only(0, 1)).tolist())
    desk.take_hold()
    assert desk.run(2)[0] == pytest.approx(-0.2, abs=1e-3)
    desk.pilot.admit(Keyboard(desk.gate))
    say(desk.pilot, KEYBOARD, desk.rig.now_ns, {"axes": (0, 0, 1, 0, 0, 0)})
    desk.run(0.1)
    assert desk.link.hold == "released"


def hold_to_move_is_a_clutch_that_is_held(module):
    desk = Desk(module, buttons={"grip": "hold_to_move"})
    assert not desk.run(0.2, only(0, 1.0)).any()
    desk.actions = ["hold_to_move"]
    assert desk.run(1.5)[0] == pytest.approx(0.2, abs=1e-3) and desk.fastest_rad_s() <= 0.201


def nothing_takes_hold_of_a_stopped_arm_or_through_a_wrong_or_silent_leader(module):
    desk = Desk(module)
    desk.gate.disable()
    desk.run(0.1)
    assert "enable" in (desk.pilot.take_hold(desk.rig.now_ns) or "")
    desk.gate.enable(desk.rig.now_ns)
    assert not desk.run(0.5, only(0, 0.1)).any()
    desk.run(0.1, reports=False)
    assert "silent" in (desk.pilot.take_hold(desk.rig.now_ns) or "")
    desk.tick([0.0] * 7)
    assert "7 joints" in (desk.pilot.refusal(desk.rig.now_ns) or "")


BEHAVIOURS = [
    a_small_gap_is_shown_and_closed_slowly_before_it_tracks,
    a_leader_that_runs_off_while_the_gap_closes_is_not_chased,
    a_dropped_leader_is_left_behind,
    one_wild_sample_moves_nothing_and_is_recorded,
    a_run_of_nonsense_is_lost_input,
    a_leader_that_leaps_is_let_go,
    a_hand_is_followed_whatever_its_pace_and_however_unevenly_it_is_read,
    a_reading_that_is_no_angle_is_silence_and_is_named,
    a_glitch_of_the_trigger_moves_nothing_and_is_recorded,
    silence_brakes_within_100_ms_and_a_brief_one_ends_slowly,
    after_a_long_silence_or_a_restart_only_the_clutch_resumes,
    the_clutch_lets_go_and_takes_hold_again,
    the_trigger_is_continuous_and_has_the_gripper_only_once_it_has_met_it,
    a_policy_is_taken_over_only_by_the_clutch_and_never_by_the_leader_lying_near,
    homing_and_the_keyboard_let_go_of_the_leader,
    hold_to_move_is_a_clutch_that_is_held,
    nothing_takes_hold_of_a_stopped_arm_or_through_a_wrong_or_silent_leader,
    a_wrap_and_a_lost_turn_are_no_motion,
    a_large_gap_on_any_side_of_any_joint_moves_nothing,
]


@pytest.mark.parametrize("behaviour", BEHAVIOURS, ids=lambda behaviour: behaviour.__name__)
def test_leader(behaviour):
    behaviour(REAL)


@pytest.mark.parametrize("seed", range(6))
def test_whatever_the_leader_does_the_follower_is_fast_only_while_it_tracks(seed):
    rng, desk = random.Random(seed), Desk(REAL)
    velocity, slow_for, holds = np.zeros(6), 0, set()
    for _ in range(2500):
        if (chance := rng.random()) < 0.02:
            velocity = (
                (desk.path[-1] - desk.joint) * 3
                if rng.random() < 0.6
                else np.array(only(rng.randrange(6), rng.gauss(0, 3)))
            )
        elif chance < 0.05:
            velocity = np.zeros(6)
        elif chance < 0.052:
            desk.run(rng.choice([0.1, 0.5]), velocity / 5, reports=False)
        elif chance < 0.06:
            desk.pilot.take_hold(desk.rig.now_ns) if rng.random() < 0.7 else desk.pilot.let_go("the clutch")
        desk.joint = desk.joint + velocity * PERIOD_S
        desk.tick(desk.joint + only(rng.randrange(6), rng.choice([0] * 40 + [math.tau, rng.gauss(0, 2)])))
        slow_for = 0 if desk.link.hold == "tracking" else slow_for + PERIOD_S
        holds.add(desk.link.hold)
        assert desk.gate.state == "enabled" and (slow_for < 0.16 or desk.fastest_rad_s(-2) <= 0.201)
    assert len(holds) == 4


def test_a_leader_drives_an_arm_whose_actions_are_poses():
    desk = Desk(REAL, only(0, 0.1), settle_s=0)
    limits = Limits(workspace_min_m=(-2, -2, -2), workspace_max_m=(2, 2, 2))
    gate, joint, now_ns = PoseGate(limits, PERIOD_S), START.tolist(), desk.rig.now_ns
    gate.use_geometry(UR5E, UR5E.joint_limits_rad)
    link = REAL.LeaderLink("leader", REAL.LeaderMap(), gate)
    steering = REAL.Pilot(gate, arm_space("robot"), [link])
    for tick in range(400):
        now_ns = gate.daemon_ns = now_ns + 8 * MS
        gate.observe(desk.rig.module.Measured(now_ns, tool_pose(UR5E, joint), (0,) * 6, (), joint=joint))
        assert gate.enable(now_ns) is None
        desk.joint[2] -= 0.002 * (150 < tick < 300)
        lead(steering, now_ns, desk.joint)
        assert tick or steering.take_hold(now_ns) is None
        joint = UR5E.inverse(compose(gate.step(now_ns, steering.steer(now_ns)), invert(TOOL)), joint)
    assert list(joint) == pytest.approx(desk.joint.tolist(), abs=1e-3) and link.hold == "tracking"


REMOVALS = {
    "the shorter way round": ("math.remainder(a - b, math.tau)", "a - b"),
    "possible angles": ("abs(angle) <= _WILDEST_RAD", "True"),
    "a possible trigger": ("not -0.5 <= trigger <= 1.5", "False"),
    "wild samples": ("<= _SURPRISE_RAD:", "<= 99:"),
    "a lasting squeeze": (">= _SQUEEZE_NS", ">= 0"),
    "a repeated squeeze": (">= _SQUEEZE_REPORTS", ">= 0"),
    "agreement": ("<= _SURPRISE_RAD + reach_rad / 2", "<= 99"),
    "recording a wild sample": ("self.dropped |= suspect is not None", "pass"),
    "nonsense is silence": ("return not suspect", "return True"),
    "a leap": ("if jumped:", "if False:"),
    "a leap from rest": ("min(steady_rad, _JUMP_RAD + reach_rad)", "_JUMP_RAD + reach_rad"),
    "a leap on the move": ("min(steady_rad, _JUMP_RAD + reach_rad)", "steady_rad"),
    "old angles": ("if self.fresh(now_ns) and len", "if len"),
    "a long silence": ("> self._timeout_ns + BRIEF_LOSS_NS", "> 1e99"),
    "a leader that has gone": ("if word.reading is None or 0 <", "if 0 <"),
    "left behind": ("> _LEFT_BEHIND_RAD)", "> 99)"),
    "a large gap": ("<= self.keys.max_gap_rad", "<= 99"),
    "running off": ("> self.keys.max_gap_rad * 1.5", "> 99"),
    "closing slowly": ("self.keys.closing_rad_s * dt_s", "99"),
    "hold to move": ("may_go=permitted", "may_go=True"),
    "picking the gripper up": ("return trigger if self._has_gripper else None", "return trigger"),
    "the trigger's range": ("min(max(self.position, 0.0), 1.0)", "self.position"),
    "a released trigger": ("if joint and gate.has_gripper:", "if gate.has_gripper:"),
    "letting go for a policy": ('self.let_go(f"a {source} was given control")', "pass"),
    "letting go on handing back": ('self.let_go("it was handed back")', "pass"),
    "letting go for homing": ('self.let_go("it was sent home")', "pass"),
    "letting go for a puck": ("other.let_go(why)", "pass"),
    "letting go when disabled": ('self.let_go("it is not enabled")', "pass"),
    "the clutch ends homing": ("self._homing.let_go(why)", "pass"),
    "the clutch takes over": ("self.take_over(source.name, now_ns)", "pass"),
    "a silent leader": ("if not self.fresh(now_ns):", "if False:"),
    "a wrong leader": ("not in (0, len(arm.joint))", "< 0"),
}


@pytest.mark.slow
@pytest.mark.parametrize("check", REMOVALS)
def test_removing_any_one_check_fails_a_test(check, monkeypatch):
    mutant = mutated(monkeypatch, MODULES, *REMOVALS[check])
    with pytest.raises((AssertionError, ArithmeticError, ValueError)):
        for behaviour in BEHAVIOURS:
            behaviour(mutant)
