"""What reading costs, and whether anything slows down as a dataset grows."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np
from imagecodecs import jpeg8_decode

from recorder.media.codecs import encode_frame
from recorder.store import ReplayBuffer
from recorder.train import SequenceSampler

from .filling import fill
from .rigs import ARM, daemon_on, rig_text
from .workload import CACHE, clip

CAMERAS = [f"camera_{index}" for index in range(3)]
BATCH = 16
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


def filmed(folder):
    """A dataset of three JPEG cameras, which each show a third of every clip of W."""
    (folder / "rig.toml").write_text(rig_text(3))
    jpegs = [encode_frame(frame, "jpeg") for index in range(3) for frame in clip(index)[::3]]
    fill(folder / "rig.toml", folder / "filmed", 1, steps=len(jpegs), jpegs=jpegs)
    return ReplayBuffer(folder / "filmed")


def image_sampler(buffer, **options):
    """A sample is two frames from each camera, and 16 actions."""
    return SequenceSampler(
        buffer, 16, keys=[*CAMERAS, "action"], key_length=dict.fromkeys(CAMERAS, 2), **options
    )


def images(folder, report):
    cv2.setNumThreads(0)  # its idle threads would count against the full decode and resize
    buffer = filmed(folder)
    whole, small = image_sampler(buffer), image_sampler(buffer, image_size=(224, 224))
    single = image_sampler(ReplayBuffer(buffer.path))  # a loader asks for batches or for single samples
    encoded = [[buffer[key].encoded(step) for key in CAMERAS] for step in range(buffer.n_steps)]

    def decoded(at):
        return [jpeg8_decode(frame) for frame in encoded[at] + encoded[at + 1]]

    def resized(at):
        return [cv2.resize(rgb[:, 80:560], (224, 224), interpolation=cv2.INTER_AREA) for rgb in decoded(at)]

    # They take short turns, since the machine's speed drifts.
    rates = [
        {
            "bare decode": per_cpu_s(decoded, windows),
            "in batches": BATCH * per_cpu_s(whole.sample_batch, windows.reshape(-1, BATCH)),
            "one by one": per_cpu_s(single.sample_sequence, windows),
            "full decode and resize": per_cpu_s(resized, windows),
            "at 224x224": per_cpu_s(small.sample_sequence, windows),
        }
        for windows in np.random.default_rng(0).integers(len(whole), size=(21, BATCH))
    ]
    print(
        "  samples a CPU second: "
        + ", ".join(f"{k} {np.median([r[k] for r in rates]):.0f}" for k in rates[0])
    )
    for ours, bare, least in (
        ("in batches", "bare decode", 0.9),
        ("one by one", "bare decode", 0.85),
        ("at 224x224", "full decode and resize", 2),
    ):
        ratio = np.median([each[ours] / each[bare] for each in rates])
        report(f"image samples {ours} over the rate of a {bare}", ratio, least=least)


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
        daemon = daemon_on(folder, ARM, dataset=dataset)  # which syncs the disk, and so is not timed
        before_s = time.monotonic()
        with daemon:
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
