"""What a trainer gets through a real DataLoader, beside the bare decoder and LeRobot's Dataset."""

import subprocess
from pathlib import Path

import numpy as np
from imagecodecs import jpeg8_decode

from recorder.export.options import ExportOptions
from recorder.export.run import export_dataset
from recorder.store import ReplayBuffer
from tools.interop.environments import CACHE as ENVIRONMENTS

from .reading import CAMERAS, filmed, per_cpu_s

TURNS = 5


def loader(folder, report):
    from recorder.train.torch import SequenceDataset  # the other parts need no torch

    from .epochs import epoch_rates

    small, options = folder / "small", ExportOptions(image_size=(224, 224))
    export_dataset(filmed(folder).path, "zarr", small, options, quiet=True)
    buffer, rates = ReplayBuffer(small), {}
    encoded = [[buffer[key].encoded(step) for key in CAMERAS] for step in range(buffer.n_steps)]
    windows = np.random.default_rng(0).permutation(buffer.n_steps - 1)

    def decoded(at):
        return [jpeg8_decode(frame) for frame in encoded[at] + encoded[at + 1]]

    for dtype, least in (("uint8", 0.7), ("float32", 0.35)):
        dataset = SequenceDataset(small, image_dtype=dtype)
        epochs = epoch_rates(dataset, lambda batch: [batch["obs"][key] for key in CAMERAS])
        # They take turns, since the machine's speed drifts.
        ours, bare = np.transpose([(next(epochs), per_cpu_s(decoded, windows)) for _ in range(TURNS)])
        epochs.close()
        rates[dtype] = np.median(ours)
        print(f"  samples a CPU second: {dtype} {rates[dtype]:.0f}, bare decode {np.median(bare):.0f}")
        report(f"a DataLoader's {dtype} samples over a bare decode", np.median(ours / bare), least=least)
    if not (python := ENVIRONMENTS / "lerobot/bin/python").exists():
        return print("  lerobot is not installed; run `make interop` first")
    export_dataset(small, "lerobot", folder / "lerobot", ExportOptions(), quiet=True)
    command = ["unshare", "-r", "-n", python, Path(__file__).with_name("epochs.py"), folder / "lerobot"]
    theirs = float(subprocess.check_output(command, timeout=1800).splitlines()[-1])
    print(f"  samples a CPU second: LeRobotDataset {theirs:.0f}")
    report("a DataLoader's uint8 samples over LeRobotDataset's", rates["uint8"] / theirs, least=1)
