"""A tool's pose at any moment, from the poses that its arm reported."""

from bisect import bisect_left
from collections.abc import Sequence

from recorder.pose import interpolate_pose

REACH_NS = 25_000_000  # how far past its first or last report a path is carried on


def pose_on_path(times_ns: Sequence[int], poses: Sequence[Sequence[float]], at_ns: int) -> Sequence[float]:
    if len(poses) == 1:
        return poses[0]
    at_ns = min(max(at_ns, times_ns[0] - REACH_NS), times_ns[-1] + REACH_NS)
    after = min(max(bisect_left(times_ns, at_ns), 1), len(poses) - 1)
    fraction = (at_ns - times_ns[after - 1]) / max(times_ns[after] - times_ns[after - 1], 1)
    return interpolate_pose(poses[after - 1], poses[after], fraction)
