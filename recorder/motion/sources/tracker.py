"""A tracker: while its clutch is held, the tool makes the motion that it makes.

Only the step from one report to the next is ever used, and only if the two came close together and a hand
could have made it. So where the tracker stands means nothing, and no gap or recentring can move the tool.
"""

import math
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import msgspec

from recorder.motion.gates.arm import ArmGate
from recorder.motion.sources.puck import Seat
from recorder.motion.sources.source import BRIEF_LOSS_NS, GRIP, NO_GOAL, Goal, InputSource, Word
from recorder.motion.sources.trigger import Trigger, impossible_trigger
from recorder.pose import displacement, turned
from recorder.schema.actions import LONGEST_ROTATION_RAD, POSITION, ROTATION, pose_distance

CLUTCH = "clutch"  # the name of the button
FURTHEST_M = 50  # from its origin; a larger number is in another unit
_LEFT_BEHIND_M, _LEFT_BEHIND_RAD = 0.3, 1.2
_BACKLOG_NS = 30_000_000  # the reports that a gap has held up arrive within this time
_SHORTEST_STEP_S = 0.004


class _Hand(NamedTuple):
    """What a hand can do between two reports, in metres or in radians."""

    surprise: float  # beyond its pace, allowing for noise
    accel: float
    jump: float
    speed: float

    def can_make(self, step: float, dt_s: float, last_step: float, last_dt_s: float) -> bool:
        pace = last_step * max(dt_s / max(last_dt_s, _SHORTEST_STEP_S), 1.0)
        return step <= min(self.surprise + self.accel * dt_s**2 / 2 + 2 * pace, self.jump + self.speed * dt_s)


_SHIFT, _TURN = _Hand(0.02, 30.0, 0.05, 4.0), _Hand(0.1, 300.0, 0.25, 20.0)


class HandStep(NamedTuple):
    """From one report to the next."""

    metres: float = 0.0
    radians: float = 0.0
    dt_s: float = 0.0

    def can_follow(self, last: "HandStep") -> bool:
        can_shift = _SHIFT.can_make(self.metres, self.dt_s, last.metres, last.dt_s)
        return can_shift and _TURN.can_make(self.radians, self.dt_s, last.radians, last.dt_s)


class TrackerMap(Seat, kw_only=True, frozen=True):
    """A tracker's keys in the rig file."""

    scale: Annotated[float, msgspec.Meta(gt=0, le=4)] = 1.0  # of its shifts; turns are never scaled


class TrackedPose(msgspec.Struct, omit_defaults=True):
    clutch: bool
    pose: Sequence[float] | None = None  # None while tracking is lost
    gripper: float | None = None
    device_ns: int | None = None


