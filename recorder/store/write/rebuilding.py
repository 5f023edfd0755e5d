"""A store with only some of another's episodes. It shares their frames by hard link."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.store.format.chunks import RowTail, read_rows
from recorder.store.format.fs import FileSystem, SyncBatch
from recorder.store.format.header import ENDS, IDS, Header, StoredArray, ascii_json
from recorder.store.format.paths import DatasetPaths
from recorder.store.write.creation import create_store


@dataclass
class Rebuilder:
    """With `in_place`, it deletes each old chunk once the new store has its steps.

    That needs room for only one chunk. The old store keeps its index, so the work can be killed and resumed.
    """

    fs: FileSystem
    old: DatasetPaths
    new: DatasetPaths
    header: Header  # of the new store
    kept: Mapping[str, range]  # by id, its steps in the old store
    in_place: bool = False

    def run(self, progress: Callable[[int], None]) -> None:
        fs, new, arrays = self.fs, self.new, self.header.step_arrays
        if not os.path.isdir(new.store):
            create_store(fs, new, self.header)
        if not self.kept:
            return
        ends = np.cumsum([len(span) for span in self.kept.values()], dtype=np.int64)
        sources = np.concatenate([np.arange(span.start, span.stop) for span in self.kept.values()])
        with contextlib.closing(SyncBatch(fs)) as batch:
            for array in arrays:
                if self.in_place:
                    fs.unlink_all(array.folder(self.old), (".zarray", ".zattrs"))
                fs.ensure_dir(array.folder(new))
                batch.add(f"{array.folder(new)}/.zattrs", ascii_json(array.spec.attrs))
                batch.add(array.zarray_path(new), array.zarray_bytes(len(sources)))
                if not array.is_frames:
                    self._put_rows(array, sources, batch)
            for array, values in ((ENDS, ends), (IDS, np.array(list(self.kept), IDS.dtype))):
                batch.add(array.zarray_path(new), array.zarray_bytes(len(self.kept)))
                (tail := RowTail(new, array, 0)).add(values.tobytes())
                for index, chunk in tail.take_chunks():
                    batch.add(array.chunk_path(new, index), chunk)
            batch.sync()
        for span, end in zip(self.kept.values(), ends.tolist(), strict=True):
            for array in (array for array in arrays if array.is_frames):
                self._put_frames(array, span, range(end - len(span), end))
            progress(len(span))
        for array in (*arrays, ENDS, IDS):
            fs.sync_dir(array.folder(new))

    def _put_rows(self, array: StoredArray, sources: NDArray[Any], batch: SyncBatch) -> None:
        size, freed = array.chunk_steps, 0
        if self.in_place:
            self.fs.sync_dir(array.folder(self.new))  # a killed run may have renamed a chunk and no more
        for index, first in enumerate(range(0, len(sources), size)):
            path, steps = array.chunk_path(self.new, index), sources[first : first + size]
            if not self.in_place:
                batch.add(path, self._chunk(array, steps))
                continue
            if not os.path.exists(path):
                self.fs.publish(path, self._chunk(array, steps), via=self.new.scratch)
            is_last = first + size >= len(sources)
            used = int(steps[-1]) // size + 1 if is_last else int(sources[first + size]) // size
            self.fs.unlink_all(array.folder(self.old), array.chunk_names(range(freed, used)))
            freed = used

    def _chunk(self, array: StoredArray, steps: NDArray[Any]) -> bytes:
        runs = np.split(steps, np.flatnonzero(np.diff(steps) != 1) + 1)
        rows = (read_rows(self.old, array, int(run[0]), int(run[-1]) + 1).tobytes() for run in runs)
        return b"".join(rows).ljust(array.chunk_steps * array.step_bytes, b"\0")

    def _put_frames(self, array: StoredArray, span: range, steps: range) -> None:
        old, new = array.folder(self.old), array.folder(self.new)
        names = list(zip(array.chunk_names(span), array.chunk_names(steps), strict=True))
        if self.in_place:
            names = [pair for pair in names if os.path.exists(f"{old}/{pair[0]}")]
        self.fs.link_all(old, new, names)
        if self.in_place:
            self.fs.sync_dir(new)
            self.fs.unlink_all(old, (name for name, _ in names))


def check_whole(paths: DatasetPaths, header: Header, spans: Iterable[range]) -> None:
    """Raises DatasetError or FileNotFoundError if a rebuild would miss a file."""
    for span, array in itertools.product(spans, header.step_arrays):
        if array.is_frames:
            for step in span:
                os.stat(array.chunk_path(paths, step))
        else:
            read_rows(paths, array, span.start, span.stop)
