"""What a dataset found in an archive at its last sync. It only saves reading, and decides nothing."""

import contextlib
import hashlib
import os
import time
from typing import NamedTuple

import msgspec

from recorder.schema.episodes.labels import digest_of_edits
from recorder.schema.errors import DatasetError
from recorder.store.format.documents import read_struct, write_struct
from recorder.store.format.fs import FileSystem
from recorder.store.format.header import read_header
from recorder.store.format.index import episode_spans
from recorder.store.format.paths import DatasetPaths
from recorder.store.format.records import read_record
from recorder.store.labels.files import History, labelled_ids, read_history

_SAVE_EVERY_S = 1.0


class Receipt(NamedTuple):
    """Digests of the two sides, from when they last agreed."""

    ours: str  # of the edits
    theirs: str  # of the names and stamps; "" if the archive does not have the episode


class _File(msgspec.Struct):
    archive_id: str
    receipts: dict[str, Receipt]


class Receipts:
    """For one address. A dataset that cannot be written keeps none, and is only slower to sync."""

    def __init__(self, paths: DatasetPaths, location: str) -> None:
        name = hashlib.sha256(os.fsencode(location)).hexdigest()[:16]
        self._paths, self._path, self._saved_s = paths, f"{paths.receipts}/{name}.json", time.monotonic()
        self.was_used = any(map(os.path.exists, (self._path, f"{paths.ledgers}/at-{name}.json")))
        self._file, self._is_saved = _File("", {}), True
        with contextlib.suppress(DatasetError):
            self._file = read_struct(self._path, _File) or self._file

    def use(self, archive_id: str) -> None:
        if archive_id != self._file.archive_id:
            self._file, self._is_saved = _File(archive_id, {}), False

    def get(self, episode_id: str) -> Receipt:
        return self._file.receipts.get(episode_id, Receipt("", ""))

    def set(self, episode_id: str, receipt: Receipt) -> None:
        if receipt != self.get(episode_id):
            self._file.receipts[episode_id], self._is_saved = receipt, False

    def save(self, *, only_if_due: bool = False) -> None:
        if self._is_saved or (only_if_due and time.monotonic() < self._saved_s + _SAVE_EVERY_S):
            return
        fs = FileSystem().keep_owner_of(self._paths)
        file = _File(self._file.archive_id, dict(self._file.receipts))
        draft, self._is_saved = f"{self._path}.{os.getpid()}.new", True
        with contextlib.suppress(OSError):
            try:
                if os.path.isdir(self._paths.store):  # or one that has been moved would be begun again
                    fs.ensure_dir(self._paths.receipts)
                    write_struct(fs, self._path, file, via=draft)
            finally:
                os.unlink(draft)
        self._saved_s = time.monotonic()


class Inventory:
    """One look at a dataset. It is safe while recording."""

    def __init__(self, paths: DatasetPaths) -> None:
        self.paths = paths
        self.header = read_header(paths)  # first, so that any later discard shows
        self.spans, self.unfinished = episode_spans(paths), ""
        if self.spans:
            with contextlib.suppress(DatasetError):  # a damaged record is reported when it is sent
                if read_record(paths, last := next(reversed(self.spans))).status == "recording":
                    del self.spans[last]
                    self.unfinished = last
        ids = sorted({*labelled_ids(paths), *self.spans} - {self.unfinished})
        self.digests = {episode_id: _digest(read_history(paths, episode_id)) for episode_id in ids}

    def has_changed(self) -> bool:
        """Whether steps have been taken away, which to a reader looks like damage."""
        return (
            os.path.exists(self.paths.pruning) or read_header(self.paths).generation != self.header.generation
        )

    def news(self, receipts: Receipts) -> list[str]:
        """The ids of the episodes that are new or have been edited since their receipts."""
        return [
            episode_id
            for episode_id, digest in self.digests.items()
            if (receipt := receipts.get(episode_id)).ours != digest
            or (episode_id in self.spans and not receipt.theirs)
        ]


def _digest(history: History) -> str:
    return "damaged" if history.faults else digest_of_edits(history.edits)


def waiting(paths: DatasetPaths, location: str) -> tuple[int, int]:
    """How many episodes, and how many labels, are still to be sent. It needs no answer from the archive."""
    inventory, receipts = Inventory(paths), Receipts(paths, location)
    news = inventory.news(receipts)
    edited = {episode_id for episode_id in news if receipts.get(episode_id).theirs}
    return len((inventory.spans.keys() & news) - edited), len(edited)
