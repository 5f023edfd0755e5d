"""A simulated hand and a simulated base. Neither touches anything, and time advances when one is read."""

import math
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from recorder.device import Actuator, ActuatorOptions, ActuatorState, Context, DeviceError, Extra, Part

from .clock import DeviceClock
from .faults import Faults
from .options import SimOptions

FINGERS = tuple(f"{finger}_{at}" for finger in ("index", "middle", "ring", "thumb") for at in range(4))
_LAG_S = 0.05
_WATCHDOG_NS = 250_000_000
_STOPPED = "protective stop (a simulated fault); it clears when the fault ends"


class ActuatorSimOptions(SimOptions, kw_only=True, frozen=True):
    fault_kinds: ClassVar[tuple[str, ...]] = (
        *SimOptions.fault_kinds,
        "clock_jump",
        "protective_stop",
        "blocked",
    )


class SimActuatorOptions(ActuatorOptions, kw_only=True, frozen=True):
    sim: ActuatorSimOptions = ActuatorSimOptions()


class SimActuator(Actuator):
    """One part, which follows its target with a lag."""

    options_type = SimActuatorOptions
    simulated = True
    options: SimActuatorOptions
    part: ClassVar[Part]

    def __init__(self, options: SimActuatorOptions, context: Context) -> None:
        super().__init__(options, context)
        self._faults = Faults(options.sim.faults, context)
        self._values: Sequence[float] = (0.0,) * len(self.part.columns)
        self._target: Sequence[float] | None = None
        self._is_engaged, self._commanded_ns = False, 0

    def parts(self) -> Sequence[Part]:
        return [self.part]

    def extras(self) -> Sequence[Extra]:
        return [Extra("true_time", units="s", is_clock=True)] if self.options.sim.truth else []

    def open(self) -> dict[str, Any]:
        self._faults.poll(time.monotonic_ns())
        self._clock = DeviceClock(self.options.sim, self.context, self.options.rate_hz, time.monotonic_ns())
        self._tick = -1
        self._in_flight: deque[tuple[int, ActuatorState]] = deque(maxlen=4096)
        self._sent: ActuatorState | None = None
        return {"model": f"simulated {self.part.name}"}

    def close(self) -> None:
        self.release()

    def engage(self) -> None:
        if "protective_stop" in self._faults.active:
            raise DeviceError(_STOPPED)
        self._is_engaged = True

    def release(self) -> None:
        self._is_engaged, self._target = False, None

    def servo(self, targets: Mapping[str, Sequence[float]]) -> None:
        self._commanded_ns = time.monotonic_ns()
        self._advance(self._commanded_ns)  # a command must not act on ticks that came before it
        if self._is_engaged:
            self._target = targets[self.part.name]

    def read(self) -> ActuatorState | None:
        self._faults.poll(time.monotonic_ns())
        now_ns, state = time.monotonic_ns(), None
        if not self._is_engaged:
            for missed_ns in self._clock.missed_ns(self._tick, now_ns, is_faulty=bool(self._faults.active)):
                self._advance(missed_ns)
        self._advance(now_ns)
        while self._in_flight and self._in_flight[0][0] <= now_ns:
            state = self._in_flight.popleft()[1]
        return state

    def _move(self, time_ns: int, dt_s: float) -> None:
        if self._target and "blocked" not in self._faults.active:
            self._close_on(self._target, dt_s)

    def _close_on(self, target: Sequence[float], dt_s: float) -> None:
        share = 1 - math.exp(-dt_s / _LAG_S)
        self._values = [at + (end - at) * share for at, end in zip(self._values, target, strict=True)]

    def _advance(self, now_ns: int) -> None:
        if (tick := self._clock.last_tick(now_ns)) <= self._tick:
            return
        dt_s = (tick - self._tick) * self._clock.period_ns / 1e9
        self._tick, time_ns, faults = tick, self._clock.tick_ns(tick), self._faults.active
        stop = _STOPPED if "protective_stop" in faults else None
        if stop:
            self.release()
        self._move(time_ns, dt_s)
        if self._faults.loses(tick):
            return
        device_ns = self._clock.device_ns(time_ns) + self._faults.jump_ns
        if "freeze" in faults and self._sent:
            self._sent = replace(self._sent, device_ns=device_ns)
        else:
            extras = {"true_time": (time_ns / 1e9,)} if self.options.sim.truth else {}
            self._sent = ActuatorState({self.part.name: self._values}, device_ns, stop, extras)
        self._in_flight.append((self._clock.arrival_ns(time_ns), self._sent))


class SimHand(SimActuator):
    part = Part("fingers", "joints", FINGERS, limits_rad=[(-0.3, 1.6)] * len(FINGERS))

    def safety_defaults(self) -> Mapping[str, Any]:
        return {"home_joint_rad": [0.0] * len(FINGERS)}


class SimBase(SimActuator):
    """It stops by itself when it is released, or when its commands stop coming."""

    part = Part("velocity", "velocity", ("x", "y", "yaw"), ("m/s", "m/s", "rad/s"))
    _odometry = (0.0, 0.0, 0.0)

    def detail(self) -> dict[str, Any]:
        return {"odometry": [round(value, 4) for value in self._odometry]}

    def _move(self, time_ns: int, dt_s: float) -> None:
        is_driven = time_ns - self._commanded_ns < _WATCHDOG_NS and "blocked" not in self._faults.active
        self._close_on((is_driven and self._target) or (0.0, 0.0, 0.0), dt_s)
        (x, y, yaw), (ahead, left, turn) = self._odometry, (value * dt_s for value in self._values)
        cos, sin = math.cos(yaw), math.sin(yaw)
        self._odometry = (x + cos * ahead - sin * left, y + sin * ahead + cos * left, yaw + turn)
