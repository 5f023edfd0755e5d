"""Seeded property tests of the motion gate, and proof that they notice the loss of any one check."""

import math
import random
from collections import Counter

import pytest

from recorder import pose
from recorder.motion.gates import arm, gate
from recorder.motion.gates import pose as pose_gate
from recorder.schema.limits import Limits
from tests.motion.mutants import mutated, together

MODULES = (gate, arm, pose_gate)
REAL = together(MODULES)
PERIOD_S, MS, EPSILON = 0.008, 10**6, 1e-7
LOW, HIGH = (-0.1, -0.1, 0.0), (0.1, 0.1, 0.2)
STILL = (0.0,) * 6


class Rig:
    """A gate, with an arm that closes `follow` of its lag each tick."""

    def __init__(self, module, start=(0, 0, 0.1, 3.1, 0, 0), enabled=True, **limits):
        self.module, self.limits = module, Limits(workspace_min_m=LOW, workspace_max_m=HIGH, **limits)
        self.gate = module.PoseGate(self.limits, PERIOD_S)
        self.pose, self.velocity, self.now_ns, self.follow, self.headroom = (
            tuple(start),
            STILL,
            10**12,
            0.3,
            1.0,
        )
        self.report()
        if enabled:
            assert self.gate.enable(self.now_ns) is None

    def report(self, **changes):
        state = {"capture_ns": self.now_ns, "pose": self.pose, "pose_vel": self.velocity, "wrench": STILL}
        self.gate.observe(self.module.Measured(**{**state, "headroom": self.headroom, **changes}))
        self.gate.daemon_ns = self.now_ns

    def move_towards(self, target):
        old, self.pose = self.pose, pose.interpolate_pose(self.pose, target or self.pose, self.follow)
        self.velocity = [v / PERIOD_S for v in displacement(old, self.pose)]

    def run(self, twist, seconds):
        for _ in range(round(seconds / PERIOD_S)):
            self.now_ns += 8 * MS
            self.report()
            self.move_towards(self.gate.step(self.now_ns, twist))
        return self.gate.target


def displacement(a, b):
    return [*(q - p for p, q in zip(a[:3], b[:3], strict=True)), *pose.turn_between(a[3:], b[3:])]


def outside(position):
    return [max(low - p, p - high, 0) for low, p, high in zip(LOW, position, HIGH, strict=False)]


def any_twist(rng):
    size = rng.choice([0, 0.05, 0.3, 0.3, 5, 1e30])
    return [rng.gauss(0, 1) * size * (rng.random() < 0.7) for _ in range(6)]


def inject_hazard(rig, rng, twist):
    kind = rng.choice(["force", "torque", "stop", "state", "command", "short", "stale", "future", "daemon"])
    if kind == "command":
        twist = list(twist)
        twist[rng.randrange(6)] = rng.choice([math.nan, math.inf, -math.inf])
    elif kind == "short":
        twist = twist[:5]
    elif kind == "daemon":
        rig.gate.daemon_ns -= 501 * MS
    else:
        rig.gate.measured = None
        rig.report(
            **{
                "force": {"wrench": (60, -60, 60, 0, 0, 0)},
                "torque": {"wrench": (0, 0, 0, 0, 11, 11)},
                "stop": {"stop": "protective stop"},
                "state": {"wrench": (math.nan, 0, 0, 0, 0, 0)},
                "stale": {"capture_ns": rig.now_ns - 101 * MS},
                "future": {"capture_ns": rig.now_ns + 101 * MS},
            }[kind]
        )
    return twist


