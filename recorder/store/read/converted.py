"""Arrays as they would be in other columns, units or pairing. What is stored is never changed."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.schema.action_space import ActionSpace
from recorder.schema.arrays import Declaration, Declarations
from recorder.schema.episodes import Episode
from recorder.schema.episodes.pairing import transition_rewards
from recorder.store.read.lazy import LazyArray, grouped
from recorder.store.read.views import View

Column = tuple[int, float, float]  # which stored column, its scale, and then its offset


@dataclass(frozen=True)
class Reading:
    """How one array is made from the stored array `key`."""

    key: str
    declared: Declaration
    attrs: dict[str, Any]
    columns: tuple[Column, ...] = ()  # none if they are as stored
    is_delayed: bool = False  # each row is the one before it


class ConvertedArray(LazyArray):
    """An array of numbers, as a `Reading` has it."""

    def __init__(
        self, stored: LazyArray, reading: Reading, ends: NDArray[Any], episodes: Sequence[Episode]
    ) -> None:
        shape, dtype = reading.declared.shape, np.dtype(reading.declared.dtype)
        chunks = (stored.chunks[0], *shape)
        super().__init__(stored.name, (len(stored), *shape), dtype, chunks, stored.codec, reading.attrs)
        self.fault, self.notes = stored.fault, stored.notes
        self._stored, self._reading, self._episodes = stored, reading, episodes
        self._bounds = np.append(0, ends)

    def _take(self, steps: NDArray[Any]) -> NDArray[Any]:
        reading = self._reading
        if reading.is_delayed and reading.declared.role == "reward":
            return self._delayed_rewards(steps)
        starts = self._bounds[self._bounds.searchsorted(steps, "right") - 1]
        values = self._stored[np.maximum(steps - reading.is_delayed, starts)]
        if reading.columns:
            order, scales, offsets = map(list, zip(*reading.columns, strict=True))
            values = values.reshape(len(steps), int(np.prod(self._stored.shape[1:])))
            values = values[:, order] * np.array(scales) + offsets
        values = values.reshape(len(steps), *self.shape[1:]).astype(self.dtype)
        # Before an episode's first action, its target stands in, and nothing is yet in motion.
        if reading.is_delayed and (rates := ActionSpace(reading.declared.parts).rate_columns):
            values[np.ix_(steps == starts, rates)] = 0
        return values

    def _delayed_rewards(self, steps: NDArray[Any]) -> NDArray[Any]:
        values = np.zeros((len(steps), *self.shape[1:]), self.dtype)
        for index, places in grouped(self._bounds.searchsorted(steps, "right") - 1):
            start, stop = self._bounds[index : index + 2].tolist()
            stored = self._stored[start:stop].reshape(-1, *self.shape[1:]).astype(self.dtype)
            earned = transition_rewards(stored, 1, self._episodes[index])
            values[places] = np.insert(earned, 0, 0, axis=0)[steps[places] - start]
        return values


def converted_view(view: View, readings: Sequence[Reading]) -> View:
    """Each stored array that has readings gives way to them."""
    data, declared = dict[str, LazyArray](), Declarations()
    for key, stored in view.data.items():
        if not (own := [reading for reading in readings if reading.key == key]):
            data[key], declared[key] = stored, view.declarations[key]
        for reading in own:
            new = declared[reading.declared.key] = reading.declared
            form = stored.shape[1:], stored.dtype.name
            if reading.columns or reading.is_delayed or form != (new.shape, new.dtype):
                episodes = view.episodes() if new.role == "reward" else ()
                data[new.key] = ConvertedArray(stored, reading, view.ends, episodes)
            else:
                data[new.key] = copy.copy(stored)
                data[new.key].attrs = reading.attrs
    view = copy.copy(view)
    view.data, view.declarations = data, declared
    return view
