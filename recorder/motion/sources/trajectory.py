"""Timed waypoints, and the velocity that follows them."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from recorder.motion.gates.gate import Gate
from recorder.schema.action_space import ActionSpace

_SAME_STEP_NS = (900_000, 10_000_000)  # the least is under the 1 ms by which times must rise
# Past the last waypoint's time, a device holds wherever it has got to, and a velocity falls to zero.
_SETTLE_NS = 300_000_000


class Waypoint(NamedTuple):
    time_ns: int
    target: Sequence[float]  # a place, then the gripper if there is one


def _replaces_from_ns(points: Sequence[Waypoint]) -> int:
    """Chunks that overlap never name quite the same times, so an old point just before is the same step."""
    half_step_ns = (points[1].time_ns - points[0].time_ns) // 2 if len(points) > 1 else 0
    return points[0].time_ns - min(max(half_step_ns, _SAME_STEP_NS[0]), _SAME_STEP_NS[1])


class Trajectory:
    """The waypoints that a client has planned for one device, and the velocity that keeps to them."""

    def __init__(self, places: ActionSpace, gate: Gate) -> None:
        self._places, self._gate = places, gate
        self._ahead: deque[Waypoint] = deque()
        self._behind: Waypoint | None = None
        self.awaited: Waypoint | None = None  # its time has come, but the gate has kept the arm from it

    @property
    def active(self) -> bool:
        return bool(self._ahead)

    def clear(self) -> None:
        self._ahead.clear()
        self._behind = self.awaited = None

    def last_before(self, points: Sequence[Waypoint]) -> Waypoint | None:
        """The waypoint that these points would follow on from."""
        from_ns = _replaces_from_ns(points)
        return next((point for point in reversed(self._ahead) if point.time_ns < from_ns), None)

    def extend(self, here: Waypoint, points: Sequence[Waypoint]) -> None:
        """The new points replace whatever was planned from their first time on."""
        while self._ahead and self._ahead[-1].time_ns >= _replaces_from_ns(points):
            self._ahead.pop()
        if not self._ahead:
            self._behind = here
        self._ahead.extend(points)

    def pass_waypoints(self, now_ns: int) -> Waypoint | None:
        """The latest waypoint that has just been passed, whose gripper is now due.

        A gripper that acted before the arm had got there would close on nothing, or drop its load.
        """
        passed = None
        while self._ahead and self._ahead[0].time_ns <= now_ns:
            passed = self._behind = self._ahead.popleft()
        if passed and not self._gate.holds_back:
            self.awaited = None
            return passed
        due = passed or self.awaited
        here = self._gate.target
        is_short = due and any(part.shortfall(here[at], due.target[at]) for part, at in self._places)
        self.awaited = due if is_short else None
        return None if self.awaited else due

    def _rests_at(self, place: Sequence[float]) -> bool:
        here = self._gate.target
        return not any(
            any(place[at]) if part.is_rate else max(part.distance(here[at], place[at])) >= 1e-7
            for part, at in self._places
        )

    def velocity(self, now_ns: int) -> Sequence[float]:
        start, space, gate = self._behind, self._places, self._gate
        if start is None:
            return gate.still
        end, span_s = (
            (self._ahead[0], (self._ahead[0].time_ns - start.time_ns) / 1e9) if self._ahead else (start, 1)
        )
        a, b = start.target[: space.width], end.target[: space.width]
        if end is start and (now_ns - end.time_ns > _SETTLE_NS or self._rests_at(b)):
            self.clear()
            return gate.still
        due = space.between(a, b, min((now_ns - start.time_ns) / 1e9 / span_s, 1))
        return gate.follow(a, b, span_s, due, stops=len(self._ahead) <= 1)
