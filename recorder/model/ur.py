"""The kinematics of every UR model in closed form, on plain floats so that the servo loop can afford them.

These are UR's published Denavit-Hartenberg lengths. A real arm's calibration differs by about a millimetre.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache

from recorder.model.chain import Chain
from recorder.model.measured import measured
from recorder.model.robot import FLANGE, IDENTITY, Capsule, Link, Robot, origin_of, serial_links, with_links
from recorder.pose import Vec3, to_quat, to_rotvec

CB3_LENGTHS_M = {  # d1, a2, a3, d4, d5, d6
    "UR3": (0.1519, -0.24365, -0.21325, 0.11235, 0.08535, 0.0819),
    "UR5": (0.089159, -0.425, -0.39225, 0.10915, 0.09465, 0.0823),
    "UR10": (0.1273, -0.612, -0.5723, 0.163941, 0.1157, 0.0922),
}
LENGTHS_M = CB3_LENGTHS_M | {
    "UR3e": (0.15185, -0.24355, -0.2132, 0.13105, 0.08535, 0.0921),
    "UR5e": (0.1625, -0.425, -0.3922, 0.1333, 0.0997, 0.0996),  # and the UR7e
    "UR10e": (0.1807, -0.6127, -0.57155, 0.17415, 0.11985, 0.11655),  # and the UR12e
    "UR16e": (0.1807, -0.4784, -0.36, 0.17415, 0.11985, 0.11655),
    "UR8 Long": (0.2186, -0.8989, -0.7149, 0.1824, 0.1361, 0.1434),
    "UR15": (0.2186, -0.6475, -0.5164, 0.1824, 0.1361, 0.1434),
    "UR18": (0.2186, -0.475, -0.3389, 0.1824, 0.1361, 0.1434),
    "UR20": (0.2363, -0.862, -0.7287, 0.201, 0.1593, 0.1543),
    "UR30": (0.2363, -0.637, -0.5037, 0.201, 0.1593, 0.1543),
}

# Over all six lengths. That is well over any factory calibration, and a third of what parts two models.
SAME_LENGTHS_M = 0.025
_ESTIMATE_MARGIN_M = 0.01
# Each joint's top speed, from UR's own robot descriptions. Any other model gets the lowest of each.
_RATINGS_DEG_S = {
    **dict.fromkeys(("UR3", "UR3e"), (180, 180, 180, 360, 360, 360)),
    **dict.fromkeys(("UR5", "UR5e"), (180,) * 6),
    **dict.fromkeys(("UR10", "UR10e", "UR16e"), (120, 120, 180, 180, 180, 180)),
    **dict.fromkeys(("UR20", "UR30"), (120, 120, 150, 210, 210, 210)),
}


def _robot(model: str, lengths_m: Sequence[float]) -> Robot:
    """The links have the names and frames of UR's own descriptions. The first is the controller's base."""
    (d1, a2, a3, d4, d5, d6), quarter = lengths_m, math.pi / 2
    names = ("shoulder", "upper_arm", "forearm", "wrist_1", "wrist_2", "wrist_3")
    origins = (
        origin_of((0, 0, d1)),
        origin_of((0, 0, 0), (quarter, 0, 0)),
        origin_of((a2, 0, 0)),
        origin_of((a3, 0, d4)),
        origin_of((0, -d5, 0), (quarter, 0, 0)),
        origin_of((0, d6, 0), (-quarter, 0, 0)),
        IDENTITY,
    )
    joints = ("shoulder_pan", "shoulder_lift", "elbow", "wrist_1", "wrist_2", "wrist_3")
    two_turns = (-math.tau, math.tau)
    limits_rad = (*[two_turns] * 5, None if model in ("UR3", "UR3e") else two_turns)
    speeds = [math.radians(most) for most in _RATINGS_DEG_S.get(model) or map(min, *_RATINGS_DEG_S.values())]
    links = ("base_link_inertia", *(f"{name}_link" for name in names))
    robot = Robot(model, serial_links(links, origins, joints, limits_rad, speeds), joints, FLANGE)
    return with_links(robot, measured().get(model) or estimated_shapes("UR20", lengths_m))


def estimated_shapes(like: str, lengths_m: Sequence[float]) -> list[Link]:
    """For a model whose meshes were not measured: another's, scaled to its wrist and cut to its lengths."""
    known_m = LENGTHS_M[like]
    scale, tubes = lengths_m[3] / known_m[3], {"upper_arm_link": 1, "forearm_link": 2}

    def moved(link: str, point: Vec3) -> Vec3:
        x, y, z = (value * scale for value in point)
        if at := tubes.get(link):
            x += min(max(point[0] / known_m[at], 0.0), 1.0) * (lengths_m[at] - known_m[at] * scale)
        return x, y, z

    def estimate(link: str, each: Capsule) -> Capsule:
        radius_m = each.radius_m * scale + _ESTIMATE_MARGIN_M
        return Capsule(moved(link, each.start_m), moved(link, each.end_m), radius_m, each.clear_of)

    return [
        Link(link.name, capsules=tuple(estimate(link.name, each) for each in link.capsules))
        for link in measured()[like]
    ]


