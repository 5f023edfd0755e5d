"""The mechanics of an emulated UR: its joints, how they follow a target, and when they are too fast.

The kinematics are those of the ur-analytic-ik package, so that they share no code with our driver's.
"""

import math
from collections.abc import Sequence

import numpy as np

from recorder.pose import to_quat, to_rotvec

ZERO = (0.0,) * 6
ELBOW_UP = (1.3, -1.5, 2.0, -2.1, -1.57, 0.0)
# From joint_limits.yaml in UR's ROS 2 description. For a model that it lacks, the slowest figures stand in.
_SLOWEST_DEG_S = (120, 120, 150, 180, 180, 180)
_RATED_DEG_S = {
    **dict.fromkeys(("ur3", "ur3e"), (180, 180, 180, 360, 360, 360)),
    **dict.fromkeys(("ur5", "ur5e", "ur7e"), (180,) * 6),
    **dict.fromkeys(("ur10", "ur10e", "ur12e", "ur16e"), (120, 120, 180, 180, 180, 180)),
    **dict.fromkeys(("ur20", "ur30"), (120, 120, 150, 210, 210, 210)),
    **dict.fromkeys(("ur8long", "ur15", "ur18"), _SLOWEST_DEG_S),
}
MODELS = tuple(_RATED_DEG_S)
CB3_MODELS = ("ur3", "ur5", "ur10")
# Each real arm has its own factory calibration, about a millimetre from the published lengths.
_JOINT_ERROR_RAD = np.array([0.001, -0.0015, 0.001, 0.002, -0.002, 0.001])
_BASE_ERROR_M = np.array([0.0004, -0.0003, 0.0005])


def _to_matrix(pose: Sequence[float]) -> np.ndarray:
    x, y, z, w = to_quat(pose[3:])
    return np.array(
        [
            [1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w), pose[0]],
            [2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w), pose[1]],
            [2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y), pose[2]],
            [0, 0, 0, 1],
        ]
    )


def _to_pose(matrix: np.ndarray) -> tuple[float, ...]:
    (a, b, c, x), (d, e, f, y), (g, h, i, z), _ = matrix.tolist()
    quats = [
        (1 + a - e - i, b + d, c + g, h - f),
        (b + d, 1 - a + e - i, f + h, c - g),
        (c + g, f + h, 1 - a - e + i, d - b),
        (h - f, c - g, d - b, 1 + a + e + i),
    ]
    return (x, y, z, *to_rotvec(max(quats, key=lambda quat: math.hypot(*quat))))


class Mechanics:
    def __init__(self, model: str, joint: Sequence[float] = ELBOW_UP) -> None:
        import ur_analytic_ik  # here, since it is installed only where ur-rtde is

        self._library = getattr(ur_analytic_ik, model)
        self.rated_rad_s = np.radians(_RATED_DEG_S[model])
        self.limit_rad = np.array([math.tau] * 5 + [math.inf if model in ("ur3", "ur3e") else math.tau])
        self.target: np.ndarray | None = None
        self.blocked = False
        self.joint_error_rad, self.base_error_m = _JOINT_ERROR_RAD, _BASE_ERROR_M
        self.place(joint)

    def place(self, joint: Sequence[float]) -> None:
        self.joint, self.joint_vel = np.array(joint, float), np.zeros(6)
        self.flange = self.forward(self.joint)
        self.stopping_s = 0.0  # what is left of a stop

    def forward(self, joint: Sequence[float]) -> tuple[float, ...]:
        matrix = self._library.forward_kinematics(*(joint + self.joint_error_rad))
        matrix[:3, 3] += self.base_error_m
        return _to_pose(matrix)

    def solve(self, flange: Sequence[float]) -> np.ndarray | None:
        """The solution nearest to the present joints, as URScript's get_inverse_kin chooses it."""
        matrix = _to_matrix(flange)
        matrix[:3, 3] -= self.base_error_m
        if not (solutions := self._library.inverse_kinematics(matrix)):
            return None
        turns = (np.array(solutions) - self.joint_error_rad - self.joint + math.pi) % math.tau - math.pi
        return self.joint + turns[(turns**2).sum(1).argmin()]

    def begin_stop(self, duration_s: float) -> None:
        self.target, self.stopping_s = None, duration_s

    def halt(self) -> None:
        self.begin_stop(0.0)

    def advance(self, step_s: float, lag_s: float) -> str | None:
        """Move for a while. Returns the cause, if that raises a protective stop."""
        if self.stopping_s > 0:
            share = max(1 - step_s / self.stopping_s, 0)
            change = self.joint_vel * (1 + share) / 2 * min(step_s, self.stopping_s)
            self.joint_vel, self.stopping_s = self.joint_vel * share, max(self.stopping_s - step_s, 0)
        elif self.target is not None and not self.blocked:
            change = (self.target - self.joint) * (1 - math.exp(-step_s / lag_s))
            self.joint_vel = change / step_s
        else:
            self.joint_vel = np.zeros(6)
            return None
        if (np.abs(self.joint_vel) > self.rated_rad_s).any():
            return "joint speed"
        if (np.abs(self.joint + change) > self.limit_rad).any():
            return "joint limit"
        self.joint = self.joint + change
        self.flange = self.forward(self.joint)
        return None
