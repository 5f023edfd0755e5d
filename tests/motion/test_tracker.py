"""A tracker and its arm as pure logic, and proof that each of its checks is tested."""

import math

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from recorder.model.bundled import FR3, SO101
from recorder.model.ur import UR5E
from recorder.motion import pilot
from recorder.motion.sources import source, tracker, trigger
from recorder.schema.action_space import arm_space
from tests.motion import test_gate, test_joint_gate
from tests.motion.mutants import mutated, together
from tests.motion.test_gate import MS, PERIOD_S
from tests.motion.words import say

MODULES = (source, trigger, tracker, pilot)
REAL = together(MODULES)
BRAKING_M = 0.1**2 / (2 * 2.0) + 0.1 * 0.088  # from 0.1 m/s, once a silence has been noticed


class Room:
    """An operator with a tracker, which reports once a tick and has just been gripped."""

    def __init__(self, module, model=None, *, gripped=True, **keys):
        self.rig = test_joint_gate.Rig(model=model) if model else test_gate.Rig(test_gate.REAL)
        self.model, self.gate = model, self.rig.gate
        link = module.TrackerLink("tracker", module.TrackerMap(**keys), self.gate)
        joints = len(model.joint_names) if model else None
        self.pilot = module.Pilot(self.gate, arm_space("robot", joints, gripper=True), [link])
        self.position, self.rotation = np.array([1.0, -2.0, 1.3]), Rotation.from_rotvec([0.3, 2.0, -1.0])
        self.clutch, self.trigger, self.actions, self.path = False, 0.0, (), []
        self.run(0.05)
        self.clutch = gripped
        self.run(0.02)

    @property
    def tool(self):
        return self.rig.tool() if self.model else np.array(self.gate.target)

    def reading(self, **changes):
        pose = [*self.position.tolist(), *self.rotation.as_rotvec().tolist()]
        return {"pose": pose, "clutch": self.clutch, "gripper": self.trigger} | changes

    def tick(self, *readings, **more):
        now_ns = self.rig.now_ns + 8 * MS
        for reading in readings:
            say(self.pilot, "tracker", now_ns, reading, self.actions, **more)
        self.pilot.lease.hear("a", now_ns)
        self.rig.run(self.pilot.steer(now_ns), PERIOD_S)
        self.path.append(self.tool[:3])

    def run(self, seconds, velocity=(0, 0, 0), spin=(0, 0, 0), *, reports=True, **changes):
        """Returns how far the tool went."""
        before = self.tool
        for _ in range(round(seconds / PERIOD_S)):
            self.position = self.position + np.multiply(velocity, PERIOD_S)
            self.rotation = Rotation.from_rotvec(np.multiply(spin, PERIOD_S)) * self.rotation
            self.tick(*[self.reading(**changes)] * reports)
        return (self.tool - before)[:3]

    def shift(self, metres, spin=(0, 0, 0)):
        return self.run(0.4, np.divide(metres, 0.4), spin) + self.run(0.6)

    def regrip(self):
        self.clutch = False
        self.run(0.2)
        self.clutch = True
        self.run(0.02)

    def assert_let_go(self):
        self.run(0.2)
        assert not self.shift((0, 0.02, 0)).any()
        self.regrip()
        assert self.shift((0, 0.02, 0)) == pytest.approx((0, 0.02, 0), abs=1e-5)

    def set_policy_going(self):
        now_ns = self.rig.now_ns
        assert self.pilot.claim("a", "policy", now_ns, now_ns) is None
        assert (
            self.pilot.schedule("a", now_ns, now_ns, [now_ns + 400 * MS], [(0.09, *self.tool[1:], 0)]) is None
        )
        self.run(0.2)


def the_tool_makes_the_trackers_motion_with_a_scale_and_a_facing(module):
    room = Room(module, scale=0.5, facing_deg=90)
    before = Rotation.from_rotvec(room.tool[3:])
    assert room.shift((0.06, 0.02, -0.04), (0.5, 0, 0)) == pytest.approx((-0.01, 0.03, -0.02), abs=1e-5)
    assert (Rotation.from_rotvec(room.tool[3:]) * before.inv()).as_rotvec() == pytest.approx(
        (0, 0.2, 0), abs=1e-4
    )
    assert room.pilot.commander == "teleop" and not room.pilot.clamps


