"""The motion gate of an arm whose targets are joint angles.

It works in two stages. The first cuts the wanted velocity down, so that the arm eases up to each limit. The
second makes the promise: a step is taken only if the target could brake from it, in a straight line, without
passing any limit. Otherwise the target brakes, which the step before has shown to be safe.
"""

import math
from collections.abc import Sequence

from recorder.model.kinematics import Kinematics
from recorder.motion.gates.arm import RATING_SHARE, ArmGate, excess_lead
from recorder.motion.gates.gate import BRAKE_SHARE, GAIN_PER_S, Measured
from recorder.motion.gates.guard import SINGULARITY_STOP_RAD, Boundary, for_each_joint, joint_boundaries
from recorder.motion.gates.walls import Walls
from recorder.motion.shaping import peak, peaked, stepped, stoppable_speed
from recorder.pose import compose, displacement, invert
from recorder.pose.jacobians import joint_motion
from recorder.schema.limits import Limits

_LEAD_SHARE, _LAST_LEAD_SHARE = 0.95, 0.99  # aim inside the lead limit, since passing it latches
_SLACK_RAD = 0.02
_OVERRUN_RAD = 0.01  # of the room that is left before a joint's limit, braking may use this much
_LEAST_AHEAD_S = 0.02
_SLIDING_ROUNDS = 3  # in a corner, mending one limit breaks another
_AT_REST_RAD_S = 0.1  # the flicker of a leader's encoder is slower
_REPORTED_RAD, _PUSHED_RAD_S = 0.03, 1.0  # a leader that only rests on its own stop is not worth a notice
_RESTING_RAD = 0.15  # by which the stops of two arms of one kind may differ
_BLOCKED_SHARE = 0.05
_PUCK_GAIN_PER_S, _PUCK_DAMPING_M, _PUCK_METRES_A_RADIAN = 4.0, 0.002, 0.05
_HOME_GAIN_PER_S = 8.0
_LEVER_M = 1.0


