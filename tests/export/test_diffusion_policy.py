import ast
import json
import math
import runpy
from dataclasses import replace

import av
import numpy as np
import pytest
import zarr

from recorder.export.formats.diffusion_policy import videos as diffusion_policy
from recorder.export.make_plan import make_plan
from recorder.export.options import ExportOptions
from recorder.export.run import export_dataset
from recorder.schema.errors import ExportError
from recorder.store import ReplayBuffer
from tests.export.samples import EPISODES, HEIGHT, USABLE, WIDTH, make_dataset, picture
from tests.export.trainer_samples import RIG_STEPS, make_rig_dataset

ENDS = [24, 41, 53]
NUMBERS = [list(EPISODES).index(name) for name in USABLE]


def export(source, out, **options):
    return export_dataset(source, "diffusion-policy", out, ExportOptions(**options), quiet=True)


@pytest.fixture(scope="module")
def out(source, tmp_path_factory):
    path = tmp_path_factory.mktemp("dp") / "out"
    export(source, path)
    return path


def store(out):
    return zarr.open_group(str(out / "replay_buffer.zarr"), mode="r")


def config_entry(out, name):
    lines = (out / "task/recorded.yaml").read_text().splitlines()
    return [line.partition(": ")[2] for line in lines if line.strip().startswith(f"{name}: ")][-1]


def frames_by_time(out, episode, camera):
    """As the upstream loader gives frames to steps."""
    first, second = store(out)["data/timestamp"][:2]
    with av.open(str(out / f"videos/{episode}/{camera}.mp4")) as container:
        return {
            math.floor(frame.time / (second - first) + 1e-5): frame.to_ndarray(format="rgb24")
            for frame in container.decode(video=0)
        }


def dataset(out, obs=None, action=7, **options):
    obs = obs or {"camera_1": {"shape": [3, HEIGHT, WIDTH], "type": "rgb"}, "robot_gripper": {"shape": [1]}}
    kind = runpy.run_path(str(out / "recorded_dataset.py"))["RecordedDataset"]
    return kind({"obs": obs, "action": {"shape": [action]}}, str(out), **options)


def test_rows_are_the_sources_in_a_flat_store(source, out):
    root, buffer = store(out), ReplayBuffer(source)
    assert root["meta/episode_ends"][:].tolist() == ENDS
    assert not [*root["data"].group_keys(), *root["meta"].group_keys()]
    for key in set(buffer) - {"camera_0", "camera_1"}:
        wanted = np.concatenate([buffer.get_episode(number, keys=[key])[key] for number in NUMBERS])
        assert np.array_equal(root["data"]["recorded_timestamp" if key == "timestamp" else key][:], wanted)
    assert root["data/timestamp"].dtype == np.float64
    np.testing.assert_allclose(root["data/timestamp"][:], np.arange(53) / 30, atol=1e-12)


@pytest.mark.parametrize("stride", [1, 7])
def test_the_loaders_resampling_gives_each_frame_its_own_step(source, tmp_path, stride):
    export(source, tmp_path / "out", rate_hz=30 / stride, keys=("action", "camera_1"))
    for episode, name in enumerate(USABLE):
        frames, steps = (
            frames_by_time(tmp_path / "out", episode, 1),
            range(0, EPISODES[name]["steps"], stride),
        )
        assert list(frames) == list(range(len(steps)))
        for index, step in enumerate(steps):
            np.testing.assert_allclose(
                frames[index][40, 40], picture(NUMBERS[episode], step, 1)[40, 40], atol=4
            )


def test_a_first_episode_of_one_step_still_gives_the_rate(tmp_path):
    source = make_dataset(tmp_path / "source", {"one": dict(steps=1), "more": dict(steps=4)})
    export(source, tmp_path / "out")
    assert list(frames_by_time(tmp_path / "out", 1, 0)) == [0, 1, 2, 3]
    with pytest.raises(ExportError, match="first two steps"):
        export(source, tmp_path / "single", episodes=("one",))


def test_a_gripper_selects_the_shipped_class(out):
    assert config_entry(out, "_target_") == "recorded_dataset.RecordedDataset"
    assert json.loads(config_entry(out, "action")) == {"shape": [7]}
    assert json.loads(config_entry(out, '"camera_0"')) == {"shape": [3, HEIGHT, WIDTH], "type": "rgb"}


