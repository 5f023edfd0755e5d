"""The one writer of a dataset. Synchronous, and for one thread at a time."""

import contextlib
import os
import struct
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from recorder.schema.episodes import Episode, EpisodeRecord
from recorder.schema.episodes.labels import Label
from recorder.schema.errors import DatasetError
from recorder.schema.words import without_secrets
from recorder.store.format.documents import changed, write_struct
from recorder.store.format.header import MAX_PENDING_STEPS
from recorder.store.format.intent import Intent
from recorder.store.format.rawlog import LogEntry, LogWriter
from recorder.store.labels.editing import seal_record
from recorder.store.write.commit import StepAppender
from recorder.store.write.moving import Mover
from recorder.store.write.reserve import hold_reserve


@dataclass
class _OpenEpisode:
    record: EpisodeRecord
    steps: StepAppender
    log: LogWriter
    failure: str | None = None  # once set, memory no longer matches the disk


class DatasetWriter(Mover):
    """Creates a dataset or appends to it. Every failure is a DatasetError.

    A refused value changes nothing. After a disk error the episode takes nothing more: call `finish`,
    which keeps what was committed. If that fails too, the next call or the next writer does it.
    """

    _open_episode: _OpenEpisode | None = None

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
        policy: str = "",
        metadata: Mapping[str, Any] | None = None,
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
        if any(map(os.path.exists, (paths.record(episode_id), paths.history_of(episode_id)))):
            raise DatasetError(f"{paths.root} already has an episode {episode_id}. Use a new id.")
        record = changed(
            EpisodeRecord(id=episode_id, status="recording", started_unix_s=started_unix_s),
            task=task,
            operator=operator,
            stages=list(stages),
            policy=policy,
            metadata=dict(metadata or {}),
            rig=without_secrets(dict(rig)),
            devices=without_secrets(dict(devices)),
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

    def log(self, entries: Iterable[LogEntry]) -> None:
        """Add messages to the raw log. Those before one that is refused are kept."""
        current = self._healthy()
        try:
            for entry in entries:
                current.log.add(*entry)
        except struct.error as error:
            raise DatasetError(f"{entry[0]}: times must be whole nanoseconds, zero or more.") from error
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
        cause: str = "",
        control_steps: Mapping[str, int] | None = None,
        takeovers: int | None = None,
        sync_s: Mapping[str, float] | None = None,
        facts: Mapping[str, dict[str, Any]] | None = None,  # by device, beside those that it began with
        metadata: Mapping[str, Any] | None = None,  # likewise
    ) -> Episode:
        """End the episode, durably. It is `faulted` if a disk error or the caller's `fault` cost steps."""
        current = self._current()
        if status == "recording":
            raise DatasetError("An episode ends as complete, faulted or interrupted.")
        changed(Label(), outcome=outcome)
        record = changed(
            current.record,
            status=status,
            reason=without_secrets(reason),
            ending=ending,
            has_rewards=has_rewards,
            cause=cause,
            control_steps=dict(control_steps or {}),
            takeovers=takeovers,
            sync_s=dict(sync_s or {}),
            devices={name: own | (facts or {}).get(name, {}) for name, own in current.record.devices.items()},
            metadata=current.record.metadata | without_secrets(dict(metadata or {})),
            counts=dict(counts),
            warnings=without_secrets(list(warnings)),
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
            record = changed(
                record, status="faulted", ending="truncated", reason=without_secrets(reason.strip())
            )
        self._unsaved = record, outcome
        if not current.failure:
            with contextlib.suppress(DatasetError, OSError):  # tried again below, with the reserve freed
                self._write_record(current, record, outcome)
                self._unsaved = None
        with self._disk():
            self._settle()
        return self._episode(record.id)

    def _write_record(self, current: _OpenEpisode, record: EpisodeRecord, outcome: str | None) -> None:
        record = msgspec.structs.replace(
            record, steps=current.steps.committed - current.steps.start, checksums=current.steps.checksums
        )
        seal_record(self._fs, self._paths, record, outcome)
        self._fs.rename(self._paths.intent, self._paths.latest)  # no sync: recovery would do it again

    def _leave(self) -> None:
        if self._open_episode:
            self.finish(status="interrupted", reason="the recorder shut down", counts={}, warnings=())
        else:
            super()._leave()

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
