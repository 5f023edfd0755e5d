"""The kinds of part that an action is made of, and all that differs between them.

Each method takes only the part's own columns. `limits` is what its `limits_from` gives.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

import msgspec

from recorder.pose import interpolate_pose, turned
from recorder.schema.actions import (
    GRIPPER_UNITS,
    LONGEST_ROTATION_RAD,
    POSE_COLUMNS,
    POSE_UNITS,
    POSITION,
    ROTATION,
    Target,
    joint_columns,
    pose_distance,
)
from recorder.schema.limits import JointLimits, Limits, VelocityLimits

Ranges = Sequence[tuple[float, float]]
_GRIPPER_SLACK = 0.5  # a policy's overshoot is clamped, but a value further out must be in other units
_ARRIVED_M, _ARRIVED_RAD = 0.01, 0.15  # a hobby servo rests several degrees from its target


class ActionPart(msgspec.Struct, frozen=True, tag_field="kind"):
    """Some columns of a device's target. These defaults suit a part that has no way to travel."""

    role: ClassVar[Literal["pose", "joints", "gripper", "velocity"]]  # of the array that measures it
    # By each unit that a column may have, the change in it that is no motion yet.
    noise: ClassVar[Mapping[str, float]]
    frame: ClassVar[str] = ""
    speed_keys: ClassVar[str] = ""  # the limits on its speed, for messages
    is_place: ClassVar[bool] = False  # it travels to its target, at a limited speed
    is_rate: ClassVar[bool] = False  # it moves for as long as its target is not zero
    limits_type: ClassVar[Any] = None

    device: str
    name: str = ""
    columns: tuple[str, ...] = ()  # the driver's own names
    units: tuple[str, ...] = ()  # it may be left out where the kind has only one

    def __post_init__(self) -> None:
        if not self.units and len(self.noise) == 1:
            msgspec.structs.force_setattr(self, "units", tuple(self.noise) * self.width)
        if not (self.name and self.columns and all(self.columns)) or len({*self.columns}) < self.width:
            raise ValueError("a part needs a name, and a name of its own for each column")
        if len(self.units) != self.width or not self.noise.keys() >= {*self.units}:
            raise ValueError(f"each column of `{self.name}` needs a unit, which is {' or '.join(self.noise)}")

    @property
    def width(self) -> int:
        return len(self.columns)

    @property
    def key(self) -> str:
        """Of the array that measures it, as a rig names that."""
        return f"{self.device}_{self.name}"

    @property
    def labels(self) -> tuple[str, ...]:
        """Its columns as `action` names them."""
        return tuple(f"{self.device}_{column}" for column in self.columns)

    @property
    def is_arm(self) -> bool:
        """Whether it places a tool."""
        return False

    @property
    def slot(self) -> str:
        """What tells it from a rig's other parts. An arm has the same whether it takes poses or joints."""
        return self.device if self.is_arm else f"{self.device}/{self.name}"

    def limits_from(self, safety: Mapping[str, Any]) -> Any:
        """From its device's `safety` table. That of an actuator has a table for each part."""
        if self.is_arm:
            return msgspec.convert(safety, Limits)
        return self.limits_type and msgspec.convert(safety.get(self.name, {}), self.limits_type)

    def column_name(self, at: int) -> str:
        return self.columns[at]

    def fault(self, values: Target) -> str | None:
        """Why these finite numbers are no target at all."""
        return None

    def held(self, values: Target) -> Target:
        """The target that keeps it still, after this one."""
        return values

    def between(self, a: Target, b: Target, fraction: float) -> Target:
        return tuple(start + (end - start) * fraction for start, end in zip(a, b, strict=True))

    def distance(self, a: Target, b: Target) -> tuple[float, float]:
        """The metres and the radians that it must travel from one target to another."""
        return 0.0, 0.0

    def needs_s(self, a: Target, b: Target, limits: Any) -> float:
        """How long that way takes at the speed limits."""
        return 0.0

    def homing_s(self, a: Target, b: Target, limits: Any) -> float:
        return 0.0

    def leads(self, a: Target, b: Target, limits: Any) -> float:
        """That way, as a share of how far a target may lead the device."""
        return 0.0

    def too_far(self, a: Target, b: Target, span_s: float, limits: Any) -> str | None:
        """The size of the step from one target to the next, if the limits do not allow it in that time."""
        return None

    def shortfall(self, measured: Target, target: Target) -> str | None:
        """How far it rests from a target, unless it can be said to have arrived."""
        return None

    def ranges(self, limits: Any) -> Ranges:
        """The least and the greatest value of each of its first columns, as far as limits give them."""
        return ()

    def bounds(self, limits: Any) -> Ranges:
        """The same of every column."""
        return self.ranges(limits)

    def moved(self, values: Target, shares: Target, span_s: float, limits: Any) -> Target:
        """The target after going on at these shares, from -1 to 1, of the speed limits."""
        raise NotImplementedError


