"""Load our export with the real LeRobotDataset, offline: `python load_lerobot.py WORKDIR`."""

import os
import sys
from pathlib import Path

WORKDIR = Path(sys.argv[1])
os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1", HF_HOME=str(WORKDIR / "huggingface"))

import lerobot  # noqa: E402
import numpy as np  # noqa: E402
import torch  # noqa: E402
from import_lerobot import check_imports  # noqa: E402
from lerobot.datasets.dataset_tools import delete_episodes  # noqa: E402
from lerobot.datasets.language_render import active_at  # noqa: E402
from lerobot.datasets.lerobot_dataset import LeRobotDataset  # noqa: E402
from lerobot.utils.collate import lerobot_collate_fn  # noqa: E402
from numpy.testing import assert_allclose, assert_array_equal  # noqa: E402
from snippets import run_python  # noqa: E402
from spread import check_statistics  # noqa: E402

EXPECTED = dict(np.load(WORKDIR / "expected.npz"))
ENDS = EXPECTED["episode_ends"]
STARTS = np.r_[0, ENDS[:-1]]
VECTORS = {
    "observation.state": np.hstack([EXPECTED["robot_eef_pose"], EXPECTED["robot_gripper"]]),
    "observation.robot_joint": EXPECTED["robot_joint"],
    "action": EXPECTED["action"],
}
CAMERAS = ("camera_0", "camera_1")
MAX_MEAN_ERROR = 6  # of 255


def load(name="lerobot", **options):
    return LeRobotDataset("local/export", root=WORKDIR / "exports" / name, video_backend="pyav", **options)


def pixels(frames):
    return np.rint(frames.movedim(-3, -1).numpy() * 255)


def check_every_step(dataset):
    """Returns the decoded frames of each camera."""
    assert (len(dataset), dataset.num_episodes) == (ENDS[-1], len(ENDS))
    batches = list(torch.utils.data.DataLoader(dataset, 32, num_workers=2, collate_fn=lerobot_collate_fn))
    found = {k: torch.cat([b[k] for b in batches]) for k in dataset.features if k != "language_persistent"}
    assert_array_equal(np.flatnonzero(found["next.reward"]), ENDS - 2)
    for key, values in VECTORS.items():
        assert_array_equal(found[key], values.astype(np.float32), key)
    episode = np.repeat(np.arange(len(ENDS)), ENDS - STARTS)
    assert_array_equal(found["episode_index"], episode)
    assert_allclose(found["timestamp"], (np.arange(ENDS[-1]) - STARTS[episode]) / dataset.fps, atol=1e-5)
    assert_allclose(found["capture_time_ns"].numpy() / 1e9, EXPECTED["timestamp"], rtol=0, atol=1e-6)
    assert dataset.features["observation.state"]["names"] == dataset.features["action"]["names"]
    assert dataset[0]["task"] == dataset.meta.episodes[0]["tasks"][0]
    frames = {camera: pixels(found[f"observation.images.{camera}"]) for camera in CAMERAS}
    for camera, decoded in frames.items():
        wanted = EXPECTED[camera]
        error = np.abs(decoded - wanted).mean(axis=(1, 2, 3))
        assert error.max() < MAX_MEAN_ERROR, (camera, error.max())
        # Neighbouring frames look alike, so the bound alone would pass a video that is one step out.
        for start, end in zip(STARTS, ENDS, strict=True):
            shifted = [
                np.square(decoded[start + 1 : end - 1] - wanted[start + n : end - 2 + n]).mean()
                for n in range(3)
            ]
            assert np.argmin(shifted) == 1, (camera, start, shifted)
    return frames


