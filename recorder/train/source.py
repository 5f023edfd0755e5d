"""Opening what a sampler is given, and reading steps from it."""

import contextlib
import difflib
import math
import os
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.media.images import as_rgb
from recorder.media.resizing import resize
from recorder.store import DatasetError, ReplayBuffer

_SMALL_STEP_BYTES, _SMALL_ARRAY_BYTES = 4096, 2**30


def as_buffer(source: Any) -> ReplayBuffer:
    return ReplayBuffer(source) if isinstance(source, (str, os.PathLike)) else source


def known_keys(buffer: ReplayBuffer, keys: Iterable[str]) -> list[str]:
    keys = [keys] if isinstance(keys, str) else list(keys)
    for key in keys:
        if key not in buffer:
            close = "".join(f" Did you mean {k!r}?" for k in difflib.get_close_matches(key, list(buffer), 1))
            raise ValueError(f"The dataset has no key {key!r}.{close} It has: {', '.join(buffer) or 'none'}.")
    return keys


def chosen_rows(array: Any, ends: NDArray[Any], mask: NDArray[np.bool_]) -> NDArray[Any]:
    """The whole array. Damage outside the mask's episodes does no harm: rows there are then zeros."""
    with contextlib.suppress(DatasetError):
        return np.asarray(array[:])
    rows = np.zeros(array.shape, array.dtype)
    for start, stop in zip(np.append(0, ends[:-1])[mask].tolist(), ends[mask].tolist(), strict=True):
        rows[start:stop] = array[start:stop]
    return rows


def in_memory_if_small(array: Any, ends: NDArray[Any], mask: NDArray[np.bool_]) -> Any:
    """Low-dimensional arrays are read once; images stay on disk."""
    step_bytes = math.prod(array.shape[1:]) * array.dtype.itemsize
    small = step_bytes <= _SMALL_STEP_BYTES and step_bytes * array.shape[0] <= _SMALL_ARRAY_BYTES
    return chosen_rows(array, ends, mask) if small else array


def take(array: Any, steps: NDArray[Any]) -> NDArray[Any]:
    """Rows at an array of steps."""
    if isinstance(array, np.ndarray):
        return array.take(steps, axis=0)
    if len(set(steps.ravel().tolist())) > steps.size / 2:  # a few repeats cost less than copying every frame
        return array[steps]
    distinct, places = np.unique(steps, return_inverse=True)
    return array[distinct][places.reshape(steps.shape)]


def take_resized(array: Any, steps: NDArray[Any], size: tuple[int, int], white: int | None) -> NDArray[Any]:
    """Frames at a row of steps, with the pixels that an export and the policy runner give at this size.

    `white` is a colour camera's `image_scale`, and None for depth.
    """
    if white is None:
        return resize(take(array, steps), size)
    if hasattr(array, "reduces_to") and array.reduces_to(size):
        return array.reduced(steps, size)
    return resize(as_rgb(take(array, steps), scale=white), size)
