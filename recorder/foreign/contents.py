"""Finds the ReplayBuffer in a folder, a zip or a URL, and lists what another program has put in it."""

import contextlib
import math
import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from recorder.foreign.step_clock import StepClock
from recorder.foreign.video_array import VideoArray
from recorder.foreign.zarr_array import MAX_STEPS, ZarrArray
from recorder.schema.episodes import with_tidy_names
from recorder.schema.errors import DatasetError
from recorder.schema.guess import time_key
from recorder.store.format.paths import STORE_NAME, neighbouring_format, refuse_importable
from recorder.store.read.files import Files, join
from recorder.store.read.lazy import LazyArray

MAX_EPISODES = 10_000_000
EPISODE_TEXTS = "episode_texts"  # a root attribute of the exports that keep no records
_MAX_DEPTH = 8


class _Texts(msgspec.Struct):
    task: str = ""
    operator: str = ""
    stages: list[str] = []


class Meta(Mapping[str, NDArray[Any]]):
    """`meta/`, read when asked for, so that one unreadable array does not hide the others."""

    def __init__(self, arrays: Mapping[str, ZarrArray]) -> None:
        self.arrays = arrays

    def __getitem__(self, key: str) -> NDArray[Any]:
        return self.arrays[key].whole()

    def __contains__(self, key: object) -> bool:
        return key in self.arrays

    def __iter__(self) -> Iterator[str]:
        return iter(self.arrays)

    def __len__(self) -> int:
        return len(self.arrays)


class Contents:
    """The arrays, videos and episodes of another program's store.

    With bad `episode_ends`, `ends_fault` explains, and `ends` stops before the first bad entry.
    """

    def __init__(self, source: Files, store: str, rate_hz: float | None, roles: Mapping[str, str]) -> None:
        self.source, self.store, self.root = source, store, store.rpartition("/")[0]
        group = source.json(join(store, "zarr.json"))
        self._array_class = ZarrArray if group is None else _format_3_array(source)
        attrs = _object(group.get("attributes") if group else source.json(join(store, ".zattrs")))
        # A web server may list no folders.
        listed = group.get("consolidated_metadata") if group else source.json(join(store, ".zmetadata"))
        self._consolidated = list(_object(_object(listed).get("metadata")))
        self.meta, stored = Meta(self.arrays("meta")), self.arrays("data")
        self.ends, self.ends_fault = self._read_ends()
        self.n_steps = int(self.ends[-1]) if len(self.ends) else 0
        self._texts: list[_Texts] = []
        with contextlib.suppress(msgspec.ValidationError):  # another program may use the name otherwise
            self._texts = msgspec.convert(attrs.get(EPISODE_TEXTS, []), list[_Texts])
        for array in stored.values():
            if not array.stored_shape:
                array.fault = array.fault or f"{array.name} is a single value, not an array of steps."
            array.show_steps(self.n_steps)
        self.data: dict[str, LazyArray] = {**stored}
        self.times = stored.get(time_key(stored, roles) or "")
        clock = StepClock(self.times, self.ends, rate_hz or _rate(attrs.get("rate_hz")))
        cameras = self._add_videos(clock)
        clock.measure(cameras[0].step_s if cameras else None)
        self.rate_hz, self.rate_is_stated = clock.rate_hz, clock.rate_hz is not None
        for camera in cameras if clock.rate_hz else ():
            camera.set_rate(clock.rate_hz or 0)
        if self.rate_hz is None and cameras and cameras[0].has_frame_a_step:
            self.rate_hz = cameras[0].fps
        if self.n_steps and not self.data:
            raise self._refusal("it has episode_ends, but no arrays can be listed in data/")

    def texts(self, index: int) -> dict[str, Any]:
        """An episode's task, operator and stage names, where one of our exports has stated them."""
        if len(self._texts) != len(self.ends):
            return {}
        return with_tidy_names(msgspec.structs.asdict(self._texts[index]))

    def _refusal(self, why: str) -> DatasetError:
        return DatasetError(
            f"{self.source.location} is not a ReplayBuffer: {why}. A ReplayBuffer holds all episodes end to "
            "end in data/<key>, and their ends in the array meta/episode_ends."
        )

    def arrays(self, group: str, depth: int = 0) -> dict[str, ZarrArray]:
        """By path within the group, as in "obs/state"."""
        found = {}
        children = self.source.children(join(self.store, group)) or sorted(
            {n[len(group) + 1 :].split("/")[0] for n in self._consolidated if n.startswith(f"{group}/")}
        )
        for child in children or (["episode_ends"] if group == "meta" else ()):
            if child.startswith(".") or child == "zarr.json":
                continue
            name = f"{group}/{child}"
            try:
                meta = self.source.json(join(self.store, name, self._array_class.METADATA))
            except DatasetError as error:
                found[child] = ZarrArray(self.source, self.store, name, {})
                found[child].fault = str(error)
                continue
            if meta is not None and meta.get("node_type") != "group":
                found[child] = self._array_class(self.source, self.store, name, meta)
            elif depth < _MAX_DEPTH and (meta or self.source.json(join(self.store, name, ".zgroup"))):
                found |= {f"{child}/{key}": array for key, array in self.arrays(name, depth + 1).items()}
        return found

    def _read_ends(self) -> tuple[NDArray[np.int64], str | None]:
        array = self.meta.arrays.get("episode_ends")
        if array is None:
            others = [key for key in self.meta if "episode_ends" in key]
            held = ", ".join(self.source.children(self.store)[:5]) or "nothing"
            raise self._refusal(
                f"its ends are split into meta/{', meta/'.join(others)}"
                if others
                else f"it has no meta/episode_ends (it holds {held})"
            )
        none = np.zeros(0, np.int64)
        if array.fault:
            return none, array.fault
        if array.ndim != 1 or (array.dtype.kind not in "iu" and len(array)):
            return none, f"{array.name} is {array.shape} {array.dtype}, and must be a list of integers."
        if len(array) > MAX_EPISODES:
            return (
                none,
                f"{array.name} claims an absurd {len(array):,} episodes; the limit is {MAX_EPISODES:,}.",
            )
        blocks = [none]
        for start in range(0, len(array), 4096):  # in blocks, to stop early in a claimed length with no data
            previous = int(blocks[-1][-1]) if start else 0
            block = array[start : start + 4096]
            ends = block.astype(np.int64)
            bad = np.flatnonzero((np.diff(ends, prepend=previous) <= 0) | (ends > MAX_STEPS) | (ends < 0))
            if bad.size:
                at = int(bad[0])
                why = "claims an absurd size" if int(block[at]) > MAX_STEPS else "does not increase"
                return np.concatenate([*blocks, ends[:at]]), (
                    f"{array.name} {why}: entry {start + at} is {block[at]}, after "
                    f"{ends[at - 1] if at else previous}. Each entry is the step after an episode's last, "
                    "counted from the start of the store. Correct it, or restore it from a backup."
                )
            blocks.append(ends)
        return np.concatenate(blocks), None

    def _add_videos(self, clock: StepClock) -> list[VideoArray]:
        if not self.n_steps:
            return []
        for videos in dict.fromkeys([join(self.store, "videos"), join(self.root, "videos")]):
            folders = [name for name in self.source.children(videos) if name.isdecimal()]
            files = {file for name in folders[:16] for file in self.source.children(f"{videos}/{name}")}
            for file in sorted(files, key=lambda file: (len(file), file)):
                if (match := re.fullmatch(r"(\d+)\.mp4", file, re.I)) and (
                    key := f"camera_{match[1]}"
                ) not in self.data:
                    names = [f"{videos}/{episode}/{file}" for episode in range(len(self.ends))]
                    self.data[key] = VideoArray(self.source, key, names, self.ends, clock.times_s)
        return [array for array in self.data.values() if isinstance(array, VideoArray)]


