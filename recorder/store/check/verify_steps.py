"""Read every step of some of our episodes, and say which do not match their checksums or go back in time."""

import contextlib
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from recorder.schema.errors import DatasetError
from recorder.schema.guess import time_key
from recorder.store.buffer import ReplayBuffer
from recorder.store.check.findings import Flaw
from recorder.store.format.checksums import folded, rows_match
from recorder.store.format.chunks import read_chunk, read_rows
from recorder.store.format.header import Header, StoredArray
from recorder.store.format.paths import DatasetPaths
from recorder.store.read.checks import cause_of
from recorder.store.read.lazy import LazyArray

_BLOCK_BYTES = 1 << 20


class EpisodeSpan(NamedTuple):
    episode_id: str
    span: slice
    checksums: dict[str, int] | None  # from its record, if that is finished


class Fault(NamedTuple):
    message: str
    key: str
    step: int | None = None
    repairable: bool = True


def flaws_of(episode_id: str, faults: Iterable[Fault]) -> list[Flaw]:
    return [Flaw(each.message, episode_id, each.key, each.step, each.repairable) for each in faults]


def step_faults(
    paths: DatasetPaths, header: Header, buffer: ReplayBuffer, batch: Sequence[EpisodeSpan]
) -> Iterator[list[Fault]]:
    """For each episode. Only an array that fails as a whole is gone through step by step."""
    first, stop, name = batch[0].span.start, batch[-1].span.stop, header.checksums.name
    try:
        table = read_rows(paths, header.checksums, first, stop)
    except DatasetError as error:
        if len(batch) == 1:
            yield [Fault(str(error), name)]
        else:
            for each in batch:
                yield from step_faults(paths, header, buffer, [each])
        return
    doubtful = [
        (at, array)
        for at, array in enumerate(header.layout)
        if not _is_sound(paths, array, first, table[:, at])
    ]
    times_rise = _times_rise(paths, header, buffer, batch)
    for _, span, checksums in batch:
        own, faults = table[span.start - first : span.stop - first], []
        if checksums is not None and folded(header.layout, own) != checksums:
            faults.append(Fault(f"{name} does not match the episode's record", name))
        for at, array in doubtful:
            if array.is_video:
                found = _video_faults(buffer[array.spec.key], span)
            else:
                found = _faults(paths, array, span, own[:, at].tolist())
            if fault := next(found, None):
                more = sum(1 for _ in found)
                faults.append(Fault(fault[1] + (f" (and {more} more)" if more else ""), array.name, fault[0]))
        yield faults if times_rise else [*faults, *time_faults(buffer, span)]


def _is_sound(paths: DatasetPaths, array: StoredArray, first: int, crcs: NDArray[Any]) -> bool:
    """False for frames, since each has to be read by itself in any case."""
    size = max(1, _BLOCK_BYTES // array.step_bytes)
    blocks = ((first + at, crcs[at : at + size]) for at in range(0, len(crcs), size))
    with contextlib.suppress(DatasetError):
        return not array.is_frames and all(
            rows_match(read_rows(paths, array, start, start + len(own)), own) for start, own in blocks
        )
    return False


def _times_rise(
    paths: DatasetPaths, header: Header, buffer: ReplayBuffer, batch: Sequence[EpisodeSpan]
) -> bool:
    """Within each episode. From one to the next they may fall."""
    name, first = f"data/{time_key(buffer, {})}", batch[0].span.start
    if (array := next((each for each in header.layout if each.name == name), None)) is None:
        return True
    with contextlib.suppress(DatasetError):
        times = read_rows(paths, array, first, batch[-1].span.stop).ravel()
        late = first + 1 + np.flatnonzero(times[1:] <= times[:-1])
        return set(late.tolist()) <= {each.span.start for each in batch}
    return False


def time_faults(buffer: ReplayBuffer, span: slice) -> Iterator[Fault]:
    with contextlib.suppress(DatasetError):  # damage is reported with the checksums
        times = buffer[key][span].ravel() if (key := time_key(buffer, {})) else np.zeros(0)
        if (late := np.flatnonzero(times[1:] <= times[:-1])).size:
            step = span.start + int(late[0]) + 1
            yield Fault(f"data/{key} does not increase at step {step}", f"data/{key}", step, repairable=False)


def _video_faults(video: LazyArray, span: slice) -> Iterator[tuple[int, str]]:
    for step in range(span.start, span.stop):
        try:
            video.encoded(step)  # which compares it with its checksum
        except DatasetError as error:
            yield step, cause_of(error)


def _faults(
    paths: DatasetPaths, array: StoredArray, span: slice, crcs: list[int]
) -> Iterator[tuple[int, str]]:
    steps, size = array.chunk_steps, array.step_bytes
    for index in range(span.start // steps, -(-span.stop // steps)):
        first = index * steps
        inside = range(max(first, span.start), min(first + steps, span.stop))
        try:
            chunk = read_chunk(paths, array, index)
        except DatasetError as error:
            yield inside[0], str(error)
            continue
        for step in inside:
            at = (step - first) * size
            if zlib.crc32(chunk if array.is_frames else chunk[at : at + size]) != crcs[step - span.start]:
                yield step, f"{array.name}: step {step} does not match its checksum"
