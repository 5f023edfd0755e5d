"""Finds a jump in an episode's actions that no arm could make. No I/O."""

from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from recorder.schema.action_space import ActionSpace
from recorder.schema.episodes import Episode
from recorder.schema.limits import Limits

# For an arm whose limits were not recorded: faster than any that is used to collect demonstrations.
_ANY_ARM = Limits(
    workspace_min_m=(-10, -10, -10),
    workspace_max_m=(10, 10, 10),
    max_speed_m_s=4,
    max_turn_rad_s=7,
    max_joint_speed_rad_s=7,
)
_TIMES_USUAL, _OF_RANGE = 25, 0.5  # a jump in a column of unknown units passes both
_TIMES_LONGEST, _FEWEST_MOVES = 3, 3


def first_jump(
    actions: NDArray[Any], gaps_s: NDArray[Any], spaces: ActionSpace, episode: Episode
) -> tuple[int, str] | None:
    """The step that it jumps to, and the size of the jump in words."""
    changes = np.abs(np.diff(actions, axis=0))
    if not spaces.parts and len(changes):
        return _from_zeros(actions) or _unusual(actions, changes)
    for part, span in spaces:
        if not part.is_place or part.device in episode.absent:
            continue
        try:
            limits = part.limits_from(episode.settings[part.device]["safety"])
        except (KeyError, msgspec.ValidationError):
            limits = _ANY_ARM
        # Only a step that changes this much can be too far, and looking at the others would be slow.
        least = min(limits.max_lead_m, limits.max_lead_rad) if part.is_arm else limits.max_lead_rad
        suspects = np.linalg.norm(changes[:, span], axis=1) > least
        for step in np.flatnonzero(suspects).tolist():
            if size := part.too_far(actions[step, span], actions[step + 1, span], gaps_s[step], limits):
                return step + 1, size
        # The limits that suit any arm let a long way pass at a low rate. An open hand may well be all zeros.
        found = _from_zeros(actions[:, span]) if limits is _ANY_ARM and part.is_arm else None
        if found and suspects[found[0] - 1]:
            return found
    return None


def _from_zeros(actions: NDArray[Any]) -> tuple[int, str] | None:
    """A program that has no target yet often stores zeros, far from all the targets that it does have."""
    is_zeros = np.count_nonzero(actions, axis=1) == 0
    edges = np.diff(is_zeros)
    # Velocities come back to zeros again and again, or stay there.
    if not 0 < edges.sum() <= 2 or is_zeros.mean() > 0.5:
        return None
    others, step = actions[~is_zeros], int(edges.argmax()) + 1
    longest = np.linalg.norm(np.diff(others, axis=0), axis=1).max(initial=0)
    distance = np.linalg.norm(others, axis=1).min()
    is_switch = np.count_nonzero(others, axis=1).min() < 2
    if is_switch or distance <= _TIMES_LONGEST * longest:
        return None
    return (
        step,
        f"{'to' if is_zeros[step] else 'from'} all zeros, which is {distance:.3g} from any other action",
    )


def _unusual(actions: NDArray[Any], changes: NDArray[Any]) -> tuple[int, str] | None:
    usual = np.array([_usual_change(column) for column in changes.T])
    least = np.maximum(_TIMES_USUAL * usual, _OF_RANGE * np.ptp(actions, axis=0))
    for step, column in np.argwhere(changes > least)[:1].tolist():
        return step + 1, f"{changes[step, column]:.3g} in column {column}, where {usual[column]:.3g} is usual"
    return None


def _usual_change(changes: NDArray[Any]) -> float:
    """While the column moves, and without the largest two, which may be a jump and its return.

    It is infinite for a column that hardly ever changes, such as a switch, which may rightly jump.
    """
    moves = np.sort(changes[changes > 0])[:-2]
    return float(np.percentile(moves, 90)) if len(moves) >= _FEWEST_MOVES else np.inf
