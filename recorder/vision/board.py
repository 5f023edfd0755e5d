"""The ChArUco board: its picture, and where its corners are in a camera's image."""

from functools import cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

SQUARES, SQUARE_M = (7, 5), 0.035  # which fits both A4 and Letter
_MARKER_SHARE = 0.75
_FEWEST_CORNERS = 8
_PATTERN_PX = 48  # a square
_WORST_SLIP_PX = 1.5


@cache
def _board() -> Any:
    markers = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_4X4_50)
    return cv2.aruco.CharucoBoard(SQUARES, 1.0, _MARKER_SHARE, markers)


def pattern(square_px: int) -> NDArray[np.uint8]:
    """Black on white, with no margin. With a multiple of 8, every edge falls between two pixels."""
    return _board().generateImage((SQUARES[0] * square_px, SQUARES[1] * square_px))


def find_corners(rgb: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]] | None:
    """The corners that are seen: (n, 3) on the board, counted in squares, and their (n, 2) pixels."""
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    # The markers of a distant board are a few pixels across, and are read far more often when enlarged.
    zoom = 2 if max(grey.shape) <= 1000 else 1
    enlarged = cv2.resize(grey, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC)
    pixels, ids, _, _ = cv2.aruco.CharucoDetector(_board()).detectBoard(enlarged)
    if ids is None or len(ids) < _FEWEST_CORNERS:
        return None
    corners = np.reshape(_board().getChessboardCorners(), (-1, 3))[ids.ravel()].astype(float)
    rough = (pixels.reshape(-1, 2).astype(float) + 0.5) / zoom - 0.5
    if not _fix_a_plane(corners):
        return None
    exact = _refined(grey, corners, rough)
    good = np.linalg.norm(exact - rough, axis=1) < _WORST_SLIP_PX
    return (corners[good], exact[good]) if _fix_a_plane(corners[good]) else None


def _fix_a_plane(corners: NDArray[Any]) -> bool:
    return len(corners) >= _FEWEST_CORNERS and np.linalg.svd(corners - corners.mean(axis=0))[1][1] > 1


def _refined(grey: NDArray[Any], corners: NDArray[Any], rough: NDArray[Any]) -> NDArray[Any]:
    """Slide the known pattern round each corner onto the image. A corner that does not fit gives NaN.

    OpenCV's own refinement is pulled by the markers beside a corner, and its versions differ by half a pixel.
    """
    to_image = cv2.findHomography(corners[:, :2], rough)[0]
    if to_image is None:
        return rough * np.nan

    def on_image(places: NDArray[Any]) -> NDArray[Any]:
        return cv2.perspectiveTransform(places.reshape(1, -1, 2), to_image).reshape(places.shape)

    half, image, exact = _PATTERN_PX * 3 // 8, grey.astype(np.float32), []
    steps = (np.arange(-half, half) + 0.5) / _PATTERN_PX
    window = np.stack(np.meshgrid(steps, steps), axis=-1)
    square_px = np.sqrt(cv2.contourArea(on_image(np.array([[3.0, 2], [4, 2], [4, 3], [3, 3]])).astype("f")))
    known = cv2.GaussianBlur(pattern(_PATTERN_PX).astype(np.float32), (0, 0), 0.8 * _PATTERN_PX / square_px)
    # With these mixed in, a softer or sharper lens fits as well, and so does glare or spread ink.
    looks = np.stack([known, cv2.Laplacian(known, cv2.CV_32F), np.hypot(*np.gradient(known))], axis=-1)
    for corner, pixel in zip(corners[:, :2], rough, strict=True):
        x, y = (corner * _PATTERN_PX).astype(int)
        part = np.s_[y - half : y + half, x - half : x + half]
        around = on_image(corner + window) - on_image(corner)
        exact.append(_slid(image, around, pixel, looks[part]))
    return np.array(exact)


def _slid(
    image: NDArray[Any], around: NDArray[Any], pixel: NDArray[Any], looks: NDArray[Any]
) -> NDArray[Any]:
    """The pixel about which the image is most like a mix of `looks`, under any even slope of light."""

    def seen(at: NDArray[Any]) -> NDArray[Any]:
        where = (around + at).astype(np.float32)
        return cv2.remap(image, where, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE).ravel()

    looks, light = looks.reshape(-1, looks.shape[-1]), np.c_[around.reshape(-1, 2), np.ones(around.size // 2)]
    mix = np.c_[looks[:, 1:], looks[:, :1] * light, light]
    for _ in range(5):
        here = seen(pixel)
        slopes = np.transpose([seen(pixel - step) - seen(pixel + step) for step in np.eye(2) / 2])
        terms = np.c_[slopes, mix]
        fit = np.linalg.lstsq(terms, here, rcond=None)[0]
        pixel = pixel + np.clip(fit[:2], -1, 1)
    is_inside = ((around + pixel >= 0) & (around + pixel <= np.subtract(image.shape[::-1], 1))).all()
    return pixel if is_inside and np.std(terms @ fit - here) < 0.2 * np.std(here) else pixel * np.nan