def drive(module, seed, seen):
    """Arbitrary commands, states and timings. Every output is judged against the limits alone."""
    rng = random.Random(seed)
    limits = {
        "max_speed_m_s": rng.choice([0.05, 0.25, 1.0]),
        "max_accel_m_s2": rng.choice([0.5, 2.0, 10.0]),
        "max_lead_m": rng.choice([0.01, 0.05, 0.2]),
        "max_lead_rad": rng.choice([0.1, 0.3, 1.0]),
    }
    reach = rng.choice([0.09, 0.09, 0.2])
    start = (
        rng.uniform(-reach, reach),
        rng.uniform(-reach, reach),
        0.1,
        *(rng.uniform(-2, 2) for _ in range(3)),
    )
    rig = Rig(module, start, enabled=False, **limits)
    gate, limits, twist, last, latest_ns, latched = rig.gate, rig.limits, STILL, None, rig.now_ns, False
    for _ in range(1200):
        if rng.random() < 0.03:
            twist, rig.follow = any_twist(rng), rng.choice([0, 0.02, 0.3, 1, 1])
            rig.headroom = rng.choice([1, 1, 1, 0.4, -1])
        if rng.random() < 0.002:  # shoved
            rig.pose = tuple(p + rng.choice([0, 0, 0.3]) * (i in (0, 4)) for i, p in enumerate(rig.pose))
        rig.now_ns = latest_ns + rng.choice([8 * MS] * 12 + [0, MS, 90 * MS, 5000 * MS, -20 * MS])
        dt_s, latest_ns = min(max(rig.now_ns - latest_ns, 0) / 1e9, 2 * PERIOD_S), max(rig.now_ns, latest_ns)
        rig.report(capture_ns=latest_ns)
        rig.report(capture_ns=latest_ns - MS, pose=(9, 9, 9, 0, 0, 0))  # out of order
        hazard = rng.random() < 0.004
        output = gate.step(rig.now_ns, inject_hazard(rig, rng, twist) if hazard else twist)
        if hazard or last is None:
            assert output is None
            gate.measured = None
        if output is None:
            latched, last = latched or last is not None, None
            assert gate.state == ("latched" if latched else "disabled")
            rig.now_ns = latest_ns
            rig.report()
            action = rng.choice(["disable", "reset", "enable", "enable"])
            if action == "enable":
                assert (gate.enable(rig.now_ns) is not None) == latched
                last, velocity = (None if latched else rig.pose), STILL
            else:
                getattr(gate, action)()
                latched &= action != "reset"
            continue
        assert all(map(math.isfinite, output))
        assert all(
            now <= before + EPSILON for now, before in zip(outside(output), outside(last), strict=True)
        )
        lead = displacement(rig.pose, output)
        assert math.hypot(*lead[:3]) <= limits.max_lead_m + EPSILON
        assert math.hypot(*lead[3:]) <= limits.max_lead_rad + EPSILON
        moved = displacement(last, output)
        assert math.hypot(*moved[:3]) <= limits.max_speed_m_s * dt_s + 1e-12
        assert math.hypot(*moved[3:]) <= limits.max_turn_rad_s * dt_s + 1e-12
        if dt_s:
            before, velocity = velocity, [value / dt_s for value in moved]
            assert math.dist(before[:3], velocity[:3]) <= limits.max_accel_m_s2 * dt_s + EPSILON
            assert math.dist(before[3:], velocity[3:]) <= limits.max_turn_accel_rad_s2 * dt_s + EPSILON
        seen.update(["moved"] * any(moved) + gate.clamps)
        rig.move_towards(last := output)


def no_output_breaks_a_limit(module):
    seen = Counter()
    for seed in range(40):
        drive(module, seed, seen)
    assert (
        seen["moved"] > 20_000
        and min(seen[clamp] for clamp in ("speed", "joints", "workspace", "lead")) > 500
    )


def it_slides_along_a_wall(module):
    rig = Rig(module, (0.09, -0.09, 0.1, 3.1, 0, 0))
    assert rig.run((0.1, 0.1, 0, 0, 0, 0), 1.0)[:2] == pytest.approx((0.1, 0.01), abs=0.005)
    assert rig.gate.clamps == ["workspace"]


def it_slows_near_joint_limits_and_singularities_but_can_back_out(module):
    for joint_rad, singularity, share in [(0, 5, 1), (2 - 0.175, 5, 0.5), (0, 0.3, 0.3), (-2, 5, 0.1)]:
        rig = Rig(module, (-0.1, 0, 0.1, 3.1, 0, 0))
        rig.headroom, rig.follow = module.headroom([0, joint_rad], [(-2, 2)] * 2, 0.35, singularity), 1
        rig.run((9, 0, 0, 0, 0, 9), 0.3)
        assert (rig.velocity[0], rig.velocity[5]) == pytest.approx((0.25 * share, share))


def an_arm_outside_the_box_moves_only_towards_it(module):
    start = (0.15, 0, 0.1, 3.1, 0, 0)
    rig = Rig(module, start)
    assert rig.run((0.1, 0.1, 0.1, 0, 0, 0), 0.5) == start
    assert rig.run((-0.1, 0, 0, 0, 0, 0), 1.0)[0] < 0.06


def a_blocked_arm_does_not_catch_up_later(module):
    rig = Rig(module)
    start, rig.follow = rig.pose, 0
    pushed = displacement(start, rig.run((0.2, 0, 0, 0, 0, 1), 5))
    assert rig.gate.state == "enabled" and 0.04 < pushed[0] <= 0.05 and 0.25 < pushed[5] <= 0.3
    rig.run(STILL, 0.8)
    rig.follow = 0.3
    moved = displacement(start, rig.run(STILL, 1))
    assert abs(moved[0]) < 0.003 and abs(moved[5]) < 0.03


def letting_go_brakes_without_backing_up(module):
    rig = Rig(module)
    rig.follow = 0.07  # a lag of about 0.1 s
    path = [rig.run((0.15, 0, 0, 0, 0, 0), 0.4)[0], *(rig.run(STILL, PERIOD_S)[0] for _ in range(100))]
    assert path == sorted(path) and path[-1] - path[0] < 0.006 and not rig.gate.moving


