"""How much two cores and one disk carry."""

import random
import time

import numpy as np

from . import peers
from .filling import fill
from .rigs import daemon_on, record, rig_text
from .stalls import watch_stalls


def _carry(folder, report, what, rig, seconds):
    with daemon_on(folder, rig) as daemon, watch_stalls() as stalls:
        shares, memory, verdict = record(daemon, seconds)
    counts = daemon.buffer().episodes[0].counts
    print(f"  {what}: {verdict}; {sum(shares.values()):.2f} cores")
    print(f"  stalls of the machine itself (core, seconds): {stalls}")
    troubles = sum(sum(counts[name].values()) for name in ("held_steps", "dropped_frames", "lost_messages"))
    report(f"{what}: seconds recorded", verdict["duration_s"], least=seconds - 1)
    report(f"{what}: frames dropped and steps held", troubles, most=0)
    report(f"{what}: the largest process, MB", max(map(max, memory.values())), most=200)
    return memory if verdict["status"] == "complete" else None


def twelve(folder, report):
    with peers.paced_jpeg() as bare:
        time.sleep(5)
    print(f"  a bare encode at a camera's pace takes {bare['cpu_ms']:.2f} ms")
    for cameras in (12, 8, 5, 3):  # a slower machine still shows what it can carry, and its memory
        what = f"{cameras} cameras"
        if memory := _carry(folder / str(cameras), report, what, rig_text(cameras), 600):
            sizes = (f"{name} {mb[1]:.0f} {mb[-1]:.0f}" for name, mb in memory.items())
            print(f"  MB after 2 and 10 minutes: {', '.join(sizes)}")
            growth_mb = max(mb[-1] - mb[1] for mb in memory.values())
            report(f"{what}: the largest growth from minute 2 to 10, MB", growth_mb, most=5)
            return


def depth(folder, report):
    _carry(folder, report, "3 at 1280x720 with depth", rig_text(3, width=1280, height=720, depth=True), 60)


def stops(folder, report):
    rng, rig = random.Random(0), rig_text(3)
    for episodes in (0, 1000):
        daemon = daemon_on(folder / str(episodes), rig)
        fill(daemon.rig_file, daemon.dataset, episodes, steps=1)
        durable_s, restarted_s = [], []
        with daemon:
            daemon.start()
            for _ in range(100):
                time.sleep(rng.uniform(0.3, 0.8))  # any moment between two checkpoints
                start_s = time.monotonic()
                assert daemon.call("stop")["status"] == "complete"
                durable_s.append(time.monotonic() - start_s)
                daemon.when_ready("start")
                restarted_s.append(time.monotonic() - start_s)
        print(f"  from episode {episodes}: stop to durable, median {np.median(durable_s) * 1e3:.0f} ms")
        report(
            f"stop to durable from episode {episodes}, p99 ms", np.percentile(durable_s, 99) * 1e3, most=250
        )
        report(
            f"stop to the next start from episode {episodes}, p99 ms",
            np.percentile(restarted_s, 99) * 1e3,
            most=250,
        )
