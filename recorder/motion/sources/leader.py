"""When a follower goes where its leader arm is, and how it gets there without a jump."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import msgspec

from recorder.motion.buttons import ButtonAction, ButtonMap
from recorder.motion.gates.gate import Gate
from recorder.motion.shaping import peak, peaked, stepped
from recorder.motion.sources.angles import LONGEST_STEP_S, Readings, differences, impossible_angles
from recorder.motion.sources.source import BRIEF_LOSS_NS, NO_GOAL, Clutch, Goal, InputSource, Word

Hold = Literal["released", "waiting", "closing", "tracking"]
_LEFT_BEHIND_RAD = 0.8
_UNTAKEN = "the clutch has not taken hold"


class LeaderMap(ButtonMap, kw_only=True, frozen=True):
    """A leader arm's keys in the rig file."""

    max_gap_rad: Annotated[float, msgspec.Meta(gt=0, le=_LEFT_BEHIND_RAD)] = 0.3
    closing_rad_s: Annotated[float, msgspec.Meta(gt=0, le=1)] = 0.2
    buttons: dict[str, ButtonAction] = msgspec.field(default_factory=lambda: {"clutch": "clutch"})


class LeaderAngles(msgspec.Struct, omit_defaults=True):
    joint: Sequence[float]
    gripper: float | None = None
    device_ns: int | None = None


