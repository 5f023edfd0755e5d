"""Which episodes of a ReplayBuffer cannot be read, so that selection can leave out just those."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from recorder.schema.errors import DatasetError, Unreachable
from recorder.store.read.checks import cause_of
from recorder.store.read.lazy import LazyArray

_SMALL_STEP_BYTES, _BLOCK_BYTES = 4096, 4 << 20
_MAX_NAMED = 10
_RUN_STEPS = 16_384


def runs_to_check(indexes: Iterable[int], lengths: Sequence[int], *, is_light: bool) -> list[list[int]]:
    """Neighbouring episodes of only numbers share chunks, and are quicker together. Others stay apart."""
    runs, steps = list[list[int]](), 0
    for index in indexes:
        if not (is_light and runs and index == runs[-1][-1] + 1 and steps + lengths[index] <= _RUN_STEPS):
            runs.append([])
            steps = 0
        runs[-1].append(index)
        steps += lengths[index]
    return runs


def damage_of(buffer: Any, index: int, arrays: Iterable[LazyArray], *, deep: bool) -> str:
    """Why an episode cannot be read, or "". Numbers are always read. With `deep`, frames are too."""
    return buffer.episodes[index].damage or damage_in(arrays, buffer.get_episode_slice(index), deep=deep)


def damage_in(arrays: Iterable[LazyArray], span: slice, *, deep: bool) -> str:
    """The same for one episode's steps alone."""
    try:
        # An array that cannot be read at all is no fault of one episode, and raises when it is used.
        for array in (array for array in arrays if not array.fault):
            step_bytes = max(math.prod(array.shape[1:]) * array.dtype.itemsize, 1)
            size = max(_BLOCK_BYTES // step_bytes, 1)
            if array.checks_itself(span.start, span.stop, deep=deep) or not (
                deep or step_bytes <= _SMALL_STEP_BYTES
            ):
                continue
            for start in range(span.start, span.stop, size):
                array[start : min(start + size, span.stop)]
    except Unreachable:
        raise
    except DatasetError as error:
        return cause_of(error)
    return ""


def find_damage(buffer: Any, indexes: Iterable[int], arrays: Iterable[LazyArray]) -> dict[int, str]:
    """By index, why each of these episodes cannot be read, as far as is seen without reading frames."""
    arrays = list(arrays)
    damage = {index: why for index in indexes if (why := damage_of(buffer, index, arrays, deep=False))}
    if damage:
        _ = buffer.episode_ids  # which raises after a discard, since that looks like damage too
    return damage


def warn_of(damage: Mapping[str, str]) -> None:
    for line in named(damage):
        warnings.warn(line, stacklevel=3)


def named(damage: Mapping[str, str]) -> list[str]:
    """A line for each of the first few damaged episodes, by id."""
    lines = [f"Episode {episode_id} is damaged, and is left out: {why}" for episode_id, why in damage.items()]
    more = len(lines) - _MAX_NAMED
    return lines[:_MAX_NAMED] + [f"{more} more are damaged; `recorder verify` names them all."] * (more > 0)
