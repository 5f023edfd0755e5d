"""The motion gate of an actuator. Each of its parts is limited by itself, and they all latch together."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from recorder.motion.gates.gate import BRAKE_SHARE, GAIN_PER_S, Gate, GoalForm, Measured
from recorder.motion.shaping import stoppable_speed
from recorder.schema.action_space import ActionSpace
from recorder.schema.limits import JointLimits, Timeouts, VelocityLimits
from recorder.schema.parts import ActionPart, AnyPart

_LEAD_SHARE = 0.8  # of the lead limit, with which a blocked joint presses; passing the limit latches
_STOP_SHARE = 0.9  # of the acceleration limit, with which it brakes for a limit
_GIVE_WAY_PER_S, _HOME_GAIN_PER_S = 10.0, 8.0
_AT_REST_RAD_S = 0.1  # the flicker of a leader's encoder is slower
_RESTING_RAD = 0.15  # by which a leader's stop may lie past its follower's
_RUNAWAY = 0.25  # in m/s or rad/s: noise and overshoot stay this near to a speed limit


def _within(value: float, least: float, most: float) -> float:
    return least if value < least else most if value > most else value


class JointsGate:
    """Each joint goes by itself, so that a finger that meets an object holds no other back.

    A blocked joint keeps its lead, since that is what grasps.
    """

    def __init__(self, part: ActionPart, limits: JointLimits, max_dt_s: float) -> None:
        self.part, self.limits, self.ranges = part, limits, part.ranges(limits)
        self._gain_per_s = min(GAIN_PER_S, 1 / max_dt_s)  # more would overshoot in one late tick
        self._max_dt_s = max_dt_s
        self.halt()

    def halt(self) -> None:
        self._velocity = [0.0] * self.part.width

    def is_moving(self, target: Sequence[float]) -> bool:
        return max(map(abs, self._velocity)) > _AT_REST_RAD_S

    def fault(self, target: Sequence[float], measured: Sequence[float]) -> str | None:
        for column, aim, angle in zip(self.part.columns, target, measured, strict=True):
            if abs(aim - angle) > self.limits.max_lead_rad:
                return f"{column} is further from its target than max_lead_rad"
        return None

    def advance(
        self,
        target: Sequence[float],
        wanted: Sequence[float],
        measured: Sequence[float],
        dt_s: float,
        clamps: set[str],
    ) -> list[float]:
        limits, velocity = self.limits, []
        top, accel = limits.max_joint_speed_rad_s, limits.max_joint_accel_rad_s2
        brake, room = accel * _STOP_SHARE, limits.max_lead_rad * _LEAD_SHARE
        joints = zip(target, wanted, measured, self._velocity, self.ranges, strict=True)
        for at, asked, angle, rate, (low, high) in joints:
            lead = at - angle
            if not (asked or rate) and abs(lead) <= room:
                velocity.append(0.0)
                continue
            giving_way = (_within(lead, -room, room) - lead) * _GIVE_WAY_PER_S
            led = _within(
                asked,
                max(giving_way, 0.0) - stoppable_speed(room + lead, brake, dt_s),
                min(giving_way, 0.0) + stoppable_speed(room - lead, brake, dt_s),
            )
            paced = _within(led, -top, top)
            least, most = -stoppable_speed(at - low, brake, dt_s), stoppable_speed(high - at, brake, dt_s)
            aim = _within(paced, least, most)
            if abs(aim - asked) > _AT_REST_RAD_S:
                clamps.add("joint_limit" if aim != paced else "joint_speed" if paced != led else "lead")
            velocity.append(_within(aim, rate - accel * dt_s, rate + accel * dt_s))
        self._velocity = velocity
        return [at + rate * dt_s for at, rate in zip(target, velocity, strict=True)]

    def follow(
        self,
        target: Sequence[float],
        start: Sequence[float],
        end: Sequence[float],
        span_s: float,
        due: Sequence[float],
        stops: bool,
    ) -> list[float]:
        brake, velocity = 2 * self.limits.max_joint_accel_rad_s2 * BRAKE_SHARE, []
        for at, a, b, now in zip(target, start, end, due, strict=True):
            error, left = now - at, abs(b - at) if stops else math.inf
            correction = min(abs(error) * self._gain_per_s, math.sqrt(brake * abs(error)))
            most = min(math.sqrt(brake * left), left / self._max_dt_s)
            velocity.append(_within((b - a) / span_s + math.copysign(correction, error), -most, most))
        return velocity

    def home(self) -> Sequence[float] | None:
        return self.limits.home_joint_rad

    def homewards(self, target: Sequence[float], home: Sequence[float]) -> list[float]:
        top = self.limits.home_turn_rad_s
        return [_within((b - a) * _HOME_GAIN_PER_S, -top, top) for a, b in zip(target, home, strict=True)]


class VelocityGate:
    """Its target is itself a velocity, so asking for nothing brings it to zero. It keeps to its arc."""

    def __init__(self, part: ActionPart, limits: VelocityLimits, max_dt_s: float) -> None:
        self.part, self.limits, self.ranges = part, limits, part.ranges(limits)
        self._linear, self._angular = _axes(part)

    def halt(self) -> None:
        """It has no memory but its target."""

    def is_moving(self, target: Sequence[float]) -> bool:
        return any(target)

    def _sizes(self, values: Sequence[float]) -> tuple[float, float]:
        return (
            math.hypot(*(values[at] for at in self._linear)),
            math.hypot(*(values[at] for at in self._angular)),
        )

    def fault(self, target: Sequence[float], measured: Sequence[float]) -> str | None:
        (m_s, rad_s), limits = self._sizes(measured), self.limits
        if m_s > limits.max_speed_m_s + _RUNAWAY:
            return f"it moves at {m_s:.2f} m/s, far over max_speed_m_s ({limits.max_speed_m_s:g})"
        if rad_s > limits.max_turn_rad_s + _RUNAWAY:
            return f"it turns at {rad_s:.2f} rad/s, far over max_turn_rad_s ({limits.max_turn_rad_s:g})"
        return None

    def advance(
        self,
        target: Sequence[float],
        wanted: Sequence[float],
        measured: Sequence[float],
        dt_s: float,
        clamps: set[str],
    ) -> Sequence[float]:
        (m_s, rad_s), limits = self._sizes(wanted), self.limits
        if (over := max(m_s / limits.max_speed_m_s, rad_s / limits.max_turn_rad_s)) > 1 + 1e-9:
            clamps.add("speed")
            wanted = [value / over for value in wanted]
        change = [b - a for a, b in zip(target, wanted, strict=True)]
        m_s, rad_s = self._sizes(change)
        needs_s = max(m_s / limits.max_accel_m_s2, rad_s / limits.max_turn_accel_rad_s2)
        if needs_s <= dt_s:
            return wanted
        return [at + step * dt_s / needs_s for at, step in zip(target, change, strict=True)]

    def follow(
        self,
        target: Sequence[float],
        start: Sequence[float],
        end: Sequence[float],
        span_s: float,
        due: Sequence[float],
        stops: bool,
    ) -> Sequence[float]:
        return due

    def home(self) -> None:
        return None

    def homewards(self, target: Sequence[float], home: Sequence[float]) -> Sequence[float]:
        return self.part.held(target)

    def from_twist(self, twist: Sequence[float]) -> list[float]:
        """Its speeds are x, y and z in their order. One turn alone is about z."""
        velocity, turns = [0.0] * self.part.width, (5,) if len(self._angular) == 1 else (3, 4, 5)
        for at, axis in (
            *zip(self._linear, range(3), strict=False),
            *zip(self._angular, turns, strict=False),
        ):
            velocity[at] = twist[axis]
        return velocity


def _axes(part: ActionPart) -> tuple[list[int], list[int]]:
    linear = [at for at, unit in enumerate(part.units) if unit == "m/s"]
    return linear, [at for at in range(part.width) if at not in linear]


def parts_steered(space: ActionSpace, form: GoalForm) -> list[AnyPart]:
    """Of an actuator: a leader moves all its joints, and a puck the first velocity that is a body's."""
    places = space.places.parts
    if form == "joints":
        return [part for part in places if not part.is_rate]
    axes = ((part, _axes(part)) for part in places if part.is_rate and form == "twist")
    return [part for part, (linear, angular) in axes if len(linear) <= 3 and len(angular) in (0, 1, 3)][:1]


