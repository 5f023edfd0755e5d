"""A pose gate's knowledge of the joints: how fast a motion would turn them, and where it must stop short."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from operator import sub
from typing import NamedTuple

from recorder.model.chain import Chain
from recorder.model.kinematics import Kinematics
from recorder.motion.gates.arm import RATING_SHARE
from recorder.motion.shaping import stepped
from recorder.pose import compose, invert, turned
from recorder.schema.limits import Limits

SINGULARITY_STOP_RAD = 0.2
JOINT_LIMIT_STOP_RAD, _SLIDE_STOP_M = 0.05, 0.015
# Nearer than this, a controller may find no joints for a pose a few micrometres from the one that it has.
_TOO_NEAR_RAD = {"singularity": 0.008, "reach": 0.025}
# Singularities that are near at once magnify each other, and a calibration error then misleads the gate.
_NEAR_RAD, _LEAST_COMPOUND = 0.3, 0.1
# The shares of max_joint_speed_rad_s that are aimed for, and that are never passed. What is left over
# covers the difference between the nominal geometry and the real arm's.
_AIM_SHARE, _MOST_SHARE = 0.9, 0.95
_PROBE_S = 1e-6
_LEAD_S, _LEAD_BRAKE_S = 0.15, 0.02  # a joint's target leads it by no more than this time at full speed
_ARRIVED_RAD, _REPORTED_RAD = 0.001, 0.03
_GRAZE_RAD_S = 0.01  # motion along a boundary seems to approach it this slowly
_NOISE_RAD_S = 1e-6
_MAX_TRIES = 6
# A leg is easy if it is this short, and keeps to this share of what the most hindered joint may do.
_LEG_S, _EASY_RAD, _EASY_SHARE = 0.012, 0.02, 0.8
# What lies between the flange and the tool is found again after this many easy steps, or this far a turn.
_CARRIED_STEPS, _CARRIED_RAD = 24, 0.03


class Boundary(NamedTuple):
    """A place that the arm must stop short of."""

    kind: str  # joint_limit, singularity or reach, as counted in an episode's clamps
    part: str
    stop_rad: float

    @classmethod
    def singular(cls, part: str) -> "Boundary":
        return cls("reach" if part == "reach" else "singularity", part, SINGULARITY_STOP_RAD)

    def __str__(self) -> str:
        if self.kind == "reach":
            return "the arm is at the edge of its reach"
        return f"{self.part} is near {'a singularity' if self.kind == 'singularity' else 'its limit'}"


def for_each_joint(kinematics: Kinematics, radians: float, metres: float) -> list[float]:
    """The second figure is for a joint that slides."""
    if not isinstance(kinematics, Chain):
        return [radians] * len(kinematics.joint_names)
    return [metres if link.kind == "prismatic" else radians for link in kinematics.robot.joints]


def joint_boundaries(kinematics: Kinematics) -> list[Boundary]:
    stops = for_each_joint(kinematics, JOINT_LIMIT_STOP_RAD, _SLIDE_STOP_M)
    return [Boundary("joint_limit", *each) for each in zip(kinematics.joint_names, stops, strict=True)]


def advanced(pose: Sequence[float], twist: Sequence[float], time_s: float) -> tuple[float, ...]:
    x, y, z, rx, ry, rz = twist
    rotation = turned(pose[3:], (rx * time_s, ry * time_s, rz * time_s)) if rx or ry or rz else pose[3:]
    return (pose[0] + x * time_s, pose[1] + y * time_s, pose[2] + z * time_s, *rotation)


@dataclass(slots=True)
class _Leg:
    """A short way ahead at one velocity of the tool, on which no limit is near. Its end has been solved."""

    twist: Sequence[float]
    velocity: Sequence[float]  # of the joints
    most_lead_rad: float  # from which it would no longer be easy
    left_s: float


class JointGuard:
    """Says what share of a tool velocity the joints allow. It only slows a motion, and never bends it."""

    def __init__(
        self, kinematics: Kinematics, joint_limits_rad: Sequence[tuple[float, float]], limits: Limits
    ) -> None:
        self._kinematics, (self._lows, self._highs) = kinematics, zip(*joint_limits_rad, strict=True)
        self._max_rad_s = limits.max_joint_speed_rad_s
        # Near a boundary, the speed towards it is this times the angle left. The tool's own limits on
        # acceleration must be able to follow that.
        self._gain_per_s = min(
            self._max_rad_s / limits.joint_margin_rad,
            limits.max_accel_m_s2 / limits.max_speed_m_s / 2,
            limits.max_turn_accel_rad_s2 / limits.max_turn_rad_s / 2,
        )
        self._boundaries = joint_boundaries(kinematics)
        self._boundaries += map(Boundary.singular, kinematics.singularities([0.0] * len(joint_limits_rad)))
        self._stops_rad = [each.stop_rad for each in self._boundaries]
        self.obstacle: Boundary | None = None  # the one that has stopped the arm, until it has backed away
        self.blocked = False  # whether it stopped the last step
        self._measured: Sequence[float] = ()
        self._to_flange: Sequence[float] = ()
        self.joint: Sequence[float] | None = None  # predicted for the present target
        self.velocity: Sequence[float] = ()  # of the joints, in the step that was last permitted
        self._angles: Sequence[float] = ()  # from there to each boundary
        self._clearance = 0.0  # 1 where the arm stops short of the nearest singularity
        self._pose: Sequence[float] = ()  # measured
        self._turned_flange: tuple[Sequence[float], Sequence[float]] = ((), ())  # by the tool's rotation
        self._calibrated: Sequence[float] = ()  # the measured joints from which `_to_flange` was found
        self._carried = 0  # the steps since then, over which `joint` has been carried along legs
        self._leg: _Leg | None = None
        self._easy_step: tuple[Sequence[float], _Leg, float] | None = None  # its end, its leg and its time
        self._rated: tuple[Sequence[tuple[float, float]], float] = ((), math.inf)  # with the least of them

    def _angles_at(self, joint: Sequence[float]) -> list[float]:
        to_limits = map(min, map(sub, joint, self._lows), map(sub, self._highs, joint))
        return [*to_limits, *self._kinematics.singularities(joint).values()]

    def _solve(self, pose: Sequence[float], near: Sequence[float]) -> Sequence[float] | None:
        if (rotation := pose[3:]) != self._turned_flange[0]:
            self._turned_flange = rotation, compose((0.0, 0.0, 0.0, *rotation), self._to_flange)
        x, y, z, rx, ry, rz = self._turned_flange[1]
        return self._kinematics.inverse((pose[0] + x, pose[1] + y, pose[2] + z, rx, ry, rz), near)

    def refusal(self, joint: Sequence[float]) -> str | None:
        """Why an arm that stands at these joints cannot be given poses."""
        pairs = zip(self._angles_at(joint), self._boundaries, strict=True)
        near = sorted(
            (angle, each) for angle, each in pairs if each.kind != "joint_limit" and angle < _NEAR_RAD
        )
        compounded = len(near) > 1 and math.prod(angle / _NEAR_RAD for angle, _ in near) < _LEAST_COMPOUND
        if compounded or any(angle < _TOO_NEAR_RAD[each.kind] for angle, each in near):
            places = " and ".join(str(each) for _, each in near)
            return f"{places}, too near to be steered: turn the joints away from there with the pendant"
        return None

    def locate(self, joint: Sequence[float], pose: Sequence[float], target: Sequence[float]) -> None:
        """Begin a step, from the measured joints and pose.

        Whatever lies between the nominal flange and the measured pose counts as the tool. That takes in
        this arm's own calibration too, so the prediction is exact where the arm stands. Far from every limit
        it is carried on from the last step for a while, unless the arm has a free elbow that may have swung.
        """
        step, self._easy_step = self._easy_step, None
        self._measured, self._pose, self.blocked = joint, pose, False
        if (
            step
            and step[0] == target
            and self.joint
            and len(joint) == len(pose)
            and self._carried < _CARRIED_STEPS
            and math.dist(joint, self._calibrated) < _CARRIED_RAD
            and not self.obstacle
        ):
            _, self._leg, dt_s = step
            self._leg.left_s -= dt_s
            self.joint, self._angles = stepped(self.joint, self._leg.velocity, dt_s), ()
            self._carried += 1
        else:
            self._find(target)

    def _find(self, target: Sequence[float]) -> None:
        joint = self._calibrated = self._measured
        self._to_flange = compose(invert(self._pose), self._kinematics.forward(joint))
        self._carried, self._turned_flange, self._leg = 0, ((), ()), None
        self.joint = self._solve(target, joint)
        self._measure(self.joint or joint)
        if self.obstacle:
            angle = self._angles[self._boundaries.index(self.obstacle)]
            self.obstacle = self.obstacle if angle < self.obstacle.stop_rad + 2 * _REPORTED_RAD else None

    def _measure(self, joint: Sequence[float]) -> None:
        self._angles = self._angles_at(joint)
        # Near a singularity a small motion of the tool swings the joints far, and the prediction is less
        # exact, so they go slower there.
        self._clearance = min(self._angles[len(joint) :], default=math.inf) / SINGULARITY_STOP_RAD

    def _easy_leg(self, target: Sequence[float], twist: Sequence[float], dt_s: float) -> _Leg | None:
        """Most steps are far from every limit, and one solution then serves several. For any other step
        there is none, and the prediction is made exact again.
        """
        if (joint := self.joint) and dt_s:
            if not ((leg := self._leg) and leg.twist == twist and leg.left_s >= dt_s):
                leg = self._leg = self._new_leg(joint, target, twist, max(dt_s, _LEG_S))
            if leg and math.dist(joint, self._measured) < leg.most_lead_rad:
                return leg
        if self._carried:
            self._find(target)
        return None

    def _new_leg(
        self, joint: Sequence[float], target: Sequence[float], twist: Sequence[float], time_s: float
    ) -> _Leg | None:
        if not self._angles:
            self._measure(joint)
        if self._clearance < 2 or (ahead := self._solve(advanced(target, twist, time_s), joint)) is None:
            return None
        if (rated := self._kinematics.speed_ranges_rad_s(joint)) is not self._rated[0]:
            self._rated = rated, min((min(-least, most) for least, most in rated), default=math.inf)
        turns, angles = [*map(sub, ahead, joint)], self._angles_at(ahead)
        turn_rad = max(*map(abs, turns), *map(sub, self._angles, angles))
        most_rad_s = min(
            self._max_rad_s * _AIM_SHARE,
            self._rated[1] * RATING_SHARE,
            (min(map(sub, angles, self._stops_rad)) - _REPORTED_RAD) * self._gain_per_s,
        )
        if not turn_rad < min(most_rad_s * _EASY_SHARE * time_s, _EASY_RAD):
            return None
        most_lead_rad = self._max_rad_s * _LEAD_S - turn_rad / time_s / _EASY_SHARE * _LEAD_BRAKE_S
        return _Leg(twist, [turn / time_s for turn in turns], most_lead_rad, time_s)

    def pace(self, target: Sequence[float], twist: Sequence[float], dt_s: float) -> tuple[float, str]:
        """The share of a wanted velocity to aim for, and the kind of limit that sets it."""
        if self._easy_leg(target, twist, dt_s):
            return 1.0, ""
        joint = self.joint
        ahead = joint and self._solve(advanced(target, twist, _PROBE_S), joint)
        if not joint or not ahead:
            return 0.0, "reach"
        most_rad_s = self._max_rad_s * _AIM_SHARE * min(self._clearance / 2, 1.0)
        share, kind = 1.0, ""
        rated = self._kinematics.speed_ranges_rad_s(joint) or [(-math.inf, math.inf)] * len(joint)
        for after, before, measured, (least, most) in zip(ahead, joint, self._measured, rated, strict=True):
            speed = abs(after - before) / _PROBE_S
            allowed = min(most_rad_s, (most if after > before else -least) * RATING_SHARE)
            if speed * share > allowed:
                share, kind = allowed / speed, "joint_speed"
            lead = (before - measured) * math.copysign(1, after - before)
            catchable = max(self._max_rad_s * _LEAD_S - lead, 0.0) / _LEAD_BRAKE_S
            if speed * share > catchable + _GRAZE_RAD_S:
                share, kind = catchable / speed, "lead"
        for boundary, before, after in zip(
            self._boundaries, self._angles, self._angles_at(ahead), strict=True
        ):
            closing, room = (before - after) / _PROBE_S, before - boundary.stop_rad
            allowed = room * self._gain_per_s if room > _ARRIVED_RAD else 0.0
            ignored = _GRAZE_RAD_S if before > boundary.stop_rad * 0.75 else _NOISE_RAD_S
            if closing > ignored and closing * share > allowed:
                share, kind = allowed / closing, boundary.kind
                if room < _REPORTED_RAD:
                    self.obstacle, self.blocked = boundary, True
        return share, kind

    def permit(self, target: Sequence[float], twist: Sequence[float], dt_s: float) -> float:
        """The share of this very step that is safe. It backs up `pace`, whose aim takes time to reach."""
        if leg := self._easy_leg(target, twist, dt_s):
            self.velocity, self._easy_step = leg.velocity, (advanced(target, twist, dt_s), leg, dt_s)
            return 1.0
        self._easy_step = None
        joint, share, self.velocity = self.joint, 1.0, ()
        most_rad = self._max_rad_s * _MOST_SHARE * min(self._clearance, 1.0) * dt_s
        for _ in range(_MAX_TRIES if joint else 0):
            assert joint is not None
            ahead = self._solve(advanced(target, twist, dt_s * share), joint)
            if ahead is None or self._goes_too_near(ahead, dt_s):
                share /= 2
            elif (turn_rad := max(map(abs, map(sub, ahead, joint)))) > most_rad:
                share *= most_rad / turn_rad * 0.999
            else:
                self.velocity = [(after - before) / dt_s for after, before in zip(ahead, joint, strict=True)]
                return share
        return 0.0

    def joints_after(
        self, target: Sequence[float], twist: Sequence[float], time_s: float
    ) -> Sequence[float] | None:
        return self.joint and self._solve(advanced(target, twist, time_s), self.joint)

    def _goes_too_near(self, joint: Sequence[float], dt_s: float) -> bool:
        pairs = zip(self._boundaries, self._angles, self._angles_at(joint), strict=True)
        return any(
            after < min(each.stop_rad / 2, before - _NOISE_RAD_S * dt_s) for each, before, after in pairs
        )

    def rehearse(self, pose: Sequence[float], near: Sequence[float]) -> tuple[Sequence[float], str | None]:
        """The joints for the next pose of a path, and why the arm could not go there. Call `locate` first."""
        joint = self._solve(pose, near)
        if joint is None:
            return near, "it is out of the arm's reach"
        pairs = zip(self._boundaries, self._angles_at(near), self._angles_at(joint), strict=True)
        for boundary, before, after in pairs:
            if after < min(boundary.stop_rad * 0.75, before - _NOISE_RAD_S):
                return joint, str(boundary)
        return joint, None
