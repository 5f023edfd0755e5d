"""The motion gate of an arm whose targets are tool poses."""

import math
from collections.abc import Sequence
from functools import partial
from operator import le, mul, sub

from recorder.model.kinematics import Kinematics
from recorder.motion.gates.arm import ArmGate, excess_lead
from recorder.motion.gates.gate import BRAKE_SHARE, GAIN_PER_S, Measured
from recorder.motion.gates.guard import JointGuard
from recorder.motion.shaping import STILL, capped, difference, room_ahead, scaled, stoppable_speed, towards
from recorder.pose import Vec3, compose, invert, turn_between, turned
from recorder.schema.actions import POSITION, ROTATION, pose_distance
from recorder.schema.limits import Limits

_ZERO: Vec3 = (0.0, 0.0, 0.0)
_CRAWL = 0.1  # the share of full speed left at a joint limit or singularity, so the operator can back out
_OUTSIDE_M = 0.001  # less than this beyond a wall is measurement noise
_LEAD_SHARE, _LAST_LEAD_SHARE = 0.9, 0.99  # aim inside the lead limit, since passing it latches
_SLACK_M, _SLACK_RAD = 0.002, 0.02
_TOOL_M = 0.25  # about how far from the tool's tip its wrist is
_REACH_M = 1.0  # about how far the tool sags for each radian that the joints do


