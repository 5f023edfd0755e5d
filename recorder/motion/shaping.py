"""Velocity arithmetic shared by the gate and the trajectories."""

import math
from collections.abc import Sequence

from recorder.pose import Vec3, turn_between

STILL: tuple[float, ...] = (0.0,) * 6


def scaled(vector: Sequence[float], factor: float) -> Vec3:
    return vector[0] * factor, vector[1] * factor, vector[2] * factor


def difference(a: Sequence[float], b: Sequence[float]) -> Vec3:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


def capped(vector: Vec3, limit: float) -> Vec3:
    """The same object if it is short enough, so that callers can tell a clamp by identity."""
    length = math.hypot(*vector)
    return vector if length <= limit * (1 + 1e-12) else scaled(vector, limit / length)


def stoppable_speed(distance: float, brake: float, dt_s: float) -> float:
    """The highest speed that can be held for `dt_s` and still be braked to rest within `distance`."""
    return math.sqrt((brake * dt_s) ** 2 + 2 * brake * max(distance, 0.0)) - brake * dt_s


def room_ahead(lead: Vec3, velocity: Vec3, radius: float) -> float:
    """How far a point at `lead` can go along `velocity` before it leaves a ball around the origin."""
    speed = math.hypot(*velocity)
    if speed < 1e-12:
        return radius
    along = (lead[0] * velocity[0] + lead[1] * velocity[1] + lead[2] * velocity[2]) / speed
    return math.sqrt(along**2 + max(radius**2 - math.hypot(*lead) ** 2, 0.0)) - along


def towards(
    pose: Sequence[float], goal: Sequence[float], speed_m_s: float, turn_rad_s: float
) -> tuple[float, ...]:
    """A velocity that heads straight for `goal` and eases in."""
    gain_per_s = 8.0
    return (
        *capped(scaled(difference(goal, pose), gain_per_s), speed_m_s),
        *capped(scaled(turn_between(pose[3:], goal[3:]), gain_per_s), turn_rad_s),
    )


def peak(values: Sequence[float]) -> float:
    """The size of a motion of the joints, which is that of the joint that moves most."""
    return max(map(abs, values))


def stepped(start: Sequence[float], velocity: Sequence[float], span_s: float) -> tuple[float, ...]:
    return tuple([at + rate * span_s for at, rate in zip(start, velocity, strict=True)])


def peaked(values: Sequence[float], limit: float) -> Sequence[float]:
    """Slowed as a whole, so that it keeps its direction, until no joint's part is over the limit."""
    return values if (most := peak(values)) <= limit else [value * limit / most for value in values]
