"""Joint states and targets, by the joints' names. A message that cannot be used raises ValueError."""

import math
from collections.abc import Sequence
from typing import Any

from recorder.device.targets import Waypoints
from recorder.pose import to_rotvec
from recorder.ros.fields import finite, nanoseconds


class OtherJoints(ValueError):
    """Several nodes may share a topic, and this message is another's."""


def names_in(message: Any) -> list[str]:
    """Empty if its numbers have no names."""
    names = getattr(message, "joint_names", getattr(message, "name", ()))
    return [] if isinstance(names, str) else list(names)


def _chosen(message: Any, values: Any, joints: Sequence[str], what: str) -> list[float]:
    names = names_in(message)
    if missing := [joint for joint in joints if joint not in names]:
        error = OtherJoints if len(missing) == len(joints) else ValueError
        raise error(f"it lacks {', '.join(missing)}, and names {', '.join(names) or 'no joint'}")
    if len(values) != len(names):
        raise ValueError(f"it has no {what} for each joint")
    return finite([values[names.index(joint)] for joint in joints], what)


def measured(message: Any, joints: Sequence[str], field: str = "position") -> list[float]:
    """The position, velocity or effort of these joints in a JointState."""
    if not (hasattr(message, "name") and hasattr(message, field)):
        raise ValueError("it is no JointState")
    return _chosen(message, getattr(message, field), joints, field)


def unnamed_numbers(message: Any) -> list[float] | None:
    """Those of a Float64MultiArray, a Float64, a GripperCommand, or a JointState that has no names."""
    values = None if names_in(message) else getattr(message, "data", getattr(message, "position", None))
    try:
        return finite(values if hasattr(values, "__len__") else [values], "target")
    except TypeError:
        return None


def joint_targets(message: Any, joints: Sequence[str]) -> Waypoints:
    """From a JointTrajectory, a trajectory controller's state or a JointState. With none, it is a stop."""
    if hasattr(message, "points") and hasattr(message, "joint_names"):
        return [
            (
                nanoseconds(point.time_from_start),
                _chosen(message, getattr(point, "positions", ()), joints, "position"),
            )
            for point in message.points
        ]
    for name in ("reference", "desired"):  # Humble has both, and may fill only the older one
        if len(positions := getattr(getattr(message, name, None), "positions", ())):
            return [(0, _chosen(message, positions, joints, "position"))]
    if not (names_in(message) and hasattr(message, "position")):
        raise ValueError("it holds no targets for joints")
    return [(0, measured(message, joints))]


def pose_target(message: Any, frame: str) -> list[float] | None:
    """A PoseStamped as a position and a rotation vector. None for any other message."""
    if not (hasattr(message, "header") and hasattr(getattr(message, "pose", None), "orientation")):
        return None
    if (stated := message.header.frame_id.lstrip("/")) not in ("", frame):
        raise ValueError(f"its pose is in the frame {stated}, and the arm's base_link is {frame}")
    at, turn = message.pose.position, message.pose.orientation
    if not math.hypot(turn.x, turn.y, turn.z, turn.w):
        raise ValueError("its orientation is all zeros")
    return finite([at.x, at.y, at.z, *to_rotvec((turn.x, turn.y, turn.z, turn.w))], "pose")
