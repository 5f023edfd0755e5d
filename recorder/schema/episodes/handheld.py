"""What is known of a gripper that a person carries, with a tracker on it and no arm. See docs/handheld.md."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from recorder.pose import Vec3, rotated
from recorder.schema.actions import ROTATION

# The frame of its poses. A tracker's own frame lies anywhere, and is another after each recentring.
START_FRAME = "its own start"
STARTS = "handheld_starts"  # in an episode's metadata: by gripper, its first pose in its tracker's frame
# A path that is begun at another tilt is tilted as a whole. People begin their takes about this far apart.
MOST_TILT_RAD = math.radians(15)


def is_handheld(keys: Mapping[str, Any]) -> bool:
    """From a device's rig keys, as an episode stores them."""
    return bool(keys.get("fingertips"))


def starts_in(metadata: Mapping[str, Any]) -> Mapping[str, Sequence[float]]:
    return starts if isinstance(starts := metadata.get(STARTS), dict) else {}


def up_of(pose: Sequence[float]) -> Vec3:
    """Which way is up, in a tool's own axes. The pose is in a frame with z up."""
    x, y, z = rotated([-angle for angle in pose[ROTATION]], (0.0, 0.0, 1.0))
    return x, y, z


def tilt_rad(up: Sequence[float], other_up: Sequence[float]) -> float:
    return 2 * math.asin(min(math.dist(up, other_up) / 2, 1.0))


def arms_for(grippers: Sequence[str], arms: Sequence[str]) -> dict[str, str]:
    """The arm that takes each gripper's place: the only one, or else that of its name. Empty if none fit."""
    if len(grippers) == len(arms) == 1:
        return {grippers[0]: arms[0]}
    return {name: name for name in grippers} if {*grippers} == {*arms} else {}