@lru_cache(maxsize=4)  # a tool often keeps its rotation from tick to tick
def _axes(*rotvec: float) -> tuple[float, ...]:
    """The level parts of a frame's x and y axes, and all of its z axis."""
    a, b, c, w = to_quat(rotvec)
    x_and_y = 1 - 2 * (b * b + c * c), 2 * (a * b + c * w), 2 * (a * b - c * w), 1 - 2 * (a * a + c * c)
    return *x_and_y, 2 * (a * c + b * w), 2 * (b * c - a * w), 1 - 2 * (a * a + b * b)


class URKinematics(Chain):
    """One UR model, by its name. One that is not in the table needs its lengths too."""

    def __init__(self, model: str, lengths_m: Sequence[float] | None = None) -> None:
        self.lengths_m = lengths_m or LENGTHS_M[model]
        super().__init__(_robot(model, self.lengths_m))
        self.joint_names = ("the base", "the shoulder", "the elbow", "wrist 1", "wrist 2", "wrist 3")

    def _chain(self, joint: Sequence[float], tool_m: float) -> tuple[list[Vec3], tuple[Vec3, Vec3, Vec3]]:
        d1, a2, a3, d4, d5, d6 = self.lengths_m
        q1, q2, q3, q4, q5, q6 = joint
        s1, c1, s5, c5 = math.sin(q1), math.cos(q1), math.sin(q5), math.cos(q5)
        s6, c6, s234, c234 = math.sin(q6), math.cos(q6), math.sin(q2 + q3 + q4), math.cos(q2 + q3 + q4)

        def in_base(out: float, side: float, up: float) -> Vec3:
            # Joints 2 to 4 turn about `side`, so everything is simple in this frame.
            return out * c1 + side * s1, out * s1 - side * c1, up

        out2, up2 = a2 * math.cos(q2), d1 + a2 * math.sin(q2)
        out3, up3 = out2 + a3 * math.cos(q2 + q3), up2 + a3 * math.sin(q2 + q3)
        out5, up5 = out3 + d5 * s234, up3 - d5 * c234
        z = (-s5 * c234, c5, -s5 * s234)
        points = [(0.0, 0.0, d1), in_base(out2, 0, up2), in_base(out3, 0, up3)]
        points += [in_base(out3, d4, up3), in_base(out5, d4, up5)]
        points += [in_base(out5 + d * z[0], d4 + d * z[1], up5 + d * z[2]) for d in (d6, d6 + tool_m)]
        x_axis = in_base(c6 * c5 * c234 - s6 * s234, c6 * s5, c6 * c5 * s234 + s6 * c234)
        y_axis = in_base(-s6 * c5 * c234 - c6 * s234, -s6 * s5, -s6 * c5 * s234 + c6 * c234)
        return points, (x_axis, y_axis, in_base(*z))

    def link_points(self, joint: Sequence[float], tool_m: float = 0.0) -> list[Vec3]:
        """The origins of the six joint frames (the last is the flange), then the tip of a straight tool."""
        return self._chain(joint, tool_m)[0]

    def forward(self, joint: Sequence[float], tool_m: float = 0.0) -> tuple[float, ...]:
        """Position and rotation vector of a point `tool_m` out from the flange."""
        points, (x, y, z) = self._chain(joint, tool_m)
        # Each row is the quaternion times one of its own parts; the largest is the best conditioned.
        rows = (
            (1 + x[0] - y[1] - z[2], x[1] + y[0], z[0] + x[2], y[2] - z[1]),
            (x[1] + y[0], 1 - x[0] + y[1] - z[2], y[2] + z[1], z[0] - x[2]),
            (z[0] + x[2], y[2] + z[1], 1 - x[0] - y[1] + z[2], x[1] - y[0]),
            (y[2] - z[1], z[0] - x[2], x[1] - y[0], 1 + x[0] + y[1] + z[2]),
        )
        return (*points[-1], *to_rotvec(rows[max(range(4), key=lambda i: rows[i][i])]))

    def inverse(
        self, pose: Sequence[float], near: Sequence[float], tool_m: float = 0.0
    ) -> tuple[float, ...] | None:
        """The joints for a pose, with shoulder, elbow and wrist on the same sides as `near`.

        None if the pose is out of reach, or exactly on the wrist's singularity.
        """
        d1, a2, a3, d4, d5, d6 = self.lengths_m
        x, y, z, rx, ry, rz = pose
        xx, xy, yx, yy, zx, zy, zz = _axes(rx, ry, rz)
        n1, n2, n3, n4, n5, n6 = near
        back = d6 + tool_m
        x, y, z = x - back * zx, y - back * zy, z - back * zz
        squared = x * x + y * y - d4 * d4
        if not squared >= 0:
            return None
        out = math.copysign(math.sqrt(squared), self._wrist_out_m(near))
        q1 = math.atan2(y, x) + math.atan2(d4, out)
        s1, c1 = math.sin(q1), math.cos(q1)
        z_out = zx * c1 + zy * s1
        s5 = math.copysign(math.hypot(z_out, zz), math.sin(n5))
        if not abs(s5) > 1e-9:
            return None
        x_side, y_side = xx * s1 - xy * c1, yx * s1 - yy * c1
        s234, c234 = -zz / s5, -z_out / s5
        u, v = out - d5 * s234, z - d1 + d5 * c234
        c3 = (u * u + v * v - a2 * a2 - a3 * a3) / (2 * a2 * a3)
        if not abs(c3) <= 1:
            return None
        q3 = math.copysign(math.acos(c3), math.sin(n3))
        q2 = math.atan2(v, u) - math.atan2(a3 * math.sin(q3), a2 + a3 * c3)
        q4 = math.atan2(s234, c234) - q2 - q3
        q5, q6 = math.atan2(s5, zx * s1 - zy * c1), math.atan2(-y_side / s5, x_side / s5)
        wrap, tau = math.remainder, math.tau
        return (
            n1 + wrap(q1 - n1, tau),
            n2 + wrap(q2 - n2, tau),
            n3 + wrap(q3 - n3, tau),
            n4 + wrap(q4 - n4, tau),
            n5 + wrap(q5 - n5, tau),
            n6 + wrap(q6 - n6, tau),
        )

    def singularities(self, joint: Sequence[float]) -> dict[str, float]:
        elbow_rad = abs(math.remainder(joint[2], math.tau))
        return {
            "reach": elbow_rad,
            "the elbow": math.pi - elbow_rad,
            "wrist 2": abs(math.remainder(joint[4], math.pi)),
            "the shoulder": math.atan2(abs(self._wrist_out_m(joint)), self.lengths_m[3]),
        }

    def _wrist_out_m(self, joint: Sequence[float]) -> float:
        """How far the wrist is from the plane of the first two axes."""
        _, a2, a3, _, d5, _ = self.lengths_m
        q23 = joint[1] + joint[2]
        return a2 * math.cos(joint[1]) + a3 * math.cos(q23) + d5 * math.sin(q23 + joint[3])


