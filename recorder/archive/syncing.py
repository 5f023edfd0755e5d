"""`recorder sync`: send a dataset's finished episodes to an archive, and exchange their labels' edits."""

import contextlib
import hashlib
import os
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial

import msgspec

from recorder.archive.format import edit_names, has_same_steps, manifest_name, with_checksum
from recorder.archive.objects import archive_location
from recorder.archive.placing import add_layout, open_for_writing
from recorder.archive.read.catalog import Catalog
from recorder.archive.read.entries import Entry, edits_in, label_fault
from recorder.archive.receipts import Inventory, Receipt, Receipts
from recorder.archive.sealing import Sealer
from recorder.schema.episodes import EpisodeRecord
from recorder.schema.episodes.labels import Edits, digest_of_edits, label_of, new_disputes, union
from recorder.schema.errors import DatasetError, Unreachable
from recorder.store.format.fs import FileSystem
from recorder.store.format.header import read_header
from recorder.store.format.locks import is_locked
from recorder.store.format.paths import DatasetPaths
from recorder.store.format.records import is_unique, read_record
from recorder.store.labels.editing import edited, history_and_steps, take_edits
from recorder.store.labels.upgrade import ensure_upgraded
from recorder.store.read.checks import Damaged
from recorder.work.progress import Progress
from recorder.work.threads import parallel_map

_AT_ONCE = 4  # episodes, so that the disk or the link stays busy while one waits for its answer
_ROUNDS = 20  # each discard or prune meanwhile begins another


@dataclass
class Synced:
    """What one sync did. The lists hold ids."""

    location: str
    sent: list[str] = field(default_factory=list)
    edited: list[str] = field(default_factory=list)  # in the archive
    relabelled: list[str] = field(default_factory=list)  # in the dataset
    verified: list[str] = field(default_factory=list)  # read back whole, with `check`
    kept: dict[str, str] = field(default_factory=dict)  # of those: why the dataset's copy is still needed
    problems: dict[str, str] = field(default_factory=dict)  # by id
    notes: list[str] = field(default_factory=list)
    sent_bytes: int = 0

    @property
    def freeable(self) -> list[str]:
        return sorted({*self.verified} - self.kept.keys())


class Meter:
    """Counts what is sent, and holds the sender back to a rate. A pause earns no burst."""

    def __init__(self, max_mb_per_s: float | None = None) -> None:
        self.max_mb_per_s, self.total_bytes = max_mb_per_s, 0
        self._free_s, self._lock = 0.0, threading.Lock()

    def take(self, size_bytes: int) -> None:
        with self._lock:
            self.total_bytes += size_bytes
            if self.max_mb_per_s:
                now_s = time.monotonic()
                self._free_s = max(self._free_s, now_s - 0.1) + size_bytes / 1e6 / self.max_mb_per_s
                time.sleep(max(0, self._free_s - now_s))


class _Moved(Exception):
    """The dataset has changed under this round."""


def sync_dataset(
    path: str | os.PathLike[str],
    archive: str | os.PathLike[str],
    *,
    check: bool = False,
    new: bool = False,
    meter: Meter | None = None,
    in_background: bool = False,
    only_news: bool = False,
    passed_over: Collection[str] = (),
) -> Synced:
    """Raises Unreachable if the archive is. An episode that cannot be sent is only listed in `problems`.

    `check` reads back what is there, and sends again what is damaged. `new` allows a new archive where
    another has been known. In the background, one episode is sent at a time, and nothing is shown.
    `only_news` does not look at what was sent before, which among many rigs' episodes is a long listing.
    """
    paths, meter, done = DatasetPaths(path), meter or Meter(), Synced(archive_location(archive))
    read_header(paths)  # before anything is made
    receipts, before_bytes = Receipts(paths, done.location), meter.total_bytes
    objects, marker, catalog = open_for_writing(done.location, new=new, was_used=receipts.was_used)
    receipts.use(marker.id)
    with contextlib.suppress(OSError, DatasetError):  # format 1 can be sent as it is
        ensure_upgraded(FileSystem(), paths)
    each = map if in_background else partial(parallel_map, workers=_AT_ONCE)
    with closing(Progress(quiet=in_background)) as progress:
        for _ in range(_ROUNDS):
            inventory = Inventory(paths)
            if inventory.spans and not catalog.group_for(inventory.header):
                add_layout(objects, inventory.header)
                catalog = Catalog.of(objects)
            ids = inventory.news(receipts) if only_news else list(inventory.digests)
            try:
                this = _Round(inventory, catalog, receipts, meter, done, check)
                this.run([i for i in ids if i not in passed_over], each, progress)
                break
            except _Moved:
                time.sleep(0.1)
            finally:
                receipts.save()
        else:
            fix = "If a prune is running, wait for it. If one was stopped, run `recorder repair`."
            raise DatasetError(f"{paths.root} keeps changing.", fix=fix)
    if inventory.unfinished and not is_locked(paths.lock):
        done.problems[inventory.unfinished] = (
            "its recording was cut short. Run `recorder repair`, on a copy if the disk is read-only."
        )
    done.sent_bytes = meter.total_bytes - before_bytes
    return done


