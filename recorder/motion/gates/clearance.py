"""Keeps every link of an arm clear of the floor, the arm itself, the obstacles and the other arms.

A step is allowed only if the arm could brake from it, straight on, with no gap closed. A motion is slowed as
a whole and never bent, so the way back is always the way that the arm came.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import mul
from typing import NamedTuple

from recorder.model.robot import Robot
from recorder.motion.gates.gaps import FAR_M, Gaps, Placed, box_between, reach_m
from recorder.motion.gates.gate import BRAKE_SHARE, Measured
from recorder.motion.gates.stance import STANCE_PERIOD_NS, Stance
from recorder.motion.shaping import peak, stepped
from recorder.pose import compose, invert
from recorder.schema.limits import Limits, Obstacle

Joints = Sequence[float]
_REACTION_S = 0.015  # beyond a late tick; it also rounds off the end of a stop
_SAMPLE_M, _MAX_SAMPLES = 0.04, 24  # by the longest levers, so a link truly moves about half of that
# A link that moves along a thing seems to approach it a little, and may use this much of the clearance.
_GRAZE_M, _GRAZE_SLOPE = 0.002, 0.02
_ARRIVED_M, _NOISE_M = 0.0002, 1e-9
_BENT_RAD = 0.1  # over a longer way, a straight line of the tool is too far from one of the joints
_FOLD_RAD, _UNFOLDED_RAD = 0.3, 0.8  # from a fold, its whole depth is allowed, and then none
_AGE_STEP_NS = 5_000_000
_TOLD_NS, _BACKED_OUT_M = 250_000_000, 0.02
_REHEARSED_INSIDE_M = 0.003  # a recorded path may have grazed


@dataclass
class _Other:
    """Another arm, as last heard."""

    pose: Sequence[float]  # of its base, in ours
    robot: Robot | None = None
    stance: Stance | None = None
    measured_ns: int = 0
    sent_ns: int = 0
    is_in_reach: bool = True  # until it has said what it is
    age_ns: int = 0  # for which the next two hold; 0 once they are out of date
    way: Sequence[Joints] = ()
    swell_m: float = 0.0


class _Fold(NamedTuple):
    """Where the arm was found lying on itself, as an SO-101 rests.

    Several shapes overlap there, and on any way out some gaps narrow while the others widen. So close by,
    each gap to itself may be as narrow as the narrowest was.
    """

    joint: Joints
    depth_m: float
    weights: Sequence[float]  # how much each joint has to do with it, up to 1

    def allowance_m(self, joint: Joints) -> float:
        away_rad = peak(list(map(mul, stepped(joint, self.joint, -1.0), self.weights)))
        return self.depth_m * min(max((_UNFOLDED_RAD - away_rad) / (_UNFOLDED_RAD - _FOLD_RAD), 0.0), 1.0)


class _Proof(NamedTuple):
    """The last check, if it found all clear. It holds until a joint may have used up the least gap."""

    measured: Joints
    target: Joints
    motion: Joints
    shares_per_rad: Sequence[float]  # of that gap, for each joint
    others: Mapping[str, tuple[Sequence[Joints], float, float]]  # each one's way, swell and least gap


def _length_m(levers_m: Sequence[float], motion: Joints) -> float:
    return sum(map(mul, levers_m, map(abs, motion)))


def _samples(length_m: float) -> int:
    return min(max(math.ceil(length_m / _SAMPLE_M), 1), _MAX_SAMPLES)


def _between(start: Joints, end: Joints, share: float) -> list[float]:
    return [a + (b - a) * share for a, b in zip(start, end, strict=True)]


class Clearance:
    """Says what share of the joints' velocity leaves room to stop. Poses are given in the world."""

    def __init__(
        self,
        limits: Limits,
        period_s: float,
        base_pose: Sequence[float],
        obstacles: Mapping[str, Obstacle],
        other_bases: Mapping[str, Sequence[float]],
    ) -> None:
        self.near: str | None = None  # what has held the arm back, until it has backed away
        self._limits, self._reaction_s = limits, _REACTION_S + 2 * period_s
        self._graze_m = min(_GRAZE_M, limits.clearance_m / 2)
        world = invert(base_pose)
        self._boxes = {name: box_between(each.min_m, each.max_m, world) for name, each in obstacles.items()}
        self._others = {name: _Other(compose(world, pose)) for name, pose in other_bases.items()}
        self._robot: Robot | None = None
        self._gaps: Gaps | None = None
        self._proof: _Proof | None = None
        self._used_by_others: float | None = None  # the share of the proof; None once that is out of date
        self._inside_m: dict[str, float] = {}  # the gaps that began too narrow, at their widest since
        self._fold: _Fold | None = None
        self._least_m: dict[str, float] = {}  # of each gap, over the check that is under way
        self._target: Joints = ()
        self._plan: tuple[int, Joints, Joints] = (0, (), ())  # a step's time, its velocity and its motion
        self._near_ns = 0
        self._rehearsed: tuple[Joints, dict[str, Joints], dict[str, float]] = ((), {}, {})

    def start(self, robot: Robot, joint: Joints) -> None:
        """The arm may have been moved by hand, so it is allowed to be wherever it is found.

        Where it could have driven to, it gains nothing, or each enable would let it a little nearer.
        """
        if robot != self._robot:
            self._robot, self._gaps = robot, None
        gaps, driven_m = self._built(), self._graze_m + _ARRIVED_M
        narrow = {words: m for words, m in gaps.at(joint).items() if m < 0 and words not in gaps.other_arm}
        before_m, self._inside_m = self._inside_m, {}
        for words in narrow.keys() - gaps.to_itself:
            limit_m = before_m.get(words, narrow[words])
            self._inside_m[words] = limit_m if 0 < limit_m - narrow[words] < driven_m else narrow[words]
        allowed_m = self._fold.allowance_m(joint) + driven_m if self._fold else 0.0
        folded = narrow.keys() & gaps.to_itself
        if any(narrow[words] < -allowed_m for words in folded):
            depth_m = self._graze_m - min(narrow[words] for words in folded)
            levers_m = [max(each) for each in zip(*(gaps.levers_m[words] for words in folded), strict=True)]
            self._fold = _Fold(joint, depth_m, [lever_m / (max(levers_m) or 1.0) for lever_m in levers_m])
        self.near, self._proof, self._target = None, None, joint

    def hear(self, name: str, robot: Robot | None, stance: Stance, measured_ns: int, sent_ns: int) -> None:
        other = self._others[name]
        if robot is not other.robot or other.stance is None:
            other.robot, other.is_in_reach, self._gaps = robot, True, None
        other.stance, other.measured_ns, other.sent_ns, other.age_ns = stance, measured_ns, sent_ns, 0

    def _built(self) -> Gaps:
        if self._gaps is None:
            assert self._robot is not None
            own_m, placed = reach_m(self._robot) + self._limits.clearance_m, {}
            for name, other in self._others.items():
                if other.stance:
                    theirs_m = reach_m(other.robot) if other.robot else 0.0
                    other.is_in_reach = theirs_m > 0 and math.hypot(*other.pose[:3]) < own_m + theirs_m
                    if other.robot and other.is_in_reach:
                        placed[name] = Placed(other.robot, other.pose)
            self._gaps, self._proof = Gaps(self._robot, self._limits, self._boxes, placed), None
        return self._gaps

    def stance(self, now_ns: int, arm: Measured, accel_m_s2: float) -> Stance:
        """For an arm that is enabled."""
        planned_ns, velocity, motion = self._plan
        if planned_ns != now_ns:
            velocity = motion = (0.0,) * len(arm.joint)
        return Stance(arm.joint, self._target, stepped(self._target, motion, 1.0), velocity, accel_m_s2)

    def share(
        self,
        now_ns: int,
        measured: Joints,
        target: Joints,
        velocity: Joints,
        stop_s: float,
        joints_after: Callable[[float], Joints | None] | None = None,
    ) -> float:
        """`stop_s` is the least time to rest. `joints_after` is for a way that the joints take in a curve."""
        braking_s, reaction_s = stop_s / 2 / BRAKE_SHARE, self._reaction_s
        span_s = reaction_s + braking_s
        motion = [rate * span_s for rate in velocity]
        self._target, self._plan = target, (now_ns, velocity, motion)
        gaps = self._built()
        if words := self._update_others(now_ns):
            free = 0.0
        elif self._is_proven(gaps, measured, target, motion):
            return 1.0
        else:
            end = joints_after(span_s) if joints_after and peak(motion) > _BENT_RAD else None
            free, words = self._check(gaps, measured, target, motion, end)
        if not words:
            return 1.0
        if not self.near or now_ns >= self._near_ns:  # two gaps may take turns on every tick
            self.near, self._near_ns = words, now_ns + _TOLD_NS
        # A slower arm also brakes sooner, so the way that it needs is a quadratic of the share.
        return 2 * free * span_s / (reaction_s + math.sqrt(reaction_s**2 + 4 * braking_s * free * span_s))

    def review(self, now_ns: int, joint: Joints) -> None:
        """Forget what was near once it no longer is, whichever of the two has moved."""
        if self.near and now_ns >= self._near_ns + _TOLD_NS:
            gaps, self._near_ns = self._built(), now_ns
            if (stale := self._update_others(now_ns)) is None:
                self._place_others(gaps)
            if stale != self.near and self._at(gaps, joint).get(self.near, FAR_M) > _BACKED_OUT_M:
                self.near = None

    def _update_others(self, now_ns: int) -> str | None:
        """Allow for what each may have done since it was heard. Or say which is not known well enough."""
        for name, other in self._others.items():
            if not other.is_in_reach:
                continue
            if other.stance is None:
                return f"{name} has not said where it is; start it, and enable it once"
            if now_ns - other.measured_ns > self._limits.state_timeout_s * 1e9 + STANCE_PERIOD_NS:
                return f"{name}'s state is stale"
            if not other.age_ns or now_ns - other.sent_ns > other.age_ns:
                other.age_ns = max(now_ns - other.sent_ns, STANCE_PERIOD_NS) + _AGE_STEP_NS
                age_s, self._used_by_others = other.age_ns / 1e9, None
                other.way, other.swell_m = other.stance.way(age_s), other.stance.swell_m(age_s)
        return None

    def _place_others(self, gaps: Gaps) -> None:
        for name in gaps.others_levers_m:
            gaps.place(name, self._others[name].way, self._others[name].swell_m)

    def _is_proven(self, gaps: Gaps, measured: Joints, target: Joints, motion: Joints) -> bool:
        if (proof := self._proof) is None:
            return False
        if self._used_by_others is None:
            self._used_by_others = 0.0
            for name, (way, swell_m, gap_m) in proof.others.items():
                other, levers_m = self._others[name], gaps.others_levers_m[name]
                moves = (stepped(now, then, -1.0) for now, then in zip(other.way, way, strict=True))
                moved_m = max(_length_m(levers_m, move) for move in moves) + max(other.swell_m - swell_m, 0)
                self._used_by_others = max(self._used_by_others, moved_m / gap_m)
        used = self._used_by_others
        # By Cauchy and Schwarz, this is no less than the sum below, and it is far quicker.
        moved_rad = math.hypot(math.dist(measured, proof.measured), math.dist(target, proof.target))
        if used + (moved_rad + math.dist(motion, proof.motion)) * math.hypot(*proof.shares_per_rad) < 1:
            return True
        for a, b, c, was_a, was_b, was_c, share in zip(measured, target, motion, *proof[:4], strict=True):
            used += (max(abs(a - was_a), abs(b - was_b)) + abs(c - was_c)) * share
        return used < 1

    def _check(
        self, gaps: Gaps, measured: Joints, target: Joints, motion: Joints, end: Joints | None
    ) -> tuple[float, str | None]:
        """The share of a motion that is free, and what ends it."""
        self._place_others(gaps)
        self._proof, self._least_m = None, {}
        bend = stepped(end, stepped(target, motion, 1.0), -1.0) if end else None
        here = self._at(gaps, target)
        for words, widest_m in list(self._inside_m.items()):
            self._inside_m[words] = max(widest_m, here.get(words, FAR_M))
            if self._inside_m[words] >= 0:
                del self._inside_m[words]
        free, what = self._sweep(gaps, target, here, motion, bend)
        # An arm that sags, or is held off its target, makes the same motion from where it really is.
        if (
            free
            and (lagging := self._sweep(gaps, measured, self._at(gaps, measured), motion, bend))[0] < free
        ):
            free, what = lagging
        if free and (cut := self._cut_corner(gaps, measured, target, [rad * free for rad in motion])):
            return 0.0, cut
        if not what:
            self._prove(gaps, measured, target, motion)
        return free, what

    def _at(self, gaps: Gaps, joint: Joints) -> dict[str, float]:
        """The gaps as they count at these joints. The least of each, as measured, is kept for a proof."""
        gaps_m, least_m = gaps.at(joint), self._least_m
        for words, gap_m in gaps_m.items():
            if gap_m < least_m.get(words, FAR_M):
                least_m[words] = gap_m
        if self._fold and (allowance_m := self._fold.allowance_m(joint)):
            for words in gaps_m.keys() & gaps.to_itself:
                gaps_m[words] += allowance_m
        return gaps_m

    def _sweep(
        self, gaps: Gaps, start: Joints, first_m: Mapping[str, float], motion: Joints, bend: Joints | None
    ) -> tuple[float, str | None]:
        length_m = _length_m(gaps.longest_levers_m, motion)
        samples, before_m = _samples(length_m), first_m

        def least_m(words: str, sample: int) -> float:
            """A gap that is too narrow already need only get no narrower."""
            limit_m, start_m = self._inside_m.get(words, 0.0), first_m.get(words, FAR_M)
            grazed_m = min(limit_m, start_m) - _GRAZE_SLOPE * length_m * sample / samples
            return max(grazed_m, min(limit_m - self._graze_m, start_m)) - _NOISE_M

        for sample in range(1, samples + 1):
            joint = stepped(start, motion, share := sample / samples)
            gaps_m = self._at(gaps, stepped(joint, bend, share**2) if bend else joint)
            ends = []
            for words, gap_m in gaps_m.items():
                if gap_m < 0 and (over_m := least_m(words, sample) - gap_m) > 0:
                    room_m = before_m.get(words, FAR_M) - least_m(words, sample - 1)
                    part = room_m / (room_m + over_m) if room_m > _ARRIVED_M else 0.0
                    ends.append(((sample - 1 + part) / samples, words))
            if ends:
                return min(ends)
            before_m = gaps_m
        return 1.0, None

    def _cut_corner(self, gaps: Gaps, measured: Joints, target: Joints, motion: Joints) -> str | None:
        """An arm that lags heads straight for its target, and so takes a bend on the inside."""
        lag, levers_m = stepped(measured, target, -1.0), gaps.longest_levers_m
        behind = min(sum(map(mul, lag, motion)) / (sum(map(mul, motion, motion)) or 1.0), 0.0)
        if _length_m(levers_m, stepped(lag, motion, -behind)) < self._graze_m * 2:
            return None
        end = stepped(target, motion, 1.0)
        samples = max(_samples(_length_m(levers_m, stepped(end, measured, -1.0))), 2)
        for sample in range(1, samples):
            gaps_m = self._at(gaps, _between(measured, end, sample / samples))
            if narrow := {words: gap_m for words, gap_m in gaps_m.items() if gap_m < -self._graze_m}:
                anyway_m = self._at(gaps, _between(measured, target, sample / samples))
                for words, gap_m in narrow.items():
                    allowed_m = min(anyway_m.get(words, FAR_M), self._inside_m.get(words, 0) - self._graze_m)
                    if gap_m < allowed_m - _NOISE_M:
                        return words
        return None

    def _prove(self, gaps: Gaps, measured: Joints, target: Joints, motion: Joints) -> None:
        shares = [lever_m / FAR_M for lever_m in gaps.longest_levers_m]
        to_others_m = dict.fromkeys(gaps.others_levers_m, FAR_M)
        for words, gap_m in self._least_m.items():
            if not any(levers_m := gaps.levers_m[words]):
                continue  # only the other arm can close it
            if gap_m <= 0:
                return
            shares = [max(share, lever_m / gap_m) for share, lever_m in zip(shares, levers_m, strict=True)]
            if name := gaps.other_arm.get(words):
                to_others_m[name] = min(to_others_m[name], gap_m)
        others = {n: (self._others[n].way, self._others[n].swell_m, m) for n, m in to_others_m.items()}
        self._proof, self._used_by_others = _Proof(measured, target, motion, shares, others), 0.0

    def begin_rehearsal(self, joint: Joints) -> None:
        gaps = self._built()
        others = {name: each.stance.joint for name, each in self._others.items() if each.stance}
        for name in gaps.others_levers_m:
            gaps.place(name, [others[name]])
        self._rehearsed = joint, others, {words: m for words, m in self._at(gaps, joint).items() if m < 0}

    def rehearse(self, joint: Joints, others: Mapping[str, Joints]) -> str | None:
        """What would stop the arm on its way to a path's next joints. It meets only the arms named."""
        gaps, (before, others_before, inside_m) = self._built(), self._rehearsed
        moving = {name: others[name] for name in gaps.others_levers_m if name in others}
        others_before = moving | others_before
        length_m = _length_m(gaps.longest_levers_m, stepped(joint, before, -1.0))
        for name, theirs in moving.items():
            length_m += _length_m(gaps.others_levers_m[name], stepped(theirs, others_before[name], -1.0))
        for sample in range(1, (samples := _samples(length_m)) + 1):
            for name, theirs in moving.items():
                gaps.place(name, [_between(others_before[name], theirs, sample / samples)])
            gaps_m = self._at(gaps, _between(before, joint, sample / samples))
            for words, gap_m in gaps_m.items():
                is_met = words not in gaps.other_arm or gaps.other_arm[words] in moving
                if is_met and gap_m < inside_m.get(words, 0.0) - _REHEARSED_INSIDE_M:
                    return words
            inside_m = {words: min(max(m, gaps_m.get(words, 0.0)), 0.0) for words, m in inside_m.items()}
        self._rehearsed = joint, others_before | moving, inside_m
        return None
