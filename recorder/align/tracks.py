"""One stream's recent messages, and how each kind is brought to a step's instant."""

from collections import deque
from collections.abc import Sequence
from typing import Any

from recorder.align.steps import AlignedStep
from recorder.pose import compose, interpolate_quat, interpolate_rotvec, invert
from recorder.pose.columns import rotation_places
from recorder.schema.flags import CLAMPED, CLOCK_FALLBACK, DARK, HELD, REPEATED, UNTRACKED
from recorder.schema.streams import Stream, unpacked

_GRACE_NS = 120_000_000  # how long past `max_age_s` a step waits for a message that is only late
_MIN_INTERPOLATION_NS = 25_000_000
_MAX_MESSAGES = 30_000


class Track:
    """A stream's recent messages. This base class stores no value, as an input device has none."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.period_ns = round(1e9 / stream.rate_hz)
        self.max_age_ns = round(stream.max_age_s * 1e9)
        self.messages: deque[Any] = deque(maxlen=_MAX_MESSAGES)
        self.trouble = "silent"  # the code of the fault if it becomes overdue

    def add(self, message: Any) -> None:
        if not self.messages or message.capture_ns > self.messages[-1].capture_ns:
            self.messages.append(message)

    def silence_ns(self, now_ns: int, start_ns: int) -> float:
        last_ns = self.messages[-1].capture_ns if self.messages else start_ns
        return now_ns - self.stream.latency_s * 1e9 - last_ns

    def overdue(self, now_ns: int, start_ns: int) -> bool:
        return self.silence_ns(now_ns, start_ns) > self.max_age_ns + _GRACE_NS

    def ready(self, time_ns: int) -> bool:
        """Whether later messages can no longer change this instant."""
        return self.messages[-1].capture_ns >= time_ns

    def seek(self, time_ns: int) -> int:
        """Forget all before the last message at or before `time_ns`. Return the gap that it falls in."""
        messages = self.messages
        while len(messages) > 1 and messages[1].capture_ns <= time_ns:
            self._passed(messages.popleft())
        if len(messages) == 1 or messages[0].capture_ns == time_ns:
            return 0
        return messages[1].capture_ns - messages[0].capture_ns

    def _passed(self, message: Any) -> None:
        pass

    def fill(self, step: AlignedStep) -> None:
        self._mark(step, self.messages[0], 0)

    def _mark(self, step: AlignedStep, message: Any, flags: int) -> None:
        column = self.stream.column
        step.offsets_ns[column] = message.capture_ns - step.time_ns
        step.flags[column] = step.flags.get(column, 0) | flags


class CommandTrack(Track):
    """Gives the target that was in force at the step, and notes any clamp since the step before."""

    _clamped = False

    def _passed(self, message: Any) -> None:
        self._clamped |= bool(self.messages[0].clamps)

    def fill(self, step: AlignedStep) -> None:
        command, arm = self.messages[0], self.stream.device
        step.values[self.stream.name] = command.target
        step.sources[arm] = command.source
        step.flags[arm] = step.flags.get(arm, 0) | (CLAMPED if self._clamped or command.clamps else 0)
        self._clamped = False


class StateTrack(Track):
    """Brings each array of an arm or a sensor to the step as its declaration says: blended, or held."""

    def __init__(self, stream: Stream) -> None:
        super().__init__(stream)
        self._rotations = {
            name: rotation_places(each.shape, each.columns, each.interpolation)
            for name, each in stream.values.items()
        }

    def fill(self, step: AlignedStep) -> None:
        before = after = nearest = self.messages[0]
        fraction, flags = 0.0, 0
        if before.capture_ns < step.time_ns:
            gap_ns = self.messages[1].capture_ns - before.capture_ns
            if gap_ns > max(3.5 * self.period_ns, _MIN_INTERPOLATION_NS):
                flags = HELD
            else:
                after, fraction = self.messages[1], (step.time_ns - before.capture_ns) / gap_ns
        for name, declared in self.stream.values.items():
            value = unpacked(before.values[name], declared)
            if fraction and declared.interpolation != "hold":
                value = _blend(self._rotations[name], value, unpacked(after.values[name], declared), fraction)
                nearest = before if fraction <= 0.5 else after
            step.values[declared.key] = value
        self._mark(step, nearest, flags | CLOCK_FALLBACK * (before.clock_fallback or after.clock_fallback))


class HandheldTrack(StateTrack):
    """A handheld gripper's state, which is its action too. Its pose counts from that of the first step."""

    start: Sequence[float] | None = None  # in the tracker's frame
    _has_begun = _was_lost = False

    def _passed(self, message: Any) -> None:
        self._was_lost |= self._has_begun and bool(self.messages[0].lost)

    def fill(self, step: AlignedStep) -> None:
        super().fill(step)
        stream, before = self.stream, self.messages[0]
        after = self.messages[1] if before.capture_ns < step.time_ns else before
        # A hand goes on moving while its pose is held, unlike an arm whose target is known.
        if self._was_lost or before.lost or after.lost or step.flags[stream.column] & HELD:
            step.flags[stream.column] |= UNTRACKED
        self._has_begun, self._was_lost = True, False
        pose, *others = (each.key for each in stream.arrays)
        self.start = self.start or list(step.values[pose])
        step.values[pose] = compose(invert(self.start), step.values[pose])
        step.values[stream.name] = [value for key in (pose, *others) for value in step.values[key]]
        step.sources[stream.device] = "teleop"


