"""Tells a stream that is late from one that is lost. No I/O."""

from recorder.bus.messages import Message

_LONGEST_WAIT_NS = 2_000_000_000
_JITTER_NS = 10_000_000
_HANDOVER_NS = 100_000_000  # for a driver that has just woken to hear from its library's threads


class Lateness:
    """For a device whose samples queue up while its driver waits for a core.

    Heartbeats travel behind the samples, so one that comes in place of a sample shows that the driver has
    looked and found nothing. Until then the samples may yet come, with the times at which they were taken.
    """

    def __init__(self, rate_hz: float) -> None:
        self._period_ns = round(1e9 / rate_hz)
        self._latest: Message | None = None
        self._heard_ns = 0
        self._missed_ns: int | None = None  # when such a heartbeat came

    def is_late(self, latest: Message, beat_ns: int, now_ns: int) -> bool:
        """Whether a silence since `latest` may be only a delay. Ask on every turn."""
        if latest is not self._latest:
            self._latest, self._missed_ns = latest, None
            self._heard_ns = max(now_ns, latest.arrival_ns)  # it can arrive during a long turn
        if self._missed_ns is None and beat_ns > self._heard_ns + self._period_ns + _JITTER_NS:
            self._missed_ns = now_ns
        is_lost = self._missed_ns is not None and now_ns - self._missed_ns > _HANDOVER_NS
        return not is_lost and now_ns - latest.capture_ns <= _LONGEST_WAIT_NS