class LeaderLink(InputSource):
    """The clutch between one leader and its follower.

    Released, the leader is ignored. Once the operator takes hold, the follower is waiting until every joint
    is near the leader's, then closing that gap slowly, and only then tracking.
    """

    kind, keys_type, reading_type, form, has_clutch = "leader", LeaderMap, LeaderAngles, "joints", True
    keys: LeaderMap

    def __init__(self, name: str, keys: LeaderMap, gate: Gate, *, scripted: bool = False) -> None:
        super().__init__(name, keys, gate, scripted=scripted)
        self.readings = Readings()
        self.hold: Hold = "released"
        self._announced: Hold = "released"
        self._why = _UNTAKEN  # it is released
        self._failed = False  # it was released for a wrong reading, which the operator cannot have expected
        self._clamps: list[str] = []
        self._goal: Sequence[float] = ()
        self._goal_ns = 0

    @staticmethod
    def reading_of(report: Any) -> LeaderAngles | None:
        if not (len(report.joint) and math.isfinite(sum(report.joint) + (report.gripper or 0))):
            return None
        gripper = None if report.gripper is None else float(report.gripper)
        return LeaderAngles([float(angle) for angle in report.joint], gripper, report.device_ns)

    @staticmethod
    def fault_of(reading: LeaderAngles) -> str:
        return impossible_angles(reading.joint, reading.gripper)

    def _take(self, reading: LeaderAngles, word: Word, now_ns: int) -> bool:
        return self.readings.add(word.capture_ns, reading.joint, reading.gripper)

    @property
    def is_apart(self) -> bool:
        return self.hold != "tracking"

    def engaged(self, now_ns: int) -> bool:
        """A leader has a place even when nobody touches it, so only its clutch can tell."""
        return self.hold != "released"

    def take_hold(self, now_ns: int) -> str | None:
        if not self.fresh(now_ns):
            return f"{self.name} {self.readings.fault or 'is silent; plug it in'}"
        self._wait()
        return None

    def let_go(self, why: str, *, failed: bool = False) -> None:
        if self.hold != "released":
            self.hold, self._why, self._failed = "released", why, failed
        if self.gate.state != "enabled":
            self._announced, self._why = "released", _UNTAKEN

    def _wait(self) -> None:
        self.hold = "waiting"
        self.readings.trigger.let_go()

    def refusal(self, now_ns: int) -> str | None:
        if (arm := self.gate.measured) and (has := len(self.readings.joint)) not in (0, len(arm.joint)):
            return f"{self.name} has {has} joints and its follower has {len(arm.joint)}; correct the rig file"
        return super().refusal(now_ns)

    def _gaps_rad(self, follower: Sequence[float], now_ns: int) -> list[float]:
        """How far the leader is ahead on each joint. Empty if that cannot be told."""
        joint = self.readings.joint
        return differences(joint, follower) if self.fresh(now_ns) and len(joint) == len(follower) else []

    def goal(self, now_ns: int, gripper: float, permitted: bool) -> Goal:
        gate, trigger, wanted = self.gate, self.readings.trigger, None
        if (arm := gate.measured) is None:
            return NO_GOAL
        joint = self._joints(now_ns, gate.target_joints(arm), may_start=not gate.moving, may_go=permitted)
        if joint and gate.has_gripper:
            wanted = trigger.goal(gripper)
            self._clamps += ["leader_gap"] * trigger.is_unmet
        if self.hold != self._announced:
            _, gaps_rad, text = self.clutch(now_ns)
            fell_back = (self._announced, self.hold) == ("tracking", "waiting") and gaps_rad and permitted
            fell_back = fell_back or (self.hold == "released" and self._failed)
            self.events.append(("left_behind" if fell_back else "leader", text))
            self._announced = self.hold
        return Goal(gate.towards_joints(joint, arm) if joint else (), wanted, self._clamps)

    def _joints(
        self, now_ns: int, follower: Sequence[float], *, may_start: bool, may_go: bool
    ) -> Sequence[float]:
        """The joints that the follower should head for, or none if it should stand."""
        readings = self.readings
        jumped, self._clamps = readings.jumped and self.hold != "released", ["wild_sample"] * readings.dropped
        readings.jumped = readings.dropped = False
        if now_ns - readings.heard_ns > self._timeout_ns + BRIEF_LOSS_NS:
            self.let_go(f"it {readings.fault or 'was silent, and may have been put down since'}")
        if jumped:  # a reading that sticks does this, and closing the gap to it would be an unasked motion
            self.let_go("its reading leapt as no hand can", failed=True)
        if self.hold == "released":
            self._clamps = ["wild_sample"] * jumped
            return ()
        gaps = self._gaps_rad(follower, now_ns)
        if self.hold != "waiting" and (not gaps or not may_go or peak(gaps) > _LEFT_BEHIND_RAD):
            self._wait()
        is_near = gaps and peak(gaps) <= self.keys.max_gap_rad
        if self.hold == "waiting" and is_near and may_start and may_go:
            self.hold, self._goal, self._goal_ns = "closing", follower, now_ns
        if self.hold != "waiting":
            self._advance(now_ns)
        if self.hold != "tracking":
            self._clamps.append("leader_gap")
        return () if self.hold == "waiting" else self._goal

    def _advance(self, now_ns: int) -> None:
        way = differences(self.readings.joint, self._goal)
        dt_s, self._goal_ns = min((now_ns - self._goal_ns) / 1e9, LONGEST_STEP_S), now_ns
        allowed = way if self.hold == "tracking" else peaked(way, self.keys.closing_rad_s * dt_s)
        self._goal = stepped(self._goal, allowed, 1.0)
        if allowed is way:
            self.hold = "tracking"
        elif peak(way) > self.keys.max_gap_rad * 1.5:  # the leader has run away again
            self._wait()

    def clutch(self, now_ns: int) -> Clutch:
        gate, arm = self.gate, self.gate.measured
        if arm is None:
            return Clutch(self.hold, (), "")
        gaps_rad = self._gaps_rad(gate.target_joints(arm) if gate.state == "enabled" else arm.joint, now_ns)
        return Clutch(self.hold, gaps_rad, self._summary(gate.joint_names, gaps_rad))

    def _summary(self, joint_names: Sequence[str], gaps_rad: Sequence[float]) -> str:
        """For the operator: what the follower is doing, and what is up to them."""
        apart = ", ".join(
            f"{name} {math.degrees(gap):+.0f}°" for name, gap in zip(joint_names, gaps_rad, strict=False)
        )
        apart = f"{self.name} is ahead by: {apart}" if apart else f"{self.name} gives no angles"
        if self.hold == "released":
            why = self._why if self.gate.state == "enabled" else "it is not enabled"
            return f"not following, as {why}; {apart}"
        if self.hold == "waiting":
            return f"waiting until each joint is within {math.degrees(self.keys.max_gap_rad):.0f}°; {apart}"
        if self.hold == "closing":
            return f"closing the gap, so hold {self.name} still"
        unmet = self.readings.trigger.is_unmet
        return f"following {self.name}" + "; move the trigger to where the gripper is" * unmet
