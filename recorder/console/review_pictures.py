"""Depth as a picture with a scale, and an array with too many numbers to plot as a heat map. No I/O."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

_NEAR_GREY, _FAR_GREY = 255, 40  # the page's scale has the same two
_MAX_PANELS, _MAX_SIDE, _ROW = 8, 48, 32


def depth_range(frames: Iterable[NDArray[Any]]) -> tuple[float, float]:
    """Near and far, without the few stray readings that a depth camera has."""
    readings = np.concatenate([[], *(frame[np.isfinite(frame) & (frame > 0)] for frame in frames)])
    near, far = np.percentile(readings, [1, 99]).tolist() if readings.size else (1, 2)
    return near, far if far > near else 2 * near


def shaded(depth: NDArray[Any], near: float, far: float) -> NDArray[Any]:
    """Near is bright, and no reading is black. It is logarithmic, or a far wall would take most shades."""
    depth = np.nan_to_num(depth.astype(np.float32), nan=0, posinf=0, neginf=0)
    share = np.log(np.clip(depth, near, far) / near) / math.log(far / near)
    return np.asarray((depth > 0) * (_NEAR_GREY + share * (_FAR_GREY - _NEAR_GREY)), np.uint8)


def grid_cells(shape: tuple[int, ...]) -> NDArray[Any]:
    """By panel, row and column: which of a step's numbers is drawn there, or -1 for none.

    A short last axis holds channels, and a short first axis holds pads. Either gives the panels.
    """
    cells = np.arange(math.prod(shape)).reshape(shape).squeeze()
    if cells.ndim < 2:
        width = min(cells.size, max(_ROW, math.isqrt(cells.size)))
        cells = np.pad(cells.ravel(), (0, -cells.size % width), constant_values=-1).reshape(1, -1, width)
    elif (
        cells.ndim > 2
        and cells.shape[-1] <= _MAX_PANELS
        and (cells.ndim > 3 or cells.shape[-1] < cells.shape[0])
    ):
        cells = np.moveaxis(cells, -1, 0).reshape(cells.shape[-1], -1, cells.shape[-2])
    else:
        panels = cells.shape[0] if cells.ndim > 2 and cells.shape[0] <= _MAX_PANELS else 1
        cells = cells.reshape(panels, -1, cells.shape[-1])
    return cells[:, :: math.ceil(cells.shape[1] / _MAX_SIDE), :: math.ceil(cells.shape[2] / _MAX_SIDE)]
