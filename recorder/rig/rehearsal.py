"""Whether a rig's arms could follow a handheld take from their homes, by their own gates. No I/O."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from recorder.model.chain import Chain
from recorder.model.robot import Robot
from recorder.motion.gates.clearance import Clearance
from recorder.motion.gates.gate import Measured
from recorder.motion.gates.pose import PoseGate
from recorder.motion.gates.stance import Stance, with_tool
from recorder.motion.shaping import peak, peaked, stepped
from recorder.pose import compose, interpolate_pose, invert
from recorder.rig.file import Device, Rig
from recorder.rig.text import RigError
from recorder.schema.actions import pose_distance
from recorder.schema.episodes.handheld import MOST_TILT_RAD, tilt_rad, up_of
from recorder.schema.world import ORIGIN

Place = Sequence[float]
_BEHIND_M, _BEHIND_RAD = 0.02, 0.1  # an arm that trails by more than this cuts the take's corners
_HOMING_STEPS = 100


class ArmAtRest(NamedTuple):
    """An arm, and where it was found. That tells its tool, and which way its elbow is bent."""

    device: Device
    joint: Place
    pose: Place
    kinematics: Chain | None
    robot: Robot | None


class _Follower:
    """One arm. It keeps to the path for its limits of place, and trails it for those of speed."""

    def __init__(self, rig: Rig, arm: ArmAtRest) -> None:
        device, self._kinematics = arm.device, arm.kinematics
        self._limits = limits = device.settings.safety
        self._speeds = limits.max_speed_m_s, limits.max_turn_rad_s
        if device.settings.action == "joint":
            self._speeds = limits.tool_speeds(by_hand=False)
        self.gate = gate = PoseGate(limits, period_s := 1 / device.options.rate_hz)
        if arm.kinematics:
            gate.use_geometry(arm.kinematics, device.description.joint_limits_rad)
        self.home_joint, self.home = _home_of(arm)
        self.shapes = arm.robot and with_tool(arm.robot, arm.joint, arm.pose)
        base, others = device.settings.base_pose, (each for each in rig.of_kind("arm") if each is not device)
        self.up = up_of(compose(base or ORIGIN, self.home))
        self.bases = {o.name: o.settings.base_pose for o in others if base and o.settings.base_pose}
        if self.shapes:
            gate.clearance = Clearance(limits, period_s, base or ORIGIN, rig.obstacles, self.bases)

    def begin(self) -> None:
        self.gate.target = self._pose = self.home
        self._joint = self.home_joint
        self.gate.begin_rehearsal(Measured(0, self.home, joint=self.home_joint))

    def step(self, from_start: Place, span_s: float) -> str | None:
        pose, (m_s, rad_s) = compose(self.home, from_start), self._speeds
        if fault := self.gate.rehearse(pose):
            return fault
        metres, radians = pose_distance(self._pose, pose)
        share = span_s / max(metres / m_s, radians / rad_s, span_s)
        self._pose = interpolate_pose(self._pose, pose, share)
        if metres * (1 - share) > _BEHIND_M:
            return f"the take is faster than its {m_s:g} m/s, and leaves it {_BEHIND_M:g} m behind"
        if radians * (1 - share) > _BEHIND_RAD:
            return f"the take turns faster than its {rad_s:g} rad/s, and leaves it {_BEHIND_RAD:g} rad behind"
        most_rad_s, joint = self._limits.max_joint_speed_rad_s, self.gate.rehearsed_joint
        self._joint = stepped(
            self._joint, peaked(stepped(joint, self._joint, -1.0), most_rad_s * span_s), 1.0
        )
        if peak(stepped(joint, self._joint, -1.0)) > _BEHIND_RAD:
            return f"a joint would have to turn faster than its {most_rad_s:g} rad/s"
        return None


def _home_of(arm: ArmAtRest) -> tuple[Place, Place]:
    """The joints and the pose at its home. An arm that has none begins where it stands."""
    limits, model, joint = arm.device.settings.safety, arm.kinematics, arm.joint
    if not model:
        return joint, limits.home_pose or arm.pose
    tool = compose(invert(model.forward(joint)), arm.pose)
    if limits.home_joint_rad and (arm.device.settings.action == "joint" or not limits.home_pose):
        return limits.home_joint_rad, compose(model.forward(limits.home_joint_rad), tool)
    for step in range(1, _HOMING_STEPS + 1) if limits.home_pose else ():
        on_the_way = interpolate_pose(arm.pose, limits.home_pose or (), step / _HOMING_STEPS)
        if not (solved := model.inverse(compose(on_the_way, invert(tool)), joint)):
            raise RigError(f"{arm.device.name} cannot reach its home_pose from where it is. Move it nearer.")
        joint = solved
    return joint, limits.home_pose or arm.pose


class Rehearsal:
    """The arms of one rig, which try take after take."""

    def __init__(self, rig: Rig, arms: Mapping[str, ArmAtRest]) -> None:
        self._arms = {name: _Follower(rig, arm) for name, arm in arms.items()}
        for arm in self._arms.values():
            if arm.gate.clearance and arm.shapes:
                for name in arm.bases:
                    joint = self._arms[name].home_joint
                    stance = Stance(joint, joint, joint, [0.0] * len(joint), 0.0)
                    arm.gate.clearance.hear(name, self._arms[name].shapes, stance, 0, 0)
                arm.gate.clearance.start(arm.shapes, arm.home_joint)

    def fault(self, paths: Mapping[str, Sequence[Place]], starts: Mapping[str, Place], rate_hz: float) -> str:
        """The first thing that would stop an arm, or "". By arm: its poses, and where its gripper began."""
        for name, arm in self._arms.items():
            if name in starts and (tilt := tilt_rad(up_of(starts[name]), arm.up)) > MOST_TILT_RAD:
                return (
                    f"{name} could not follow: the take begins {math.degrees(tilt):.0f}° tilted from its home"
                )
            arm.begin()
        for step, poses in enumerate(zip(*(paths[name] for name in self._arms), strict=True)):
            pairs = zip(self._arms.items(), poses, strict=True)
            faults = {name: arm.step(pose, 1 / rate_hz) for (name, arm), pose in pairs}
            joints = {name: arm.gate.rehearsed_joint for name, arm in self._arms.items()}
            for name, arm in self._arms.items():
                if fault := faults[name] or arm.gate.rehearse_links(joints):
                    return f"{name} could not follow from step {step} ({step / rate_hz:.1f} s): {fault}"
        return ""
