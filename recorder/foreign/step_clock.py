"""The rate and times of a store's steps, from what its user says, what it states, and its timestamps."""

import contextlib
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.foreign.step_times import unit_s, usual_gap
from recorder.schema.errors import DatasetError
from recorder.store.read.lazy import LazyArray

_RATE_STEPS = 1000


class StepClock:
    """Says when each step of another program's store was taken, so that its videos can be placed."""

    def __init__(self, timestamps: LazyArray | None, ends: NDArray[Any], stated_hz: float | None) -> None:
        self._array = timestamps
        self._ends, self.rate_hz = ends, stated_hz
        self._unit_s: float | None = None  # set only if the timestamps are to be believed

    def _read(self, start: int, stop: int) -> NDArray[Any] | None:
        with contextlib.suppress(DatasetError):  # whoever reads the timestamps themselves is told why
            if self._array is not None:
                times = self._array[start:stop].ravel()
                return times.astype(np.float64 if times.dtype.kind == "f" else np.int64)
        return None

    def measure(self, step_by_video_s: float | None) -> None:
        """Find the timestamps' unit and rate. A stated rate wins where they disagree."""
        if (times := self._read(0, _RATE_STEPS)) is None or not (gap := usual_gap(times, self._ends)):
            return
        unit = unit_s(float(times[0]), gap, is_float=times.dtype.kind == "f", gap_by_video_s=step_by_video_s)
        if unit:
            measured_hz = float(f"{1 / (gap * unit):.5g}")
            self.rate_hz = self.rate_hz or measured_hz
            self._unit_s = unit if math.isclose(measured_hz, self.rate_hz, rel_tol=0.02) else None

    def times_s(self, start: int, stop: int) -> NDArray[Any] | None:
        """Of one episode's steps, from its first."""
        if self._unit_s and (times := self._read(start, stop)) is not None and (np.diff(times) > 0).all():
            return np.asarray((times - times[0]) * self._unit_s)
        return np.arange(stop - start) / self.rate_hz if self.rate_hz else None
