"""The gate's joint checks, against arms whose kinematics and calibration errors are not the gate's own."""

import math
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from recorder.model.ur import measure_lengths_m, model_with
from recorder.motion.gates.gate import Measured
from recorder.motion.gates.guard import JointGuard
from recorder.motion.gates.pose import PoseGate
from recorder.motion.pilot import Pilot
from recorder.pose import compose, invert, turn_between
from recorder.rig.file import load_rig
from recorder.schema.action_space import arm_space
from recorder.schema.limits import Limits
from tests.drivers.support import needs
from tools.emulators.ur_arm import CB3_MODELS, ELBOW_UP, MODELS, Mechanics

pytestmark = needs("ur_analytic_ik")
STILL, DOWN = (0.0,) * 6, (0, math.pi, 0)


class Cell:
    """A gate that steers an emulated arm in simulated time. Every step is judged by the arm's own joints."""

    def __init__(
        self, model="ur5e", joint=ELBOW_UP, *, pose=None, tool=STILL, rate_hz=125, knows=True, **limits
    ):
        self.arm, self.tool, self.period_s = Mechanics(model, joint), tool, 1 / rate_hz
        if pose:
            self.arm.place(self.arm.solve(compose(pose, invert(tool))))
        self.limits = Limits(**{"workspace_min_m": (-9, -9, -9), "workspace_max_m": (9, 9, 9)} | limits)
        self.gate, self.now_ns, self.lag_s = PoseGate(self.limits, self.period_s), 10**12, 0.1
        self.pose, self.velocity, self.clamps = compose(self.arm.flange, tool), STILL, Counter()
        self.kinematics = model_with(measure_lengths_m(self.arm.forward), cb3=model in CB3_MODELS)
        if knows:
            self.gate.joints = JointGuard(self.kinematics, self.kinematics.joint_limits_rad, self.limits)
        self.report()
        self.refusal = self.gate.enable(self.now_ns)

    def report(self):
        self.gate.observe(
            Measured(self.now_ns, self.pose, self.velocity, STILL, joint=self.arm.joint.tolist())
        )
        self.gate.daemon_ns = self.now_ns

    def run(self, twist, seconds):
        arm = self.arm
        for _ in range(round(seconds / self.period_s)):
            self.now_ns += round(self.period_s * 1e9)
            self.gate.daemon_ns = self.now_ns
            target = self.gate.step(self.now_ns, twist(self.now_ns) if callable(twist) else twist)
            self.report()  # after the step, so that the gate's view is a period old, as on a real link
            assert target is not None, self.gate.reason
            before, arm.target = arm.target, arm.solve(compose(target, invert(self.tool)))
            assert arm.target is not None, "the controller's script would end on an unreachable pose"
            if before is not None:
                assert np.abs(arm.target - before).max() <= self.limits.max_joint_speed_rad_s * self.period_s
            assert arm.advance(self.period_s, self.lag_s) is None, "a protective stop"
            old, self.pose = self.pose, compose(arm.flange, self.tool)
            moved = (*np.subtract(self.pose[:3], old[:3]).tolist(), *turn_between(old[3:], self.pose[3:]))
            self.velocity = [value / self.period_s for value in moved]
            self.clamps.update(self.gate.clamps)

    def angles(self):
        """To each singularity, and to the nearest joint limit."""
        to_limit = (self.arm.limit_rad - np.abs(self.arm.joint)).min()
        return self.kinematics.singularities(self.arm.joint) | {"limit": to_limit}

    def twist_for(self, joint_velocity):
        here, there = (
            compose(self.arm.forward(self.arm.joint + joint_velocity * t), self.tool) for t in (0, 1e-6)
        )
        return [
            v / 1e-6 for v in (*np.subtract(there[:3], here[:3]).tolist(), *turn_between(here[3:], there[3:]))
        ]

    def way_out(self, _):
        """What a good operator would do: turn the joints away from whatever is near."""

        def angles(joint):
            return np.array(
                [*self.kinematics.singularities(joint).values(), *(self.arm.limit_rad - np.abs(joint))]
            )

        here = angles(self.arm.joint)
        lacking = 0.5 - here
        near = lacking > 0
        slopes = [angles(self.arm.joint + step)[near] - here[near] for step in np.eye(6) * 1e-6]
        direction = np.linalg.pinv(np.transpose(slopes)) @ lacking[near]
        twist = self.twist_for(direction / (np.abs(direction).max() or 1))
        return [v / max(math.hypot(*twist[:3]) / 0.15, math.hypot(*twist[3:]) / 0.6, 1) for v in twist]


