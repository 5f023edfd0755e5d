"""The one writer of a dataset. Synchronous, and for one thread at a time."""

import contextlib
import os
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec

from recorder.schema.episodes import Episode, EpisodeRecord, Label
from recorder.schema.errors import DatasetError
from recorder.store.format.anchor import Anchor
from recorder.store.format.fs import FileSystem
from recorder.store.format.header import ENDS, MAX_PENDING_STEPS, Header, ascii_json, read_header
from recorder.store.format.index import read_ends, read_ids
from recorder.store.format.intent import Intent
from recorder.store.format.layout import Layout, check_layout, differences
from recorder.store.format.locks import FileLock
from recorder.store.format.paths import DatasetPaths
from recorder.store.format.rawlog import LogEntry, LogWriter
from recorder.store.format.records import changed, episode_or_damage, read_struct, update_label, write_struct
from recorder.store.write import latches, trash
from recorder.store.write.commit import StepAppender
from recorder.store.write.creation import create_store
from recorder.store.write.pruning import finish_pruning
from recorder.store.write.recovery import recover
from recorder.store.write.reserve import free_reserve, hold_reserve


@dataclass
class _OpenEpisode:
    record: EpisodeRecord
    steps: StepAppender
    log: LogWriter
    failure: str | None = None  # once set, memory no longer matches the disk


