"""The thread that talks to an SO-101 follower's servos, so that the servo loop never waits for the wire."""

import struct
import threading
import time
from collections.abc import Mapping
from typing import NamedTuple

from .bus import READ_TRIES, FeetechBus
from .leader import SILENT_BUS_S
from .so101 import IDS

# Addresses in a servo's memory that is lost at power-off.
TORQUE, ACCELERATION, GOAL, TORQUE_LIMIT = 40, 41, 42, 48
_BLOCK = struct.Struct("<BxH12x2s2s2s")  # from TORQUE on: torque, goal, position, speed and load
_LOAD_SIGN_BIT = 10


class ServoState(NamedTuple):
    stiff: bool
    goal: int
    ticks: int
    ticks_s: int
    load: float  # from -1 to 1 of its full drive
    error: int


class Reading(NamedTuple):
    time_ns: int
    servos: list[ServoState]


class FollowerBus:
    """Sends the newest goals as soon as they are set, and reads every servo once a period."""

    def __init__(self, bus: FeetechBus, period_s: float) -> None:
        self.bus, self.lock = bus, threading.Lock()  # whoever holds the lock has the wire
        self.failure: Exception | None = None
        self._period_s = period_s
        self._goals: dict[int, int] = {}
        self._wake, self._closing = threading.Event(), False
        self.latest = self.read_now()
        self._thread = threading.Thread(target=self._run, name="servo-bus", daemon=True)
        self._thread.start()

    def _read(self) -> Reading | None:
        asked_ns = time.monotonic_ns()
        if not (replies := self.bus.read(IDS, TORQUE, _BLOCK.size)):
            return None
        number, servos = self.bus.number, []
        for reply in replies:
            stiff, goal, ticks, speed, load = _BLOCK.unpack(reply.data)
            load = number(load, _LOAD_SIGN_BIT) / 1000
            servos.append(ServoState(bool(stiff), goal, number(ticks), number(speed), load, reply.error))
        return Reading((asked_ns + time.monotonic_ns()) // 2, servos)

    def try_reading(self, tries: int = 3) -> Reading | None:
        """Hold the lock for this."""
        return next(filter(None, (self._read() for _ in range(tries))), None)

    def read_now(self) -> Reading:
        """Hold the lock for this."""
        if not (reading := self.try_reading(READ_TRIES)):
            raise self.bus.silence(IDS)
        self.latest = reading
        return reading

    def aim(self, goals: Mapping[int, int]) -> None:
        """By servo. Set them every period, since a servo never confirms one."""
        self._goals = dict(goals)
        self._wake.set()

    def rest(self) -> None:
        """Forget any goals that have not gone out. Hold the lock for this."""
        self._goals = {}

    def write_goals(self, goals: Mapping[int, int]) -> None:
        if goals:
            self.bus.write(GOAL, {servo: struct.pack("<H", ticks) for servo, ticks in goals.items()})

    def _run(self) -> None:
        due_s = time.monotonic()
        try:
            while not self._closing:
                # While goals are coming, each one starts a round, which keeps us in step with their sender.
                woken = self._wake.wait(max(due_s - time.monotonic(), 0) + self._period_s * bool(self._goals))
                self._wake.clear()
                due_s = (
                    max(due_s + self._period_s, time.monotonic())
                    if not woken
                    else time.monotonic() + self._period_s
                )
                with self.lock:
                    self.write_goals(self._goals if woken else {})
                    self.latest = self._read() or self.latest
                    if time.monotonic_ns() - self.latest.time_ns > SILENT_BUS_S * 1e9:
                        self.read_now()
        except Exception as error:
            self.failure = error

    def check(self) -> None:
        if self.failure:
            raise self.failure

    def close(self) -> None:
        self._closing = True
        self._wake.set()
        self._thread.join(1.0)
        self.bus.port.close()
