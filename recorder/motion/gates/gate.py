"""The motion gate: the last step before the driver, for every source of motion.

This is what every gate shares: the states, the latches, and the questions that a pilot may ask.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from recorder.schema.limits import Timeouts
from recorder.schema.parts import AnyPart, Ranges

GoalForm = Literal["twist", "joints", "pose"]  # what an input can ask for
GAIN_PER_S = 40.0  # of the correction towards where the target should be
BRAKE_SHARE = 0.7  # of the acceleration limit, with which an arrival is planned


@dataclass(slots=True)
class Measured:
    """A device's state. What it does not have is empty."""

    capture_ns: int
    pose: Sequence[float] = ()
    pose_vel: Sequence[float] = ()
    wrench: Sequence[float] = ()
    stop: str | None = None
    headroom: float = 1.0  # with no kinematics: 0 at a joint limit or singularity, 1 when clear of both
    joint: Sequence[float] = ()
    joint_vel: Sequence[float] = ()
    holding: Sequence[float] = ()  # the joint target that the arm still holds from before, if any
    parts: Sequence[float] = ()  # an actuator's, side by side


class Gate(ABC):
    """Turns a wanted velocity into a device's target. When `step` gives None the device must be stopped.

    A place is a target less any gripper.
    """

    noun: str  # for the device, in messages
    still: Sequence[float]  # the velocity that asks for nothing
    ranges: Ranges  # of each column of a place, but for those of a rotation

    def __init__(self, limits: Timeouts, period_s: float) -> None:
        self.limits = limits
        self.state = "disabled"
        self.reason = "not enabled yet"
        self.measured: Measured | None = None
        self.daemon_ns: int | None = None  # when the daemon last showed life
        self.was_enabled = False
        self.target: Sequence[float] = ()  # empty until the first enable
        self.clamps: list[str] = []  # the limits that changed the last step
        self.has_gripper = False
        self.rehearsed_joint: Sequence[float] = ()  # an arm's, at the place that was last rehearsed
        self.by_hand = False  # whether a person steers, who may go faster than a program
        self._max_dt_s = 2 * period_s  # a late tick loses time instead of jumping
        self._step_ns = 0

    def observe(self, measured: Measured) -> None:
        if self.measured is None or measured.capture_ns >= self.measured.capture_ns:
            self.measured = measured

    def hazard(self, now_ns: int) -> str | None:
        """Why the device must not move now, if there is a reason."""
        arm, limits = self.measured, self.limits
        if arm is None or not abs(now_ns - arm.capture_ns) <= limits.state_timeout_s * 1e9:
            return f"the {self.noun}'s state is stale"
        if arm.stop:
            return arm.stop
        arrays = arm.pose, arm.pose_vel, arm.wrench, arm.joint, arm.joint_vel, arm.holding, arm.parts
        if not math.isfinite(sum(map(sum, arrays)) + arm.headroom):
            return f"the {self.noun} reports a non-finite state"
        if strain := self._strain(arm):
            return strain
        if self.daemon_ns is None or now_ns - self.daemon_ns > limits.daemon_timeout_s * 1e9:
            return "the daemon is silent"
        return None

    def _strain(self, arm: Measured) -> str | None:
        return None

    def refusal(self, now_ns: int) -> str | None:
        """Why `enable` would be refused."""
        if self.state == "latched":
            return f"latched ({self.reason}); run `recorder reset` first"
        return self.hazard(now_ns)

    def enable(self, now_ns: int) -> str | None:
        refusal = self.refusal(now_ns)
        if refusal is None and self.state == "disabled" and self.measured:
            if refusal := self._start(self.measured):
                return refusal
            self._become("enabled", "")
            self.was_enabled = True
            self.target, self._step_ns = tuple(self.place_of(self.measured)), now_ns
        return refusal

    def disable(self) -> None:
        if self.state == "enabled":
            self._become("disabled", "disabled by the operator")

    def latch(self, reason: str) -> None:
        if self.state == "enabled":
            self._become("latched", reason)

    def reset(self) -> None:
        if self.state == "latched":
            self._become("disabled", "reset")

    def _become(self, state: str, reason: str) -> None:
        self.state, self.reason = state, reason
        self._halt()

    def step(self, now_ns: int, velocity: Sequence[float]) -> Sequence[float] | None:
        """Advance the target at this velocity, as far as the limits allow."""
        self.clamps = []
        if len(velocity) != len(self.still) or not math.isfinite(sum(map(abs, velocity))):
            self.latch(f"a command was not {len(self.still)} finite numbers")
        if self.state == "enabled" and (hazard := self.hazard(now_ns)):
            self.latch(hazard)
        if self.state != "enabled" or self.measured is None:
            return None
        dt_s = min(max(now_ns - self._step_ns, 0) / 1e9, self._max_dt_s)
        self._step_ns = max(now_ns, self._step_ns)
        if (target := self._advance(velocity, self.measured, dt_s)) is None:
            self.latch("the arm is further from its target than max_lead_m or max_lead_rad")
        else:
            self.target = target
        return target

    def _note(self, clamp: str) -> None:
        if clamp not in self.clamps:
            self.clamps.append(clamp)

    @property
    def holds_back(self) -> bool:
        """Whether it slowed the last step by a limit that a client's plan is not checked against."""
        return False

    @property
    def obstacle(self) -> str | None:
        """The joint limit or singularity that has stopped the device, until it has backed away."""
        return None

    @property
    def near(self) -> str | None:
        """What came so near to what that the device was held back, until it has backed away."""
        return None

    @property
    def blockage(self) -> str | None:
        """What kept the last step from getting anywhere."""
        return None

    def limits_of(self, part: AnyPart) -> Any:
        return self.limits

    @abstractmethod
    def _start(self, arm: Measured) -> str | None:
        """Make ready to move from here, or say why not."""

    @abstractmethod
    def _halt(self) -> None:
        """Forget the target's velocity."""

    @abstractmethod
    def _advance(self, velocity: Sequence[float], arm: Measured, dt_s: float) -> Sequence[float] | None:
        """The next target. None if the device has strayed too far from it, which latches."""

    @property
    @abstractmethod
    def joint_names(self) -> Sequence[str]:
        """Of the joints that a leader moves."""

    @abstractmethod
    def steered_by(self, form: GoalForm) -> frozenset[str]:
        """The parts that goals of this form move."""

    @property
    @abstractmethod
    def moving(self) -> bool:
        """Whether the target is under way."""

    @abstractmethod
    def place_of(self, arm: Measured) -> Sequence[float]:
        """The target that leaves the arm as it is."""

    @abstractmethod
    def home(self, arm: Measured) -> Sequence[float] | None:
        """The place that the rig calls home, if it has one that the arm can reach."""

    @abstractmethod
    def target_joints(self, arm: Measured) -> Sequence[float]:
        """The joints that the arm comes to rest at under the present target."""

    @abstractmethod
    def towards_joints(self, joint: Sequence[float], arm: Measured) -> Sequence[float]:
        """With no guess at the goal's own speed, the target trails it a little and never overshoots it."""

    @abstractmethod
    def from_twist(self, twist: Sequence[float]) -> Sequence[float]:
        """The velocity that moves the tool as a puck asks."""

    @abstractmethod
    def homewards(self, home: Sequence[float]) -> Sequence[float]:
        """The velocity that heads straight for a place at homing speed, and eases in."""

    @abstractmethod
    def follow(
        self,
        start: Sequence[float],
        end: Sequence[float],
        span_s: float,
        due: Sequence[float],
        *,
        stops: bool,
    ) -> Sequence[float]:
        """A leg's own velocity, plus a correction towards the place that is due now.

        Neither is so fast that it could not be braked in time. `stops` says that the path ends with this leg.
        """

    @abstractmethod
    def begin_rehearsal(self, arm: Measured) -> None:
        """Start a path from where the arm is. Nothing moves."""

    @abstractmethod
    def rehearse(self, place: Sequence[float]) -> str | None:
        """Why the gate would stop short of the path's next place."""

    def rehearse_links(self, others: Mapping[str, Sequence[float]]) -> str | None:
        """What a link would hit on its way to the place just rehearsed, with other arms at these joints."""
        return None
