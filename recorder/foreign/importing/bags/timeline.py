"""Bring every topic's messages onto one clock, and into the order in which they were measured. No I/O."""

import heapq
import itertools
from collections.abc import Hashable, Mapping
from typing import Any

from recorder.bus.clock import ClockMap

_SAME_CLOCK_NS = 500_000_000  # a difference up to this is taken for delay, and a larger one for another clock
_LEARNING_NS = 1_000_000_000
REORDER_NS = 2_000_000_000


class BagClock:
    """Stamps that share a clock are used as they are, even if that clock is a simulator's.

    Where the clocks differ, the recording computer's is used, and the others are learned as a device's is.
    """

    def __init__(self, lags_ns: Mapping[str, int]) -> None:
        """By topic that has stamps, the least time from a stamp to its message's arrival."""
        self._lags_ns = lags_ns
        least_ns, most_ns = min(lags_ns.values(), default=0), max(lags_ns.values(), default=0)
        is_shared = most_ns - least_ns <= _SAME_CLOCK_NS
        self.foreign = {} if is_shared else {t: ns for t, ns in lags_ns.items() if abs(ns) > _SAME_CLOCK_NS}
        # If the shared clock is not that of the arrivals, the promptest topic shows how the two stand.
        is_elsewhere = is_shared and not 0 <= least_ns <= _SAME_CLOCK_NS
        self._guide = min(lags_ns, key=lags_ns.__getitem__) if is_elsewhere else None
        self._lag_ns = least_ns if is_elsewhere else 0
        self._maps: dict[Hashable, tuple[ClockMap, int]] = {}

    def trusts(self, topic: str) -> bool:
        """Whether its stamps say when it measured. Otherwise its fixed delay is not known."""
        return topic in self._lags_ns and topic not in self.foreign

    def time(self, who: Hashable, topic: str, stamp_ns: int | None, logged_ns: int) -> tuple[int, bool]:
        """The time of a message, and whether it fell back on its arrival though its topic has stamps."""
        if stamp_ns is None or topic not in self._lags_ns:
            return logged_ns - self._lag_ns, topic in self._lags_ns
        if topic == self._guide:
            self._lag_ns = logged_ns - stamp_ns
        if topic not in self.foreign:
            return stamp_ns, False
        if who not in self._maps:
            self._maps[who] = ClockMap(), logged_ns
        clock, first_ns = self._maps[who]
        time_ns, fell_back = clock.map(stamp_ns, logged_ns)
        if fell_back and logged_ns - first_ns < _LEARNING_NS:
            return min(stamp_ns + self.foreign[topic], logged_ns), False
        return time_ns, fell_back


class Reordering:
    """Holds each message back until none that was measured earlier can still arrive."""

    def __init__(self) -> None:
        self._heap: list[tuple[int, int, Any]] = []
        self._numbers = itertools.count()
        self.released_ns = -(2**63)

    def add(self, message: Any) -> list[Any]:
        """Returns those that are now due."""
        heapq.heappush(self._heap, (message.capture_ns, next(self._numbers), message))
        return self.release(message.capture_ns - REORDER_NS)

    def release(self, until_ns: int = 2**63) -> list[Any]:
        due = []
        while self._heap and self._heap[0][0] <= until_ns:
            self.released_ns, _, message = heapq.heappop(self._heap)
            due.append(message)
        return due
