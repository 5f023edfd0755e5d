"""Rewards for the formats that put each one beside the observation before it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.export.clips import Clip
from recorder.export.plan import Plan
from recorder.schema.arrays import ACTION
from recorder.schema.episodes import selection
from recorder.schema.episodes.pairing import SHIFT, pairing_question, transition_rewards
from recorder.schema.errors import ExportError


def reward_source(plan: Plan, clip: Clip) -> str:
    key = plan.declarations.key_of("reward")
    return selection.reward_source(clip.episode, plan.read(clip, key) if key else None)


def source_shift(plan: Plan, name: str) -> int:
    """The shift of the action or the reward before any option. It asks if nobody knows that."""
    if (shift := plan.keys[name].attrs.get(SHIFT, 0)) is None:
        unknown = (part for part in plan.parts if part.source.array(name).attrs.get(SHIFT, 0) is None)
        raise ExportError(pairing_question(next(unknown).source.path, "--source-pairing {}"))
    return shift - plan.options.action_shift * (name == ACTION)


def next_rewards(plan: Plan, clip: Clip, *, has_last: bool = True) -> NDArray[Any]:
    """What the way from each step to the next earned.

    The last step has no next, so it gets 0, unless the source has a reward for it and the format `has_last`.
    """
    if reward_source(plan, clip) != "stored":
        return np.append(selection.outcome_rewards(clip.episode, len(clip) - 1), 0)
    rewards = plan.read(clip, name := plan.declarations.key_of("reward") or "").reshape(len(clip), -1)
    if rewards.shape[1] != 1:
        raise ExportError("This format takes one reward a step. Leave `reward` out with --keys.")
    if (shift := source_shift(plan, name)) and has_last:
        return rewards.ravel()
    return np.append(transition_rewards(rewards, shift, clip.episode), 0)
