"""Action spaces: what the numbers of an action mean, for one arm and for a whole rig."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, ClassVar, Literal

import msgspec

from recorder.pose import interpolate_pose, nearest_branch, turn_between, turned
from recorder.schema.limits import Limits

POSE_COLUMNS = ("x", "y", "z", "rx", "ry", "rz")
POSE_UNITS = ("m",) * 3 + ("rad",) * 3
GRIPPER_UNITS = "0 open to 1 closed"
POSITION, ROTATION, POSE = slice(3), slice(3, 6), slice(6)
MAX_ACTIONS = 256  # in one chunk that a policy sends to a gate
LONGEST_ROTATION_RAD = 2 * math.tau  # a rotation vector is kept continuous, so it may pass half a turn
_GRIPPER_SLACK = 0.5  # a policy's overshoot is clamped, but a value further out must be in other units
_ARRIVED_M, _ARRIVED_RAD = 0.01, 0.15  # a hobby servo rests several degrees from its target
# A tool that is measured again, or a worn finger, changes by less than this.
_OTHER_TOOL_M, _OTHER_TOOL_RAD = 0.02, 0.1
_COLUMN = re.compile(r"(.*?)_(joint_\d+|[^_]+)")  # an arm's name, and the column's own
Target = Any  # a sequence of numbers, or a numpy array


def joint_columns(count: int) -> tuple[str, ...]:
    return tuple(f"joint_{index}" for index in range(count))


def is_joint_column(column: str) -> bool:
    return bool(re.search(r"(^|_)joint_\d+$", column))


def on_branch(pose: Target, rotation: Target) -> Target:
    """The same pose and whatever follows it, with the rotation vector that is nearest to this one."""
    return (*pose[POSITION], *nearest_branch(pose[ROTATION], rotation), *pose[POSE.stop :])


def pose_distance(a: Target, b: Target) -> tuple[float, float]:
    """The metres and the radians between two poses."""
    return math.dist(a[POSITION], b[POSITION]), math.hypot(*turn_between(a[ROTATION], b[ROTATION]))


def stated_tool(facts: Mapping[str, Any]) -> Any:
    """The offset from an arm's flange to what its poses locate, in whatever form its driver gives."""
    controller = facts.get("controller") or {}
    return controller.get("rig_tool") or controller.get("tool") or facts.get("tool_length_m")


def tool_pose(tool: Any) -> tuple[float, ...] | None:
    if isinstance(tool, int | float):
        return (0, 0, tool, 0, 0, 0)
    return tuple(tool) if isinstance(tool, list | tuple) and len(tool) == 6 else None


def tool_of(facts: Mapping[str, Any]) -> tuple[float, ...] | None:
    return tool_pose(stated_tool(facts))


def is_other_tool(a: Sequence[float], b: Sequence[float]) -> bool:
    metres, radians = pose_distance(a, b)
    return metres > _OTHER_TOOL_M or radians > _OTHER_TOOL_RAD


class ArmSpace(msgspec.Struct, frozen=True, tag_field="action"):
    """One arm's part of an action, which is called a target: where the arm is to be, and then its gripper.

    PoseSpace and JointSpace say in what numbers the arm's place is given.
    """

    role: ClassVar[Literal["pose", "joints"]]  # of the array that measures the arm in the same numbers
    speed_keys: ClassVar[str]  # the limits that `too_far` goes by, for messages

    arm: str = ""
    has_gripper: bool = False

    @property
    def action(self) -> str:
        """As the rig file and `export --action` name it."""
        return str(self.__struct_config__.tag)

    @property
    def width(self) -> int:
        return len(self._units()) + self.has_gripper

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(f"{self.arm}_{name}" for name in self._columns() + ("gripper",) * self.has_gripper)

    @property
    def units(self) -> tuple[str, ...]:
        return self._units() + (GRIPPER_UNITS,) * self.has_gripper

    def target(self, place: Target, gripper: float) -> Target:
        return (*place, gripper) if self.has_gripper else place

    def place(self, target: Target) -> Target:
        return target[: len(self._units())]

    def gripper(self, target: Target) -> float | None:
        return target[-1] if self.has_gripper else None

    def fault(self, target: Target) -> str | None:
        """Why these numbers are no action at all."""
        if len(target) != self.width or not math.isfinite(sum(map(abs, target))):
            return f"an action is {self.width} finite numbers, with no NaN"
        if not -_GRIPPER_SLACK <= (self.gripper(target) or 0) <= 1 + _GRIPPER_SLACK:
            return "the gripper runs from 0 to 1"
        if self.role == "pose" and (length := math.hypot(*target[ROTATION])) > LONGEST_ROTATION_RAD:
            return f"a rotation vector is in radians, but one is {length:.3g} long, which looks like degrees"
        return None

    def _columns(self) -> tuple[str, ...]:
        raise NotImplementedError

    def _units(self) -> tuple[str, ...]:
        raise NotImplementedError


