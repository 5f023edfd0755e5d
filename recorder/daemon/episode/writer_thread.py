"""All disk work, on a thread of its own, so that a stalled disk cannot stall the daemon."""

import contextlib
import os
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from functools import partial
from typing import Any

from recorder.bus.log_form import log_schema, to_log
from recorder.bus.messages import Message
from recorder.daemon.episode.backlog import Clocks
from recorder.daemon.episode.description import Description, description_of, keep_description, note_away
from recorder.daemon.episode.encoders import Encoders
from recorder.daemon.episode.good_episodes import GoodEpisodes
from recorder.daemon.episode.recording import StepRow
from recorder.rig.file import DatasetSettings
from recorder.schema.cameras import bump_warnings
from recorder.schema.episodes import Episode
from recorder.schema.errors import DatasetError
from recorder.schema.flags import warnings_of
from recorder.store.format.header import read_header
from recorder.store.format.layout import Layout
from recorder.store.format.paths import DatasetPaths
from recorder.store.format.rawlog import LogEntry
from recorder.store.labels.editing import update_label
from recorder.store.places import check_new_dataset, is_known, remember_place
from recorder.store.write.pruning import prune_dataset
from recorder.store.write.room import Room
from recorder.store.write.trash import newest_in_trash
from recorder.store.write.writer import DatasetWriter

_DISK_CHECK_S = 0.25
_BATCH_S = 0.2
_ENCODER_HUNG_S = 10
_HURRY_LAG_S = 0.3  # from here on, the encoders spend bytes to save time


