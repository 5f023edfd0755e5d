"""At the defaults, each source of motion is sent wrong units, whole turns, huge and stuck values."""

import math
import random
from pathlib import Path

import msgspec
import numpy as np
import pytest

from recorder.model.bundled import FR3, SO101
from recorder.model.ur import UR5E
from recorder.motion.gates.gate import Measured
from recorder.motion.gates.joint import JointGate
from recorder.motion.gates.pose import PoseGate
from recorder.motion.pilot import Pilot
from recorder.motion.sources.leader import LeaderLink, LeaderMap
from recorder.motion.sources.puck import Puck, TeleopMap
from recorder.policy.joining import Course, joined
from recorder.policy.translation import Translator
from recorder.pose import compose, invert
from recorder.rig.file import load_rig
from recorder.rig.text import RigError
from recorder.schema.action_space import arm_space
from recorder.schema.arrays import Declaration, Declarations
from recorder.schema.limits import Limits
from recorder.schema.policy_contract import Contract, PartOutput
from tests.motion.test_joint_gate import MS, PERIOD_S, STARTS, TOOL, only, tool_pose
from tests.motion.words import lead, push

ARMS = [(UR5E, "pose"), (UR5E, "joint"), (FR3, "pose"), (FR3, "joint"), (SO101, "joint")]
SEEDS = range(6)
HUGE = (1e3, 1e6, 1e18, 1e300)


class Bench:
    """An arm that is always at its target, under a pilot with a puck or a leader."""

    def __init__(self, model, action, seed, *, leader=False):
        self.rng, self.model, self.now_ns = random.Random(seed), model, 10**12
        self.joint = [angle + self.rng.uniform(-0.2, 0.2) for angle in STARTS[model]]
        self.pose = tool_pose(model, self.joint)
        lows, highs = zip(*model.joint_limits_rad, strict=True)
        self.limits = Limits(
            workspace_min_m=tuple(at - 0.3 for at in self.pose[:3]),
            workspace_max_m=tuple(at + 0.3 for at in self.pose[:3]),
            joint_min_rad=lows,
            joint_max_rad=highs,
        )
        if action == "joint":
            self.space = arm_space("robot", len(self.joint), gripper=True)
            self.gate = JointGate(self.limits, PERIOD_S, model, model.joint_limits_rad)
        else:
            self.space, self.gate = arm_space("robot", gripper=True), PoseGate(self.limits, PERIOD_S)
            self.gate.use_geometry(model, model.joint_limits_rad)
        source = (
            LeaderLink("leader", LeaderMap(), self.gate) if leader else Puck("puck", TeleopMap(), self.gate)
        )
        self.pilot = Pilot(self.gate, self.space, [source])
        self.start, self.furthest = (self.joint, self.pose), (0.0, 0.0, 0.0)
        self.run(0.01)
        assert self.gate.enable(self.now_ns) is None
        self.place = list(self.gate.target)

    def run(self, seconds, *, axes=(0,) * 6, joint=None, trigger=0.0, reports=True):
        for _ in range(round(seconds / PERIOD_S)):
            now_ns = self.now_ns = self.gate.daemon_ns = self.now_ns + 8 * MS
            still = (0.0,) * len(self.joint)
            self.gate.observe(Measured(now_ns, self.pose, (0,) * 6, (), joint=self.joint, joint_vel=still))
            push(self.pilot, now_ns, axes, report_ns=now_ns * reports)
            lead(self.pilot, now_ns, joint or self.start[0], trigger)
            self.pilot.lease.hear("a", now_ns)
            if target := self.gate.step(now_ns, self.pilot.steer(now_ns)):
                is_pose = self.space.parts[0].role == "pose"
                self.joint = (
                    self.model.inverse(compose(target, invert(TOOL)), self.joint) if is_pose else target
                )
                self.pose = tool_pose(self.model, self.joint)
            turned_rad = np.abs(np.subtract(self.joint, self.start[0])).max()
            moved = math.dist(self.pose[:3], self.start[1][:3]), turned_rad, self.pilot.gripper
            self.furthest = tuple(map(max, self.furthest, moved))

    def claim(self, source="policy"):
        assert self.pilot.claim("a", source, self.now_ns, self.now_ns) is None

    def schedule(self, times_s, targets):
        times_ns = [self.now_ns + round(at_s * 1e9) for at_s in times_s]
        return self.pilot.schedule("a", self.now_ns, self.now_ns, times_ns, targets)

    def assert_still(self):
        metres, radians, gripper = self.furthest
        assert metres <= 0.005 and radians <= 0.02 and gripper == 0

    def nonsense(self):
        """By what a message must name, the target that means "stay here"."""
        rng, place = self.rng, np.array(self.place)
        at = rng.randrange(len(place))
        huge = place + only(at, rng.choice(HUGE) * rng.choice([-1, 1]), len(place))
        if self.space.parts[0].role == "pose":
            turn = place[3:] / np.linalg.norm(place[3:]) * math.tau
            wrong = {
                "millimetres": [*place[:3] * 1000, *place[3:]],
                "centimetres": [*place[:3] * 100, *place[3:]],
                "degrees": [*place[:3], *np.degrees(place[3:])],
                "a turn of a rotation is no motion": [*place[:3], *place[3:] + turn],
            }
        else:
            nearer_zero = -math.copysign(math.tau, place[at])
            wrong = {"degrees": np.degrees(place), "turn": place + only(at, nearer_zero, len(place))}
        return {said: [*map(float, each), 0.0] for said, each in (wrong | {"": huge}).items()}