def locked_axes_and_slow_mode_hold_it_back_with_no_jump(module):
    room = Room(module, locked_axes=("z",))
    assert room.shift((0.04, 0, 0.04)) == pytest.approx((0.04, 0, 0), abs=1e-5)
    room.actions = ["slow"]
    room.run(PERIOD_S)
    assert room.shift((0.04, 0, 0)) == pytest.approx((0.01, 0, 0), abs=1e-5)


def it_goes_on_from_where_both_stand_at_each_grip(module):
    room = Room(module, gripped=False)
    assert not room.shift((0.2, 0, 0), (1, 1, 0)).any()
    room.regrip()
    assert not room.run(0.3).any() and room.shift((0.02, 0, 0))[0] == pytest.approx(0.02, abs=1e-5)
    room.clutch = False
    assert np.abs(room.shift((0.2, 0, 0))).max() < 1e-6


def recentring_lets_go_and_moves_nothing(module):
    for metres, radians in ((0.5, 0), (0.03, 0), (0, 0.15)):
        room = Room(module)
        before = room.tool
        room.position[0] += metres
        room.rotation = Rotation.from_rotvec((0, 0, radians)) * room.rotation
        room.run(0.3)
        assert (room.tool == before).all() and "recentred" in dict(room.pilot.events)["left_behind"]
    room.assert_let_go()


def recentring_is_seen_in_a_swift_motion_too(module):
    room = Room(module, scale=0.1)
    for m_s in np.linspace(0, 3.5, 20):
        room.run(PERIOD_S, (m_s, 0, 0))
    room.run(0.016, (3.5, 0, 0), reports=False)
    room.run(PERIOD_S, (3.5, 0, 0))
    assert not room.pilot.events
    room.position[1] += 0.1
    room.run(PERIOD_S, (3.5, 0, 0))
    assert "left_behind" in dict(room.pilot.events)


def a_pose_that_is_lost_or_is_none_lets_go(module):
    for wrong in ({"pose": None}, {"pose": [400, 0, 0, 0, 0, 0]}, {"pose": [1, 2]}, {"gripper": 255}):
        room = Room(module)
        assert not room.run(0.1, (0.3, 0, 0), **wrong).any() and room.pilot.gripper == 0
        assert "leapt" not in dict(room.pilot.events)["left_behind"]
        room.assert_let_go()


def it_brakes_in_a_gap_and_never_catches_up(module):
    for has_backlog in (False, True):
        room, backlog = Room(module), []
        room.run(0.2, (0.1, 0, 0))
        start = room.tool[0]
        for _ in range(19):
            room.run(PERIOD_S, (0.1, 0, 0), reports=False)
            backlog.append(room.reading())
        assert room.pilot.clamps == ["tracker_gap"]
        stopped = room.tool[0]
        room.tick(*backlog * has_backlog)
        assert not room.run(0.3).any() and room.tool[0] == stopped <= start + BRAKING_M
        assert room.shift((0.02, 0, 0))[0] == pytest.approx(0.02, abs=1e-5) and not room.pilot.events


def a_backlog_that_bears_its_true_times_is_not_caught_up_with(module):
    """It has no gap in its own times, and it may arrive all at once or drain slowly."""
    for each_tick in (99, 2):
        room, backlog = Room(module), []
        for tick in range(45):
            room.position[0] += 0.1 * PERIOD_S * (tick < 19)
            backlog.append((room.rig.now_ns + 8 * MS, room.reading()))
            for _ in range(min(each_tick, len(backlog)) * (tick >= 19)):
                capture_ns, reading = backlog.pop(0)
                say(room.pilot, "tracker", room.rig.now_ns + 8 * MS, reading, capture_ns=capture_ns)
            room.tick()
        assert np.ptp(room.path, axis=0).max() == 0
        assert room.shift((0.02, 0, 0))[0] == pytest.approx(0.02, abs=1e-5) and not room.pilot.events