def test_named_cameras_get_free_numbers_whichever_are_exported(tmp_path):
    source = make_rig_dataset(tmp_path / "source", {"robot": False}, ["wrist", "camera_0", "front"])
    export(source, tmp_path / "all")
    manifest = export(source, tmp_path / "one", keys=("action", "wrist"))
    cameras = json.loads(config_entry(tmp_path / "all", "source_cameras"))
    assert cameras == {"camera_0": "camera_0", "camera_1": "front", "camera_2": "wrist"}
    assert config_entry(tmp_path / "all", "_target_").endswith(".RealPushTImageDataset")
    assert "wrist is camera_2" in manifest["notes"][1]
    np.testing.assert_allclose(frames_by_time(tmp_path / "one", 0, 2)[0][40, 40], (0, 0, 0), atol=4)
    np.testing.assert_allclose(frames_by_time(tmp_path / "all", 0, 1)[0][40, 40], (0, 0, 160), atol=4)
    assert np.array_equal(store(tmp_path / "all")["data/wrist_depth"][:, 0, 0], 1000 + np.arange(RIG_STEPS))


@pytest.mark.parametrize(
    "options, message",
    [({"keys": ("camera_0",)}, "needs `action`"), ({"image_size": (33, 24)}, "even sides")],
)
def test_what_the_loader_cannot_take_is_refused(source, tmp_path, options, message):
    with pytest.raises(ExportError, match=message):
        export(source, tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_reading_back_notices_other_values(source, out):
    plan = make_plan(source)
    with pytest.raises(ExportError, match="did not read back"):
        diffusion_policy.check(replace(plan, clips=(replace(plan.clips[0], index=1),)), out)
    other = make_plan(source, ExportOptions(rotation="quat", keys=("action",)))
    with pytest.raises(ExportError, match="action differs"):
        diffusion_policy.check(other, out)


def test_the_shipped_class_is_python_3_9(out):
    tree = ast.parse((out / "recorded_dataset.py").read_text(), feature_version=(3, 9))
    assert not [n for n in ast.walk(tree) if isinstance(n, ast.ImportFrom) and "recorder" in n.module]


def test_windows_repeat_an_episodes_edges_and_skip_the_latency(out):
    data = dataset(out, horizon=4, pad_before=2, pad_after=2, n_obs_steps=2, n_latency_steps=1)
    assert len(data) == 53
    for index, seen, acted in (
        (0, [0, 0], [0, 0, 1, 2]),
        (23, [21, 22], [22, 23, 23, 23]),
        (27, [1, 2], [2, 3, 4, 5]),
    ):
        sample, number = data[index], NUMBERS[index > 23]
        np.testing.assert_allclose(sample["action"][:, 0], 0.005 + 0.01 * np.array(acted), atol=1e-6)
        np.testing.assert_allclose(sample["obs"]["robot_gripper"][:, 0], np.minimum(1, np.array(seen) / 10))
        images = sample["obs"]["camera_1"]
        assert (images.shape, images.dtype) == ((2, 3, HEIGHT, WIDTH), np.float32)
        wanted = [picture(number, step, 1)[40, 40] for step in seen]
        np.testing.assert_allclose(images[:, :, 40, 40] * 255, wanted, atol=4.5)


def test_another_image_shape_keeps_the_middle(out):
    image = dataset(out, {"camera_0": {"shape": [3, 24, 24], "type": "rgb"}})[0]["obs"]["camera_0"][0]
    assert (image[0, 2] > 0.5).tolist() == [True] * 4 + [False] * 20  # half of the white corner is cut


def test_validation_episodes_are_not_trained_on(out):
    train = dataset(out, val_ratio=0.3)
    held_out = train.get_validation_dataset()
    rows = [{float(data[i]["action"][0, 1]) for i in range(len(data))} for data in (train, held_out)]
    assert [len(found) for found in rows] == [2, 1] and not rows[0] & rows[1]
    assert len(dataset(out, max_train_episodes=1)) in (24, 17, 12)


def test_a_shape_meta_that_does_not_fit_is_refused(out):
    with pytest.raises(ValueError, match=r"action as \(6,\)"):
        dataset(out, action=6)
