"""A Franka FR3 or Panda. franky runs the 1 kHz impedance loop in C++, and we only move its reference."""

import contextlib
import math
import time
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal
from xml.etree import ElementTree

from msgspec import Meta

from recorder.device import (
    Arm,
    ArmOptions,
    ArmState,
    Context,
    DeviceError,
    Finding,
    Gripper,
    Kinematics,
    SetupError,
)
from recorder.model.bundled import FR3, PANDA
from recorder.model.chain import Chain
from recorder.model.measured import FRANKA_HAND, measured
from recorder.pose import compose, invert, rotated, to_rotvec
from recorder.pose.jacobians import at_tool, tool_motion

from .hand import FrankaHand
from .link import Link, explained, library

_MODELS: dict[str, Chain] = {"fr3": FR3, "panda": PANDA}
# How the names of the robots' own descriptions begin. Franka Robotics also calls the Panda "fer".
_DESCRIBED_AS = _MODELS | {"fer": PANDA}
# The stiffness of libfranka's own example of joint impedance, in Nm/rad. A joint lags by its damping over
# its stiffness, and unless all lag alike the tool twists off its path.
_STIFFNESS = (600.0, 600.0, 600.0, 600.0, 250.0, 150.0, 50.0)
_LAG_S = 0.08
_DAMPING = tuple(stiffness * _LAG_S for stiffness in _STIFFNESS)
# Our latch comes before the robot's reflex. This force at the Hand's fingertips, together with this torque,
# stays under each joint's default threshold in any posture, and those stay under the wrists' 12 Nm rating.
_LATCH_FORCE_SHARE, _LATCH_TORQUE_NM = 0.75, 4.0
_HAND_M = 0.1034  # from the flange to the Franka Hand's tool point
_GUIDED_RAD = 0.1  # an arm that is this far from its last target has been placed by hand
_START_S, _STOP_S = 2.0, 1.0
_STOPS = {
    "UserStopped": "user stop: release the stop button",
    "Guiding": "it is being guided by hand: let go of the buttons on its wrist",
    "Other": "it is not ready: unlock the joints in Desk, and choose execution mode",
}


_Torque = Annotated[float, Meta(gt=0, le=100)]
_Torques = Annotated[tuple[_Torque, ...], Meta(min_length=7, max_length=7)]


class FrankaOptions(ArmOptions, kw_only=True, frozen=True):
    host: Annotated[str, Meta(min_length=1)]
    model: Literal["fr3", "panda"] | None = None
    rate_hz: Annotated[int, Meta(ge=20, le=500)] = 200
    gripper: bool = True
    gripper_force_n: Annotated[float, Meta(ge=20, le=70)] = 40.0
    collision_torque_nm: _Torque | _Torques = (40.0, 40.0, 40.0, 30.0, 11.0, 11.0, 11.0)
    collision_force_n: Annotated[float, Meta(gt=0, le=200)] = 40.0
    realtime: bool = True


def _pose(affine: Any) -> tuple[float, ...]:
    return (*affine.translation.tolist(), *to_rotvec(affine.quaternion.tolist()))


def _identify(urdf: str | None, stated: str | None) -> Chain:
    """The robot's model, by its own description if the library can fetch one, and else by the rig's word."""
    name = ElementTree.fromstring(urdf).get("name", "").lower() if urdf else ""
    found = next((model for start, model in _DESCRIBED_AS.items() if name.startswith(start)), None)
    if found and stated and found is not _MODELS[stated]:
        text = f"The robot's model is {found.model}, but the rig says {_MODELS[stated].model}."
        raise SetupError(text, fix="Check its host, and then remove `model` from the rig file.")
    if model := found or _MODELS.get(stated or ""):
        return model
    raise SetupError(
        f"The robot calls itself {name}, whose limits we do not know."
        if name
        else "This build of franky cannot tell which model the robot is.",
        fix='If it is one of these, set model = "fr3" or model = "panda" in the rig file.',
    )


