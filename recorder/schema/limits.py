"""The `safety` table of an arm, and that of each part of an actuator. docs/safety.md explains each value."""

import math
from collections.abc import Sequence
from typing import Annotated

import msgspec

from recorder.pose import Vec3

Positive = Annotated[float, msgspec.Meta(gt=0, le=1e6)]
Pose = tuple[float, float, float, float, float, float]
Joints = tuple[float, ...]
JOINT_KEYS = ("joint_min_rad", "joint_max_rad", "home_joint_rad")


class Timeouts(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, frozen=True):
    """How long an arm or an actuator may go without news."""

    state_timeout_s: Positive = 0.1
    input_timeout_s: Positive = 0.08
    daemon_timeout_s: Positive = 0.5
    client_timeout_s: Positive = 0.3


class Limits(Timeouts, kw_only=True, frozen=True):
    """How far, how fast and how hard one arm may move."""

    workspace_min_m: Vec3
    workspace_max_m: Vec3
    floor_m: float | None = None
    clearance_m: Positive = 0.01
    max_speed_m_s: Positive = 0.25
    max_turn_rad_s: Positive = 1.0
    max_program_speed_m_s: Positive = 0.25
    max_program_turn_rad_s: Positive = 1.0
    max_joint_speed_rad_s: Positive = 1.5
    max_accel_m_s2: Positive = 2.0
    max_turn_accel_rad_s2: Positive = 8.0
    max_joint_accel_rad_s2: Positive = 10.0
    joint_min_rad: Joints | None = None
    joint_max_rad: Joints | None = None
    max_lead_m: Positive = 0.05
    max_lead_rad: Annotated[float, msgspec.Meta(gt=0, le=1)] = 0.3
    max_force_n: Positive = 100.0
    max_torque_nm: Positive = 15.0
    joint_margin_rad: Positive = 0.35
    home_pose: Pose | None = None
    home_joint_rad: Joints | None = None
    home_speed_m_s: Positive = 0.08
    home_turn_rad_s: Positive = 0.3

    def __post_init__(self) -> None:
        if not all(
            map(math.isfinite, (*self.workspace_min_m, *self.workspace_max_m, *(self.home_pose or ())))
        ):
            raise ValueError("the workspace and home_pose must be finite numbers")
        for axis, low, high in zip("xyz", self.workspace_min_m, self.workspace_max_m, strict=True):
            if low >= high:
                raise ValueError(
                    f"workspace_min_m must be below workspace_max_m, but {axis} is {low} to {high}"
                )
        if not -math.inf < self.floor < self.workspace_max_m[2]:
            raise ValueError("floor_m must be a height in metres below the top of the workspace")
        if self.home_pose and self.outside_m(self.home_pose):
            raise ValueError("home_pose lies outside the workspace; move it inside")
        _check_angles(self)

    @property
    def floor(self) -> float:
        """The height in the base frame that no link goes below."""
        return min(self.workspace_min_m[2], 0.0) if self.floor_m is None else self.floor_m

    @property
    def box(self) -> list[tuple[float, float]]:
        return list(zip(self.workspace_min_m, self.workspace_max_m, strict=True))

    def tool_speeds(self, *, by_hand: bool) -> tuple[float, float]:
        """In joint space, the tool's top speed and spin: under a person's hand, or else under a program."""
        if by_hand:
            return self.max_speed_m_s, self.max_turn_rad_s
        return (
            min(self.max_speed_m_s, self.max_program_speed_m_s),
            min(self.max_turn_rad_s, self.max_program_turn_rad_s),
        )

    def joint_ranges(self, own: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
        """An arm's own range for each joint, narrowed to the rig's."""
        return _narrowed(own, self.joint_min_rad, self.joint_max_rad)

    def outside_m(self, pose: Sequence[float]) -> float:
        """How far a position is from the workspace box, or 0 inside it."""
        walls = zip(self.workspace_min_m, pose[:3], self.workspace_max_m, strict=True)
        return math.hypot(*(max(low - value, value - high, 0.0) for low, value, high in walls))


class Obstacle(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, frozen=True):
    """A box in the world that no link may enter."""

    min_m: Vec3
    max_m: Vec3

    def __post_init__(self) -> None:
        for axis, low, high in zip("xyz", self.min_m, self.max_m, strict=True):
            if not -math.inf < low < high < math.inf:
                raise ValueError(f"min_m must be finite and below max_m, but {axis} is {low} to {high}")


class JointLimits(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, frozen=True):
    """For joints that carry no tool, such as a hand's."""

    joint_min_rad: Joints | None = None
    joint_max_rad: Joints | None = None
    max_joint_speed_rad_s: Positive = 1.5
    max_joint_accel_rad_s2: Positive = 10.0
    max_lead_rad: Annotated[float, msgspec.Meta(gt=0, le=1)] = 0.3
    home_joint_rad: Joints | None = None
    home_turn_rad_s: Positive = 0.3

    def __post_init__(self) -> None:
        _check_angles(self)

    def joint_ranges(self, own: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
        """The driver's own range for each joint, narrowed to the rig's."""
        return _narrowed(own, self.joint_min_rad, self.joint_max_rad)


class VelocityLimits(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, frozen=True):
    """For a velocity, such as a base's."""

    max_speed_m_s: Positive = 0.25
    max_turn_rad_s: Positive = 0.5
    max_accel_m_s2: Positive = 0.5
    max_turn_accel_rad_s2: Positive = 1.0


def _check_angles(limits: Limits | JointLimits) -> None:
    if not all(math.isfinite(angle) for key in JOINT_KEYS for angle in getattr(limits, key) or ()):
        raise ValueError(f"{', '.join(JOINT_KEYS)} must be finite numbers")


def _narrowed(
    own: Sequence[tuple[float, float]], lows: Joints | None, highs: Joints | None
) -> list[tuple[float, float]]:
    sides = zip(own, lows or [-math.inf] * len(own), highs or [math.inf] * len(own), strict=True)
    return [(max(a, low), min(b, high)) for (a, b), low, high in sides]
