"""Find where an episode's motion starts, pauses and ends, and say what counts as no motion."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from recorder.schema.actions import POSE_COLUMNS, is_joint_column

POSITION_M = 0.001
ROTATION_RAD = 0.01
JOINT_RAD = 0.005  # three counts of a leader's encoder
GRIPPER = 0.02
OTHER_OF_RANGE = 0.005  # for a column of unknown units
MARGIN_S = 0.25
# A column that stays within this in a whole dataset holds only noise, which is no spread to normalise by.
RESTING_RANGE = 5e-4
MOST_NORMALISED = 10  # for any recorded value of a column that seldom moves
_TOLERANCES = dict(zip(POSE_COLUMNS, [POSITION_M] * 3 + [ROTATION_RAD] * 3, strict=True), gripper=GRIPPER)


def active_span(actions: ArrayLike, columns: Sequence[str] | None, rate_hz: float) -> slice:
    """The steps from the first motion of one episode's absolute targets to the last, with a margin.

    Motion is distance from the first or last target, so a slow creep counts and jitter does not. So does
    a gripper's. The slice is empty if nothing ever moves.
    """
    values = np.asarray(actions, np.float64)
    if not values.size:
        return slice(0, 0)
    values = values.reshape(len(values), -1)
    left_start = np.flatnonzero(_away(values, values[0], columns))
    before_end = np.flatnonzero(_away(values, values[-1], columns))
    if not left_start.size or not before_end.size:
        return slice(0, 0)
    first, last = sorted((int(left_start[0]) - 1, int(before_end[-1]) + 1))
    margin = math.ceil(MARGIN_S * rate_hz)
    return slice(max(0, first - margin), min(len(values), last + 1 + margin))


def has_moved(before: ArrayLike, after: ArrayLike, columns: Sequence[str] | None) -> bool:
    values = np.array([before, after], np.float64)
    return bool(_away(values, values[0], columns).any())


def pauses(values: NDArray[Any], columns: Sequence[str] | None, least_steps: int) -> list[range]:
    """The runs of more than `least_steps` in which every column stays where it was at the run's start."""
    tolerance, found, start = _tolerance(values, columns), [], 0
    while start + least_steps < len(values):
        stop = start + 1
        if (np.abs(values[start + least_steps] - values[start]) <= tolerance).all():
            moved = (np.abs(values[start:] - values[start]) > tolerance).any(axis=1)
            if (still := int(moved.argmax()) or len(moved)) > least_steps:
                found.append(range(start, stop := start + still))
        start = stop
    return found


def _away(values: NDArray[Any], rest: NDArray[Any], columns: Sequence[str] | None) -> NDArray[np.bool_]:
    return np.asarray((np.abs(values - rest) > _tolerance(values, columns)).any(axis=1))


def _tolerance(values: NDArray[Any], columns: Sequence[str] | None) -> NDArray[Any]:
    tolerance = OTHER_OF_RANGE * np.ptp(values, axis=0)
    if columns is not None and len(columns) == len(tolerance):
        for at, column in enumerate(columns):
            known = JOINT_RAD if is_joint_column(column) else _TOLERANCES.get(column.rpartition("_")[2])
            tolerance[at] = known or tolerance[at]
    return np.asarray(tolerance)
