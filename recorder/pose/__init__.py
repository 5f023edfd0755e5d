"""Pose and rotation maths on plain floats.

The servo loop calls these hundreds of times a second, where scipy's per-call overhead (and its import, in
every process) would cost more than the work. They are tested against scipy.
"""

import math
from collections.abc import Sequence

Vec3 = tuple[float, float, float]
Quat = tuple[float, float, float, float]  # x, y, z, w
# A rotation vector may hold whole turns, as it stays continuous while a wrist winds up. One that is longer
# than this is a wrong number, and far longer ones lose all precision or overflow.
MAX_ROTATION_RAD = 1000.0


def to_quat(rotvec: Sequence[float]) -> Quat:
    x, y, z = rotvec
    angle = math.hypot(x, y, z)
    scale = math.sin(angle / 2) / angle if angle > 1e-12 else 0.5
    return x * scale, y * scale, z * scale, math.cos(angle / 2)


def to_rotvec(quat: Quat) -> Vec3:
    """The rotation vector with an angle of at most pi."""
    x, y, z, w = quat
    sine = math.hypot(x, y, z)
    scale = math.copysign(2 * math.atan2(sine, abs(w)) / sine if sine > 1e-12 else 2.0, w)
    return x * scale, y * scale, z * scale


def multiply(a: Quat, b: Quat) -> Quat:
    ax, ay, az, aw = a
    bx, by, bz, bw = b
    return (
        aw * bx + ax * bw + ay * bz - az * by,
        aw * by - ax * bz + ay * bw + az * bx,
        aw * bz + ax * by - ay * bx + az * bw,
        aw * bw - ax * bx - ay * by - az * bz,
    )


def turn_between(start: Sequence[float], end: Sequence[float]) -> Vec3:
    """The shortest turn, in the base frame, that takes one rotation vector to another."""
    x, y, z, w = to_quat(start)
    return to_rotvec(multiply(to_quat(end), (-x, -y, -z, w)))


def displacement(start: Sequence[float], end: Sequence[float]) -> tuple[float, ...]:
    """The shift and then the turn, in the base frame, that take one pose to another."""
    return (end[0] - start[0], end[1] - start[1], end[2] - start[2], *turn_between(start[3:], end[3:]))


def turned(rotvec: Sequence[float], turn: Sequence[float]) -> Vec3:
    """Apply a base-frame turn, staying on the branch of `rotvec`."""
    return nearest_branch(to_rotvec(multiply(to_quat(turn), to_quat(rotvec))), rotvec)


def nearest_branch(rotvec: Sequence[float], near: Sequence[float]) -> Vec3:
    """Of the vectors that name the same rotation (they differ by whole turns), the closest to `near`."""
    x, y, z = rotvec
    angle = math.hypot(x, y, z)
    if angle < 1e-12:
        # No rotation has no axis, so whole turns may lie along any.
        x, y, z = near
        length = math.hypot(x, y, z)
        scale = round(length / math.tau) * math.tau / length if length else 0.0
    else:
        along = (x * near[0] + y * near[1] + z * near[2]) / angle
        scale = 1 + round((along - angle) / math.tau) * math.tau / angle
    return x * scale, y * scale, z * scale


def first_branch(rotvec: Sequence[float]) -> Sequence[float]:
    """Where nothing came before. At half a turn noise decides the sign, so like rigs would disagree.

    The direction that settles it is square to no axis that a tool with a round yaw has.
    """
    is_half_turn = abs(math.hypot(*rotvec) - math.pi) < 0.02
    return nearest_branch(rotvec, (1.0, 0.77, 0.3)) if is_half_turn else rotvec


def interpolate_rotvec(start: Sequence[float], end: Sequence[float], fraction: float) -> Vec3:
    """Along the shortest turn, and on the branch of `start`."""
    return turned(start, [angle * fraction for angle in turn_between(start, end)])


def interpolate_quat(start: Sequence[float], end: Sequence[float], fraction: float) -> Sequence[float]:
    """Along the shortest turn, and with the sign of `start`. The four numbers may be in any order."""
    lengths = math.hypot(*start) * math.hypot(*end)
    if not lengths:  # trackers send zeros while they cannot see, and no turn leads to that
        return start
    cosine = sum(a * b for a, b in zip(start, end, strict=True)) / lengths
    angle, shares = math.acos(min(abs(cosine), 1.0)), (1 - fraction, fraction)
    first, second = (math.sin(share * angle) / math.sin(angle) if angle else share for share in shares)
    return [a * first + b * math.copysign(second, cosine) for a, b in zip(start, end, strict=True)]


def interpolate_pose(start: Sequence[float], end: Sequence[float], fraction: float) -> tuple[float, ...]:
    """Linear in position and spherical in rotation."""
    position = [a + (b - a) * fraction for a, b in zip(start[:3], end[:3], strict=True)]
    return (*position, *interpolate_rotvec(start[3:], end[3:], fraction))


def _rotated(quat: Quat, a: float, b: float, c: float) -> Vec3:
    x, y, z, w = quat
    i, j, k = 2 * (y * c - z * b), 2 * (z * a - x * c), 2 * (x * b - y * a)
    return a + w * i + y * k - z * j, b + w * j + z * i - x * k, c + w * k + x * j - y * i


def rotated(rotvec: Sequence[float], vectors: Sequence[float]) -> tuple[float, ...]:
    """Rotate a vector, or several that stand one after the other, as in a wrench."""
    quat = to_quat(rotvec)
    if len(vectors) == 3:
        return _rotated(quat, *vectors)
    return tuple(value for at in range(0, len(vectors), 3) for value in _rotated(quat, *vectors[at : at + 3]))


def compose(a: Sequence[float], b: Sequence[float]) -> tuple[float, ...]:
    """The pose `b`, which is given in the frame of `a`, in the frame that `a` is given in."""
    quat = to_quat(a[3:])
    x, y, z = _rotated(quat, b[0], b[1], b[2])
    return (a[0] + x, a[1] + y, a[2] + z, *to_rotvec(multiply(quat, to_quat(b[3:]))))


def invert(pose: Sequence[float]) -> tuple[float, ...]:
    x, y, z, rx, ry, rz = pose
    return (*rotated((-rx, -ry, -rz), (-x, -y, -z)), -rx, -ry, -rz)
