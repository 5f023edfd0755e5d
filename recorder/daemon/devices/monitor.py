"""Each stream's freshness and rate, and its last moments, which a new episode starts from. No I/O."""

import math
import statistics
from collections import deque
from itertools import pairwise
from typing import Any

from recorder.bus.messages import Command, Frame, Input, Sample
from recorder.daemon.devices.sample_losses import SampleLosses
from recorder.schema.problems import Problem
from recorder.schema.streams import Stream

_TYPES = {"camera": Frame, "state": Sample, "command": Command, "input": Input, "handheld": Sample}
_RECENT_S = 0.25
_SETTLE_NS = 3_000_000_000  # a clock that has not locked by now will not; its steps are flagged instead
# Below these, no episode starts.
LEAST_RATE_SHARE = {"camera": 0.85, "state": 0.6, "command": 0.6, "handheld": 0.6}


class Monitor:
    """Checks each message of one stream, and says whether the stream is fit to record."""

    def __init__(self, stream: Stream, *, gives_every_state: bool = False) -> None:
        self.stream, self._type = stream, _TYPES[stream.kind]
        self._width = stream.action.width if stream.action else 0
        self.recent: deque[Any] = deque(maxlen=max(3, round(stream.rate_hz * _RECENT_S)))
        self.dropped_frames = 0
        self.lost_samples = SampleLosses(stream.rate_hz)
        self._counts_losses = gives_every_state or any(each.role == "sensor" for each in stream.arrays)
        self.malformed = 0
        self.misfit: str | None = None  # how the latest message differed from the stream's declaration
        self.times_ns: deque[int] = deque(maxlen=max(3, min(round(stream.rate_hz), 60)))
        self._first_ns = 0

    def restart(self) -> None:
        self.recent.clear()
        self.times_ns.clear()

    def accept(self, message: Any) -> bool:
        """Note a message. One that does not fit the stream is counted, and gives False."""
        self.misfit = self._misfit(message)
        if self.misfit:
            self.malformed += 1
            return False
        kind = self._type
        if not self.recent:
            self._first_ns = message.capture_ns
        elif kind is Frame:
            self.dropped_frames += max(message.number - self.recent[-1].number - 1, 0)
        elif self._counts_losses:
            self.lost_samples.note(self.recent[-1], message)
        self.recent.append(message)
        if kind is Sample and message.resting and self.times_ns:
            self.times_ns[-1] = message.capture_ns  # a sign of life, which says nothing of the device's rate
        elif not (kind is Frame and message.frozen):
            self.times_ns.append(message.capture_ns)
        return True

    def _misfit(self, message: Any) -> str | None:
        if (kind := type(message)) is not self._type or (kind is Frame and not message.image):
            return f"sent a message that is no {self.stream.kind}'s"
        if kind is Command:
            is_sound = len(message.target) == self._width and math.isfinite(sum(message.target))
            return None if is_sound else f"sent a target that is not {self._width} finite numbers"
        return None if kind is Input else self.stream.misfit(message.values)

    def age_s(self, now_ns: int) -> float | None:
        return (now_ns - self.times_ns[-1]) / 1e9 - self.stream.latency_s if self.times_ns else None

    def rate_hz(self) -> float:
        gaps_ns = [b - a for a, b in pairwise(self.times_ns)]
        # Every missing frame matters; an arm's one pause while it engages does not.
        average = statistics.fmean if self.stream.kind == "camera" else statistics.median
        return 1e9 / max(average(gaps_ns), 1) if gaps_ns else 0.0

    def problem(self, now_ns: int) -> Problem | None:
        stream, age_s = self.stream, self.age_s(now_ns)

        def problem(code: str, what: str, fix: str = "") -> Problem:
            return Problem(code, f"{stream.column} {what}", fix, stream.device)

        if self.misfit and (age_s is None or age_s > stream.max_age_s):
            return problem("misfit", self.misfit, "correct its driver")
        if age_s is None and self.recent and getattr(self.recent[-1], "frozen", False):
            return problem("frozen", "is frozen: it has only ever sent one image")
        if age_s is None:
            return problem("silent", "has sent no usable data yet")
        if age_s > stream.max_age_s:
            if getattr(self.recent[-1], "frozen", False):
                return problem("frozen", f"is frozen: one image for {age_s:.1f} s")
            if now_ns - self.recent[-1].arrival_ns <= stream.max_age_s * 1e9:
                return problem("slow", f"comes {age_s:.1f} s late", "check its link and CPU load")
            return problem("silent", f"has been silent for {age_s:.1f} s")
        if stream.kind == "input":
            return None
        if lost := getattr(self.recent[-1], "lost", ""):
            return problem("untracked", lost, "hold it where it can be tracked")
        settling = self.recent[-1].clock_fallback and now_ns - self._first_ns < _SETTLE_NS
        if settling or len(self.times_ns) < 3:
            return problem("settling", "is still settling")
        if (rate_hz := self.rate_hz()) < stream.rate_hz * LEAST_RATE_SHARE[stream.kind]:
            suspects = "exposure time, USB link" if stream.kind == "camera" else "link"
            return problem(
                "slow", f"gives {rate_hz:.0f} Hz of {stream.rate_hz:g}", f"check its {suspects} and CPU load"
            )
        return None
