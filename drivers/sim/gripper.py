"""A simulated gripper, which grasps nothing."""

import math
import time

from recorder.device import Context, GripperDriver, Options

_GRIPPER_STROKE_S = 0.5


class SimGripper(GripperDriver):
    simulated = True

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        self._stroke = (0.0, 0.0, 0.0)  # from, to, since: one value, because two threads use it

    def open(self) -> dict[str, str]:
        return {"model": "simulated gripper"}

    def activate(self) -> None:
        """Needs no calibration."""

    def read(self) -> float:
        start, end, since_s = self._stroke
        travel = (time.monotonic() - since_s) / _GRIPPER_STROKE_S
        return end if travel >= abs(end - start) else start + math.copysign(travel, end - start)

    def move(self, position: float) -> None:
        self._stroke = (self.read(), min(max(position, 0.0), 1.0), time.monotonic())

    def close(self) -> None:
        self.rest_at(self.read())

    def rest_at(self, position: float) -> None:
        self._stroke = (position, position, 0.0)
