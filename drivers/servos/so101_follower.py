"""An SO-101 follower, through Feetech's SDK.

Its servos have no watchdog. Each goes to the last goal that it was sent and holds that, whatever becomes of
us. So the torque is switched on at the first `enable` and never off, since the arm would fall.
"""

import math
import struct
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any

from msgspec import Meta

from recorder.device import (
    Arm,
    ArmState,
    Context,
    DeviceError,
    Extra,
    Finding,
    Found,
    Gripper,
    Kinematics,
    SetupError,
)
from recorder.model.bundled import SO101
from recorder.pose.jacobians import tool_motion

from .bus import FAST_BAUD, RAD_A_TICK, FeetechBus
from .calibration import GOES_LIMP, Ask, Routine
from .follower_bus import ACCELERATION, TORQUE, TORQUE_LIMIT, FollowerBus, Reading, ServoState
from .leader import Baud, Path
from .mounting import Mounting
from .so101 import (
    IDS,
    JOINTS,
    LAST_TICK,
    POSTURE,
    SAFETY_DEFAULTS,
    Memory,
    find_arms,
    mounting_of,
    read_memories,
)

_SAG_RAD = 0.1
_SAG_TICKS = round(_SAG_RAD / RAD_A_TICK)
_GATE_MARGIN_RAD = 0.05  # the gate stops this far inside the limits, and this arm rests on its very stops
_LURCH_TICKS = 20
_PUSHING_LOAD = 0.1
_DRAW_BACK_TRIES = 3
_COUNTS_TURNS = "counts whole turns, as bit 4 of its register 18 (Phase) is set"
_CLEAR_TURNS = "Run `lerobot-calibrate` of LeRobot 0.6 or later, which clears that bit."
_FULL_ACCELERATION = 254
_GRIPPER_ID = IDS[-1]
# By its calibrated angles, a real arm's tip rests 2 to 3 cm under the table that its base stands on.
_WHOLE_REACH = {"workspace_min_m": [-0.2, -0.45, -0.05], "workspace_max_m": [0.5, 0.45, 0.55]}


class SO101Options(Mounting, kw_only=True, frozen=True):
    port: Path
    baud: Baud = FAST_BAUD
    rate_hz: Annotated[int, Meta(ge=20, le=250)] = 200
    gripper_force: Annotated[float, Meta(ge=0.05, le=1)] = 0.5

    def __post_init__(self) -> None:
        self.check(JOINTS, gripper=True)


class Jaw(Gripper):
    """The sixth servo. The arm reads and commands it with the others, so this only passes values on."""

    def __init__(self) -> None:
        self.position = 0.0
        self.goal: float | None = None

    def open(self) -> None:
        """It shares the arm's bus."""

    def activate(self) -> None:
        self.goal = None

    def read(self) -> float:
        return self.position

    def move(self, position: float) -> None:
        self.goal = position

    def close(self) -> None:
        self.goal = None


