"""Where a device's clock stands on the host's, from asking the device for its time. No I/O.

The device read its clock between the question and the answer, so each round trip bounds the offset. The
bounds of earlier ones still hold, once they are widened by the most that the clocks can have drifted.
"""

_MAX_DRIFT = 5e-4
_MAX_ERROR_NS = 5_000_000
_FLUSH_NS = 500_000_000  # for this long after a jump, a sample that was stamped before it may still arrive


class PolledClock:
    def __init__(self, wrap_ns: int) -> None:
        self._wrap_ns = wrap_ns
        self._device_ns: int | None = None  # the latest answer
        self._earliest_ns = self._latest_ns = 0  # between which the device read that
        self._doubted_until_ns = 0

    def add(self, asked_ns: int, device_ns: int, answered_ns: int) -> None:
        earliest_ns, latest_ns = asked_ns, answered_ns
        if bounds := self._bounds_ns(device_ns):
            if bounds[0] > answered_ns or bounds[1] < asked_ns:
                self._doubted_until_ns = answered_ns + _FLUSH_NS
            else:
                earliest_ns, latest_ns = max(asked_ns, bounds[0]), min(answered_ns, bounds[1])
        self._device_ns, self._earliest_ns, self._latest_ns = device_ns, earliest_ns, latest_ns

    def host_ns(self, device_ns: int) -> int | None:
        """None unless it is known to within 5 ms."""
        bounds = self._bounds_ns(device_ns)
        if not bounds or self._latest_ns < self._doubted_until_ns:
            return None
        return sum(bounds) // 2 if bounds[1] - bounds[0] <= 2 * _MAX_ERROR_NS else None

    def _bounds_ns(self, device_ns: int) -> tuple[int, int] | None:
        if self._device_ns is None:
            return None
        half_ns = self._wrap_ns // 2
        since_ns = (device_ns - self._device_ns + half_ns) % self._wrap_ns - half_ns
        drift_ns = round(abs(since_ns) * _MAX_DRIFT)
        return self._earliest_ns + since_ns - drift_ns, self._latest_ns + since_ns + drift_ns
