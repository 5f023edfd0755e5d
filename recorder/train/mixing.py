"""Gives each of several datasets its share of an epoch."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

_MOST_WINDOWS = 200_000_000


def mixed_windows(datasets: NDArray[np.int64], weights: Sequence[float] | None) -> NDArray[np.int64]:
    """The window for each index of an epoch, from the number of each window's dataset.

    Every window comes at least once, and some more often. So any sampler gives the shares, and misses none.
    """
    if weights is None:
        return np.arange(len(datasets))
    own = [np.flatnonzero(datasets == number) for number in range(len(weights))]
    for number in (number for number, windows in enumerate(own) if not len(windows)):
        raise ValueError(f"Dataset {number} has a weight, but nothing to train on. Leave both out.")
    per_weight = max(len(windows) / weight for windows, weight in zip(own, weights, strict=True))
    if per_weight * sum(weights) > _MOST_WINDOWS:
        raise ValueError(
            f"With these weights, an epoch would need {per_weight * sum(weights):.3g} samples to show "
            "every one. Give the largest dataset more weight."
        )
    counts = [round(per_weight * weight) for weight in weights]
    return np.concatenate([each[np.arange(n) * len(each) // n] for each, n in zip(own, counts, strict=True)])
