"""The way home."""

import math
from collections.abc import Sequence

from recorder.motion.sources.source import NO_GOAL, Goal, GoalSource

_TIMEOUT_NS = 60_000_000_000


class Homing(GoalSource):
    """Heads for a place until it arrives, is blocked, or is told to let go. It never resumes."""

    _place: Sequence[float] | None = None
    _deadline_ns = 0
    _is_under_way = False

    def set_off(self, place: Sequence[float], now_ns: int) -> None:
        self._place, self._deadline_ns, self._is_under_way = place, now_ns + _TIMEOUT_NS, False

    def engaged(self, now_ns: int) -> bool:
        return self._place is not None

    def goal(self, now_ns: int, gripper: float, permitted: bool) -> Goal:
        assert self._place is not None
        velocity = self.gate.homewards(self._place)
        if math.hypot(*velocity) < 1e-3:
            self.let_go("")
        elif self._is_under_way and (blockage := self.gate.blockage):
            self.let_go(f"{blockage}; steer round it by hand")
        elif now_ns > self._deadline_ns:
            self.let_go("it did not get there in 60 s")
        self._is_under_way = True
        return NO_GOAL if self._place is None else Goal(velocity)

    def let_go(self, why: str) -> None:
        """With no reason, it has arrived."""
        if self._place is not None:
            self._place = None
            self.events.append(("home_ended", why))
