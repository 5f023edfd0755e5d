"""One layout of an archive as it was at one moment, under the file names that a dataset has."""

import errno
import io
import os
from collections.abc import Container, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any

from recorder.archive.format import Manifest, has_same_steps
from recorder.archive.read.catalog import Catalog, find_archive
from recorder.archive.read.entries import Entry, edits_in, label_fault
from recorder.archive.read.layouts import ArchivedLayout
from recorder.schema.episodes import Episode, joined
from recorder.schema.episodes.labels import Edits, label_of, union
from recorder.schema.errors import DatasetError
from recorder.store.format.documents import encoded
from recorder.store.format.paths import STORE_NAME, DatasetPaths
from recorder.store.labels.files import label_file
from recorder.store.read.checks import Damaged


class ArchivePaths(DatasetPaths):
    """Holds every manifest, so that a frame takes one request and every worker sees the same episodes."""

    is_local = False

    def __init__(self, catalog: Catalog, group: Sequence[ArchivedLayout], shown: Container[str] = ()) -> None:
        """Discarded episodes are left out, unless they are among those to be `shown`."""
        self.catalog, self.group, self.header = catalog, group, group[0].header
        self.given, self.readers = group[0].location, group[0].objects.readers
        self._lay_out(self.given, f"{self.given}/{STORE_NAME}")
        self.manifests: dict[str, Manifest] = {}  # by id, in order
        self.homes: dict[str, ArchivedLayout] = {}
        self.edits: dict[str, Edits] = {}  # of the discarded ones too
        self.label_faults: dict[str, str] = {}
        self.unreadable: dict[str, str] = {}  # why, by id
        self.discarded: dict[str, Manifest] = {}
        self.advice: list[str] = []
        listing = catalog.listing(group)
        ids = sorted(
            i for i, entries in listing.items() if any(e.has_episode and e.layout in group for e in entries)
        )
        pool = ThreadPoolExecutor(self.readers)
        try:
            each = map if self.readers == 1 else pool.map
            for entries in each(lambda episode_id: [entry.read() for entry in listing[episode_id]], ids):
                self._add(entries, shown)
        finally:
            pool.shutdown(cancel_futures=True)

    def _add(self, entries: list[Entry], shown: Container[str]) -> None:
        episode_id, fault = entries[0].id, label_fault(entries)
        self.edits[episode_id] = edits = edits_in(entries)
        copies = [(e.layout, e.manifest) for e in entries if e.manifest and e.layout in self.group]
        if not copies:
            self.unreadable[episode_id] = fault or f"The manifest of {episode_id} has gone."
            return
        home, manifest = max(copies, key=lambda copy: (copy[0] is self.catalog.given, copy[1].record.steps))
        self.advice += [
            f"{layout.location} has other steps under the id {episode_id}. Give that path to read those."
            for layout, other in copies
            if not has_same_steps(manifest.record, other.record, edits)
        ]
        self.label_faults |= {episode_id: fault} if fault else {}
        is_hidden = label_of(edits, manifest.record.steps).discarded and episode_id not in shown
        (self.discarded if is_hidden else self.manifests)[episode_id], self.homes[episode_id] = manifest, home

    def episode(self, episode_id: str) -> Episode:
        edits = union(self.edits[episode_id], self.other_edits.get(episode_id, ()))
        return joined(self.manifests[episode_id].record, edits, self.label_faults.get(episode_id, ""))

    def _episode_of(self, path: str) -> tuple[str, Manifest]:
        folder, _, name = path.removeprefix(f"{self.root}/").partition("/")
        episode_id = name.partition("/")[0] if folder == "videos" else name.rpartition(".")[0]
        if episode_id not in self.manifests:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        return folder, self.manifests[episode_id]

    def blocks(self, path: str) -> Iterator[bytes]:
        """An episode's record, label, raw log or video."""
        folder, manifest = self._episode_of(path)
        record = manifest.record
        if folder == "episodes":
            yield encoded(record)
        elif folder in ("labels", "history"):
            if fault := self.label_faults.get(record.id):
                raise DatasetError(fault)
            yield label_file(self.edits[record.id], record.steps)
        elif folder == "raw":
            yield from self.homes[record.id].log(manifest)
        else:
            (array,) = (each for each in self.header.videos if path.endswith(f"/{each.spec.key}.mp4"))
            yield from self.homes[record.id].frames(manifest, array, 0, record.steps)

    def open(self, path: str) -> IO[bytes]:
        try:
            return io.BytesIO(b"".join(self.blocks(path)))
        except Damaged as error:  # callers know what to do about a file that is lost
            raise FileNotFoundError(errno.ENOENT, error.why, path) from error

    def exists(self, path: str) -> bool:
        try:
            return bool(self._episode_of(path))
        except FileNotFoundError:
            return False

    def children(self, folder: str) -> list[str]:
        return [f"{episode_id}.json" for episode_id in self.manifests] if folder == self.episodes else []


def only_group(catalog: Catalog, path: object) -> list[ArchivedLayout]:
    if not (groups := catalog.groups()):
        raise DatasetError(f"The archive {path} has no episodes yet.", fix="`recorder sync` sends them.")
    if len(groups) > 1:
        lines = "".join(f"\n  {group[0].describe()}" for group in groups)
        raise DatasetError(
            f"{path} holds {len(groups)} layouts, which cannot be read as one dataset:{lines}",
            fix="Give one of those paths. `recorder export` and `recorder merge` can join them.",
        )
    return groups[0]


def open_archive(path: str | os.PathLike[str], options: dict[str, Any] | None = None) -> ArchivePaths | None:
    """None if this is not an archive."""
    catalog = find_archive(path, options)
    return ArchivePaths(catalog, only_group(catalog, path)) if catalog else None
