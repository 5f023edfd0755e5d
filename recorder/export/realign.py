"""Align an episode again from its raw log, with corrected camera latencies."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from recorder.align.aligner import Aligner
from recorder.align.steps import AlignedStep
from recorder.bus.messages import AnyMessage
from recorder.schema.actions import ROTATION
from recorder.schema.episodes import Episode
from recorder.schema.episodes.handheld import starts_in
from recorder.schema.errors import ExportError
from recorder.schema.flags import ABSENT
from recorder.schema.guess import streams_of_old_log
from recorder.schema.streams import Stream
from recorder.store import ReplayBuffer
from recorder.store.format.paths import DatasetPaths
from recorder.store.format.rawlog import LogMessage, read_messages, read_streams

_SAME_FRAME_NS = 50_000  # well over the rounding of timestamps and offsets, well under a frame
_NEVER_S = 1e6  # the recorder has judged the gaps already; new ones are held and flagged


@dataclass(frozen=True)
class Realigned:
    """An episode after aligning again: its new rows, and where its frames are already stored."""

    length: int
    rows: dict[str, NDArray[Any]]  # by key, or "quality/<key>"
    frames: dict[str, NDArray[np.int64]]  # by key: the step of the stored episode that holds each frame
    nearest: NDArray[np.int64]  # the stored step nearest in time, for keys that the log does not hold

    def stored_steps(self, name: str) -> NDArray[np.int64]:
        return self.frames.get(name, self.nearest)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (*self.rows.values(), *self.frames.values()))


def realign(
    buffer: ReplayBuffer, paths: DatasetPaths, episode: Episode, span: range, latency_s: Mapping[str, float]
) -> Realigned:
    """Steps at either end are lost where a stream no longer reaches them."""
    log = read_messages(paths, episode.id)
    start = next(log, None)
    streams = read_streams(paths, episode.id)
    if start and not streams and start.value.get("text"):
        streams = streams_of_old_log(start.value["text"], buffer.declarations)
    if start is None or start.value.get("kind") != "start" or not streams:
        raise ExportError(
            f"The raw log of episode {episode.id} does not list its streams, so --latency cannot align it "
            "again. Leave it out with --episodes."
        )
    replay = _Replay(buffer, episode, slice(span.start, span.stop), start.capture_ns, streams, latency_s)
    steps = list(replay.steps(log))
    if not steps:
        raise ExportError(f"Episode {episode.id} is too short for that --latency. Exclude it.")
    return replay.tabulate(steps)


class _Replay:
    """Feeds one episode's raw log to an aligner, with its cameras' times shifted."""

    def __init__(
        self,
        buffer: ReplayBuffer,
        episode: Episode,
        span: slice,
        start_ns: int,
        streams: list[Stream],
        latency_s: Mapping[str, float],
    ) -> None:
        self._buffer, self._episode, self._span, self._start_ns = buffer, episode, span, start_ns
        self._streams, self._time_key = streams, buffer.declarations.time_key or ""
        self._marks_ns: list[int] = []
        cameras = [stream for stream in self._streams if stream.kind == "camera"]
        if unknown := sorted(set(latency_s) - {camera.name for camera in cameras}):
            raise ExportError(
                f"--latency names {', '.join(unknown)}, and the cameras of episode {episode.id} are: "
                f"{', '.join(camera.name for camera in cameras) or 'none'}."
            )
        self._times_ns = self._start_ns + _ns(buffer[self._time_key][span] - episode.started_unix_s)
        self._columns = list(buffer.quality["flags"].attrs["columns"])
        flags = dict(zip(self._columns, buffer.quality["flags"][span.stop - 1], strict=True))
        self._absent = {
            stream.device for stream in self._streams if flags.get(stream.column, ABSENT) & ABSENT
        }
        offsets_s = buffer.quality["offset_s"][span]
        self._logged_ns: dict[str, NDArray[np.int64]] = {}  # by camera: each stored frame's time in the log
        self._shift_ns: dict[str, int] = {}
        for camera in cameras:
            # The record's latency differs from the log's in a dataset that is itself a corrected export.
            stored_s = episode.settings.get(camera.name, {}).get("latency_s", camera.latency_s)
            # A camera that stamps its exposures does not use a latency that was measured up to arrival.
            used_s = episode.devices.get(camera.name, {}).get("timing", {}).get("latency_s", camera.latency_s)
            stored_s = used_s if stored_s == camera.latency_s else stored_s
            exposed_ns = self._times_ns + _ns(offsets_s[:, self._columns.index(camera.column)])
            self._logged_ns[camera.name] = exposed_ns - round((used_s - stored_s) * 1e9)
            wanted_s = latency_s.get(camera.name, stored_s)
            self._shift_ns[camera.name] = round((used_s - wanted_s) * 1e9)

    def steps(self, log: Iterator[LogMessage]) -> Iterator[AlignedStep]:
        arms = self._buffer.declarations.arms()
        reference = self._episode.rig.get("dataset", {}).get("reference")
        aligner = Aligner(
            [msgspec.structs.replace(stream, max_age_s=_NEVER_S) for stream in self._streams],
            rate_hz=self._buffer.rate_hz or 0.0,
            reference=reference,
            start_ns=int(self._times_ns[0]) + min(0, self._shift_ns.get(reference, 0)) - _SAME_FRAME_NS,
            rotations={
                arm: self._buffer[key][self._span.start][ROTATION].tolist() for arm, key in arms.items()
            },
            absent=self._absent,
            starts=starts_in(self._episode.metadata),
        )
        aligner.end_ns = int(self._times_ns[-1]) + self._shift_ns.get(reference, 0) + _SAME_FRAME_NS
        names, now_ns = {stream.name for stream in self._streams}, 0
        for count, logged in enumerate(log):
            now_ns = max(now_ns, logged.arrival_ns)
            if logged.topic == "daemon/event" and logged.value.get("kind") == "mark":
                self._marks_ns.append(logged.capture_ns)
            elif logged.topic in names and (message := self._message(logged)):
                aligner.add(message)
            if count % 256 == 0:
                yield from aligner.poll(now_ns)
        yield from aligner.poll(now_ns)

    def _message(self, logged: LogMessage) -> Any:
        """None for a frame whose pixels were never stored."""
        message: Any = msgspec.convert(logged.value, AnyMessage)
        if logged.value["type"] == "frame":
            times_ns = self._logged_ns[logged.topic]
            step = int(np.searchsorted(times_ns, logged.capture_ns - _SAME_FRAME_NS))
            if step == len(times_ns) or abs(times_ns[step] - logged.capture_ns) > _SAME_FRAME_NS:
                return None
            message.image = message.depth = step  # the aligner passes these through unread
            message.capture_ns += self._shift_ns[logged.topic]
        return message if logged.value["type"] in ("frame", "sample", "command", "input") else None

    def tabulate(self, steps: list[AlignedStep]) -> Realigned:
        buffer, stored_ns = self._buffer, self._times_ns
        times_ns = np.array([step.time_ns for step in steps])
        declared, frames = buffer.declarations, {}
        pictures = {
            each.key: stream for stream in self._streams for each in (stream.image, stream.depth) if each
        }
        columns: dict[str, Any] = {
            key: [step.values[key] for step in steps]
            for key in steps[0].values
            if key in buffer and key not in pictures
        }
        columns[self._time_key] = self._episode.started_unix_s + (times_ns - self._start_ns) / 1e9
        if stage := declared.key_of("stage"):
            columns[stage] = np.searchsorted(self._marks_ns, times_ns, side="right")
        # Each goes to the nearest new step, so the return stays the same.
        if reward := declared.key_of("reward"):
            columns[reward] = np.zeros((len(steps), *buffer[reward].shape[1:]))
            np.add.at(columns[reward], _nearest(times_ns, stored_ns), buffer[reward][self._span])
        rows = {key: self._shaped(key, values, buffer[key]) for key, values in columns.items()}
        names = {key: array.attrs["columns"] for key, array in buffer.quality.items()}
        quality = [step.quality(names) for step in steps]
        rows |= {
            f"quality/{k}": self._shaped(k, [row[k] for row in quality], buffer.quality[k]) for k in names
        }
        for key in buffer.keys() - rows.keys():
            if declared[key].device in self._absent:
                frames[key] = np.full(len(steps), len(stored_ns) - 1)  # the zeros stored for it
            elif key in pictures:
                frames[key] = np.array([step.values[key] for step in steps])
        return Realigned(len(steps), rows, frames, _nearest(stored_ns, times_ns))

    def _shaped(self, key: str, values: Any, like: Any) -> NDArray[Any]:
        try:
            return np.array(values, like.dtype).reshape(len(values), *like.shape[1:])
        except ValueError:
            raise ExportError(
                f"{key} no longer has the form that the raw log holds. Use --latency on the original dataset."
            ) from None


def _ns(seconds: NDArray[Any]) -> NDArray[np.int64]:
    return np.rint(seconds.astype(np.float64) * 1e9).astype(np.int64)


def _nearest(times_ns: NDArray[Any], wanted_ns: NDArray[Any]) -> NDArray[np.int64]:
    return np.searchsorted((times_ns[:-1] + times_ns[1:]) // 2, wanted_ns)
