"""The bare ReplayBuffer that Diffusion Policy and UMI both take: flat `data/` and `meta/`, zarr format 2."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.export.options import ExportError
from recorder.export.plan import Clip, Plan
from recorder.export.video import check_steps
from recorder.export.work import Progress, parallel_each
from recorder.store import (
    ENDS,
    EPISODE_TEXTS,
    IDS,
    ArraySpec,
    ArrayWriter,
    Layout,
    Put,
    ReplayBuffer,
    put_groups,
)


@dataclass(frozen=True)
class Output:
    """An array of `data/`, and where a clip's steps come from."""

    spec: ArraySpec
    blocks: Callable[[Clip], Iterable[NDArray[Any]]]


def unchanged(plan: Plan, name: str, new_name: str | None = None, **attrs: Any) -> Output:
    key = plan.keys[name]
    codec = "lossless" if key.is_framed else "rows"
    spec = ArraySpec(new_name or name, key.shape, key.dtype.name, codec, key.attrs | attrs)
    return Output(spec, partial(plan.blocks, name=name))


def write_store(put: Put, plan: Plan, outputs: Sequence[Output], progress: Progress | None = None) -> None:
    attrs = {"rate_hz": plan.stated_rate_hz} if plan.stated_rate_hz else {}
    put_groups(put, ("data", "meta"), attrs | {EPISODE_TEXTS: [clip.texts for clip in plan.clips]})
    for array, values in ((ENDS, plan.episode_ends), (IDS, np.array([c.id for c in plan.clips], IDS.dtype))):
        ArrayWriter.of(put, array, len(values)).add(values)
    arrays = Layout(1.0, tuple(output.spec for output in outputs)).stored()  # only for its chunk lengths
    framed = []
    for array, output in zip(arrays, outputs, strict=True):
        writer = ArrayWriter.of(put, array, plan.n_steps)
        framed += [(writer, output)] if array.is_frames else []
        for block in () if array.is_frames else (b for clip in plan.clips for b in output.blocks(clip)):
            writer.add(block)

    def put_frames(clip: Clip) -> None:
        for writer, output in framed:
            for step, frame in enumerate(
                (frame for block in output.blocks(clip) for frame in block), clip.start
            ):
                writer.put_band(step, frame[None])
        if progress:
            progress.advance(len(clip))

    parallel_each(put_frames, plan.clips)


def check_store(path: Path, plan: Plan, outputs: Sequence[Output]) -> None:
    if not np.array_equal(ReplayBuffer(path).episode_ends, plan.episode_ends):
        raise ExportError("The export did not read back: its episodes differ.")

    def check(clip: Clip) -> None:
        buffer = ReplayBuffer(path)
        for output in outputs:
            spec, at = output.spec, 0
            for block in output.blocks(clip):
                check_steps(buffer[spec.key], clip, at, block.astype(spec.dtype), lossy=spec.codec == "jpeg")
                at += len(block)

    parallel_each(check, plan.clips)
