"""The statistics that LeRobot normalizes with, gathered in bounded memory."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

QUANTILES = (1, 10, 50, 90, 99)
_NAMES = [f"q{percent:02d}" for percent in QUANTILES]
SAMPLE_VALUES = 1 << 18  # quantiles are exact up to this many values, then come from a random sample
_PIXELS_A_SIDE = 32


class Stats:
    """By column, or for pictures by channel."""

    def __init__(self, width: int, *, pictures: bool = False, random: np.random.Generator) -> None:
        self._shape = (width, 1, 1) if pictures else (width,)
        self._steps = self._rows = 0
        self._mean = self._squares = self._min = self._max = np.zeros(width)  # replaced by the first rows'
        # Every row draws a lot and the lowest lots are kept, so that merged samples stay uniform.
        self._random, self._cutoff = random, 1.0
        self._limit, self._held = max(1000, SAMPLE_VALUES // width), 0
        self._sample: list[tuple[NDArray[Any], NDArray[Any]]] = []

    def add(self, values: NDArray[Any], scale: float = 1.0) -> None:
        """`values` is (steps, columns) or (steps, H, W, channels)."""
        self._steps += len(values)
        if values.ndim == 4:
            stride = math.ceil(max(values.shape[1:3]) / _PIXELS_A_SIDE)
            values = values[:, ::stride, ::stride]
        # By column, since numpy goes through a short last axis very slowly.
        columns = np.array(values.reshape(-1, self._shape[0]).T, np.float64, order="C")
        if scale != 1:
            columns *= scale
        rows = columns.shape[1]
        mean = columns.sum(axis=1) / rows
        away = columns - mean[:, None]
        self._combine(rows, mean, (away * away).sum(axis=1), columns.min(axis=1), columns.max(axis=1))
        self._keep(self._random.random((rows,)), columns)

    def merge(self, other: "Stats") -> None:
        self._steps += other._steps
        self._combine(other._rows, other._mean, other._squares, other._min, other._max)
        self._cutoff = min(self._cutoff, other._cutoff)
        for lots, columns in other._sample:
            self._keep(lots, columns)

    def moments(self) -> dict[str, list[Any]]:
        std = np.sqrt(self._squares / self._rows)
        found = {"min": self._min, "max": self._max, "mean": self._mean, "std": std}
        return {name: row.reshape(self._shape).tolist() for name, row in found.items()} | {
            "count": [self._steps]
        }

    def summary(self) -> dict[str, list[Any]]:
        """With the quantiles, as np.percentile gives them. For one episode, that takes ten times as long."""
        self._thin()
        ordered = np.sort(self._sample[0][1], axis=1).T
        below, above, share = _places(len(ordered))
        quantiles = ordered[below] + (ordered[above] - ordered[below]) * share
        return self.moments() | dict(zip(_NAMES, quantiles.reshape(-1, *self._shape).tolist(), strict=True))

    def _combine(self, rows: int, mean: Any, squares: Any, low: Any, high: Any) -> None:
        if not self._rows:
            self._rows, self._mean, self._squares, self._min, self._max = rows, mean, squares, low, high
            return
        share, shift = rows / (self._rows + rows), mean - self._mean
        self._squares = self._squares + squares + shift**2 * (self._rows * share)
        self._mean = self._mean + shift * share
        self._rows += rows
        self._min, self._max = np.minimum(self._min, low), np.maximum(self._max, high)

    def _keep(self, lots: NDArray[Any], columns: NDArray[Any]) -> None:
        if self._cutoff < 1:
            kept = np.flatnonzero(lots <= self._cutoff)
            lots, columns = lots[kept], columns.take(kept, axis=1)
        if len(lots):
            self._sample.append((lots, columns))
            self._held += len(lots)
        if self._held > 2 * self._limit:
            self._thin()

    def _thin(self) -> None:
        if len(self._sample) == 1 and self._cutoff == 1 and self._held <= self._limit:
            return
        lots, columns = (np.concatenate(parts, axis=-1) for parts in zip(*self._sample, strict=True))
        if len(lots) > self._limit:
            self._cutoff = min(self._cutoff, np.partition(lots, self._limit - 1)[self._limit - 1])
        kept = np.flatnonzero(lots <= self._cutoff)
        self._sample, self._held = [(lots[kept], columns.take(kept, axis=1))], len(kept)


@lru_cache(8)
def _places(count: int) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Between which two of that many sorted values each quantile lies, and how far from the first."""
    exact = np.array(QUANTILES) / 100 * (count - 1)
    return np.floor(exact).astype(int), np.ceil(exact).astype(int), (exact % 1)[:, None]
