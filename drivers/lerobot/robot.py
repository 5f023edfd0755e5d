"""An arm that LeRobot drives by its joints' positions."""

from collections import deque
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from recorder.device import (
    Arm,
    ArmState,
    Context,
    DeviceError,
    Extra,
    Finding,
    Gripper,
    Kinematics,
    SetupError,
)
from recorder.model.bundled import SO101

from ..servos.so101 import SAFETY_DEFAULTS
from ..servos.so101_follower import Jaw
from .columns import Column, closed_share, columns_of, feature, stated_units, values_of
from .follower import Follower, FreezeWatch
from .library import ROBOTS, Jointed, unattended
from .link import Link, Reading
from .options import ON_SERVOS, SO_ARMS, RobotOptions

_GATE_MARGIN_RAD = 0.05  # the gate stops this far inside the limits, and small arms rest on their very stops
_UNBELIEVABLE_RAD = 0.5  # beyond a joint's limit
_SLIDE_M_A_RAD = 0.1  # how far a sliding joint may be off, for each radian that a turning one may
_READINGS_A_SPEED = 3  # over fewer, one step of an encoder would look like a high speed


class LeRobotArm(Arm):
    options_type = RobotOptions
    options: RobotOptions
    action_spaces, has_wrench = ("joint",), False

    def __init__(self, options: RobotOptions, context: Context) -> None:
        super().__init__(options, context)
        if not context.robot and options.type != "so101_follower":
            raise SetupError(
                f"LeRobot does not describe the links of {options.type}.",
                fix="Give it a `urdf` and a `tool_link`.",
            )
        robot = context.robot or SO101.robot
        self._names, self.sag_rad = robot.joint_names, options.sag_rad
        if not context.robot:
            self.joint_limits_rad = [
                (a - _GATE_MARGIN_RAD, b + _GATE_MARGIN_RAD) for a, b in robot.joint_limits
            ]
        units = stated_units(options, len(self._names))
        for name, own, stated in zip(self._names, robot.joint_units, units, strict=True):
            if isinstance(stated, str) and (own == "m") != (stated in ("m", "mm")):
                raise SetupError(f"{name} cannot count in {stated}.", fix="Give `units` one for each joint.")
        self._scales = [_SLIDE_M_A_RAD if unit == "m" else 1.0 for unit in robot.joint_units]
        self._jaw = Jaw() if options.gripper else None
        self._robot: Jointed | None = None
        self._link: Link | None = None
        self._recent = deque[Reading](maxlen=_READINGS_A_SPEED)
        self._engaged, self._freeze = False, FreezeWatch()

    def open(self) -> dict[str, Any]:
        options = self.options
        self._robot = robot = Jointed(ROBOTS, options)
        robot.connect()
        device, servos = robot.device, robot.servos if options.type in ON_SERVOS else None
        self._columns = columns_of(
            options, device.action_features, self._names, servos.unit_of if servos else None
        )
        if others := device.action_features.keys() - {column.name for column in self._columns}:
            raise SetupError(
                f"It also takes {', '.join(sorted(others))}, which the rig does not drive.",
                fix="Name every joint in `joints` and `gripper`. Give each of two arms a device of its own, "
                "with the type of a single arm.",
            )
        observed = [feature(name, device.observation_features, "observed") for name in options.observed]
        every = [*self._columns, *(Column(name, "") for name in observed)]
        if servos:
            self.joint_limits_rad = [
                (middle - half, middle + half)
                for column in self._columns[: len(self._names)]
                for middle, half in [(column.ours(0), servos.travel_rad(column.name) / 2 + _GATE_MARGIN_RAD)]
            ]
        sags = [options.sag_rad * scale for scale in self._scales]
        self._follower = Follower(self._columns, sags, device.send_action)
        self._link = Link(lambda: values_of(every, device.get_observation()), 1 / options.rate_hz)
        self._state(self._link.latest)  # so that the gripper has a position from the start
        self._link.start()
        own = {"robot_type": device.name, "columns": [column._asdict() for column in self._columns]}
        return robot.facts() | {"lerobot": own, "joint_vel": "from successive positions"}

    def close(self) -> None:
        self.release()
        link, robot, self._link = self._link, self._robot, None
        if (link is None or link.close()) and robot:
            robot.close()

    def extras(self) -> list[Extra]:
        names = self.options.observed
        return [Extra("observed", (len(names),), columns=names, interpolation="linear")] if names else []

    def read(self) -> ArmState | None:
        assert self._link is not None
        return self._state(reading) if (reading := self._link.take()) else None

    def _state(self, reading: Reading) -> ArmState:
        joints, oldest = len(self._names), self._recent[0] if self._recent else reading
        self._recent.append(reading)
        joint, span_s = reading.values[:joints], (reading.time_ns - oldest.time_ns) / 1e9
        speeds = [(a - b) / span_s if span_s else 0.0 for a, b in zip(joint, oldest.values, strict=False)]
        state = ArmState(joint=joint, joint_vel=speeds, device_ns=reading.time_ns)
        state.stop = self._why_stopped(joint)
        state.holding = self._follower.held[:joints] if self._engaged else ()
        if self._freeze.is_frozen(reading.time_ns, joint, state.holding):
            state.stop = "its readings are frozen, though its target has moved; check its cable and power"
        if self._jaw:
            self._jaw.position = closed_share(reading.values[joints])
        if self.options.observed:
            state.extras = {"observed": reading.values[len(self._columns) :]}
        return state

    def _why_stopped(self, joint: Sequence[float]) -> str | None:
        for column, at, (low, high), scale in zip(
            self._columns, joint, self.joint_limits_rad, self._scales, strict=False
        ):
            if max(low - at, at - high) > _UNBELIEVABLE_RAD * scale:
                return (
                    f"{column.name} reads {column.theirs(at):.4g}, which is far outside its joint's range; "
                    "correct `units`, `signs` or `offsets_rad`"
                )
        return self._follower.refusal if self._engaged else None

    def engage(self) -> None:
        assert self._link is not None and self._robot is not None
        servos, held = self._robot.servos, self._follower.held
        with self._link.alone(), unattended(DeviceError, "It was not enabled", "Check its cable and power."):
            if servos and servos.stiffen(self._robot.device.configure, self.sag_rad):
                held = ()
            if servos and self.options.type in ON_SERVOS:
                held = values_of(self._columns, servos.goals())
            self._follower.begin(self._link.read_now, held)
            self._recent.clear()
            self._engaged = True

    def servo_joint(self, joint: Sequence[float]) -> None:
        if not self._engaged or self._link is None:
            raise DeviceError("The arm was sent a target while not enabled.")
        self._link.post(partial(self._aim, tuple(joint), self._jaw.goal if self._jaw else None))

    def _aim(self, joint: Sequence[float], gripper: float | None) -> None:
        if not self._follower.refusal:  # the gate is about to latch
            self._follower.aim(joint, gripper)

    def release(self) -> None:
        was_engaged, self._engaged = self._engaged, False
        if was_engaged and self._link:
            self._link.post(partial(self._rest, self._link))

    def _rest(self, link: Link) -> None:
        assert self._robot is not None
        device, servos = self._robot.device, self._robot.servos
        with unattended(DeviceError, "It did not hold", "Check its cable and power."):
            if getattr(device, "supports_command_hold", False):
                device.hold()
            elif not (servos and servos.joints_with_torque(False)):  # a goal would switch those on
                self._follower.draw_back(link.read_now)

    def kinematic_model(self) -> Kinematics | None:
        return super().kinematic_model() or SO101

    def safety_defaults(self) -> Mapping[str, Any]:
        return SAFETY_DEFAULTS if self.options.type in SO_ARMS else {}

    def controller_settings(self) -> dict[str, Any]:
        return super().controller_settings() or {"model": SO101.model}

    def gripper(self) -> Gripper | None:
        return self._jaw

    def detail(self) -> dict[str, Any]:
        return {"failed_reads": self._link.failed_reads} if self._link else {}

    def live_findings(self) -> list[Finding]:
        if not (self._link and (name := self._follower.altered)):
            return []
        text = f"{self.options.type} changed a target of {name}, so the stored action is not what it was sent"
        return [Finding("altered", "warn", text, "Widen its own limits in `config`, or narrow `safety`.")]
