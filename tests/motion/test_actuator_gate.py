"""Seeded property tests of an actuator's gate, and proof that they notice the loss of any one check."""

import math
import random
from collections import Counter

import numpy as np
import pytest

from recorder.motion.gates import actuator, gate
from recorder.schema.action_space import ActionSpace
from recorder.schema.limits import JointLimits, Timeouts, VelocityLimits
from recorder.schema.parts import JointsPart, VelocityPart
from tests.motion.mutants import mutated, together
from tests.motion.test_gate import EPSILON, MS, PERIOD_S

MODULES = (gate, actuator)
REAL = together(MODULES)
FINGERS, BASE = slice(3), slice(3, 6)
SPACE = ActionSpace(
    (
        JointsPart("robot", "fingers", ("a", "b", "c")),
        VelocityPart("robot", "base", ("turn", "ahead", "left"), ("rad/s", "m/s", "m/s")),
    )
)


class Rig:
    """A gate, with a device that closes `follow` of its lag each tick."""

    def __init__(self, module, fingers=None, base=None):
        ranges = {"joint_min_rad": (-0.5, 0, 0.1), "joint_max_rad": (1, 0.3, 2)}
        self.module, self.fingers = module, JointLimits(**ranges | (fingers or {}))
        self.base = VelocityLimits(**base or {})
        self.gate = module.ActuatorGate(
            Timeouts(), PERIOD_S, SPACE, {"fingers": self.fingers, "base": self.base}
        )
        self.state, self.now_ns, self.follow = np.zeros(6), 10**12, 0.3
        self.report()
        assert self.gate.enable(self.now_ns) is None

    def report(self, **changes):
        state = {
            "capture_ns": self.now_ns,
            "parts": self.state.tolist(),
            "joint": self.state[FINGERS].tolist(),
        }
        self.gate.observe(self.module.Measured(**state | changes))
        self.gate.daemon_ns = self.now_ns

    def run(self, velocity, seconds):
        for _ in range(round(seconds / PERIOD_S)):
            self.now_ns += 8 * MS
            self.report()
            if target := self.gate.step(self.now_ns, velocity() if callable(velocity) else velocity):
                self.state = self.state + (target - self.state) * self.follow
        return np.array(self.gate.target)


def drive(module, seed, seen):
    """Arbitrary commands, states and timings. Every output is judged against the limits alone."""
    rng = random.Random(seed)
    fingers = {
        "max_joint_speed_rad_s": (0.3, 1.5, 5),
        "max_joint_accel_rad_s2": (2, 10, 40),
        "max_lead_rad": (0.1, 1),
    }
    base = {"max_speed_m_s": (0.05, 1), "max_accel_m_s2": (0.5, 3), "max_turn_accel_rad_s2": (1, 8)}
    rig = Rig(
        module, *({key: rng.choice(values) for key, values in each.items()} for each in (fingers, base))
    )
    gate, fingers, base = rig.gate, rig.fingers, rig.base
    wanted, last, velocity, latest_ns = gate.still, np.zeros(6), np.zeros(3), rig.now_ns
    for _ in range(600):
        if rng.random() < 0.03:
            size = rng.choice([0, 0.1, 1, 5, 1e30])
            wanted = [rng.gauss(0, 1) * size * (rng.random() < 0.7) for _ in range(6)]
            rig.follow = np.array([*(rng.choice([0, 0.02, 0.3, 1, 1]) for _ in range(3)), 0.3, 0.3, 0.3])
        rig.now_ns = latest_ns + rng.choice([8 * MS] * 12 + [0, MS, 90 * MS, 5000 * MS, -20 * MS])
        dt_s, latest_ns = min(max(rig.now_ns - latest_ns, 0) / 1e9, 2 * PERIOD_S), max(rig.now_ns, latest_ns)
        rig.report(capture_ns=latest_ns)
        target = np.array(gate.step(rig.now_ns, wanted))
        assert gate.state == "enabled", gate.reason
        joint, change = target[FINGERS], target - last
        assert (joint >= np.minimum(fingers.joint_min_rad, last[FINGERS]) - EPSILON).all()
        assert (joint <= np.maximum(fingers.joint_max_rad, last[FINGERS]) + EPSILON).all()
        assert np.abs(joint - rig.state[FINGERS]).max() <= fingers.max_lead_rad
        assert np.abs(change[FINGERS]).max() <= fingers.max_joint_speed_rad_s * dt_s + 1e-12
        if dt_s:
            before, velocity = velocity, change[FINGERS] / dt_s
            assert np.abs(velocity - before).max() <= fingers.max_joint_accel_rad_s2 * dt_s + EPSILON
        assert math.hypot(*target[4:]) <= base.max_speed_m_s + EPSILON
        assert abs(target[3]) <= base.max_turn_rad_s + EPSILON
        assert math.hypot(*change[4:]) <= base.max_accel_m_s2 * dt_s + EPSILON
        assert abs(change[3]) <= base.max_turn_accel_rad_s2 * dt_s + EPSILON
        seen.update(["moved"] * bool(change.any()) + gate.clamps)
        rig.state, last = rig.state + (target - rig.state) * rig.follow, target


def no_output_breaks_a_limit(module):
    seen = Counter()
    for seed in range(12):
        drive(module, seed, seen)
    assert min(seen[each] for each in ("moved", "joint_speed", "joint_limit", "lead", "speed")) > 300


