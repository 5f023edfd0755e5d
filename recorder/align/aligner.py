"""Bring every stream to the reference camera's exposures."""

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

from recorder.align.steps import AlignedStep
from recorder.align.tracks import TRACKS, HandheldTrack, Track
from recorder.pose import first_branch
from recorder.schema.actions import ROTATION, on_branch
from recorder.schema.arrays import ACTION
from recorder.schema.flags import ABSENT
from recorder.schema.problems import Problem
from recorder.schema.streams import Stream

_FAULTS = {"gap": "had a gap", "silent": "went silent", "frozen": "froze (it repeats one image)"}


class Aligner:
    """Turns the streams' messages into steps. Feed it with `add`, and call `poll` until it is `finished`.

    A step that falls in a gap is given out only once the gap has closed, so no step is ever taken back.
    """

    def __init__(
        self,
        streams: Sequence[Stream],
        *,
        rate_hz: float,
        reference: str | None,
        start_ns: int,
        rotations: Mapping[str, Sequence[float]] | None = None,
        absent: Iterable[str] = (),
        starts: Mapping[str, Sequence[float]] | None = None,
    ) -> None:
        self.fault: Problem | None = None
        self.finished = False
        self.end_ns: int | None = None  # set this to finish: no step falls after it
        self.absent: set[str] = set()
        self.first_rotations: dict[str, list[float]] = {}  # by arm: its rotation vector at the first step
        self.streams = streams
        self._pose_keys = {a.device: a.key for stream in streams for a in stream.arrays if a.role == "pose"}
        self._tracks = {stream.name: TRACKS[stream.kind](stream) for stream in streams}
        self._handheld = {name: t for name, t in self._tracks.items() if isinstance(t, HandheldTrack)}
        for name, track in self._handheld.items():
            track.start = (starts or {}).get(name)
        self._reference = reference or ""
        self._period_ns = round(1e9 / rate_hz)
        self._start_ns = start_ns
        self._last_ns: int | None = None
        self._rotations = dict(rotations or {})
        for device in absent:
            self.drop(device)

    @property
    def starts(self) -> dict[str, Sequence[float]]:
        """By handheld gripper, the pose in its tracker's frame from which its steps count."""
        return {name: track.start for name, track in self._handheld.items() if track.start}

    def add(self, message: Any) -> None:
        if track := self._tracks.get(message.stream):
            track.add(message)

    def drop(self, device: str) -> None:
        """Go on without an optional device; its steps from here on are flagged absent."""
        self.absent.add(device)
        self._tracks = {name: t for name, t in self._tracks.items() if t.stream.device != device}

    def poll(self, now_ns: int, late: Container[str] = ()) -> list[AlignedStep]:
        """The steps that have become final, given that all that arrived before `now_ns` was added.

        The silence of a stream in `late` is no fault yet. Its gaps are judged once its messages have come.
        """
        steps = []
        while not self.finished and (time_ns := self._next_time(now_ns)) is not None:
            if self.end_ns is not None and time_ns > self.end_ns:
                self.finished = True
            elif not all(track.ready(time_ns) for track in self._tracks.values()):
                break
            elif broken := [t for t in self._tracks.values() if t.seek(time_ns) > t.max_age_ns]:
                self._lose(broken[0], "gap")
            else:
                steps.append(self._step(time_ns))
        for track in list(self._tracks.values()):
            is_awaited = track.trouble == "silent" and track.stream.name in late
            if not (self.finished or is_awaited) and track.overdue(now_ns, self._start_ns):
                self._lose(self._to_blame(track, now_ns), track.trouble)
        return steps

    def _to_blame(self, track: Track, now_ns: int) -> Track:
        """A silent arm silences its gripper too, whose slower stream is then the first to be missed."""
        main = self._tracks.get(track.stream.device, track)
        return main if main.silence_ns(now_ns, self._start_ns) > main.max_age_ns / 2 else track

    def _lose(self, track: Track, code: str) -> None:
        stream = track.stream
        if stream.optional:
            self.drop(stream.device)
        else:
            what = f"{stream.column} {_FAULTS[code]} for more than {stream.max_age_s:g} s"
            self.fault, self.finished = Problem(code, what, device=stream.device), True

    def _next_time(self, now_ns: int) -> int | None:
        reference = self._tracks.get(self._reference)
        if self._last_ns is None:
            if not all(track.messages for track in self._tracks.values()):
                return None
            due_ns = max([self._start_ns, *(track.messages[0].capture_ns for track in self._tracks.values())])
            if reference:
                return next((f.capture_ns for f in reference.messages if f.capture_ns >= due_ns), None)
        else:
            due_ns = self._last_ns + self._period_ns
        if reference is None:
            return due_ns if due_ns <= now_ns else None
        # Half a period each way, and a little more so that no phase falls between two windows.
        reach_ns = reference.period_ns * 0.58
        frames = [f.capture_ns for f in reference.messages if f.capture_ns >= due_ns - reach_ns]
        if not frames:
            return None
        nearest_ns = min(frames[:3], key=lambda capture_ns: abs(capture_ns - due_ns))
        return nearest_ns if nearest_ns <= due_ns + reach_ns else due_ns

    def _step(self, time_ns: int) -> AlignedStep:
        self._last_ns = time_ns
        step = AlignedStep(time_ns)
        for track in self._tracks.values():
            track.fill(step)
        action: list[float] = []
        for stream in self.streams:
            if stream.device in self.absent:
                step.flags[stream.column], step.offsets_ns[stream.column] = ABSENT, 0
                action += [0.0] * stream.action.width if stream.action else []
            elif stream.action:
                target = step.values.pop(stream.name)
                for arm in (arm for arm in stream.action.arms if arm.device in self._pose_keys):
                    target = stream.action.on_branch(target, arm.device, self._keep_branch(step, arm.device))
                action += target
        if action:
            step.values[ACTION] = action
        return step

    def _keep_branch(self, step: AlignedStep, arm: str) -> Sequence[float]:
        """Keep the pose's rotation vector continuous, and return it."""
        key = self._pose_keys[arm]
        pose = step.values[key]
        near = self._rotations[arm] if arm in self._rotations else first_branch(pose[ROTATION])
        step.values[key] = pose = on_branch(pose, near)
        self._rotations[arm] = rotation = pose[ROTATION]
        self.first_rotations.setdefault(arm, list(rotation))
        return rotation
