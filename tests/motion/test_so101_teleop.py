"""Quick handwork on an SO-101 passes the gate unclamped, with the rigs that a new user starts from."""

import math
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from recorder.model.bundled import SO101
from recorder.motion.gates.clearance import Clearance
from recorder.motion.gates.gate import Measured
from recorder.motion.gates.joint import JointGate
from recorder.motion.pilot import Pilot
from recorder.motion.sources.leader import LeaderLink, LeaderMap
from recorder.rig.file import load_rig
from recorder.schema.action_space import arm_space
from recorder.schema.world import ORIGIN
from recorder.setup.new_rig import compose
from recorder_drivers.servos import port
from recorder_drivers.servos.bus import RAD_A_TICK
from recorder_drivers.servos.so101_follower import SO101Follower
from tests.drivers.support import needs
from tests.motion.words import lead
from tools.emulators.bench import Bench

PERIOD_S, RATE_HZ = 0.005, 30
FOLDED = (-0.14, -1.80, 1.70, 1.64, -1.65)  # a leader at rest, a little past two of its follower's stops
WORK = ((-0.7, -0.6, 0.05, 0.55, -2.2), (0.3, 0.2, 0.8, 1.2, -1.3))
LAG_S, SERVO_RAD_S = 0.1, 4.6


def replay(limits, description, leader_joints, rate_hz):
    """Counts the ticks by clamp, and gives the furthest that the target's tip was from the leader's."""
    times_s = np.arange(-2, len(leader_joints) / rate_hz, PERIOD_S)  # the gap is closed before 0
    path = np.transpose(
        [np.interp(times_s, np.arange(len(each)) / rate_hz, each) for each in np.transpose(leader_joints)]
    )
    path = np.round(path / RAD_A_TICK) * RAD_A_TICK
    ranges_rad = description.joint_limits_rad
    gate = JointGate(limits, PERIOD_S, SO101, ranges_rad, sag_rad=SO101Follower.sag_rad)
    gate.use_robot(description.robot)
    gate.clearance = Clearance(limits, PERIOD_S, ORIGIN, {}, {})
    pilot = Pilot(gate, arm_space("robot", 5), [LeaderLink("leader", LeaderMap(), gate)])
    stops = np.transpose(ranges_rad) + np.array([[0.05], [-0.05]])
    joint, speeds, counts, trail_m = np.clip(path[0], *stops), np.zeros(5), Counter(), 0.0
    for tick, (time_s, hand) in enumerate(zip(times_s, path.tolist(), strict=True)):
        now_ns = gate.daemon_ns = 10**12 + round(tick * PERIOD_S * 1e9)
        state = {"pose": SO101.forward(joint), "pose_vel": (0,) * 6, "wrench": ()}
        gate.observe(Measured(capture_ns=now_ns, joint=joint.tolist(), joint_vel=speeds.tolist(), **state))
        lead(pilot, now_ns, hand)
        if not tick:
            assert gate.enable(now_ns) is None and pilot.take_hold(now_ns) is None
        target = gate.step(now_ns, pilot.steer(now_ns))
        assert target, gate.reason
        speeds = np.clip((target - joint) / LAG_S, -SERVO_RAD_S, SERVO_RAD_S)
        joint = joint + speeds * PERIOD_S
        if time_s >= 0:
            counts.update(["ticks", *pilot.clamps, *["any"] * bool(pilot.clamps)])
            trail_m = max(trail_m, math.dist(SO101.forward(target)[:3], SO101.forward(hand)[:3]))
    return counts, trail_m


def handwork(seed):
    """From rest through three reaches and back, each a smooth stroke. The first reach is a snatch."""
    rng, poses = np.random.default_rng(seed), [FOLDED]
    while len(poses) < 4:
        if SO101.forward(pose := rng.uniform(*WORK))[2] > 0.01:
            poses.append(pose)
    path = [FOLDED] * 2 * RATE_HZ
    for end, seconds in zip([*poses[1:], FOLDED], (1.1, 0.45, 0.6, 1.1), strict=True):
        share = np.linspace(0, 1, round(seconds * RATE_HZ))[:, None]
        path += [*path[-1] + np.subtract(end, path[-1]) * share**3 * (10 - 15 * share + 6 * share**2)]
        path += [end] * 8
    return np.array(path + [FOLDED] * 2 * RATE_HZ)


@pytest.fixture(params=["example", pytest.param("init", marks=needs("scservo_sdk"))])
def robot(request, tmp_path, monkeypatch):
    if request.param == "example":
        return load_rig(Path(__file__).parents[2] / "config/so101-pair.toml").devices["robot"]
    with Bench() as bench:
        monkeypatch.setattr(port, "BY_ID", Path(bench.so101([0] * 5).port).parent)
        arms = [("so101", found) for found in SO101Follower.discover(None)]
    (tmp_path / "rig.toml").write_text(compose([], arms, [], None))
    return load_rig(tmp_path / "rig.toml").devices["robot"]


def test_it_leaves_the_fold_that_it_rests_in_and_returns_there():
    robot = load_rig(Path(__file__).parents[2] / "config/so101-pair.toml").devices["robot"]
    counts, _ = replay(robot.settings.safety, robot.description, handwork(0)[50:-40], RATE_HZ)
    assert counts["collision"] < 0.02 * counts["ticks"], counts


@pytest.mark.slow
def test_quick_handwork_that_rests_under_the_base_is_clamped_on_under_5_percent_of_ticks(robot):
    paths = [handwork(seed) for seed in range(4)]
    tips = np.array([[SO101.forward(joint)[:3] for joint in path] for path in paths])
    speeds_m_s = np.linalg.norm(np.diff(tips, axis=1), axis=2) * RATE_HZ
    # As in a public recording of a real pair, or harder.
    assert tips[0, 0, 2] <= -0.022 and (tips[..., 2] < 0).mean() >= 0.5
    assert (speeds_m_s > 0.25).mean() >= 0.12 and speeds_m_s.max() >= 0.9
    counts = Counter()
    for path in paths:
        counts += replay(robot.settings.safety, robot.description, path, RATE_HZ)[0]
    assert counts["any"] < 0.05 * counts["ticks"], counts
