"""The long jobs on a dataset with no cameras: their CPU beside the first release's, and how they grow.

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

from .rigs import ARM, released, tree
from .workload import CACHE

STEPS, EPISODE_STEPS = 500_000, 500
COMPARED = ("verify", "merge", *FORMATS)
JOBS = (*COMPARED, "report", "sync", "pull", "repair", "prune")  # pull needs sync, and prune changes the data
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
    # The release takes today's raw logs for damaged, so each episode gets a short one that it wrote.
    for log in (folder / "dataset/raw").glob("*.mcap"):
        shutil.copyfile(min((CACHE.parent / "tests/released/dataset/raw").iterdir()), log)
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


def cost(code, arguments):
    """The seconds of CPU and the peak MB of one command with all its workers, run from the folder `code`."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)  # so that a worker which outlives it is counted too
    command = [sys.executable, "-m", "recorder", *map(str, arguments)]
    cpu_s = peak_mb = 0
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, cwd=code, stdout=log, stderr=log, start_new_session=True)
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
    old, current, out = released(folder / "released"), CACHE.parent, folder / "out"
    subprocess.run([sys.executable, "-m", "compileall", "-q", "recorder"], cwd=current, check=True)
    sizes = {"large": steps, "small": steps // 5, "other": EPISODE_STEPS}
    large, small, other = (wandering(folder / name, size) for name, size in sizes.items())
    before = {}

    def measured(code, job, dataset):
        shutil.rmtree(out, ignore_errors=True)
        return cost(code, _arguments(job, dataset, other, out))

    for job in names:
        (small_s, small_mb), (cpu_s, peak_mb) = (measured(current, job, each) for each in (small, large))
        print(f"{job}: {cpu_s:.1f} s of CPU and {peak_mb:.0f} MB for {steps:,} steps")
        if job in COMPARED:
            theirs = job.removesuffix("-v2")  # the release has only one form of LeRobot's
            old_s, old_mb = before[theirs] = before.get(theirs) or measured(old, theirs, large)
            print(f"  the release's {theirs}: {old_s:.1f} s and {old_mb:.0f} MB")
            report(f"{job}: CPU over the release's", cpu_s / old_s, most=0.5 if job == "rlds" else 0.25)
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
