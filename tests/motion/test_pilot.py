import math

import pytest

from recorder.motion.pilot import Pilot
from recorder.motion.sources.puck import Puck, TeleopMap
from recorder.schema.action_space import arm_space
from tests.motion.test_gate import MS, REAL, STILL, Rig
from tests.motion.words import push

PUSH = (1.0, 0, 0, 0, 0, 0)


class Seat:
    def __init__(self, **mapping):
        self.rig = Rig(REAL)
        self.pilot = Pilot(
            self.rig.gate, arm_space("robot"), [Puck("puck", TeleopMap(**mapping), self.rig.gate)]
        )
        self.report_ns = 0
        self.run(STILL, ticks=1)

    def run(self, axes, actions=(), *, ticks=20, reports=True, messages=True, late_ns=0):
        """Returns the last velocity asked for."""
        for _ in range(ticks):
            now_ns = self.rig.now_ns + 8 * MS
            self.report_ns = now_ns - late_ns if reports else self.report_ns
            if messages:
                push(self.pilot, now_ns, axes, actions, capture_ns=now_ns - late_ns, report_ns=self.report_ns)
            twist = tuple(self.pilot.steer(now_ns))
            self.rig.run(twist, 0.008)
        return twist


def test_the_mapping_has_a_dead_zone_a_seat_and_locks():
    assert TeleopMap().twist([0.05, -0.04, 0, 0, 0, 0]) == STILL
    assert TeleopMap().twist([0.525, 0, -7, 0, 0, 1]) == pytest.approx((0.075, 0, -0.15, 0, 0, 0.6))
    turned = TeleopMap(facing_deg=90, locked_axes=("z", "rz"))
    assert turned.twist([1, 0, 1, 1, 0, 1]) == pytest.approx((0, 0.15, 0, 0, 0.6, 0))


@pytest.mark.parametrize("loss", [{"reports": False}, {"messages": False}])
def test_lost_input_brakes_within_100_ms_and_resumes_only_after_rest(loss):
    seat = Seat()
    assert seat.run(PUSH)[0] == 0.15
    assert seat.run(PUSH, ticks=11, **loss) == STILL
    assert [kind for kind, _ in seat.pilot.events] == ["input_lost"]
    assert seat.run(PUSH) == STILL and not seat.rig.gate.moving
    seat.run(STILL, ticks=1)
    assert seat.run(PUSH)[0] == 0.15


def test_a_puck_at_rest_is_not_lost():
    seat = Seat()
    seat.run(STILL, ticks=200, reports=False)
    assert seat.run(PUSH, ticks=1)[0] == 0.15 and not seat.pilot.events


def test_input_is_judged_by_capture_time():
    seat = Seat()
    seat.run(STILL, ticks=30, messages=False)
    seat.run(STILL, late_ns=90 * MS)
    assert seat.run(PUSH, ["gripper"], late_ns=90 * MS) == STILL and seat.pilot.gripper == 0


def test_non_finite_axes_latch():
    seat = Seat()
    seat.run((math.nan, 0, 0, 0, 0, 0), ticks=1)
    assert seat.rig.gate.state == "latched"


@pytest.mark.parametrize(("axes", "actions"), [(PUSH, ()), (STILL, ["gripper"]), (STILL, ["hold_to_move"])])
def test_a_deflected_puck_or_held_button_forbids_enable(axes, actions):
    seat = Seat()
    assert seat.pilot.refusal(seat.rig.now_ns) is None
    seat.run(axes, actions)
    assert "let go" in seat.pilot.refusal(seat.rig.now_ns)


def test_buttons_toggle_once_a_press_and_the_gripper_only_while_enabled():
    seat = Seat()
    assert seat.run(PUSH, ["slow", "gripper"])[0] == 0.15 / 4 and seat.pilot.gripper == 1
    seat.run(STILL)
    seat.rig.gate.disable()
    seat.run(STILL, ["gripper"])
    assert seat.pilot.gripper == 1


def test_hold_to_move_governs_teleop_and_homing():
    seat = Seat(buttons={"left": "hold_to_move"})
    assert seat.run(PUSH) == STILL and seat.run(PUSH, ["hold_to_move"])[0] == 0.15
    seat.pilot.go_home(seat.rig.now_ns, (0, 0, 0.1, 3.1, 0, 0))
    assert seat.run(STILL) == STILL and seat.run(STILL, ["hold_to_move"])[0] < 0


def test_home_goes_slowly_and_arrives():
    seat, home = Seat(), (0.05, 0.05, 0.15, 2.9, 0.3, 0)
    seat.pilot.go_home(seat.rig.now_ns, home)
    assert math.hypot(*seat.run(STILL)[:3]) == pytest.approx(0.08) and seat.pilot.source == "home"
    seat.run(STILL, ticks=400)
    assert seat.pilot.events == [("home_ended", "")] and seat.rig.pose == pytest.approx(home, abs=1e-3)


@pytest.mark.parametrize("how", ["touch", "silence", "disable"])
def test_home_can_be_interrupted_and_does_not_resume(how):
    seat = Seat()
    seat.pilot.go_home(seat.rig.now_ns, (0.09, 0.09, 0.19, 3.1, 0, 0))
    seat.run(STILL)
    if how == "disable":
        seat.rig.gate.disable()
    seat.run(PUSH if how == "touch" else STILL, messages=how != "silence")
    seat.rig.gate.enable(seat.rig.now_ns)
    kind, why = seat.pilot.events[-1]
    assert kind == "home_ended" and why and seat.run(STILL) == STILL
