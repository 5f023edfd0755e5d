"""When a follower goes where its leader arm is, and how it gets there without a jump."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec

from recorder.motion.buttons import ButtonAction, ButtonMap
from recorder.motion.readings import LONGEST_STEP_S, Readings, differences
from recorder.motion.shaping import peak, peaked, stepped

Hold = Literal["released", "waiting", "closing", "tracking"]
_LEFT_BEHIND_RAD = 0.8
_GRIPPER_PICK_UP = 0.05
_BRIEF_LOSS_NS = 250_000_000  # shorter than any restart of the leader's driver


class LeaderMap(ButtonMap, kw_only=True, frozen=True):
    """A leader arm's keys in the rig file."""

    max_gap_rad: Annotated[float, msgspec.Meta(gt=0, le=_LEFT_BEHIND_RAD)] = 0.3
    closing_rad_s: Annotated[float, msgspec.Meta(gt=0, le=1)] = 0.2
    buttons: dict[str, ButtonAction] = msgspec.field(default_factory=lambda: {"clutch": "clutch"})


class LeaderLink:
    """The clutch between one leader and its follower.

    Released, the leader is ignored. Once the operator takes hold, the follower is waiting until every joint
    is near the leader's, then closing that gap slowly, and only then tracking.
    """

    def __init__(self, name: str, mapping: LeaderMap, timeout_s: float) -> None:
        self.name, self.mapping = name, mapping
        self.readings = Readings()
        self.hold: Hold = "released"
        self.why = "the arm is not enabled"  # it is released
        self.failed = False  # it was released for a wrong reading, which the operator cannot have expected
        self.clamps: list[str] = []  # why the last goal was not simply the leader's joints
        self._timeout_ns = timeout_s * 1e9
        self._goal: Sequence[float] = ()
        self._goal_ns = 0
        self._trigger_side: float | None = None  # of the gripper, while the trigger has not yet met it
        self._has_gripper = False

    def take_hold(self) -> None:
        self._wait()

    def release(self, why: str, *, failed: bool = False) -> None:
        if self.hold != "released":
            self.hold, self.why, self.failed = "released", why, failed

    def _wait(self) -> None:
        self.hold, self._trigger_side, self._has_gripper = "waiting", None, False

    def is_fresh(self, now_ns: int) -> bool:
        return now_ns - self.readings.heard_ns <= self._timeout_ns

    def gaps_rad(self, follower: Sequence[float], now_ns: int) -> list[float]:
        """How far the leader is ahead on each joint. Empty if that cannot be told."""
        joint = self.readings.joint
        return differences(joint, follower) if self.is_fresh(now_ns) and len(joint) == len(follower) else []

    def goal(
        self, now_ns: int, follower: Sequence[float], *, may_start: bool, may_go: bool
    ) -> Sequence[float]:
        """The joints that the follower should head for, or none if it should stand."""
        readings = self.readings
        jumped, self.clamps = readings.jumped and self.hold != "released", ["wild_sample"] * readings.dropped
        readings.jumped = readings.dropped = False
        if now_ns - readings.heard_ns > self._timeout_ns + _BRIEF_LOSS_NS:
            self.release(f"it {readings.fault or 'was silent, and may have been put down since'}")
        if jumped:  # a reading that sticks does this, and closing the gap to it would be an unasked motion
            self.release("its reading leapt as no hand can", failed=True)
        if self.hold == "released":
            self.clamps = ["wild_sample"] * jumped
            return ()
        gaps = self.gaps_rad(follower, now_ns)
        if self.hold != "waiting" and (not gaps or not may_go or peak(gaps) > _LEFT_BEHIND_RAD):
            self._wait()
        is_near = gaps and peak(gaps) <= self.mapping.max_gap_rad
        if self.hold == "waiting" and is_near and may_start and may_go:
            self.hold, self._goal, self._goal_ns = "closing", follower, now_ns
        if self.hold != "waiting":
            self._advance(now_ns)
        if self.hold != "tracking":
            self.clamps.append("leader_gap")
        return () if self.hold == "waiting" else self._goal

    def _advance(self, now_ns: int) -> None:
        way = differences(self.readings.joint, self._goal)
        dt_s, self._goal_ns = min((now_ns - self._goal_ns) / 1e9, LONGEST_STEP_S), now_ns
        allowed = way if self.hold == "tracking" else peaked(way, self.mapping.closing_rad_s * dt_s)
        self._goal = stepped(self._goal, allowed, 1.0)
        if allowed is way:
            self.hold = "tracking"
        elif peak(way) > self.mapping.max_gap_rad * 1.5:  # the leader has run away again
            self._wait()

    def gripper(self, present: float) -> float:
        """The trigger has the gripper only once it has met it, so that taking hold drops nothing."""
        trigger = self.readings.gripper
        if trigger is None or self.hold in ("released", "waiting"):
            return present
        trigger = min(max(trigger, 0.0), 1.0)
        side, self._trigger_side = self._trigger_side, trigger - present
        self._has_gripper |= (
            abs(trigger - present) <= _GRIPPER_PICK_UP or (trigger - present) * (side or 0) < 0
        )
        if not self._has_gripper:
            self.clamps.append("leader_gap")
        return trigger if self._has_gripper else present

    def summary(self, joint_names: Sequence[str], gaps_rad: Sequence[float]) -> str:
        """For the operator: what the follower is doing, and what is up to them."""
        apart = ", ".join(
            f"{name} {math.degrees(gap):+.0f}°" for name, gap in zip(joint_names, gaps_rad, strict=False)
        )
        apart = f"{self.name} is ahead by: {apart}" if apart else f"{self.name} gives no angles"
        if self.hold == "released":
            return f"not following, as {self.why}; {apart}"
        if self.hold == "waiting":
            return (
                f"waiting until each joint is within {math.degrees(self.mapping.max_gap_rad):.0f}°; {apart}"
            )
        if self.hold == "closing":
            return f"closing the gap, so hold {self.name} still"
        unmet = self._trigger_side is not None and not self._has_gripper
        return f"following {self.name}" + "; move the trigger to where the gripper is" * unmet
