"""When a follower goes where its leader arm is, and how it gets there without a jump."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec

from recorder.motion.buttons import ButtonAction, ButtonMap
from recorder.motion.shaping import peak, peaked, stepped

Hold = Literal["released", "waiting", "closing", "tracking"]
_SURPRISE_RAD = 0.02  # no hand changes its pace by this much from one report to the next
_HAND_RAD_S = 12.0  # no hand turns a joint faster
_JUMP_RAD = 0.1
_TRIGGER_RAD = 0.2  # the trigger's whole travel counts as this angle, so that one filter serves for both
_LEFT_BEHIND_RAD = 0.8
_GRIPPER_PICK_UP = 0.05
_BRIEF_LOSS_NS = 250_000_000  # shorter than any restart of the leader's driver
_ENABLE_PAUSE_NS = 500_000_000  # a program that enables the arm and takes control moves nothing in between
_LONGEST_STEP_S = 0.05


class LeaderMap(ButtonMap, kw_only=True, frozen=True):
    """A leader arm's keys in the rig file."""

    max_gap_rad: Annotated[float, msgspec.Meta(gt=0, le=_LEFT_BEHIND_RAD)] = 0.3
    closing_rad_s: Annotated[float, msgspec.Meta(gt=0, le=1)] = 0.2
    buttons: dict[str, ButtonAction] = msgspec.field(default_factory=lambda: {"clutch": "clutch"})


def differences(joint: Sequence[float], start: Sequence[float]) -> list[float]:
    """Each by the shorter way round, so that neither a wrap nor a lost count of turns is a motion."""
    return [math.remainder(a - b, math.tau) for a, b in zip(joint, start, strict=True)]


class Readings:
    """A leader's latest believable report. One that surprises is believed only if the next agrees with it."""

    def __init__(self) -> None:
        self.joint: Sequence[float] = ()
        self.gripper: float | None = None
        self.heard_ns = -(2**62)
        self.dropped = self.jumped = False  # for the caller to clear
        self._values: Sequence[float] = ()
        self._believed_ns = 0
        self._pace: Sequence[float] = ()  # the change from the report before
        self._suspect: Sequence[float] | None = None

    def add(self, capture_ns: int, joint: Sequence[float], gripper: float | None) -> bool:
        """False if the report does not count as word from the leader."""
        values = (*joint, (gripper or 0.0) * _TRIGGER_RAD)
        if capture_ns < self.heard_ns or not math.isfinite(sum(values)):
            return False
        if len(values) != len(self._values):
            self._values, self._pace, self._suspect = values, (0.0,) * len(values), None
        change, suspect = differences(values, self._values), self._suspect
        reach_rad = _HAND_RAD_S * min((capture_ns - self._believed_ns) / 1e9, _LONGEST_STEP_S)
        if min(peak(change), peak(stepped(change, self._pace, -1.0))) <= _SURPRISE_RAD:
            self.dropped |= suspect is not None
        elif suspect and peak(differences(values, suspect)) <= _SURPRISE_RAD + reach_rad / 2:
            self.jumped |= peak(change) > _JUMP_RAD + reach_rad
            change = differences(values, suspect)
        else:
            self._suspect, self.dropped = values, self.dropped or suspect is not None
            self.heard_ns = self.heard_ns if suspect else capture_ns  # a run of nonsense is silence
            return not suspect
        self.joint, self.gripper, self._values, self._pace = joint, gripper, values, change
        self.heard_ns = self._believed_ns = capture_ns
        self._suspect = None
        return True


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
        self.clamps: list[str] = []  # why the last goal was not simply the leader's joints
        self._timeout_ns = timeout_s * 1e9
        self._goal: Sequence[float] = ()
        self._from_ns = self._goal_ns = 0
        self._trigger_side: float | None = None  # of the gripper, while the trigger has not yet met it
        self._has_gripper = False

    def take_hold(self, now_ns: int, *, on_enable: bool = False) -> None:
        self._wait()
        self._from_ns = now_ns + _ENABLE_PAUSE_NS * on_enable

    def release(self, why: str) -> None:
        if self.hold != "released":
            self.hold, self.why = "released", why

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
        jumped, self.clamps = readings.jumped, ["wild_sample"] * readings.dropped
        readings.jumped = readings.dropped = False
        if now_ns - max(readings.heard_ns, self._from_ns) > self._timeout_ns + _BRIEF_LOSS_NS:
            self.release("it was silent, and may have been put down since")
        if self.hold == "released":
            self.clamps = []
            return ()
        gaps = self.gaps_rad(follower, now_ns)
        if self.hold != "waiting" and (not gaps or not may_go or jumped or peak(gaps) > _LEFT_BEHIND_RAD):
            self._wait()
        is_near = gaps and peak(gaps) <= self.mapping.max_gap_rad
        if self.hold == "waiting" and is_near and may_start and may_go and now_ns >= self._from_ns:
            self.hold, self._goal, self._goal_ns = "closing", follower, now_ns
        if self.hold != "waiting":
            self._advance(now_ns)
        if self.hold != "tracking":
            self.clamps.append("leader_gap")
        return () if self.hold == "waiting" else self._goal

    def _advance(self, now_ns: int) -> None:
        way = differences(self.readings.joint, self._goal)
        dt_s, self._goal_ns = min((now_ns - self._goal_ns) / 1e9, _LONGEST_STEP_S), now_ns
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
