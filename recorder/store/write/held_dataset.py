"""Holding a dataset for writing: its lock, its header, and settling what a crash or a disk error left."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol, TypeVar

import msgspec

from recorder.schema.episodes import Episode, EpisodeRecord
from recorder.schema.errors import DatasetError
from recorder.store.episodes import episode_or_damage
from recorder.store.format.anchor import Anchor
from recorder.store.format.documents import changed, read_struct
from recorder.store.format.fs import FileSystem
from recorder.store.format.header import Header, header_json, read_header
from recorder.store.format.index import read_ends
from recorder.store.format.layout import Layout, check_layout, differences
from recorder.store.format.locks import FileLock
from recorder.store.format.paths import DatasetPaths
from recorder.store.format.rawlog import LogEntry
from recorder.store.labels.upgrade import upgrade
from recorder.store.write import latches
from recorder.store.write.crash_recovery import recover
from recorder.store.write.creation import create_store
from recorder.store.write.pruning import finish_pruning
from recorder.store.write.reserve import hold_reserve

_H = TypeVar("_H", bound="HeldDataset")


class _Fallible(Protocol):
    failure: str | None


class HeldDataset:
    """Opens or creates a dataset under its lock. Mover and DatasetWriter build their changes on it."""

    def __init__(self, path: str | os.PathLike[str], layout: Layout, *, fs: FileSystem | None = None) -> None:
        check_layout(path, layout)  # before anything is created
        self._paths = paths = DatasetPaths(path)
        self._fs = (fs or FileSystem()).keep_owner_of(paths)
        self.path = Path(paths.root)
        self.n_episodes = 0  # like n_steps, as committed: what a reader sees
        self.n_steps = 0
        self.recovered: EpisodeRecord | None = None  # the episode last found unfinished
        self._unsaved: tuple[EpisodeRecord, str | None] | None = None  # a record and outcome still owed
        self._lock: FileLock | None = None
        self._anchor: Anchor | None = None
        try:
            with self._disk():
                self._fs.ensure_dir(paths.private)
                self._lock = FileLock(self._fs, paths.lock, what=f"the dataset {paths.root}", wait_s=0.05)
                finish_pruning(self._fs, paths)
                check_layout(path, layout)  # another writer may have come and gone
                self._open(layout, self._lock)
        except BaseException:
            self.close()
            raise

    def _open(self, layout: Layout, lock: FileLock) -> None:
        paths = self._paths
        wanted = Header(rate_hz=float(layout.rate_hz), layout=layout.stored())
        if not os.path.exists(paths.store):
            create_store(self._fs, paths, wanted)
        read_header(paths), read_ends(paths)  # for their messages, if the anchor's files are damaged
        self._fs.anchor = self._anchor = Anchor(paths, lock.fd)
        self.recovered = self._recover()
        upgrade(self._fs, paths)
        self._reload()
        # With no episodes it takes any layout. It keeps one that fits, since its trash may need that.
        if self.n_episodes == 0 and (
            not paths.children(paths.trash) or any(differences(self.layout, layout))
        ):
            self._change_header(rate_hz=wanted.rate_hz, layout=wanted.layout)
        self._keep_spare_header()

    def _keep_spare_header(self) -> None:
        spare = None
        with contextlib.suppress(DatasetError):
            spare = read_struct(self._paths.spare_attrs, Header)
        if spare != (header := msgspec.structs.replace(self._header, generation=0)):
            with contextlib.suppress(OSError):  # a full disk must not keep a dataset from being recovered
                self._fs.publish(self._paths.spare_attrs, header_json(header), via=self._paths.scratch)

    def prove(self) -> None:
        """Raise DatasetError unless the path still leads to the dataset that was opened."""
        self._require_open()
        assert self._anchor is not None
        self._anchor.prove()

    def _reload(self) -> None:
        header, ends = read_header(self._paths), read_ends(self._paths)
        self.prove()  # after reading, or another dataset's lengths could be taken for this one's
        self._header, self.n_episodes, self.n_steps = header, len(ends), int(ends[-1]) if len(ends) else 0

    def _recover(
        self, final: EpisodeRecord | None = None, outcome: str | None = None
    ) -> EpisodeRecord | None:
        try:
            return recover(self._fs, self._paths, final, outcome)
        finally:
            self._reload()

    def _settle(self) -> None:
        """Complete whatever a disk error left open."""
        self.prove()
        if self._unsaved:
            self._recover(*self._unsaved)
            self._unsaved = None
        elif os.path.exists(self._paths.intent):
            self.recovered = self._recover()
        else:
            self._reload()  # in case the dataset was out of reach just as the last change ended

    @property
    def layout(self) -> Layout:
        """The dataset's own. Its quality columns may differ from those of the layout that was given."""
        return Layout.of(self._header)

    @property
    def reference_rotations(self) -> dict[str, list[float]]:
        """By arm: the rotation vector whose branch its episodes start on."""
        return {arm: list(rotation) for arm, rotation in self._header.reference_rotations.items()}

    def set_reference_rotations(self, rotations: Mapping[str, Iterable[float]]) -> None:
        """Store these arms' rotations durably. Other arms keep theirs."""
        self._require_open()
        given = {arm: [float(x) for x in rotation] for arm, rotation in rotations.items()}
        with self._disk():
            self._change_header(reference_rotations={**self._header.reference_rotations, **given})

    def _change_header(self, **changes: Any) -> None:
        header = changed(self._header, **changes)
        if header != self._header:
            self._fs.publish(self._paths.attrs, header_json(header), via=self._paths.scratch)
            self._header = header
            self._keep_spare_header()

    def _episode(self, episode_id: str) -> Episode:
        episode = episode_or_damage(self._paths, episode_id)
        self.prove()
        return episode

    def write_latch_log(self, entries: Iterable[LogEntry]) -> str:
        """Keep the messages round a latch, and return the file's path."""
        self._require_open()
        with self._disk():
            return latches.write_latch_log(self._fs, self._paths, entries)

    def close(self) -> None:
        """Release the dataset. An episode still open is kept as `interrupted`."""
        try:
            self._leave()
            if self._lock and self.n_episodes:
                with contextlib.suppress(DatasetError, OSError):  # it has been moved, or its disk is full
                    hold_reserve(self._fs, self._paths, self._header)
        finally:
            lock, self._lock = self._lock, None
            if self._anchor:
                self._fs.anchor = None
                self._anchor.close()
            if lock:
                lock.release()

    def _leave(self) -> None:
        if self._lock and self._unsaved:
            with self._disk():
                self._settle()

    def __enter__(self: _H) -> _H:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _require_open(self) -> None:
        if self._lock is None:
            raise DatasetError(f"The writer of {self.path} is closed.")

    def _require_idle(self) -> None:
        self._require_open()

    def _describe(self, error: BaseException) -> str:
        if isinstance(error, FileNotFoundError):
            missing = os.path.join(self.path, error.filename or "")
            return f"{missing} is missing. Run `recorder verify` on {self.path}."
        if isinstance(error, OSError):
            return f"Cannot write to {self.path}: {error.strerror}. Check the disk's space and permissions."
        return str(error) or f"Writing was cut short by {type(error).__name__}."

    @contextlib.contextmanager
    def _disk(self, current: _Fallible | None = None) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if current:
                current.failure = self._describe(error)
            if isinstance(error, OSError | DatasetError) and self._anchor and self._lock:
                self._anchor.prove()  # the true cause of a missing file
            if isinstance(error, OSError):
                raise DatasetError(self._describe(error)) from error
            raise
