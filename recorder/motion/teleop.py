"""From an input device's axes and buttons to a velocity."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec

from recorder.motion.buttons import ButtonAction, ButtonMap
from recorder.motion.shaping import STILL
from recorder.schema.limits import Positive

AXES = ("x", "y", "z", "rx", "ry", "rz")
Axis = Literal["x", "y", "z", "rx", "ry", "rz"]
KEYBOARD = "daemon/keyboard"  # the stream of the console's keys, which only a simulated arm obeys


class TeleopMap(ButtonMap, kw_only=True, frozen=True):
    """An input device's keys in the rig file: how its axes become a velocity, and what its buttons do."""

    speed_m_s: Positive = 0.15
    turn_rad_s: Positive = 0.6
    dead_zone: Annotated[float, msgspec.Meta(ge=0, le=0.9)] = 0.05
    facing_deg: Annotated[float, msgspec.Meta(ge=-360, le=360)] = (
        0.0  # where the operator looks, from base +x
    )
    locked_axes: tuple[Axis, ...] = ()  # in the base frame
    slow_factor: Annotated[float, msgspec.Meta(gt=0, le=1)] = 0.25
    buttons: dict[str, ButtonAction] = msgspec.field(
        default_factory=lambda: {"left": "gripper", "right": "slow"}
    )

    def deflected(self, axes: Sequence[float]) -> bool:
        return not all(abs(value) <= self.dead_zone for value in axes)

    def twist(self, axes: Sequence[float]) -> tuple[float, ...]:
        """A base-frame velocity that rises from zero at the edge of the dead zone."""
        if len(axes) != 6 or not math.isfinite(sum(axes)):
            return (math.nan,) * 6  # for the gate to latch on
        x, y, z, rx, ry, rz = (
            math.copysign(max(min(abs(value), 1.0) - self.dead_zone, 0.0) / (1 - self.dead_zone), value)
            for value in axes
        )
        cos, sin = math.cos(math.radians(self.facing_deg)), math.sin(math.radians(self.facing_deg))
        linear = [v * self.speed_m_s for v in (cos * x - sin * y, sin * x + cos * y, z)]
        angular = [v * self.turn_rad_s for v in (cos * rx - sin * ry, sin * rx + cos * ry, rz)]
        return tuple(0.0 if a in self.locked_axes else v for a, v in zip(AXES, linear + angular, strict=True))


class InputWatch:
    """The latest word from one input device, and whether it can be believed."""

    def __init__(self, mapping: TeleopMap, timeout_s: float) -> None:
        self.mapping = mapping
        self.deflected = False
        self.actions: frozenset[str] = frozenset()
        self.twist = STILL
        self.trusted = self.heard = False
        self._timeout_ns = timeout_s * 1e9
        self._capture_ns = self._report_ns = -(2**62)

    def update(
        self, capture_ns: int, report_ns: int, axes: Sequence[float], actions: Sequence[str]
    ) -> set[str]:
        """Take a message, and return the actions that it newly presses."""
        if capture_ns < self._capture_ns:
            return set()
        # After a silence, a button that is down may have been down all along.
        pressed = set(actions) - self.actions if self.fresh(capture_ns) else set()
        self._capture_ns, self._report_ns, self.heard = capture_ns, report_ns, True
        self.actions, self.deflected = frozenset(actions), self.mapping.deflected(axes)
        self.twist = self.mapping.twist(axes) if self.deflected else STILL
        return pressed

    def fresh(self, now_ns: int) -> bool:
        return abs(now_ns - self._capture_ns) <= self._timeout_ns

    def check(self, now_ns: int) -> bool:
        """Update `trusted`, which returns only with the device at rest. True if it was lost just now."""
        was_trusted = self.trusted
        if not self.fresh(now_ns) or (self.deflected and now_ns - self._report_ns > self._timeout_ns):
            self.trusted = False
        elif not self.deflected:
            self.trusted = True
        return was_trusted and not self.trusted
