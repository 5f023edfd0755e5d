"""The way that a scripted person carries a handheld gripper: round the table, with a rest at each corner."""

import math

from recorder.pose import turned

from .task import LANE_Y_M

_CORNERS = ((0.0, 0.0, 0.0), (0.06, 0.01, 0.15), (0.05, 0.06, -0.05), (-0.01, 0.05, -0.15))  # x, y and yaw
_MOVE_S, _REST_S = 0.55, 0.4
_HEIGHT_M, _APART_M, _DOWN = 0.25, 0.3, (math.pi, 0.0, 0.0)


def carried(elapsed_s: float, index: int = 0) -> tuple[tuple[float, ...], float]:
    """The tracker's pose, and how far the gripper is closed. `index` counts the rig's trackers."""
    leg, into_s = divmod(elapsed_s, _MOVE_S + _REST_S)
    share = (1 - math.cos(math.pi * min(into_s / _MOVE_S, 1.0))) / 2
    start, end = (_CORNERS[(int(leg) + index + ahead) % len(_CORNERS)] for ahead in (0, 1))
    x, y, yaw = (a + (b - a) * share for a, b in zip(start, end, strict=True))
    pose = (x + index * _APART_M, y + LANE_Y_M, _HEIGHT_M, *turned(_DOWN, (0.0, 0.0, yaw)))
    return pose, 1 - share if leg % 2 else share
