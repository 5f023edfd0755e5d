"""An array on disk that is read only where it is indexed."""

import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .chunks import decode_frame, read_chunk, read_rows
from .generation import GenerationGuard
from .paths import DatasetPaths
from .schema import StoredArray


class LazyArray:
    """Indexes like a read-only numpy array. A missing or cut chunk raises DatasetError."""

    def __init__(self, paths: DatasetPaths, array: StoredArray, length: int, guard: GenerationGuard) -> None:
        self._paths, self._array, self._length = paths, array, length
        self._guard = guard
        self.dtype = array.dtype
        self.chunks = (array.chunk_steps, *array.spec.shape)
        self.attrs = array.spec.attrs
        self.codec = array.spec.codec

    @property
    def shape(self) -> tuple[int, ...]:
        return (self._length, *self._array.spec.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self._length

    def __repr__(self) -> str:
        return f"<LazyArray {self._array.name} {self.shape} {self.dtype}>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[:], dtype)

    def __getitem__(self, index: Any) -> Any:
        with self._guard.reading():
            return self._read(index)

    def _read(self, index: Any) -> Any:
        first, *rest = (index or (...,)) if isinstance(index, tuple) else (index,)
        if first is Ellipsis or first is None:
            return self._read(slice(None))[index]
        if isinstance(first, slice):
            span = range(*first.indices(self._length))
            if span.step == 1 and not self._array.is_frames:
                values = read_rows(self._paths, self._array, span.start, span.stop)
            else:
                values = self._take(np.arange(span.start, span.stop, span.step))
            return values[(slice(None), *rest)]
        if isinstance(first, int | np.integer):
            step = operator.index(first)
            if not -self._length <= step < self._length:
                raise IndexError(f"step {step} is outside {self._array.name}, which has {self._length}")
            step %= self._length
            return self._read(slice(step, step + 1))[(0, *rest)]
        steps = self._steps(np.asarray(first))
        values = self._take(steps.ravel())
        if rest:  # by position, so that further index arrays broadcast as they do in numpy
            return values[(np.arange(steps.size).reshape(steps.shape), *rest)]
        return values.reshape(steps.shape + self.shape[1:])

    def _steps(self, index: NDArray[Any]) -> NDArray[Any]:
        if index.dtype == bool and index.shape == (self._length,):
            return np.flatnonzero(index)
        if index.size and index.dtype.kind not in "iu":
            raise IndexError(f"index {self._array.name} with integers, slices or a mask of all its steps")
        if index.size and not -self._length <= int(index.min()) <= int(index.max()) < self._length:
            raise IndexError(f"a step is outside {self._array.name}, which has {self._length}")
        return index.astype(np.int64) % self._length

    def _take(self, steps: NDArray[Any]) -> NDArray[Any]:
        array = self._array
        out = np.empty((len(steps), *array.spec.shape), self.dtype)
        if array.is_frames:
            for at, step in enumerate(steps.tolist()):
                decode_frame(array, step, read_chunk(self._paths, array, step), out[at])
        elif len(steps):
            chunk_of, row_of = np.divmod(steps, array.chunk_steps)
            order = np.argsort(chunk_of, kind="stable")
            for places in np.split(order, np.flatnonzero(np.diff(chunk_of[order])) + 1):
                chunk = read_chunk(self._paths, array, int(chunk_of[places[0]]))
                out[places] = np.frombuffer(chunk, self.dtype).reshape(self.chunks)[row_of[places]]
        return out
