"""Episodes that were recorded elsewhere, on their way to one shared commit."""

import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from recorder.schema.episodes import EpisodeRecord
from recorder.schema.episodes.labels import Edits, union
from recorder.store.format.checksums import row_checksums
from recorder.store.format.documents import encoded
from recorder.store.format.fs import FileSystem
from recorder.store.format.header import Header, StoredArray
from recorder.store.format.paths import DatasetPaths, video_file
from recorder.store.labels.editing import edited
from recorder.store.labels.files import label_file, labels_locked, read_history, write_labels
from recorder.store.read.checks import Damaged
from recorder.store.write.commit import StepAppender


class Arrival(NamedTuple):
    """Each function reads stored bytes that have been checked, and raises Damaged otherwise."""

    record: EpisodeRecord
    edits: Edits
    rows: Callable[[StoredArray], NDArray[Any]]
    frames: Callable[[StoredArray], Iterable[bytes]]
    log: Callable[[], Iterable[bytes]]


class Intake(StepAppender):
    """A commit costs dozens of syncs, which many short episodes would otherwise pay one by one."""

    def __init__(self, fs: FileSystem, paths: DatasetPaths, header: Header, index: int, start: int) -> None:
        super().__init__(fs, paths, header, "", index, start)
        self._ends: dict[str, int] = {}
        self._folders = {paths.raw}

    def _entries(self) -> dict[str, int]:
        return self._ends

    def take(self, arrivals: Sequence[Arrival]) -> dict[str, str]:
        """Returns, by id, why each that is damaged was left out. Recovery removes what was written of it."""
        fs, paths, damaged = self._fs, self._paths, {}
        if self.end == 0:
            self._make_folders()
        for arrival in arrivals:
            try:
                self._add(arrival)
            except Damaged as error:
                damaged[arrival.record.id] = str(error)
        self._batch.sync()
        for folder in sorted(self._folders):
            fs.sync_dir(folder)
        with labels_locked(fs, paths):
            labels, records = dict[str, bytes](), {}
            for record, edits, *_ in (each for each in arrivals if each.record.id in self._ends):
                edits = union(edited(read_history(paths, record.id), record.steps), edits)  # it may be back
                places = (paths.history_of(record.id), paths.label(record.id))
                labels |= dict.fromkeys(places, label_file(edits, record.steps))
                records[paths.record(record.id)] = encoded(record)
            write_labels(fs, paths, labels)
            write_labels(fs, paths, records)
        self.commit()
        return damaged

    def _add(self, arrival: Arrival) -> None:
        paths, record = self._paths, arrival.record
        rows = {array.name: arrival.rows(array) for array in self._layout if not array.is_frames}
        crcs = [
            self._put_frames(array, arrival) if array.is_frames else row_checksums(rows[array.name])
            for array in self._layout
        ]
        self._put_file(paths.log(record.id), arrival.log())
        for name, values in rows.items():
            self._tails[name].add(values.tobytes())
        self._crc_tail.add(np.array(crcs, np.uint32).T.tobytes())
        self._ends[record.id] = self.end = self.end + record.steps

    def _put_frames(self, array: StoredArray, arrival: Arrival) -> list[int]:
        crcs: list[int] = []

        def noted() -> Iterator[bytes]:
            for frame in arrival.frames(array):
                crcs.append(zlib.crc32(frame))
                yield frame

        if array.is_video:
            path = f"{self._paths.root}/{video_file(arrival.record.id, array.spec.key)}"
            self._fs.ensure_dir(folder := os.path.dirname(path))
            self._folders.add(folder)
            self._put_file(path, noted())
        else:
            for step, frame in enumerate(noted(), self.end):
                self._batch.add(array.chunk_path(self._paths, step), frame)
        return crcs

    def _put_file(self, path: str, blocks: Iterable[bytes]) -> None:
        fd = self._batch.create(path)
        for block in blocks:
            self._fs.write(fd, block)
