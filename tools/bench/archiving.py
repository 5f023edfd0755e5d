"""Syncing to a folder beside rsync, and exports on one worker and on two."""

import os
import shutil
import statistics
import subprocess
import sys
import time

from recorder.archive.syncing import sync_dataset
from recorder.media.codecs import encode_frame

from .curating import RIG, filled
from .rigs import ARM
from .workload import clip


def recorder(*arguments):
    """These commands take minutes, which is near the limit that the tests' helper sets."""
    command = [sys.executable, "-m", "recorder", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=1800)


def photographed(folder, episodes, steps):
    """Three 640x480 cameras that show the other benchmarks' moving photographs, and an arm."""
    rig = "".join(f'[devices.camera_{n}]\ndriver = "sim-camera"\n' for n in range(3)) + ARM
    return filled(folder, rig, episodes, steps, [encode_frame(frame, "jpeg") for frame in clip(0)])


def _timed_s(work):
    """Until it is on the disk."""
    start_s = time.monotonic()
    assert (done := work()).returncode == 0, done.stderr
    os.sync()
    return time.monotonic() - start_s


def _medians_s(out, *works):
    """They take turns, so that a slow minute falls on all."""
    times_s = [[] for _ in works]
    for _ in range(3):
        for work, own in zip(works, times_s, strict=True):
            shutil.rmtree(out, ignore_errors=True)
            os.sync()
            own.append(_timed_s(work))
    return map(statistics.median, times_s)


def sync(folder, report):
    dataset, out = photographed(folder, 20, 600), folder / "out"
    size_mb = sum(file.stat().st_size for file in dataset.rglob("*") if file.is_file()) // 10**6

    def bare_write():
        out.mkdir()
        blocks = ["bs=8MB", f"count={size_mb // 8}", "status=none"]
        return subprocess.run(["dd", "if=/dev/zero", f"of={out}/zeros", *blocks])

    theirs_s, ours_s, bare_s = _medians_s(
        out,
        lambda: subprocess.run(["rsync", "-a", f"{dataset}/", out]),
        lambda: recorder("sync", dataset, out, "--new"),
        bare_write,
    )
    print(f"{size_mb} MB: rsync {theirs_s:.1f} s, sync {ours_s:.1f} s, as many zeros by dd {bare_s:.1f} s")
    report("times as fast as rsync -a", theirs_s / ours_s, least=3)


def idle_sync(folder, report):
    dataset, out = filled(folder, RIG + ARM, 5000, 10), folder / "out"
    first_s, *again_s = (_timed_s(lambda: recorder("sync", dataset, out)) for _ in range(4))
    print(f"The first sync took {first_s:.0f} s.")
    report("seconds for a sync with nothing new, at 5,000 episodes", statistics.median(again_s), most=2)


def pull(folder, report):
    archive, out = folder / "archive", folder / "out"
    sync_dataset(filled(folder, RIG + ARM, 1000, 10), archive)

    def cpu_s(command):
        shutil.rmtree(out, ignore_errors=True)
        before_s = sum(os.times()[2:4])
        assert (done := recorder(*command, archive, "--out", out)).returncode == 0, done.stderr
        return sum(os.times()[2:4]) - before_s

    merge_s, pull_s = cpu_s(["merge", "--workers", 1]), cpu_s(["pull", "--all"])
    print(f"CPU for 1,000 episodes of ten steps: merge {merge_s:.1f} s, pull {pull_s:.1f} s")
    report("times the CPU of merge", pull_s / merge_s, most=1.5)


def workers(folder, report):
    dataset, out = photographed(folder, 16, 150), folder / "out"
    one_s, two_s = _medians_s(
        out,
        *(
            lambda n=n: recorder("export", dataset, "--format", "lerobot", "--out", out, "--workers", n)
            for n in (1, 2)
        ),
    )
    print(f"One worker {one_s:.1f} s, two {two_s:.1f} s")
    report("times as fast with two workers", one_s / two_s, least=1.7)
