"""State that belongs to one process: open files, decoders, caches and their locks."""

import contextlib
import math
import os
import threading
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from recorder.schema.errors import DatasetError

_T = TypeVar("_T")
CACHE_BYTES = 64 << 20  # for each array, in each process
_RECYCLED_BYTES = range(1 << 20, 256 << 20)
_AHEAD_BYTES, _AHEAD_STEPS = 1 << 20, 16_384


def check_fits_memory(what: str, size_bytes: int) -> None:
    if size_bytes > os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"):
        raise DatasetError(
            f"{what} would take {size_bytes / 1e9:,.1f} GB, more than this machine's memory. "
            "Read fewer keys or steps."
        )


class PerProcess(Generic[_T]):
    """Made on first use, and anew after a fork or a pickle."""

    def __init__(self) -> None:
        # A parent's value is kept: freeing a decoder in the child would wait for threads that are not there.
        self._by_pid: dict[int, _T] = {}

    def get(self, make: Callable[[], _T]) -> _T:
        pid = os.getpid()
        return self._by_pid[pid] if pid in self._by_pid else self._by_pid.setdefault(pid, make())

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()


class ArrayCache:
    """The most recently used arrays that fit in `max_bytes`, and always the newest."""

    def __init__(self, max_bytes: int) -> None:
        self._free_bytes = max_bytes
        self._arrays: OrderedDict[Hashable, NDArray[Any]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        with self._lock:
            if key in self._arrays:
                self._arrays.move_to_end(key)
                return self._arrays[key]
        array = make()
        with self._lock:
            if key not in self._arrays:
                self._arrays[key] = array
                self._free_bytes -= _cost(array)
            while self._free_bytes < 0 and len(self._arrays) > 1:
                self._free_bytes += _cost(self._arrays.popitem(last=False)[1])
        return array


class ReadAhead:
    """Serves a reader who goes through an array in order from ever larger reads, which cost less a row."""

    def __init__(self, length: int, step_bytes: int) -> None:
        self._length, self._most_steps = length, min(_AHEAD_STEPS, _AHEAD_BYTES // step_bytes)
        # The latest read, and its rows if it went ahead. They are replaced together, so threads need no lock.
        self._latest: tuple[int, int, NDArray[Any] | None] = -1, -1, None

    def rows(self, start: int, stop: int, read: Callable[[int, int], NDArray[Any]]) -> NDArray[Any]:
        first, end, held = self._latest
        if held is not None and first <= start <= stop <= end:
            return held[start - first : stop - first].copy()
        further = min(start + min(4 * (end - first), self._most_steps), self._length)
        if first < start <= end and start < stop < further:
            with contextlib.suppress(DatasetError):  # the damage may be in rows that were not asked for
                held = read(start, further)
                self._latest = start, further, held
                return held[: stop - start].copy()
        self._latest = start, stop, None
        return read(start, stop)


class ArrayPool:
    """Makes empty arrays, in the memory of an earlier one of the same size once nothing refers to that.

    The system clears every page of a large new array, which can cost a third as much as decoding into it.
    One block is kept, and only after two reads in a row of one size, as when batches are sampled.
    """

    def __init__(self) -> None:
        self._spare: deque[NDArray[Any]] = deque(maxlen=1)
        self._last_bytes = 0

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        size_bytes = math.prod(shape) * dtype.itemsize
        repeats, self._last_bytes = size_bytes == self._last_bytes, size_bytes
        if not repeats or size_bytes not in _RECYCLED_BYTES:
            return np.empty(shape, dtype)
        try:
            block = self._spare.pop()
        except IndexError:  # looking first would let another thread take it in between
            block = None
        if block is None or block.nbytes != size_bytes:
            block = np.empty(size_bytes, np.uint8)
        loan = _Loan(block)
        weakref.finalize(loan, self._spare.append, block)
        return np.asarray(loan).view(dtype).reshape(shape)


class _Loan:
    """An array that is made from this keeps it alive, and so does every view of that array."""

    def __init__(self, block: NDArray[Any]) -> None:
        self._block, self.__array_interface__ = block, block.__array_interface__


def _cost(array: NDArray[Any]) -> int:
    return array.nbytes + 512  # the objects around it, which outweigh a one-row chunk