def any_cell(model, rng):
    """Often close to a singularity or a joint limit, or already inside the margin that the gate keeps."""
    joint = [rng.uniform(-6.2, 6.2) for _ in range(6)]
    joint[2] = rng.uniform(-2.8, 2.8)
    near = rng.choice([-1, 1]) * rng.choice([0.01, 0.03, 0.15, 0.3])
    place = rng.choice(["anywhere", "wrist", "elbow", "shoulder", "limit"])
    if place == "wrist":
        joint[4] = rng.choice([0, math.pi, -math.pi]) + near
    elif place == "elbow":
        joint[2] = near
    elif place == "shoulder":
        joint[1:4] = -math.pi / 2 - joint[2] / 4, joint[2] / 2, math.pi / 2 - joint[2] / 4
    elif place == "limit":
        joint[rng.choice([0, 1, 3, 4, 5])] = math.copysign(math.tau, near) - near
    tool = (rng.uniform(-0.05, 0.05), 0, rng.uniform(0, 0.3), 0, rng.uniform(-1, 1), 0)
    return Cell(model, joint, tool=tool, max_joint_speed_rad_s=rng.choice([1.5, 1.5, 0.5]))


def explore(model, seeds):
    clamps = Counter()
    for seed in seeds:
        rng = random.Random(f"{model} {seed}")
        cell = any_cell(model, rng)
        start, cell.lag_s = cell.angles(), rng.choice([0.1, 0.1, 0.03, 0.2])
        if cell.refusal:
            nearest, second, *_ = sorted(angle for name, angle in start.items() if name != "limit")
            assert nearest < 0.008 or start["reach"] < 0.025 or (nearest < 0.14 and second < 0.3)
            continue
        for _ in range(3):
            size = rng.choice([0.3, 1, 1e6])
            twist = [rng.gauss(0, scale) * size * (rng.random() < 0.7) for scale in (0.25,) * 3 + (1,) * 3]
            cell.run(twist, rng.uniform(0.1, 1.5))
            for name, angle in cell.angles().items():
                assert angle > min(start[name] - 0.004, 0.02 if name == "limit" else 0.09), (seed, name)
        clamps += cell.clamps
        travel_rad = 0.0
        for _ in range(100):
            if min(cell.angles().values()) > 0.3:
                clamps["backed out"] += 1
                break
            before = cell.arm.joint
            cell.run(cell.way_out, 0.1)
            travel_rad = travel_rad * 0.9 + np.abs(cell.arm.joint - before).max()
        else:  # An arm folded into its own base can defeat this simple operator, but the gate must obey.
            assert travel_rad > 0.02, f"seed {seed} is trapped at {cell.angles()}"
    return clamps


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_no_twist_from_any_pose_breaks_a_joint_limit_or_traps_the_operator(model):
    clamps = explore(model, range(12))
    assert clamps["backed out"] >= 6  # of 12, some of which are refused at the start
    assert clamps["joint_speed"] and clamps["singularity"] + clamps["reach"] + clamps["joint_limit"]


def tilt_past_the_wrist(model, miss_deg, rate_hz, knows=True):
    """Tilt the tool at 0.6 rad/s along a path that passes this far from wrist 2 = 0."""
    cell = Cell(
        model,
        (math.pi / 2, -1.5, 2.0, -0.5 + math.radians(miss_deg) / 0.5, 0.5, 0),
        rate_hz=rate_hz,
        knows=knows,
    )
    cell.run((0, 0, 0, 0, 0, 0.6), 2.2)
    return cell


def push_along_the_top_edge(model, rate_hz, knows=True):
    scale = Mechanics(model).forward(np.zeros(6))[0] / -0.8172  # its reach, as a share of a UR5e's
    cell = Cell(model, pose=(0.4 * scale, -0.5 * scale, 0.5 * scale, *DOWN), rate_hz=rate_hz, knows=knows)
    cell.run((0, -0.25, 0, 0, 0, 0), 3.5)
    return cell


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_the_two_motions_that_a_blind_gate_turns_into_a_stop(model):
    rate_hz = 500 if model == "ur5e" else 125
    for miss_deg in (0.5, 2):
        cell = tilt_past_the_wrist(model, miss_deg, rate_hz)
        assert str(cell.gate.joints.obstacle) == "wrist 2 is near a singularity"
        assert cell.angles()["wrist 2"] == pytest.approx(0.2, abs=0.01) and abs(cell.arm.joint[5]) < 0.2
        with pytest.raises(AssertionError):
            tilt_past_the_wrist(model, miss_deg, rate_hz, knows=False)
    cell = push_along_the_top_edge(model, rate_hz)
    assert str(cell.gate.joints.obstacle) == "the arm is at the edge of its reach"
    cell.run((0, 0.25, 0, 0, 0, 0), 0.5)
    assert cell.gate.joints.obstacle is None and cell.velocity[1] > 0.1
    with pytest.raises(AssertionError):
        push_along_the_top_edge(model, rate_hz, knows=False)


@pytest.mark.parametrize("rate_hz", [125, 500])
def test_away_from_those_places_the_arm_reaches_full_speed_with_no_clamp(rate_hz):
    cell = Cell(pose=(-0.2, -0.5, 0.25, *DOWN), rate_hz=rate_hz)
    cell.run((0.25, 0, 0, 0, 0, 0), 1.0)
    assert cell.velocity[0] == pytest.approx(0.25, abs=0.001)
    cell.run((0, 0, 0, 0, 0, 1), 1.0)
    assert cell.velocity[5] == pytest.approx(1, abs=0.005) and not cell.clamps


