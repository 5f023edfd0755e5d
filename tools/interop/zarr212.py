"""Load a dataset and its exports with zarr 2.12 on Python 3.9, and compare them with our reader's values.

    python tools/interop/zarr212.py WORKDIR

WORKDIR holds dataset/, exports/<format>/ made with default options, and expected.npz. Nothing of ours is
imported but the dataset class that an export carries.
"""

from __future__ import annotations

import json
import math
import runpy
import subprocess
import sys
from pathlib import Path

import av
import cv2
import imagecodecs.numcodecs
import numcodecs
import numpy as np
import zarr
from websockets.sync.client import connect

MAX_MEAN_ERROR = 4.0  # of 255, for frames that were encoded again
UMI_OPEN_WIDTH_M, UMI_SIDE = 0.085, 224


class Difference(Exception):
    pass


def require(holds, what):
    if not holds:
        raise Difference(what)


def same(found, wanted, what):
    require(np.array_equal(found, wanted), f"{what} differs")


def distance(first, second):
    return cv2.norm(first, second, cv2.NORM_L1) / first.size


def same_frames(found, wanted, what):
    """Each is near its own, and together they are no nearer to the steps before or after."""
    require(np.shape(found) == np.shape(wanted), f"{what} has shape {np.shape(found)}")
    errors = list(map(distance, found, wanted))
    require(max(errors) <= MAX_MEAN_ERROR, f"{what} is off by {max(errors):.1f} at {np.argmax(errors)}")
    for own, shifted in (
        (errors[1:], map(distance, found[1:], wanted)),
        (errors[:-1], map(distance, found, wanted[1:])),
    ):
        require(sum(own) <= sum(shifted), f"{what} is shifted by a step")


def open_store(path):
    """With the demands that the upstream ReplayBuffer makes."""
    root = zarr.open_group(zarr.ZipStore(str(path), mode="r") if path.is_file() else str(path), mode="r")
    for group in ("data", "meta"):
        require(not list(root[group].group_keys()), f"{group}/ is not flat")
    for key, array in root["data"].arrays():
        require(len(array) == root["meta/episode_ends"][-1], f"{key} is not as long as the episodes")
    return root


def spans(ends):
    return [slice(int(ends[n - 1]) if n else 0, int(end)) for n, end in enumerate(ends)]


def cameras(expected):
    return sorted(key for key, values in expected.items() if values.ndim == 4)


def same_store(root, chosen, expected, ends):
    same(np.cumsum([span.stop - span.start for span in chosen]), ends, "episode_ends")
    same(sorted(root["data"]), sorted(expected), "the list of keys")
    for key, wanted in expected.items():
        array = root["data"][key]
        require(array.dtype == wanted.dtype, f"{key} is {array.dtype}")
        for index, span in enumerate(spans(ends)):
            same(array[chosen[index]], wanted[span], f"{key} of episode {index}")


def check_dataset(work, expected, ends):
    root = open_store(work / "dataset/replay_buffer.zarr")
    ids, every = [name.decode() for name in root["meta/episode_ids"][:]], spans(root["meta/episode_ends"][:])
    episodes = json.loads((work / "exports/zarr/manifest.json").read_text())["episodes"]
    recorded = dict(expected, stage=0 * expected["stage"])  # marks that were added later are in the labels
    same_store(root, [every[ids.index(episode["source_id"])] for episode in episodes], recorded, ends)


def check_zarr(work, expected, ends):
    root = open_store(work / "exports/zarr/replay_buffer.zarr")
    same_store(root, spans(root["meta/episode_ends"][:]), expected, ends)


def check_zip(work, expected, ends):
    root = open_store(work / "exports/zip/replay_buffer.zarr.zip")
    same_store(root, spans(root["meta/episode_ends"][:]), expected, ends)