every_arm = pytest.mark.parametrize(("model", "action"), ARMS, ids=lambda each: getattr(each, "model", each))


@every_arm
@pytest.mark.parametrize("source", ["policy", "replay"])
def test_a_client_with_time_to_spare(model, action, source):
    for seed in SEEDS:
        bench = Bench(model, action, seed)
        bench.claim(source)
        for said, target in bench.nonsense().items():
            if refusal := bench.schedule([9.9], [target]):
                assert said in refusal.what and said in bench.pilot.lease.rehearse("a", [target]).what
            bench.run(0.3)
        bench.assert_still()


@every_arm
@pytest.mark.parametrize("has_export", [False, True])
def test_a_served_policy_whose_far_targets_are_approached(model, action, has_export):
    for seed in SEEDS:
        bench = Bench(model, action, seed)
        bench.claim()
        translator, spaces = translator_of(bench, has_export), bench.space
        for said, target in (bench.nonsense() | {"percent": [*bench.place, 20.0]}).items():
            try:
                rows, _ = translator.actions(np.tile(target, (16, 1)), seen_by(bench))
            except ValueError as error:
                assert said in str(error)
                continue
            old, new = Course(spaces, [0], [[*bench.place, 0]]), Course(spaces, np.arange(1, 17) / 30, rows)
            course, _ = joined(old, new, 0, {"robot": bench.limits})
            assert bench.schedule(course.times_s[1:], course.rows[1:]) is None
            bench.run(0.6)
        bench.assert_still()


def seen_by(bench):
    return {"joint": np.array([bench.joint]), "pose": np.array([bench.pose])}


def translator_of(bench, has_export, spread=0.1):
    shown = bench.place[:3] if bench.space.parts[0].role == "pose" else bench.place
    ranges = tuple((at - spread / 2, at + spread / 2) for at in shown) if has_export else ()
    arm, gripper = bench.space.parts
    parts = (PartOutput(arm, ranges=ranges), PartOutput(gripper))
    contract = Contract(rate_hz=30, observed={}, inputs={}, parts=parts)
    declared = Declarations(
        {
            "joint": Declaration("joint", (len(bench.joint),), "float64", "joints", device="robot"),
            "pose": Declaration("pose", (6,), "float64", "pose", device="robot"),
        }
    )
    return Translator(contract, declared, bench.space, {}, {"robot": bench.limits})


@every_arm
def test_a_barely_trained_policy_runs_and_one_that_gives_changes_for_places_does_not(model, action):
    bench = Bench(model, action, 0)
    translator, noise = translator_of(bench, True), np.random.default_rng(0).normal(size=(1000, 8))
    rows = [*bench.place, 0.5] + noise[:, : bench.space.width] * [*[0.05] * len(bench.place), 0.5]
    if action == "pose":
        rows[:, 3:6] = noise[:, :3]  # a network's 6D output starts as any rotation at all
    assert len(translator.actions(rows, seen_by(bench))[0]) == 1000
    if model is not SO101:  # which stands near zero
        with pytest.raises(ValueError, match=r"changes|far outside"):
            translator.actions(np.zeros((4, bench.space.width)), seen_by(bench))


