"""Finds the episodes of a damaged or half-copied dataset that still hold what was recorded. Writes nothing.

No one file is trusted. A finished episode is proved by its own record, which has a checksum of each array,
so it is found even if `episode_ends`, the ids or the table of checksums is wrong.
"""

import contextlib
import itertools
import os
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from recorder.media import mp4
from recorder.schema.episodes import EpisodeRecord
from recorder.schema.errors import DatasetError
from recorder.schema.words import count
from recorder.store.format.checksums import folded, row_checksums
from recorder.store.format.chunks import read_chunk, read_rows
from recorder.store.format.header import ENDS, IDS, Header, StoredArray, read_length
from recorder.store.format.paths import DatasetPaths, is_id, video_file
from recorder.store.format.records import read_record, recorded_ids
from recorder.work import counted


@dataclass(frozen=True)
class IntactEpisode:
    record: EpisodeRecord  # as it is to be stored
    start: int
    checksums: NDArray[Any]  # a row for each step, and a column for each array
    note: str = ""  # how its record differs from the one that was found


@dataclass(frozen=True)
class IntactEpisodes:
    kept: list[IntactEpisode]
    lost: dict[str, str]  # by id, why
    index: list[tuple[str, int]]  # each id and end, as far as they can be read

    @property
    def keeps_the_index(self) -> bool:
        return self.index == [(each.record.id, each.start + each.record.steps) for each in self.kept]


def _entries(paths: DatasetPaths, array: StoredArray, *, committed: bool) -> list[Any]:
    """As many as can be read. Unless `committed`, also those past the array's stated length."""
    length = None
    found: list[Any] = []
    with contextlib.suppress(DatasetError):
        length = read_length(paths, array) if committed else None
    with contextlib.suppress(DatasetError):
        while length is None or len(found) < length:
            found += np.frombuffer(
                read_chunk(paths, array, len(found) // array.chunk_steps), array.dtype
            ).tolist()
    return found[:length]


def _step_checksums(paths: DatasetPaths, array: StoredArray, episode_id: str, steps: range) -> Iterator[int]:
    """Of the steps as they are on disk, up to the first that cannot be read."""
    with contextlib.suppress(DatasetError, OSError):
        if array.is_video:
            with open(f"{paths.root}/{video_file(episode_id, array.spec.key)}", "rb") as file:
                index = mp4.scan(file, len(steps))
                for at, size in map(index.piece_at, range(len(index.bounds) - 1)):
                    yield zlib.crc32(mp4.read_at(file, at, size))
        elif array.is_frames:
            yield from (zlib.crc32(read_chunk(paths, array, step)) for step in steps)
        else:
            for part in _by_chunk(array, steps):
                yield from row_checksums(read_rows(paths, array, part.start, part.stop))


def _by_chunk(array: StoredArray, steps: range) -> Iterator[range]:
    size = array.chunk_steps
    for first in range(steps.start // size * size, steps.stop, size):
        yield range(max(first, steps.start), min(first + size, steps.stop))


class _Search:
    """Tries each episode where it may lie, and keeps those that match their checksums."""

    def __init__(self, paths: DatasetPaths, header: Header) -> None:
        self._paths, self._header = paths, header
        self.kept: dict[int, IntactEpisode] = {}  # by start
        self.ends: list[int] = []  # of the finished episodes that are kept
        self.lost: dict[str, str] = {}

    def finished(self, record: EpisodeRecord, starts: Iterable[int]) -> bool:
        """Keep it at the first of these starts at which every array matches its record."""
        arrays = sorted(self._header.layout, key=lambda array: array.is_frames)  # the cheap ones first
        tried = set[int]()
        for start in (start for start in starts if start not in self.kept and start not in tried):
            tried.add(start)
            found = {}
            for array in arrays:
                steps = range(start, start + record.steps)
                found[array.name] = list(_step_checksums(self._paths, array, record.id, steps))
                checksum = folded([array], np.reshape(found[array.name], (-1, 1)))
                if len(found[array.name]) < record.steps or not checksum.items() <= record.checksums.items():
                    self.lost.setdefault(record.id, f"{array.name} does not match its record")
                    break
            else:
                table = np.array([found[array.name] for array in self._header.layout], np.uint32).T
                self.kept[start] = IntactEpisode(record, start, table)
                self.ends.append(start + record.steps)
                self.lost.pop(record.id, None)
                return True
        return False

    def unfinished(self, episode_id: str, record: EpisodeRecord | None, steps: range) -> None:
        """With no finished record to prove it, keep the first steps that match their own checksums."""
        if any(each.start <= steps.start < each.start + each.record.steps for each in self.kept.values()):
            return
        stop = min([steps.stop, *(start for start in self.kept if start > steps.start)])
        blocks = [np.empty((0, len(self._header.layout)), np.uint32)]
        with contextlib.suppress(DatasetError):
            for part in _by_chunk(self._header.checksums, range(steps.start, stop)):
                blocks.append(read_rows(self._paths, self._header.checksums, part.start, part.stop))
        table = np.concatenate(blocks)
        for at, array in enumerate(self._header.layout):
            found = _step_checksums(self._paths, array, episode_id, steps[: len(table)])
            pairs = zip(found, table[:, at].tolist(), strict=False)
            table = table[: sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))]
        if not len(table):
            self.lost[episode_id] = "none of its steps match their checksums"
            return
        reason = (
            "the dataset was copied or stopped while it was recorded" if record else "its record was lost"
        )
        record = msgspec.structs.replace(
            record or EpisodeRecord(id=episode_id, status="recording", started_unix_s=0.0),
            status="interrupted",
            reason=reason,
            steps=len(table),
            checksums=folded(self._header.layout, table),
        )
        note = f"Kept {count(len(table), 'step')} of episode {episode_id} as interrupted: {reason}."
        self.kept[steps.start] = IntactEpisode(record, steps.start, table, note)


def find_intact(paths: DatasetPaths, header: Header) -> IntactEpisodes:
    ends = _entries(paths, ENDS, committed=True)
    ids = [raw.decode("ascii", "replace") for raw in _entries(paths, IDS, committed=False)]
    ids = [text if is_id(text) else "" for text in ids]
    index = list(zip(ids + [""] * len(ends), ends, strict=False))
    listed = {
        episode_id: range(start, end)
        for (episode_id, end), start in zip(index, [0, *ends], strict=False)
        if episode_id
    }
    search, records = _Search(paths, header), {}
    for episode_id in recorded_ids(paths):
        try:
            records[episode_id] = read_record(paths, episode_id)
        except DatasetError as error:
            search.lost[episode_id] = f"its record cannot be read ({error})"
    position = 0
    every = dict.fromkeys([*listed, *filter(None, ids), *sorted(records)])
    for episode_id in counted("Checking the episodes", every, len(every)):
        record = records.get(episode_id)
        if record is None or record.status == "recording" or not record.steps:
            continue
        if episode_id not in listed and os.path.isdir(paths.trashed(episode_id)):
            search.lost[episode_id] = "it was discarded, and is in the trash"
            continue
        likely = [listed[episode_id].start] if episode_id in listed else []
        starts = (s for s in itertools.chain(likely, [position, 0], search.ends, ends) if s >= 0)
        if search.finished(record, starts):
            position = next(reversed(search.kept))
        position += record.steps
    for episode_id, steps in listed.items():
        record = records.get(episode_id)
        if (record is None or record.status == "recording" or not record.steps) and steps.start >= 0:
            search.lost.pop(episode_id, None)
            search.unfinished(episode_id, record, steps)
    return IntactEpisodes([search.kept[start] for start in sorted(search.kept)], search.lost, index)
