"""The bare ReplayBuffer that Diffusion Policy and UMI both take: flat `data/` and `meta/`, zarr format 2."""

import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.export.clips import Clip
from recorder.export.plan import Plan
from recorder.export.video import check_steps
from recorder.export.work import carried, check_each, clip_results
from recorder.foreign.contents import EPISODE_TEXTS
from recorder.schema.errors import ExportError
from recorder.store import ReplayBuffer
from recorder.store.format.header import ENDS, IDS, ArraySpec
from recorder.store.format.layout import Layout
from recorder.store.whole.bulk import ArrayWriter, Put, folder_put, put_groups, zip_put
from recorder.work import Progress


@dataclass(frozen=True)
class Output:
    """An array of `data/`, and where a clip's steps come from."""

    spec: ArraySpec
    blocks: Callable[[Clip], Iterable[NDArray[Any]]]


def unchanged(plan: Plan, name: str, new_name: str | None = None, **attrs: Any) -> Output:
    key = plan.keys[name]
    codec = "lossless" if key.is_framed else "rows"
    spec = ArraySpec(new_name or name, key.shape, key.dtype.name, codec, key.stated_attrs | attrs)
    return Output(spec, partial(plan.blocks, name=name))


@contextmanager
def _filling(path: Path) -> Iterator[Put]:
    if path.suffix != ".zip":
        yield folder_put(path)
        return
    with zipfile.ZipFile(path, "w") as archive:
        yield zip_put(archive)


def write_store(path: Path, plan: Plan, outputs: Sequence[Output], progress: Progress | None = None) -> None:
    """To a folder or a zip. A zip takes one writer, so each clip's frames come in a zip of their own."""

    def place_of(clip: Clip) -> Path:
        return path.with_name(f"{clip.index}.part.zip") if path.suffix == ".zip" else path

    def write_clip(clip: Clip) -> list[list[NDArray[Any]] | None]:
        with _filling(place_of(clip)) as put:
            for array, output in framed:
                writer = ArrayWriter.of(put, array, plan.n_steps, describe=False)
                for step, frame in enumerate(chain.from_iterable(output.blocks(clip)), clip.start):
                    writer.put_band(step, frame[None])
        return [carried(clip, output.blocks(clip)) for _, output in numbers]

    arrays = Layout(1.0, tuple(output.spec for output in outputs)).stored()  # only for its chunk lengths
    framed = [pair for pair in zip(arrays, outputs, strict=True) if pair[0].is_frames]
    numbers = [pair for pair in zip(arrays, outputs, strict=True) if not pair[0].is_frames]
    with _filling(path) as put, clip_results(plan, write_clip, progress) as written:
        _put_meta(put, plan)
        writers = {array.name: ArrayWriter.of(put, array, plan.n_steps) for array in arrays}
        for clip, rows in written:
            for (array, output), blocks in zip(numbers, rows, strict=True):
                for block in blocks or output.blocks(clip):
                    writers[array.name].add(block)
            if (part := place_of(clip)) != path:
                with zipfile.ZipFile(part) as frames:
                    for name in frames.namelist():
                        put(name, frames.read(name))
                part.unlink()


def _put_meta(put: Put, plan: Plan) -> None:
    attrs = {"rate_hz": plan.stated_rate_hz} if plan.stated_rate_hz else {}
    put_groups(put, ("data", "meta"), attrs | {EPISODE_TEXTS: [clip.texts for clip in plan.clips]})
    for array, values in ((ENDS, plan.episode_ends), (IDS, np.array([c.id for c in plan.clips], IDS.dtype))):
        ArrayWriter.of(put, array, len(values)).add(values)


def check_store(path: Path, plan: Plan, outputs: Sequence[Output]) -> None:
    if not np.array_equal((buffer := ReplayBuffer(path)).episode_ends, plan.episode_ends):
        raise ExportError("The export did not read back: its episodes differ.")

    def check(clip: Clip) -> None:
        for output in outputs:
            spec, at = output.spec, 0
            for block in output.blocks(clip):
                check_steps(buffer[spec.key], clip, at, block.astype(spec.dtype), lossy=spec.codec == "jpeg")
                at += len(block)

    check_each(plan, check, plan.clips)