def a_grip_counts_if_a_gap_held_it_up_but_not_if_it_is_old(module):
    for late_s, metres in ((0.15, 0.02), (0.5, 0)):
        room = Room(module, gripped=False)
        gripped_ns, room.clutch = room.rig.now_ns + 8 * MS, True
        room.run(late_s, reports=False)
        for capture_ns in range(gripped_ns, room.rig.now_ns, 8 * MS):
            reading = room.reading(clutch=capture_ns > gripped_ns)
            say(room.pilot, "tracker", room.rig.now_ns, reading, capture_ns=capture_ns)
        room.run(0.05)
        assert room.shift((0.02, 0, 0))[0] == pytest.approx(metres, abs=1e-5)


def a_gap_stops_a_tool_that_was_behind(module):
    room = Room(module)
    room.run(0.1, (0.9, 0, 0))
    room.run(0.3, reports=False)
    assert room.tool[0] < 0.055 and not room.gate.moving


def a_long_silence_a_restart_and_a_last_word_let_go(module):
    def restart(room):
        room.tick(room.reading(), sequence=9)
        room.tick(room.reading(), sequence=1)

    for lose in (lambda room: room.run(0.4, reports=False), restart, lambda room: room.tick(None)):
        room = Room(module)
        lose(room)
        room.assert_let_go()


def a_clutch_that_is_found_down_is_no_grip(module):
    room = Room(module, gripped=False)
    room.tick(room.reading(), sequence=9)
    room.clutch = True
    room.tick(room.reading(), sequence=1)  # its driver has restarted, with no silence
    room.assert_let_go()
    room = Room(module, gripped=False)
    room.run(0.4, reports=False)
    room.clutch = True
    room.assert_let_go()
    room.gate.disable()
    room.regrip()
    assert "let go" in (room.pilot.refusal(room.rig.now_ns) or "")
    room.gate.enable(room.rig.now_ns)
    room.assert_let_go()


def a_tracker_that_runs_far_ahead_is_left_behind(module):
    room = Room(module)
    room.run(0.5, (0, 0, 0.9))
    assert "too far ahead" in dict(room.pilot.events)["left_behind"]
    room = Room(module)
    room.run(0.5, spin=(0, 0, 4))
    assert "too far ahead" in dict(room.pilot.events)["left_behind"]


def a_grip_takes_over_from_a_policy_with_no_step_back(module):
    room = Room(module, gripped=False)
    room.set_policy_going()
    room.clutch = True
    room.run(PERIOD_S)
    assert room.pilot.commander == "teleop" and room.pilot.lease.taken_over
    room.run(0.5)
    assert np.diff(room.path, axis=0)[:, 0].min() >= 0 and room.tool[0] < 0.06
    assert room.shift((0, 0.02, 0)) == pytest.approx((0, 0.02, 0), abs=1e-5)
    assert "let go" in (room.pilot.hand_back(room.rig.now_ns) or "")
    room.clutch = False
    room.run(PERIOD_S)
    assert room.pilot.hand_back(room.rig.now_ns) is None


def even_a_blind_grip_stops_a_policy(module):
    room = Room(module, gripped=False)
    room.set_policy_going()
    room.clutch = True
    room.run(PERIOD_S, pose=None)
    assert room.pilot.lease.taken_over


def homing_lets_go_of_it_and_a_grip_ends_homing(module):
    room = Room(module)
    room.pilot.go_home(room.rig.now_ns, (0.09, 0, 0.1, 3.1, 0, 0))
    assert room.run(0.2, (0, 0.1, 0))[1] == 0 and room.pilot.source == "home"
    room.regrip()
    assert room.pilot.events == [("home_ended", "tracker was gripped")]


def hold_to_move_drops_the_motion_that_it_forbade(module):
    room = Room(module, buttons={"a": "hold_to_move"})
    assert not room.shift((0.05, 0, 0)).any()
    room.actions = ["hold_to_move"]
    assert not room.run(0.3).any() and room.shift((0.02, 0, 0))[0] == pytest.approx(0.02, abs=1e-5)


def the_trigger_has_the_gripper_only_while_gripped_and_once_it_has_met_it(module):
    def squeeze(to):
        for position in np.linspace(room.trigger, to, 20).tolist():
            room.trigger = position
            room.run(PERIOD_S)
        return room.pilot.gripper

    room = Room(module)
    assert squeeze(0.8) == 0.8
    room.clutch = False
    assert squeeze(0) == 0.8
    room.regrip()
    assert squeeze(0.5) == 0.8 and squeeze(0.9) == 0.9 and squeeze(0.1) == pytest.approx(0.1)


