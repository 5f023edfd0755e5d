"""`recorder sync`: send a dataset's finished episodes and its edits to an archive."""

import os
import socket
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial

from recorder.archive.ledger import Ledger
from recorder.archive.local import Holdings
from recorder.archive.merging import changed_since, never_seen
from recorder.archive.placing import layout_for, open_for_writing
from recorder.archive.sealing import Sealer
from recorder.schema.errors import Unreachable
from recorder.store import (
    ArchivedLayout,
    DatasetError,
    DatasetPaths,
    LabelEdit,
    Manifest,
    after_edits,
    archive_location,
    digest_of,
    facts_of,
    label_of,
    read_record,
    with_checksum,
)
from recorder.work import Progress, parallel_map

_AT_ONCE = 4  # episodes, so that the disk or the link stays busy while one waits for its answer
_ROUNDS = 20  # each discard or prune meanwhile begins another


@dataclass
class Synced:
    """What one sync did. The lists hold ids."""

    location: str
    sent: list[str] = field(default_factory=list)
    edited: list[str] = field(default_factory=list)
    verified: list[str] = field(default_factory=list)  # read back whole, with `check`
    problems: dict[str, str] = field(default_factory=dict)  # by id
    notes: list[str] = field(default_factory=list)
    sent_bytes: int = 0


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
    this dataset has known another. In the background, one episode is sent at a time, and nothing is shown.
    `only_news` does not look whether what was sent before is still there, which among the episodes of many
    rigs is a long listing.
    """
    paths, meter, done = DatasetPaths(path), meter or Meter(), Synced(archive_location(archive))
    holdings, before_bytes = Holdings(paths), meter.total_bytes
    known = Ledger.last_used(paths, done.location)
    objects = open_for_writing(done.location, paths, may_create=new or not known)
    if not holdings.spans and not known:  # it has no reference rotations yet, to choose a layout by
        return done
    layout = layout_for(objects, holdings.header)
    ledger = Ledger(paths, layout.id)
    with ledger.held(done.location), closing(Progress(quiet=in_background)) as progress:
        for _ in range(_ROUNDS):
            try:
                each = map if in_background else partial(parallel_map, workers=_AT_ONCE)
                this = _Round(Holdings(paths), layout, ledger, meter, done, check, only_news)
                this.run(each, passed_over, progress)
                break
            except _Moved:
                time.sleep(0.1)
        else:
            fix = "If a prune is running, wait for it. If one was stopped, run `recorder repair`."
            raise DatasetError(f"{paths.root} keeps changing.", fix=fix)
    done.sent_bytes = meter.total_bytes - before_bytes
    return done


@dataclass
class _Round:
    """Brings the archive up to one look at the dataset."""

    holdings: Holdings
    layout: ArchivedLayout
    ledger: Ledger
    meter: Meter
    done: Synced
    check: bool
    only_news: bool

    def run(
        self, each: Callable[..., Iterator[None]], passed_over: Collection[str], progress: Progress
    ) -> None:
        spans, sealed, self._begun = self.holdings.spans, self.ledger.sealed(), self.ledger.begun()
        self._there = sealed - self._begun if self.only_news else set()
        if wanted := {*spans, *self._begun} - self._there:
            self._there.update(self.layout.ids(wanted))
        for episode_id in (self._begun & self._there) - spans.keys():  # discarded after a kill
            self.ledger.finish(episode_id)
        settled = set(self.done.verified) if self.check else sealed & self._there
        for episode_id in self.holdings.edited(self.ledger):  # first, as they are small
            if episode_id in self._there or episode_id not in spans:
                with self._minding(episode_id):
                    self._send_edits(episode_id)
        if todo := [i for i in spans if i not in settled and i not in passed_over]:
            progress.start("Checking" if self.check else "Sending", sum(len(spans[i]) for i in todo))
            for episode_id, _ in zip(todo, each(self._settle, todo), strict=True):
                progress.advance(len(spans[episode_id]))

    @contextmanager
    def _minding(self, episode_id: str) -> Iterator[None]:
        try:
            yield
        except Unreachable:
            raise
        except (DatasetError, FileNotFoundError) as error:
            if self.holdings.has_changed():
                raise _Moved from error
            self.done.problems[episode_id] = str(error)

    def _settle(self, episode_id: str) -> None:
        with self._minding(episode_id):
            is_new = episode_id not in self._there and self._send(episode_id)
            if not is_new or self.check:
                self._compare(episode_id)
                self._send_edits(episode_id)
            if self.check:
                self.done.verified.append(episode_id)

    def _sealer(self, episode_id: str) -> Sealer:
        holdings = self.holdings
        record, span = read_record(holdings.paths, episode_id), holdings.spans[episode_id]
        return Sealer(holdings.paths, holdings.header, self.layout, record, span, self.meter.take)

    def _send(self, episode_id: str) -> bool:
        objects, folder, there = self.layout.objects, f"objects/{episode_id}", set[str]()
        sealer, facts = self._sealer(episode_id), self.holdings.facts(episode_id)
        if episode_id in self._begun:
            objects.clear_drafts(folder)
            there = {f"{folder}/{name}" for name in objects.names(folder)}
        self.ledger.begin(episode_id, facts)
        if is_ours := sealer.seal(label_of(facts), there):
            self.ledger.finish(episode_id)
            self.done.sent.append(episode_id)
        return is_ours

    def _compare(self, episode_id: str) -> None:
        """With the archive's episode of this id, which is sent again if it is damaged."""
        record, manifest = read_record(self.holdings.paths, episode_id), None
        try:
            manifest = self._manifest(episode_id)
            if (is_same := digest_of(manifest.record) == digest_of(record)) and self.check:
                self.layout.check(manifest)
        except Unreachable:
            raise
        except DatasetError as error:
            label = manifest.label if manifest else label_of(self.holdings.facts(episode_id))
            self._sealer(episode_id).seal(label, replace=True)
            self.layout.check(self._manifest(episode_id))
            self.done.notes.append(f"{error.what} It was sent again.")
            return
        if not is_same:
            raise DatasetError(
                "the archive has other steps under this id, as after a trim or a repair, and keeps those.",
                fix="Send this copy to another archive.",
            )

    def _manifest(self, episode_id: str) -> Manifest:
        if (manifest := self.layout.manifest(episode_id)) is None:
            raise self.layout.damaged(episode_id, "its manifest is missing")
        return manifest

    def _send_edits(self, episode_id: str) -> None:
        layout, agreed = self.layout, self.ledger.agreed(episode_id)
        names = layout.edit_names(episode_id).get(episode_id, [])
        first, edits = self._manifest(episode_id).label, [layout.edit(name) for name in names]
        theirs, history = after_edits(first, edits), [facts_of(first), *(each.changes for each in edits)]
        ours = self.holdings.facts(episode_id, agreed or facts_of(first))
        wanted = never_seen(history, ours) | (changed_since(agreed, ours) if agreed else {})
        # A pull makes a discarded episode excluded, which is nobody's edit.
        if agreed and agreed["excluded"] and ours["excluded"] and any(h.get("discarded") for h in history):
            wanted.pop("excluded", None)
        if changes := changed_since(theirs, wanted):
            numbers = (name.rpartition("/")[2].partition("-")[0] for name in names)
            number = max((int(each) for each in numbers if each.isdecimal()), default=0) + 1
            edit = LabelEdit(changes, socket.gethostname(), time.time())
            name = f"labels/{episode_id}/{number:06}-{os.urandom(4).hex()}.json"
            layout.objects.put(name, [with_checksum(edit)])
            self.done.edited.append(episode_id)
            self.done.notes += [
                f"{episode_id}: somebody else made its {key} {theirs[key]!r}. Yours, {value!r}, is later and "
                "counts. Theirs stays in the archive's history."
                for key, value in changes.items()
                if theirs[key] != (agreed or history[0])[key]
            ]
        self.ledger.agree(episode_id, ours)
