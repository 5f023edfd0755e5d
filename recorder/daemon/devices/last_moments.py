"""The last seconds of every stream, kept so that a latch can be explained afterwards. No I/O."""

from collections import deque
from collections.abc import Sequence

import msgspec

from recorder.bus.messages import Message, without_pictures
from recorder.schema.streams import Stream

BEFORE_NS, AFTER_NS = 10_000_000_000, 500_000_000
_KEPT_S = 12
_MOST_REPORTS_HZ = 250  # an input device speaks faster than its stream's steady rate while it is held
_MOST_NUMBERS = 256  # of a larger sample only the times are kept, which bounds the memory
_MAX_OTHERS = 1000  # events and clients' plans


class LastMoments:
    """Holds the last seconds of messages, and gives out those round a latch."""

    def __init__(self, streams: Sequence[Stream]) -> None:
        self._recent: dict[str, deque[Message]] = {
            s.name: deque(maxlen=round(_KEPT_S * (_MOST_REPORTS_HZ if s.kind == "input" else s.rate_hz)) + 1)
            for s in streams
        }
        self._too_large = {s.name for s in streams if sum(a.size for a in s.values.values()) > _MOST_NUMBERS}
        self._bulky = self._too_large | {s.name for s in streams if s.kind == "camera"}
        self._others: deque[Message] = deque(maxlen=_MAX_OTHERS)
        self._latch_ns: int | None = None
        self._kept: list[Message] = []

    def add(self, messages: Sequence[Message]) -> None:
        for message in messages:
            if message.stream in self._bulky:
                message = self._lightened(message)
            self._recent.get(message.stream, self._others).append(message)
            if self._latch_ns is not None and message.capture_ns <= self._latch_ns + AFTER_NS:
                self._kept.append(message)

    def _lightened(self, message: Message) -> Message:
        message = without_pictures(message)
        return msgspec.structs.replace(message, values={}) if message.stream in self._too_large else message

    def latch(self, at_ns: int) -> None:
        """One arm's latch brings on the others', and they all share one log."""
        if self._latch_ns is None:
            recent = (message for stream in (*self._recent.values(), self._others) for message in stream)
            self._latch_ns, self._kept = at_ns, [m for m in recent if m.capture_ns >= at_ns - BEFORE_NS]

    def collect(self, now_ns: int, *, at_once: bool = False) -> list[Message]:
        """The messages round a latch, once the arm has had time to stop. Until then, none."""
        if self._latch_ns is None or (now_ns < self._latch_ns + AFTER_NS and not at_once):
            return []
        kept, self._kept, self._latch_ns = self._kept, [], None
        return kept