class ActuatorGate(Gate):
    """A place is its parts side by side, less any gripper. A velocity part is asked for its very target."""

    noun = "actuator"

    def __init__(
        self, timeouts: Timeouts, period_s: float, space: ActionSpace, limits: Mapping[str, Any]
    ) -> None:
        """`limits` has each part's, by its name."""
        super().__init__(timeouts, period_s)
        self._space, self.still = space, (0.0,) * space.places.width
        self._gates = [
            ((VelocityGate if part.is_rate else JointsGate)(part, limits[part.name], self._max_dt_s), span)
            for part, span in space.places
        ]
        self.ranges = [each for gate, _ in self._gates for each in gate.ranges]
        spans = map(space.span_of, parts_steered(space, "joints"))
        self._joints = [at for span in spans for at in range(span.start, span.stop)]
        self._driven = [each for each in self._gates if each[0].part in parts_steered(space, "twist")]

    def limits_of(self, part: AnyPart) -> Any:
        return next(gate.limits for gate, _ in self._gates if gate.part == part)

    def steered_by(self, form: GoalForm) -> frozenset[str]:
        return frozenset(part.name for part in parts_steered(self._space, form))

    @property
    def joint_names(self) -> Sequence[str]:
        columns = [column for part in self._space.parts for column in part.columns]
        return self.joints_in(columns)

    def joints_in(self, place: Sequence[Any]) -> list[Any]:
        return [place[at] for at in self._joints]

    @property
    def moving(self) -> bool:
        return self.state == "enabled" and any(gate.is_moving(self.target[at]) for gate, at in self._gates)

    def place_of(self, arm: Measured) -> Sequence[float]:
        return self._space.places.held(arm.parts)

    def target_joints(self, arm: Measured) -> Sequence[float]:
        return self.joints_in(self.target)

    def home(self, arm: Measured) -> Sequence[float] | None:
        if not any(gate.home() for gate, _ in self._gates):
            return None
        here = self._space.places.held(self.target or arm.parts)
        return [value for gate, at in self._gates for value in gate.home() or here[at]]

    def homewards(self, home: Sequence[float]) -> Sequence[float]:
        return [rate for gate, at in self._gates for rate in gate.homewards(self.target[at], home[at])]

    def from_twist(self, twist: Sequence[float]) -> Sequence[float]:
        velocity = list(self.still)
        for gate, at in self._driven:
            assert isinstance(gate, VelocityGate)
            velocity[at] = gate.from_twist(twist)
        return velocity

    def towards_joints(self, joint: Sequence[float], arm: Measured) -> Sequence[float]:
        """A leader that rests on its own stop, a little past the follower's, asks for the follower's stop."""
        place = self._space.places.held(self.target)
        for at, angle in zip(self._joints, joint, strict=True):
            nearest = _within(angle, min(self.ranges[at][0], place[at]), max(self.ranges[at][1], place[at]))
            place[at] = nearest if abs(nearest - angle) <= _RESTING_RAD else angle
        return self.follow(place, place, 1.0, place, stops=True)

    def follow(
        self,
        start: Sequence[float],
        end: Sequence[float],
        span_s: float,
        due: Sequence[float],
        *,
        stops: bool,
    ) -> Sequence[float]:
        return [
            rate
            for gate, at in self._gates
            for rate in gate.follow(self.target[at], start[at], end[at], span_s, due[at], stops)
        ]

    def begin_rehearsal(self, arm: Measured) -> None:
        """Each place is judged by itself."""

    def rehearse(self, place: Sequence[float]) -> str | None:
        for name, at in zip(self.joint_names, self._joints, strict=True):
            (low, high), stands = self.ranges[at], self.target[at]
            if not min(low, stands) - _RESTING_RAD <= place[at] <= max(high, stands) + _RESTING_RAD:
                return f"{name} would be at {place[at]:.3f}, outside its range of {low:g} to {high:g}"
        return None

    def _start(self, arm: Measured) -> str | None:
        return self._fault(self.place_of(arm), arm)

    def _halt(self) -> None:
        for gate, _ in self._gates:
            gate.halt()

    def _fault(self, target: Sequence[float], arm: Measured) -> str | None:
        return next(filter(None, (gate.fault(target[at], arm.parts[at]) for gate, at in self._gates)), None)

    def _advance(self, velocity: Sequence[float], arm: Measured, dt_s: float) -> Sequence[float] | None:
        target: list[float] = []
        clamps: set[str] = set()
        for gate, at in self._gates:
            target += gate.advance(self.target[at], velocity[at], arm.parts[at], dt_s, clamps)
        self.clamps = sorted(clamps)
        if fault := self._fault(target, arm):
            self.latch(fault)
            return None
        return target
