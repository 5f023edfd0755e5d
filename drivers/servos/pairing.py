"""Telling SO-101 leaders from followers for `recorder init`. They answer alike, so the operator moves one."""

import contextlib
import math
from collections.abc import Sequence

from recorder.device import DeviceError, Found

from .bus import RAD_A_TICK, FeetechBus
from .calibration import Ask
from .so101 import IDS

_TRIES = 3
_MOVED_RAD = 0.25
_VOLTS = 62  # an address; in tenths of a volt
_MOST_LEADER_VOLTS = 9  # a leader's servos are made for 7.4 V, and only followers come with 12 V ones


class _Watched:
    """One arm, and whether it has left the pose in which it was first seen."""

    def __init__(self, bus: FeetechBus) -> None:
        self.bus = bus
        self.forget()

    def forget(self) -> None:
        self.moved = False
        self._start: list[int] = []
        self._last: list[int] = []

    def poll(self) -> None:
        replies = self.bus.read(IDS, *self.bus.position) or []
        ticks = [count for count in map(self.bus.ticks, replies) if count is not None]
        if len(ticks) < len(IDS):  # as while its power is cycled
            return
        last, self._last = self._last, ticks
        if last and _apart_rad(ticks, last) < _MOVED_RAD:  # so that one wild sample is no motion
            self._start = self._start or ticks
            self.moved |= _apart_rad(ticks, self._start) > _MOVED_RAD


def _apart_rad(ticks: Sequence[int], others: Sequence[int]) -> float:
    return max(
        abs(math.remainder((a - b) * RAD_A_TICK, math.tau)) for a, b in zip(ticks, others, strict=True)
    )


def pick_leaders(arms: Sequence[Found], ask: Ask) -> list[Found]:
    """Nothing is written. An arm's torque is no evidence, since one wrong `enable` leaves a leader stiff."""
    if not (wanted := len(arms) // 2):
        return []
    with contextlib.ExitStack() as ports:
        buses = []
        for arm in arms:
            buses.append(FeetechBus(arm.options["port"], arm.options["baud"]))
            ports.callback(buses[-1].port.close)
        leads = [bus.insist(IDS, _VOLTS, 1)[0].data[0] / 10 < _MOST_LEADER_VOLTS for bus in buses]
        if sum(leads) != wanted:
            leads = _moved([_Watched(bus) for bus in buses], wanted, ask)
    return [arm for arm, is_leader in zip(arms, leads, strict=True) if is_leader]


def _moved(arms: Sequence[_Watched], wanted: int, ask: Ask) -> list[bool]:
    def poll(times: int = 1) -> None:
        for arm in [*arms] * times:
            arm.poll()

    which, why = "the SO-101 leader" if wanted == 1 else f"each of the {wanted} SO-101 leaders", ""
    for _ in range(_TRIES):
        text = f"Turn any joint of {which} by about 30 degrees, and touch no other arm."
        if any(arm.bus.stiff(IDS) for arm in arms):
            text += " If a leader is stiff, first switch its power off and on, which releases it."
        for arm in arms:
            arm.forget()
        poll(3)
        ask(f"{why}. {text}" if why else text, poll)
        poll(3)
        if (count := sum(arm.moved for arm in arms)) == wanted:
            return [arm.moved for arm in arms]
        why = f"{count} of the {len(arms)} arms moved"
    raise DeviceError(
        f"{why}, so the leader is not known and nothing was written.",
        fix="Run this again. If none of them is a leader, leave only one plugged in.",
    )
