"""LeRobot loads what was recorded through its devices, and finds each robot's own names and values."""

import json
import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from tools.interop import loopback

loopback.enter()
FOLDER = Path(sys.argv[1]) / "lerobot-devices"
os.environ.update(HF_HOME=str(FOLDER / "hub"), HF_HUB_OFFLINE="1")

import numpy as np  # noqa: E402
from lerobot.datasets.lerobot_dataset import LeRobotDataset  # noqa: E402
from lerobot.robots.so_follower import SO101Follower, SO101FollowerConfig  # noqa: E402
from lerobot_robot_dummy import DummyFollower, DummyFollowerConfig  # noqa: E402


def last_row(name, robot):
    dataset = LeRobotDataset(f"local/{name}", root=FOLDER / name / "export", video_backend="pyav")
    assert dataset.meta.robot_type == robot.name
    for feature in ("action", "observation.state"):
        assert dataset.features[feature]["names"] == list(robot.action_features)
    return dataset[len(dataset) - 1]


so101 = SO101Follower(SO101FollowerConfig(port="unused", id="robot", calibration_dir=FOLDER / "so101"))
ticks = json.loads((FOLDER / "so101/last-ticks.json").read_text())
own = list(so101.bus._normalize(dict(enumerate(ticks, 1))).values())
np.testing.assert_allclose(last_row("so101", so101)["observation.state"], own, rtol=0, atol=1e-4)
row = last_row("dummy", DummyFollower(DummyFollowerConfig()))
np.testing.assert_allclose(row["observation.state"], 0, atol=1e-4)
np.testing.assert_allclose(row["action"], [-2.8648, 0, 0, 0, 0, 0, -135], rtol=0, atol=1e-3)
print("ok  both exports have their robot's own type, names and values")
