"""Drivers as a lab would write them, right and wrong, and a way to install them for one test."""

import dataclasses
import time
from pathlib import Path

import msgspec
import numpy as np

from recorder.device import Arm, ArmOptions, ArmState, Extra, Sensor, SensorOptions, SensorSample
from recorder_drivers.sim.arm import SimArm, SimArmOptions
from tests.model.urdfs import START


class JointsOptions(ArmOptions, kw_only=True, frozen=True):
    pose: tuple[float, ...] = ()  # that it claims to be at


class JointsArm(Arm):
    """A real arm's driver that knows only joints, which lag their targets."""

    options_type, has_wrench = JointsOptions, False
    joint, speeds = START, (0.0,) * 6

    def open(self):
        return {}

    def read(self):
        pose = self.options.pose
        return ArmState(pose, (0.0,) * len(pose), joint=self.joint, joint_vel=self.speeds)

    def servo_joint(self, joint):
        step = np.subtract(joint, self.joint) / 3
        self.joint, self.speeds = self.joint + step, step * self.options.rate_hz

    def release(self):
        self.speeds = (0.0,) * 6

    engage = close = release


class SwitchArm(SimArm):
    """A digital input that changes on every state, so that most steps fall between a 0 and a 1."""

    count = 2**60

    def extras(self):
        return [Extra("input", dtype="uint8"), Extra("switch", dtype="bool"), Extra("count", dtype="int64")]

    def read(self):
        if state := super().read():
            self.count += 1
            extras = {"input": [self.count % 2], "switch": [bool(self.count % 2)], "count": [self.count]}
            return dataclasses.replace(state, extras=extras)


class SevenJointArm(SimArm):
    joint_limits_rad = ((-7, 7),) * 7

    def read(self):
        state = super().read()
        return state and dataclasses.replace(state, joint=(*state.joint, 0.0))


class ShortExtraArm(SimArm):
    def extras(self):
        return [Extra("torques", (6,))]

    def read(self):
        state = super().read()
        return state and dataclasses.replace(state, extras={"torques": [0.0] * 5})


class GainOptions(SimArmOptions, kw_only=True, frozen=True):
    Kp: float = 0.0
    kp: float = 0.0
    Gains: dict[str, float] = msgspec.field(default_factory=dict)


class GainArm(SimArm):
    options_type = GainOptions

    def open(self):
        return super().open() | {"gains": [self.options.Kp, self.options.kp, self.options.Gains]}


class WrongOptions(SensorOptions, kw_only=True, frozen=True):
    sends: str = ""
    shape: tuple[int, ...] = (6,)
    interpolation: str | None = None


class WrongSensor(Sensor):
    options_type = WrongOptions

    def extras(self):
        return [Extra("load", self.options.shape, "int16", interpolation=self.options.interpolation)]

    def open(self):
        return {}

    def close(self):
        pass

    def read(self, timeout_s):
        time.sleep(0.01)
        wrong = {"short": [1] * 5, "turned": np.zeros((3, 2)), "fraction": [0.5] * 6, "text": "heavy"}
        return SensorSample({"load": wrong[self.options.sends]} if self.options.sends else {"lode": [1] * 6})


class TrackerOptions(SensorOptions, kw_only=True, frozen=True):
    interpolation: str | None = None


class FlippingTracker(Sensor):
    """It points down, gives its rotation with the other sign each time, and loses one sample in ten."""

    options_type = TrackerOptions

    def extras(self):
        how = self.options.interpolation
        return [
            Extra("pose", (6,), interpolation=how, columns=("x", "y", "z", "rx", "ry", "rz")),
            Extra("turn", (4,), interpolation=how, columns=("qw", "qx", "qy", "qz")),
        ]

    def open(self):
        self.start_s, self.count = time.monotonic(), 0
        return {}

    def close(self):
        pass

    def read(self, timeout_s):
        self.count += 1 + (self.count % 10 == 9)
        due_s, sign = self.count / self.options.rate_hz, (-1) ** self.count
        time.sleep(max(0, self.start_s + due_s - time.monotonic()))
        values = {"pose": (0.4, 0, 0.2, sign * np.pi, 0, 0), "turn": (0, sign, 0, 0)}
        return SensorSample(values, round(due_s * 1e9), self.count)


def installed(folder):
    """The environment in which each class here is a driver of its own name."""
    (info := Path(folder) / "plugins/lab-1.dist-info").mkdir(parents=True, exist_ok=True)
    (info / "METADATA").write_text("Name: lab\nVersion: 1\n")
    names = ("SwitchArm", "SevenJointArm", "ShortExtraArm", "GainArm", "WrongSensor", "FlippingTracker")
    points = "".join(f"{name} = tests.plugins:{name}\n" for name in (*names, "JointsArm"))
    (info / "entry_points.txt").write_text(f"[recorder.drivers]\n{points}")
    return {"PYTHONPATH": f"{info.parent}:{Path(__file__).parents[1]}"}