class WriterThread:
    """Owns the dataset's writer, which no other thread touches. The daemon gives it jobs, done in order.

    The daemon reads only the plain attributes that it leaves. The queue of jobs is bounded by the daemon,
    which stops adding to it once `lag_s` or `waiting_bytes` is past its limit.
    """

    def __init__(
        self, settings: DatasetSettings, layout: Layout, path: str, clock_ns: Callable[[], int]
    ) -> None:
        self._clock_s = lambda: clock_ns() / 1e9
        self._settings, self._wanted = settings, layout
        self.error: str | None = None  # of the episode being written
        self.trouble: str | None = None  # why nothing can be written
        self.room, self.n_episodes, self.n_steps = Room(), 0, 0
        self.now_s = self.excused_s = 0.0  # when the daemon's turn began, and when its last stall ended
        self.passed_over: Sequence[str] = ()  # why the last undo left some damaged episodes in the trash
        self.newest_in_trash: str | None = None
        self._begun = True  # whether the latest episode reached the disk at all
        self._checkpoint_s = settings.checkpoint_s
        self._checkpoint_due_s = self._checkpoint_late_s = self._disk_check_due_s = self._batch_due_s = 0.0
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = queue.SimpleQueue()
        self._queued_s: deque[float] = deque()
        self.durable_steps = 0  # of the episode being written
        self._first_step = 0
        self._given_bytes = self._done_bytes = 0  # of frames; each total has one thread that adds to it
        self._thread = threading.Thread(target=self._run, name="writer", daemon=True)
        self._thread.start()
        self._submit(lambda: self._start(path)).result()

    def _start(self, path: str) -> None:
        self._open(path)
        self._stay = str(self.path)  # the dataset to be in after a crash
        self.encoders = Encoders(self._wanted, _ENCODER_HUNG_S)

    def _open(self, path: str) -> None:
        paths = DatasetPaths(path)
        is_anew = is_known(paths.root) and not os.path.lexists(paths.store)
        self._use(DatasetWriter(path, self._wanted))
        self.was_begun_anew = is_anew and not self.n_episodes
        remember_place(paths.root)

    def _use(self, writer: DatasetWriter) -> None:
        self._writer, self._begun = writer, True
        self.path, self.layout, self.recovered = writer.path, writer.layout, writer.recovered
        self.rotations, self.tally = writer.reference_rotations, GoodEpisodes(writer.path)
        self.found_latest: tuple[Episode | None, bool] = None, False
        with contextlib.suppress(DatasetError):
            self.found_latest = writer.latest()
        self._look_again()
        self._measure_disk()

    def open(self, path: str, *, new: bool = False, is_visit: bool = False) -> Future[Description]:
        """The dataset in use is let go only once the other has been opened."""

        def job() -> Description:
            before = self._writer
            if not new:
                check_new_dataset(path)
            self._open(path)
            with contextlib.suppress(DatasetError):  # its disk may have gone, and its next writer recovers it
                before.close()
            if not is_visit:
                note_away(self._settings.path, path)
                self._stay = str(self.path)
            return description_of(path, self._settings)

        return self._submit(job)

    def prune(self, episodes: Sequence[str], trashed: Sequence[str], seen: str | None) -> Future[None]:
        def job() -> None:
            self._writer.prove()
            self._writer.close()
            try:
                prune_dataset(self.path, episodes, trashed, seen=seen)
            finally:
                read_header(
                    DatasetPaths(self.path)
                )  # or a dataset that has gone meanwhile would be made anew
                self._use(DatasetWriter(self.path, self._wanted))

        return self._submit(job)

    def keep(self, given: Description) -> Future[None]:
        def job() -> None:
            self._writer.prove()
            keep_description(str(self.path), given, self._settings)

        return self._submit(job)

    def lag_s(self) -> float:
        """The age of the oldest unfinished job, less any time in which the whole daemon stood still."""
        try:
            return max(self.now_s - max(self._queued_s[0], self.excused_s), 0.0)
        except IndexError:
            return 0.0

    def waiting_bytes(self) -> int:
        return self._given_bytes - self._done_bytes

    def clocks(self) -> Clocks:
        running_s = time.clock_gettime(time.pthread_getcpuclockid(self._thread.ident or 0))
        return Clocks(self._clock_s(), running_s, self.encoders.waited_s())

    def _submit(self, job: Callable[[], Any]) -> Future[Any]:
        future: Future[Any] = Future()
        self._queued_s.append(self._clock_s())
        self._jobs.put((job, future))
        return future

    def _run(self) -> None:
        while True:
            job, future = self._jobs.get()
            try:
                future.set_result(job())
            except Exception as error:
                future.set_exception(error)
            self._queued_s.popleft()

    def watch_disk(self, *, now: bool = False) -> None:
        if now or (self._clock_s() >= self._disk_check_due_s and not self._queued_s):
            self._disk_check_due_s = self._clock_s() + _DISK_CHECK_S
            self._submit(self._measure_disk)
            self._submit(self.encoders.tend)

    def _measure_disk(self) -> None:
        self._count()
        try:
            try:
                room, writable = Room.of(self._writer.path), os.access(self._writer.path, os.W_OK)
            finally:
                self._writer.prove()  # last, since a folder that has just been moved also looks read-only
        except (DatasetError, OSError) as error:
            self.trouble = str(error)
            return
        self.room = room
        self.trouble = None if writable else "the dataset is read-only; check its disk"
        with contextlib.suppress(OSError, DatasetError):  # the next look finds what has become of it
            self.tally.update()

    def begin(self, **record: Any) -> None:
        self.error, self.durable_steps = None, 0
        self._checkpoint_due_s = self._clock_s() + self._checkpoint_s

        def job() -> None:
            self._begun = False
            self._writer.begin(**record)
            self._begun, self._first_step = True, self._writer.n_steps
            self.encoders.begin()

        self._in_episode(job)

    def wants_steps(self) -> bool:
        """Steps cost less in batches. None is kept from a checkpoint, so a crash loses no more for that."""
        return self._clock_s() >= min(self._batch_due_s, self._checkpoint_due_s)

    def write(self, rows: Sequence[StepRow], messages: Sequence[Message]) -> None:
        def job() -> None:
            self._writer.log(_log_entries(messages))
            behind = self._clock_s() - self._queued_s[0] > _HURRY_LAG_S
            for data, quality in rows:
                self._writer.append(self.encoders.encode(data, behind=behind), quality)
            if self._clock_s() >= (self._checkpoint_late_s if behind else self._checkpoint_due_s):
                self._checkpoint()
            self.durable_steps = self._writer.n_steps - self._first_step

        size = sum(len(value) for data, _ in rows for value in data.values() if isinstance(value, bytes))
        self._given_bytes += size
        self._batch_due_s = self._clock_s() + (0 if self.encoders.pids() else _BATCH_S)
        self._in_episode(job, size)

    def _checkpoint(self) -> None:
        began_s = self._clock_s()
        self._writer.checkpoint()
        self._count()
        # A writer that is behind spends at most half of its time on checkpoints, so that it can catch up.
        ended_s = self._clock_s()
        self._checkpoint_due_s = max(began_s + self._checkpoint_s, ended_s + self._checkpoint_s / 4)
        self._checkpoint_late_s = max(self._checkpoint_due_s, ended_s + (ended_s - began_s))

    def keep_rotations(self, rotations: dict[str, list[float]]) -> None:
        """An arm's first episode in the dataset fixes the branch of its rotation vectors."""
        self.rotations = rotations = rotations | self.rotations
        self._in_episode(lambda: self._writer.set_reference_rotations(rotations))

    def finish(self, verdict: dict[str, Any], views: Future[Any]) -> Future[Episode]:
        """`views` is the check of the cameras that began with the episode. A very short one may outrun it."""

        def job() -> Episode:
            seen = views.result() if wait([views], self._settings.max_writer_lag_s / 4).done else {}
            facts = {camera: {"view": view} for camera, view in seen.items()}
            verdict["warnings"][:0] = bump_warnings(facts).values()
            if hurried := self.encoders.hurried_frames():
                verdict["counts"]["hurried_frames"] = hurried
                verdict["warnings"] += warnings_of({"hurried_frames": hurried}, ())
            return self._writer.finish(**verdict, facts=facts, fault=self.error)

        return self._change(job)

    def discard(self, episode_id: str | None) -> Future[Episode | None]:
        def job() -> Episode | None:
            # If the latest episode never reached the disk, the latest one there is not the one that is meant.
            episode = self._writer.discard(episode_id) if self._begun or episode_id else None
            self._look_again()
            return episode

        return self._change(job)

    def moves_by_copying(self) -> bool:
        return self._writer.moves_by_copying

    def undo(self, episode_id: str | None) -> Future[Episode]:
        def job() -> Episode:
            episode, self.passed_over = self._writer.undo(episode_id), self._writer.passed_over
            self._look_again()
            return episode

        return self._change(job)

    def label(self, episode_id: str, **changes: Any) -> Future[Any]:
        def job() -> None:
            update_label(self.path, episode_id, **changes)
            self.tally.forget(episode_id)
            with contextlib.suppress(OSError, DatasetError):
                self.tally.update()

        return self._submit(job)

    def write_latch_log(self, messages: Sequence[Message]) -> Future[str]:
        in_order = partial(sorted, messages, key=lambda message: message.arrival_ns)
        return self._submit(lambda: self._writer.write_latch_log(_log_entries(in_order())))

    def close(self) -> Future[None]:
        self._submit(self.encoders.close)
        if self._stay != self._settings.path:
            self._submit(lambda: note_away(self._settings.path, self._stay, shut_down=True))
        return self._submit(self._writer.close)

    def _look_again(self) -> None:
        """After an episode has moved, so that nobody is offered it where it no longer is."""
        with contextlib.suppress(OSError, DatasetError):
            self.newest_in_trash = newest_in_trash(DatasetPaths(self.path))
            self.tally.update(changed=True)

    def _count(self) -> None:
        self.n_episodes, self.n_steps = self._writer.n_episodes, self._writer.n_steps

    def _change(self, job: Callable[[], Any]) -> Future[Any]:
        """The counts are brought up to date before the caller hears the result, and the room just after."""

        def counted() -> Any:
            try:
                return job()
            finally:
                self._count()

        future = self._submit(counted)
        self.watch_disk(now=True)
        return future

    def _in_episode(self, job: Callable[[], Any], frame_bytes: int = 0) -> None:
        """Queue part of an episode. Once one part has failed, the rest are skipped."""

        def guarded() -> None:
            if self.error is None:
                try:
                    job()
                except Exception as error:
                    self.error = str(error) or type(error).__name__
            self._done_bytes += frame_bytes

        self._submit(guarded)


def _log_entries(messages: Iterable[Message]) -> Iterator[LogEntry]:
    return (
        (m.stream, to_log(m), m.sequence, m.capture_ns, m.arrival_ns, partial(log_schema, m))
        for m in messages
    )