class TrackerLink(InputSource):
    """It is engaged from a press of its clutch until that is let go, or until it cannot be believed."""

    kind, keys_type, reading_type, form, took = "tracker", TrackerMap, TrackedPose, "pose", "was gripped"
    keys: TrackerMap
    gate: ArmGate

    def __init__(self, name: str, keys: TrackerMap, gate: ArmGate, *, scripted: bool = False) -> None:
        super().__init__(name, keys, gate, scripted=scripted)
        self._trigger = Trigger()
        self._is_held = True  # a clutch that is found down was not pressed just now
        self._is_gripped = self._follows = False
        self._goal: Sequence[float] | None = (
            None  # of the tool; None until it stands and can go on from there
        )
        self._last = TrackedPose(False)
        self._step = HandStep()  # the last one
        self._resume_ns = 0
        self._clamps: list[str] = []

    @staticmethod
    def reading_of(report: Any) -> TrackedPose:
        pose = None if report.pose is None else [float(value) for value in report.pose]
        gripper = None if report.gripper is None else float(report.gripper)
        is_finite = math.isfinite(sum(pose or ()) + (gripper or 0))
        device_ns = None if report.device_ns is None else int(report.device_ns)
        return TrackedPose(
            CLUTCH in report.buttons, *((pose, gripper) if is_finite else (None, None)), device_ns
        )

    @staticmethod
    def fault_of(reading: TrackedPose) -> str:
        if (pose := reading.pose) is None:
            return "lost its tracking"
        if len(pose) != 6:
            return f"gives {len(pose)} numbers, where a pose is a position and a rotation vector"
        if not (
            math.hypot(*pose[POSITION]) <= FURTHEST_M and math.hypot(*pose[ROTATION]) <= LONGEST_ROTATION_RAD
        ):
            return f"gives {[round(value, 1) for value in pose]}, which is no pose in metres and radians"
        return impossible_trigger(reading.gripper)

    def hear(self, word: Word, now_ns: int) -> frozenset[str]:
        self._is_gripped = False
        pressed = super().hear(word, now_ns)
        return pressed | {GRIP} if self._is_gripped else pressed  # even a blind grip stops a policy

    def _take(self, reading: TrackedPose, word: Word, now_ns: int) -> bool:
        if not self._is_recent(word.capture_ns):
            self._lose("it was silent")
        if not self.fresh(word.arrival_ns):  # reports that a gap held up have no gap in their own times
            self._goal, self._resume_ns = None, word.arrival_ns + _BACKLOG_NS
        was_held, self._is_held = self._is_held, reading.clutch
        if not reading.clutch:
            self.let_go("")
        elif not was_held and self._is_recent(now_ns):
            self._is_gripped, self._follows = True, self.gate.state == "enabled"
        if fault := self.fault_of(reading):
            self._fail(f"it {fault}")
            self._last = TrackedPose(False)
            return True
        if self._trigger.add(word.capture_ns, reading.gripper) and self._follows:
            self._clamps = ["wild_sample"]
        self._advance(reading, (word.capture_ns - self._capture_ns) / 1e9)
        # A target that is still braking would have to come back to where it was when the clutch took hold.
        may_start = self._follows and word.capture_ns >= self._resume_ns and not self.gate.moving
        if self._goal is None and may_start and self.gate.measured:
            self._goal = self.gate.tool_pose(self.gate.measured)
        return True

    def _advance(self, reading: TrackedPose, dt_s: float) -> None:
        last, self._last = self._last, reading
        if last.pose is None or reading.pose is None:
            self._step = HandStep()
            return
        if (
            last.device_ns is not None
            and reading.device_ns is not None
            and reading.device_ns > last.device_ns
        ):
            dt_s = min(reading.device_ns - last.device_ns, self._timeout_ns) / 1e9
        step = displacement(last.pose, reading.pose)
        metres, radians = math.hypot(*step[POSITION]), math.hypot(*step[ROTATION])
        last_step, self._step = self._step, HandStep(metres, radians, dt_s)
        if (goal := self._goal) is None:
            return
        if self._step.can_follow(last_step):
            share = self.keys.slow_factor if self.slow else 1.0
            x, y, z, *turn = self.keys.in_base(step, self.keys.scale * share, share)
            self._goal = (goal[0] + x, goal[1] + y, goal[2] + z, *turned(goal[ROTATION], turn))
        else:
            self._fail("its pose leapt as no hand can, as when it is recentred")
            self._clamps = ["wild_sample"]

    def _is_recent(self, now_ns: int) -> bool:
        return now_ns - self._capture_ns <= self._timeout_ns + BRIEF_LOSS_NS

    def _fail(self, why: str) -> None:
        if self._follows:
            self.events.append(("left_behind", f"{self.name} has let go, as {why}; press its clutch anew"))
        self.let_go(why)

    def _lose(self, why: str) -> None:
        self._is_held = True
        self.let_go(why)

    def let_go(self, why: str) -> None:
        self._follows, self._goal = False, None
        self._trigger.let_go()

    def loss(self, now_ns: int) -> str | None:
        """A wireless link has gaps. The tool brakes in those, but only a longer silence is a loss."""
        was_live, self._is_live = self._is_live, self._is_recent(now_ns)
        if self._is_live or not was_live:
            return None
        self._lose("it was silent")
        return f"{self.name} went silent; press its clutch anew to go on"

    def engaged(self, now_ns: int) -> bool:
        return self._follows

    def touch(self, now_ns: int) -> str | None:
        is_held = self._is_held and self._is_recent(now_ns)
        return f"the clutch of {self.name} is held; let go of it" if is_held else None

    def goal(self, now_ns: int, gripper: float, permitted: bool) -> Goal:
        clamps, self._clamps, arm = self._clamps, [], self.gate.measured
        if not (self.fresh(now_ns) and permitted):
            self._goal = None
        elif self._goal and arm:
            metres, radians = pose_distance(arm.pose, self._goal)
            if metres > _LEFT_BEHIND_M or radians > _LEFT_BEHIND_RAD:
                self._fail("it got too far ahead of the tool")
        if not (self._follows and permitted and arm):
            return Goal(clamps=clamps) if clamps else NO_GOAL
        wanted = self._trigger.goal(gripper) if self.gate.has_gripper else None
        clamps += ["tracker_gap"] * (self._goal is None or self._trigger.is_unmet)
        return Goal(self.gate.towards_pose(self._goal, arm) if self._goal else (), wanted, clamps)
