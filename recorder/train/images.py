"""Resizing and cropping stacks of frames."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def resize(frames: NDArray[Any], size: tuple[int, int]) -> NDArray[Any]:
    """(N, H, W, 3) to `size` = (height, width), trimming to its aspect rather than squashing."""
    height, width = frames.shape[1:3]
    if (height, width) == tuple(size):
        return frames
    import cv2

    zoom = min(height / size[0], width / size[1])
    frames = crop(frames, (round(size[0] * zoom), round(size[1] * zoom)))
    how = cv2.INTER_AREA if zoom > 1 else cv2.INTER_LINEAR
    return np.stack([cv2.resize(frame, (size[1], size[0]), interpolation=how) for frame in frames])


def crop(frames: NDArray[Any], size: tuple[int, int], rng: np.random.Generator | None = None) -> NDArray[Any]:
    """The same part of every frame: a random one, or the middle with no `rng`."""
    spare = np.subtract(frames.shape[-3:-1], size)
    if spare.min() < 0:
        raise ValueError(f"A crop of {tuple(size)} does not fit in images of {frames.shape[-3:-1]}.")
    top, left = spare // 2 if rng is None else rng.integers(spare + 1)
    return frames[..., top : top + size[0], left : left + size[1], :]