def _format_3_array(source: Files) -> type[ZarrArray]:
    try:
        from recorder.foreign.zarr_3 import Format3Array
    except ImportError as error:
        raise DatasetError(
            f"{source.location} is in zarr format 3, which takes zarr 3 to read.",
            fix="Under Python 3.11 or later, run: pip install 'zarr>=3'. There, ReplayBuffer.save_to_path "
            "makes a copy in format 2, which opens here.",
        ) from error
    return Format3Array


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _rate(value: Any) -> float | None:
    return float(value) if isinstance(value, int | float) and 0 < value < math.inf else None


def find_store(source: Files) -> str:
    """The name of the zarr store among these files."""

    def has(folder: str, *names: str) -> bool:
        return any(source.read(join(folder, name)) is not None for name in names)

    folder = ""
    for _ in range(_MAX_DEPTH):
        for name in (folder, join(folder, STORE_NAME)):
            if has(name, ".zgroup", "zarr.json", "meta/episode_ends/.zarray", ".zarray"):
                return name
        refuse_importable(source.location)
        if refusal := neighbouring_format(source.location, partial(has, folder)):
            raise DatasetError(refusal, fix="Give the dataset that it was made from.")
        children = source.children(folder)
        # A zip's top folder has any name. On a disk, a folder of datasets is not taken for one of them.
        if len(children) != 1 or type(source) is Files:
            break
        folder = join(folder, children[0])
    stores = [name for name in children if name.lower().endswith((".zarr", ".zip"))]
    raise DatasetError(
        f"{source.location} is not a ReplayBuffer: it is no zarr store, and holds no {STORE_NAME}. "
        + (f"Did you mean {join(source.location, stores[0])}?" if stores else "Give a dataset's path.")
    )
