"""Between an episode's stage at each step and its marks, which are the steps at which a stage begins."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from recorder.schema.episodes.labels import MAX_MARKS


def stages_at(steps: ArrayLike, marks: Sequence[int]) -> NDArray[Any]:
    return np.asarray(np.searchsorted(marks, steps, side="right"))


def marks_of(stages: NDArray[Any]) -> list[int]:
    """A stage that has no step of its own shares its mark with the next one."""
    reached = np.maximum.accumulate(stages.ravel())
    return np.searchsorted(reached, np.arange(1, min(reached[-1], MAX_MARKS) + 1)).tolist()