UR5E = URKinematics("UR5e")


def measure_lengths_m(flange_at: Callable[[Sequence[float]], Sequence[float]]) -> tuple[float, ...]:
    """A UR's six lengths, from where its flange would be at four sets of joint angles.

    Each link points one way in two of them and the opposite way in the others, in a pattern of its own. So a
    signed mean leaves one length, and an error in a joint's zero all but cancels.
    """
    quarter, terms = math.pi / 2, []
    for upper, fore in ((1, 1), (1, -1), (-1, 1), (-1, -1)):
        q2, q23, q234 = (upper - 1) * quarter, fore * quarter, (upper - 1) * quarter
        q3, q4 = math.remainder(q23 - q2, math.tau), math.remainder(q234 - q23, math.tau)
        x, y, z = flange_at((0.0, q2, q3, q4, fore * quarter, 0.0))[:3]
        terms.append((z, upper * x, fore * z, -y, -upper * z, -upper * fore * x))
    return tuple(sum(column) / len(terms) for column in zip(*terms, strict=True))


def same_lengths(these_m: Sequence[float], those_m: Sequence[float]) -> bool:
    return sum(abs(a - b) for a, b in zip(these_m, those_m, strict=True)) <= SAME_LENGTHS_M


def model_with(lengths_m: Sequence[float], *, cb3: bool) -> URKinematics | None:
    names = (name for name in LENGTHS_M if (name in CB3_LENGTHS_M) == cb3)
    return next((URKinematics(name) for name in names if same_lengths(LENGTHS_M[name], lengths_m)), None)
