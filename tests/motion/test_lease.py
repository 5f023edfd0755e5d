"""A client's actions, takeover and handing back, as pure logic."""

import math

import numpy as np
import pytest

from recorder.motion.pilot import Pilot
from recorder.motion.sources.puck import Puck, TeleopMap
from recorder.schema.action_space import arm_space
from tests.motion.test_gate import MS, REAL, STILL, Rig
from tests.motion.words import push

PUSH = (0, 1.0, 0, 0, 0, 0)


def at(x, gripper=0.0):
    return (x, 0, 0.1, 3.1, 0, 0, gripper)


class Desk:
    def __init__(self, **mapping):
        self.rig = Rig(REAL)
        self.pilot = Pilot(
            self.rig.gate,
            arm_space("robot", gripper=True),
            [Puck("puck", TeleopMap(**mapping), self.rig.gate)],
        )
        self.path = []
        self.run(1)
        assert self.claim("a") is None

    def claim(self, client):
        return self.pilot.claim(client, "policy", self.rig.now_ns, self.rig.now_ns)

    def plan(self, points, client="a"):
        now_ns = self.rig.now_ns
        return self.pilot.schedule(
            client, now_ns, now_ns, [now_ns + ms * MS for ms in points], list(points.values())
        )

    def run(self, ticks, axes=STILL, alive=True):
        for _ in range(ticks):
            now_ns = self.rig.now_ns + 8 * MS
            if axes:
                push(self.pilot, now_ns, axes)
            self.pilot.lease.hear("a" if alive else "", now_ns)
            self.path.append(self.rig.run(self.pilot.steer(now_ns), 0.008))
        return self.path[-1]


def test_targets_are_reached_on_time_without_overshoot_and_then_held():
    desk = Desk()
    assert desk.plan({200 * i: at(0.02 * i, i == 3) for i in (1, 2, 3)}) is None
    assert desk.run(50)[0] == pytest.approx(0.04, abs=0.001) and desk.pilot.gripper == 0
    assert desk.run(25)[0] == pytest.approx(0.06, abs=0.001) and desk.pilot.gripper == 1
    assert desk.run(50)[0] == pytest.approx(0.06, abs=1e-6) and not desk.rig.gate.moving
    assert max(pose[0] for pose in desk.path) < 0.0602 and desk.pilot.source == "policy"


def test_a_new_chunk_replaces_the_old_from_its_first_time():
    desk = Desk()
    desk.plan({200: at(0.01), 400: at(0.02), 800: at(0.09)})
    desk.plan({400: at(-0.01)})
    assert desk.run(150)[0] == pytest.approx(-0.01, abs=1e-6)
    assert 0.008 < max(pose[0] for pose in desk.path) < 0.013


@pytest.mark.parametrize(
    ("points", "kind"),
    [
        ({100: at(0.01), 200: at(math.nan)}, "malformed"),
        ({100: at(0.01)[:6]}, "malformed"),
        ({100: at(0.01, 2)}, "malformed"),
        ({200: at(0.01), 100: at(0.02)}, "malformed"),
        ({11_000: at(0.01)}, "malformed"),
        ({-1: at(0.01), 100: at(0.02)}, "late"),
        ({100: at(0.01), 110: at(0.09)}, "far"),
        ({100: (0, 0, 0.1, 2.5, 0, 0, 0)}, "far"),
    ],
)
def test_a_bad_chunk_is_refused_whole(points, kind):
    desk = Desk()
    assert desk.plan(points).code == kind
    assert desk.run(50) == desk.path[0] and desk.rig.gate.state == "enabled"


def test_only_one_client_has_control_and_a_silent_one_loses_it_with_its_plan():
    desk = Desk()
    assert "another client" in desk.claim("b").what and desk.plan({100: at(0.01)}, "b").code == "no control"
    desk.plan({5000: at(0.09)})
    stopped = desk.run(50, alive=False)
    assert 0 < stopped[0] < 0.007 and desk.run(100) == stopped
    assert "went silent" in desk.plan({100: at(0.01)}).what and desk.claim("b") is None


def test_a_touch_takes_over_in_one_cycle_with_no_jump_and_handing_back_is_explicit():
    desk = Desk()
    desk.plan({600: at(0.09)})
    desk.run(20)
    desk.run(1, PUSH)
    assert desk.pilot.source == "teleop" and "let go" in desk.pilot.hand_back(desk.rig.now_ns)
    desk.run(20, PUSH)
    rest = desk.run(100)
    assert rest[0] < 0.04 and rest[1] > 0.01
    assert (
        np.linalg.norm(np.diff(np.array(desk.path)[:, :3], 2, axis=0), axis=1).max() <= 2.0 * 0.008**2 + 1e-12
    )
    assert desk.claim("a") is None and desk.plan({500: at(0.03)}).code == "taken over"
    sent_ns = desk.rig.now_ns - 1
    assert desk.pilot.hand_back(desk.rig.now_ns) is None and desk.run(20) == rest
    assert desk.pilot.schedule("a", sent_ns, desk.rig.now_ns, [sent_ns + 900 * MS], [at(0.03)]).code == "late"
    assert desk.plan({500: at(0.03)}) is None and desk.run(100)[:2] == pytest.approx((0.03, 0), abs=1e-6)


@pytest.mark.parametrize("how", ["disable", "puck lost"])
def test_control_ends_with_the_gate_or_the_means_to_take_over(how):
    desk = Desk()
    desk.plan({2000: at(0.09)})
    if how == "disable":
        desk.rig.gate.disable()
    desk.run(20, STILL if how == "disable" else None)
    assert desk.claim("a") is not None
    desk.rig.gate.enable(desk.rig.now_ns)
    assert desk.run(300)[0] < 0.01 and desk.pilot.lease.holder is None


def test_hold_to_move_governs_a_client_too():
    assert "hold-to-move" in Desk(buttons={"left": "hold_to_move"}).plan({100: at(0.01)}).what


@pytest.mark.parametrize("later_ns", [1, 40_000, 900_000, -40_000])
def test_a_chunk_that_lands_just_beside_an_old_waypoint_replaces_it(later_ns):
    desk = Desk()
    start_ns = desk.rig.now_ns
    for chunk in range(10):
        steps = range(6 * chunk + 3, 6 * chunk + 15)
        times_ns = [start_ns + 32 * MS * step + chunk * later_ns for step in steps]
        now_ns = desk.rig.now_ns
        assert (
            desk.pilot.schedule("a", now_ns, now_ns, times_ns, [at(0.001 * step) for step in steps]) is None
        )
        desk.run(24)
    speeds_m_s = np.diff([pose[0] for pose in desk.path[40:]]) / 0.008
    assert speeds_m_s == pytest.approx(0.001 / 0.032, rel=0.1)


@pytest.mark.parametrize(("asked", "given"), [(1.003, 1), (-0.02, 0)])
def test_a_gripper_just_past_its_range_is_clamped_and_flagged(asked, given):
    desk = Desk()
    desk.pilot.gripper = 0.5
    assert desk.plan({16: at(0, asked)}) is None
    desk.run(2)
    assert (desk.pilot.gripper, desk.pilot.clamps) == (given, ["gripper"])
    desk.run(1)
    assert desk.pilot.clamps == []
