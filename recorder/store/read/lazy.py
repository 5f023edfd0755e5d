"""An array on disk that is read only where it is indexed."""

import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from recorder.media.codecs import frame_fault
from recorder.media.reduced import decode_reduced, reduction
from recorder.schema.errors import DatasetError
from recorder.store.format.chunks import decode_step, read_chunk, read_rows
from recorder.store.format.generation import GenerationGuard
from recorder.store.format.header import StoredArray
from recorder.store.format.paths import DatasetPaths
from recorder.store.read.checks import StepChecks
from recorder.store.read.local import ArrayPool, PerProcess, ReadAhead, check_fits_memory


class LazyArray:
    """Indexes like a read-only numpy array, and always gives a copy. Damage raises DatasetError."""

    fault: str | None = None  # why no step of it can be read
    notes: Sequence[str] = ()  # what its files say that reading does not act on
    is_ours = False  # another program's JPEGs may be in any colour space, and some may be left out

    def __init__(
        self,
        name: str,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        chunks: tuple[int, ...],
        codec: str,
        attrs: dict[str, Any],
    ) -> None:
        self.name, self.shape, self.dtype = name, shape, dtype
        self.chunks, self.codec, self.attrs = chunks, codec, attrs
        self._length = shape[0] if shape else 0

    def encoded(self, step: int) -> bytes:
        """The step's frame as it is stored, where a chunk is one frame; `codec` says what it is."""
        raise DatasetError(f"{self.name} is not stored as one encoded frame a step. Index it instead.")

    def each_encoded(self, steps: Iterable[int]) -> Iterator[bytes]:
        """As `encoded`, but with fewer requests where the frames are far away."""
        return map(self.encoded, steps)

    def read_into(self, steps: NDArray[Any], places: Sequence[NDArray[Any]]) -> None:
        """Fill each place, which is an array with a step's shape and dtype."""
        for place, values in zip(places, self[steps], strict=True):
            place[...] = values

    def reduces_to(self, size: tuple[int, int]) -> bool:
        """Whether `reduced` can give its frames at this height and width."""
        is_jpeg = self.is_ours and self.codec == "jpeg" and self.shape[3:] == (3,)
        return is_jpeg and reduction(self.shape[1:], size) > 1

    def reduced(self, steps: ArrayLike, size: tuple[int, int]) -> NDArray[np.uint8]:
        """These steps' frames at `size`, decoded at a reduced scale. Ask `reduces_to` first."""
        wanted = self._steps(np.asarray(steps))
        check_fits_memory(self.name, wanted.size * math.prod(size) * 3)
        out, flat = np.empty((wanted.size, *size, 3), np.uint8), wanted.ravel()
        order = np.argsort(flat)  # so that neighbours in an archive come in one request
        for place, frame in zip(order.tolist(), self.each_encoded(flat[order].tolist()), strict=True):
            what = f"{self.name}: the frame of step {flat[place]}"
            if fault := frame_fault(frame, self.codec, self.shape[1:], self.dtype):
                raise DatasetError(f"{what} {fault}.")
            try:
                out[place] = decode_reduced(frame, self.shape[1:], size)
            except ValueError as error:
                raise DatasetError(f"{what} does not decode ({error}).") from error
        return out.reshape(*wanted.shape, *size, 3)

    def frame_path(self, step: int) -> Path:
        """The file that holds `encoded(step)`, in a robot-recorder dataset's folder."""
        raise DatasetError(f"{self.name} is not stored as one local file a frame. Index it instead.")

    def checks_itself(self, start: int, stop: int, *, deep: bool) -> bool:
        """Raise if these steps are seen to be damaged without decoding them. False if only reading tells."""
        return False

    def _take(self, steps: NDArray[Any]) -> NDArray[Any]:
        raise NotImplementedError

    def _span(self, start: int, stop: int) -> NDArray[Any]:
        return self._take(np.arange(start, stop))

    def _step(self, index: Any) -> int:
        step = operator.index(index)
        if not -self._length <= step < self._length:
            raise IndexError(f"step {step} is outside {self.name}, which has {self._length}")
        return step % self._length

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self._length

    def __repr__(self) -> str:
        return f"<LazyArray {self.name} {self.shape} {self.dtype}>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[:], dtype)

    def __getitem__(self, index: Any) -> Any:
        return self._read(index)

    def _read(self, index: Any) -> Any:
        first, *rest = (index or (...,)) if isinstance(index, tuple) else (index,)
        if first is Ellipsis or first is None:
            return self._read(slice(None))[index]
        if isinstance(first, slice):
            span = range(*first.indices(self._length))
            if span.step == 1:
                values = self._span(span.start, span.stop)
            else:
                values = self._take(np.arange(span.start, span.stop, span.step))
            return values[(slice(None), *rest)]
        if isinstance(first, int | np.integer):
            step = self._step(first)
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
            raise IndexError(f"index {self.name} with integers, slices or a mask of all its steps")
        if index.size and not -self._length <= int(index.min()) <= int(index.max()) < self._length:
            raise IndexError(f"a step is outside {self.name}, which has {self._length}")
        return index.astype(np.int64) % self._length


