"""Rewards for the formats that put each one beside the observation before it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.export.plan import Clip, Plan
from recorder.schema.episodes import selection
from recorder.schema.errors import ExportError


def reward_source(plan: Plan, clip: Clip) -> str:
    key = plan.declarations.key_of("reward")
    return selection.reward_source(clip.episode, plan.read(clip, key) if key else None)


def next_rewards(plan: Plan, clip: Clip) -> NDArray[Any]:
    """What the way from each step to the next earned. The last step has no next, so it gets 0."""
    if reward_source(plan, clip) != "stored":
        return np.append(selection.outcome_rewards(clip.episode, len(clip) - 1), 0)
    rewards = plan.read(clip, plan.declarations.key_of("reward") or "").reshape(len(clip), -1)
    if rewards.shape[1] != 1:
        raise ExportError("This format takes one reward a step. Leave `reward` out with --keys.")
    return np.append(rewards[1:], 0)
