"""Whether a row's action and reward led to its observation, as in a recording, or followed it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.schema.episodes import Episode
from recorder.schema.episodes.selection import is_terminated

# The attribute of an action or a reward: each row holds what a recording has so many rows later.
# It is null in a copy of another program's store whose pairing nobody has stated.
SHIFT = "shift_steps"
PAIRINGS = {"previous": 0, "next": 1}


def pairing_question(where: object, option: str) -> str:
    """`option` is how the user gives a pairing, with {} for it."""
    return (
        f"{where} does not say which observation an action belongs to. Give {option.format('next')} if "
        f"action[t] was taken after row t was seen, or {option.format('previous')} if it led to row t."
    )


def transition_rewards(rewards: NDArray[Any], shift: int, episode: Episode) -> NDArray[Any]:
    """What the way from each row to the next earned.

    Where rewards follow their rows, the last has no next row. If the task ended there, it is added to the
    one before, since a sparse reward would otherwise be lost.
    """
    if not shift:
        return rewards[1:]
    earned = np.array(rewards[:-1])
    if is_terminated(episode) or episode.outcome == "success":
        earned[-1:] += rewards[-1]
    return earned
