"""Large datasets, made by the real writer without waiting for them to be recorded."""

import sys

import numpy as np

from recorder.media.codecs import encode_frame
from recorder.rig import arrays
from recorder.rig.file import load_rig
from recorder.store.format.records import new_episode_id
from recorder.store.write.writer import DatasetWriter
from tests.store.samples import Unsynced

from .rigs import plugin_path


def fill(rig_file, dataset, episodes, steps, *, synced=True, jpegs=()):
    """Every step is zeros, but that cameras show `jpegs` in turn if there are any."""
    sys.path.append(str(plugin_path()))
    rig = load_rig(rig_file, dataset)
    layout, row = arrays.layout(rig), {"data": {}, "quality": {}}
    for array in layout.arrays:
        zeros = np.zeros(array.shape, array.dtype)
        row[array.group][array.key] = zeros if array.codec == "rows" else encode_frame(zeros, array.codec)
    facts = {"task": "", "operator": "", "rig": rig.resolved(), "devices": {}, "software_version": ""}
    with DatasetWriter(dataset, layout, fs=None if synced else Unsynced()) as writer:
        for _ in range(episodes):
            writer.begin(episode_id=new_episode_id(), started_unix_s=0, **facts)
            for step in range(steps):
                images = {
                    a.key: jpegs[step % len(jpegs)] for a in layout.arrays if jpegs and a.codec == "jpeg"
                }
                writer.append(row["data"] | images | {"timestamp": step / 30}, row["quality"])
            writer.finish(status="complete", outcome="success", counts={}, warnings=())
