"""A one-episode dataset of any arms and cameras."""

import numpy as np
from numcodecs import Blosc

from recorder.store.format.header import ArraySpec
from recorder.store.format.layout import Layout
from recorder.store.write.writer import DatasetWriter
from tests.export.samples import HEIGHT, POSE, WIDTH

RIG_STEPS = 4


def make_rig_dataset(path, grippers, cameras):
    """`grippers` says by arm whether it has one. Blue is 80 a camera; action column c is c / 100."""
    columns = [f"{arm}_{c}" for arm, gripper in grippers.items() for c in POSE + ["gripper"] * gripper]
    specs = [ArraySpec("action", (len(columns),), "float64", attrs={"columns": columns})]
    data, encode = {"action": np.arange(len(columns)) / 100}, Blosc("zstd", 1, Blosc.BITSHUFFLE).encode
    for number, (arm, gripper) in enumerate(grippers.items()):
        specs.append(ArraySpec(f"{arm}_eef_pose", (6,), "float64", attrs={"columns": POSE}))
        data[f"{arm}_eef_pose"] = [number + 1] * 6
        if gripper:
            specs.append(
                ArraySpec(f"{arm}_gripper", (1,), "float64", attrs={"units": ["0 open to 1 closed"]})
            )
            data[f"{arm}_gripper"] = [0.5]
    for number, camera in enumerate(cameras):
        specs.append(ArraySpec(camera, (HEIGHT, WIDTH, 3), "uint8", "lossless"))
        data[camera] = encode(np.full((HEIGHT, WIDTH, 3), (0, 0, 80 * number), np.uint8))
    specs += [
        ArraySpec("wrist_depth", (HEIGHT, WIDTH), "uint16", "lossless"),
        ArraySpec("timestamp", (), "float64"),
    ]
    with DatasetWriter(path, Layout(30, tuple(specs))) as writer:
        writer.begin(
            episode_id="only",
            task="",
            operator="",
            rig={},
            devices={},
            software_version="0",
            started_unix_s=0,
        )
        for step in range(RIG_STEPS):
            depth = encode(np.full((HEIGHT, WIDTH), 1000 + step, np.uint16))
            writer.append({**data, "wrist_depth": depth, "timestamp": step / 30}, {})
        writer.finish(status="complete", counts={}, warnings=())
    return path
