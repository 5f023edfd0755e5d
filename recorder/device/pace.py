"""When a servo loop wakes. No I/O."""

_AWAKE_NS = 2_000_000_000  # longer than a stop, a zeroing, or the latch log's moments after a latch
# In each stretch of rest, enough ticks at the full rate for the daemon to see that the device keeps it up.
_STRETCH_NS, _TRIAL_TICKS = 4_000_000_000, 40
_REST_SHARE, _MOST_REST_NS = 0.4, 100_000_000  # between two ticks: of the time to spare, and at most
_PROBE_TICKS, _PROBE_NS, _PROBE_CLEARANCE_NS, _GOLDEN_RATIO = 6, 48_000_000, 300_000, 0.618034


class Pace:
    """Ticks are due at whole periods of the clock, so that the raw log shows how late each one was.

    A device that cannot move, and whose states only the daemon hears, rests until it is needed.
    """

    def __init__(self, rate_hz: float, gripper_hz: float, max_age_s: float, now_ns: int) -> None:
        self._period_ns = period_ns = round(1e9 / rate_hz)
        # A gripper's readings wait out a rest too, and must not pass for silence. A slow one is allowed more.
        spare_s = min(max_age_s, max(max_age_s, 1.5 / gripper_hz) - 1 / gripper_hz)
        self.rest_ns = min(round(spare_s * _REST_SHARE * 1e9), _MOST_REST_NS)
        self._probe_ticks = max(_PROBE_TICKS, _PROBE_NS // period_ns)
        self._ticks = self._trial_ticks = 0
        self._needed_ns, self._trial_ns = now_ns, now_ns + _AWAKE_NS + _STRETCH_NS

    def rests(self, now_ns: int, *, is_needed: bool) -> bool:
        """Ask once a tick."""
        if is_needed:
            self._trial_ns, self._trial_ticks = now_ns + _AWAKE_NS + _STRETCH_NS, 0
            self._needed_ns = now_ns
        if now_ns < self._needed_ns + _AWAKE_NS or self.rest_ns <= self._period_ns:
            return False
        if now_ns >= self._trial_ns:
            self._trial_ns, self._trial_ticks = now_ns + _STRETCH_NS, _TRIAL_TICKS
        self._trial_ticks -= 1
        return self._trial_ticks < 0

    def next_tick_ns(self, now_ns: int) -> int:
        """Missed ticks are skipped."""
        return (now_ns // self._period_ns + 1) * self._period_ns

    def probe_ns(self, now_ns: int, due_ns: int) -> int | None:
        """Ask once a tick. Now and then it gives a moment before the next at which to read the device too.

        Polled at its own rate, a controller's packets would all look late by the same part of a period. An
        extra look at an ever different moment shows the clock map when they really come.
        """
        self._ticks += 1
        if self._ticks % self._probe_ticks:
            return None
        share = self._ticks // self._probe_ticks * _GOLDEN_RATIO % 1
        return now_ns + round(max(due_ns - now_ns - _PROBE_CLEARANCE_NS, 0) * share)
