"""Which numbers of an array are rotations, and how an array is interpolated if its driver does not say."""

import math
import re
from collections.abc import Sequence
from typing import Literal

_POSE = ("x", "y", "z", "rx", "ry", "rz")
_QUATERNION = ("qx", "qy", "qz", "qw")
_EULER_ANGLES = ("roll", "pitch", "yaw")
_WIDTHS = {"pose": (6, 3), "quaternion": (4, 4)}  # of a row, and of the rotation at its end


def _named(columns: Sequence[str], names: Sequence[str]) -> list[tuple[int, ...]]:
    """The places of each whole set of these names, which may share a prefix such as `left_`."""
    places = {column.lower(): at for at, column in enumerate(columns)}
    parts = (column.rpartition("_") for column in places)
    sets = ([prefix + bar + name for name in names] for prefix, bar, tail in parts if tail == names[0])
    return [tuple(places[name] for name in each) for each in sets if places.keys() >= set(each)]


def rotation_places(
    shape: Sequence[int], columns: Sequence[str], interpolation: str
) -> list[tuple[int, ...]]:
    """In the flattened array, the three places of each rotation vector and the four of each quaternion."""
    if interpolation not in _WIDTHS:
        return []
    vectors = _named(columns, _POSE[3:]) if interpolation == "pose" else []
    if named := vectors + _named(columns, _QUATERNION):
        return named
    row, width = _WIDTHS[interpolation]
    if tuple(shape[-1:]) != (row,) or _named(columns, _EULER_ANGLES):
        return []
    return [tuple(range(end - width, end)) for end in range(row, math.prod(shape) + 1, row)]


def usual_interpolation(
    columns: Sequence[str], units: str
) -> Literal["linear", "hold", "pose", "quaternion"]:
    """For an array of floats."""
    quaternions, poses = _named(columns, _QUATERNION), _named(columns, _POSE)
    is_rate = "/s" in units  # a velocity has a pose's column names, and does not wrap
    # Euler angles wrap too, and their order is not known. Six numbers in degrees are a position and those.
    if not is_rate and (_named(columns, _EULER_ANGLES) or (poses and re.search("deg|°", units))):
        return "hold"
    return "pose" if poses and not is_rate else "quaternion" if quaternions else "linear"
