"""Each option, seen in a zarr export."""

import pickle

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from recorder.export.make_plan import make_plan
from recorder.export.options import ExportOptions
from recorder.export.run import export_dataset
from recorder.pose.forms import convert_rotations
from recorder.schema.action_space import arm_space
from recorder.schema.episodes.idle import Rest, active_span, rests_of_parts
from recorder.store import ReplayBuffer
from recorder.store.quality import CONTROL_POLICY, CONTROL_TELEOP
from recorder.train.rl import RLEpisodes
from tests.export.samples import EPISODES, USABLE, make_dataset, picture

RESTS = rests_of_parts(arm_space("robot", gripper=True).parts)


def exported(source, out, **options):
    export_dataset(source, "zarr", out, ExportOptions(**options), quiet=True)
    return ReplayBuffer(out)


@pytest.mark.parametrize(
    ("options", "ids"),
    [
        ({}, USABLE),
        ({"all": True}, list(EPISODES)),
        ({"episodes": ("faulted", "failed")}, ["failed", "faulted"]),
        ({"outcome": "success"}, ["good-a", "good-c"]),
        ({"outcome": "failure"}, ["failed"]),
        ({"outcome": "none"}, ["good-b"]),
        ({"task": "place"}, ["good-b"]),
        ({"all": True, "outcome": "success"}, ["good-a", "excluded", "good-c"]),
    ],
)
def test_selection(source, options, ids):
    plan = make_plan(source, ExportOptions(**options))
    assert [clip.id for clip in plan.clips] == ids
    assert set(plan.left_out) == set(EPISODES) - set(ids)


def test_an_absent_camera_costs_an_episode_only_if_it_is_exported(tmp_path):
    source = make_dataset(tmp_path, {"a": dict(steps=2), "b": dict(steps=2, absent=["camera_1"])})
    assert make_plan(source).left_out == {"b": "with an absent device"}
    assert make_plan(source, ExportOptions(keys=("camera_0", "action"))).left_out == {}


def test_a_pickled_plan_reads_in_bounded_blocks(source, monkeypatch):
    monkeypatch.setattr("recorder.export.plan.BLOCK_BYTES", 5 * 48 * 64 * 3)
    plan = pickle.loads(pickle.dumps(make_plan(source)))
    blocks = list(plan.blocks(plan.clips[1], "camera_1"))
    assert [len(block) for block in blocks] == [5, 5, 5, 2]
    np.testing.assert_array_equal(np.concatenate(blocks), [picture(2, step, 1) for step in range(17)])


def test_keys_and_image_size(source, tmp_path):
    buffer = exported(source, tmp_path / "out", keys=("camera_0", "camera_1"), image_size=(32, 24))
    assert set(buffer) == {"timestamp", "camera_0", "camera_1"}
    np.testing.assert_array_equal(buffer["camera_1"][27], picture(2, 3, 1)[::2, ::2])
    np.testing.assert_allclose(buffer["camera_0"][27, -1, -1], picture(2, 3, 0)[-1, -1], atol=4)


def test_a_lower_rate_keeps_real_frames_and_the_whole_return(tmp_path):
    source = make_dataset(tmp_path / "source", {"a": dict(steps=8, rewards=range(1, 9))})
    buffer = exported(source, tmp_path / "out", rate_hz=10)
    assert buffer.rate_hz == 10
    np.testing.assert_array_equal(buffer["camera_1"][:], [picture(0, step, 1) for step in (0, 3, 6)])
    np.testing.assert_array_equal(buffer["action"][:], ReplayBuffer(source)["action"][::3])
    assert buffer["reward"][:].ravel().tolist() == [1, 2 + 3 + 4, 5 + 6 + 7 + 8]


def test_trimming_keeps_gripper_motion_and_a_late_reward(tmp_path):
    still = np.tile([0.1, 0.2, 0.3, 3.1, 0, 0, 0], (50, 1))
    moving = still.copy()
    moving[15:, 0] += 0.05
    moving[30:, 6] = 1
    episodes = {
        "a": dict(steps=50, actions=moving),
        "still": dict(steps=5, actions=still),
        "paid": dict(steps=50, actions=moving, rewards=np.arange(50) == 49),
    }
    plan = make_plan(make_dataset(tmp_path, episodes), ExportOptions(trim_idle=True))
    assert [clip.steps for clip in plan.clips] == [range(14 - 8, 31 + 8), range(14 - 8, 50)]
    assert plan.left_out == {"still": "idle throughout"}