class PoseGate(ArmGate):
    """Its velocities are twists in the base frame: metres a second, and then radians a second."""

    still = STILL

    def __init__(self, limits: Limits, period_s: float, *, sag_rad: float = 0.0) -> None:
        super().__init__(limits, period_s, sag_rad=sag_rad)
        self.joints: JointGuard | None = None  # None for an arm whose kinematics are not known
        self.ranges = limits.box
        self._velocity = self._spin = _ZERO
        self._rehearsed: Sequence[float] = STILL

    def use_geometry(self, kinematics: Kinematics, joint_limits_rad: Sequence[tuple[float, float]]) -> None:
        self.kinematics = kinematics
        self.joints = JointGuard(kinematics, self.limits.joint_ranges(joint_limits_rad), self.limits)

    @property
    def moving(self) -> bool:
        return self._velocity != _ZERO or self._spin != _ZERO

    @property
    def obstacle(self) -> str | None:
        return str(self.joints.obstacle) if self.joints and self.joints.obstacle else None

    @property
    def blockage(self) -> str | None:
        if "collision" in self.clamps and not self.moving:
            return self.near
        return self.obstacle if self.joints and self.joints.blocked else None

    @property
    def _accel_m_s2(self) -> float:
        return self.limits.max_accel_m_s2 + self.limits.max_turn_accel_rad_s2 * _TOOL_M

    def place_of(self, arm: Measured) -> Sequence[float]:
        return arm.pose

    def home(self, arm: Measured) -> Sequence[float] | None:
        return self.limits.home_pose

    def target_joints(self, arm: Measured) -> Sequence[float]:
        return arm.joint

    def place_at(self, joint: Sequence[float], arm: Measured) -> Sequence[float]:
        assert self.kinematics is not None  # a rig with a leader is refused without them
        forward = self.kinematics.forward
        return compose(forward(joint), compose(invert(forward(arm.joint)), arm.pose))

    def tool_pose(self, arm: Measured) -> Sequence[float]:
        return self.target

    def towards_pose(self, pose: Sequence[float], arm: Measured) -> Sequence[float]:
        return self.follow(pose, pose, 1.0, pose, stops=True)

    def from_twist(self, twist: Sequence[float]) -> Sequence[float]:
        return twist

    def homewards(self, home: Sequence[float]) -> Sequence[float]:
        return towards(self.target, home, self.limits.home_speed_m_s, self.limits.home_turn_rad_s)

    def follow(
        self,
        start: Sequence[float],
        end: Sequence[float],
        span_s: float,
        due: Sequence[float],
        *,
        stops: bool,
    ) -> Sequence[float]:
        target, limits = self.target, self.limits
        left_m, left_rad = pose_distance(target, end) if stops else (math.inf, math.inf)
        leg, error = (
            turn_between(start[ROTATION], end[ROTATION]),
            turn_between(target[ROTATION], due[ROTATION]),
        )
        return (
            *_follow(difference(end, start), span_s, difference(due, target), left_m, limits.max_accel_m_s2),
            *_follow(leg, span_s, error, left_rad, limits.max_turn_accel_rad_s2),
        )

    def begin_rehearsal(self, arm: Measured) -> None:
        self._rehearsed = arm.pose
        self._rehearse_from(arm.joint)
        if self.joints:
            self.joints.locate(arm.joint, arm.pose, self.target)

    def rehearse(self, place: Sequence[float]) -> str | None:
        before, joint = self._rehearsed, self.rehearsed_joint
        fault = self._leaves_box(before, place)
        if self.joints and not fault:
            joint, fault = self.joints.rehearse(place, joint)
        if fault:
            return f"at {[round(value, 3) for value in place[POSITION]]}, {fault}"
        self._rehearsed, self.rehearsed_joint = place, joint
        return None

    def _start(self, arm: Measured) -> str | None:
        return (self.joints and self.joints.refusal(arm.joint)) or super()._start(arm)

    def _halt(self) -> None:
        self._velocity = self._spin = _ZERO

    def _advance(self, twist: Sequence[float], arm: Measured, dt_s: float) -> Sequence[float] | None:
        limits = self.limits
        position, rotation = self.target[:3], self.target[3:]
        lead, lead_turn = difference(position, arm.pose), turn_between(arm.pose[3:], rotation)
        if not any(twist):
            wanted = self._give_way(lead, arm.pose_vel[:3], _SLACK_M + self._sag_rad * _REACH_M)
            wanted_spin = self._give_way(lead_turn, arm.pose_vel[3:], _SLACK_RAD + 3 * self._sag_rad)
        else:
            wanted, wanted_spin = scaled(twist, 1.0), scaled(twist[3:], 1.0)
        if wanted != _ZERO or wanted_spin != _ZERO or self.moving:
            self._change_velocity(wanted, wanted_spin, lead, lead_turn, arm, dt_s)
        if (v := self._velocity) != _ZERO:
            position = (position[0] + v[0] * dt_s, position[1] + v[1] * dt_s, position[2] + v[2] * dt_s)
            lead = difference(position, arm.pose)
        if self._spin != _ZERO:
            rotation = turned(rotation, scaled(self._spin, dt_s))
            lead_turn = turn_between(arm.pose[3:], rotation)
        if math.hypot(*lead) > limits.max_lead_m or math.hypot(*lead_turn) > limits.max_lead_rad:
            return None
        return (*position, *rotation)

    def _give_way(self, lead: Vec3, measured_velocity: Sequence[float], slack: float) -> Vec3:
        """With nothing asked, take back a lead that the arm is not closing, or it would catch up later."""
        if (length := math.hypot(*lead)) <= slack:
            return _ZERO
        if not (excess := excess_lead(length, math.hypot(*measured_velocity), slack)):
            return _ZERO
        self._note("lead")
        return scaled(lead, -10 * excess / length)

    def _cap(self, name: str, vector: Vec3, limit: float) -> Vec3:
        result = capped(vector, limit)
        if result is not vector:
            self._note(name)
        return result

    def _change_velocity(
        self, wanted: Vec3, spin: Vec3, lead: Vec3, lead_turn: Vec3, arm: Measured, dt_s: float
    ) -> None:
        """Cut the wanted velocity down to the limits, then accelerate towards it."""
        limits, joints = self.limits, self.joints
        share = min(max(arm.headroom, _CRAWL), 1.0)
        wanted = self._cap("speed", wanted, limits.max_speed_m_s)
        if share < 1:
            wanted = self._cap("joints", wanted, limits.max_speed_m_s * share)
        # Braking at half the limit leaves enough for three walls at once.
        wanted, forced = self._keep_to_workspace(wanted, limits.max_accel_m_s2 / 2, dt_s)
        most = _catchable(wanted, lead, arm.pose_vel[:3], limits.max_lead_m, limits.max_accel_m_s2, dt_s)
        wanted = self._cap("lead", wanted, most)
        turn_accel = limits.max_turn_accel_rad_s2
        if spin != _ZERO:
            spin = self._cap("speed", spin, limits.max_turn_rad_s)
            spin = self._cap("joints", spin, limits.max_turn_rad_s * share)
            most_turn = _catchable(spin, lead_turn, arm.pose_vel[3:], limits.max_lead_rad, turn_accel, dt_s)
            spin = self._cap("lead", spin, most_turn)
        if joints:
            joints.locate(arm.joint, arm.pose, self.target)
            wanted, spin = self._slow(wanted, spin, *joints.pace(self.target, (*wanted, *spin), dt_s))
        # The walls have first call on the acceleration; the command gets what is left.
        spare = limits.max_accel_m_s2 * dt_s - math.dist(forced, self._velocity)
        steps = max(spare, 0.0), turn_accel * dt_s
        velocity, next_spin = _approach(forced, wanted, steps[0]), _approach(self._spin, spin, steps[1])
        if joints and dt_s and joints.permit(self.target, (*velocity, *next_spin), dt_s) < 1:
            # Each at its own pace, the two parts make a motion that the joints did not agree to.
            velocity, next_spin = _approach_together((forced, self._spin), (wanted, spin), steps)
            safe = joints.permit(self.target, (*velocity, *next_spin), dt_s)
            velocity, next_spin = self._slow(velocity, next_spin, safe, "joint_speed")
        if joints and dt_s:
            velocity, next_spin = self._keep_clear(joints, arm, (velocity, next_spin), forced, steps, dt_s)
        self._velocity, self._spin = velocity, next_spin

    def _keep_clear(
        self,
        joints: JointGuard,
        arm: Measured,
        step: tuple[Vec3, Vec3],
        forced: Vec3,
        max_changes: Sequence[float],
        dt_s: float,
    ) -> tuple[Vec3, Vec3]:
        """Slow a step so that no link hits anything, or else brake straight on, which was found clear."""
        (velocity, spin), limits, present = step, self.limits, (forced, self._spin)
        stop_s = max(
            math.hypot(*velocity) / limits.max_accel_m_s2, math.hypot(*spin) / limits.max_turn_accel_rad_s2
        )
        joints_after = partial(joints.joints_after, self.target, (*velocity, *spin))
        share = self._clear_share(arm, joints.joint or arm.joint, joints.velocity, stop_s, joints_after)
        if share == 1:
            return step
        slowed = scaled(velocity, share), scaled(spin, share)
        if all(map(le, map(math.dist, slowed, present), max_changes)):
            return slowed
        velocity, spin = _approach_together(present, (_ZERO, _ZERO), max_changes)
        return self._slow(velocity, spin, joints.permit(self.target, (*velocity, *spin), dt_s), "joint_speed")

    def _slow(self, velocity: Vec3, spin: Vec3, share: float, name: str) -> tuple[Vec3, Vec3]:
        if share == 1:
            return velocity, spin
        self._note(name)
        return scaled(velocity, share), scaled(spin, share)

    def _keep_to_workspace(self, wanted: Vec3, brake: float, dt_s: float) -> tuple[Vec3, Vec3]:
        """Limit the wanted and the present velocity axis by axis, so that motion slides along a wall."""
        low, high, at = self.limits.workspace_min_m, self.limits.workspace_max_m, self.target
        nearest_m = min(*map(sub, at, low), *map(sub, high, at))
        if max(math.hypot(*wanted), math.hypot(*self._velocity)) < stoppable_speed(nearest_m, brake, dt_s):
            return wanted, self._velocity
        beyond = [max(low[i] - at[i], at[i] - high[i]) > _OUTSIDE_M for i in range(3)]
        allowed, forced = [], []
        for i in range(3):
            least = -stoppable_speed(at[i] - low[i], brake, dt_s)
            most = stoppable_speed(high[i] - at[i], brake, dt_s)
            only_inwards = any(beyond) and not beyond[i]
            allowed.append(0.0 if only_inwards else min(max(wanted[i], least), most))
            forced.append(min(max(self._velocity[i], least), most))
        if tuple(allowed) != wanted:
            self._note("workspace")
        return scaled(allowed, 1.0), scaled(forced, 1.0)


