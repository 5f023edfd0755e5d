"""Our own zarr writer and reader against zarr-python, which is why we keep them."""

import numpy as np
import zarr

from recorder.store import ReplayBuffer
from recorder.store.format.header import ArraySpec
from recorder.store.format.layout import Layout
from recorder.store.format.records import new_episode_id
from recorder.store.write.writer import DatasetWriter

from .reading import large, per_cpu_s

STEPS, STEPS_A_CHECKPOINT = 600, 15


def beside_zarr(folder, report):
    starts = np.random.default_rng(0).integers(99_000, size=2000).tolist()
    ours = ReplayBuffer(large(100))["action"]
    theirs = zarr.open_group(str(large(100) / "replay_buffer.zarr"), mode="r")["data/action"]
    assert np.array_equal(ours[:], theirs[:])
    reads_ms = [1e3 / per_cpu_s(lambda at, a=a: a[at : at + 16], starts) for a in (ours, theirs)]
    print("  CPU for a window of 16 steps: ours {:.3f} ms, zarr {:.3f} ms".format(*reads_ms))
    report(f"our reader's CPU over zarr {zarr.__version__}'s", reads_ms[0] / reads_ms[1], most=1)

    layout = Layout(30, (ArraySpec("action", (6,), "float64"),))
    facts = {"task": "", "operator": "", "rig": {}, "devices": {}, "software_version": ""}
    with DatasetWriter(folder / "ours", layout) as writer:
        writer.begin(episode_id=new_episode_id(), started_unix_s=0, **facts)

        def append(step):
            writer.append({"action": np.full(6, step)}, {})
            if (step + 1) % STEPS_A_CHECKPOINT == 0:
                writer.checkpoint()

        ours_ms = 1e3 / per_cpu_s(append, range(STEPS))
        writer.finish(status="complete", outcome=None, counts={}, warnings=())
    theirs = zarr.open_array(str(folder / "theirs"), mode="w", shape=(0, 6), chunks=ours.chunks, dtype="f8")
    theirs_ms = 1e3 / per_cpu_s(lambda step: theirs.append(np.full((1, 6), step)), range(STEPS))
    print(f"  CPU to append a row: ours {ours_ms:.3f} ms with its checkpoints, zarr {theirs_ms:.3f} ms")
    report("our writer's CPU over zarr's", ours_ms / theirs_ms, most=1)
