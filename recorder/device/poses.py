"""The tool's poses for an arm whose driver only reads and commands joints."""

import math
from collections.abc import Sequence
from dataclasses import replace

from recorder.device.driver import Arm, ArmState, SetupError
from recorder.model.chain import Chain, chain_of
from recorder.model.kinematics import Kinematics
from recorder.motion.shaping import peak, peaked, stepped
from recorder.pose import compose, invert
from recorder.pose.jacobians import tool_motion
from recorder.schema.actions import pose_distance

_POSE_JOINTS = 6
_JUMP_RAD = 0.3  # the gate lets no target lead a joint this far, so it would be another branch
# A calibration is far smaller than these. A driver may also read its pose and its joints this long apart.
_MISFIT_M, _MISFIT_RAD, _APART_S = 0.02, 0.1, 0.05


def action_spaces(arm: Arm) -> tuple[str, ...]:
    """Those of its driver, and poses too if it has the joints for them."""
    own = tuple(arm.action_spaces)
    is_solvable = "joint" in own and len(arm.joint_limits_rad) >= _POSE_JOINTS and arm.kinematic_model()
    return (*own, "pose") if is_solvable and "pose" not in own else own


class ToolPoses:
    """Adds the pose to a state that has none, and turns a pose target into joints."""

    def __init__(self, arm: Arm, max_joint_speed_rad_s: float) -> None:
        self._arm, self._described = arm, arm.context.robot and chain_of(arm.context.robot)
        self._state = ArmState()
        self._sent: Sequence[float] = ()
        self._to_flange: Sequence[float] = ()
        self._most_step_rad = max_joint_speed_rad_s / arm.options.rate_hz
        self.kinematics: Kinematics | None = arm.kinematic_model()

    def begin(self, *, solves: bool) -> None:
        """After `engage`, at which a driver may learn its kinematics. A free elbow is kept where it is."""
        kinematics, self._sent = self._arm.kinematic_model(), ()
        if solves and isinstance(kinematics, Chain):
            kinematics = kinematics.with_posture(self._state.joint)
        self.kinematics = kinematics

    def complete(self, state: ArmState) -> ArmState:
        if self._described and len(state.joint) != len(names := self._described.joint_names):
            raise SetupError(
                f"its driver sent {len(state.joint)} joints, and its urdf has {len(names)} on the way to "
                f"tool_link: {', '.join(names)}.",
                fix="Send those, in that order, or correct tool_link.",
            )
        if state.pose is None or not len(state.pose):
            state = self._with_pose(state)
        elif self._described and not state.stop and (misfit := self._misfit(self._described, state)):
            state = replace(state, stop=misfit)
        self._state = state
        return state

    def _with_pose(self, state: ArmState) -> ArmState:
        kinematics, joint = self.kinematics, state.joint
        if kinematics is None and self._arm.only_listens:
            return state
        if kinematics is None:
            raise SetupError("its driver sent no pose.", fix="Give the arm a `urdf` and a `tool_link`.")
        is_whole = len(joint) == len(state.joint_vel) == len(kinematics.joint_names)
        if not (is_whole and math.isfinite(sum(joint))):  # others name what is wrong with it
            return replace(state, pose=(math.nan,) * 6, pose_vel=(math.nan,) * 6)
        joint = tuple(map(float, joint))
        pose_vel = tool_motion(kinematics.jacobian(joint), tuple(map(float, state.joint_vel)))
        return replace(state, pose=kinematics.forward(joint), pose_vel=pose_vel)

    def _misfit(self, described: Chain, state: ArmState) -> str | None:
        """With a wrong base or tool, the links would be guarded where they are not."""
        if len(state.pose) != 6 or not math.isfinite(sum(state.joint) + sum(state.pose)):
            return None
        metres, radians = pose_distance(described.forward(state.joint), state.pose)
        slack = math.hypot(*state.pose_vel) * _APART_S
        if metres <= _MISFIT_M + slack and radians <= _MISFIT_RAD + slack:
            return None
        return (
            f"its driver's pose is {metres:.2f} m and {math.degrees(radians):.0f}° from where its urdf has "
            f"`{described.robot.tool_link}`; set tool_link and base_link to the controller's own frames"
        )

    def servo(self, pose: Sequence[float]) -> None:
        """Near a singularity the gate's prediction may differ from this, so the speed is limited here too.

        With no solution the arm waits, and the gate takes back the target's lead.
        """
        kinematics, state = self.kinematics, self._state
        assert kinematics is not None  # the rig was refused otherwise
        if not self._sent:
            # The first target is the measured pose, and must not drop an arm that has sagged to there.
            self._sent = tuple(map(float, state.holding or state.joint))
            self._to_flange = compose(invert(state.pose), kinematics.forward(self._sent))
        joint = kinematics.inverse(compose(pose, self._to_flange), self._sent)
        if joint and peak(way := stepped(joint, self._sent, -1.0)) < _JUMP_RAD:
            self._sent = tuple(stepped(self._sent, peaked(way, self._most_step_rad), 1.0))
        self._arm.servo_joint(self._sent)