class PosePart(ActionPart, frozen=True, tag="pose"):
    """An absolute pose of an arm's tool. Only an export may give its rotation in another form."""

    role, frame, speed_keys = "pose", "each arm's base", "max_speed_m_s or max_turn_rad_s"
    is_place = True
    noise: ClassVar[Mapping[str, float]] = {"m": 0.001, "rad": 0.01, "1": 0.005}
    action: ClassVar[str] = "pose"  # as the rig file and `export --action` name it

    name: str = "eef_pose"
    columns: tuple[str, ...] = POSE_COLUMNS
    units: tuple[str, ...] = POSE_UNITS

    @property
    def is_arm(self) -> bool:
        return True

    def fault(self, values: Target) -> str | None:
        if (length := math.hypot(*values[ROTATION])) > LONGEST_ROTATION_RAD:
            return f"a rotation vector is in radians, but one is {length:.3g} long, which looks like degrees"
        return None

    def between(self, a: Target, b: Target, fraction: float) -> Target:
        return interpolate_pose(a, b, fraction)

    def distance(self, a: Target, b: Target) -> tuple[float, float]:
        return pose_distance(a, b)

    def _longest(self, a: Target, b: Target, unit_m: float, unit_rad: float) -> float:
        metres, radians = pose_distance(a, b)
        return max(metres / unit_m, radians / unit_rad)

    def needs_s(self, a: Target, b: Target, limits: Limits) -> float:
        return self._longest(a, b, limits.max_speed_m_s, limits.max_turn_rad_s)

    def homing_s(self, a: Target, b: Target, limits: Limits) -> float:
        return self._longest(a, b, limits.home_speed_m_s, limits.home_turn_rad_s)

    def leads(self, a: Target, b: Target, limits: Limits) -> float:
        return self._longest(a, b, limits.max_lead_m, limits.max_lead_rad)

    def too_far(self, a: Target, b: Target, span_s: float, limits: Limits) -> str | None:
        metres, radians = pose_distance(a, b)
        if metres > limits.max_speed_m_s * span_s + limits.max_lead_m or (
            radians > limits.max_turn_rad_s * span_s + limits.max_lead_rad
        ):
            return f"{metres:.3f} m and {radians:.2f} rad in {span_s:.3f} s"
        return None

    def shortfall(self, measured: Target, target: Target) -> str | None:
        metres = math.dist(measured[POSITION], target[POSITION])
        return f"{metres:.3f} m" if metres > _ARRIVED_M else None

    def ranges(self, limits: Limits) -> Ranges:
        return limits.box

    def bounds(self, limits: Limits) -> Ranges:
        return [*limits.box, *[(-math.tau, math.tau)] * 3]

    def moved(self, values: Target, shares: Target, span_s: float, limits: Limits) -> Target:
        reach_m, reach_rad = limits.max_speed_m_s * span_s, limits.max_turn_rad_s * span_s
        position = (at + share * reach_m for at, share in zip(values, shares[POSITION], strict=False))
        return (*position, *turned(values[ROTATION], [share * reach_rad for share in shares[ROTATION]]))


