"""A scripted operator who does the simulated arm's task through a tracker, or carries one with no arm."""

import math
import time
from typing import Any, ClassVar

from recorder.device import Context, Options, Tracker, TrackerReport

from .clock import DeviceClock, Reports
from .faults import Faults
from .options import SimOptions
from .teleop import Operator
from .world.handheld import carried
from .world.scene import SceneReader

_REPORT_HZ = 100
_FIRST_POSITION_M, _ROTATION = (0.3, -0.2, 1.1), (0.2, -0.4, 0.1)  # where the hand happens to be
_RECENTRED_M = 0.5
_SQUEEZING_RAD_S = 2.0


class TrackerSimOptions(SimOptions, kw_only=True, frozen=True):
    fault_kinds: ClassVar[tuple[str, ...]] = (*SimOptions.fault_kinds, "lost", "recentre")

    script: bool = True


class SimTrackerOptions(Options, kw_only=True, frozen=True):
    sim: TrackerSimOptions = TrackerSimOptions()


class SimTracker(Tracker):
    options_type = SimTrackerOptions
    simulated = True
    options: SimTrackerOptions

    def __init__(self, options: SimTrackerOptions, context: Context) -> None:
        super().__init__(options, context)
        arm = context.arm or next(iter(context.arms), None)
        self._scene = SceneReader(context, arm) if arm and options.sim.script else None
        self._is_carried = options.sim.script and not arm
        self._faults = Faults(options.sim.faults, context)

    def open(self) -> dict[str, Any]:
        self._faults.poll(time.monotonic_ns())
        self._operator = Operator(f"operator {self.context.name} {self.options.sim.seed}")
        self._position: list[float] = list(_FIRST_POSITION_M)
        self._gripped_s = 0.0
        self._clock = DeviceClock(self.options.sim, self.context, _REPORT_HZ, time.monotonic_ns())
        self._reports = Reports(self._clock, self._faults, self._report)
        return {"model": "scripted operator with a tracker"}

    def close(self) -> None:
        if self._scene is not None:
            self._scene.close()

    def read(self, timeout_s: float) -> TrackerReport | None:
        return self._reports.read(timeout_s)

    def _report(self, now_ns: int, tick: int, ticks_since: int) -> TrackerReport | None:
        faults, dt_s = self._faults.active, min(ticks_since, 4) / _REPORT_HZ
        velocity = self._operator.velocity(self._scene.latest() if self._scene else None, now_ns)
        if velocity and "freeze" not in faults:
            self._position = [at + m_s * dt_s for at, m_s in zip(self._position, velocity, strict=True)]
            self._gripped_s += dt_s
        if self._faults.loses(tick):
            return None
        x, y, z, *rotation = *self._position, *_ROTATION
        # The task needs no gripper, so the operator only works the trigger to and fro while pushing.
        trigger = (1 - math.cos(self._gripped_s * _SQUEEZING_RAD_S)) / 2
        if self._is_carried:
            (x, y, z, *rotation), trigger = carried(
                (now_ns - self.context.started_ns) / 1e9, self.context.index
            )
        pose = None if "lost" in faults else (x + _RECENTRED_M * ("recentre" in faults), y, z, *rotation)
        return TrackerReport(
            pose, trigger, frozenset({"clutch"} if velocity else ()), self._clock.device_ns(now_ns)
        )
