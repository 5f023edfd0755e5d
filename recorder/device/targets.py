"""The target that another program had in force, from orders that come only when it changes. No I/O."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

from recorder.bus.messages import Command, Message, Sample
from recorder.schema.action_space import ActionSpace

Waypoints = list[tuple[int, list[float]]]  # each target, with the nanoseconds after which it is due
_SAME_CLOCK_NS = 10 * 10**9  # a trajectory that is to begin further off than this counts on another clock
_SETTLED_NS, _ABANDONED = 10**9, 0.05  # the second is in radians or metres


class PartOrder(Message, tag="part_order", kw_only=True):
    """New targets for one part of an arm's action. With no points, it is a stop."""

    part: int
    points: Waypoints
    start_ns: int = 0  # of a trajectory, where 0 is at once


class TargetsInForce:
    """Before its first order, a part's target is where it stands, and nobody is in control."""

    def __init__(self, arm: str, space: ActionSpace) -> None:
        self._name, self._parts = f"{arm}/command", space.parts
        self._fields = [part.key.removeprefix(f"{arm}_") for part in self._parts]
        self._measured: dict[str, Any] = {}
        self._plans: dict[int, Waypoints] = {}  # by part, with the times themselves
        self._least_gap = math.inf  # between the arm and its last target, since that has stood

    def add(self, message: Message) -> None:
        now_ns = message.capture_ns
        if isinstance(message, Sample):
            self._measured |= message.values
            self._forget_if_abandoned(now_ns)
        elif isinstance(message, PartOrder) and message.points:
            start_ns = message.start_ns if abs(message.start_ns - now_ns) < _SAME_CLOCK_NS else 0
            self._plans[message.part] = [((start_ns or now_ns) + at, own) for at, own in message.points]
        elif isinstance(message, PartOrder) and message.part in self._plans:
            self._plans[message.part] = [(now_ns, list(self._target(message.part, now_ns)))]

    def _forget_if_abandoned(self, now_ns: int) -> None:
        """An arm that leaves an old target is moved by something else, as when it is homed between takes."""
        plan, place = self._plans.get(0), self._measured.get(self._fields[0])
        if not (plan and place) or now_ns - plan[-1][0] < _SETTLED_NS:
            self._least_gap = math.inf
            return
        columns = range(3 if self._parts[0].role == "pose" else len(place))
        gap = max(abs(place[at] - plan[-1][1][at]) for at in columns)
        self._least_gap = min(self._least_gap, gap)
        if gap > self._least_gap + _ABANDONED:
            self._plans.clear()

    def command(self, now_ns: int) -> Command | None:
        if not self._measured.keys() >= {*self._fields}:
            return None
        target = [value for part in range(len(self._parts)) for value in self._target(part, now_ns)]
        source = "teleop" if self._plans else "none"
        return Command(stream=self._name, capture_ns=now_ns, arrival_ns=now_ns, target=target, source=source)

    def _target(self, part: int, now_ns: int) -> Sequence[float]:
        if not (plan := self._plans.get(part)):
            return self._measured[self._fields[part]]
        if not 0 < (at := bisect_right(plan, now_ns, key=lambda point: point[0])) < len(plan):
            return plan[-1 if at else 0][1]
        (before_ns, before), (after_ns, after) = plan[at - 1 : at + 1]
        return self._parts[part].between(before, after, (now_ns - before_ns) / (after_ns - before_ns))
