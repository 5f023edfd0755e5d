import json
from pathlib import Path

from recorder.media.codecs import encode_frame
from recorder.store import ReplayBuffer
from recorder.store.format.header import ArraySpec
from recorder.store.format.layout import Layout
from recorder.store.write.writer import DatasetWriter

VECTORS = json.loads((Path(__file__).parents[1] / "vectors.json").read_text())


def make_buffer(path, episodes, endings=None, attrs=None):
    """`episodes` are dicts of arrays; `endings` are further arguments for `finish`, one dict an episode."""
    specs = tuple(
        ArraySpec(
            key, a.shape[1:], a.dtype.name, "lossless" if a.ndim == 4 else "rows", (attrs or {}).get(key, {})
        )
        for key, a in episodes[0].items()
    )
    with DatasetWriter(path, Layout(10, specs)) as writer:
        for index, episode in enumerate(episodes):
            writer.begin(
                episode_id=f"e{index}",
                task="",
                operator="",
                rig={},
                devices={},
                software_version="",
                started_unix_s=0,
            )
            for values in zip(*episode.values(), strict=True):
                step = [encode_frame(v, "lossless") if v.ndim == 3 else v for v in values]
                writer.append(dict(zip(episode, step, strict=True)), {})
            writer.finish(
                **{"status": "complete", "counts": {}, "warnings": (), **(endings[index] if endings else {})}
            )
    return ReplayBuffer(path)
