"""Map a device's clock onto the host's.

Delay only ever makes a sample later, so the lower envelope of (arrival - device time) is the clock offset
plus the fixed part of the delay. The envelope's slope is the drift.
"""

import math
from collections import deque
from itertools import pairwise

_BUCKET_NS = 500_000_000
_WINDOW_BUCKETS = 60
_BUCKETS_FOR_DRIFT = 10
_MAX_DRIFT = 1e-3
_LOCK_SAMPLES = 10
_LOCK_NS = 500_000_000
_EARLY_NS = 8_000_000  # a sample this far below the envelope means that the clock jumped ahead
# The clock fell back if every sample is _LATE_NS above the envelope for two stretches of _LATE_FOR_NS in a
# row, and the least delays of the two stretches agree within _STEADY_NS.
_LATE_NS = 20_000_000
_LATE_FOR_NS = 500_000_000
_STEADY_NS = 3_000_000


class ClockMap:
    """Learns one device's clock from its samples, and gives each its capture time on the host's clock."""

    _samples: int
    _first_arrival_ns: int

    def __init__(self, latency_ns: int = 0) -> None:
        self._latency_ns = latency_ns
        self._last_capture_ns = -(2**63)
        self._domain = ""
        self._restart()

    def map(self, device_ns: int | None, arrival_ns: int, domain: str = "") -> tuple[int, bool]:
        """Return the capture time, and whether it fell back on arrival for want of a trusted clock."""
        if device_ns is None:
            self._restart()
            host_ns, fallback = arrival_ns, False
        else:
            offset_ns = self._offset_ns(device_ns)
            excess_ns = arrival_ns - device_ns - offset_ns
            if domain == self._domain and self._is_ordinary(device_ns, arrival_ns, excess_ns):
                self._samples, self._device_ns = self._samples + 1, device_ns
                self._late_since_ns, self._least_late_ns = device_ns, [math.inf, math.inf]
            else:
                if domain != self._domain or self._jumped(device_ns, arrival_ns):
                    self._domain = domain
                    self._restart()
                self._learn(device_ns, arrival_ns)
                offset_ns = self._offset_ns(device_ns)
            fallback = self._samples < _LOCK_SAMPLES or arrival_ns - self._first_arrival_ns < _LOCK_NS
            host_ns = arrival_ns if fallback else device_ns + offset_ns
        self._last_capture_ns = max(host_ns - self._latency_ns, self._last_capture_ns + 1)
        return self._last_capture_ns, fallback

    def _restart(self) -> None:
        self._minima: deque[tuple[int, int]] = deque(maxlen=_WINDOW_BUCKETS)  # (device time, offset)
        self._anchor = (0, 0)
        self._drift = 0.0
        self._least_late_ns = [math.inf, math.inf]  # in the last stretch of late samples, and in this one
        self._samples = self._first_arrival_ns = self._late_since_ns = self._device_ns = self._bucket_ns = 0

    def _offset_ns(self, device_ns: int) -> int:
        return self._anchor[1] + round(self._drift * (device_ns - self._anchor[0]))

    def _is_ordinary(self, device_ns: int, arrival_ns: int, excess_ns: int) -> bool:
        """Whether it is one of the many samples that teach nothing."""
        return (
            self._samples > 0
            and 0 <= excess_ns < _LATE_NS
            and self._device_ns < device_ns < self._bucket_ns + _BUCKET_NS
            and arrival_ns - device_ns >= self._minima[-1][1]
        )

    def _jumped(self, device_ns: int, arrival_ns: int) -> bool:
        if not self._samples:
            return False
        excess_ns = arrival_ns - device_ns - self._offset_ns(device_ns)
        early = excess_ns < -_EARLY_NS and self._samples >= _LOCK_SAMPLES
        return device_ns <= self._device_ns or early or self._steadily_late(device_ns, excess_ns)

    def _steadily_late(self, device_ns: int, excess_ns: int) -> bool:
        """A clock that fell back is late by one amount. A busy host's backlog grows and shrinks."""
        if excess_ns < _LATE_NS:
            self._late_since_ns, self._least_late_ns = device_ns, [math.inf, math.inf]
            return False
        earlier_ns, recent_ns = self._least_late_ns[0], min(self._least_late_ns[1], excess_ns)
        if device_ns - self._late_since_ns < _LATE_FOR_NS:
            self._least_late_ns = [earlier_ns, recent_ns]
            return False
        self._late_since_ns, self._least_late_ns = device_ns, [recent_ns, math.inf]
        return abs(recent_ns - earlier_ns) < _STEADY_NS

    def _learn(self, device_ns: int, arrival_ns: int) -> None:
        point = (device_ns, arrival_ns - device_ns)
        if not self._samples:
            self._first_arrival_ns, self._late_since_ns, self._anchor = arrival_ns, device_ns, point
        if self._samples >= _LOCK_SAMPLES and point[1] - self._offset_ns(device_ns) >= _LATE_NS:
            pass  # a backlog says nothing about the clock, and a long one would tilt the fit
        elif not self._samples or device_ns - self._bucket_ns >= _BUCKET_NS:
            self._bucket_ns = device_ns
            self._minima.append(point)
            self._fit()
        elif point[1] < self._minima[-1][1]:
            self._minima[-1] = point
        if point[1] < self._offset_ns(device_ns):
            self._anchor = point
        self._samples += 1
        self._device_ns = device_ns

    def _fit(self) -> None:
        """Take the edge of the minima's lower hull that spans their middle: the best line below them all."""
        points = list(self._minima)
        if len(points) >= _BUCKETS_FOR_DRIFT:
            middle_ns = points[len(points) // 2][0]
            a, b = next(edge for edge in pairwise(_lower_hull(points)) if edge[1][0] >= middle_ns)
            self._drift = max(-_MAX_DRIFT, min(_MAX_DRIFT, _slope(a, b)))
        else:
            points = points[-4:]  # with the drift unknown, older minima mislead
        origin_ns = points[0][0]
        self._anchor = min(points, key=lambda p: p[1] - round(self._drift * (p[0] - origin_ns)))


def _slope(a: tuple[int, int], b: tuple[int, int]) -> float:
    return (b[1] - a[1]) / (b[0] - a[0])


def _lower_hull(points: list[tuple[int, int]]) -> list[tuple[int, int]]:
    hull: list[tuple[int, int]] = []
    for point in points:
        while len(hull) > 1 and _slope(hull[-2], hull[-1]) >= _slope(hull[-1], point):
            hull.pop()
        hull.append(point)
    return hull