def disable_stops_and_enable_starts_from_rest_at_the_measured_pose(module):
    rig = Rig(module)
    rig.run((0.2, 0, 0, 0, 0, 0), 0.2)
    rig.gate.disable()
    assert rig.gate.step(rig.now_ns, STILL) is None
    rig.report(stop="emergency stop")
    assert rig.gate.enable(rig.now_ns) == "emergency stop" and rig.gate.state == "disabled"
    rig.pose = (0.01, 0.02, 0.03, 0, 1, 0)
    rig.report()
    rig.gate.enable(rig.now_ns)
    assert rig.run(STILL, 0.1) == pytest.approx((0.01, 0.02, 0.03, 0, 1, 0))


BEHAVIOURS = [
    it_slides_along_a_wall,
    it_slows_near_joint_limits_and_singularities_but_can_back_out,
    an_arm_outside_the_box_moves_only_towards_it,
    a_blocked_arm_does_not_catch_up_later,
    letting_go_brakes_without_backing_up,
    disable_stops_and_enable_starts_from_rest_at_the_measured_pose,
    no_output_breaks_a_limit,
]


@pytest.mark.parametrize("behaviour", BEHAVIOURS, ids=lambda behaviour: behaviour.__name__)
def test_gate(behaviour):
    behaviour(REAL)


REMOVALS = {
    "stale state": ("not abs(now_ns - arm.capture_ns) <= limits.state_timeout_s * 1e9", "False"),
    "state from the future": ("abs(now_ns - arm.capture_ns)", "(now_ns - arm.capture_ns)"),
    "state order": ("measured.capture_ns >= self.measured.capture_ns", "True"),
    "robot stop": ("if arm.stop:", "if False:"),
    "finite state": ("if not math.isfinite(", "if False and math.isfinite("),
    "force": ("> limits.max_force_n", "> 1e9"),
    "torque": ("> limits.max_torque_nm", "> 1e9"),
    "daemon": ("> limits.daemon_timeout_s * 1e9", "> 1e99"),
    "finite command": (" or not math.isfinite(sum(map(abs, velocity)))", ""),
    "command length": ("len(velocity) != len(self.still) or ", ""),
    "reset before enable": (
        'if self.state == "latched":\n            return',
        "if False:\n            return",
    ),
    "refused enable": ("refusal is None and ", ""),
    "start from the measured pose": (
        "tuple(self.place_of(self.measured)), now_ns",
        "self.target or self.still, now_ns",
    ),
    "start from rest": ("reason\n        self._halt()", "reason"),
    "explicit enable": ('if self.state != "enabled" or self.measured is None', "if self.measured is None"),
    "late tick": ("self._max_dt_s)", "1e9)"),
    "early tick": ("max(now_ns - self._step_ns, 0)", "(now_ns - self._step_ns)"),
    "lead latch": ("math.hypot(*lead) > limits.max_lead_m", "False"),
    "turn lead latch": ("math.hypot(*lead_turn) > limits.max_lead_rad", "False"),
    "lead": ('"lead", wanted, most', '"lead", wanted, 1e9'),
    "turn lead": ('"lead", spin, most_turn', '"lead", spin, 1e9'),
    "giving way": ("if not any(twist):", "if False:"),
    "ordinary lag": ("* _LAG_S", "* 0"),
    "speed": ("limits.max_speed_m_s", "1e9"),
    "turn speed": ("limits.max_turn_rad_s", "1e9"),
    "slowing": ("limits.max_speed_m_s * share", "limits.max_speed_m_s"),
    "turn slowing": ("limits.max_turn_rad_s * share", "limits.max_turn_rad_s"),
    "joint limits": ("clearance_rad / margin_rad, ", ""),
    "singularity": ("min(singularity, ", "min("),
    "acceleration": ("max(spare, 0.0)", "1e9"),
    "shared acceleration": (" - math.dist(forced, self._velocity)", ""),
    "turn acceleration": ("turn_accel * dt_s", "1e9"),
    "low walls": ("-stoppable_speed(at[i] - low[i], brake, dt_s)", "-1e9"),
    "high walls": ("stoppable_speed(high[i] - at[i], brake, dt_s)", "1e9"),
    "braking for walls": ("min(max(self._velocity[i], least), most)", "self._velocity[i]"),
    "only inwards": ("any(beyond) and not beyond[i]", "False"),
}


@pytest.mark.slow
@pytest.mark.parametrize("check", REMOVALS)
def test_removing_any_one_check_fails_a_test(check, monkeypatch):
    mutant = mutated(monkeypatch, MODULES, *REMOVALS[check])
    with pytest.raises((AssertionError, ArithmeticError, IndexError, ValueError)):
        for behaviour in BEHAVIOURS:
            behaviour(mutant)
