"""Gets a batch from a DataLoader's worker to the trainer with no copy, and in memory that is used again."""

import fcntl
import math
import mmap
import operator
import os
import sys
import weakref
from collections import deque
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.multiprocessing.reductions import rebuild_storage_fd
from torch.utils.data._utils.collate import collate, default_collate_fn_map

_MOST_BLOCKS = 8  # of one camera in one worker, which is twice what a DataLoader has under way by default
_Wholes = dict[int, tuple[torch.Tensor, Sequence[torch.Tensor]]]  # with their rows, by the first row's id


class _Block:
    """Shared memory. A loan holds a lock on it, which the system lifts once no process has the loan."""

    def __init__(self, size_bytes: int) -> None:
        self._fd = os.memfd_create("batch")
        weakref.finalize(self, os.close, self._fd)
        os.ftruncate(self._fd, size_bytes)
        self.bytes = np.frombuffer(mmap.mmap(self._fd, size_bytes), np.uint8)

    def is_free(self) -> bool:
        try:
            fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        fcntl.flock(self._fd, fcntl.LOCK_UN)
        return True

    def lend(self) -> torch.Tensor:
        """Every view of it, and every process that it is sent to, shares the descriptor that is locked."""
        fd = os.open(f"/proc/self/fd/{self._fd}", os.O_RDWR)
        fcntl.flock(fd, fcntl.LOCK_SH)
        storage = rebuild_storage_fd(
            torch.UntypedStorage, SimpleNamespace(detach=lambda: fd), len(self.bytes)
        )
        return torch.empty(0, dtype=torch.uint8).set_(storage)


class BatchMemory:
    """The system takes over half as long to clear and map new shared memory as a JPEG takes to fill it."""

    def __init__(self) -> None:
        self._blocks: deque[_Block] = deque(maxlen=_MOST_BLOCKS)

    def empty(self, shape: tuple[int, ...], dtype: str) -> tuple[NDArray[Any], torch.Tensor]:
        """The same memory as an array to fill, and as the tensor to pass on."""
        if shape[0] == 1 or sys.platform != "linux" or torch.utils.data.get_worker_info() is None:
            return (array := np.empty(shape, dtype)), torch.from_numpy(array)
        size_bytes = math.prod(shape) * np.dtype(dtype).itemsize
        block = next(
            (each for each in self._blocks if len(each.bytes) >= size_bytes and each.is_free()), None
        )
        if block is None:
            self._blocks.append(block := _Block(size_bytes))
        tensor = block.lend()[:size_bytes].view(getattr(torch, dtype)).view(shape)
        return block.bytes[:size_bytes].view(dtype).reshape(shape), tensor


class _Sample(dict[str, Any]):
    """A sample whose tensors are rows of a batch's."""

    def __init__(self, values: Mapping[str, Any], wholes: _Wholes) -> None:
        super().__init__(values)
        self.wholes = wholes

    def __reduce__(self) -> Any:
        return dict, (dict(self),)


def samples_of(batch: Mapping[str, Any]) -> list[dict[str, Any]]:
    """What `__getitems__` must return. torch's `default_collate` makes the batch of them with no copy."""
    wholes: _Wholes = {}
    return [_Sample(each, wholes) for each in _split(batch, wholes)]


def _split(value: Any, wholes: _Wholes) -> Any:
    if isinstance(value, Mapping):
        columns = [_split(each, wholes) for each in value.values()]
        return [dict(zip(value, row, strict=True)) for row in zip(*columns, strict=True)]
    if not isinstance(value, torch.Tensor):
        return value
    rows = value.unbind()
    wholes[id(rows[0])] = value, rows
    return rows


def _collate(samples: Sequence[Any], *, collate_fn_map: Any) -> Any:
    def stack(rows: Sequence[torch.Tensor], *, collate_fn_map: Any) -> Any:
        """A user's own collate_fn may have replaced, dropped or reordered some."""
        whole, own = samples[0].wholes.get(id(rows[0]), (None, ()))
        if len(rows) == len(own) and all(map(operator.is_, rows, own)):
            return whole
        return default_collate_fn_map[torch.Tensor](rows, collate_fn_map=collate_fn_map)

    return collate(list(map(dict, samples)), collate_fn_map={**collate_fn_map, torch.Tensor: stack})


default_collate_fn_map[_Sample] = _collate  # which is how torch's manual says to extend it
