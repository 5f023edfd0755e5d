"""What an arm's two gates share: its force limits, its box, its links, and that it moves as a whole."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from recorder.model.kinematics import Kinematics
from recorder.model.robot import Robot
from recorder.motion.gates.gate import Gate, GoalForm, Measured
from recorder.motion.gates.stance import Stance, with_tool
from recorder.motion.shaping import stepped
from recorder.schema.limits import Limits

if TYPE_CHECKING:  # only an arm's own process loads MuJoCo
    from recorder.motion.gates.clearance import Clearance

RATING_SHARE = 0.9  # of the speed that an arm's own controller allows a joint
_LAG_S = 0.25  # a lead that the arm would close in this time is ordinary lag
_REHEARSED_OUTSIDE_M = 0.002  # a recorded path that slid along a wall may lie this far beyond it
_IF_FREE = "; if the tool touches nothing, run `recorder zero`"


def excess_lead(lead: float, measured_speed: float, slack: float) -> float:
    """The part of a lead that the arm is not closing, or 0 if that is too small to matter."""
    excess = lead - slack - measured_speed * _LAG_S
    return excess if excess > slack / 4 else 0.0


class ArmGate(Gate):
    """A place is a pose in a PoseGate and the joints' angles in a JointGate, and a velocity is its change."""

    noun = "arm"
    limits: Limits

    def __init__(self, limits: Limits, period_s: float, *, sag_rad: float) -> None:
        super().__init__(limits, period_s)
        self.kinematics: Kinematics | None = None
        # An arm that sags under its load would sink for ever if its target gave way to that.
        self._sag_rad = sag_rad
        self.clearance: Clearance | None = None  # None for an arm that has no description
        self._robot: Robot | None = None
        self._shapes: Robot | None = None

    def use_robot(self, robot: Robot | None) -> None:
        self._robot, self._shapes = robot, None

    def shapes(self, arm: Measured) -> Robot | None:
        """The arm's description, with the tool that it was first seen to have."""
        if self._robot and not self._shapes:
            self._shapes = with_tool(self._robot, arm.joint, arm.pose)
        return self._shapes

    def stance(self, now_ns: int, arm: Measured) -> Stance:
        if self.clearance and self.state == "enabled":
            return self.clearance.stance(now_ns, arm, self._accel_m_s2)
        # One that was stopped at speed slides on, and one that is guided by hand may go on too.
        return Stance(arm.joint, arm.joint, stepped(arm.joint, arm.joint_vel, _LAG_S), arm.joint_vel, 0.0)

    @property
    def near(self) -> str | None:
        return self.clearance.near if self.clearance and self.state == "enabled" else None

    def step(self, now_ns: int, velocity: Sequence[float]) -> Sequence[float] | None:
        target = super().step(now_ns, velocity)
        if target is not None and self.clearance and self.measured:
            self.clearance.review(now_ns, self.measured.joint)
        return target

    def _start(self, arm: Measured) -> str | None:
        if self.clearance and (shapes := self.shapes(arm)):
            self.clearance.start(shapes, arm.joint)
        return None

    def _clear_share(
        self,
        arm: Measured,
        target: Sequence[float],
        velocity: Sequence[float],
        stop_s: float,
        joints_after: Callable[[float], Sequence[float] | None] | None = None,
    ) -> float:
        """The share of a velocity of the joints from which every link could still stop short."""
        if not self.clearance or not any(velocity):
            return 1.0
        share = self.clearance.share(self._step_ns, arm.joint, target, velocity, stop_s, joints_after)
        if share < 1:
            self._note("collision")
        return share

    def _rehearse_from(self, joint: Sequence[float]) -> None:
        self.rehearsed_joint = joint
        if self.clearance:
            self.clearance.begin_rehearsal(joint)

    def rehearse_links(self, others: Mapping[str, Sequence[float]]) -> str | None:
        words = self.clearance.rehearse(self.rehearsed_joint, others) if self.clearance else None
        return words and f"in rehearsal, {words}"

    def _strain(self, arm: Measured) -> str | None:
        limits = self.limits
        if (force_n := math.hypot(*arm.wrench[:3])) > limits.max_force_n:
            return f"force of {force_n:.0f} N is over max_force_n ({limits.max_force_n:g}){_IF_FREE}"
        if (torque_nm := math.hypot(*arm.wrench[3:])) > limits.max_torque_nm:
            return f"torque of {torque_nm:.1f} Nm is over max_torque_nm ({limits.max_torque_nm:g}){_IF_FREE}"
        return None

    @property
    def joint_names(self) -> Sequence[str]:
        return self.kinematics.joint_names if self.kinematics else ()

    def steered_by(self, form: GoalForm) -> frozenset[str]:
        return frozenset({self.noun})

    def towards_joints(self, joint: Sequence[float], arm: Measured) -> Sequence[float]:
        place = self.place_at(joint, arm)
        return self.follow(place, place, 1.0, place, stops=True)

    def _leaves_box(self, before: Sequence[float], position: Sequence[float]) -> str | None:
        """For a rehearsal. An arm that stands outside the box may come in."""
        leaves = self.limits.outside_m(position) > max(_REHEARSED_OUTSIDE_M, self.limits.outside_m(before))
        return "it is outside the workspace box" if leaves else None

    @property
    @abstractmethod
    def _accel_m_s2(self) -> float:
        """About the most with which any link may gather speed."""

    @abstractmethod
    def use_geometry(self, kinematics: Kinematics, joint_limits_rad: Sequence[tuple[float, float]]) -> None:
        """Take the arm's geometry, which its driver may learn only as it engages."""

    @abstractmethod
    def place_at(self, joint: Sequence[float], arm: Measured) -> Sequence[float]:
        """The place of the arm at these joints."""

    @abstractmethod
    def tool_pose(self, arm: Measured) -> Sequence[float]:
        """The pose that the tool comes to rest at under the present target."""

    @abstractmethod
    def towards_pose(self, pose: Sequence[float], arm: Measured) -> Sequence[float]:
        """The velocity that takes the tool to a pose as fast as it can, with no overshoot."""
