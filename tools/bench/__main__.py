"""Run the named benchmarks, or all of them, and compare each figure with its target."""

import argparse
import math
import sys
import tempfile
from pathlib import Path

from . import (
    archiving,
    beside_zarr,
    busy,
    cameras,
    curating,
    headset,
    importing,
    jobs,
    leaders,
    limits,
    loading,
    policy,
    reading,
    recording,
    ros,
    sensor,
)
from .workload import CACHE

SECTIONS = {
    section.__name__: section
    for section in (
        *(recording.cpu, recording.idle, recording.night, recording.mjpg, recording.sim),
        *(recording.h264, recording.lerobot),
        *(limits.twelve, limits.depth, limits.stops, sensor.sensor),
        *(busy.busy_disk, busy.busy_cores, busy.busy_takes),
        *(reading.images, reading.windows, reading.scale, reading.status, beside_zarr.beside_zarr),
        *(loading.loader, importing.imports, ros.ros, headset.headset),
        *(leaders.leaders, curating.review, curating.prune, curating.discard, jobs.jobs, policy.policy),
        *(cameras.calibration, cameras.bases, cameras.bumps, cameras.geometry),
        *(archiving.sync, archiving.idle_sync, archiving.pull, archiving.workers),
    )
}


def main():
    parser = argparse.ArgumentParser(prog="python -m tools.bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(SECTIONS))
    names = parser.parse_args().names
    if unknown := set(names) - set(SECTIONS):
        parser.error(f"there is no benchmark {unknown.pop()}; choose from {', '.join(SECTIONS)}")
    missed = []

    def report(what, value, *, least=-math.inf, most=math.inf):
        met = least <= value <= most
        missed.extend([] if met else [what])
        target = f"at most {most:g}" if most < math.inf else f"at least {least:g}"
        print(f"{'ok    ' if met else 'MISSED'} {what}: {value:.4g} ({target})", flush=True)

    CACHE.mkdir(exist_ok=True)
    for name in names or SECTIONS:
        print(f"== {name}", flush=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:  # on a real disk, which /tmp may not be
            SECTIONS[name](Path(folder), report)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
