"""The `stage` array as its labels have corrected it. The stored array is never changed."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.schema.episodes.stages import stages_at
from recorder.store.read.lazy import LazyArray, grouped


class MarkedStages(LazyArray):
    """`marks(index)` gives an episode's corrected marks, or None if they are as recorded."""

    def __init__(
        self, stored: LazyArray, ends: NDArray[Any], marks: Callable[[int], list[int] | None]
    ) -> None:
        super().__init__(stored.name, stored.shape, stored.dtype, stored.chunks, stored.codec, stored.attrs)
        self.stored, self._ends, self._read_marks = stored, ends, marks
        self._marks: dict[int, list[int] | None] = {}

    def _span(self, start: int, stop: int) -> NDArray[Any]:
        first, last = self._ends.searchsorted((start, stop - 1), "right").tolist()
        stages = self.stored[start:stop]
        if start >= stop or all(self._marks_of(episode) is None for episode in range(first, last + 1)):
            return stages
        return self._corrected(np.arange(start, stop), stages)

    def _take(self, steps: NDArray[Any]) -> NDArray[Any]:
        return self._corrected(steps, self.stored[steps])

    def _corrected(self, steps: NDArray[Any], stages: NDArray[Any]) -> NDArray[Any]:
        for episode, places in grouped(np.searchsorted(self._ends, steps, side="right")):
            if (marks := self._marks_of(episode)) is not None:
                start = self._ends[episode - 1] if episode else 0
                stages[places] = stages_at(steps[places] - start, marks).reshape(-1, *[1] * (self.ndim - 1))
        return stages

    def _marks_of(self, episode: int) -> list[int] | None:
        if episode not in self._marks:
            self._marks[episode] = self._read_marks(episode)
        return self._marks[episode]
