"""The numbers of a target: the columns of a pose and of joints, and the tool that a pose locates."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from recorder.pose import nearest_branch, turn_between

POSE_COLUMNS = ("x", "y", "z", "rx", "ry", "rz")
POSE_UNITS = ("m",) * 3 + ("rad",) * 3
GRIPPER_UNITS = "0 open to 1 closed"
POSITION, ROTATION, POSE = slice(3), slice(3, 6), slice(6)
MAX_ACTIONS = 256  # in one chunk that a policy sends to a gate
LONGEST_ROTATION_RAD = 2 * math.tau  # a rotation vector is kept continuous, so it may pass half a turn
# A tool that is measured again, or a worn finger, changes by less than this.
_OTHER_TOOL_M, _OTHER_TOOL_RAD = 0.02, 0.1
Target = Any  # a sequence of numbers, or a numpy array


def joint_columns(count: int) -> tuple[str, ...]:
    return tuple(f"joint_{index}" for index in range(count))


def on_branch(pose: Target, rotation: Target) -> Target:
    """The same pose and whatever follows it, with the rotation vector that is nearest to this one."""
    return (*pose[POSITION], *nearest_branch(pose[ROTATION], rotation), *pose[POSE.stop :])


def pose_distance(a: Target, b: Target) -> tuple[float, float]:
    """The metres and the radians between two poses."""
    return math.dist(a[POSITION], b[POSITION]), math.hypot(*turn_between(a[ROTATION], b[ROTATION]))


def model_name(facts: Mapping[str, Any]) -> Any:
    """What an arm's driver calls its model, from its facts or its status. None if it does not say."""
    return (facts.get("controller") or {}).get("model")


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
