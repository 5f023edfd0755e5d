"""A Franka FR3. franky runs the 1 kHz impedance loop in C++, and we only move its reference."""

import contextlib
import math
import time
from collections.abc import Sequence
from typing import Annotated, Any

from msgspec import Meta

from recorder.device import Arm, ArmOptions, ArmState, Context, DeviceError, Finding, Gripper, Kinematics
from recorder.pose import compose, invert, rotated, to_rotvec
from recorder.pose.jacobians import at_tool, tool_motion
from recorder.pose.models import FR3

from .hand import FrankaHand
from .link import Link, explained, library

# The gains of libfranka's own example of joint impedance, in Nm/rad and Nm s/rad.
_STIFFNESS = (600.0, 600.0, 600.0, 600.0, 250.0, 150.0, 50.0)
_DAMPING = (50.0, 50.0, 50.0, 50.0, 30.0, 25.0, 15.0)
_START_S, _STOP_S = 2.0, 1.0
_STOPS = {
    "UserStopped": "user stop: release the stop button",
    "Guiding": "it is being guided by hand: let go of the buttons on its wrist",
    "Other": "it is not ready: unlock the joints in Desk, and choose execution mode",
}


class FrankaOptions(ArmOptions, kw_only=True, frozen=True):
    host: Annotated[str, Meta(min_length=1)]
    rate_hz: Annotated[int, Meta(ge=20, le=500)] = 200
    gripper: bool = True
    gripper_force_n: Annotated[float, Meta(ge=20, le=70)] = 40.0
    collision_torque_nm: Annotated[float, Meta(gt=0, le=100)] = 20.0
    collision_force_n: Annotated[float, Meta(gt=0, le=200)] = 30.0
    realtime: bool = True


def _pose(affine: Any) -> tuple[float, ...]:
    return (*affine.translation.tolist(), *to_rotvec(affine.quaternion.tolist()))


class FrankaArm(Arm):
    options_type = FrankaOptions
    options: FrankaOptions
    joint_limits_rad, action_spaces = FR3.joint_limits_rad, ("pose", "joint")
    sag_rad = 0.04  # with 3 kg at full stretch that Desk has not been told of

    def __init__(self, options: FrankaOptions, context: Context) -> None:
        super().__init__(options, context)
        self._hand = FrankaHand(options.host, options.gripper_force_n) if options.gripper else None
        self._link: Link | None = None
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
            default_torque_threshold=options.collision_torque_nm,
            default_force_threshold=options.collision_force_n,
            realtime_config=getattr(self._franky.RealtimeConfig, "Enforce" if options.realtime else "Ignore"),
        )
        return {
            "model": FR3.model,
            "host": options.host,
            "expected_lag_s": _DAMPING[0] / _STIFFNESS[0],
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
        velocity = tool_motion(at_tool(FR3.jacobian(joint), FR3.forward(joint), pose), speeds)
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
        self._reference = state.q.tolist()
        self._to_flange = compose(invert(_pose(state.O_T_EE)), FR3.forward(self._reference))
        # With no reference yet, the motion holds the joints that it starts at.
        self._motion = self._franky.JointImpedanceTrackingMotion(stiffness=_STIFFNESS, damping=_DAMPING)
        link.start(self._motion)
        deadline_s = time.monotonic() + _START_S
        while (
            link.robot.state.time.to_msec() <= state.time.to_msec() + 50
        ):  # until its loop is surely running
            if not link.robot.is_in_control or time.monotonic() > deadline_s:
                raise DeviceError(
                    f"The robot did not take control ({self._join()}).", fix="See Desk for the cause."
                )
            time.sleep(0.005)

    def servo(self, pose: Sequence[float]) -> None:
        if (joint := FR3.inverse(compose(pose, self._to_flange), self._reference)) is None:
            self._stop = "its joints cannot reach the target: guide it away from its singularity"
        else:
            self.servo_joint(joint)

    def servo_joint(self, joint: Sequence[float]) -> None:
        if self._motion is None:
            raise DeviceError("The arm was sent a target while not enabled.")
        if len(joint) != len(FR3.joint_names) or not all(map(math.isfinite, joint)):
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
        return FR3

    def controller_settings(self) -> dict[str, Any]:
        assert self._link is not None
        state = self._link.state()
        tool = [round(value, 4) + 0.0 for value in _pose(state.F_T_EE)]  # adding zero turns -0.0 into 0.0
        return {"model": FR3.model, "tool": tool, "payload_kg": round(state.m_total, 3)}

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
