"""Turn one finished episode into its objects. Every byte is compared with its checksum on the way."""

import os
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import msgspec
import numpy as np
from numpy.typing import NDArray

from recorder.archive.format import (
    MAX_FRAME_PARTS,
    FrameIndex,
    Manifest,
    log_name,
    manifest_name,
    object_name,
    with_checksum,
)
from recorder.archive.read.layouts import ArchivedLayout
from recorder.media import mp4
from recorder.schema.episodes import EpisodeRecord
from recorder.schema.episodes.labels import Edits
from recorder.store import DatasetError
from recorder.store.format.checksums import folded, row_checksums
from recorder.store.format.chunks import read_chunk, read_rows
from recorder.store.format.header import Header, StoredArray
from recorder.store.format.paths import DatasetPaths, video_file
from recorder.store.format.rawlog import has_whole_log

_PART_STEPS = 300  # so that a kill or an outage costs only one part of a long episode
_BLOCK_BYTES = 1 << 20
MAX_OBJECT_BYTES = 5_000_000_000  # the most that S3 takes in one request


@dataclass
class _Blocks:
    """Read anew from the dataset each time that they are gone through."""

    read: Callable[[], Iterator[bytes]]

    def __iter__(self) -> Iterator[bytes]:
        return self.read()


def _part_steps(step_bytes: NDArray[np.int64]) -> int:
    """An episode has more than the usual number of parts only if one would be too large."""
    steps = max(_PART_STEPS, -(-len(step_bytes) // MAX_FRAME_PARTS))
    if np.add.reduceat(step_bytes, range(0, len(step_bytes), steps)).max() <= MAX_OBJECT_BYTES:
        return steps
    return max(1, MAX_OBJECT_BYTES // int(step_bytes.max()))


@dataclass
class Sealer:
    """Raises DatasetError if the episode is damaged or is taken away meanwhile, and no manifest appears."""

    paths: DatasetPaths
    header: Header
    record: EpisodeRecord
    span: range
    on_bytes: Callable[[int], None]  # called before they are sent, and it may wait

    def __post_init__(self) -> None:
        record, header = self.record, self.header
        self._own = {array.name: array for array in header.layout}
        table = read_rows(self.paths, header.checksums, self.span.start, self.span.stop)
        if record.steps != len(self.span) or folded(header.layout, table) != record.checksums:
            raise DatasetError("its checksums do not match its record")
        if not has_whole_log(self.paths, record.id):
            raise DatasetError("its raw log is cut or missing")
        self._crcs = {name: column.tolist() for name, column in zip(self._own, table.T, strict=True)}
        self._videos = {array.name: self._scan(array) for array in header.videos}

    def seal(self, layout: ArchivedLayout, edits: Edits, *, replace: bool = False) -> bool:
        """False if somebody else's manifest came first. What a killed run has sent is not sent again."""
        objects, folder = layout.objects, f"objects/{self.record.id}"
        there = {} if replace else objects.names(folder)
        record, steps, framed = self.record, range(self.record.steps), layout.framed
        self._sizes = {array.name: self._frame_sizes(array) for array in framed}

        def put(name: str, size_bytes: int, read: Callable[[], Iterator[bytes]]) -> None:
            stamp = there.get(name.removeprefix(f"{folder}/"), "")
            if not stamp.startswith(f"{size_bytes} "):  # one of another size was cut into other parts
                objects.put(name, _Blocks(read), replace=replace or bool(stamp), on_bytes=self.on_bytes)
            else:  # the manifest vouches for the sizes even of what is not sent
                deque(read(), maxlen=0)

        row_bytes = record.steps * sum(array.step_bytes for array in layout.numbers)
        put(object_name(record, "rows"), row_bytes, lambda: map(self._rows, layout.numbers))
        step_bytes = sum(map(np.array, self._sizes.values()), np.zeros(record.steps, np.int64))
        part_steps = _part_steps(step_bytes)
        for part, first in enumerate(steps[::part_steps] if framed else ()):
            own = slice(first, first + part_steps)
            read = partial(self._part, framed, steps[own])
            put(object_name(record, f"frames-{part}"), int(step_bytes[own].sum()), read)
        log_bytes = log_crc32 = 0
        for block in self._log():
            log_bytes, log_crc32 = log_bytes + len(block), zlib.crc32(block, log_crc32)
        put(log_name(record, log_crc32), log_bytes, self._log)
        objects.clear_drafts(folder)
        manifest = Manifest(
            record=msgspec.structs.replace(record, sealed=edits),
            part_steps=part_steps,
            frames={array.name: self._index(array.name) for array in framed},
            log_bytes=log_bytes,
            log_crc32=log_crc32,
        )
        return objects.put(manifest_name(record.id), [with_checksum(manifest)], replace=replace)

    def _read(self, name: str, start: int, size: int) -> bytes:
        """A failure here must not look like one of the archive's disk."""
        try:
            with open(name, "rb", buffering=0) as file:
                return os.pread(file.fileno(), size, start)
        except OSError as error:
            raise DatasetError(f"{name} cannot be read ({error.strerror})") from error

    def _log(self) -> Iterator[bytes]:
        at = 0
        while block := self._read(self.paths.log(self.record.id), at, _BLOCK_BYTES):
            at += len(block)
            yield block

    def _rows(self, array: StoredArray) -> bytes:
        rows = read_rows(self.paths, self._own[array.name], self.span.start, self.span.stop)
        if row_checksums(rows) != self._crcs[array.name]:
            raise DatasetError(f"{array.name} does not match its checksums")
        return rows.tobytes()

    def _scan(self, array: StoredArray) -> tuple[str, mp4.Index]:
        with open(path := f"{self.paths.root}/{video_file(self.record.id, array.spec.key)}", "rb") as file:
            index = mp4.scan(file, self.record.steps)
        if len(index.bounds) <= self.record.steps:
            raise DatasetError(f"the video of {array.name} is cut short")
        return path, index

    def _frame_sizes(self, array: StoredArray) -> list[int]:
        if video := self._videos.get(array.name):
            return [video[1].piece_at(step)[1] for step in range(self.record.steps)]
        own, sizes = self._own[array.name], []
        for step in self.span:
            try:
                sizes.append(os.path.getsize(own.chunk_path(self.paths, step)))
            except OSError:  # reading it says what is wrong
                sizes.append(len(read_chunk(self.paths, own, step)))
        return sizes

    def _part(self, arrays: list[StoredArray], steps: range) -> Iterator[bytes]:
        for array in arrays:
            yield from self._frames(array, steps)

    def _frames(self, array: StoredArray, steps: range) -> Iterator[bytes]:
        video, crcs, sizes = self._videos.get(array.name), self._crcs[array.name], self._sizes[array.name]
        chunk = partial(read_chunk, self.paths, self._own[array.name])
        for step in steps:
            frame = self._read(video[0], *video[1].piece_at(step)) if video else chunk(self.span[step])
            if zlib.crc32(frame) != crcs[step] or len(frame) != sizes[step]:
                raise DatasetError(f"{array.name}: its step {step} does not match its checksum")
            yield frame

    def _index(self, name: str) -> FrameIndex:
        sizes, crcs = (np.array(each[name], "<u4").tobytes() for each in (self._sizes, self._crcs))
        if name not in self._videos:
            return FrameIndex(sizes, crcs)
        path, index = self._videos[name]
        return FrameIndex(sizes, crcs, index.keys, self._read(path, 0, index.bounds[0]))
