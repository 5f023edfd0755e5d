"""The target that was in force at each moment, from orders that come only when it changes. No I/O."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from recorder.bus.messages import Command, Message, Sample
from recorder.ros.fields import nanoseconds
from recorder.ros.joints import Waypoints
from recorder.schema.streams import Stream

_SAME_CLOCK_NS = 10 * 10**9  # a trajectory that is to begin further off than this counts on another clock
_FAR_RAD, _CLEARLY = 0.5, 3  # no position controller lags this far on average


class PartOrder(Message, tag="part_order", kw_only=True):
    """New targets for one part of an arm's action."""

    part: int
    points: Waypoints
    start_ns: int = 0  # of a trajectory, where 0 is at once

    @classmethod
    def of(cls, arm: str, part: int, points: Waypoints, message: Any) -> "PartOrder":
        start_ns = nanoseconds(message.header.stamp) if hasattr(message, "points") else 0
        return cls(
            stream=f"{arm}/order", capture_ns=0, arrival_ns=0, part=part, points=points, start_ns=start_ns
        )


class TargetsInForce:
    """Before its first order, a part's target is where it stands, and nobody is in control."""

    def __init__(self, command: Stream, streams: Sequence[Stream]) -> None:
        assert command.action
        self._name, self._parts = command.name, command.action.parts
        self._fields = [
            next(name for s in streams for name, each in s.values.items() if each.key == part.key)
            for part in self._parts
        ]
        self._measured: dict[str, Any] = {}
        self._plans: dict[int, Waypoints] = {}  # by part, with the times themselves

    def add(self, message: Message) -> None:
        now_ns = message.capture_ns
        if isinstance(message, Sample):
            self._measured |= message.values
        elif isinstance(message, PartOrder) and message.points:
            start_ns = message.start_ns if abs(message.start_ns - now_ns) < _SAME_CLOCK_NS else 0
            self._plans[message.part] = [((start_ns or now_ns) + at, own) for at, own in message.points]
        elif isinstance(message, PartOrder) and message.part in self._plans:
            self._plans[message.part] = [(now_ns, list(self._target(message.part, now_ns)))]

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


def misorder(targets: Sequence[Sequence[float]], states: Sequence[Mapping[str, float]]) -> str | None:
    """Why unnamed numbers are not the targets of these joints in this order, given the states beside them."""
    from scipy.optimize import linear_sum_assignment

    names, angles = list(states[0]), np.array([list(state.values()) for state in states])
    gaps = np.abs(np.array(targets)[:, :, None] - angles[:, None]).mean(axis=0)
    best = gaps[found := linear_sum_assignment(gaps)]
    if best.max() < _FAR_RAD and gaps.trace() > _CLEARLY * best.sum() + 1e-3:
        order = ", ".join(f'"{names[at]}"' for at in found[1])
        return f"its numbers follow the joints in another order. Set joints = [{order}]"
    if (worst := gaps.diagonal().max()) > _FAR_RAD:
        return (
            f"its numbers are {worst:.2g} from {names[gaps.diagonal().argmax()]} on average, so they are not "
            "its positions. Choose another action_topic"
        )
    return None
