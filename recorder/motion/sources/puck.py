"""A puck, a joystick or a pedal: its axes ask for a velocity."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import msgspec

from recorder.motion.buttons import ButtonAction, ButtonMap
from recorder.motion.shaping import STILL
from recorder.motion.sources.source import NO_GOAL, Goal, InputSource, Word
from recorder.schema.limits import Positive

AXES = ("x", "y", "z", "rx", "ry", "rz")
Axis = Literal["x", "y", "z", "rx", "ry", "rz"]
_WILDEST_AXIS = 2  # a hard push can read somewhat over 1, but more than this is in another unit


def _is_within(axes: Sequence[float], limit: float) -> bool:
    """False for NaN too."""
    return max(map(abs, axes), default=0.0) <= limit and not math.isnan(sum(axes))


class Seat(ButtonMap, kw_only=True, frozen=True):
    """The keys that say how a motion of the operator's hand becomes one in the base frame."""

    facing_deg: Annotated[float, msgspec.Meta(ge=-360, le=360)] = 0.0  # of the operator, from base +x
    locked_axes: tuple[Axis, ...] = ()  # in the base frame
    slow_factor: Annotated[float, msgspec.Meta(gt=0, le=1)] = 0.25

    def in_base(self, motion: Sequence[float], linear: float, angular: float) -> tuple[float, ...]:
        """A shift and a turn in the operator's axes, each scaled, in the base's."""
        x, y, z, rx, ry, rz = motion
        if self.facing_deg:
            cos, sin = math.cos(math.radians(self.facing_deg)), math.sin(math.radians(self.facing_deg))
            x, y, rx, ry = cos * x - sin * y, sin * x + cos * y, cos * rx - sin * ry, sin * rx + cos * ry
        motion = x * linear, y * linear, z * linear, rx * angular, ry * angular, rz * angular
        if not self.locked_axes:
            return motion
        return tuple(0.0 if a in self.locked_axes else v for a, v in zip(AXES, motion, strict=True))


class TeleopMap(Seat, kw_only=True, frozen=True):
    """A puck's keys in the rig file: how its axes become a velocity, and what its buttons do."""

    speed_m_s: Positive = 0.15
    turn_rad_s: Positive = 0.6
    dead_zone: Annotated[float, msgspec.Meta(ge=0, le=0.9)] = 0.05
    buttons: dict[str, ButtonAction] = msgspec.field(
        default_factory=lambda: {"left": "gripper", "right": "slow"}
    )

    def deflected(self, axes: Sequence[float]) -> bool:
        return not _is_within(axes, self.dead_zone)

    def twist(self, axes: Sequence[float]) -> tuple[float, ...]:
        """A base-frame velocity that rises from zero at the edge of the dead zone."""
        if len(axes) != 6 or not math.isfinite(sum(axes)):
            return (math.nan,) * 6  # for the gate to latch on
        dead = self.dead_zone
        shares = [
            math.copysign((min(size, 1.0) - dead) / (1 - dead), value) if (size := abs(value)) > dead else 0.0
            for value in axes
        ]
        return self.in_base(shares, self.speed_m_s, self.turn_rad_s)


class Deflection(msgspec.Struct):
    axes: Sequence[float]


class Puck(InputSource):
    """It is engaged while it is deflected. Once lost, it is obeyed again only after it has been at rest."""

    kind, keys_type, reading_type, form, took = "teleop", TeleopMap, Deflection, "twist", "was touched"
    keys: TeleopMap
    _is_deflected = False
    _twist = STILL
    _report_ns = -(2**62)

    @staticmethod
    def reading_of(report: Any) -> Deflection:
        return Deflection([float(value) for value in report.axes])

    def _take(self, reading: Deflection, word: Word, now_ns: int) -> bool:
        self._report_ns, self._is_deflected = word.report_ns, self.keys.deflected(reading.axes)
        self._twist = self.keys.twist(reading.axes) if self._is_deflected else STILL
        if abs(now_ns - word.capture_ns) <= self._timeout_ns:
            self._is_live |= not self._is_deflected  # even if the next push arrives in the same tick
            if self._is_deflected and not _is_within(reading.axes, _WILDEST_AXIS):
                axes = list(reading.axes)
                self.gate.latch(f"{self.name} gave {axes}, but its axes run from -1 to 1; correct its driver")
        return True

    def loss(self, now_ns: int) -> str | None:
        was_live = self._is_live
        if not self.fresh(now_ns) or (self._is_deflected and now_ns - self._report_ns > self._timeout_ns):
            self._is_live = False
        elif not self._is_deflected:
            self._is_live = True
        return f"{self.name} went silent; let go of it to go on" if was_live and not self._is_live else None

    def engaged(self, now_ns: int) -> bool:
        return self._is_deflected and self.fresh(now_ns)

    def touch(self, now_ns: int) -> str | None:
        return f"{self.name} is deflected; let go of it" if self.engaged(now_ns) else None

    def goal(self, now_ns: int, gripper: float, permitted: bool) -> Goal:
        if not (self._is_live and self._is_deflected):
            return NO_GOAL
        twist = [v * self.keys.slow_factor for v in self._twist] if self.slow else self._twist
        return Goal(self.gate.from_twist(twist))

    def let_go(self, why: str) -> None:
        """Only the hand that is on it can."""
