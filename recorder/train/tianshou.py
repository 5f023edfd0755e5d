"""Recorded episodes as Tianshou batches and buffers. Needs the `tianshou` extra. See docs/tianshou.md."""

from collections.abc import Callable, Iterable, Mapping, Sized
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

try:
    from tianshou.data import Batch
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "tianshou is not installed. In the checkout, run: pip install '.[tianshou]'"
    ) from error

from recorder.train.rl import RLEpisode

__all__ = ["fill", "to_batch"]

GoalFunction = Callable[[Mapping[str, NDArray[Any]]], tuple[ArrayLike, ArrayLike]]


def to_batch(episode: RLEpisode, *, flatten: bool = False, goal_fn: GoalFunction | None = None) -> Batch:
    """One episode's T-1 transitions, the last of them terminated or truncated.

    `goal_fn` takes the T observations, and gives the achieved goals and desired ones (or just one).
    """
    steps = episode.read()
    observations: Any = steps.observation
    if flatten:  # in the order of Gymnasium's FlattenObservation, which sorts the keys
        columns = [steps.observation[key].reshape(len(episode), -1) for key in sorted(steps.observation)]
        observations = np.concatenate(columns, axis=1, dtype=np.float32)
    if goal_fn:
        achieved, desired = (np.asarray(goal, np.float32) for goal in goal_fn(steps.observation))
        if len(achieved) != len(episode) or desired.shape not in (achieved.shape, achieved.shape[1:]):
            raise ValueError(
                f"goal_fn must give an achieved goal for each of {len(episode)} observations, and desired "
                f"goals like them, but gave shapes {achieved.shape} and {desired.shape}."
            )
        desired = np.broadcast_to(desired, achieved.shape).copy()
        observations = {"observation": observations, "achieved_goal": achieved, "desired_goal": desired}
    stacked = Batch(obs=observations)
    last = np.arange(episode.n_transitions) == episode.n_transitions - 1
    return Batch(
        obs=stacked[:-1].obs,
        act=steps.action[:-1],
        rew=steps.reward[:-1],
        terminated=last & episode.terminated,
        truncated=last & episode.truncated,
        done=last,
        obs_next=stacked[1:].obs,
        info=Batch({key: values[:-1] for key, values in steps.extras.items()}),
    )


def fill(
    buffer: Any,
    episodes: Iterable[RLEpisode],
    *,
    flatten: bool = False,
    goal_fn: GoalFunction | None = None,
    overwrite: bool = False,
) -> int:
    """Add whole episodes to a plain, vector, prioritized or HER buffer. Returns the transitions added."""
    rings = list(getattr(buffer, "buffers", [buffer]))
    compute_reward = getattr(rings[0], "compute_reward_fn", None)
    if compute_reward and goal_fn is None:
        raise ValueError("A HER buffer needs goals. Pass goal_fn.")
    if rings[0].options.get("ignore_obs_next"):
        raise ValueError("With ignore_obs_next, each episode's last obs_next would be wrong. Leave it off.")
    if any(len(ring) and len(ring.unfinished_index()) for ring in rings):
        raise ValueError(
            "The buffer ends in an unfinished episode, which would merge with ours. Fill it first."
        )
    if isinstance(episodes, Sized):  # refuse before the buffer has changed
        counts = [len(ring) for ring in rings]
        for episode in episodes:
            counts[_choose_ring(rings, counts, episode, overwrite)] += episode.n_transitions
    counts, added = [len(ring) for ring in rings], 0
    for episode in episodes:
        ring = _choose_ring(rings, counts, episode, overwrite)
        batch = to_batch(episode, flatten=flatten, goal_fn=goal_fn)
        if compute_reward:  # so that relabelled and stored rewards mean the same
            batch.rew = np.asarray(
                compute_reward(batch.obs_next.achieved_goal, batch.obs.desired_goal), float
            )
        # Row by row: `from_data` leaves the buffer thinking that its first row ends an episode.
        for row in range(len(batch)):
            buffer.add(batch[row : row + 1], buffer_ids=[ring])
        counts[ring] += len(batch)
        added += len(batch)
    return added


def _choose_ring(rings: list[Any], counts: list[int], episode: RLEpisode, overwrite: bool) -> int:
    index = counts.index(min(counts))
    ring, length = rings[index], episode.n_transitions
    if length > getattr(ring, "horizon", length):
        raise ValueError(
            f"Episode {episode.id} has {length} transitions. Raise the HER horizon to that or more."
        )
    if length + (0 if overwrite else counts[index]) > ring.maxsize:
        raise ValueError(
            f"Episode {episode.id} ({length} transitions) does not fit in a ring of {ring.maxsize} "
            f"that has taken {counts[index]}. Make the buffer larger, or pass overwrite=True."
        )
    return index
