"""Small datasets with chosen faults, and the curation commands as a user calls them."""

from dataclasses import replace

import imagecodecs
import numpy as np
from typer.testing import CliRunner

from recorder.cli.app import app
from recorder.store import ReplayBuffer
from recorder.store.format.header import ArraySpec
from recorder.store.format.layout import Layout
from recorder.store.write.writer import DatasetWriter

POSE = ["x", "y", "z", "rx", "ry", "rz"]
UNITS = ["m"] * 3 + ["rad"] * 3
STREAMS = {"columns": ["camera_0", "robot"]}
ARRAYS = (
    ArraySpec("timestamp", (), "float64"),
    ArraySpec("camera_0", (24, 32, 3), "uint8", "jpeg"),
    ArraySpec("camera_1", (24, 32, 3), "uint8", "jpeg"),
    ArraySpec("robot_eef_pose", (6,), "float64", attrs={"columns": POSE, "units": UNITS}),
    ArraySpec("action", (6,), "float64", attrs={"columns": [f"robot_{c}" for c in POSE], "units": UNITS}),
    ArraySpec("offset_s", (2,), "float32", attrs=STREAMS, group="quality"),
    ArraySpec("flags", (2,), "uint8", attrs=STREAMS, group="quality"),
)


def changed_arrays(key, /, **changes):
    return tuple(replace(spec, **changes) if spec.key == key else spec for spec in ARRAYS)


def make(path, episodes, *, rate_hz=10, arrays=ARRAYS, rx=3.1, serials=None):
    """`episodes` maps ids to the options of `take`. Each starts at a rotation of `rx` about x."""
    with DatasetWriter(path, Layout(rate_hz, arrays)) as writer:
        writer.set_reference_rotations({"robot": [rx, 0, 0]})
        for name, options in episodes.items():
            take(writer, name, arrays=arrays, rx=rx, serials=serials, **options)
    return path


def take(writer, name, steps=6, *, arrays=ARRAYS, rx=3.1, serials=None, idle=0, flags=None, **more):
    devices = {camera: {"serial": serial} for camera, serial in (serials or {}).items()}
    task, y_speed = more.pop("task", "pick"), more.pop("y_speed", 0.02)
    writer.begin(
        episode_id=name,
        task=task,
        operator="",
        rig={},
        devices=devices,
        software_version="0",
        started_unix_s=1,
    )
    rng = np.random.default_rng(list(name.encode()))
    for step in range(steps):
        moved = max(0, step - idle)
        pose = np.array([0.01 * moved, y_speed * moved, 0.2, rx + 0.02 * moved, 1e-16 * step, 0])
        data = {"timestamp": 1 + step / 10, "robot_eef_pose": pose, "action": pose + np.eye(6)[3] * 0.03}
        for spec in arrays[1:3]:
            data[spec.key] = imagecodecs.jpeg8_encode(rng.integers(0, 255, spec.shape, np.uint8))
        writer.log([("robot", b"{}", step, step, step, None)])
        writer.append(data, {"offset_s": [0, -0.002], "flags": (flags or {}).get(step, [0, 0])})
    writer.finish(**{"status": "complete", "counts": {}, "warnings": (), **more})


def make_foreign(path, seed, change=lambda number, episode: None):
    """Three episodes of 12 steps, with float frames and no rate."""
    buffer, rng = ReplayBuffer.create(), np.random.default_rng(seed)
    for number in range(3):
        episode = {"img": rng.random((12, 16, 16, 3), np.float32), "action": rng.random((12, 2))}
        change(number, episode)
        buffer.add_episode(episode)
    return buffer.save_to_path(path)


def files(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def run(*arguments):
    """A refusal is raised, for the command line's entry point to print."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