def check_windows(fps, frames):
    offsets = {"observation.images.camera_0": [-1, 0], "observation.state": [-1, 0], "action": range(8)}
    dataset = load(delta_timestamps={key: [n / fps for n in steps] for key, steps in offsets.items()})
    for start, end in zip(STARTS.tolist(), ENDS.tolist(), strict=True):
        for index in (start, (start + end) // 2, end - 1):
            item = dataset[index]
            for key, steps in offsets.items():
                asked = index + np.array(steps)
                inside = asked.clip(start, end - 1)
                assert_array_equal(item[f"{key}_is_pad"], asked != inside, key)
                if key in VECTORS:
                    assert_array_equal(item[key], VECTORS[key][inside].astype(np.float32), key)
                else:
                    assert_array_equal(pixels(item[key]), frames["camera_0"][inside], key)


def check_stats(stats, first=0):
    for key, values in VECTORS.items():
        check_statistics(stats[key], values, first)
    for camera in CAMERAS:
        mean = EXPECTED[camera][first:].mean(axis=(0, 1, 2)).reshape(3, 1, 1) / 255
        assert_allclose(stats[f"observation.images.{camera}"]["mean"], mean, atol=0.02)


def check_last_episode(dataset):
    assert len(dataset) == ENDS[-1] - STARTS[-1]
    assert_array_equal(dataset[0]["action"], EXPECTED["action"][STARTS[-1]].astype(np.float32))
    frame = pixels(dataset[0]["observation.images.camera_0"])
    assert np.abs(frame - EXPECTED["camera_0"][STARTS[-1]]).mean() < MAX_MEAN_ERROR


def check_subtasks(dataset):
    """LeRobot's own resolver finds each step's stage."""
    for index in (0, 29, 30, ENDS[0] - 1, ENDS[0]):
        item = dataset[int(index)]
        row = active_at(item["timestamp"].item(), persistent=item["language_persistent"], style="subtask")
        assert row["content"] == ("reach", "push")[EXPECTED["stage"][index]], (index, row)
    assert set(EXPECTED["stage"]) == {0, 1}


def check_depth():
    dataset = load("lerobot-depth")
    for index in range(len(dataset)):
        depth_mm = dataset[index]["observation.images.camera_1_depth"]
        assert_array_equal(depth_mm, EXPECTED["camera_1_depth"][index][None])


def check_joint_space():
    """The names and the units are taken from LeRobot's own SO-101, which is never connected."""
    from lerobot.motors import MotorCalibration
    from lerobot.robots.so_follower import SO101Follower, SO101FollowerConfig

    dataset, expected = load("lerobot-joint"), np.load(WORKDIR / "joint.npz")
    robot = SO101Follower(SO101FollowerConfig(port="unopened", calibration_dir=WORKDIR / "calibration"))
    low, middle, high = 48, 2048, 4048  # a jaw is open at the high end of its servo's range
    motors = robot.bus.motors
    robot.bus.calibration = {name: MotorCalibration(m.id, 0, 0, low, high) for name, m in motors.items()}

    def as_lerobot_reads(row):
        ticks = [*(middle + row[:5] * 4096 / (2 * np.pi)), high + (low - high) * row[5]]
        return list(robot.bus._normalize(dict(enumerate(ticks, 1))).values())

    state = np.hstack([expected["robot_joint"], expected["robot_gripper"]])
    for key, values in (("action", expected["action"]), ("observation.state", state)):
        assert dataset.features[key]["names"] == list(robot.action_features), dataset.features[key]
        found = torch.stack([item[key] for item in dataset])
        # LeRobot counts 4095 ticks to a turn, and the servo has 4096.
        assert_allclose(found, [as_lerobot_reads(row) for row in values], rtol=3e-4, atol=1e-4, err_msg=key)


def main():
    dataset = load()
    check_windows(dataset.fps, check_every_step(dataset))
    check_stats(dataset.meta.stats)
    check_last_episode(load(episodes=[len(ENDS) - 1]))
    check_subtasks(dataset)
    check_depth()
    check_joint_space()
    # LeRobot's editing tools rebuild a dataset from the table of episodes and the statistics in it.
    edited = delete_episodes(dataset, list(range(len(ENDS) - 1)), WORKDIR / "lerobot-edited", "local/edited")
    check_stats(edited.meta.stats, STARTS[-1])
    check_last_episode(LeRobotDataset("local/edited", root=edited.root, video_backend="pyav"))
    assert len(run_python("docs/export-lerobot.md", WORKDIR / "home")["dataset"]) == ENDS[-1]
    print(f"lerobot {lerobot.__version__} read {len(ENDS)} episodes and {ENDS[-1]} steps as we do.")
    check_imports(WORKDIR)


if __name__ == "__main__":
    main()