@every_arm
def test_a_leader(model, action):
    for seed in SEEDS:
        for fault in range(6):
            bench = Bench(model, action, seed, leader=True)
            assert bench.pilot.take_hold(bench.now_ns) is None
            bench.run(0.05)
            assert bench.pilot.clutched.hold == "tracking"
            rng, joint = bench.rng, np.array(bench.joint)
            one = np.array(only(rng.randrange(len(joint)), rng.choice([-1, 1]), len(joint)))
            readings = (
                np.degrees(joint),
                joint + one * math.tau * rng.randint(1, 3),
                np.where(one, one * rng.choice(HUGE), joint),
                joint + one * rng.uniform(0.04, 0.3),  # stuck so near that it could be taken for a gap
                joint + one * rng.uniform(0.3, 50),
                joint * 0,
            )
            bench.run(0.5, joint=readings[fault].tolist())
            bench.assert_still()


@every_arm
def test_a_trigger(model, action):
    bench = Bench(model, action, 0, leader=True)
    assert bench.pilot.take_hold(bench.now_ns) is None
    for trigger, samples in ((1.0, 1), (1.0, 2), (0.3, 3), (1.0, 6), (100.0, 20), (1e18, 20)):
        bench.run(0.1)
        bench.run(samples * PERIOD_S, trigger=trigger)
    bench.assert_still()
    bench.run(0.1)
    bench.run(0.08, trigger=1.0)
    assert bench.pilot.gripper == 1, "a squeeze that lasts is meant"


@every_arm
def test_a_puck(model, action):
    for seed in SEEDS:
        for size, reports in ((350, True), (32767, True), (1e18, True), (1, False)):
            bench = Bench(model, action, seed)
            bench.run(0.05)
            bench.run(
                0.3, axes=only(bench.rng.randrange(6), size * bench.rng.choice([-1, 1])), reports=reports
            )
            bench.assert_still()


@pytest.mark.parametrize("seed", SEEDS)
def test_homing_never_unwinds_a_joint_and_names_the_same_place_on_its_turn(seed):
    bench = Bench(UR5E, "joint", seed)
    home = bench.nonsense()["turn"][:6]
    refusal = bench.pilot.go_home(bench.now_ns, home)
    bench.run(0.5)
    bench.assert_still()
    assert f"home_joint_rad = {[round(angle, 3) for angle in bench.joint]}" in refusal


def test_a_joint_with_less_than_a_turn_of_range_may_cross_all_of_it():
    bench = Bench(FR3, "joint", 0)
    assert bench.pilot.go_home(bench.now_ns, [*bench.joint[:6], -2.9]) is None
    bench.run(0.5)
    assert bench.furthest[1] > 0.1


def rig_with(tmp_path, arm="", safety="", more=""):
    text = f'[devices.robot]\ndriver = "sim-arm"\n{arm}\n[devices.robot.safety]\n{safety}\n{more}'
    (tmp_path / "rig.toml").write_text(text)
    return load_rig(tmp_path / "rig.toml", Path("data"))


JOINTS, PUCK = 'action = "joint"', '[devices.puck]\ndriver = "sim-teleop"\n'
LEADER = '[devices.leader]\ndriver = "sim-leader"\n'


