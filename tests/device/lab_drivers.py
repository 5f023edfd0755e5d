"""Drivers that a test installs in a second environment alone. Like many an SDK, they print."""

import os
import sys

from recorder.device import Kinematics, Leader, Options, SetupError
from recorder_drivers.sim.arm import SimArm

print('{"lab SDK": "loaded"}', flush=True)


class LabKinematics(Kinematics):
    joint_names = tuple("abcdef")

    def __init__(self, inner):
        self._inner = inner

    def forward(self, joint):
        return self._inner.forward(joint)

    def jacobian(self, joint):
        return self._inner.jacobian(joint)


class LabArm(SimArm):
    def kinematic_model(self):
        return LabKinematics(super().kinematic_model())

    def controller_settings(self):
        return super().controller_settings() | {"model": "the lab's"}

    def open(self):
        print("opened")
        print("more than a pipe holds " * 50_000)
        return super().open() | {"host": sys.prefix, "environment": os.environ.get("VIRTUAL_ENV")}


class LabOptions(Options, kw_only=True, frozen=True):
    zero_rad: float = 0.0
    fails: str = ""


class LabLeader(Leader):
    options_type = LabOptions

    def __init__(self, options, context):
        super().__init__(options, context)
        if options.fails == "with a bug":
            raise KeyError("no such servo")
        if options.fails == "with a crash":
            os.kill(os.getpid(), 9)

    def open(self):
        return {}

    def read(self, timeout_s):
        return None

    def close(self):
        print("closed", flush=True)

    def calibrate(self, ask):
        ask("Hold it straight.", lambda: None)
        if self.options.fails:
            raise SetupError("It is bent.", fix="Straighten it.")
        return {"zero_rad": 0.25}
