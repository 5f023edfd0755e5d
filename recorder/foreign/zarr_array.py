"""An array of another program's zarr store, and the reader of format 2.

zarr-python is not used for that format. Version 3 reads through an event loop that costs more than a small
window does, and version 2 would unpickle an array of objects.
"""

import base64
import itertools
import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.foreign.zarr_codecs import Pipeline
from recorder.schema.errors import DatasetError
from recorder.store.read.files import Files, join
from recorder.store.read.lazy import LazyArray, grouped
from recorder.store.read.local import CACHE_BYTES, ArrayCache, PerProcess, check_fits_memory

MAX_CHUNK_BYTES = 1 << 32
MAX_STEP_BYTES = 1 << 30
MAX_STEP_CHUNKS = 1 << 16
MAX_STEPS = 1 << 31


class ZarrArray(LazyArray):
    """An array of another program's store. If it cannot be decoded, `fault` says why, and reading raises."""

    METADATA = ".zarray"

    def __init__(self, source: Files, store: str, name: str, meta: dict[str, Any]) -> None:
        self._source, self._folder = source, join(store, name)
        self._cache: PerProcess[ArrayCache] = PerProcess()
        self._pipeline: PerProcess[Pipeline] = PerProcess()
        super().__init__(name, (0,), np.dtype("V1"), (1,), "unknown", {})
        try:
            self.shape = _sizes(meta["shape"])
            self._parse(meta)
        except DatasetError as error:
            self.fault = f"{name} cannot be read: {str(error).rstrip('.')}."
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
            self.fault = f"{name} cannot be read: its metadata is damaged or unsupported ({error!r:.200})."
        self.stored_shape = self.shape
        self._length = self.shape[0] if self.shape else 0

    def _parse(self, meta: dict[str, Any]) -> None:
        self.chunks, dtype = _sizes(meta["chunks"]), meta["dtype"]
        self._stored_dtype = np.dtype(dtype if isinstance(dtype, str) else [tuple(field) for field in dtype])
        self._configs = [c for c in (*(meta.get("filters") or ()), meta.get("compressor")) if c]
        self._axes = list(range(self.ndim))[:: -1 if meta.get("order") == "F" else 1]
        self._separator = "/" if meta.get("dimension_separator") == "/" else "."
        self.attrs = self._source.json(f"{self._folder}/.zattrs") or {}
        self.codec = "+".join(c["id"].removeprefix("imagecodecs_") for c in self._configs) or "none"
        self.dtype = self._stored_dtype.newbyteorder("=")
        self._fill = _fill_value(meta.get("fill_value"), self._stored_dtype)
        self._check_sizes()
        self._pipeline.get(self._make_pipeline)

    def _check_sizes(self) -> None:
        if len(self.chunks) != self.ndim or (0 in self.chunks and 0 not in self.shape):
            raise DatasetError(f"its chunks {self.chunks} do not suit its shape {self.shape}")
        self.chunks = tuple(max(n, 1) for n in self.chunks)
        self._grid = [-(-n // chunk) for n, chunk in zip(self.shape, self.chunks, strict=True)]
        if (
            max(self.shape, default=0) > MAX_STEPS
            or math.prod(self.shape[1:]) * self.dtype.itemsize > MAX_STEP_BYTES
            or math.prod(self.chunks) * self.dtype.itemsize > MAX_CHUNK_BYTES
            or math.prod(self._grid[1:]) > MAX_STEP_CHUNKS
        ):
            raise DatasetError(
                f"it claims an absurd size, {self.shape} {self.dtype} in chunks of {self.chunks}. The limits "
                f"are {MAX_STEPS:,} steps, 1 GiB and {MAX_STEP_CHUNKS:,} chunks a step, and 4 GiB a chunk"
            )

    def _make_pipeline(self) -> Pipeline:
        return Pipeline(self._configs, self._stored_dtype, self.chunks, self._axes)

    def show_steps(self, n_steps: int) -> None:
        """Hide rows past the last episode. Reading rows that a short array lacks raises."""
        self.shape, self._length = (n_steps, *self.stored_shape[1:]), n_steps

    def whole(self) -> NDArray[Any]:
        """Every value, even of an array with no axes."""
        if self.fault:
            raise DatasetError(self.fault)
        check_fits_memory(self.name, math.prod(self.shape) * self.dtype.itemsize)
        return self[:] if self.shape else self.chunk(()).astype(self.dtype)

    def band(self, index: int) -> Iterator[tuple[int, ...]]:
        """The chunks that hold the same steps."""
        return itertools.product((index,), *map(range, self._grid[1:]))

    def _read_file(self, name: str, start: int = 0, size: int | None = None) -> bytes | None:
        """A chunk may have no file. But if the whole array has gone, as with its disk, that is no chunk."""
        data = self._source.read(f"{self._folder}/{name}", start, size)
        if data is None and self._source.read(f"{self._folder}/{self.METADATA}") is None:
            raise DatasetError(
                f"{self.name} is no longer in {self._source.location}. Check its disk or server."
            )
        return data

    def _chunk_bytes(self, at: tuple[int, ...]) -> bytes | None:
        return self._read_file(self._separator.join(map(str, at)) or "0")

    def _decoded(self, at: tuple[int, ...]) -> NDArray[Any] | None:
        data = self._chunk_bytes(at)
        return None if data is None else self._pipeline.get(self._make_pipeline).decode(data)

    def stored_chunk(self, at: tuple[int, ...]) -> NDArray[Any] | None:
        """None if it has no file. zarr lets a writer leave out a chunk of fill values."""
        try:
            return self._decoded(at)
        except DatasetError:
            raise
        except Exception as error:  # each codec has its own
            step = at[0] * self.chunks[0] if at else 0
            raise DatasetError(
                f"{self.name}: the chunk from step {step} does not decode ({error})."
            ) from error

    def filled(self, chunk: NDArray[Any] | None) -> NDArray[Any]:
        return np.broadcast_to(self._fill, self.chunks) if chunk is None else chunk

    def chunk(self, at: tuple[int, ...]) -> NDArray[Any]:
        return self.filled(self.stored_chunk(at))

    def encoded(self, step: int) -> bytes:
        if self.fault or self.codec != "jpeg" or self.chunks != (1, *self.shape[1:]):
            return super().encoded(step)
        if (data := self._chunk_bytes(next(self.band(self._step(step))))) is None:
            raise DatasetError(f"{self.name}: the frame of step {step} is missing.")
        return data

    def _span(self, start: int, stop: int) -> NDArray[Any]:
        self._check_read(stop - start, stop - 1)
        out, steps = np.empty((max(stop - start, 0), *self.shape[1:]), self.dtype), self.chunks[0]
        for index in range(start // steps, -(-stop // steps)) if stop > start else ():
            first, last = max(start, index * steps), min(stop, (index + 1) * steps)
            rows = slice(first - index * steps, last - index * steps)
            self._copy(index, rows, out, slice(first - start, last - start))
        return out

    def _take(self, steps: NDArray[Any]) -> NDArray[Any]:
        self._check_read(len(steps), int(steps.max(initial=-1)))
        out = np.empty((len(steps), *self.shape[1:]), self.dtype)
        chunk_of, row_of = np.divmod(steps, self.chunks[0])
        for index, places in grouped(chunk_of):
            self._copy(index, row_of[places], out, places)
        return out

    def _check_read(self, count: int, last: int) -> None:
        if self.fault:
            raise DatasetError(self.fault)
        if count > 0 and last >= self.stored_shape[0]:
            raise DatasetError(
                f"{self.name} has {self.stored_shape[0]} steps, and episode_ends gives {self._length}. "
                "Leave this key out, or restore it from a backup."
            )
        check_fits_memory(self.name, count * math.prod(self.shape[1:]) * self.dtype.itemsize)

    def _copy(self, index: int, rows: Any, out: NDArray[Any], places: Any) -> None:
        cache = self._cache.get(lambda: ArrayCache(CACHE_BYTES))
        for at in self.band(index):
            axes = list(zip(at, self.chunks, self.shape, strict=True))[1:]
            target = [slice(i * chunk, min((i + 1) * chunk, n)) for i, chunk, n in axes]
            inside = [slice(part.stop - part.start) for part in target]
            out[(places, *target)] = cache.get(at, partial(self.chunk, at))[(rows, *inside)]


def _sizes(values: Any) -> tuple[int, ...]:
    if not all(type(n) is int and n >= 0 for n in values):
        raise ValueError(f"{values} are not sizes")
    return tuple(values)


def _fill_value(value: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    if dtype.hasobject:
        return np.array(value or "", object)
    if not value or dtype.kind == "V":
        return np.zeros((), dtype)
    if dtype.kind == "S":
        return np.array(base64.b64decode(value), dtype)
    return np.array(complex(*map(float, value)) if dtype.kind == "c" else value, dtype)
