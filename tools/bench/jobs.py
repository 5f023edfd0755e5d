"""The long jobs on a dataset with no cameras: their CPU and memory, and how those grow.

`python -m tools.bench.jobs [--steps N] [JOB ...]` runs some of them, or another size.
"""

import argparse
import contextlib
import ctypes
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from recorder.export.run import FORMATS
from recorder.rig import arrays
from recorder.rig.file import load_rig
from recorder.store import ReplayBuffer
from recorder.store.format.records import new_episode_id
from recorder.store.write.writer import DatasetWriter
from tests.store.samples import Unsynced

from .rigs import ARM, tree
from .workload import CACHE

STEPS, EPISODE_STEPS = 500_000, 500
# Pull needs sync before it, and prune changes the data.
JOBS = ("verify", "merge", *FORMATS, "report", "sync", "pull", "repair", "prune")
_PR_SET_CHILD_SUBREAPER = 36


def wandering(folder, steps):
    """An arm and a teleop, as the daemon lays them out. Zeros would flatter every format that compresses."""
    folder.mkdir()
    (folder / "rig.toml").write_text(ARM)
    rig, random = load_rig(folder / "rig.toml", folder / "dataset"), np.random.default_rng(steps)
    layout = arrays.layout(rig)
    facts = {"task": "stack", "operator": "", "rig": rig.resolved(), "devices": {}, "software_version": ""}
    with DatasetWriter(folder / "dataset", layout, fs=Unsynced()) as writer:
        for first in range(0, steps, EPISODE_STEPS):
            groups = {"data": {}, "quality": {}}
            for array in layout.arrays:
                walk = 0.5 + random.normal(0, 0.002, (EPISODE_STEPS, *array.shape)).cumsum(axis=0)
                groups[array.group][array.key] = walk.astype(array.dtype)  # which makes whole numbers 0
            groups["data"]["timestamp"] = 1.8e9 + np.arange(first, first + EPISODE_STEPS) / layout.rate_hz
            writer.begin(episode_id=new_episode_id(), started_unix_s=0, **facts)
            for at in range(EPISODE_STEPS):
                writer.append(*({key: rows[at] for key, rows in each.items()} for each in groups.values()))
            writer.finish(status="complete", outcome="success", counts={}, warnings=())
    return folder / "dataset"


def _arguments(job, dataset, other, out):
    archive = dataset.with_name("archive")
    return {
        "verify": ["verify", dataset],
        "merge": ["merge", dataset, other, "--out", out],
        "report": ["report", dataset, "--out", out / "report.html"],
        "sync": ["sync", dataset, archive],
        "pull": ["pull", archive, "--out", out],
        "repair": ["repair", dataset],
        "prune": ["prune", dataset, ReplayBuffer(dataset).episode_ids[0], "--yes"],
    }.get(job) or ["export", dataset, "--format", job, "--out", out]


def _resident_mb(pid):
    pages = 0
    with contextlib.suppress(OSError):  # a process has just ended
        for each in tree(pid):
            pages += int(Path(f"/proc/{each}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def cost(arguments):
    """The seconds of CPU and the peak MB of one command with all its workers."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)  # so that a worker which outlives it is counted too
    command = [sys.executable, "-m", "recorder", *map(str, arguments)]
    cpu_s = peak_mb = 0
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, cwd=CACHE.parent, stdout=log, stderr=log, start_new_session=True)
        with contextlib.suppress(ChildProcessError):  # none is left
            while True:
                pid, status, usage = os.wait4(-process.pid, os.WNOHANG)
                if not pid:
                    peak_mb = max(peak_mb, _resident_mb(process.pid))
                    time.sleep(0.05)
                    continue
                cpu_s += usage.ru_utime + usage.ru_stime
                if pid == process.pid:
                    process.returncode = os.waitstatus_to_exitcode(status)
        log.seek(0)
        assert process.returncode == 0, log.read()
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 0)
    return cpu_s, peak_mb


def jobs(folder, report, steps=STEPS, names=JOBS):
    """The files are in the kernel's cache. A merge adds one episode, and a prune takes the first away."""
    out = folder / "out"
    subprocess.run([sys.executable, "-m", "compileall", "-q", "recorder"], cwd=CACHE.parent, check=True)
    sizes = {"large": steps, "small": steps // 5, "other": EPISODE_STEPS}
    large, small, other = (wandering(folder / name, size) for name, size in sizes.items())

    def measured(job, dataset):
        shutil.rmtree(out, ignore_errors=True)
        return cost(_arguments(job, dataset, other, out))

    for job in names:
        (small_s, small_mb), (cpu_s, peak_mb) = (measured(job, each) for each in (small, large))
        print(f"{job}: {cpu_s:.1f} s of CPU and {peak_mb:.0f} MB for {steps:,} steps")
        report(f"{job}: times the CPU, for 5 times the steps", cpu_s / small_s, most=5)
        report(f"{job}: times the memory, for 5 times the steps", peak_mb / small_mb, most=5)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tools.bench.jobs", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--steps", type=int, default=STEPS)
    given = parser.parse_args()
    CACHE.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        jobs(
            Path(scratch),
            lambda what, value, most: print(f"  {what}: {value:.3g} (at most {most:g})", flush=True),
            given.steps,
            given.names or JOBS,
        )