BEHAVIOURS = [
    the_tool_makes_the_trackers_motion_with_a_scale_and_a_facing,
    locked_axes_and_slow_mode_hold_it_back_with_no_jump,
    it_goes_on_from_where_both_stand_at_each_grip,
    recentring_lets_go_and_moves_nothing,
    recentring_is_seen_in_a_swift_motion_too,
    a_pose_that_is_lost_or_is_none_lets_go,
    it_brakes_in_a_gap_and_never_catches_up,
    a_backlog_that_bears_its_true_times_is_not_caught_up_with,
    a_grip_counts_if_a_gap_held_it_up_but_not_if_it_is_old,
    a_gap_stops_a_tool_that_was_behind,
    a_long_silence_a_restart_and_a_last_word_let_go,
    a_clutch_that_is_found_down_is_no_grip,
    a_tracker_that_runs_far_ahead_is_left_behind,
    a_grip_takes_over_from_a_policy_with_no_step_back,
    even_a_blind_grip_stops_a_policy,
    homing_lets_go_of_it_and_a_grip_ends_homing,
    hold_to_move_drops_the_motion_that_it_forbade,
    the_trigger_has_the_gripper_only_while_gripped_and_once_it_has_met_it,
]


@pytest.mark.parametrize("behaviour", BEHAVIOURS, ids=lambda behaviour: behaviour.__name__)
def test_tracker(behaviour):
    behaviour(REAL)


@pytest.mark.parametrize("model", [UR5E, FR3, SO101], ids=lambda model: model.model)
def test_an_arm_in_joint_space_follows_within_2_mm_and_does_not_overshoot(model):
    room = Room(REAL, model)
    start = room.tool
    way = np.append(start[:2] / math.hypot(*start[:2]) * -0.03, 0.04)  # in the plane of a five-jointed arm
    assert room.shift(way) == pytest.approx(way, abs=0.002)
    assert ((room.path - start[:3]) @ way).max() < way @ way * 1.02


REMOVALS = {
    "a leap": ("return can_shift and ", "return "),
    "a leap of the rotation": (" and _TURN.can_make(self.radians, self.dt_s, last.radians, last.dt_s)", ""),
    "a leap on the move": ("self.jump + self.speed * dt_s", "9"),
    "a hand's pace": ("+ 2 * pace", ""),
    "a wrong unit": ("<= FURTHEST_M", "<= 1e9"),
    "a wrong trigger": ("return impossible_trigger(reading.gripper)", "return ''"),
    "lost tracking": ('self._fail(f"it {fault}")', "pass"),
    "a backlog": ("word.arrival_ns + _BACKLOG_NS", "0"),
    "a timed backlog": ("self.fresh(word.arrival_ns)", "self.fresh(word.capture_ns)"),
    "an old grip": (
        " and self._is_recent(now_ns):\n            self._is_gripped",
        ":\n            self._is_gripped",
    ),
    "braking in a gap": ("not (self.fresh(now_ns) and permitted)", "not permitted"),
    "hold to move": ("not (self.fresh(now_ns) and permitted)", "not self.fresh(now_ns)"),
    "a long silence": ("self._timeout_ns + BRIEF_LOSS_NS", "1e99"),
    "a restart": (" or 0 < word.sequence <= self._sequence", ""),
    "a press": ("not was_held and ", ""),
    "found down": ("        self._is_held = True\n        self.let_go(why)", "        self.let_go(why)"),
    "letting go": ('self.let_go("")', "pass"),
    "braking first": (" and not self.gate.moving", ""),
    "left behind": ("> _LEFT_BEHIND_M", "> 9"),
    "left behind in a turn": ("> _LEFT_BEHIND_RAD", "> 9"),
    "a blind grip": ('{"gripper", GRIP}', '{"gripper"}'),
    "picking the gripper up": ("        self._trigger.let_go()\n", ""),
}


@pytest.mark.slow
@pytest.mark.parametrize("check", REMOVALS)
def test_removing_any_one_check_fails_a_test(check, monkeypatch):
    mutant = mutated(monkeypatch, MODULES, *REMOVALS[check])
    with pytest.raises((AssertionError, KeyError)):
        for behaviour in BEHAVIOURS:
            behaviour(mutant)
