"""Write and read W with the real lerobot package: `python with_lerobot.py FOLDER default|tuned CLIP...`."""

import json
import os
import sys
from pathlib import Path

os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1", HF_HOME=f"{sys.argv[1]}-home")

import numpy as np
from lerobot.configs.video import RGBEncoderConfig
from lerobot.datasets.lerobot_dataset import LeRobotDataset

SAMPLES = 100


def cpu_s():
    return sum(os.times()[:4])  # with its encoder processes


def tuned():
    """Its cheapest way. It may not drop frames, since these come faster than a camera's would."""
    encoder = RGBEncoderConfig(vcodec="h264", preset="ultrafast")
    return dict(streaming_encoding=True, rgb_encoder=encoder, encoder_threads=1, encoder_drop_on_full=False)


def main(root, way, *paths):
    clips = {
        f"observation.images.camera_{n}": np.memmap(p, np.uint8, "r").reshape(-1, 480, 640, 3)
        for n, p in enumerate(paths)
    }
    features = {
        key: {"dtype": "video", "shape": (480, 640, 3), "names": ["height", "width", "channels"]}
        for key in clips
    }
    features["action"] = {"dtype": "float32", "shape": (6,), "names": None}
    steps = min(map(len, clips.values()))
    options = tuned() if way == "tuned" else {}
    dataset, start_s = LeRobotDataset.create("local/w", 30, features, root=root, **options), cpu_s()
    for step in range(steps):
        images = {key: np.array(frames[step]) for key, frames in clips.items()}
        dataset.add_frame({**images, "action": np.zeros(6, np.float32), "task": "w"})
    dataset.save_episode()
    dataset.finalize()
    write_s, count = cpu_s() - start_s, steps * len(clips)
    size = sum(file.stat().st_size for file in Path(root).rglob("*.mp4"))

    windows = {key: [-1 / 30, 0] for key in clips} | {"action": [step / 30 for step in range(-1, 15)]}
    dataset = LeRobotDataset(
        "local/w", root=root, delta_timestamps=windows, video_backend="pyav", return_uint8=True
    )
    dataset[0]
    start_s = cpu_s()
    for index in np.random.default_rng(0).integers(steps, size=SAMPLES).tolist():
        dataset[index]
    print(
        json.dumps(
            {
                "cpu_ms": write_s / count * 1e3,
                "bytes": size / count,
                "samples_per_s": SAMPLES / (cpu_s() - start_s),
            }
        )
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
