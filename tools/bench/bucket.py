"""What an archive costs in a real S3 server: `python -m tools.bench.bucket`, after `make interop`."""

import random
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from recorder.archive.read.catalog import find_archive
from recorder.archive.syncing import sync_dataset
from recorder.store import ReplayBuffer
from recorder.store.quality import HELD
from tools.interop import sandbox

from .archiving import photographed
from .curating import RIG, filled
from .rigs import ARM, daemon_on, record, rig_text
from .workload import CACHE

TAKE_S, TAKES = 20, 6


@contextmanager
def costed(what):
    start_s, start_cpu_s = time.monotonic(), time.process_time()
    with sandbox.counting_requests() as requests:
        yield
    took = f"{time.monotonic() - start_s:.2f} s, {time.process_time() - start_cpu_s:.2f} s of CPU"
    print(f"{what}: {took}, {len(requests)} requests {dict(Counter(requests))}", flush=True)


def takes(folder):
    """Takes with and without an uploader alternate, so that a slow minute falls on both."""
    totals = {"": Counter(), '[sync]\nto = "s3://lab/takes"\n': Counter()}
    for turn in range(3):
        for number, (table, total) in enumerate(totals.items()):
            with daemon_on(folder / f"rig-{turn}-{number}", rig_text(3) + table) as daemon:
                verdicts = [record(daemon, TAKE_S)[2] for _ in range(TAKES)]
                if table:
                    daemon.wait_status(lambda status: not status["sync"]["waiting_episodes"], timeout_s=120)
            total.update(verdict["status"] for verdict in verdicts)
            flags = daemon.buffer().quality["flags"][:]
            total.update(steps=len(flags), held=int(np.count_nonzero(flags & HELD)))
    for table, total in totals.items():
        print(f"Takes {'with' if table else 'without'} an uploader: {dict(total)}", flush=True)
    buffer = ReplayBuffer("s3://lab/takes")
    (layout,) = find_archive("s3://lab/takes").layouts
    manifest = layout.manifest(episode_id := buffer.episode_ids[-1])
    size_kb = len(layout.objects.get(f"episodes/{episode_id}.json")) / 1e3
    print(
        f"A take of {TAKE_S} s has a manifest of {size_kb:.0f} kB and a log of {manifest.log_bytes:,} bytes."
    )


def one_episode(folder):
    archive = "s3://lab/one"
    sync_dataset(dataset := photographed(folder, 1, 900), archive)
    photographed(folder, 1, 900)
    with costed("Sending 30 s of three cameras"):
        done = sync_dataset(dataset, archive, in_background=True, only_news=True)
    (layout,), (episode_id,) = find_archive(archive).layouts, done.sent
    print(
        f"  {len(layout.objects.names(f'objects/{episode_id}')) + 1} objects, {done.sent_bytes / 1e6:.0f} MB"
    )
    camera = ReplayBuffer(archive)["camera_1"]
    with costed("500 random frames"):
        for step in random.Random(0).sample(range(len(camera)), 500):
            camera[step]


def many_episodes(folder):
    archive, dataset = "s3://lab/many", filled(folder, RIG + ARM, 5000, 10)
    with costed("Sending 5,000 short episodes"):
        sync_dataset(dataset, archive)
    with costed("A sync with nothing new"):
        sync_dataset(dataset, archive)
    (layout,) = find_archive(archive).layouts
    with costed("Listing them"):
        layout.listing()
    with costed("Opening them"):
        assert ReplayBuffer(archive).n_episodes == 5000


def main():
    CACHE.mkdir(exist_ok=True)
    sandbox.enter(CACHE / "home")
    with tempfile.TemporaryDirectory(dir=CACHE) as top:
        server = sandbox.S3Server(Path(top) / "s3", volumes=100)
        try:
            for part in (one_episode, many_episodes, takes):
                (folder := Path(top) / part.__name__).mkdir()
                part(folder)
        finally:
            server.kill()


if __name__ == "__main__":
    main()
