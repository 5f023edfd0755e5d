"""Find where an episode's motion starts, pauses and ends, and say what counts as no motion."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from recorder.schema.arrays import Declaration
from recorder.schema.guess import noise_of_column
from recorder.schema.parts import KINDS, AnyPart

OTHER_OF_RANGE = 0.005  # for a column of unknown units
MARGIN_S = 0.25
# A column that stays within this in a whole dataset holds only noise, which is no spread to normalise by.
RESTING_RANGE = 5e-4
MOST_NORMALISED = 10  # for any recorded value of a column that seldom moves


class Rest(NamedTuple):
    """What counts as no motion in one column."""

    noise: float | None = None
    is_rate: bool = False  # it rests only at zero, and not wherever it stays the same


def rests_of_parts(parts: Sequence[AnyPart]) -> list[Rest]:
    return [Rest(part.noise[unit], part.is_rate) for part in parts for unit in part.units]


def rests_of(declared: Declaration) -> list[Rest]:
    """For each column of an action, or of an array that measures something."""
    if declared.parts:
        return rests_of_parts(declared.parts)
    if (kind := KINDS.get(declared.role)) and kind.noise.keys() >= {*declared.column_units}:
        return [Rest(kind.noise[unit], kind.is_rate) for unit in declared.column_units]
    return [Rest(noise_of_column(column)) for column in declared.column_names]


def active_span(actions: ArrayLike, rests: Sequence[Rest], rate_hz: float) -> slice:
    """The steps from the first motion of one episode's targets to the last, with a margin.

    Motion is distance from the first or last target, so a slow creep counts and jitter does not. So does
    a gripper's, and any velocity. The slice is empty if nothing ever moves.
    """
    values = np.asarray(actions, np.float64)
    if not values.size:
        return slice(0, 0)
    values = values.reshape(len(values), -1)
    left_start = np.flatnonzero(_away(values, values[0], rests))
    before_end = np.flatnonzero(_away(values, values[-1], rests))
    if not left_start.size or not before_end.size:
        return slice(0, 0)
    first, last = sorted((int(left_start[0]) - 1, int(before_end[-1]) + 1))
    margin = math.ceil(MARGIN_S * rate_hz)
    return slice(max(0, first - margin), min(len(values), last + 1 + margin))


def has_moved(before: ArrayLike, after: ArrayLike, rests: Sequence[Rest]) -> bool:
    values = np.array([before, after], np.float64)
    return bool(_away(values, values[0], rests).any())


def pauses(values: NDArray[Any], rests: Sequence[Rest], least_steps: int) -> list[range]:
    """The runs of more than `least_steps` in which everything stays where it was at the run's start."""
    tolerance, is_place, found, start = _tolerance(values, rests), _are_places(rests), [], 0
    while start + least_steps < len(values):
        stop, still_at = start + 1, values[start] * is_place
        if (np.abs(values[[start, start + least_steps]] - still_at) <= tolerance).all():
            moved = (np.abs(values[start:] - still_at) > tolerance).any(axis=1)
            if (still := int(moved.argmax()) or len(moved)) > least_steps:
                found.append(range(start, stop := start + still))
        start = stop
    return found


def _away(values: NDArray[Any], row: NDArray[Any], rests: Sequence[Rest]) -> NDArray[np.bool_]:
    return np.asarray((np.abs(values - row * _are_places(rests)) > _tolerance(values, rests)).any(axis=1))


def _are_places(rests: Sequence[Rest]) -> NDArray[np.bool_]:
    return np.array([not rest.is_rate for rest in rests])


def _tolerance(values: NDArray[Any], rests: Sequence[Rest]) -> NDArray[Any]:
    others = OTHER_OF_RANGE * np.ptp(values, axis=0)
    return np.array([rest.noise or other for rest, other in zip(rests, others, strict=True)])