class JointGate(ArmGate):
    """Its velocities are those of the joints, in radians a second."""

    kinematics: Kinematics

    def __init__(
        self,
        limits: Limits,
        period_s: float,
        kinematics: Kinematics,
        joint_limits_rad: Sequence[tuple[float, float]],
        *,
        sag_rad: float = 0.0,
    ) -> None:
        super().__init__(limits, period_s, sag_rad=sag_rad)
        self.use_geometry(kinematics, joint_limits_rad)
        self.still = (0.0,) * len(joint_limits_rad)
        self._velocity: Sequence[float] = self.still
        self._gain_per_s = min(GAIN_PER_S, 1 / self._max_dt_s)  # more would overshoot in one late tick
        self._obstacle: Boundary | None = None
        self._blockage: str | None = None

    def use_geometry(self, kinematics: Kinematics, joint_limits_rad: Sequence[tuple[float, float]]) -> None:
        self.kinematics, self._walls = kinematics, Walls(kinematics, self.limits)
        self.ranges = ranges = self.limits.joint_ranges(joint_limits_rad)
        self._ends = joint_boundaries(kinematics)
        self._stops = [
            (a + end.stop_rad, b - end.stop_rad) for (a, b), end in zip(ranges, self._ends, strict=True)
        ]
        self._most_leads = for_each_joint(kinematics, self.limits.max_lead_rad, self.limits.max_lead_m)

    @property
    def holds_back(self) -> bool:
        return "speed" in self.clamps

    @property
    def moving(self) -> bool:
        return peak(self._velocity) > _AT_REST_RAD_S

    @property
    def obstacle(self) -> str | None:
        return str(self._obstacle) if self._obstacle else None

    @property
    def blockage(self) -> str | None:
        return self._blockage

    @property
    def _accel_m_s2(self) -> float:
        return self.limits.max_joint_accel_rad_s2 * _LEVER_M

    def place_of(self, arm: Measured) -> Sequence[float]:
        return arm.holding or arm.joint

    def home(self, arm: Measured) -> Sequence[float] | None:
        limits, kinematics = self.limits, self.kinematics
        if limits.home_joint_rad or not limits.home_pose:
            return limits.home_joint_rad
        to_flange = compose(invert(arm.pose), kinematics.forward(arm.joint))
        return kinematics.inverse(compose(limits.home_pose, to_flange), arm.joint)

    def target_joints(self, arm: Measured) -> Sequence[float]:
        return self.target

    def place_at(self, joint: Sequence[float], arm: Measured) -> Sequence[float]:
        """A leader that rests on its own stop, a little past the follower's, asks for the follower's stop."""
        nearest = (
            min(max(angle, min(low, at)), max(high, at))
            for angle, at, (low, high) in zip(joint, self.target, self._stops, strict=True)
        )
        return [a if abs(a - b) <= _RESTING_RAD else b for a, b in zip(nearest, joint, strict=True)]

    def tool_pose(self, arm: Measured) -> Sequence[float]:
        forward = self.kinematics.forward
        return compose(forward(self.target), compose(invert(forward(arm.joint)), arm.pose))

    def towards_pose(self, pose: Sequence[float], arm: Measured) -> Sequence[float]:
        self._walls.measure(arm.joint, arm.pose)
        place = stepped(self.target, self._joint_motion(displacement(self.tool_pose(arm), pose)), 1.0)
        return self._short_of_boundaries(self.follow(place, place, 1.0, place, stops=True))

    def from_twist(self, twist: Sequence[float]) -> Sequence[float]:
        if not any(twist) or not math.isfinite(sum(map(abs, twist))):
            return [sum(twist)] * len(self.still)  # which is still, or else something for `step` to latch on
        return self._short_of_boundaries(self._joint_motion(twist))

    def _joint_motion(self, motion: Sequence[float]) -> Sequence[float]:
        self._walls.locate(self.target)
        weights = {"metres_a_radian": _PUCK_METRES_A_RADIAN, "damping_m": _PUCK_DAMPING_M}
        return joint_motion(self._walls.jacobian(), motion, **weights)

    def _short_of_boundaries(self, velocity: Sequence[float]) -> Sequence[float]:
        """It slows as a whole before a joint limit or a singularity, or else the tool would veer off."""
        share = 1.0
        ahead = self._rooms_rad(stepped(self.target, velocity, 1e-6))
        for boundary, room_rad in self._rooms_rad(self.target).items():
            closing_rad_s = (room_rad - ahead[boundary]) / 1e-6
            if closing_rad_s > 0.01 and closing_rad_s * share > room_rad * _PUCK_GAIN_PER_S:
                share = max(room_rad, 0.0) * _PUCK_GAIN_PER_S / closing_rad_s
                self._meet(boundary, room_rad)
        return [rate * share for rate in velocity]

    def _rooms_rad(self, joint: Sequence[float]) -> dict[Boundary, float]:
        rooms = {
            self._ends[at]: min(angle - low, high - angle)
            for at, (angle, (low, high)) in enumerate(zip(joint, self._stops, strict=True))
        }
        singular = self.kinematics.singularities(joint).items()
        return rooms | {Boundary.singular(part): angle - SINGULARITY_STOP_RAD for part, angle in singular}

    def _meet(self, boundary: Boundary, room_rad: float) -> None:
        if room_rad < _REPORTED_RAD:
            self._obstacle = boundary

    def homewards(self, home: Sequence[float]) -> Sequence[float]:
        way = [(end - at) * _HOME_GAIN_PER_S for at, end in zip(self.target, home, strict=True)]
        velocity = peaked(way, self.limits.home_turn_rad_s)
        self._walls.locate(self.target)
        speed_m_s = math.hypot(*self._walls.twist(velocity)[:3])
        share = self.limits.home_speed_m_s / max(speed_m_s, self.limits.home_speed_m_s)
        return [rate * share for rate in velocity]

    def follow(
        self,
        start: Sequence[float],
        end: Sequence[float],
        span_s: float,
        due: Sequence[float],
        *,
        stops: bool,
    ) -> Sequence[float]:
        brake, error = 2 * self.limits.max_joint_accel_rad_s2 * BRAKE_SHARE, stepped(due, self.target, -1.0)
        correction = peaked([rad * self._gain_per_s for rad in error], math.sqrt(brake * peak(error)))
        velocity = stepped(correction, stepped(end, start, -1.0), 1 / span_s)
        left_rad = peak(stepped(end, self.target, -1.0)) if stops else math.inf
        return peaked(velocity, min(math.sqrt(brake * left_rad), left_rad / self._max_dt_s))

    def begin_rehearsal(self, arm: Measured) -> None:
        self._rehearse_from(self.target)
        self._walls.measure(arm.joint, arm.pose)

    def rehearse(self, place: Sequence[float]) -> str | None:
        before, position = self.rehearsed_joint, self._walls.position
        fault = self._leaves_box(position(before), position(place))
        for at, (low, high) in enumerate(self._stops):
            if not min(low - _OVERRUN_RAD, before[at]) <= place[at] <= max(high + _OVERRUN_RAD, before[at]):
                fault = str(self._ends[at])
        if fault:
            return f"at {[round(angle, 3) for angle in place]}, {fault}"
        self.rehearsed_joint = place
        return None

    def _start(self, arm: Measured) -> str | None:
        self._walls.forget()
        self._walls.measure(arm.joint, arm.pose)
        return super()._start(arm)

    def _halt(self) -> None:
        self._velocity, self._blockage = self.still, None

    def _advance(self, velocity: Sequence[float], arm: Measured, dt_s: float) -> Sequence[float] | None:
        wanted, target = velocity if any(velocity) else self._give_way(arm), self.target
        self._blockage = None
        if any(wanted) or any(self._velocity):
            self._walls.measure(arm.joint, arm.pose)
            self._walls.locate(target)
            self._accelerate(self._cut_down(wanted, arm, dt_s), arm, dt_s)
            target = stepped(target, self._velocity, dt_s)
        if self._obstacle and self._rooms_rad(target)[self._obstacle] > 2 * _REPORTED_RAD:
            self._obstacle = None
        leads = zip(stepped(target, arm.joint, -1.0), self._most_leads, strict=True)
        return None if any(abs(lead) > most for lead, most in leads) else target

    def _give_way(self, arm: Measured) -> Sequence[float]:
        """With nothing asked, take back a lead that the arm is not closing, or it would catch up later."""
        leads, slack_rad = stepped(self.target, arm.joint, -1.0), _SLACK_RAD + self._sag_rad
        velocity = [
            -10 * math.copysign(excess_lead(abs(lead), abs(rate), slack_rad), lead)
            for lead, rate in zip(leads, arm.joint_vel, strict=True)
        ]
        if any(velocity):
            self._note("lead")
        return velocity

    def _slow(self, velocity: Sequence[float], most_rad_s: float, clamp: str) -> Sequence[float]:
        if (slowed := peaked(velocity, most_rad_s)) is not velocity:
            self._note(clamp)
        return slowed

    def _cut_down(self, wanted: Sequence[float], arm: Measured, dt_s: float) -> Sequence[float]:
        limits = self.limits
        velocity = asked = self._slow(wanted, limits.max_joint_speed_rad_s, "joint_speed")
        ahead_s = peak((*velocity, *self._velocity)) / (2 * BRAKE_SHARE * limits.max_joint_accel_rad_s2)
        ahead_s += max(_LEAST_AHEAD_S, 2 * self._max_dt_s)
        for _ in range(_SLIDING_ROUNDS if any(velocity) else 0):
            in_range = self._keep_to_ranges(velocity, ahead_s)
            if (velocity := self._walls.slide(in_range, ahead_s)) is in_range:
                break
            self._note("workspace")
        velocity = peaked(self._keep_to_ranges(velocity, ahead_s), peak(asked))
        velocity = self._keep_to_ratings(velocity, ahead_s)
        if peak(velocity) < peak(asked) * _BLOCKED_SHARE:
            self._blockage = self._why_blocked()
        if not (fastest := peak(velocity)):
            return velocity
        twist = self._walls.twist(velocity)
        most_m_s, most_rad_s = limits.tool_speeds(by_hand=self.by_hand)
        over = max(math.hypot(*twist[:3]) / most_m_s, math.hypot(*twist[3:]) / most_rad_s)
        slowed = self._slow(velocity, fastest / max(over, 1.0), "speed")
        # Should the arm stop dead, the target must still be able to brake within its lead.
        room_rad = min(
            (most * _LEAD_SHARE - (at - measured) * math.copysign(1, rate)) * fastest / abs(rate)
            for rate, at, measured, most in zip(
                velocity, self.target, arm.joint, self._most_leads, strict=True
            )
            if rate
        )
        return self._slow(
            slowed, stoppable_speed(room_rad, 0.9 * limits.max_joint_accel_rad_s2, dt_s), "lead"
        )

    def _why_blocked(self) -> str:
        if "workspace" in self.clamps:
            return "the way leads out of the workspace box"
        rooms = self._rooms_rad(self.target)
        return str(min((each for each in rooms if each.kind == "joint_limit"), key=rooms.__getitem__))

    def _keep_to_ranges(self, velocity: Sequence[float], ahead_s: float) -> Sequence[float]:
        """Each joint eases up to its own stop, and the others go on."""
        allowed = []
        for at, (rate, angle, (low, high)) in enumerate(zip(velocity, self.target, self._stops, strict=True)):
            room_rad = max(high - angle if rate > 0 else angle - low, 0.0)
            if abs(rate) * ahead_s > room_rad:
                if abs(rate) - room_rad / ahead_s > _AT_REST_RAD_S:
                    self._note("joint_limit")
                if abs(rate) > _PUSHED_RAD_S:
                    self._meet(self._ends[at], room_rad)
                rate = math.copysign(room_rad / ahead_s, rate)
            allowed.append(rate)
        return allowed

    def _keep_to_ratings(self, velocity: Sequence[float], ahead_s: float) -> Sequence[float]:
        """Some controllers allow a joint less speed the nearer it is to its stop, and halt if it has more."""
        rated = self.kinematics.speed_ranges_rad_s(stepped(self.target, velocity, ahead_s))
        allowed = [
            min(max(rate, least * RATING_SHARE), most * RATING_SHARE)
            for rate, (least, most) in zip(velocity, rated, strict=False)
        ]
        if allowed and peak(stepped(allowed, velocity, -1.0)) > _AT_REST_RAD_S:
            self._note("joint_speed")
        return allowed or velocity

    def _accelerate(self, aim: Sequence[float], arm: Measured, dt_s: float) -> None:
        velocity = self._nearer_to(aim, dt_s)
        if clamp := self._cannot_brake(velocity, arm, dt_s):
            self._note(clamp)
            velocity = self._nearer_to(self.still, dt_s)
        stop_s = peak(velocity) / self.limits.max_joint_accel_rad_s2
        if (share := self._clear_share(arm, self.target, velocity, stop_s)) < 1:
            slowed = [rate * share for rate in velocity]
            velocity = (
                slowed if self._nearer_to(slowed, dt_s) is slowed else self._nearer_to(self.still, dt_s)
            )
            self._blockage = self._blockage if any(velocity) else self.near
        self._velocity = velocity

    def _nearer_to(self, aim: Sequence[float], dt_s: float) -> Sequence[float]:
        change = stepped(aim, self._velocity, -1.0)
        allowed = peaked(change, self.limits.max_joint_accel_rad_s2 * dt_s)
        return aim if allowed is change else stepped(self._velocity, allowed, 1.0)

    def _cannot_brake(self, velocity: Sequence[float], arm: Measured, dt_s: float) -> str | None:
        """The limit that the target would pass if it took this step and then braked."""
        span_s = dt_s + peak(velocity) / (2 * self.limits.max_joint_accel_rad_s2)
        ends = stepped(self.target, velocity, span_s)
        joints = zip(self.target, ends, arm.joint, self._stops, self._most_leads, strict=True)
        for at, end, measured, (low, high), most_lead in joints:
            if not min(low - _OVERRUN_RAD, at) <= end <= max(high + _OVERRUN_RAD, at):
                return "joint_limit"
            if abs(end - measured) > max(most_lead * _LAST_LEAD_SHARE, abs(at - measured)):
                return "lead"
        return None if self._walls.admits(velocity, span_s) else "workspace"