def check_diffusion_policy(work, expected, ends):
    folder, images = work / "exports/diffusion-policy", cameras(expected)
    root = open_store(folder / "replay_buffer.zarr")
    same(root["meta/episode_ends"][:], ends, "episode_ends")
    for key in set(expected) - set(images):
        same(root["data"]["recorded_timestamp" if key == "timestamp" else key][:], expected[key], key)
    times = root["data/timestamp"][:]
    period_s = times[1] - times[0]
    require(times.dtype == np.float64 and np.allclose(np.diff(times), period_s), "timestamp is irregular")
    for key in images:
        for index, span in enumerate(spans(ends)):
            name, frames = f"videos/{index}/{key.rpartition('_')[2]}.mp4", []
            with av.open(str(folder / name)) as container:
                for step, frame in enumerate(container.decode(video=0)):
                    # The loader's tolerance is a hundred-thousandth of a step.
                    require(math.floor(frame.time / period_s + 1e-5) == step, f"{name}: {step} is mistimed")
                    frames.append(frame.to_ndarray(format="rgb24"))
            same_frames(frames, expected[key][span], name)

    obs = {key: {"shape": [3, *expected[key].shape[1:3]], "type": "rgb"} for key in images[:1]}
    shape_meta = {"obs": obs, "action": {"shape": expected["action"].shape[1:]}}
    dataset = runpy.run_path(str(folder / "recorded_dataset.py"))["RecordedDataset"](shape_meta, str(folder))
    actions, frames = [], []
    for sample in dataset:
        actions.append(sample["action"][0])
        frames += [np.uint8(np.rint(image[0].transpose(1, 2, 0) * 255)) for image in sample["obs"].values()]
    same(actions, expected["action"].astype(np.float32), "RecordedDataset's action")
    for key in obs:
        same_frames(frames, expected[key], f"RecordedDataset's {key}")


def check_umi(work, expected, ends):
    root = open_store(work / "exports/umi/dataset.zarr.zip")
    same(root["meta/episode_ends"][:], ends, "episode_ends")
    pose, action, lengths = expected["robot_eef_pose"], expected["action"], np.diff(ends, prepend=0)
    width_m, target_m = (UMI_OPEN_WIDTH_M * (1 - v) for v in (expected["robot_gripper"], action[:, 6:]))
    for key, wanted in {
        "robot0_eef_pos": pose[:, :3],
        "robot0_eef_rot_axis_angle": pose[:, 3:],
        "robot0_gripper_width": width_m,
        "robot0_demo_start_pose": np.repeat(pose[ends - lengths], lengths, axis=0),
        "robot0_demo_end_pose": np.repeat(pose[ends - 1], lengths, axis=0),
        "action": np.hstack([action[:, :6], target_m]),
    }.items():
        same(root["data"][key][:], wanted.astype(np.float32), key)
    for number, key in enumerate(cameras(expected)):
        height, width = expected[key].shape[1:3]
        side = min(height, width)
        squares = expected[key][:, (height - side) // 2 :, (width - side) // 2 :][:, :side, :side]
        how = cv2.INTER_AREA if side >= UMI_SIDE else cv2.INTER_LINEAR
        wanted = [cv2.resize(square, (UMI_SIDE, UMI_SIDE), interpolation=how) for square in squares]
        same_frames(root[f"data/camera{number}_rgb"][:], wanted, f"camera{number}_rgb")


CHECKS = {
    "dataset": check_dataset,
    "zarr": check_zarr,
    "zip": check_zip,
    "diffusion-policy": check_diffusion_policy,
    "umi": check_umi,
}


def check_server(work, expected, ends):
    """What needs no trainer: the files load on this Python, and the protocol carries a step."""
    for name in ("diffusion-policy", "umi"):
        folder = work / "exports" / name
        done = subprocess.run([sys.executable, folder / "serve_policy.py", "--help"], capture_output=True)
        require(done.returncode == 0 and b"CHECKPOINT" in done.stdout, f"{name}'s server: {done.stderr}")
    code = "from policy_protocol import serve; serve(lambda request: request['pose'], port=0)"
    protocol = runpy.run_path(str(folder / "policy_protocol.py"))
    with subprocess.Popen([sys.executable, "-B", "-c", code], cwd=folder, stdout=subprocess.PIPE) as server:
        try:
            with connect(server.stdout.readline().split()[-1].decode(), proxy=None) as link:
                link.recv(30)
                link.send(protocol["pack"]({"pose": expected["robot_eef_pose"]}))
                same(protocol["unpack"](link.recv(30))["actions"], expected["robot_eef_pose"], "the reply")
        finally:
            server.kill()


def main():
    if len(sys.argv) != 2:
        print(__doc__, file=sys.stderr)
        return 2
    numcodecs.register_codec(imagecodecs.numcodecs.Jpeg)
    work = Path(sys.argv[1]).resolve()
    with np.load(work / "expected.npz") as file:
        expected = dict(file)
    ends, failed = expected.pop("episode_ends"), False
    print(f"Python {sys.version.split()[0]}, zarr {zarr.__version__}, imagecodecs {imagecodecs.__version__}")
    for name, check in {**CHECKS, "policy server": check_server}.items():
        try:
            check(work, expected, ends)
            print(f"{name}: OK, {len(ends)} episodes, {ends[-1]} steps")
        except Difference as difference:
            print(f"{name}: {difference}", file=sys.stderr)
            failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