class PoseSpace(ArmSpace, frozen=True, tag="pose"):
    """Targets that are absolute tool poses."""

    role, speed_keys = "pose", "max_speed_m_s or max_turn_rad_s"

    def _columns(self) -> tuple[str, ...]:
        return POSE_COLUMNS

    def _units(self) -> tuple[str, ...]:
        return POSE_UNITS

    def distance(self, a: Target, b: Target) -> tuple[float, float]:
        """The metres and the radians between two targets."""
        return pose_distance(a, b)

    def between(self, a: Target, b: Target, fraction: float) -> Target:
        """Part of the way from one target to another. The gripper moves only on arrival."""
        return (*interpolate_pose(a[POSE], b[POSE], fraction), *a[POSE.stop :])

    def on_branch(self, target: Target, rotation: Target) -> Target:
        return on_branch(target, rotation)

    def too_far(self, a: Target, b: Target, span_s: float, limits: Limits) -> str | None:
        """The size of the step from one target to the next, if the limits do not allow it in that time."""
        metres, radians = self.distance(a, b)
        if metres > limits.max_speed_m_s * span_s + limits.max_lead_m or (
            radians > limits.max_turn_rad_s * span_s + limits.max_lead_rad
        ):
            return f"{metres:.3f} m and {radians:.2f} rad in {span_s:.3f} s"
        return None

    def shortfall(self, measured: Target, target: Target) -> str | None:
        """How far an arm at rest is from a target, unless it can be said to have arrived."""
        metres = self.distance(measured, target)[0]
        return f"{metres:.3f} m" if metres > _ARRIVED_M else None

    def bounds(self, limits: Limits) -> tuple[Target, Target]:
        low, high = (*limits.workspace_min_m, *[-math.tau] * 3), (*limits.workspace_max_m, *[math.tau] * 3)
        return self.target(low, 0), self.target(high, 1)

    def moved(self, target: Target, shares: Target, span_s: float, limits: Limits) -> Target:
        """Go on at these shares, from -1 to 1, of the speed limits. The gripper's share is its position."""
        reach_m, reach_rad = limits.max_speed_m_s * span_s, limits.max_turn_rad_s * span_s
        position = (at + share * reach_m for at, share in zip(target, shares[POSITION], strict=False))
        rotation = turned(target[ROTATION], [share * reach_rad for share in shares[ROTATION]])
        return self.target((*position, *rotation), (shares[-1] + 1) / 2)


