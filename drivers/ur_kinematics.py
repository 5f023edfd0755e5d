"""UR5e kinematics in closed form, on plain floats so that the servo loop can afford them.

These are the nominal Denavit-Hartenberg lengths: a real arm's calibration differs by a few millimetres.
"""

import math
from collections.abc import Sequence

from recorder.pose import Vec3, to_quat, to_rotvec

D1, A2, A3, D4, D5, D6 = 0.1625, -0.425, -0.3922, 0.1333, 0.0997, 0.0996

_CLEAR_SINE = math.sin(math.radians(15))
_CLEAR_SHOULDER_M = 0.1


def _chain(joint: Sequence[float], tool_m: float) -> tuple[list[Vec3], tuple[Vec3, Vec3, Vec3]]:
    q1, q2, q3, q4, q5, q6 = joint
    s1, c1, s5, c5 = math.sin(q1), math.cos(q1), math.sin(q5), math.cos(q5)
    s6, c6, s234, c234 = math.sin(q6), math.cos(q6), math.sin(q2 + q3 + q4), math.cos(q2 + q3 + q4)

    def in_base(out: float, side: float, up: float) -> Vec3:
        # Joints 2 to 4 turn about `side`, so everything is simple in this frame.
        return out * c1 + side * s1, out * s1 - side * c1, up

    out2, up2 = A2 * math.cos(q2), D1 + A2 * math.sin(q2)
    out3, up3 = out2 + A3 * math.cos(q2 + q3), up2 + A3 * math.sin(q2 + q3)
    out5, up5 = out3 + D5 * s234, up3 - D5 * c234
    z = (-s5 * c234, c5, -s5 * s234)
    points = [(0.0, 0.0, D1), in_base(out2, 0, up2), in_base(out3, 0, up3)]
    points += [in_base(out3, D4, up3), in_base(out5, D4, up5)]
    points += [in_base(out5 + d * z[0], D4 + d * z[1], up5 + d * z[2]) for d in (D6, D6 + tool_m)]
    x_axis = in_base(c6 * c5 * c234 - s6 * s234, c6 * s5, c6 * c5 * s234 + s6 * c234)
    y_axis = in_base(-s6 * c5 * c234 - c6 * s234, -s6 * s5, -s6 * c5 * s234 + c6 * c234)
    return points, (x_axis, y_axis, in_base(*z))


def link_points(joint: Sequence[float], tool_m: float = 0.0) -> list[Vec3]:
    """The origins of the six joint frames (the last is the flange), then the tip of a straight tool."""
    return _chain(joint, tool_m)[0]


def forward(joint: Sequence[float], tool_m: float = 0.0) -> tuple[float, ...]:
    """Position and rotation vector of a point `tool_m` out from the flange."""
    points, (x, y, z) = _chain(joint, tool_m)
    # Each row is the quaternion times one of its own parts; the largest is the best conditioned.
    rows = (
        (1 + x[0] - y[1] - z[2], x[1] + y[0], z[0] + x[2], y[2] - z[1]),
        (x[1] + y[0], 1 - x[0] + y[1] - z[2], y[2] + z[1], z[0] - x[2]),
        (z[0] + x[2], y[2] + z[1], 1 - x[0] - y[1] + z[2], x[1] - y[0]),
        (y[2] - z[1], z[0] - x[2], x[1] - y[0], 1 + x[0] + y[1] + z[2]),
    )
    return (*points[-1], *to_rotvec(rows[max(range(4), key=lambda i: rows[i][i])]))


def inverse(pose: Sequence[float], near: Sequence[float], tool_m: float = 0.0) -> tuple[float, ...] | None:
    """The joints for a pose, with shoulder, elbow and wrist on the same sides as `near`.

    None if the pose is out of reach, or exactly on the wrist's singularity.
    """
    a, b, c, w = to_quat(pose[3:])
    zx, zy, zz = 2 * (a * c + b * w), 2 * (b * c - a * w), 1 - 2 * (a * a + b * b)
    back = D6 + tool_m
    x, y, z = pose[0] - back * zx, pose[1] - back * zy, pose[2] - back * zz
    squared = x * x + y * y - D4 * D4
    if not squared >= 0:
        return None
    out = math.copysign(math.sqrt(squared), _wrist_out_m(near))
    q1 = math.atan2(y, x) + math.atan2(D4, out)
    s1, c1 = math.sin(q1), math.cos(q1)
    z_out = zx * c1 + zy * s1
    s5 = math.copysign(math.hypot(z_out, zz), math.sin(near[4]))
    if not abs(s5) > 1e-9:
        return None
    x_side = (1 - 2 * (b * b + c * c)) * s1 - 2 * (a * b + c * w) * c1
    y_side = 2 * (a * b - c * w) * s1 - (1 - 2 * (a * a + c * c)) * c1
    s234, c234 = -zz / s5, -z_out / s5
    u, v = out - D5 * s234, z - D1 + D5 * c234
    c3 = (u * u + v * v - A2 * A2 - A3 * A3) / (2 * A2 * A3)
    if not abs(c3) <= 1:
        return None
    q3 = math.copysign(math.acos(c3), math.sin(near[2]))
    q2 = math.atan2(v, u) - math.atan2(A3 * math.sin(q3), A2 + A3 * c3)
    q4 = math.atan2(s234, c234) - q2 - q3
    q5, q6 = math.atan2(s5, zx * s1 - zy * c1), math.atan2(-y_side / s5, x_side / s5)
    wrap, tau = math.remainder, math.tau
    n1, n2, n3, n4, n5, n6 = near
    return (
        n1 + wrap(q1 - n1, tau),
        n2 + wrap(q2 - n2, tau),
        n3 + wrap(q3 - n3, tau),
        n4 + wrap(q4 - n4, tau),
        n5 + wrap(q5 - n5, tau),
        n6 + wrap(q6 - n6, tau),
    )


def singularity_margin(joint: Sequence[float]) -> float:
    """0 at a wrist, elbow or shoulder singularity; 1 or more from 15 degrees (shoulder: 10 cm) away.

    The wrist and elbow terms hold for every UR. The shoulder term uses a UR5e's lengths.
    """
    return min(
        abs(math.sin(joint[4])) / _CLEAR_SINE,
        abs(math.sin(joint[2])) / _CLEAR_SINE,
        abs(_wrist_out_m(joint)) / _CLEAR_SHOULDER_M,
    )


def _wrist_out_m(joint: Sequence[float]) -> float:
    """How far the wrist is from the plane of the first two axes."""
    q23 = joint[1] + joint[2]
    return A2 * math.cos(joint[1]) + A3 * math.cos(q23) + D5 * math.sin(q23 + joint[3])