class JointsPart(ActionPart, frozen=True, tag="joints"):
    """Absolute joint angles: an arm's, which carry a tool, or those of a hand or a neck."""

    role, frame, speed_keys = "joints", "joint", "max_joint_speed_rad_s"
    is_place, limits_type = True, JointLimits
    noise: ClassVar[Mapping[str, float]] = {"rad": 0.005, "m": 0.001}  # three counts of a leader's encoder
    action: ClassVar[str] = "joint"

    has_tool: bool = False

    def __post_init__(self) -> None:
        msgspec.structs.force_setattr(self, "units", self.units or ("rad",) * self.width)
        if not self.has_tool and {*self.units} - {"rad"}:  # only an arm's urdf has joints that slide
            raise ValueError(f"each column of `{self.name}` needs a unit, which is rad")
        ActionPart.__post_init__(self)

    @property
    def is_arm(self) -> bool:
        return self.has_tool

    def column_name(self, at: int) -> str:
        return f"joint {at + 1}" if self.has_tool else self.columns[at]

    def distance(self, a: Target, b: Target) -> tuple[float, float]:
        """No metres, and the radians of the joint that has furthest to go."""
        return 0.0, max(abs(end - start) for start, end in zip(a, b, strict=True))

    def needs_s(self, a: Target, b: Target, limits: Limits | JointLimits) -> float:
        return self.distance(a, b)[1] / limits.max_joint_speed_rad_s

    def homing_s(self, a: Target, b: Target, limits: Limits | JointLimits) -> float:
        return self.distance(a, b)[1] / limits.home_turn_rad_s

    def leads(self, a: Target, b: Target, limits: Limits | JointLimits) -> float:
        return self.distance(a, b)[1] / limits.max_lead_rad

    def too_far(self, a: Target, b: Target, span_s: float, limits: Limits | JointLimits) -> str | None:
        radians = self.distance(a, b)[1]
        too_far = radians > limits.max_joint_speed_rad_s * span_s + limits.max_lead_rad
        return f"{radians:.2f} rad of a joint in {span_s:.3f} s" if too_far else None

    def shortfall(self, measured: Target, target: Target) -> str | None:
        radians = self.distance(measured, target)[1]
        return f"{radians:.2f} rad" if radians > _ARRIVED_RAD else None

    def ranges(self, limits: Limits | JointLimits) -> Ranges:
        return limits.joint_ranges([(-math.inf, math.inf)] * self.width)

    def bounds(self, limits: Limits | JointLimits) -> Ranges:
        return limits.joint_ranges([(-math.tau, math.tau)] * self.width)

    def moved(self, values: Target, shares: Target, span_s: float, limits: Limits | JointLimits) -> Target:
        reach_rad = limits.max_joint_speed_rad_s * span_s
        return [angle + share * reach_rad for angle, share in zip(values, shares, strict=True)]


class GripperPart(ActionPart, frozen=True, tag="gripper"):
    """How far a gripper is closed. It acts only once the rest of its device has arrived."""

    role = "gripper"
    noise: ClassVar[Mapping[str, float]] = {GRIPPER_UNITS: 0.02}

    name: str = "gripper"
    columns: tuple[str, ...] = ("gripper",)

    def __post_init__(self) -> None:
        ActionPart.__post_init__(self)
        if self.width != 1:
            raise ValueError("a gripper has one column")

    def fault(self, values: Target) -> str | None:
        return None if -_GRIPPER_SLACK <= values[0] <= 1 + _GRIPPER_SLACK else "the gripper runs from 0 to 1"

    def between(self, a: Target, b: Target, fraction: float) -> Target:
        return a

    def bounds(self, limits: None) -> Ranges:
        return [(0, 1)]

    def moved(self, values: Target, shares: Target, span_s: float, limits: None) -> Target:
        """Its share is its position."""
        return [(shares[0] + 1) / 2]


class VelocityPart(ActionPart, frozen=True, tag="velocity"):
    """How fast a device is to move along or about each of its own axes, as a mobile base does."""

    role, frame, speed_keys = "velocity", "each device's own", "max_speed_m_s or max_turn_rad_s"
    is_rate, limits_type = True, VelocityLimits
    noise: ClassVar[Mapping[str, float]] = {"m/s": 0.001, "rad/s": 0.005}

    def held(self, values: Target) -> Target:
        return (0.0,) * self.width

    def ranges(self, limits: VelocityLimits) -> Ranges:
        tops = (limits.max_speed_m_s if unit == "m/s" else limits.max_turn_rad_s for unit in self.units)
        return [(-top, top) for top in tops]

    def moved(self, values: Target, shares: Target, span_s: float, limits: VelocityLimits) -> Target:
        """Its share is of its top speed, so that no share is no motion."""
        return [share * top for share, (_, top) in zip(shares, self.ranges(limits), strict=True)]


ArmPart = PosePart | JointsPart
AnyPart = PosePart | JointsPart | GripperPart | VelocityPart
KINDS: Mapping[str, type[ActionPart]] = {kind.role: kind for kind in ActionPart.__subclasses__()}


def arm_joints(arm: str, count: int, units: tuple[str, ...] = ()) -> JointsPart:
    return JointsPart(arm, "joint", joint_columns(count), units, has_tool=True)
