"""A live topic's messages as they come: which can be used, when each was measured, and how many are lost."""

from collections import Counter, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from recorder.bus.clock import ClockMap
from recorder.ros.fields import stamp_ns
from recorder.ros.joints import OtherJoints

LOST, UNUSABLE, REPEATED = "lost", "unusable", "repeated"
_MOST_AGE_NS = 500_000_000  # a stamp that is older than this when it is sent must be on another clock
_OUT_OF_ORDER_NS = 50_000_000  # stamps that go back further have stepped
_MOST_PUBLISHERS, _MOST_UNPAIRED = 64, 16


@dataclass(slots=True)
class Received:
    """One usable message. Times that are ours are on the clock of `time.monotonic_ns`."""

    value: Any  # what the conversion gave
    number: int  # it skips one for each message that was lost or could not be used
    is_counted: bool  # False if the middleware does not number its messages, so that losses do not show
    device_ns: int | None  # its header's stamp, or else when it was sent, on the publisher's clock
    sent_ns: int  # ours, and late by the quickest delivery
    host_ns: int | None  # its header's stamp as a time of ours, if that can be known


class StampClock:
    """Puts header stamps on our clock, with no need for the two computers to agree.

    The middleware notes when each message was sent, by the publisher's computer's clock, and we learn that
    clock. A stamp from the same clock then says how long before that the measurement was made.
    """

    def __init__(self, least_age_ns: int) -> None:
        self._least_age_ns, self._sending = least_age_ns, ClockMap()
        self._is_shared, self._is_settled, self._last_ns = True, False, 0

    def map(self, stamp_ns: int | None, source_ns: int | None, now_ns: int) -> tuple[int, int | None]:
        """When it was sent, and when it was measured if that is known."""
        sent_ns, is_learning = self._sending.map(source_ns, now_ns)
        if stamp_ns is None or source_ns is None:
            return sent_ns, None
        age_ns, back_ns, self._last_ns = source_ns - stamp_ns, self._last_ns - stamp_ns, stamp_ns
        self._is_settled |= not is_learning
        if not self._is_settled:  # judged once, so that a stamp near a limit does not come and go
            self._is_shared &= self._least_age_ns <= age_ns
        elif back_ns > _OUT_OF_ORDER_NS and not is_learning:
            self._is_shared = False
        is_known = self._is_shared and not is_learning and 0 <= age_ns <= _MOST_AGE_NS
        return sent_ns, sent_ns - age_ns if is_known else None


class Arrivals:
    """Judges each message of one topic.

    `convert` raises OtherJoints for a message that is another node's, and ValueError for an unusable one.
    """

    def __init__(
        self, convert: Callable[[Any], Any], *, least_age_ns: int = 0, is_order: bool = False
    ) -> None:
        self.counts = Counter[str]()
        self.latest_ns: dict[str, int] = {}  # of each kind that is counted
        self.why_unusable = ""
        self.has_one_publisher = True
        self._convert, self._clock, self._is_order = convert, StampClock(least_age_ns), is_order
        self._sequences: dict[bytes, int] = {}
        self._stamp_ns: int | None = None
        self._number = 0

    def add(self, message: Any, info: Mapping[str, Any], now_ns: int) -> Received | None:
        """`info` is rclpy's, which has fewer keys in older releases."""
        missed, stamp = self._missed(info), stamp_ns(message)
        try:
            value = self._convert(message)
        except OtherJoints as error:
            self.why_unusable = self.why_unusable or str(error)
            return None
        except ValueError as error:
            self.why_unusable = str(error)
            self._number += self._count(LOST, missed, now_ns) + self._count(UNUSABLE, 1, now_ns)
            return None
        self._number += self._count(LOST, missed, now_ns)
        # A node whose device has hung often goes on sending its last measurement. An order may be repeated.
        if stamp is not None and stamp == self._stamp_ns and not self._is_order:
            self._count(REPEATED, 1, now_ns)
            return None
        self._stamp_ns, self._number = stamp, self._number + 1
        source_ns = info.get("source_timestamp") or None
        sent_ns, host_ns = self._clock.map(stamp, source_ns, now_ns)
        return Received(value, self._number, missed is not None, stamp or source_ns, sent_ns, host_ns)

    def _count(self, kind: str, count: int | None, now_ns: int) -> int:
        if count:
            self.counts[kind] += count
            self.latest_ns[kind] = now_ns
        return count or 0

    def _missed(self, info: Mapping[str, Any]) -> int | None:
        """Since the last message of the same publisher. None if that cannot be told."""
        number, gid = info.get("publication_sequence_number"), info.get("publisher_gid")
        if not number or not (gid or self.has_one_publisher):
            self._sequences.clear()
            return None
        who = bytes(gid["data"]) if gid else b""
        before = self._sequences.pop(who, number)
        if len(self._sequences) >= _MOST_PUBLISHERS:
            del self._sequences[next(iter(self._sequences))]
        self._sequences[who] = number
        return max(number - before - 1, 0)


class Exposures:
    """Joins a camera's pictures to the depth of the same moment, and numbers them."""

    def __init__(self, fps: float, *, has_depth: bool) -> None:
        self._period_ns = 1e9 / fps
        self._waiting = [deque[Received](maxlen=_MOST_UNPAIRED) for _ in range(1 + has_depth)]
        self._last: Received | None = None
        self._number = 0

    def add(self, *arrived: Received | None) -> None:
        """A picture, and then depth if the camera has that."""
        for waiting, each in zip(self._waiting, arrived, strict=True):
            if each:
                if waiting and _time_ns(each) < _time_ns(waiting[-1]):  # their partners will never come
                    waiting.clear()
                waiting.append(each)

    def next(self) -> tuple[int, list[Received]] | None:
        """The oldest whole exposure. Its number skips one for each that is missing."""
        while all(self._waiting):
            times_ns = [_time_ns(waiting[0]) for waiting in self._waiting]
            if max(times_ns) - min(times_ns) <= 0.6 * self._period_ns:
                parts = [waiting.popleft() for waiting in self._waiting]
                self._number += self._steps_to(parts[0])
                return self._number, parts
            self._waiting[times_ns.index(min(times_ns))].popleft()
        return None

    def _steps_to(self, picture: Received) -> int:
        last, self._last = self._last or picture, picture
        steps = max(picture.number - last.number, 1)
        if picture.is_counted:
            return steps
        # Our own clock bounds the gap, since the publisher's may have stepped.
        gap_ns = min(_time_ns(picture) - _time_ns(last), picture.sent_ns - last.sent_ns)
        return max(steps, int(gap_ns / self._period_ns + 0.25))


def _time_ns(received: Received) -> int:
    return received.device_ns or received.sent_ns
