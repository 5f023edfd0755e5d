"""Who drove an episode and what it suffered, where only its steps can tell."""

import contextlib
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from recorder.schema.arrays import ACTION
from recorder.schema.episodes import Episode
from recorder.schema.errors import DatasetError
from recorder.schema.flags import DARK, steps_by_controller


def completed(buffer: Any, index: int, episode: Episode) -> Episode:
    """The episode with the counts that selection goes by, even if an earlier release or a script wrote it.

    Steps that cannot be read leave it as it is, since the check for damage names those.
    """
    if episode.damage or episode.status == "recording":
        return episode
    with contextlib.suppress(DatasetError):
        steps = buffer.get_episode_slice(index)
        if not episode.control_steps and "control" in buffer.quality:
            control_steps = steps_by_controller(buffer.quality["control"][steps])
            episode = msgspec.structs.replace(episode, control_steps=control_steps)
        if found := dict(_missing_counts(buffer, steps, episode)):
            episode = msgspec.structs.replace(episode, counts=episode.counts | found)
    return episode


def completed_episodes(buffer: Any) -> list[Episode]:
    return [completed(buffer, index, episode) for index, episode in enumerate(buffer.episodes)]


def _missing_counts(buffer: Any, steps: slice, episode: Episode) -> Iterator[tuple[str, dict[str, int]]]:
    if "dark_steps" not in episode.counts and "flags" in buffer.quality:
        flags = buffer.quality["flags"]
        counts = np.count_nonzero(flags[steps] & DARK, axis=0).tolist()
        yield "dark_steps", {c: n for c, n in zip(flags.attrs.get("columns", ()), counts, strict=False) if n}
    # Only a leader has this key. A hand that holds one never keeps every encoder still for a whole take.
    leaders = [name for name, keys in episode.settings.items() if "max_gap_rad" in keys]
    if leaders and "unmoved_steps" not in episode.counts and ACTION in buffer:
        actions = buffer[ACTION][steps]
        if (actions == actions[:1]).all():
            yield "unmoved_steps", dict.fromkeys(leaders, len(actions))
