"""Import LeRobot's datasets and export them again, with its own loader as the judge of both.

`load_lerobot.py` calls this. LEROBOT_DATASET may name a real dataset to add.
"""

import json
import os
import shutil
from pathlib import Path

import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.scripts.convert_dataset_v21_to_v30 import convert_dataset
from numpy.testing import assert_array_equal

from recorder.export.options import ExportOptions
from recorder.export.run import export_dataset
from recorder.foreign.importing.run import import_dataset
from recorder.store import ReplayBuffer

KEYS = {"observation.state": "state", "action": "action", "next.reward": "reward"}
DEPTH = {"is_depth_map": True}
MAX_MEAN_ERROR = 6  # of 255, where a picture has become H.264


def written_by_lerobot(root):
    picture = {"shape": (96, 128, 3), "names": ["height", "width", "channels"]}
    joints = {"dtype": "float32", "shape": (2,), "names": ["pan.pos", "lift.pos"]}
    features = {
        "observation.state": joints,
        "action": joints,
        "observation.images.top": {"dtype": "video", **picture},
        "observation.images.side": {"dtype": "image", **picture},
        "next.reward": {"dtype": "float32", "shape": (1,), "names": None},
        "observation.images.far": picture | {"dtype": "video", "shape": (96, 128, 1), "info": DEPTH},
        "hint": {"dtype": "string", "shape": (1,), "names": None},
    }
    dataset, random = LeRobotDataset.create("local/own", 10, features, root=root), np.random.default_rng(0)
    for task, steps in (("push", 15), ("pull", 12)):
        for step in range(steps):
            image = np.full(picture["shape"], (200, 15 * step, 40), np.uint8)
            image[:, 8 * step : 8 * step + 8] = 255
            numbers = {name: random.random(features[name]["shape"], np.float32) for name in KEYS}
            pictures = {"observation.images.top": image, "observation.images.side": image[:, ::-1].copy()}
            pictures["observation.images.far"] = random.integers(100, 9000, (96, 128, 1), np.uint16)
            dataset.add_frame(numbers | pictures | {"task": task, "hint": f"part {step // 5}"})
        dataset.save_episode()
    dataset.finalize()
    return root


def load(root, scratch):
    """This LeRobot reads v2.1 only through its own converter, which copies the videos' packets."""
    if json.loads((root / "meta/info.json").read_text())["codebase_version"] != "v3.0":
        root = Path(shutil.copytree(root, scratch / "converted"))
        convert_dataset("local/set", root=root, push_to_hub=False)
    return LeRobotDataset("local/set", root=root, video_backend="pyav")


def pixels(frame):
    return np.rint(frame.movedim(0, -1).numpy() * 255).astype(np.int16)


def check(root, scratch):
    import_dataset(root, scratch / "imported", quiet=True)
    export_dataset(scratch / "imported", "lerobot", scratch / "again", ExportOptions(all=True), quiet=True)
    ours = ReplayBuffer(scratch / "imported")
    theirs = load(root, scratch)
    again = load(scratch / "again", scratch)
    assert ours.n_steps == len(theirs) == len(again) and ours.rate_hz == theirs.fps == again.fps
    # An export of ours has its reward a row later than `next.reward`.
    keys = {
        name: key
        for name, key in KEYS.items()
        if name in theirs.features and (key != "reward" or key not in theirs.features)
    }
    cameras = [name for name in theirs.meta.camera_keys if name not in theirs.meta.depth_keys]
    for step in range(len(theirs)):
        first, last = theirs[step], again[step]
        assert first["task"] == last["task"] == ours.episodes[first["episode_index"]].task
        for name in ("timestamp", "frame_index", "episode_index", *keys):
            assert_array_equal(last[name], first[name], name)
        for name, key in keys.items():
            assert_array_equal(ours[key][step].ravel(), first[name].ravel(), name)
        for name in theirs.meta.depth_keys:  # LeRobot works in float32, so it may round the other way.
            assert np.abs(ours[name.rpartition(".")[2]][step] - first[name][0].numpy()).max() <= 1, name
        for name, changes in ours.episodes[first["episode_index"]].metadata.get("texts", {}).items():
            assert [text for at, text in changes if at <= first["frame_index"]][-1] == first[name]
        for name in cameras:
            assert_array_equal(ours[name.rpartition(".")[2]][step], pixels(first[name]), name)
            is_kept = again.features[name]["info"]["video.codec"] == "av1"
            assert np.abs(pixels(last[name]) - pixels(first[name])).mean() <= (
                0 if is_kept else MAX_MEAN_ERROR
            )
    codecs = {again.features[name]["info"]["video.codec"] for name in cameras}
    print(f"lerobot reads {len(theirs)} steps of {root} as our import does, and from its export in {codecs}.")


def check_imports(workdir):
    real = [Path(path)] if (path := os.environ.get("LEROBOT_DATASET")) else []
    own = written_by_lerobot(workdir / "imports/own")
    for number, root in enumerate([own, workdir / "exports/lerobot-v2", *real]):
        check(root, workdir / f"imports/{number}")
