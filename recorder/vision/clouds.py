"""One step's depth pictures as one cloud of coloured points. Exports and running policies both use this."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from recorder.pose.forms import as_matrices
from recorder.schema.cameras import Intrinsics
from recorder.vision.lens import rays

_PIXELS_A_POINT, _FEWEST_PIXELS = 24, 80_000  # looked at in each picture
_THINNINGS = 6


class DepthShot(NamedTuple):
    """One camera at one step."""

    rgb: NDArray[Any]
    depth: NDArray[Any]  # aligned to the colour picture; 0 is no reading
    depth_scale_m: float
    lens: Intrinsics
    pose: Sequence[float]


def fuse(shots: Sequence[DepthShot], box_m: Sequence[float], count: int) -> NDArray[np.float32]:
    """Up to `count` rows of x, y, z and r, g, b from 0 to 255. `box_m` is the low corner, then the high."""
    points = np.concatenate(
        [_points_in(shot, box_m, max(_FEWEST_PIXELS, count * _PIXELS_A_POINT)) for shot in shots]
    )
    # The same pictures must give the same cloud, in an export and on the rig.
    points = points[np.random.default_rng(0).permutation(len(points))[: count * _PIXELS_A_POINT]]
    return _thinned(points, count) if len(points) > count else points


def filled(points: NDArray[np.float32], count: int) -> NDArray[np.float32]:
    """Points are repeated, since zeros would stand for a surface at the base's origin."""
    return np.resize(points, (count, points.shape[1]))


@lru_cache(maxsize=16)
def _rays_of(lens: Intrinsics, stride: int) -> NDArray[np.float32]:
    pixels = np.stack(np.meshgrid(np.arange(0, lens.width, stride), np.arange(0, lens.height, stride)), -1)
    return rays(lens, pixels.astype(float)).astype(np.float32)


def _points_in(shot: DepthShot, box_m: Sequence[float], pixels: int) -> NDArray[np.float32]:
    stride = max(round(math.sqrt(shot.depth.size / pixels)), 1)
    depth = shot.depth[::stride, ::stride].reshape(-1)
    matrix = as_matrices(np.array(shot.pose)).astype(np.float32)
    places = matrix[:3, :3] @ _rays_of(shot.lens, stride).reshape(-1, 3).T
    places = places * (depth * np.float32(shot.depth_scale_m)) + matrix[:3, 3:]
    low, high = np.reshape(box_m, (2, 3, 1))
    inside = np.flatnonzero(((places >= low) & (places <= high)).all(axis=0) & (depth > 0))
    return np.hstack([places[:, inside].T, shot.rgb[::stride, ::stride].reshape(-1, 3)[inside]])


def _thinned(points: NDArray[np.float32], count: int) -> NDArray[np.float32]:
    """One point from each cell of a grid that has about `count` full cells, so that they lie evenly.

    Farthest-point sampling does much the same, at many times the cost.
    """
    places = points[:, :3] - points[:, :3].min(axis=0)
    cell_m, best = max(float(places.max()), 1e-6) / math.sqrt(count), np.arange(len(points))
    for _ in range(_THINNINGS):
        firsts = np.unique((places / cell_m).astype(np.int64) @ (1, 1 << 20, 1 << 40), return_index=True)[1]
        if count <= len(firsts) < len(best):
            best = firsts
        if len(best) < 1.15 * count:
            break
        cell_m *= math.sqrt(len(firsts) / (1.07 * count))
    return points[np.sort(best)[:count]]
