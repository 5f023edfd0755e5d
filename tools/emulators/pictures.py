"""Images that follow from a frame number, and give it back after JPEG."""

from functools import cache

import numpy as np

BITS = 16  # in a 4x4 grid over the top left quarter; at 30 fps they wrap after 36 minutes


@cache
def _background(width: int, height: int) -> np.ndarray:
    image = np.empty((height, width, 3), np.uint8)
    image[..., 0] = np.linspace(120, 220, width)[None, :]  # reddest, so that swapped channels show
    image[..., 1] = np.linspace(40, 140, height)[:, None]
    image[..., 2] = 30
    return image


def _cell(bit: int, width: int, height: int) -> tuple[slice, slice]:
    row, column = divmod(bit, 4)
    high, wide = height // 8, width // 8
    return slice(row * high, (row + 1) * high), slice(column * wide, (column + 1) * wide)


def colour_image(number: int, width: int, height: int) -> np.ndarray:
    image = _background(width, height) + np.uint8(number % 32)
    for bit in range(BITS):
        image[_cell(bit, width, height)] = 215 if number >> bit & 1 else 40
    return image


def depth_image(number: int, width: int, height: int) -> np.ndarray:
    """A flat wall: alignment moves the edges of anything else by a pixel."""
    return np.full((height, width), 500 + number % 2**BITS % 3000, np.uint16)


def frame_number(rgb: np.ndarray) -> int:
    height, width = rgb.shape[:2]
    return sum(1 << bit for bit in range(BITS) if rgb[_cell(bit, width, height)].mean() > 128)