def _digest(names: Iterable[tuple[str, Mapping[str, str]]]) -> str:
    """Of the names and stamps in each folder."""
    listed = [(location.rpartition("/")[2], sorted(own.items())) for location, own in names]
    return hashlib.sha256(msgspec.json.encode(sorted(listed))).hexdigest()[:16] if listed else ""


@dataclass
class _Round:
    """Brings the archive and one look at the dataset to agree."""

    inventory: Inventory
    catalog: Catalog
    receipts: Receipts
    meter: Meter
    done: Synced
    check: bool

    def run(self, ids: list[str], each: Callable[..., Iterator[None]], progress: Progress) -> None:
        spans, self._own = self.inventory.spans, self.catalog.group_for(self.inventory.header)
        listing = self.catalog.listing(self._own, ids) if ids else {}
        self._entries = {i: listing.get(i, []) for i in ids}
        self._agreed: dict[str, Edits] = {}
        self._theirs: dict[str, Edits] = {}  # for the dataset to take
        todo = list(filter(self._needs_a_look, ids))
        todo.sort(key=self._is_new)  # edits first, as they are small
        steps = [len(spans.get(i, ())) if self.check or self._is_new(i) else 0 for i in todo]
        if any(steps):
            progress.start("Checking" if self.check else "Sending", sum(steps))
        try:
            for count, _ in zip(steps, each(self._settle, todo), strict=True):
                if count:
                    progress.advance(count)
                self.receipts.save(only_if_due=True)
        finally:
            self._take_theirs()
        self._note_stamps()

    def _home(self, episode_id: str) -> Entry | None:
        return next((e for e in self._entries[episode_id] if e.has_episode and e.layout in self._own), None)

    def _is_new(self, episode_id: str) -> bool:
        return episode_id in self.inventory.spans and not self._home(episode_id)

    def _needs_a_look(self, episode_id: str) -> bool:
        if self.check or self._is_new(episode_id):
            return episode_id not in self.done.verified
        theirs = _digest((each.layout.location, each.names) for each in self._entries[episode_id])
        return self.receipts.get(episode_id) != (self.inventory.digests[episode_id], theirs)

    def _settle(self, episode_id: str) -> None:
        try:
            self._exchange(episode_id)
        except Unreachable:
            raise
        except (DatasetError, OSError) as error:
            if self.inventory.has_changed():
                raise _Moved from error
            self.done.problems[episode_id] = str(error)

    def _exchange(self, episode_id: str) -> None:
        """Edits go before a manifest, so that no episode appears without its label."""
        inventory, entries, is_new = self.inventory, self._entries[episode_id], self._is_new(episode_id)
        history, steps = history_and_steps(inventory.paths, episode_id)
        record = read_record(inventory.paths, episode_id) if episode_id in inventory.spans else None
        theirs = edits_in([entry.read(every_copy=True) for entry in entries])
        edits = union(edited(history, steps) if is_new else history.edits, theirs)
        home, sealer = self._home(episode_id), self._sealer(record) if record and is_new else None
        is_other = bool(record and home and home.manifest and not self._has_copy(record, edits))
        if record and sealer:
            if not (home := next((each for each in entries if each.layout is self._own[0]), None)):
                entries.append(home := Entry(self._own[0], episode_id, {}))
            home.edits = union(home.edits, record.sealed or ())
        if not entries and edits and is_unique(episode_id) and (layouts := self._own or self.catalog.layouts):
            entries.append(Entry(layouts[0], episode_id, {}))  # another copy may yet send the episode
        if is_unique(episode_id) or not is_other:
            for entry in entries:
                _send_edits(entry, edits)
            if not is_new and len(edits) > len(theirs) and any(entry.has_episode for entry in entries):
                self.done.edited.append(episode_id)
            if len(edits) > len(history.edits) and not history.faults:
                self._theirs[episode_id] = edits
            self.done.notes += new_disputes(episode_id, steps, edits, history.edits, *filter(None, [theirs]))
        if is_other:
            raise DatasetError(
                "the archive has other steps under this id, as after a trim or a repair, and keeps those.",
                fix="Send this copy to another archive.",
            )
        if record and home:
            self._send_steps(record, home, sealer, edits)
        if history.faults:
            raise DatasetError(history.damage)
        if (self.check or any(entry.lost or entry.damage for entry in entries)) and entries:
            self._read_back_label(episode_id, edits)
        if self.check and record:
            if label_of(edits, steps).discarded:
                self.done.kept[episode_id] = "another copy has discarded it, so the archive hides it"
            self.done.verified.append(episode_id)
        self._agreed[episode_id] = edits
        there = "sent" if any(entry.has_episode for entry in entries) else ""
        self.receipts.set(episode_id, Receipt(digest_of_edits(edits), there))

    def _has_copy(self, record: EpisodeRecord, edits: Edits) -> bool:
        own = (entry.manifest for entry in self._entries[record.id] if entry.layout in self._own)
        return any(manifest and has_same_steps(record, manifest.record, edits) for manifest in own)

    def _sealer(self, record: EpisodeRecord) -> Sealer:
        inventory = self.inventory
        return Sealer(inventory.paths, inventory.header, record, inventory.spans[record.id], self.meter.take)

    def _send_steps(self, record: EpisodeRecord, home: Entry, sealer: Sealer | None, edits: Edits) -> None:
        if sealer:
            if sealer.seal(home.layout, record.sealed or ()):
                self.done.sent.append(record.id)
            elif not (first := home.layout.manifest(record.id)) or not has_same_steps(
                record, first.record, edits
            ):
                raise DatasetError("another copy was sent under this id meanwhile.", fix="Run it again.")
            else:  # somebody else's manifest came first, and may have sealed other edits
                _send_edits(Entry(home.layout, record.id, {}, edits=first.record.sealed or ()), edits)
            home.names[manifest_name(record.id)] = ""
        copies = [each for each in self._entries[record.id] if each.has_episode and each.layout in self._own]
        for entry in (each for each in copies if self.check or each.damage):
            if not entry.manifest or has_same_steps(record, entry.manifest.record, edits):
                self._read_back_steps(record, entry, edits)

    def _read_back_steps(self, record: EpisodeRecord, entry: Entry, edits: Edits) -> None:
        """What is damaged is sent again."""
        layout = entry.layout
        try:
            manifest = layout.checked_manifest(record.id)
        except Damaged as error:
            self._sealer(record).seal(layout, edits, replace=True)
            manifest = layout.checked_manifest(record.id)
            self.done.notes.append(f"{error.what} It was sent again.")
        with contextlib.suppress(OSError):
            if os.path.getsize(self.inventory.paths.log(record.id)) > manifest.log_bytes:
                self.done.kept[record.id] = "the archive has a shorter raw log, from a copy that was repaired"

    def _read_back_label(self, episode_id: str, edits: Edits) -> None:
        entries = [Entry(entry.layout, episode_id, entry.names).read() for entry in self._entries[episode_id]]
        if fault := label_fault(entries):
            raise DatasetError(fault)
        if any(entry.has_episode for entry in entries) and {e.id for e in edits} - {
            e.id for e in edits_in(entries)
        }:
            raise DatasetError("its label did not read back.", fix="Check the archive's disk.")

    def _take_theirs(self) -> None:
        if not self._theirs:
            return
        try:
            self.done.relabelled += take_edits(FileSystem(), self.inventory.paths, self._theirs)
        except DatasetError as error:  # the archive has every edit, and a later sync brings them
            self.done.notes.append(f"Other people's edits stay only in the archive for now. {error}")

    def _note_stamps(self) -> None:
        """Only of the names that this round knew, so that the next one sees what has come since."""
        is_unstamped = (i for i in self._agreed if any("" in e.names.values() for e in self._entries[i]))
        fresh = self.catalog.listing(self._own, ids) if (ids := list(is_unstamped)) else {}
        for episode_id, edits in self._agreed.items():
            stamps = {entry.layout: entry.names for entry in fresh.get(episode_id, ())}
            names = (
                (
                    each.layout.location,
                    {n: s or stamps.get(each.layout, {}).get(n, "") for n, s in each.names.items()},
                )
                for each in self._entries[episode_id]
            )
            self.receipts.set(episode_id, Receipt(digest_of_edits(edits), _digest(names)))


def _send_edits(entry: Entry, edits: Edits) -> None:
    """Those that the folder lacks, and any copy of one that it has lost."""
    held = {edit.id for edit in entry.edits}
    for edit in edits:
        for name in edit_names(entry.id, edit.id):
            if name in entry.unsound or edit.id not in held:
                entry.layout.objects.put(name, [with_checksum(edit)], replace=name in entry.names)
                entry.names[name] = ""