class MemoryArray(LazyArray):
    def __init__(self, name: str, values: NDArray[Any], attrs: dict[str, Any]) -> None:
        super().__init__(name, values.shape, values.dtype, values.shape, "none", attrs)
        self._values = values

    def _read(self, index: Any) -> Any:
        values = self._values[index]
        return values.copy() if isinstance(values, np.ndarray) and values.base is not None else values


class RecordedArray(LazyArray):
    """An array of one of our datasets. Whatever is read is compared with its checksums."""

    is_ours = True

    def __init__(
        self, paths: DatasetPaths, array: StoredArray, length: int, guard: GenerationGuard, checks: StepChecks
    ) -> None:
        spec = array.spec
        chunks = (array.chunk_steps, *spec.shape)
        super().__init__(array.name, (length, *spec.shape), array.dtype, chunks, spec.codec, spec.attrs)
        self._paths, self._array, self._guard = paths, array, guard
        self._checks = checks
        self._listed: PerProcess[NDArray[np.bool_]] = PerProcess()
        self._recycler: PerProcess[ArrayPool] = PerProcess()
        self._ahead: PerProcess[ReadAhead] = PerProcess()

    def __getitem__(self, index: Any) -> Any:
        with self._guard.reading():
            return self._read(index)

    def encoded(self, step: int) -> bytes:
        if not self._array.is_frames:
            return super().encoded(step)
        with self._guard.reading():
            return self._frame(self._step(step))

    def read_into(self, steps: NDArray[Any], places: Sequence[NDArray[Any]]) -> None:
        if not self._array.is_frames:
            return super().read_into(steps, places)
        with self._guard.reading():
            frames = [(step, self._frame(step)) for step in self._steps(steps).tolist()]
        # Reading first, and decoding through one frame that stays in the CPU's cache, each save a tenth.
        cached = np.empty(self.shape[1:], self.dtype)
        for (step, frame), place in zip(frames, places, strict=True):
            decode_step(self._array, step, frame, cached)
            place[...] = cached

    def _frame(self, step: int) -> bytes:
        try:
            frame = read_chunk(self._paths, self._array, step)
        except DatasetError as error:
            raise self._checks.blame(step, str(error)) from error
        return self._checks.check_frame(self.name, step, frame)

    def checks_itself(self, start: int, stop: int, *, deep: bool) -> bool:
        if not self._array.is_frames:
            return False
        folder = self._array.folder(self._paths)
        with self._guard.reading():
            if deep:
                doubtful: Iterable[int] = range(start, stop)
            elif not self._paths.is_local:  # a web server may list no folders
                doubtful = [start]
            else:  # one listing costs far less than a look at each file
                listed = self._listed.get(lambda: _frames_in(self._paths.children(folder), len(self)))
                doubtful = [start, *(start + np.flatnonzero(~listed[start:stop])).tolist()]
            for step in doubtful:
                self._frame(step)
        return True

    def frame_path(self, step: int) -> Path:
        if not self._array.is_frames or not self._paths.is_local:
            return super().frame_path(step)
        self._guard.check()
        return Path(self._array.chunk_path(self._paths, self._step(step)))

    def _span(self, start: int, stop: int) -> NDArray[Any]:
        if self._array.is_frames:
            return super()._span(start, stop)
        if not self._paths.is_local:  # where each chunk may be a request
            return self._rows(start, stop)
        ahead = self._ahead.get(lambda: ReadAhead(self._length, self._array.step_bytes))
        return ahead.rows(start, stop, self._rows)

    def _rows(self, start: int, stop: int) -> NDArray[Any]:
        rows = read_rows(self._paths, self._array, start, stop)
        self._checks.check_span(self.name, start, rows)
        return rows

    def _take(self, steps: NDArray[Any]) -> NDArray[Any]:
        array = self._array
        check_fits_memory(self.name, len(steps) * array.step_bytes)
        out = self._recycler.get(ArrayPool).empty((len(steps), *array.spec.shape), self.dtype)
        if array.is_frames:
            for at, step in enumerate(steps.tolist()):
                decode_step(array, step, self._frame(step), out[at])
        elif len(steps):
            chunk_of, row_of = np.divmod(steps, array.chunk_steps)
            for index, places in grouped(chunk_of):
                chunk = read_chunk(self._paths, array, index)
                out[places] = np.frombuffer(chunk, self.dtype).reshape(self.chunks)[row_of[places]]
            self._checks.check_rows(self.name, steps, out)
        return out


def _frames_in(names: list[str], length: int) -> NDArray[np.bool_]:
    """Which steps have a file."""
    found = np.zeros(length, bool)
    numbers = (name.partition(".")[0] for name in names)
    found[[int(number) for number in numbers if number.isdecimal() and int(number) < length]] = True
    return found


def grouped(labels: NDArray[Any]) -> Iterator[tuple[int, NDArray[Any]]]:
    """Each label in rising order, with the places that have it."""
    order = np.argsort(labels, kind="stable")
    for places in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(labels) else ():
        yield int(labels[places[0]]), places
