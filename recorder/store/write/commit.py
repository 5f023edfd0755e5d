"""One episode's steps on their way to the commit point."""

import struct
import zlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from recorder.schema.errors import DatasetError
from recorder.store.format.checksums import folded
from recorder.store.format.chunks import RowTail, encode_step
from recorder.store.format.fs import FileSystem, SyncBatch
from recorder.store.format.header import ENDS, IDS, Header, StoredArray, ascii_json
from recorder.store.format.paths import DatasetPaths
from recorder.store.write.video_files import VideoAppender

_MAX_UNWRITTEN_BYTES = 1 << 20


class StepAppender:
    """Appends one episode's steps and commits them. After an OSError, only `close` may be called."""

    def __init__(
        self, fs: FileSystem, paths: DatasetPaths, header: Header, episode_id: str, index: int, start: int
    ) -> None:
        self._fs, self._paths, self._id = fs, paths, episode_id
        self._layout, self._arrays = header.layout, header.step_arrays
        self._keys = tuple(
            {array.spec.key for array in header.layout if array.spec.group == group}
            for group in ("data", "quality")
        )
        self.index = index  # of this episode's entry in episode_ends
        self.start = self.committed = self.end = start
        self._tails = {a.name: RowTail(paths, a, start) for a in self._arrays if not a.is_frames}
        self._crc_tail = self._tails[header.checksums.name]
        self._crc_row = struct.Struct(f"={len(header.layout)}I")
        self._pending_crcs = bytearray()
        self.checksums = {array.name: 0 for array in header.layout}  # as the episode's record holds them
        self._batch = SyncBatch(fs)
        self._videos = VideoAppender(fs, paths, header, episode_id)
        self._staged = 0
        # Files cost less when they are made in one go, and no frame is durable before its commit anyway.
        self._unwritten: list[tuple[str, bytes]] = []
        self._unwritten_bytes = 0

    def encode(self, data: Mapping[str, Any], quality: Mapping[str, Any]) -> list[bytes]:
        """Check a whole step before any of it is stored."""
        for given, keys in zip((data, quality), self._keys, strict=True):
            if given.keys() != keys:
                raise DatasetError(
                    f"A step must give every array: missing {sorted(keys - given.keys())}, "
                    f"unknown {sorted(given.keys() - keys)}."
                )
        return [
            self._videos.encode(a, data[a.spec.key], self.end - self.start)
            if a.is_video
            else encode_step(a, (data if a.spec.group == "data" else quality)[a.spec.key])
            for a in self._layout
        ]

    def append(self, step: list[bytes]) -> None:
        if self.end == 0:
            self._make_folders()
        for array, value in zip(self._layout, step, strict=True):
            if array.is_video:
                self._videos.append(array, value)
            elif array.is_frames:
                self._unwritten.append((array.chunk_path(self._paths, self.end), value))
                self._unwritten_bytes += len(value)
            else:
                self._tails[array.name].add(value)
        crcs = self._crc_row.pack(*map(zlib.crc32, step))
        self._crc_tail.add(crcs)
        self._pending_crcs += crcs
        self.end += 1
        if self._unwritten_bytes > _MAX_UNWRITTEN_BYTES:
            self._write_files()

    def _write_files(self) -> None:
        """Frames go under their final names at once, since no reader looks past the commit point."""
        files, self._unwritten, self._unwritten_bytes = self._unwritten, [], 0
        with self._fs.one_proof():
            for path, data in files:
                self._batch.add(path, data)

    def adopt(
        self,
        steps: int,
        rows: Mapping[str, bytes],
        frames: Callable[[StoredArray], tuple[str, Iterable[str]]],
    ) -> None:
        """Append steps that are already encoded: rows by array, and each array's folder and frame files."""
        if self.end == 0:
            self._make_folders()
        for array in self._arrays:
            if array.is_frames:
                chunks = array.chunk_names(range(self.end, self.end + steps))
                folder, names = frames(array)
                self._fs.link_all(folder, array.folder(self._paths), zip(names, chunks, strict=True))
            else:
                self._tails[array.name].add(rows[array.name])
        self.end += steps

    def _make_folders(self) -> None:
        for array in self._arrays:
            self._fs.ensure_dir(array.folder(self._paths))
            self._batch.add(f"{array.folder(self._paths)}/.zattrs", ascii_json(array.spec.attrs))

    def commit(self) -> None:
        """Chunks and videos, then shapes, then `episode_ends`; each stage is durable before the next."""
        if self.end == self.committed:
            return
        paths, is_new = self._paths, self.committed == self.start
        self._staged, entries = 0, self._entries()
        lengths = [(array, self.end) for array in self._arrays]
        chunks = [move for tail in self._tails.values() for move in self._stage_chunks(tail)]
        if is_new:
            lengths.append((IDS, self.index + len(entries)))
            chunks += self._stage_entry(IDS, np.array(list(entries), IDS.dtype).tobytes())
        shapes = [self._stage(array.zarray_path(paths), array.zarray_bytes(n)) for array, n in lengths]
        folders = [array.folder(paths) for array, _ in lengths]
        stages = [(chunks, folders), (shapes, folders)]
        ends = np.array(list(entries.values()), ENDS.dtype).tobytes()
        stages.append((self._stage_entry(ENDS, ends), [ENDS.folder(paths)]))
        if is_new:
            grown = self._stage(ENDS.zarray_path(paths), ENDS.zarray_bytes(self.index + len(entries)))
            stages.append(([grown], [ENDS.folder(paths)]))
        self._write_files()
        self._videos.start_sync()
        self._batch.sync()
        self._videos.sync()
        for moves, touched in stages:
            with self._fs.one_proof():
                for source, target in moves:
                    self._fs.rename(source, target)
                for folder in touched:
                    self._fs.sync_dir(folder)
        self.committed = self.end
        table = np.frombuffer(self._pending_crcs, np.uint32).reshape(-1, len(self._layout))
        self.checksums = folded(self._layout, table, self.checksums)
        self._pending_crcs = bytearray()

    def _entries(self) -> dict[str, int]:
        """By id, the ends that a commit gives to `episode_ends`."""
        return {self._id: self.end}

    def _stage(self, target: str, data: bytes) -> tuple[str, str]:
        self._staged += 1
        source = f"{self._paths.staging}/{self._staged}"
        self._unwritten.append((source, data))
        return source, target

    def _stage_chunks(self, tail: RowTail) -> list[tuple[str, str]]:
        return [self._stage(tail.array.chunk_path(self._paths, n), data) for n, data in tail.take_chunks()]

    def _stage_entry(self, array: StoredArray, row: bytes) -> list[tuple[str, str]]:
        tail = RowTail(self._paths, array, self.index)
        tail.add(row)
        return self._stage_chunks(tail)

    def close(self) -> None:
        self._batch.close()
        self._videos.close()