def test_a_slow_creep_is_activity_and_jitter_is_not():
    jitter = np.random.default_rng(0).uniform(-2e-4, 2e-4, (300, 7))
    assert active_span(jitter, RESTS, 30) == slice(0, 0)
    creep = np.zeros((300, 7))
    creep[:, 2] = np.clip(np.arange(300) - 100, 0, 100) * 3e-4
    assert active_span(creep, RESTS, 30) == slice(103 - 8, 198 + 8)
    assert active_span(creep * 1e4, [Rest()] * 7, 30) == slice(100 - 8, 201 + 8)
    assert active_span(creep[:0], RESTS, 30) == slice(0, 0)


@pytest.mark.parametrize(("form", "width"), [("quat", 4), ("6d", 6)])
def test_rotations_change_form_in_poses_and_actions_only(source, tmp_path, form, width):
    buffer, before = exported(source, tmp_path / "out", rotation=form, rate_hz=15), ReplayBuffer(source)
    assert buffer["robot_eef_pose_vel"].shape[1] == 6
    assert buffer["robot_eef_pose"].shape[1] == 3 + width
    action, old = buffer["action"][:12], before["action"][:24:2]
    attrs = buffer["action"].attrs
    assert len(attrs["columns"]) == len(attrs["units"]) == 4 + width
    np.testing.assert_array_equal(action[:, [0, 1, 2, -1]], old[:, [0, 1, 2, -1]])
    values = action[:, 3:-1]
    rows = Rotation.from_quat(values).as_matrix()[:, :2] if form == "quat" else values.reshape(-1, 2, 3)
    np.testing.assert_allclose(rows, Rotation.from_rotvec(old[:, 3:6]).as_matrix()[:, :2], atol=1e-9)
    assert np.abs(np.diff(values, axis=0)).max() < 0.05


@pytest.mark.parametrize("form", ["rotvec", "quat", "6d"])
def test_a_sign_flip_at_pi_leaves_no_jump(form):
    flipping = Rotation.from_rotvec(np.outer(np.linspace(3, 3.3, 30), [0.6, 0.8, 0])).as_rotvec()
    assert np.abs(np.diff(flipping, axis=0)).max() > 4
    assert np.abs(np.diff(convert_rotations(flipping, [0], form), axis=0)).max() < 0.02


def test_each_takeover_from_a_policy_becomes_an_episode(tmp_path):
    episodes = {
        "demo": dict(steps=4),
        "dagger": dict(steps=12, control=[2, 2, 1, 1, 1, 2, 3, 0, 2, 2, 1, 1], ending="terminated"),
        "rollout": dict(steps=3, control=[2, 2, 2]),
    }
    buffer = exported(make_dataset(tmp_path / "source", episodes), tmp_path / "out", corrections=True)
    found = [(episode.id, episode.steps, episode.ending) for episode in buffer.episodes]
    assert found == [("dagger.c1", 3, "truncated"), ("dagger.c2", 2, "terminated")]
    np.testing.assert_array_equal(buffer["camera_1"][:], [picture(1, n, 1) for n in (2, 3, 4, 10, 11)])


def test_trimming_keeps_the_arms_travel_after_its_target_was_set(tmp_path):
    action, pose = np.zeros((150, 6)), np.random.default_rng(0).uniform(-1e-4, 1e-4, (150, 6))
    action[30:, 0] = 0.2
    pose[:, 0] += np.clip((np.arange(150) - 30) / 60, 0, 1) * 0.2
    ReplayBuffer.create(tmp_path / "d", rate_hz=30).add_episode({"action": action, "robot_eef_pose": pose})
    assert make_plan(tmp_path / "d", ExportOptions(trim_idle=True)).clips[0].steps == range(29 - 8, 91 + 8)


def test_only_the_correction_that_ends_an_episode_earns_its_success(tmp_path):
    control = [CONTROL_POLICY] * 3 + [CONTROL_TELEOP] * 3 + [CONTROL_POLICY] * 3 + [CONTROL_TELEOP] * 3
    source = make_dataset(tmp_path / "source", {"a": dict(steps=12, control=control, outcome="success")})
    episodes = RLEpisodes(exported(source, tmp_path / "out", corrections=True))
    assert [(e.rewards.tolist(), e.terminated) for e in episodes] == [([0, 0], False), ([0, 1], True)]
