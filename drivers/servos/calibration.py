"""The guided routine that finds how an arm's servos are mounted. Only the operator moves the arm."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from recorder.device import DeviceError, Kinematics

Ask = Callable[[str, Callable[[], object]], None]
GOES_LIMP = "Hold the arm up. It goes limp next, and would fall."
_TRIES = 3
_TURNED_RAD = 0.25  # the joint that was asked for must turn this far, and twice as far as any other
_QUARTER_TURN_RAD, _SNAP_RAD = math.pi / 2, 0.35
_SWEPT_RAD, _OFF_CENTRE_RAD = 1.0, 0.35
_SQUEEZED_RAD, _TRIGGER_MARGIN = 0.2, 0.02  # a trigger need not be pressed to its very ends
_BELIEVABLE_STEP_RAD = 0.5


@dataclass(frozen=True)
class Posture:
    """The pose that the operator starts from, and what the arm's design says about its offsets."""

    kinematics: Kinematics
    joint: Sequence[float]
    words: str
    snaps: bool = False  # its servos' horns are fitted at quarter turns
    centred: int = 0  # this many joints, from the base, have their zero in the middle of their range


def turn_in_words(posture: Posture, at: int) -> str:
    """Which way a joint's angle rises, for someone who stands at the base and looks towards the tool."""
    x, y = posture.kinematics.forward(posture.joint)[:2]
    ahead = (math.copysign(1, x), 0) if abs(x) > abs(y) else (0, math.copysign(1, y))
    ax, ay, az = posture.kinematics.jacobian(posture.joint)[at][3:]
    towards = {
        "above": az,
        "the left side of the arm": ay * ahead[0] - ax * ahead[1],
        "behind the base": -ax * ahead[0] - ay * ahead[1],
    }
    side = max(towards, key=lambda name: abs(towards[name]))
    return f"{'anticlockwise' if towards[side] > 0 else 'clockwise'}, as seen from {side}"


class Routine:
    """Asks for the posture, a turn of each joint, a sweep of the ranges, and a squeeze of the gripper."""

    def __init__(self, posture: Posture, read: Callable[[], Sequence[float] | None], ask: Ask) -> None:
        """`read` gives each joint's encoder in radians and then any gripper's, or None if it failed."""
        self._posture, self._read, self._ask = posture, read, ask
        self._joints = len(posture.joint)
        self._now: list[float] = []  # counted on through every wrap
        self._last: Sequence[float] = ()
        self._seen: list[tuple[float, float]] = []  # the least and the most since it was last cleared

    def _poll(self) -> bool:
        if not (encoders := self._read()):
            return False
        last, self._last = self._last, encoders
        # One wild sample would stretch a range, so a reading counts only if the one before was near it.
        if not last or max(map(abs, _turns(encoders, last))) > _BELIEVABLE_STEP_RAD:
            return False
        now = self._now or encoders
        self._now = [angle + turn for angle, turn in zip(now, _turns(encoders, now), strict=True)]
        seen = self._seen or zip(self._now, self._now, strict=True)
        self._seen = [(min(low, at), max(high, at)) for (low, high), at in zip(seen, self._now, strict=True)]
        return True

    def _step(self, text: str, fault: Callable[[], str] = str) -> None:
        """Ask until `fault` finds nothing wrong. `read` raises if the servos stay silent."""
        why = ""
        for _ in range(_TRIES):
            self._ask(f"{why}. {text}" if why else text, self._poll)
            if not any(self._poll() for _ in range(50)):
                raise DeviceError("The servos' readings do not settle.", fix="Check the cables and power.")
            if not (why := fault()):
                return
        raise DeviceError(f"{why}, so nothing was calibrated.", fix="Check that `port` is this very arm's.")

    def run(self) -> dict[str, Any]:
        self._step(f"Hold the arm like this: {self._posture.words}.")
        start = self._now
        signs = [self._sign(at) for at in range(self._joints)]
        offsets = [start[at] - sign * self._posture.joint[at] for at, sign in enumerate(signs)]
        self._step(
            "Move each joint slowly from one end of its range to the other.", lambda: self._unswept(start)
        )
        for at, (low, high) in enumerate(self._seen[: self._joints]):
            nearest = round(offsets[at] / _QUARTER_TURN_RAD) * _QUARTER_TURN_RAD
            if at < self._posture.centred:
                offsets[at] = (low + high) / 2
            elif self._posture.snaps and abs(nearest - offsets[at]) < _SNAP_RAD:
                offsets[at] = nearest
        ranges = [
            sorted(round(sign * (end - offset), 4) for end in ends)
            for sign, offset, ends in zip(signs, offsets, self._seen, strict=False)
        ]
        keys = {"offsets_rad": [round(offset % math.tau, 4) for offset in offsets], "signs": signs}
        return keys | {"ranges_rad": ranges} | (self._gripper() if len(start) > self._joints else {})

    def _sign(self, at: int) -> int:
        name, before = self._posture.kinematics.joint_names[at], self._now
        joints = range(self._joints)

        def fault() -> str:
            turns = [abs(self._now[each] - before[each]) for each in joints]
            if turns[at] < _TURNED_RAD:
                return f"Servo {at + 1} hardly turned"
            others = [each for each in joints if each != at and turns[each] > turns[at] / 2]
            return f"Servo {others[0] + 1} turned too" if others else ""

        self._step(
            f"Turn {name} (servo {at + 1}) about 30 degrees {turn_in_words(self._posture, at)}.", fault
        )
        sign = 1 if self._now[at] > before[at] else -1
        self._step("Go back to the first pose.")
        return sign

    def _unswept(self, start: Sequence[float]) -> str:
        for at, (low, high) in enumerate(self._seen[: self._joints]):
            off_centre = at < self._posture.centred and abs((low + high) / 2 - start[at]) > _OFF_CENTRE_RAD
            if high - low < _SWEPT_RAD or off_centre:
                return f"Servo {at + 1} did not reach both ends of its range"
        return ""

    def _gripper(self) -> dict[str, Any]:
        self._step("Open the gripper or its trigger all the way.")
        opened = self._now[-1]
        self._step(
            "Close it all the way, and hold it there.",
            lambda: "It hardly moved" * (abs(self._now[-1] - opened) < _SQUEEZED_RAD),
        )
        travel, opened = self._now[-1] - opened, opened % math.tau
        ends = opened + travel * _TRIGGER_MARGIN, opened + travel * (1 - _TRIGGER_MARGIN)
        return {"gripper_rad": [round(end, 4) for end in ends]}


def _turns(encoders: Sequence[float], before: Sequence[float]) -> list[float]:
    return [math.remainder(a - b, math.tau) for a, b in zip(encoders, before, strict=True)]
