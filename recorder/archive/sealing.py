"""Turn one finished episode into its objects. Every byte is compared with its checksum on the way."""

import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain

import msgspec
import numpy as np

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
        self._sizes: dict[str, list[int]] = {array.name: [] for array in layout.framed}

        def put(name: str, blocks: Iterable[bytes]) -> None:
            if name.removeprefix(f"{folder}/") not in there:
                objects.put(name, self._metered(blocks), replace=replace)
            for _ in blocks:  # the manifest needs the sizes even of what was not sent
                pass

        record, steps, framed = self.record, range(self.record.steps), layout.framed
        part_steps = max(_PART_STEPS, -(-record.steps // MAX_FRAME_PARTS))
        put(object_name(record, "rows"), map(self._rows, layout.numbers))
        for part, first in enumerate(steps[::part_steps] if framed else ()):
            frames = (self._frames(array, steps[first : first + part_steps]) for array in framed)
            put(object_name(record, f"frames-{part}"), chain.from_iterable(frames))
        log_bytes = log_crc32 = 0
        for block in self._log():
            log_bytes, log_crc32 = log_bytes + len(block), zlib.crc32(block, log_crc32)
        put(log_name(record, log_crc32), self._log())
        objects.clear_drafts(folder)
        manifest = Manifest(
            record=msgspec.structs.replace(record, sealed=edits),
            part_steps=part_steps,
            frames={array.name: self._index(array.name) for array in framed},
            log_bytes=log_bytes,
            log_crc32=log_crc32,
        )
        return objects.put(manifest_name(record.id), [with_checksum(manifest)], replace=replace)

    def _metered(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        for block in blocks:
            self.on_bytes(len(block))
            yield block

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

    def _frames(self, array: StoredArray, steps: range) -> Iterator[bytes]:
        video, crcs, sizes = self._videos.get(array.name), self._crcs[array.name], self._sizes[array.name]
        chunk = partial(read_chunk, self.paths, self._own[array.name])
        for step in steps:
            frame = self._read(video[0], *video[1].piece_at(step)) if video else chunk(self.span[step])
            if zlib.crc32(frame) != crcs[step]:
                raise DatasetError(f"{array.name}: its step {step} does not match its checksum")
            sizes.append(len(frame))
            yield frame

    def _index(self, name: str) -> FrameIndex:
        sizes, crcs = (np.array(each[name], "<u4").tobytes() for each in (self._sizes, self._crcs))
        if name not in self._videos:
            return FrameIndex(sizes, crcs)
        path, index = self._videos[name]
        return FrameIndex(sizes, crcs, index.keys, self._read(path, 0, index.bounds[0]))
