"""LeRobot's bus of serial servos, kept from what its classes do to one as they connect.

They switch the torque off, which drops an arm that was holding, and then on, which sends each servo to
whatever goal it last had.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from recorder.device import DeviceError

from .columns import agreed

_LURCH_TICKS = 20
_NUDGE = 1e-6  # LeRobot rounds a goal down, so one that is sent back as it was read could lose a tick
_MOVING_REGISTERS = ("goal_position", "goal_velocity", "torque_enable")
_UNITS = {"range_m100_100": ("-100 to 100", 200), "range_0_100": ("0 to 100", 100)}


def _ignore(*_: Any, **__: Any) -> None:
    """Stands in for a call that would move a servo."""


def _settings_only(write: Callable[..., None], data_name: str, *more: Any, **named: Any) -> None:
    if data_name.lower() not in _MOVING_REGISTERS:
        write(data_name, *more, **named)


class Servos:
    def __init__(self, bus: Any, gripper: str | None) -> None:
        self.bus, self._gripper = bus, gripper and gripper.removesuffix(".pos")

    def _raw(self, register: str) -> dict[str, int]:
        def read() -> list[int]:
            return list(self.bus.sync_read(register, normalize=False, num_retry=2).values())

        return dict(zip(self.bus.motors, map(int, agreed(read, _LURCH_TICKS)), strict=True))

    def joints_with_torque(self, is_on: bool) -> list[str]:
        """The gripper is left out: a firm grip overloads it, and a trigger may be a spring."""
        torques = self._raw("Torque_Enable").items()
        return [motor for motor, torque in torques if bool(torque) == is_on and motor != self._gripper]

    @contextlib.contextmanager
    def _replaced(self, **methods: Callable[..., None]) -> Iterator[None]:
        vars(self.bus).update(methods)
        try:
            yield
        finally:
            for name in methods:
                delattr(self.bus, name)

    def read_only(self) -> contextlib.AbstractContextManager[None]:
        return self._replaced(
            **dict.fromkeys(("write", "sync_write", "enable_torque", "disable_torque"), _ignore)
        )

    def _tick_rad(self, motor: str) -> float:
        return math.tau / self.bus.resolution(self.bus.motors[motor].model)

    def travel_rad(self, name: str) -> float:
        """Of a feature's servo. Its zero is in the middle."""
        ends = self.bus.calibration[motor := name.removesuffix(".pos")]
        return (ends.range_max - ends.range_min) * self._tick_rad(motor)

    def unit_of(self, name: str) -> tuple[str, float]:
        mode = self.bus.motors[motor := name.removesuffix(".pos")].norm_mode.value
        if mode == "degrees":  # LeRobot's 360 are one tick short of a turn
            return "deg", (math.tau - self._tick_rad(motor)) / 360
        unit, span = _UNITS[mode]
        return unit, self.travel_rad(name) / span

    def goals(self) -> dict[str, float]:
        """Call it after `stiffen`, whose last read is of the same register."""
        goals = self.bus.sync_read("Goal_Position", num_retry=2)
        return {f"{motor}.pos": goal + _NUDGE for motor, goal in goals.items()}

    def stiffen(self, configure: Callable[[], None], sag_rad: float) -> bool:
        """Give each servo a goal that leaves it where it is, and only then its torque. True if one had none.

        An arm that is holding is not configured again, since that takes its torque away.
        """
        bus = self.bus
        if not self.joints_with_torque(True):
            writes = {name: partial(_settings_only, getattr(bus, name)) for name in ("write", "sync_write")}
            with self._replaced(enable_torque=_ignore, **writes):
                configure()
        stiff, old, goals = self._raw("Torque_Enable"), self._raw("Goal_Position"), {}
        for motor, ticks in self._raw("Present_Position").items():
            ends = bus.calibration.get(motor)
            if ends and not ends.range_min - _LURCH_TICKS <= ticks <= ends.range_max + _LURCH_TICKS:
                raise DeviceError(
                    f"{motor} stands outside its calibrated range, and would lurch into it.",
                    fix="Move it towards the middle of its range by hand, and enable again.",
                )
            sag = round(sag_rad / self._tick_rad(motor))
            held = old[motor] if motor == self._gripper else min(max(old[motor], ticks - sag), ticks + sag)
            goals[motor] = held if stiff[motor] else ticks
        bus.sync_write("Goal_Position", goals, normalize=False)
        if any(abs(goal - goals[motor]) > _LURCH_TICKS for motor, goal in self._raw("Goal_Position").items()):
            raise DeviceError(
                "A servo did not take its first goal.", fix="Check the cables, and enable again."
            )
        if limp := [motor for motor, torque in stiff.items() if not torque]:
            bus.enable_torque(limp, num_retry=2)
        return bool(limp)