def every_hazard_latches_every_part_and_enable_starts_from_rest(module):
    def measuring(at, value):
        return {"parts": [value if index == at else 0.0 for index in range(6)]}

    hazards = [
        measuring(0, -0.4),
        measuring(1, math.nan),
        measuring(4, 0.6),
        measuring(3, -0.8),
        {"stop": "hot"},
    ]
    for changes in hazards:
        rig = Rig(module)
        rig.run([1, 0, 0, 0, 0.1, 0], 0.1)
        rig.report(**changes)
        assert rig.gate.step(rig.now_ns, rig.gate.still) is None and rig.gate.state == "latched"
        rig.gate.reset()
        rig.state = np.array([0.5, 0.2, 0.3, 0, 0.1, 0])
        rig.report()
        assert rig.gate.enable(rig.now_ns) is None
        assert rig.run(rig.gate.still, PERIOD_S).tolist() == [0.5, 0.2, 0.3, 0, 0, 0]


def a_base_that_rolls_fast_is_not_enabled(module):
    rig = Rig(module)
    rig.gate.disable()
    rig.state[4] = 1.0
    rig.report()
    assert "max_speed_m_s" in (rig.gate.enable(rig.now_ns) or "")


def a_velocity_keeps_its_arc_and_falls_to_zero(module):
    rig = Rig(module)
    assert rig.run(rig.gate.from_twist((0.5, 0, 9, 9, 9, 0.5)), 1)[BASE] == pytest.approx((0.25, 0.25, 0))
    assert rig.run(rig.gate.still, 0.2)[BASE] == pytest.approx((0.15, 0.15, 0))
    assert not rig.run(rig.gate.still, 0.32).any() and not rig.gate.moving


def a_blocked_finger_goes_on_pressing_and_holds_no_other_back(module):
    rig, goal = Rig(module), [0.9, 0.2, 1.5]
    rig.follow = np.array([0, 0.3, 0.3, 0, 0, 0])
    path = [rig.run(lambda: rig.gate.towards_joints(goal, rig.gate.measured), PERIOD_S) for _ in range(200)]
    assert path[-1][FINGERS] == pytest.approx([0.24, 0.2, 1.5], abs=1e-3) and rig.gate.clamps == ["lead"]
    assert (np.max(path, axis=0)[FINGERS] <= np.add(goal, 1e-9)).all()
    assert rig.run(rig.gate.still, 1)[0] == pytest.approx(0.24, abs=1e-3)
    for _ in range(100):  # what it holds pushes it back
        rig.state[0] -= 0.003
        rig.run(rig.gate.still, PERIOD_S)
    assert rig.gate.state == "enabled"


BEHAVIOURS = [
    every_hazard_latches_every_part_and_enable_starts_from_rest,
    a_base_that_rolls_fast_is_not_enabled,
    a_velocity_keeps_its_arc_and_falls_to_zero,
    a_blocked_finger_goes_on_pressing_and_holds_no_other_back,
    no_output_breaks_a_limit,
]


@pytest.mark.parametrize("behaviour", BEHAVIOURS, ids=lambda behaviour: behaviour.__name__)
def test_actuator_gate(behaviour):
    behaviour(REAL)


REMOVALS = {
    "finite parts": ("arm.holding, arm.parts", "arm.holding"),
    "joint speed": ("_within(led, -top, top)", "led"),
    "joint acceleration": ("_within(aim, rate - accel * dt_s, rate + accel * dt_s)", "aim"),
    "low limits": ("-stoppable_speed(at - low, brake, dt_s)", "-9"),
    "high limits": ("stoppable_speed(high - at, brake, dt_s)", "9"),
    "the lead": ("stoppable_speed(room - lead, brake, dt_s)", "9"),
    "the lead backwards": ("stoppable_speed(room + lead, brake, dt_s)", "9"),
    "giving way": ("* _GIVE_WAY_PER_S", "* 0"),
    "lead latch": ("> self.limits.max_lead_rad", "> 9"),
    "no overshoot": ("max_joint_accel_rad_s2 * BRAKE_SHARE", "max_joint_accel_rad_s2 * 99"),
    "start from rest": ("            gate.halt()", "            pass"),
    "start from zero": ("self._space.places.held(arm.parts)", "arm.parts"),
    "speed": ("m_s / limits.max_speed_m_s", "0"),
    "turn": ("rad_s / limits.max_turn_rad_s", "0"),
    "acceleration": ("m_s / limits.max_accel_m_s2", "0"),
    "turn acceleration": ("rad_s / limits.max_turn_accel_rad_s2", "0"),
    "running away": ("limits.max_speed_m_s + _RUNAWAY", "9"),
    "spinning away": ("limits.max_turn_rad_s + _RUNAWAY", "9"),
    "enabling on the run": ("return self._fault(self.place_of(arm), arm)", "return None"),
}


@pytest.mark.parametrize("check", REMOVALS)
def test_removing_any_one_check_fails_a_test(check, monkeypatch):
    mutant = mutated(monkeypatch, MODULES, *REMOVALS[check])
    with pytest.raises(AssertionError):
        for behaviour in BEHAVIOURS:
            behaviour(mutant)