@pytest.mark.parametrize(
    ("keys", "meant"),
    [
        ({"safety": "max_speed_m_s = 250"}, "max_speed_m_s = 0.25"),
        ({"safety": "max_speed_m_s = 25"}, "max_speed_m_s = 0.25"),
        ({"safety": "max_lead_m = 50"}, "max_lead_m = 0.05"),
        ({"safety": "max_lead_rad = 17"}, "max_lead_rad = 0.297"),
        ({"safety": "input_timeout_s = 80"}, "input_timeout_s = 0.08"),
        ({"safety": "input_timeout_s = 8"}, "input_timeout_s = 0.008"),
        ({"safety": "daemon_timeout_s = 10"}, "daemon_timeout_s = 0.01"),
        ({"safety": "max_turn_rad_s = 60"}, "max_turn_rad_s = 1.05"),
        ({"safety": "workspace_max_m = [400, -250, 500]"}, "workspace_max_m = [0.4, -0.25, 0.5]"),
        ({"safety": "home_pose = [0, -500, 200, 3.1, 0, 0]"}, "home_pose = [0, -0.5, 0.2, 3.1, 0, 0]"),
        ({"safety": "home_pose = [0, -0.5, 0.2, 180, 0, 0]"}, "home_pose = [0, -0.5, 0.2, 3.14, 0, 0]"),
        ({"arm": JOINTS, "safety": "home_joint_rad = [0, -90, 9, 0, 0, 0]"}, "= [0, -1.57, 0.157, 0, 0, 0]"),
        ({"arm": JOINTS, "safety": "max_program_speed_m_s = 100"}, "max_program_speed_m_s = 0.1"),
        ({"arm": "max_age_s = 250"}, "max_age_s = 0.25"),
        ({"more": PUCK + "speed_m_s = 150"}, "speed_m_s = 0.15"),
        ({"more": LEADER + "closing_rad_s = 10"}, "closing_rad_s = 0.175"),
    ],
)
def test_a_limit_in_the_wrong_unit_is_refused_with_the_likely_value(tmp_path, keys, meant):
    with pytest.raises(RigError) as refusal:
        rig_with(tmp_path, **keys)
    assert meant in str(refusal.value)


@pytest.mark.parametrize(
    ("arm", "safety"),
    [
        *((JOINTS, f"{key} = 0.1") for key in ("max_accel_m_s2", "max_turn_accel_rad_s2", "max_lead_m")),
        (JOINTS, "joint_margin_rad = 0.1"),
        (JOINTS, "max_program_speed_m_s = 1.5"),
        ("", "max_joint_accel_rad_s2 = 1"),
        ("", "max_program_speed_m_s = 0.1"),
        ("", "home_joint_rad = [0, 0, 0, 0, 0, 0]"),
        ('model = "so101"', "max_force_n = 10"),
    ],
)
def test_a_limit_that_would_have_no_effect_is_refused(tmp_path, arm, safety):
    with pytest.raises(RigError, match=f"{safety.split()[0]}: has no effect"):
        rig_with(tmp_path, arm, safety)


@pytest.mark.parametrize("source", ["policy", "replay", "home", "teleop"])
def test_in_joint_space_only_a_hand_gets_the_higher_speed(tmp_path, source):
    stated = rig_with(tmp_path, JOINTS, "home_speed_m_s = 1\nhome_turn_rad_s = 2").devices["robot"].settings
    bench = Bench(UR5E, "joint", 0, leader=True)
    box = {key: getattr(bench.limits, key) for key in ("workspace_min_m", "workspace_max_m")}
    bench.gate.limits = msgspec.structs.replace(stated.safety, **box)
    goal, speeds_m_s = (bench.joint + np.array(only(0, 0.4))).tolist(), []
    if source == "home":
        bench.pilot.go_home(bench.now_ns, goal)
    elif source == "teleop":
        bench.pilot.take_hold(bench.now_ns)
    else:
        bench.claim(source)
        assert bench.schedule(np.arange(1, 40) / 30, [[*goal[:1], *bench.joint[1:], 1.0]] * 39) is not None
        assert bench.schedule(np.arange(9, 40) / 30, [[*goal, 1.0]] * 31) is None
    for tick in range(160):
        before = bench.pose
        bench.run(PERIOD_S, joint=(bench.start[0] + np.array(only(0, min(tick * 0.01, 0.4)))).tolist())
        speeds_m_s.append(math.dist(before[:3], bench.pose[:3]) / PERIOD_S)
        assert not bench.pilot.gripper or goal[0] - bench.joint[0] < 0.16, "it must not close on the way"
    assert max(speeds_m_s) > 0.5 if source == "teleop" else max(speeds_m_s) == pytest.approx(0.25, rel=0.01)
    assert bench.joint == pytest.approx(goal, abs=0.01)
    assert bench.pilot.gripper == (source in ("policy", "replay"))