class JointSpace(ArmSpace, frozen=True, tag="joint"):
    """Targets that are absolute joint angles. Its methods mean the same as those of PoseSpace."""

    role, speed_keys = "joints", "max_joint_speed_rad_s"

    joints: int = 6

    def _columns(self) -> tuple[str, ...]:
        return joint_columns(self.joints)

    def _units(self) -> tuple[str, ...]:
        return ("rad",) * self.joints

    def _pairs(self, a: Target, b: Target) -> Iterator[tuple[float, float]]:
        return zip(self.place(a), self.place(b), strict=True)

    def distance(self, a: Target, b: Target) -> tuple[float, float]:
        """No metres, and the radians of the joint that has furthest to go."""
        return 0.0, max(abs(end - start) for start, end in self._pairs(a, b))

    def between(self, a: Target, b: Target, fraction: float) -> Target:
        return (*(start + (end - start) * fraction for start, end in self._pairs(a, b)), *a[self.joints :])

    def on_branch(self, target: Target, rotation: Target) -> Target:
        return target

    def too_far(self, a: Target, b: Target, span_s: float, limits: Limits) -> str | None:
        radians = self.distance(a, b)[1]
        too_far = radians > limits.max_joint_speed_rad_s * span_s + limits.max_lead_rad
        return f"{radians:.2f} rad of a joint in {span_s:.3f} s" if too_far else None

    def shortfall(self, measured: Target, target: Target) -> str | None:
        radians = self.distance(measured, target)[1]
        return f"{radians:.2f} rad" if radians > _ARRIVED_RAD else None

    def bounds(self, limits: Limits) -> tuple[Target, Target]:
        low, high = zip(*limits.joint_ranges([(-math.tau, math.tau)] * self.joints), strict=True)
        return self.target(low, 0), self.target(high, 1)

    def moved(self, target: Target, shares: Target, span_s: float, limits: Limits) -> Target:
        reach_rad = limits.max_joint_speed_rad_s * span_s
        joint = [angle + share * reach_rad for angle, share in self._pairs(target, shares)]
        return self.target(joint, (shares[-1] + 1) / 2)


AnySpace = PoseSpace | JointSpace


def homing_s(space: AnySpace, a: Target, b: Target, limits: Limits) -> float:
    """How long the way from one target to another takes at homing speed."""
    metres, radians = space.distance(a, b)
    return max(metres / limits.home_speed_m_s, radians / limits.home_turn_rad_s)


class ActionSpace(msgspec.Struct, frozen=True):
    """A whole action: the arms' parts side by side. Iterating gives each part with its slice of a row."""

    arms: tuple[AnySpace, ...] = ()

    def __iter__(self) -> Iterator[tuple[AnySpace, slice]]:
        start = 0
        for arm in self.arms:
            yield arm, slice(start, start + arm.width)
            start += arm.width

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(column for arm in self.arms for column in arm.columns)

    @property
    def units(self) -> tuple[str, ...]:
        return tuple(unit for arm in self.arms for unit in arm.units)

    @property
    def frame(self) -> str:
        frames = ("joint" if isinstance(arm, JointSpace) else "each arm's base" for arm in self.arms)
        return ", or ".join(sorted(set(frames)))

    @classmethod
    def union(cls, spaces: Sequence["ActionSpace"]) -> "ActionSpace | None":
        """The space with every arm and gripper of these. None if one is empty, or they differ on an arm."""
        arms: dict[str, AnySpace] = {}
        # The widest comes first, since the rig that has grown is the one that goes on recording.
        for arm in (arm for space in sorted(spaces, key=lambda s: -len(s.columns)) for arm in space.arms):
            known = arms.setdefault(arm.arm, arm)
            if known.place(known.columns) != arm.place(arm.columns):
                return None
            arms[arm.arm] = arm if arm.has_gripper else known
        return cls(tuple(arms.values())) if spaces and all(space.arms for space in spaces) else None

    @classmethod
    def of_columns(cls, columns: Sequence[str], only_arm: str = "") -> "ActionSpace":
        """The space that has exactly these columns, or an empty one. Bare names are those of `only_arm`."""
        return cls._of_named(tuple(c if "_" in c else f"{only_arm}_{c}" for c in columns))

    @classmethod
    @lru_cache(64)  # an export asks for every array of every episode
    def _of_named(cls, named: tuple[str, ...]) -> "ActionSpace":
        by_arm: dict[str, list[str]] = {}
        for match in filter(None, map(_COLUMN.fullmatch, named)):
            by_arm.setdefault(match[1], []).append(match[2])
        arms: list[AnySpace] = []
        for arm, own in by_arm.items():
            joints, has_gripper = sum(map(is_joint_column, own)), "gripper" in own
            arms.append(JointSpace(arm, has_gripper, joints) if joints else PoseSpace(arm, has_gripper))
        space = cls(tuple(arms))
        return space if space.columns == named else cls()