def _follow(leg: Vec3, span_s: float, error: Vec3, left: float, accel: float) -> Vec3:
    brake = 2 * accel * BRAKE_SHARE
    x, y, z = capped(scaled(error, GAIN_PER_S), math.sqrt(brake * math.hypot(*error)))
    return capped((leg[0] / span_s + x, leg[1] / span_s + y, leg[2] / span_s + z), math.sqrt(brake * left))


def _catchable(
    wanted: Vec3, lead: Vec3, arm_velocity: Sequence[float], max_lead: float, accel: float, dt_s: float
) -> float:
    """The highest speed along `wanted` at which the target stays within its lead.

    An arm that keeps up makes room as it goes, so its ordinary lag costs no speed. Should it stop dead,
    the target must still be able to brake in time.
    """
    if not (speed := math.hypot(*wanted)):
        return 0.0
    if speed <= stoppable_speed(max_lead * _LEAD_SHARE - math.hypot(*lead), accel / 2, dt_s):
        return speed  # whichever way it goes
    following = max(sum(map(mul, arm_velocity, wanted)) / speed, 0.0)
    return min(
        following + stoppable_speed(room_ahead(lead, wanted, max_lead * _LEAD_SHARE), accel / 2, dt_s),
        stoppable_speed(room_ahead(lead, wanted, max_lead * _LAST_LEAD_SHARE), accel, dt_s),
    )


def _approach(velocity: Vec3, wanted: Vec3, max_change: float) -> Vec3:
    if velocity == wanted:
        return wanted
    change = difference(wanted, velocity)
    allowed = capped(change, max_change)
    if allowed is change:
        return wanted
    return velocity[0] + allowed[0], velocity[1] + allowed[1], velocity[2] + allowed[2]


def _approach_together(
    velocities: Sequence[Vec3], wanted: Sequence[Vec3], max_changes: Sequence[float]
) -> list[Vec3]:
    """Change each by the same share of its way."""
    ways = [math.dist(a, b) for a, b in zip(velocities, wanted, strict=True)]
    share = min([1.0, *(most / way for most, way in zip(max_changes, ways, strict=True) if way)])
    return [_approach(a, b, way * share) for a, b, way in zip(velocities, wanted, ways, strict=True)]


def headroom(
    joint: Sequence[float], joint_limits: Sequence[tuple[float, float]], margin_rad: float, singularity: float
) -> float:
    clearance_rad = min(min(q - low, high - q) for q, (low, high) in zip(joint, joint_limits, strict=True))
    return min(singularity, clearance_rad / margin_rad, 1.0) if math.isfinite(sum(joint)) else math.nan
