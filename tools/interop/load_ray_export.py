"""Load the export that Ray wrote with the real LeRobotDataset: `python load_ray_export.py WORKDIR`."""

import os
import sys
from pathlib import Path

FLEET = Path(sys.argv[1]) / "fleet"
os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1", HF_HOME=str(FLEET / "huggingface"))

import numpy as np  # noqa: E402
from lerobot.datasets.lerobot_dataset import LeRobotDataset  # noqa: E402

wanted = np.load(FLEET / "wanted.npz")
loaded = LeRobotDataset("local/ray", root=FLEET / "ray", video_backend="pyav")
assert (loaded.num_episodes, len(loaded)) == (len(wanted["ends"]), wanted["ends"][-1])
for step, action, image in zip(wanted["steps"].tolist(), wanted["action"], wanted["images"], strict=True):
    item = loaded[step]
    assert item["episode_index"] == np.searchsorted(wanted["ends"], step, "right")
    np.testing.assert_array_equal(item["action"], action.astype(np.float32))
    assert np.abs(item["observation.images.camera_0"].permute(1, 2, 0).numpy() * 255 - image).mean() < 6
print(f"lerobot loads the {loaded.num_episodes} episodes that Ray exported.")