class DatasetWriter:
    """Creates a dataset or appends to it. Every failure is a DatasetError.

    A refused value changes nothing. After a disk error the episode takes nothing more: call `finish`,
    which keeps what was committed. If that fails too, the next call or the next writer does it.
    """

    def __init__(self, path: str | os.PathLike[str], layout: Layout, *, fs: FileSystem | None = None) -> None:
        check_layout(path, layout)  # before anything is created
        self._fs = fs or FileSystem()
        self._paths = paths = DatasetPaths(path)
        self.path = Path(paths.root)
        self.n_episodes = 0  # like n_steps, as committed: what a reader sees
        self.n_steps = 0
        self.recovered: EpisodeRecord | None = None  # the episode last found unfinished
        self._open_episode: _OpenEpisode | None = None
        self._unsaved: tuple[EpisodeRecord, str | None] | None = None  # a record and outcome still owed
        self._latest_unknown = False  # the last `begin` could not even note its episode
        self._lock: FileLock | None = None
        self._anchor: Anchor | None = None
        self.passed_over: list[str] = []  # the damaged episodes in the trash that the last undo did not use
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
                self._fs.publish(self._paths.spare_attrs, ascii_json(header), via=self._paths.scratch)

    def prove(self) -> None:
        """Raise DatasetError unless the path still leads to the dataset that was opened."""
        self._require_open()
        assert self._anchor is not None
        self._anchor.prove()

    def _reload(self) -> None:
        header, ends = read_header(self._paths), read_ends(self._paths)
        self.prove()  # after reading, or another dataset's lengths could be taken for this one's
        self._header, self.n_episodes, self.n_steps = header, len(ends), int(ends[-1]) if len(ends) else 0

    def _recover(self, final: EpisodeRecord | None = None) -> EpisodeRecord | None:
        try:
            return recover(self._fs, self._paths, final)
        finally:
            self._reload()

    def _settle(self) -> None:
        """Complete whatever a disk error left open."""
        self.prove()
        if self._unsaved:
            record, outcome = self._unsaved
            free_reserve(self._fs, self._paths)
            try:
                self._write_label(record.id, outcome)
            finally:
                self._recover(record)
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
            self._fs.publish(self._paths.attrs, ascii_json(header), via=self._paths.scratch)
            self._header = header
            self._keep_spare_header()

    def begin(
        self,
        *,
        episode_id: str,
        task: str | None,
        operator: str | None,
        rig: Mapping[str, Any],
        devices: Mapping[str, Any],
        software_version: str,
        started_unix_s: float,
        absent: Iterable[str] = (),
        streams: str = "",
        stages: Iterable[str] = (),
    ) -> None:
        """Start an episode. `streams` is the JSON of its streams' declarations, for the raw log."""
        self._require_idle()
        fs, paths = self._fs, self._paths
        # Even an episode that fails to start must shield the one before it from `discard`.
        self._latest_unknown = True
        with self._disk():
            self._settle()
            fs.remove(paths.latest)
        self._latest_unknown = False
        if os.path.exists(paths.record(episode_id)):
            raise DatasetError(f"{paths.root} already has an episode {episode_id}. Use a new id.")
        record = changed(
            EpisodeRecord(id=episode_id, status="recording", started_unix_s=started_unix_s),
            task=task,
            operator=operator,
            stages=list(stages),
            rig=dict(rig),
            devices=dict(devices),
            software_version=software_version,
            absent=list(absent),
        )
        with self._disk():
            hold_reserve(fs, paths, self._header)
            steps = StepAppender(fs, paths, self._header, episode_id, self.n_episodes, self.n_steps)
            write_struct(fs, paths.intent, Intent("record", episode_id), via=paths.scratch)
            write_struct(fs, paths.record(episode_id), record, via=paths.scratch)
            log = LogWriter(fs, paths.log(episode_id), streams)
            try:
                fs.sync_dir(paths.raw)
            except BaseException:
                log.close()
                raise
            self._open_episode = _OpenEpisode(record, steps, log)

    def append(self, data: Mapping[str, Any], quality: Mapping[str, Any]) -> None:
        """Add one step, which the next checkpoint commits. Frames are encoded bytes."""
        current = self._healthy()
        step = current.steps.encode(data, quality)
        with self._disk(current):
            current.steps.append(step)
        if current.steps.end - current.steps.committed >= MAX_PENDING_STEPS:
            self.checkpoint()

    def log(
        self,
        topic: str,
        json: bytes,
        *,
        sequence: int,
        capture_ns: int,
        arrival_ns: int,
        schema: Callable[[], bytes] | None = None,
    ) -> None:
        current = self._healthy()
        try:  # not `_disk`: a context manager would double the cost of a message
            current.log.add(topic, json, sequence, capture_ns, arrival_ns, schema)
        except struct.error as error:
            raise DatasetError(f"{topic}: times must be whole nanoseconds, zero or more.") from error
        except OSError as error:
            current.failure = self._describe(error)
            raise DatasetError(current.failure) from error

    def checkpoint(self) -> None:
        """Make everything given so far durable and visible to readers."""
        current = self._healthy()
        with self._disk(current):
            current.log.sync()
            current.steps.commit()
        if current.steps.committed > current.steps.start:
            self.n_episodes, self.n_steps = current.steps.index + 1, current.steps.committed

    def finish(
        self,
        *,
        status: str,
        outcome: str | None = None,
        reason: str = "",
        ending: str = "truncated",
        has_rewards: bool = False,
        counts: Mapping[str, Any],
        warnings: Iterable[str],
        absent: Iterable[str] = (),
        fault: str | None = None,
    ) -> Episode:
        """End the episode, durably. It is `faulted` if a disk error or the caller's `fault` cost steps."""
        current = self._current()
        if status == "recording":
            raise DatasetError("An episode ends as complete, faulted or interrupted.")
        changed(Label(), outcome=outcome)
        record = changed(
            current.record,
            status=status,
            reason=reason,
            ending=ending,
            has_rewards=has_rewards,
            counts=dict(counts),
            warnings=list(warnings),
            absent=sorted({*current.record.absent, *absent}),
        )
        try:
            with contextlib.suppress(DatasetError), self._disk(current):  # kept in its `failure`
                self.checkpoint()
                current.log.seal()
        finally:
            self._open_episode = None
            current.steps.close()
            with contextlib.suppress(OSError):
                current.log.close()
        if fault := fault or current.failure:
            reason = fault if status == "complete" or fault == reason else f"{reason} {fault}"
            record = changed(record, status="faulted", ending="truncated", reason=reason.strip())
        self._unsaved = record, outcome
        if not current.failure:
            with contextlib.suppress(DatasetError, OSError):  # tried again below, with the reserve freed
                self._write_label(record.id, outcome)
                self._write_record(current, record)
                self._unsaved = None
        with self._disk():
            self._settle()
        return self._episode(record.id)

    def _episode(self, episode_id: str) -> Episode:
        episode = episode_or_damage(self._paths, episode_id)
        self.prove()
        return episode

    def _write_label(self, episode_id: str, outcome: str | None) -> None:
        """Before the record, or a kill could leave a failure looking like a good episode."""
        if outcome is not None:
            update_label(self.path, episode_id, outcome=outcome, fs=self._fs)

    def _write_record(self, current: _OpenEpisode, record: EpisodeRecord) -> None:
        record = msgspec.structs.replace(
            record, steps=current.steps.committed - current.steps.start, checksums=current.steps.checksums
        )
        write_struct(self._fs, self._paths.record(record.id), record, via=self._paths.scratch)
        self._fs.rename(self._paths.intent, self._paths.latest)  # no sync: recovery would do it again

    def latest(self) -> tuple[Episode | None, bool]:
        """The most recently started episode, if it is still anywhere, and whether that is in the trash."""
        paths = self._paths
        latest = None if self._latest_unknown else read_struct(paths.latest, Intent)
        for where in (paths, DatasetPaths(paths.trashed(latest.episode_id))) if latest else ():
            if latest and os.path.exists(where.record(latest.episode_id)):
                return episode_or_damage(where, latest.episode_id), where is not paths
        return None, False

    def discard(self, episode_id: str | None = None) -> Episode | None:
        """Move the most recently started episode to the trash. Returns None if there is none to move.

        With `episode_id` it moves that episode or none. That may also be one which undo has brought back.
        """
        self._require_idle()
        paths = self._paths
        with self._disk():
            self._settle()
            latest = None if self._latest_unknown else read_struct(paths.latest, Intent)
            if episode_id and not (latest and latest.episode_id == episode_id):
                return self.drop_last(episode_id) if os.path.exists(paths.record(episode_id)) else None
            if latest is None or not os.path.exists(paths.record(latest.episode_id)):
                self.prove()
                return None
            episode, ids = self._episode(latest.episode_id), read_ids(paths, 0, self.n_episodes)
            if episode.id in ids[:-1]:
                raise DatasetError(
                    f"Nothing was discarded: undo has put an older episode after the latest episode, "
                    f"{episode.id}. `recorder discard {ids[-1]}` discards that older one again."
                )
            self._to_trash(episode, ids)
        return episode

    def drop_last(self, episode_id: str) -> Episode:
        """Move the last entry of `episode_ends` to the trash, provided that it is still this episode."""
        self._require_idle()
        with self._disk():
            self._settle()
            ids = read_ids(self._paths, 0, self.n_episodes)
            if ids[-1:] != [episode_id]:
                raise DatasetError(f"Nothing was moved: {episode_id} is no longer the last episode.")
            self._to_trash(episode := self._episode(episode_id), ids)
        return episode

    def _to_trash(self, episode: Episode, ids: list[str]) -> None:
        fs, paths = self._fs, self._paths
        if os.path.lexists(folder := paths.trashed(episode.id)):
            raise DatasetError(f"Nothing was discarded: {folder} is in the way. Move it elsewhere.")
        start = [0, *read_ends(paths).tolist()][-2] if episode.id in ids else self.n_steps
        with self._moving("discard", episode.id, self.n_steps - start) as intent:
            if intent.steps:
                trash.store_steps(fs, paths, self._header, intent, start)
                fs.publish(ENDS.zarray_path(paths), ENDS.zarray_bytes(len(ids) - 1), via=paths.scratch)

    def undo(self, episode_id: str | None = None) -> Episode:
        """Append the most recently discarded episode again, or only this one, under the same id."""
        self._require_idle()
        fs, paths = self._fs, self._paths
        with self._disk():
            self._settle()
            current, self.passed_over = trash.newest(paths, episode_id)
            if current is None:
                lacks = f"has no episode {episode_id}" if episode_id else "is empty"
                why = "; ".join(self.passed_over) or f"the trash of {paths.root} {lacks}"
                raise DatasetError(f"Nothing to undo: {why}.")
            trash.check_fits(paths, self._header, current)
            with self._moving("undo", current.id, current.steps):
                if current.steps:
                    trash.restore_side_files(fs, paths, current.id)
                    steps = StepAppender(fs, paths, self._header, current.id, self.n_episodes, self.n_steps)
                    with contextlib.closing(steps):
                        trash.restore_steps(paths, self._header, current, steps)
        return self._episode(current.id)

    @contextlib.contextmanager
    def _moving(self, action: Literal["discard", "undo"], episode_id: str, steps: int) -> Iterator[Intent]:
        """The body ends at the commit point. Recovery does the rest, or takes back a body that failed."""
        intent = Intent(action, episode_id, steps, self._header.generation + 1)
        free_reserve(self._fs, self._paths)
        try:
            self._fs.sync_dir(self._paths.private)  # the last intent may only just have become `latest`
            write_struct(self._fs, self._paths.intent, intent, via=self._paths.scratch)
            yield intent
        except (OSError, DatasetError):
            self._recover()
            if self._header.generation < intent.generation:
                raise
        else:
            self._recover()

    def write_latch_log(self, entries: Iterable[LogEntry]) -> str:
        """Keep the messages round a latch, and return the file's path."""
        self._require_open()
        with self._disk():
            return latches.write_latch_log(self._fs, self._paths, entries)

    def close(self) -> None:
        """Release the dataset. An episode still open is kept as `interrupted`."""
        try:
            if self._open_episode:
                self.finish(status="interrupted", reason="the recorder shut down", counts={}, warnings=())
            elif self._lock and self._unsaved:
                with self._disk():
                    self._settle()
        finally:
            lock, self._lock = self._lock, None
            if self._anchor:
                with contextlib.suppress(DatasetError):  # it has been moved, and keeps its reserve
                    free_reserve(self._fs, self._paths)
                self._fs.anchor = None
                self._anchor.close()
            if lock:
                lock.release()

    def __enter__(self) -> "DatasetWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _require_open(self) -> None:
        if self._lock is None:
            raise DatasetError(f"The writer of {self.path} is closed.")

    def _require_idle(self) -> None:
        self._require_open()
        if self._open_episode:
            raise DatasetError(
                f"Episode {self._open_episode.record.id} is still being recorded. Finish it first."
            )

    def _current(self) -> _OpenEpisode:
        if self._open_episode is None:
            raise DatasetError("No episode is being recorded.")
        return self._open_episode

    def _healthy(self) -> _OpenEpisode:
        current = self._current()
        if current.failure:
            raise DatasetError(current.failure)
        return current

    def _describe(self, error: BaseException) -> str:
        if isinstance(error, FileNotFoundError):
            missing = os.path.join(self.path, error.filename or "")
            return f"{missing} is missing. Run `recorder verify` on {self.path}."
        if isinstance(error, OSError):
            return f"Cannot write to {self.path}: {error.strerror}. Check the disk's space and permissions."
        return str(error) or f"Writing was cut short by {type(error).__name__}."

    @contextlib.contextmanager
    def _disk(self, current: _OpenEpisode | None = None) -> Iterator[None]:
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
