"""What reading costs, and whether anything slows down as a dataset grows."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from imagecodecs import jpeg8_decode

from recorder.store import ReplayBuffer
from recorder.train import SequenceSampler

from . import peers
from .filling import fill
from .rigs import ARM, daemon_on, record, rig_text
from .workload import CACHE, SECONDS

CAMERAS = [f"camera_{index}" for index in range(3)]
COMMAND = Path(sys.executable).with_name("recorder")


def per_cpu_s(function, arguments):
    start_s = time.process_time()
    for argument in arguments:
        function(argument)
    return len(arguments) / (time.process_time() - start_s)


def median_s(function, times=7):
    spans_s = []
    for _ in range(times):
        start_s = time.monotonic()
        function()
        spans_s.append(time.monotonic() - start_s)
    return float(np.median(spans_s))


def images(folder, report):
    with daemon_on(folder, rig_text(3)) as daemon:
        record(daemon, SECONDS)
    buffer, rng = daemon.buffer(), np.random.default_rng(0)
    sampler = SequenceSampler(buffer, 16, keys=[*CAMERAS, "action"], key_length=dict.fromkeys(CAMERAS, 2))
    encoded = [[buffer[key].encoded(step) for key in CAMERAS] for step in range(buffer.n_steps)]
    rounds = []
    for _ in range(5):
        windows = rng.integers(len(sampler), size=96).tolist()
        bare = per_cpu_s(lambda at: [jpeg8_decode(frame) for frame in encoded[at] + encoded[at + 1]], windows)
        single = per_cpu_s(sampler.sample_sequence, windows)
        ours = 16 * per_cpu_s(sampler.sample_batch, np.reshape(windows, (-1, 16)))
        rounds.append((ours, single, bare, ours / bare, single / bare))
    ours, single, bare, ratio, single_ratio = np.median(rounds, axis=0)
    print(f"  samples a CPU second: {ours:.0f} in batches, {single:.0f} singly; bare decode {bare:.0f}")
    report("image samples in batches over the bare decode rate", ratio, least=0.85)
    report("image samples one by one over the bare decode rate", single_ratio, least=0.85)
    theirs = peers.lerobot(folder)
    print(f"  lerobot: {theirs or 'not installed; run `make interop` first'}")
    if theirs:
        report("image samples over LeRobot's", single / theirs["samples_per_s"], least=4)


def large(episodes):
    """Episodes of 1,000 steps from an arm, kept between runs."""
    folder = CACHE / f"episodes-{episodes}"
    if not (folder / "done").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        (folder / "rig.toml").write_text(ARM)
        fill(folder / "rig.toml", folder / "dataset", episodes, steps=1000)
        (folder / "done").touch()
    return folder / "dataset"


def windows(folder, report):
    sampler = SequenceSampler(large(100), 16, 1, 7, keys=["robot_eef_pose", "action"])
    batches = np.random.default_rng(0).integers(len(sampler), size=(4000, 256))
    report(
        "low-dimensional windows a second, in batches of 256",
        256 * per_cpu_s(sampler.sample_batch, batches),
        least=1e6,
    )


def scale(folder, report):
    def start_s(dataset):
        before_s = time.monotonic()
        with daemon_on(folder, ARM, dataset=dataset):
            return time.monotonic() - before_s

    def measure(dataset):
        inspect = [COMMAND, "inspect", dataset]
        return {
            "open": median_s(lambda: ReplayBuffer(dataset).episodes),
            "inspect": median_s(lambda: subprocess.run(inspect, capture_output=True, check=True)),
            "daemon start": float(np.median([start_s(dataset) for _ in range(5)])),
        }

    spans_s = {}
    for episodes in (0, 100, 1000):
        spans_s[episodes] = measure(large(episodes))
        print(
            f"  {episodes} episodes: "
            + ", ".join(f"{name} {s:.3f} s" for name, s in spans_s[episodes].items())
        )
    for name, empty_s in spans_s[0].items():
        report(f"{name} at a million steps, s more than empty", spans_s[1000][name] - empty_s, most=1)
        report(
            f"{name} at a million steps over a tenth of that",
            spans_s[1000][name] / spans_s[100][name],
            most=10,
        )


def status(folder, report):
    with daemon_on(folder, rig_text(3)) as daemon:

        def run(*command):
            return median_s(
                lambda: subprocess.run(command, env=daemon.env, capture_output=True, check=True), 21
            )

        ours_s, floor_s = run(COMMAND, "status"), run(sys.executable, "-c", "import zmq")
    print(f"  recorder status {ours_s * 1e3:.0f} ms; Python and zmq {floor_s * 1e3:.0f} ms")
    report("recorder status over starting Python and importing zmq", ours_s / floor_s, most=3)
