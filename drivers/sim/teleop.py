"""A scripted operator who watches the simulated arm and does the task through a puck."""

import math
import random
import time
from typing import Any

from recorder.device import Context, Options, Teleop, TeleopReport

from .clock import DeviceClock, Reports
from .faults import Faults
from .options import SimOptions
from .world.bodies import BODIES
from .world.scene import SceneReader, Snapshot
from .world.task import expert_velocity

_REPORT_HZ = 125
_REST = (0.0,) * 6
# The operator has a feel for the default teleop mapping, and corrects by eye for any other.
_FULL_SPEED_M_S, _DEAD_ZONE = 0.15, 0.05
_WOBBLE_M_S = 0.012
_REACTION_NS = 200_000_000
_PATIENCE_NS = 300_000_000
_LET_GO_NS = 120_000_000


class TeleopSimOptions(SimOptions, kw_only=True, frozen=True):
    script: bool = True


class SimTeleopOptions(Options, kw_only=True, frozen=True):
    sim: TeleopSimOptions = TeleopSimOptions()


class Hand:
    """The expert's motion, with a person's wobble."""

    def __init__(self, seed: str) -> None:
        draw = random.Random(seed)
        self._wobbles = [(draw.uniform(2, 4), draw.uniform(0, math.tau)) for _ in range(2)]

    def velocity(self, scene: Snapshot, now_ns: int) -> tuple[float, float, float]:
        """Of the tool, in the arm's base frame."""
        velocity = expert_velocity(scene.tool, scene.block, scene.goal)
        elapsed_s = (now_ns - scene.engaged_ns) / 1e9
        for axis, (rad_s, phase) in enumerate(self._wobbles):
            velocity[axis] += _WOBBLE_M_S * math.sin(rad_s * elapsed_s + phase)
        return BODIES[scene.model].to_base(velocity)


class Operator:
    """Turns what the operator sees into a motion. No I/O."""

    def __init__(self, seed: str) -> None:
        self._hand = Hand(seed)
        self._progress: Snapshot | None = None  # when the tool was last seen to move
        self._resume_ns = 0

    def axes(self, scene: Snapshot | None, now_ns: int) -> tuple[float, ...]:
        velocity = self.velocity(scene, now_ns)
        return (*map(_deflection, velocity), 0.0, 0.0, 0.0) if velocity else _REST

    def velocity(self, scene: Snapshot | None, now_ns: int) -> tuple[float, ...] | None:
        """Of the tool, or None while the operator has let go."""
        if (
            scene is None
            or not scene.engaged_ns
            or scene.at_goal
            or now_ns < max(scene.engaged_ns + _REACTION_NS, self._resume_ns)
            or now_ns - scene.time_ns > _PATIENCE_NS
        ):
            self._progress = None
            return None
        if self._progress is None or math.dist(scene.tool, self._progress.tool) > 0.001:
            self._progress = scene
        elif scene.time_ns - self._progress.time_ns > _PATIENCE_NS:
            # After lost input, the motion gate ignores an input until it has been let go.
            self._resume_ns = now_ns + _LET_GO_NS
            return None
        return self._hand.velocity(scene, now_ns)


def _deflection(speed_m_s: float) -> float:
    if abs(speed_m_s) < 1e-4:
        return 0.0
    return math.copysign(_DEAD_ZONE + (1 - _DEAD_ZONE) * abs(speed_m_s) / _FULL_SPEED_M_S, speed_m_s)


class SimTeleop(Teleop):
    options_type = SimTeleopOptions
    simulated = True
    options: SimTeleopOptions

    def __init__(self, options: SimTeleopOptions, context: Context) -> None:
        super().__init__(options, context)
        arm = context.arm or next(iter(context.arms), None)
        self._scene = SceneReader(context, arm) if arm and options.sim.script else None
        self._faults = Faults(options.sim.faults, context)

    def open(self) -> dict[str, Any]:
        self._faults.poll(time.monotonic_ns())
        self._operator = Operator(f"operator {self.context.name} {self.options.sim.seed}")
        clock = DeviceClock(self.options.sim, self.context, _REPORT_HZ, time.monotonic_ns())
        self._is_engaged, self._glance_ns = False, 0  # a disabled arm is only glanced at now and then
        self._deflected = False  # as far as the host has been told
        self._reports = Reports(clock, self._faults, self._report)
        return {"model": "scripted operator"}

    def close(self) -> None:
        if self._scene is not None:
            self._scene.close()

    def read(self, timeout_s: float) -> TeleopReport | None:
        if timeout_s and not (self._deflected or self._is_engaged or self._reports.in_flight):
            time.sleep(timeout_s)  # a real puck at rest wakes nobody
            self._faults.poll(now_ns := time.monotonic_ns())
            if now_ns < self._glance_ns:
                return None
            self._glance_ns, timeout_s = now_ns + _REACTION_NS // 2, 0.0
        return self._reports.read(timeout_s)

    def _report(self, now_ns: int, tick: int, _: int) -> TeleopReport | None:
        scene = self._scene.latest() if self._scene else None
        self._is_engaged, axes = bool(scene and scene.engaged_ns), self._operator.axes(scene, now_ns)
        if not (any(axes) or self._deflected):
            return None
        if self._faults.loses(tick) or (self._deflected and "freeze" in self._faults.active):
            return None
        self._deflected = any(axes)
        return TeleopReport(axes)
