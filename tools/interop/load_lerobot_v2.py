"""Load our `lerobot-v2` export with LeRobot 0.3.3, which reads v2.1: `python load_lerobot_v2.py WORKDIR`."""

import json
import os
import sys
from pathlib import Path

import loopback

loopback.enter()
WORKDIR = Path(sys.argv[1])
os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1", HF_HOME=str(WORKDIR / "huggingface-v2"))

import numpy as np  # noqa: E402
import torch  # noqa: E402
from lerobot.datasets.lerobot_dataset import CODEBASE_VERSION, LeRobotDataset  # noqa: E402
from numpy.testing import assert_array_equal  # noqa: E402
from spread import check_statistics  # noqa: E402

EXPECTED, ROOT = dict(np.load(WORKDIR / "expected.npz")), WORKDIR / "exports/lerobot-v2"
ENDS = EXPECTED["episode_ends"]
STATE = np.hstack([EXPECTED["robot_eef_pose"], EXPECTED["robot_gripper"]]).astype(np.float32)
HORIZON, MAX_MEAN_ERROR = 8, 6


def main():
    assert CODEBASE_VERSION == "v2.1"
    chunk = {"action": [step / 30 for step in range(HORIZON)]}  # as openpi asks for it
    dataset = LeRobotDataset("local/export", root=ROOT, delta_timestamps=chunk, video_backend="pyav")
    assert (len(dataset), dataset.num_episodes, dataset.fps) == (ENDS[-1], len(ENDS), 30)
    (found,) = torch.utils.data.DataLoader(dataset, batch_size=len(dataset))
    assert_array_equal(found["observation.state"], STATE)
    lasts = np.repeat(ENDS - 1, np.diff(ENDS, prepend=0))
    steps = np.minimum(np.arange(ENDS[-1])[:, None] + np.arange(HORIZON), lasts[:, None])
    assert_array_equal(found["action"], EXPECTED["action"][steps].astype(np.float32))
    assert set(found["task"]) == {"push the block to the goal"}
    for camera in ("camera_0", "camera_1"):
        frames = np.rint(found[f"observation.images.{camera}"].movedim(1, -1).numpy() * 255)
        assert np.abs(frames - EXPECTED[camera]).mean(axis=(1, 2, 3)).max() < MAX_MEAN_ERROR
        errors = [np.square(frames - np.roll(EXPECTED[camera], by, axis=0)).mean() for by in (-1, 0, 1)]
        assert np.argmin(errors) == 1, (camera, errors)
    # LeRobot makes these from each episode's.
    check_statistics(dataset.meta.stats["observation.state"], STATE)
    part = json.loads((ROOT / "meta/modality.json").read_text())["state"]["robot_gripper"]
    assert_array_equal(STATE[:, part["start"] : part["end"]], EXPECTED["robot_gripper"].astype(np.float32))
    print(f"lerobot 0.3.3 read {len(ENDS)} episodes and {ENDS[-1]} steps of v2.1 as we do.")


if __name__ == "__main__":
    main()
