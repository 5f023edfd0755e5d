"""What the checks of `ros2-arm` share. They run in the project's environment, and the drivers in ROS's."""

import json
import subprocess
import sys

import numpy as np

from tests.model.urdfs import BOX, SIX_JOINTS, START, six
from tests.rig import PATIENT, PATIENT_DATASET, PATIENT_SAFETY, Daemon, wait_for
from tools.interop import loopback
from tools.interop.environments import ROOT

ORDER = ["pitch", "waist", "twist", "elbow", "shoulder", "roll"]  # neither the URDF's nor the states'
POSITIONS = {"joints": ORDER, "interface_name": "position"}
OPEN_M = 0.03
GRIPPER = f'gripper_joint = "grip"\ngripper_open = {OPEN_M}\ngripper_closed = 0'
SAFETY = f"[devices.robot.safety]\n{BOX}\n{PATIENT_SAFETY}"


def ros_python():
    return sys.argv[-1]


class Program:
    """One of the ROS programs in tools/emulators."""

    def __init__(self, module, **keys):
        loopback.require()
        command = [ros_python(), "-m", f"tools.emulators.{module}", json.dumps(keys)]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=ROOT)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()


class Robot(Program):
    def __init__(self, **keys):
        place = dict(zip(SIX_JOINTS, START, strict=True)) | {"grip": OPEN_M}
        super().__init__("ros_control", place=place, **keys)

    def set(self, **keys):
        self.process.stdin.write(json.dumps(keys).encode() + b"\n")
        self.process.stdin.flush()
        return json.loads(self.process.stdout.readline())

    def joints(self, which="at"):
        report = self.set()[which]
        return np.array([report[joint] for joint in SIX_JOINTS])

    def wait_at(self, joints):
        wait_for(
            lambda: np.abs(self.joints() - joints).max() < 0.002, lambda: f"{joints}, at {self.joints()}", 15
        )


def daemon_of(folder, arm_keys, more="", *, has_urdf=True, **options):
    six(folder)
    rig = f"""
[dataset]
path = "dataset"
{PATIENT_DATASET}
[console]
enabled = false
[devices.robot]
driver = "ros2-arm"
python = "{ros_python()}"
topic = "/joint_states"
{PATIENT}
{'urdf = "six.urdf"' if has_urdf else f"joints = {json.dumps(SIX_JOINTS)}"}
{'tool_link = "tip"' * has_urdf}
{arm_keys}
{more}"""
    return Daemon(folder, rig, **options)
