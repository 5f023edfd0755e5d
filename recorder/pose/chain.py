"""The kinematics of any chain of turning joints, described as in a URDF file."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from recorder.pose import Quat, Vec3, multiply, to_quat, to_rotvec
from recorder.pose.jacobians import Jacobian
from recorder.pose.kinematics import Model

Frame = tuple[Vec3, Quat]


class Link(NamedTuple):
    """Where a joint's frame lies in the frame before it. Each joint turns about its own z axis."""

    xyz_m: Vec3
    rpy_rad: Vec3


def _frame(link: Link) -> Frame:
    roll, pitch, yaw = link.rpy_rad
    return link.xyz_m, multiply(to_quat((0, 0, yaw)), multiply(to_quat((0, pitch, 0)), to_quat((roll, 0, 0))))


class Chain(Model):
    """A subclass lists its `links`: one for each joint, and a last one for the flange."""

    links: Sequence[Link]
    straight_elbow: tuple[int, float]  # which joint that is, and its angle at full stretch

    def __init__(self) -> None:
        self._origins = [_frame(link) for link in self.links]
        self._last: tuple[tuple[float, ...], list[Frame]] = ((), [])

    def frames(self, joint: Sequence[float]) -> list[Frame]:
        """Each joint's frame in the base frame, and then the flange's."""
        angles, frames = self._last  # a pose and its Jacobian are mostly wanted one after the other
        if angles == (joint := tuple(joint)):
            return frames
        frames, (px, py, pz), (x, y, z, w) = [], (0.0, 0.0, 0.0), (0.0, 0.0, 0.0, 1.0)
        for ((a, b, c), turn), angle in zip(self._origins, (*joint, 0.0), strict=True):
            i, j, k = 2 * (y * c - z * b), 2 * (z * a - x * c), 2 * (x * b - y * a)
            px += a + w * i + y * k - z * j
            py += b + w * j + z * i - x * k
            pz += c + w * k + x * j - y * i
            x, y, z, w = multiply((x, y, z, w), turn)
            sin, cos = math.sin(angle / 2), math.cos(angle / 2)
            x, y, z, w = x * cos + y * sin, y * cos - x * sin, z * cos + w * sin, w * cos - z * sin
            frames.append(((px, py, pz), (x, y, z, w)))
        self._last = joint, frames
        return frames

    def forward(self, joint: Sequence[float]) -> tuple[float, ...]:
        position, turn = self.frames(joint)[-1]
        return (*position, *to_rotvec(turn))

    def jacobian(self, joint: Sequence[float]) -> Jacobian:
        *joints, ((fx, fy, fz), _) = self.frames(joint)
        columns = []
        for (px, py, pz), (x, y, z, w) in joints:
            a, b, c = 2 * (x * z + y * w), 2 * (y * z - x * w), 1 - 2 * (x * x + y * y)
            dx, dy, dz = fx - px, fy - py, fz - pz
            columns.append((b * dz - c * dy, c * dx - a * dz, a * dy - b * dx, a, b, c))
        return columns

    def singularities(self, joint: Sequence[float]) -> dict[str, float]:
        elbow, straight_rad = self.straight_elbow
        return {"reach": abs(joint[elbow] - straight_rad)}
