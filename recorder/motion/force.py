"""An arm's wrench on its way to the gate: the offset that `recorder zero` sets, and a brief filter."""

import math
from collections.abc import Sequence

from recorder.motion.shaping import STILL
from recorder.pose import rotated

FILTER_S = 0.02
ZEROING_NS = 500_000_000
_AT_REST_M_S, _AT_REST_RAD_S = 0.005, 0.02


class ForceFilter:
    """A first-order low-pass filter, so that one noisy sample does not latch the arm."""

    def __init__(self, period_s: float) -> None:
        self._max_dt_s = 2 * period_s  # the first sample after a gap is as noisy as any other
        self._wrench: Sequence[float] | None = None
        self._time_ns = 0

    def forget(self) -> None:
        self._wrench = None

    def add(self, wrench: Sequence[float], time_ns: int) -> Sequence[float]:
        if self._wrench is None or not math.isfinite(sum(self._wrench)) or len(wrench) != len(self._wrench):
            self._wrench = wrench
        else:
            dt_s = min(abs(time_ns - self._time_ns) / 1e9, self._max_dt_s)
            share = 1 - math.exp(-dt_s / FILTER_S)
            self._wrench = [old + (new - old) * share for old, new in zip(self._wrench, wrench, strict=True)]
        self._time_ns = time_ns
        return self._wrench


def without_offset(wrench: Sequence[float], offset: Sequence[float], flange: Sequence[float]) -> list[float]:
    """A sensor's error turns with it, so the offset has the axes of the flange, whose rotation is given."""
    return [float(value - error) for value, error in zip(wrench, rotated(flange, offset), strict=True)]


class Zeroing:
    """Averages the wrench of an arm at rest into a new offset."""

    def __init__(self, now_ns: int) -> None:
        self.end_ns = now_ns + ZEROING_NS
        self.refusal: str | None = "the arm's state is stale"
        self._sum, self._count = STILL, 0

    def add(
        self, wrench: Sequence[float], flange: Sequence[float], velocity: Sequence[float], stop: str | None
    ) -> None:
        if not self._count:
            self.refusal = None
        self._count += 1
        if stop or not math.isfinite(sum(wrench) + sum(flange)):
            self.refusal = stop or "the arm reports a non-finite state"
        elif math.hypot(*velocity[:3]) > _AT_REST_M_S or math.hypot(*velocity[3:]) > _AT_REST_RAD_S:
            self.refusal = "it is moving; let it come to rest with the tool touching nothing"
        else:
            own = rotated([-value for value in flange], wrench)
            self._sum = tuple(a + b for a, b in zip(self._sum, own, strict=True))

    @property
    def offset(self) -> tuple[float, ...]:
        return tuple(round(float(value) / self._count, 4) for value in self._sum)
