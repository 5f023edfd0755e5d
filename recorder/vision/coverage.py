"""The views of a calibration, and what they still lack before they can determine a camera's pose."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from recorder.schema.actions import POSITION, ROTATION

FEWEST_VIEWS = 12
# Each is a standard deviation over the views.
_LEAST_TURN_RAD, _LEAST_TRAVEL_M, _LEAST_PIXELS = math.radians(5), 0.015, 2.0
_LEAST_IMAGE_SHARE = 0.08


@dataclass(frozen=True)
class BoardView:
    """The board as one camera saw it, while the arm stood still."""

    tool: Sequence[float]  # the tool's pose in the base frame
    corners: NDArray[Any]  # (n, 3) on the board, counted in squares
    pixels: NDArray[Any]  # (n, 2)


def missing(views: Sequence[BoardView], lens_size: Sequence[int] | None = None) -> Iterator[str]:
    """What the operator should add. Give the image's (width, height) if the lens is to be found too."""
    if len(views) < FEWEST_VIEWS:
        yield f"{FEWEST_VIEWS - len(views)} more views of the board"
    if len(views) < 3:
        return
    poses = np.array([view.tool for view in views])
    rotations = Rotation.from_rotvec(poses[:, ROTATION])
    # A view or two at the edge must not stand for an axis, since held-out views are left out of a fit.
    turns = (rotations * rotations.mean().inv()).as_rotvec()
    spreads_rad = np.min([_spreads(np.delete(turns, at, axis=0)) for at in range(len(turns))], axis=0)
    if spreads_rad[0] < _LEAST_TURN_RAD:
        yield "turns of the tool, by 15° or more each way, about two axes"
    elif spreads_rad[1] < _LEAST_TURN_RAD:
        done = int(np.abs(np.linalg.svd(turns)[2][0]).argmax())
        others = " or ".join(axis for axis in "xyz" if axis != "xyz"[done])
        yield f"turns by 15° or more about a second axis: the base's {others}"
    if _spreads(poses[:, POSITION])[1] < _LEAST_TRAVEL_M:
        yield "moves of the tool, by 5 cm or more, in two directions"
    if lens_size:
        hull = cv2.convexHull(np.concatenate([view.pixels for view in views]).astype(np.float32))
        if (share := cv2.contourArea(hull) / math.prod(lens_size)) < _LEAST_IMAGE_SHARE:
            yield f"the board nearer, or towards the picture's corners: it has covered only {share:.0%}"


def stood_still(views: Sequence[BoardView]) -> bool:
    """Whether the board kept its place in the picture, as it does if both or neither are on the tool."""
    places: dict[bytes, list[NDArray[Any]]] = {}
    for view in views:
        for corner, pixel in zip(view.corners, view.pixels, strict=True):
            places.setdefault(corner.tobytes(), []).append(pixel)
    return len(views) > 2 and all(np.std(each, axis=0).max() < _LEAST_PIXELS for each in places.values())


def _spreads(vectors: NDArray[Any]) -> NDArray[Any]:
    return np.linalg.svd(vectors - vectors.mean(axis=0), compute_uv=False) / math.sqrt(len(vectors))
