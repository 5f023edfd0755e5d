"""An arm or an actuator as the servo loop sees it: states on the way in, and targets on the way out."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from recorder.device.driver import (
    Actuator,
    ActuatorState,
    Arm,
    ArmState,
    MovingDriver,
    gripper_of,
    joint_limits_of,
    robot_of,
)
from recorder.device.poses import ToolPoses
from recorder.device.process.force_sensor import ForceSensor
from recorder.device.process.gripper_thread import GripperThread
from recorder.device.process.values import part_values, state_sizes, state_values
from recorder.device.settings import ActuatorSettings, ArmSettings, Launch, action_space, actuator_space
from recorder.motion.gates.actuator import ActuatorGate
from recorder.motion.gates.arm import ArmGate
from recorder.motion.gates.clearance import Clearance
from recorder.motion.gates.gate import Gate, Measured
from recorder.motion.gates.joint import JointGate
from recorder.motion.gates.pose import PoseGate, headroom
from recorder.schema.action_space import ActionSpace
from recorder.schema.world import ORIGIN


class Body(ABC):
    """A driver, and the gate that guards it."""

    driver: MovingDriver
    gate: Gate
    space: ActionSpace
    gripper: GripperThread | None = None
    force: ForceSensor | None = None

    @abstractmethod
    def measure(self, state: Any, capture_ns: int) -> dict[str, Any]:
        """Show a state to the gate, and return its arrays."""

    @abstractmethod
    def servo(self, place: Sequence[float], gripper: float) -> None:
        """Pass on what the gate has let through."""

    @abstractmethod
    def rest_gripper(self) -> float:
        """Ask nothing more of the gripper, and say where it is."""

    @abstractmethod
    def home(self) -> Sequence[float] | str:
        """Its place, or why there is none."""

    def engage(self) -> None:
        self.driver.engage()

    def release(self) -> None:
        self.driver.release()


class ArmBody(Body):
    """Its gripper has a thread of its own, and its wrench is zeroed and filtered."""

    driver: Arm
    gate: ArmGate
    _servo: Callable[[Sequence[float]], None]

    def __init__(self, arm: Arm, launch: Launch, clock_ns: Callable[[], int]) -> None:
        settings = msgspec.convert(launch.settings, ArmSettings)
        self.driver, self.space = arm, action_space(arm, settings.action)
        self._poses = ToolPoses(arm, settings.safety.max_joint_speed_rad_s)
        limits, period_s, kinematics = settings.safety, 1 / arm.options.rate_hz, self._poses.kinematics
        if settings.action == "joint":
            assert kinematics is not None  # the rig was refused otherwise
            self.gate = JointGate(limits, period_s, kinematics, joint_limits_of(arm), sag_rad=arm.sag_rad)
            self._servo, self._home_key = arm.servo_joint, "home_joint_rad"
        else:
            self.gate = PoseGate(limits, period_s, sag_rad=arm.sag_rad)
            self._servo = arm.servo if "pose" in arm.action_spaces else self._poses.servo
            self._home_key = "home_pose"
        self._use_geometry()
        if robot_of(arm):
            world = settings.base_pose or ORIGIN, launch.obstacles, launch.other_bases
            self.gate.clearance = Clearance(limits, period_s, *world)
        self.gripper = GripperThread(gripper, clock_ns) if (gripper := gripper_of(arm)) else None
        self.force = ForceSensor(arm, launch.wrench_offset) if arm.has_wrench else None
        self._sizes, self._extras = state_sizes(arm), {extra.name: extra for extra in arm.extras()}
        self._gripper_rest = 0.0
        self._first_place: Sequence[float] = ()  # a simulated arm's home, unless the rig gives one

    def _use_geometry(self) -> None:
        self.gate.use_robot(robot_of(self.driver))
        if kinematics := self._poses.kinematics:
            self.gate.use_geometry(kinematics, joint_limits_of(self.driver))

    def engage(self) -> None:
        self.driver.engage()
        self._poses.begin(solves=self._servo == self._poses.servo)
        self._use_geometry()

    def measure(self, state: ArmState, capture_ns: int) -> dict[str, Any]:
        state = self._poses.complete(state)
        values = state_values(state, self._sizes, self._extras)
        gate, arm, pose, joint = self.gate, self.driver, values["eef_pose"], values["joint"]
        measured = Measured(
            capture_ns, pose, values.get("eef_pose_vel", state.pose_vel), (), state.stop, 1.0, joint
        )
        measured.joint_vel, measured.holding = values.get("joint_vel", state.joint_vel), state.holding
        if self.force:
            values["wrench"] = self.force.read(state, values["wrench"])
            measured.wrench = self.force.filter.add(values["wrench"], capture_ns)
        if gate.kinematics is None:
            ranges, margin_rad = gate.limits.joint_ranges(arm.joint_limits_rad), gate.limits.joint_margin_rad
            measured.headroom = headroom(joint, ranges, margin_rad, arm.singularity_margin(joint))
        gate.observe(measured)
        if arm.simulated and not (self._first_place or gate.limits.home_pose):
            self._first_place = tuple(gate.place_of(measured))
        return values

    def servo(self, place: Sequence[float], gripper: float) -> None:
        self._servo(place)
        if self.gripper and (self.gripper.goal is not None or gripper != self._gripper_rest):
            self.gripper.goal = gripper

    def rest_gripper(self) -> float:
        if self.gripper:
            self.gripper.goal, self._gripper_rest = None, self.gripper.position
        return self._gripper_rest

    def home(self) -> Sequence[float] | str:
        gate = self.gate
        if home := gate.measured and (gate.home(gate.measured) or self._first_place):
            return home
        if gate.limits.home_pose:
            return "its joints cannot reach home_pose from here; set home_joint_rad"
        return (
            f"it has no home; set devices.{self.driver.context.name}.safety.{self._home_key} in the rig file"
        )


class ActuatorBody(Body):
    """Its driver takes and gives each part by name."""

    driver: Actuator
    gate: ActuatorGate

    def __init__(self, actuator: Actuator, settings: ActuatorSettings) -> None:
        self.driver, self.space = actuator, actuator_space(actuator)
        limits = {part.name: part.limits_from(settings.safety) for part in self.space.parts}
        self.gate = ActuatorGate(settings.timeouts, 1 / actuator.options.rate_hz, self.space, limits)
        self._extras = {extra.name: extra for extra in actuator.extras()}
        self._gripper_at = 0.0
        self._sent: Sequence[float] = ()

    def measure(self, state: ActuatorState, capture_ns: int) -> dict[str, Any]:
        values = part_values(state, self.space, self._extras)
        row = [value for part in self.space.parts for value in values[part.name]]
        fault = next(filter(None, (part.fault(row[at]) for part, at in self.space)), None)
        stop = state.stop or (fault and f"its state cannot be right, as {fault}; correct its driver")
        self.gate.observe(Measured(capture_ns, stop=stop, joint=self.gate.joints_in(row), parts=row))
        if self.gate.has_gripper and not fault:
            self._gripper_at = min(max(row[-1], 0.0), 1.0)
        return values

    def servo(self, place: Sequence[float], gripper: float) -> None:
        self._send([*place, gripper] if self.gate.has_gripper else place)

    def _send(self, row: Sequence[float]) -> None:
        self._sent = row
        self.driver.servo({part.name: tuple(row[at]) for part, at in self.space})

    def rest_gripper(self) -> float:
        return self._gripper_at

    def release(self) -> None:
        """A base that kept its last velocity would drive off, so stopping it is not left to the driver."""
        if any(self._sent[at] for at in self.space.rate_columns if self._sent):
            with contextlib.suppress(Exception):  # `release` must still be tried
                self._send(self.space.held(self._sent))
        self._sent = ()
        self.driver.release()

    def home(self) -> Sequence[float] | str:
        if home := self.gate.measured and self.gate.home(self.gate.measured):
            return home
        if not self.gate.joint_names:
            return "it has no joints, and so no home"
        return f"it has no home; set devices.{self.driver.context.name}.safety.home_joint_rad in the rig file"


def body_of(driver: MovingDriver, launch: Launch, clock_ns: Callable[[], int]) -> Body:
    if isinstance(driver, Arm):
        return ArmBody(driver, launch, clock_ns)
    assert isinstance(driver, Actuator)
    return ActuatorBody(driver, msgspec.convert(launch.settings, ActuatorSettings))
