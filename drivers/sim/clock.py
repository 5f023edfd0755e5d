"""A device's own clock, and the late arrival of what it sends. Arguments are host monotonic times."""

import random
import time
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

from recorder.device import Context

from .faults import Faults
from .options import SimOptions

_R = TypeVar("_R")
_SPIN_NS = 200_000  # about how late the kernel wakes a sleeper


class DeviceClock:
    """Ticks at a steady rate by its own crystal, with a phase and an offset that the host cannot know."""

    def __init__(self, options: SimOptions, context: Context, rate_hz: float, now_ns: int) -> None:
        self._random = random.Random(f"clock {context.name} {options.seed}")
        self._speed = 1 + options.drift_ppm * 1e-6
        self._started_ns = context.started_ns
        self._offset_ns = self._random.randrange(10**13, 10**14)
        self.period_ns = self._own_period_ns = 1e9 / rate_hz / self._speed
        self._first_ns = now_ns + round(self._random.random() * self.period_ns)
        self._delay_ns = round(options.delay_s * 1e9)
        self._jitter_ns = options.jitter_s * 1e9
        self._arrival_ns = 0

    def tick_ns(self, tick: int) -> int:
        return self._first_ns + round(tick * self.period_ns)

    def follow(self, tick: int, pulses: tuple[int, float] | None) -> None:
        """Move this tick to the nearest pulse of a trigger. With none, go on from it at our own rate."""
        due_ns, self.period_ns = self.tick_ns(tick), pulses[1] if pulses else self._own_period_ns
        if pulses:
            due_ns = pulses[0] + round(round((due_ns - pulses[0]) / self.period_ns) * self.period_ns)
        self._first_ns = due_ns - round(tick * self.period_ns)

    def last_tick(self, now_ns: int) -> int:
        return int((now_ns - self._first_ns) // self.period_ns)

    def missed_ns(self, last_tick: int, now_ns: int, *, is_faulty: bool) -> list[int]:
        """A moment in each tick that a resting reader passed over, and that may be the newest to arrive."""
        since_ns = self._delay_ns + 5 * self._jitter_ns + 2 * self.period_ns * is_faulty
        if not since_ns:
            return []
        ticks = range(max(self.last_tick(now_ns - round(since_ns)), last_tick + 1), self.last_tick(now_ns))
        return [self.tick_ns(tick) + 1 for tick in ticks]

    def device_ns(self, host_ns: int) -> int:
        return self._offset_ns + round((host_ns - self._started_ns) * self._speed)

    def arrival_ns(self, sent_ns: int) -> int:
        """When a sample reaches the host. It never overtakes the one before."""
        late_ns = round(self._random.expovariate(1) * self._jitter_ns) if self._jitter_ns else 0
        self._arrival_ns = max(self._arrival_ns, sent_ns + self._delay_ns + late_ns)
        return self._arrival_ns


def sleep_until(when_ns: int, *, precisely: bool = False) -> None:
    left_ns = when_ns - time.monotonic_ns() - (_SPIN_NS if precisely else 0)
    if left_ns > 0:
        time.sleep(left_ns / 1e9)
    while time.monotonic_ns() < when_ns:
        pass


class Reports(Generic[_R]):
    """An input device's reports, from the tick at which each is made until it reaches the host.

    `make(now_ns, tick, ticks_since)` gives a tick's report, or None if the device says nothing then.
    """

    def __init__(
        self, clock: DeviceClock, faults: Faults, make: Callable[[int, int, int], _R | None]
    ) -> None:
        self._clock, self._faults, self._make, self._tick = clock, faults, make, -1
        self.in_flight: deque[tuple[int, _R]] = deque(maxlen=1024)

    def read(self, timeout_s: float) -> _R | None:
        deadline_ns = time.monotonic_ns() + round(timeout_s * 1e9)
        while True:
            self._faults.poll(time.monotonic_ns())
            now_ns = time.monotonic_ns()
            if (tick := self._clock.last_tick(now_ns)) > self._tick:
                report, self._tick = self._make(now_ns, tick, tick - self._tick), tick
                if report is not None:
                    self.in_flight.append((self._clock.arrival_ns(now_ns), report))
            wake_ns = self._clock.tick_ns(self._tick + 1)
            if self.in_flight:
                if self.in_flight[0][0] <= now_ns:
                    return self.in_flight.popleft()[1]
                wake_ns = min(wake_ns, self.in_flight[0][0])
            if now_ns >= deadline_ns:
                return None
            sleep_until(min(wake_ns, deadline_ns))