@pytest.mark.parametrize(("model", "rating_deg_s"), [("ur5e", 180), ("ur10e", 120), ("ur20", 120)])
def test_no_limit_in_the_rig_takes_a_joint_past_its_rating(model, rating_deg_s):
    keys = ("max_joint_speed_rad_s", "max_speed_m_s", "max_turn_rad_s", "max_lead_m", "max_lead_rad")
    cell = Cell(
        model, max_accel_m_s2=40, max_turn_accel_rad_s2=80, **dict(zip(keys, (7, 4, 7, 0.5, 1), strict=True))
    )
    cell.lag_s, base = 0.03, []
    for _ in range(60):
        cell.run(cell.twist_for(np.array([4, 0, 0, 0, 0, 0])), cell.period_s)
        base.append(cell.arm.target[0])
    assert 0.8 < np.diff(base).max() / cell.period_s / math.radians(rating_deg_s) < 1


def test_a_blocked_arm_is_not_left_a_joint_lead_that_it_would_close_too_fast():
    cell = Cell(joint=(1.3, -1.5, 0.5, -0.5, -1.57, 0))
    cell.arm.blocked = True
    cell.run(cell.twist_for(np.array([0, -0.5, 1, -0.5, 0, 0])), 2)
    cell.arm.blocked = False
    cell.run(STILL, 0.5)  # which fails on a protective stop
    assert cell.clamps["lead"]


def test_only_a_ur3_turns_its_last_joint_without_end():
    for model, turned in (("ur3e", True), ("ur5e", False)):
        cell = Cell(model, (1.3, -1.5, 2.0, -2.07, -1.57, 5.8))
        cell.run((0, 0, 0, 0, 0, -1), 2)
        assert (cell.arm.joint[5] > 7.5) == turned
        assert str(cell.gate.joints.obstacle) == ("None" if turned else "wrist 3 is near its limit")


def test_homing_and_a_policy_stop_short_too_and_say_why():
    beyond = (0.4, -0.8, 0.5, *DOWN)
    cell = Cell(pose=(0.4, -0.6, 0.5, *DOWN), client_timeout_s=9)
    pilot = Pilot(cell.gate, arm_space("robot"))
    pilot.go_home(cell.now_ns, beyond)
    cell.run(pilot.steer, 3)
    assert (
        "edge of its reach" in dict(pilot.events)["home_ended"] and "reach" in dict(pilot.events)["limited"]
    )
    pilot.go_home(cell.now_ns, (0.4, -0.6, 0.5, *DOWN))
    cell.run(pilot.steer, 3)
    assert pilot.events[-1] == ("home_ended", "")
    assert pilot.claim("a", "policy", cell.now_ns, cell.now_ns) is None
    assert "reach" in pilot.lease.rehearse("a", [(0.4, -0.65, 0.5, *DOWN), beyond]).what
    assert pilot.schedule("a", cell.now_ns, cell.now_ns, [cell.now_ns + 10**9], [beyond]) is None
    cell.run(pilot.steer, 2)
    assert pilot.events[-1][0] == "limited"


@pytest.mark.parametrize("tool_m", [0, 0.2])
def test_a_ur5e_reaches_every_corner_of_the_example_rigs_box(tool_m):
    limits = load_rig(Path(__file__).parents[2] / "config/ur-realsense.toml").devices["robot"].settings.safety
    low, high = np.array(limits.workspace_min_m), np.array(limits.workspace_max_m)
    for signs in np.ndindex(2, 2, 2):
        box = {"workspace_min_m": limits.workspace_min_m, "workspace_max_m": limits.workspace_max_m}
        cell = Cell(pose=(*(low + high) / 2, *DOWN), tool=(0, 0, tool_m, 0, 0, 0), **box)
        cell.run((*(0.14 if sign else -0.14 for sign in signs), 0, 0, 0), 3.5)
        assert cell.pose[:3] == pytest.approx(np.where(signs, high, low), abs=0.001)
        assert set(cell.clamps) == {"workspace"}


@pytest.mark.parametrize("seed", range(3))
def test_easy_legs_change_no_target_and_predict_the_joints_as_well(seed):
    """Beside a guard that solves every step, on a way that also meets the limits."""
    quick, exact, draw = Cell(rate_hz=500), Cell(rate_hz=500), np.random.default_rng(seed)
    exact.gate.joints._new_leg = lambda *_: None
    carried = 0
    for _ in range(3):
        twist = tuple((draw.uniform(-1, 1, 6) * [0.25, 0.25, 0.25, 1, 1, 1] * draw.choice([0.4, 1])).tolist())
        for _ in range(350):
            quick.run(twist, 0.002)
            exact.run(twist, 0.002)
            ours, theirs = quick.gate.joints, exact.gate.joints
            assert quick.gate.target == pytest.approx(exact.gate.target, abs=1e-7)
            assert ours.joint == pytest.approx(theirs.joint, abs=2e-4)
            assert ours.velocity == pytest.approx(theirs.velocity, abs=0.02)
            carried += bool(ours._carried)
    assert carried > 100 and quick.clamps == exact.clamps