class FrankaArm(Arm):
    options_type = FrankaOptions
    options: FrankaOptions
    action_spaces = ("pose", "joint")
    sag_rad = 0.04  # with 3 kg at full stretch that Desk has not been told of

    def __init__(self, options: FrankaOptions, context: Context) -> None:
        super().__init__(options, context)
        self._hand = FrankaHand(options.host, options.gripper_force_n) if options.gripper else None
        self._link: Link | None = None
        self._model = _MODELS[options.model or "fr3"]  # `open` confirms it
        self.joint_limits_rad = self._model.joint_limits_rad
        self._motion: Any = None  # while engaged
        self._reference: Sequence[float] = ()
        self._to_flange: Sequence[float] = ()
        self._stop: str | None = None  # why our motion has ended
        self._stamp_ms: int | None = None

    def open(self) -> dict[str, Any]:
        options, self._franky = self.options, library()
        self._link = Link(
            options.host,
            1 / options.rate_hz,
            realtime_config=getattr(self._franky.RealtimeConfig, "Enforce" if options.realtime else "Ignore"),
        )
        robot = self._link.robot
        self._model = _identify(getattr(robot, "model_urdf", None), options.model)
        self.joint_limits_rad, self._reference = self._model.joint_limits_rad, ()
        with explained(options.host):
            robot.set_collision_behavior(options.collision_torque_nm, options.collision_force_n)
        return {
            "model": self._model.model,
            "host": options.host,
            "expected_lag_s": _LAG_S,
            "wrench_at": "the stiffness frame, estimated from the joints' torques",
        }

    def close(self) -> None:
        if self._link is not None:
            self.release()
            self._link.close()
            self._link = None

    def read(self) -> ArmState | None:
        assert self._link is not None
        state = self._link.state()
        if (stamp_ms := state.time.to_msec()) == self._stamp_ms:
            return None
        self._stamp_ms = stamp_ms
        joint, speeds, pose = state.q.tolist(), state.dq.tolist(), _pose(state.O_T_EE)
        velocity = tool_motion(at_tool(self._model.jacobian(joint), self._model.forward(joint), pose), speeds)
        # libfranka gives what the robot applies to its surroundings, and we store what the tool feels.
        wrench = rotated(compose(pose, _pose(state.EE_T_K))[3:], (-state.K_F_ext_hat_K).tolist())
        return ArmState(pose, velocity, joint, speeds, wrench, stamp_ms * 10**6, self._why_stopped(state))

    def _why_stopped(self, state: Any) -> str | None:
        assert self._link is not None
        if self._motion is not None and not self._stop and not self._link.robot.is_in_control:
            cause = self._join() or "with no reason given"
            self._stop = f"the robot ended our control ({cause}): remove the cause, then reset and enable"
        return _STOPS.get(state.robot_mode.name) or self._stop

    def _join(self) -> str | None:
        """Wait for our motion to end, and give the error that it ended with."""
        assert self._link is not None
        try:
            with explained(self.options.host):
                self._link.robot.join_motion(_STOP_S)
        except DeviceError as error:
            return str(error.__cause__).splitlines()[0]
        return None

    def engage(self) -> None:
        """It clears a reflex, since `reset` and `enable` are the operator's word. That moves nothing."""
        assert self._link is not None
        self.release()
        link = self._link
        with explained(self.options.host):
            if link.robot.state.robot_mode.name == "Reflex":
                link.robot.recover_from_errors()
            state = link.robot.state
        joint = state.q.tolist()
        if not self._reference or math.dist(joint, self._reference) > _GUIDED_RAD:
            self._model = self._model.with_posture(joint)
        self._reference = joint
        self._to_flange = compose(invert(_pose(state.O_T_EE)), self._model.forward(self._reference))
        # With no reference yet, the motion holds the joints that it starts at.
        self._motion = self._franky.JointImpedanceTrackingMotion(stiffness=_STIFFNESS, damping=_DAMPING)
        link.start(self._motion)
        deadline_s = time.monotonic() + _START_S
        # Wait until its loop is surely running.
        while link.robot.state.time.to_msec() <= state.time.to_msec() + 50:
            if not link.robot.is_in_control or time.monotonic() > deadline_s:
                raise DeviceError(
                    f"The robot did not take control ({self._join()}).", fix="See Desk for the cause."
                )
            time.sleep(0.005)

    def servo(self, pose: Sequence[float]) -> None:
        if (joint := self._model.inverse(compose(pose, self._to_flange), self._reference)) is None:
            self._stop = "its joints cannot reach the target: guide it away from its singularity"
        else:
            self.servo_joint(joint)

    def servo_joint(self, joint: Sequence[float]) -> None:
        if self._motion is None:
            raise DeviceError("The arm was sent a target while not enabled.")
        if len(joint) != len(self._model.joint_names) or not all(map(math.isfinite, joint)):
            raise DeviceError(f"Refused the target {list(joint)}: it must be seven finite numbers.")
        # No velocity goes with it, so a reference that we never renew is simply held.
        self._motion.set_reference(self._franky.JointReference(q=joint))
        self._reference = joint

    def release(self) -> None:
        """The robot's own stop brakes and then holds. franky's gentler one would let a loaded arm sink."""
        motion, self._motion, self._stop = self._motion, None, None
        if motion is not None and self._link is not None:
            with contextlib.suppress(DeviceError), explained(self.options.host):  # `read` reports a lost link
                if self._link.robot.is_in_control:
                    self._link.robot.stop()
            self._join()

    def kinematic_model(self) -> Kinematics:
        # A hand that Desk has as the tool is there, whether or not the rig drives it.
        has_hand = self._hand or abs(math.hypot(*self._to_flange[:3]) - _HAND_M) < 0.001
        return self._model.carrying(measured()[FRANKA_HAND]) if has_hand else self._model

    def safety_defaults(self) -> Mapping[str, Any]:
        force_n = min(self.options.collision_force_n * _LATCH_FORCE_SHARE, 100.0)
        return {"max_force_n": force_n, "max_torque_nm": _LATCH_TORQUE_NM}

    def controller_settings(self) -> dict[str, Any]:
        assert self._link is not None
        state = self._link.state()
        tool = [round(value, 4) + 0.0 for value in _pose(state.F_T_EE)]  # adding zero turns -0.0 into 0.0
        return {"model": self._model.model, "tool": tool, "payload_kg": round(state.m_total, 3)}

    def live_findings(self) -> list[Finding]:
        assert self._link is not None
        state, found = self._link.state(), []
        if state.robot_mode.name == "Reflex":
            found.append(
                Finding("reflex", "warn", "a reflex has stopped it", "Free it; `enable` clears that.")
            )
        if state.robot_mode.name == "Move" and 0 < state.control_command_success_rate < 0.95:
            text, fix = "the robot is missing commands", "Use a real-time kernel and a direct cable."
            found.append(Finding("commands", "warn", text, fix))
        return found

    def gripper(self) -> Gripper | None:
        return self._hand
