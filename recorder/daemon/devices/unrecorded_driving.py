"""Notices an arm that is driven for longer than a scene takes to reset, with nothing recording. No I/O."""

_TOO_LONG_NS = 10_000_000_000
_SHOWN_NS = 3_000_000_000  # after the operator has let go
_FORGOTTEN_NS = 30_000_000_000


class UnrecordedDriving:
    def __init__(self) -> None:
        self.warning = False
        self._total_ns = self._driven_ns = 0

    def update(self, now_ns: int, period_ns: int, *, driven: bool, recording: bool) -> bool:
        """True just as the driving becomes too long."""
        if recording or now_ns - self._driven_ns > _FORGOTTEN_NS:
            self._total_ns = 0
        before_ns = self._total_ns
        if driven and not recording:
            self._total_ns, self._driven_ns = before_ns + period_ns, now_ns
        self.warning = self._total_ns > _TOO_LONG_NS and now_ns - self._driven_ns < _SHOWN_NS
        return before_ns <= _TOO_LONG_NS < self._total_ns
