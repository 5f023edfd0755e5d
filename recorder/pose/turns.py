"""A joint's angle and a rotation vector can each be written in several ways, which are whole turns apart."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.pose import nearest_branch

_ALIKE_RAD = math.pi / 2  # starts that are further apart than this, on any turn, are other postures


def can_wind(low_rad: float, high_rad: float) -> bool:
    return high_rad - low_rad > math.tau


def turns_into(span: Sequence[float], low_rad: float, high_rad: float) -> int:
    """The whole turns that bring a span of angles to a range. 0 if it is there already, or none would."""

    def is_near(turns: int) -> bool:
        return max(span[0] + turns * math.tau - high_rad, low_rad - span[1] - turns * math.tau) <= _ALIKE_RAD

    nearest = round((low_rad + high_rad - span[0] - span[1]) / 2 / math.tau)
    return nearest if is_near(nearest) and not is_near(0) else 0


def turns_to_agree(starts_rad: Sequence[float]) -> list[int]:
    """For the angle at which each episode began, the whole turns that put it on the first episode's turn.

    Starts that lie close together move as one, so that no cut is ever made through the middle of a spread.
    """
    groups: list[list[int]] = []
    for at in sorted(range(len(starts_rad)), key=starts_rad.__getitem__):
        if not groups or starts_rad[at] - starts_rad[groups[-1][-1]] > _ALIKE_RAD:
            groups.append([])
        groups[-1].append(at)
    turns, settled = [0] * len(starts_rad), list[tuple[float, float]]()
    for group in sorted(groups, key=min):
        span = starts_rad[group[0]], starts_rad[group[-1]]
        whole = next(filter(None, (turns_into(span, *other) for other in settled)), 0)
        settled.append((span[0] + whole * math.tau, span[1] + whole * math.tau))
        for at in group:
            turns[at] = whole
    return turns


def is_on_branch(rotation: Sequence[float], reference: Sequence[float]) -> bool:
    return bool(np.allclose(nearest_branch(rotation, reference), rotation, atol=1e-6))


def continued_from(reference: Sequence[float], rotations: NDArray[Any]) -> NDArray[Any]:
    """The same rotations as the recorder would have stored them, had it begun from `reference`."""
    moved = []
    for rotation in rotations.tolist():
        moved.append(reference := nearest_branch(rotation, reference))
    return np.array(moved)