class SO101Follower(Arm):
    options_type = SO101Options
    options: SO101Options
    action_spaces, has_wrench, sag_rad = ("joint",), False, _SAG_RAD

    def __init__(self, options: SO101Options, context: Context) -> None:
        super().__init__(options, context)
        self._mounting: Mounting = options
        self._memories: list[Memory] = []
        self._link: FollowerBus | None = None
        self._jaw = Jaw()
        self._engaged, self._read_ns = False, 0
        self._sent: Mapping[int, int] = {}
        self._found_pushing: list[int] = []  # the servos that were, at `open`
        self.joint_limits_rad = _widened(options.ranges_rad or SO101.joint_limits_rad)

    @classmethod
    def discover(cls, host: str | None) -> list[Found]:
        more = {"action": "joint", "safety": _WHOLE_REACH}
        return [
            found if found.problem else replace(found, options=found.options | more) for found in find_arms()
        ]

    def _connect(self) -> FollowerBus:
        bus = FeetechBus(self.options.port, self.options.baud)
        try:
            self._memories = read_memories(bus)
            self._link = FollowerBus(bus, 1 / self.options.rate_hz)
        except DeviceError:
            bus.port.close()
            raise
        return self._link

    def open(self) -> dict[str, Any]:
        link = self._connect()
        self._found_pushing = self._draw_back(link)  # a driver that was killed could not
        self._mounting = mounting_of(self.options, self._memories)
        if not self._mounting.signs:
            command = f"recorder calibrate follower --device {self.context.name} --write"
            raise SetupError("It is not calibrated.", fix=f"Run `{command}`.")
        ranges = zip(self._mounting.ranges_rad or SO101.joint_limits_rad, self._reachable_rad(), strict=True)
        self.joint_limits_rad = _widened([(max(a[0], b[0]), min(a[1], b[1])) for a, b in ranges])
        self._state(link.latest)  # so that the gripper has a position from the start
        return {"model": "SO-101", "path": self.options.port, "calibration": self._mounting.keys()}

    def _reachable_rad(self) -> list[list[float]]:
        """A servo takes no goal outside its own limits, and cannot pass the point where its count wraps."""
        zeros, ranges = self._ticks([0.0] * JOINTS), []
        for zero, sign, memory in zip(zeros, self._mounting.signs, self._memories, strict=False):
            ranges.append(sorted(sign * (end - zero) * RAD_A_TICK for end in (memory.low, memory.high)))
        return ranges

    def _ticks(self, joint: Sequence[float]) -> list[int]:
        """As each servo counts, going on from its count at the joint's zero with no wrap."""
        ticks = []
        for angle, offset, sign, memory in zip(
            joint, self._mounting.offsets_rad, self._mounting.signs, self._memories, strict=False
        ):
            zero = (offset / RAD_A_TICK - memory.homing) % (LAST_TICK + 1)
            ticks.append(round(zero + sign * angle / RAD_A_TICK))
        return ticks

    def _encoders_rad(self, ticks: Sequence[int]) -> list[float]:
        return [
            (count + memory.homing) * RAD_A_TICK for count, memory in zip(ticks, self._memories, strict=True)
        ]

    def close(self) -> None:
        if self._link is not None:
            try:
                self.release()
            finally:
                self._link.close()
                self._link = None

    def extras(self) -> list[Extra]:
        return [
            Extra("load", (len(IDS),), units="-1 to 1 of full drive", columns=(*SO101.joint_names, "gripper"))
        ]

    def read(self) -> ArmState | None:
        assert self._link is not None
        self._link.check()
        if (reading := self._link.latest).time_ns == self._read_ns:
            return None
        self._read_ns = reading.time_ns
        return self._state(reading)

    def _state(self, reading: Reading) -> ArmState:
        mounting, servos = self._mounting, reading.servos
        encoders = self._encoders_rad([servo.ticks for servo in servos])
        joint, self._jaw.position = mounting.angles(encoders), mounting.closed_share(encoders[-1])
        speeds = [
            sign * servo.ticks_s * RAD_A_TICK for sign, servo in zip(mounting.signs, servos, strict=False)
        ]
        state = ArmState(SO101.forward(joint), tool_motion(SO101.jacobian(joint), speeds), joint, speeds)
        state.device_ns, state.extras = reading.time_ns, {"load": [servo.load for servo in servos]}
        state.stop = self._why_stopped(servos)
        state.holding = mounting.angles(self._encoders_rad([_held(servo, servo.goal) for servo in servos]))
        return state

    def _why_stopped(self, servos: Sequence[ServoState]) -> str | None:
        """The gripper's servo is left out, since a firm grip overloads it in ordinary use."""
        assert self._link is not None
        for name, servo in zip(SO101.joint_names, servos, strict=False):
            if servo.error:
                return f"{name} {self._link.bus.complaint(servo.error)}: hold the arm, and cycle its power"
            if self._engaged and not servo.stiff:
                return f"{name} has lost its torque: check the power supply"
        return None

    def engage(self) -> None:
        """Give each servo a goal that leaves it where it is, and only then its torque."""
        assert self._link is not None
        link, bus = self._link, self._link.bus
        with link.lock:
            servos = link.read_now().servos
            self._check_ready(servos)
            goals = {number: _held(servo, servo.goal) for number, servo in zip(IDS, servos, strict=True)}
            if servos[-1].stiff:  # a gripper that holds something must go on squeezing it
                goals[_GRIPPER_ID] = servos[-1].goal
            bus.write(
                TORQUE_LIMIT, {_GRIPPER_ID: struct.pack("<H", round(self.options.gripper_force * 1000))}
            )
            # The gate paces the motion, so another program's limits on acceleration, time and speed must go.
            bus.write(
                ACCELERATION, {n: struct.pack("<BHHH", _FULL_ACCELERATION, goals[n], 0, 0) for n in IDS}
            )
            if [servo.goal for servo in link.read_now().servos] != list(goals.values()):
                raise DeviceError(
                    "A servo did not take its first goal.", fix="Check the cables, and enable again."
                )
            bus.write(TORQUE, dict.fromkeys(IDS, b"\x01"))
            if not all(servo.stiff for servo in link.read_now().servos):
                raise DeviceError(
                    "A servo did not switch on.", fix="Check the power supply, and enable again."
                )
        self._engaged, self._sent, self._jaw.goal = True, goals, None
        self._found_pushing = []

    def _check_ready(self, servos: Sequence[ServoState]) -> None:
        counted = self._ticks(self._mounting.angles(self._encoders_rad([servo.ticks for servo in servos])))
        for number, servo, memory, ticks in zip(
            IDS, servos, self._memories, (*counted, servos[-1].ticks), strict=True
        ):
            if memory.mode:
                raise DeviceError(
                    f"Servo {number} is not in position mode.", fix="Run `lerobot-calibrate` on it."
                )
            if memory.counts_turns and not 0 <= servo.ticks <= LAST_TICK:
                raise DeviceError(f"Servo {number} {_COUNTS_TURNS}.", fix=_CLEAR_TURNS)
            # It would be pulled in at full speed, or the long way round if its count has wrapped.
            if (
                not memory.low - _LURCH_TICKS <= ticks <= memory.high + _LURCH_TICKS
                or abs(ticks - servo.ticks) > 1
            ):
                fix = "Move that joint towards the middle of its range by hand, and enable again."
                raise DeviceError(
                    f"Servo {number} stands outside the range that it can be driven in.", fix=fix
                )

    def servo_joint(self, joint: Sequence[float]) -> None:
        if not self._engaged or self._link is None:
            raise DeviceError("The arm was sent a target while not enabled.")
        goals = dict(zip(IDS, self._ticks(joint), strict=False))
        if (share := self._jaw.goal) is not None:
            goals[_GRIPPER_ID] = self._jaw_ticks(share)
        self._sent = {number: min(max(ticks, 0), LAST_TICK) for number, ticks in goals.items()}
        self._link.aim(self._sent)

    def _jaw_ticks(self, closed_share: float) -> int:
        """Counted on from where the jaw is, so that it never goes the long way round."""
        assert self._link is not None
        ticks, memory = self._link.latest.servos[-1].ticks, self._memories[-1]
        way_rad = self._mounting.gripper_encoder_rad(closed_share) - (ticks + memory.homing) * RAD_A_TICK
        return ticks + round(math.remainder(way_rad, math.tau) / RAD_A_TICK)

    def release(self) -> None:
        was_engaged, self._engaged = self._engaged, False
        if self._link is not None:
            self._draw_back(self._link, self._sent if was_engaged else None)

    def _draw_back(self, link: FollowerBus, sent: Mapping[int, int] | None = None) -> list[int]:
        """Bring each joint's goal to within a sag of it. The arm stops pushing, and stays up.

        `sent` has our own last goals, which may not have gone out. Returns the servos that were written to.
        """
        written: set[int] = set()
        with link.lock:
            link.rest()
            for _ in range(_DRAW_BACK_TRIES):  # since only the next reading shows that a goal arrived
                if not (reading := link.try_reading()):  # an old reading would send a joint back
                    break
                # A goal would switch on a servo that has lost its torque, or unwind one that counts turns.
                goals = {
                    number: _held(servo, sent[number] if sent else servo.goal)
                    for number, servo in zip(IDS[:JOINTS], reading.servos, strict=False)
                    if servo.stiff and 0 <= servo.ticks <= LAST_TICK and (sent or _is_pushing(servo))
                }
                if not goals:
                    break
                link.write_goals(goals)
                written, sent = written | set(goals), None
        return sorted(written)

    def kinematic_model(self) -> Kinematics:
        return SO101

    def safety_defaults(self) -> Mapping[str, Any]:
        return SAFETY_DEFAULTS

    def controller_settings(self) -> dict[str, Any]:
        return {"model": SO101.model}

    def gripper(self) -> Gripper:
        return self._jaw

    def detail(self) -> dict[str, Any]:
        return {"failed_reads": self._link.bus.failed_reads} if self._link else {}

    def live_findings(self) -> list[Finding]:
        findings = []
        if self._found_pushing:
            names = " and ".join(SO101.joint_names[number - 1] for number in self._found_pushing)
            text = f"{names} was pushing towards an old goal, which has been drawn back"
            findings.append(Finding("old_goal", "warn", text, "Clear its way before you enable the arm."))
        if self._link is not None and (error := self._link.latest.servos[-1].error):
            text = f"the gripper's servo {self._link.bus.complaint(error)}"
            findings.append(Finding("gripper", "warn", text, "Open it, and lower gripper_force."))
        return findings

    def diagnose(self) -> list[Finding]:
        assert self._link is not None
        with self._link.lock:
            findings = self._link.bus.findings(IDS)
        for number, memory in zip(IDS, self._memories, strict=True):
            if memory.counts_turns:
                findings.append(Finding("turns", "warn", f"servo {number} {_COUNTS_TURNS}", _CLEAR_TURNS))
        ranges = zip(SO101.joint_names, self._mounting.ranges_rad, self._reachable_rad(), strict=False)
        for name, (low, high), (least, most) in ranges:
            if (lost_rad := max(least - low, high - most)) > _SAG_RAD:
                text = f"{name} cannot be driven through {math.degrees(lost_rad):.0f} degrees of its range"
                fix = "Run `lerobot-calibrate`, which centres each servo's count and sets its limits."
                findings.append(Finding("range", "warn", text, fix))
        return findings

    def calibrate(self, ask: Ask) -> dict[str, Any]:
        link = self._connect()

        def encoders_rad() -> list[float] | None:
            link.check()  # which raises once the bus has been silent for long
            with link.lock:
                reading = link.try_reading()
                link.latest = reading or link.latest
            return self._encoders_rad([servo.ticks for servo in reading.servos]) if reading else None

        if any(servo.stiff for servo in link.latest.servos):
            ask(GOES_LIMP, encoders_rad)
            with link.lock:
                link.bus.switch_off(IDS)
        return Routine(POSTURE, encoders_rad, ask).run()


def _held(servo: ServoState, goal: int) -> int:
    """The goal that keeps a servo where it is. One that bears a load rests a little short of its goal."""
    ticks = min(max(goal, servo.ticks - _SAG_TICKS), servo.ticks + _SAG_TICKS) if servo.stiff else servo.ticks
    return min(max(ticks, 0), LAST_TICK)


def _is_pushing(servo: ServoState) -> bool:
    """One that does not drive towards a far goal is left alone, since a nearer goal could set it moving."""
    return abs(servo.goal - servo.ticks) > _SAG_TICKS and abs(servo.load) > _PUSHING_LOAD


def _widened(ranges_rad: Sequence[Sequence[float]]) -> list[tuple[float, float]]:
    return [(low - _GATE_MARGIN_RAD, high + _GATE_MARGIN_RAD) for low, high in ranges_rad]