def _blend(rotations: list[tuple[int, ...]], before: Any, after: Any, fraction: float) -> Any:
    if isinstance(before, list | tuple):
        blended = [a + (b - a) * fraction for a, b in zip(before, after, strict=True)]
    else:
        blended = before + (after.astype("float64") - before) * fraction
    for places in rotations:
        interpolate = interpolate_quat if len(places) == 4 else interpolate_rotvec
        start, end = ([float(values[at]) for at in places] for values in (before, after))
        for at, value in zip(places, interpolate(start, end, fraction), strict=True):
            blended[at] = value
    return blended


class CameraTrack(Track):
    """Nearest frame. Near a tie it keeps to one side, so that jitter does not repeat and skip frames."""

    _lean_ns = 0
    _used: Any = None

    def add(self, message: Any) -> None:
        # A frozen frame is no news, so it counts as a gap.
        self.trouble = "frozen" if message.frozen else "silent"
        if not message.frozen:
            super().add(message)

    def ready(self, time_ns: int) -> bool:
        return self.messages[-1].capture_ns >= time_ns + self._lean_ns - 0.45 * self.period_ns

    def seek(self, time_ns: int) -> int:
        gap_ns = super().seek(time_ns)
        return 0 if self._nearest(time_ns) is self.messages[0] else gap_ns

    def _nearest(self, time_ns: int) -> Any:
        pair = [self.messages[i] for i in range(min(2, len(self.messages)))]
        close = [frame for frame in pair if abs(frame.capture_ns - time_ns) <= 0.58 * self.period_ns]
        return min(close, key=lambda frame: abs(frame.capture_ns - time_ns - self._lean_ns), default=None)

    def fill(self, step: AlignedStep) -> None:
        frame, flags = self._nearest(step.time_ns), 0
        if frame is None:
            frame, flags = self.messages[0], HELD
        else:
            offset_ns = frame.capture_ns - step.time_ns
            if abs(offset_ns) > 0.4 * self.period_ns:
                self._lean_ns = self.period_ns // 20 * (1 if offset_ns > 0 else -1)
            flags = REPEATED if frame is self._used else 0
        self._used = frame
        self._mark(step, frame, flags | CLOCK_FALLBACK * frame.clock_fallback | DARK * frame.dark)
        for declared, picture in ((self.stream.image, frame.image), (self.stream.depth, frame.depth)):
            if declared:
                step.values[declared.key] = picture
        for name, declared in self.stream.values.items():
            step.values[declared.key] = unpacked(frame.values[name], declared)


TRACKS = {
    "camera": CameraTrack,
    "state": StateTrack,
    "command": CommandTrack,
    "input": Track,
    "handheld": HandheldTrack,
}
