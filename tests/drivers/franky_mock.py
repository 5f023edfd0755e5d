"""A stand-in for franky, whose Hand has the faults that are reported in libfranka's issue tracker."""

import copy
import threading
from types import SimpleNamespace

import numpy as np

from recorder.model.bundled import FR3
from recorder.pose import to_quat

READY = (0.0, -0.785, 0.0, -2.356, 0.0, 1.571, 0.785)


class CommandException(Exception):
    pass


class OtherException(Exception):
    pass


class Hand:
    """A move that meets something stalls until that is taken away. A grasp on top of a grasp fails."""

    def __init__(self):
        self.now = SimpleNamespace(width=0.08, max_width=0.08, is_grasped=False)
        self.object_m = 0.0
        self.commands = []
        self.is_obstructed = self.grasps_fail = False  # the first keeps the fingers from opening
        self.freed = threading.Event()

    @property
    def state(self):
        return copy.copy(self.now)

    def hold(self, object_m):
        self.object_m = self.now.width = object_m
        self.now.is_grasped = True

    def homing(self):
        self.commands.append("homing")
        self.now = SimpleNamespace(width=0.08, max_width=0.08, is_grasped=False)
        return True

    def move(self, width, speed):
        self.commands.append("move")
        self.now.is_grasped = False
        if width < self.object_m or self.is_obstructed:
            self.freed.wait(100)
        self.now.width = width
        return True

    def grasp(self, width, speed, force, epsilon_inner=0.005, epsilon_outer=0.005):
        self.commands.append("grasp")
        if self.now.is_grasped:
            raise CommandException("libfranka gripper: Command failed!")
        self.now.width = self.object_m
        self.now.is_grasped = not self.grasps_fail and -epsilon_inner < self.object_m - width < epsilon_outer
        return self.now.is_grasped


class Robot:
    """It stands exactly at its reference. Only a franky built on libfranka 0.15 or later has `model_urdf`."""

    def __init__(self):
        self.model_urdf = '<?xml version="1.0" ?><robot name="fr3"/>'
        self.joint, self.is_in_control, self._time_ms = READY, False, 0

    def connect(self, host, default_torque_threshold=20.0, default_force_threshold=30.0, **_):
        self.set_collision_behavior(default_torque_threshold, default_force_threshold)
        return self

    def set_collision_behavior(self, torque_threshold, force_threshold):
        self.torque_thresholds = np.broadcast_to(torque_threshold, 7)
        self.force_thresholds = np.broadcast_to(force_threshold, 6)

    @property
    def state(self):
        self._time_ms += 20
        time_ms, pose = self._time_ms, FR3.forward(self.joint)
        flange = SimpleNamespace(translation=np.array(pose[:3]), quaternion=np.array(to_quat(pose[3:])))
        return SimpleNamespace(
            q=np.array(self.joint),
            O_T_EE=flange,
            robot_mode=SimpleNamespace(name="Idle"),
            time=SimpleNamespace(to_msec=lambda: time_ms),
        )

    def motion(self, stiffness, damping):
        self.stiffness, self.damping = np.array(stiffness), np.array(damping)
        return SimpleNamespace(set_reference=lambda reference: setattr(self, "joint", reference.q))

    def move(self, motion, asynchronous):
        self.is_in_control = True

    def stop(self):
        self.is_in_control = False

    def join_motion(self, timeout):
        return True


def franky(hand=None, robot=None):
    others = ("Realtime", "IncompatibleVersion", "Network", "Protocol", "Control", "InvalidOperation")
    return SimpleNamespace(
        Gripper=lambda host: hand,
        Robot=robot and robot.connect,
        JointImpedanceTrackingMotion=robot and robot.motion,
        JointReference=SimpleNamespace,
        RealtimeConfig=SimpleNamespace(Enforce=0, Ignore=1),
        CommandException=CommandException,
        **{f"{name}Exception": OtherException for name in others},
    )
