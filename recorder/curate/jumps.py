"""Finds a jump in an episode's actions that no arm could make. No I/O."""

from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from recorder.schema.actions import ActionSpace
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


def first_jump(
    actions: NDArray[Any], gaps_s: NDArray[Any], spaces: ActionSpace, episode: Episode
) -> tuple[int, str] | None:
    """The step that it jumps to, and the size of the jump in words."""
    changes = np.abs(np.diff(actions, axis=0))
    if not spaces.arms and len(changes):
        usual = np.percentile(changes, 90, axis=0)  # it is zero for a switch, which may rightly jump
        least = np.where(
            usual > 0, np.maximum(_TIMES_USUAL * usual, _OF_RANGE * np.ptp(actions, axis=0)), np.inf
        )
        for step, column in np.argwhere(changes > least)[:1].tolist():
            return (
                step + 1,
                f"{changes[step, column]:.3g} in column {column}, where {usual[column]:.3g} is usual",
            )
    for space, part in spaces:
        try:
            limits = msgspec.convert(episode.rig["devices"][space.arm]["safety"], Limits)
        except (KeyError, msgspec.ValidationError):
            limits = _ANY_ARM
        # Only a step that changes this much can be too far, and looking at the others would be slow.
        suspects = np.linalg.norm(changes[:, part], axis=1) > min(limits.max_lead_m, limits.max_lead_rad)
        for step in np.flatnonzero(suspects).tolist() if space.arm not in episode.absent else ():
            if size := space.too_far(actions[step, part], actions[step + 1, part], gaps_s[step], limits):
                return step + 1, size
    return None
