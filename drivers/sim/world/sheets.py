"""The flat things that a simulated camera sees: the floor, the table and the calibration board."""

import math
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from recorder.vision.board import pattern

from .view import NEAR_M, SUBPIXEL_BITS, View, half_table_m

TABLE_RGB = (206, 200, 188)
_FLOOR_M, _FAR_M = -0.75, 8.0
_TABLE_Y_M, _TABLE_TEXEL_M = (-0.86, 0.2), 0.002
_SQUARE_TEXELS, _MARGIN_TEXELS = 96, 32
_BLUR_PX = 0.6


def _haze() -> Any:
    """The floor's colour, by 255 over its depth in metres."""
    haze = np.clip((255 / np.maximum(np.arange(256), 255 / _FAR_M) - 1.2) / 5, 0, 1)[:, None] ** 0.7
    return ((1 - haze) * (52, 58, 68) + haze * (128, 138, 152)).astype(np.uint8)[:, None]


_HAZE = _haze()


def draw_floor(view: View, rgb: Any, depth_mm: Any) -> None:
    down = view.axes[:, 2] / (_FLOOR_M - view.eye[2])
    nearness = cv2.max(view.along(down), 1 / _FAR_M)
    cv2.applyColorMap(cv2.convertScaleAbs(nearness, alpha=255), _HAZE, rgb)
    if depth_mm is not None:
        depth_mm[:] = np.rint(1000 / nearness)


class Sheet:
    """A picture on a plane. Its frame is at its middle, with x to the right, y down, and z into it."""

    def __init__(self, rgb: Any, texel_m: float) -> None:
        self._rgba = cv2.copyMakeBorder(
            cv2.cvtColor(rgb, cv2.COLOR_RGB2RGBA), *(16,) * 4, cv2.BORDER_CONSTANT
        )
        self._texel_m, self._softened = texel_m, dict[int, Any]()

    def _texture(self, texels_a_pixel: float) -> Any:
        """It is blurred to about a pixel of the camera's, or its edges would be drawn as stairs."""
        level = min(max(round(3 * math.log2(texels_a_pixel)), -3), 18)
        if level not in self._softened:
            shrink = 2 ** max(level // 3 - 1, 0)
            small = cv2.resize(
                self._rgba, [side // shrink for side in self._rgba.shape[1::-1]], interpolation=cv2.INTER_AREA
            )
            self._softened[level] = cv2.GaussianBlur(small, (0, 0), _BLUR_PX * 2 ** (level / 3) / shrink)
        return self._softened[level]

    def draw(self, view: View, pose: Sequence[float], rgb: Any, depth_mm: Any) -> None:
        """Its back is not drawn."""
        axes, middle = cv2.Rodrigues(np.array(pose[3:], float))[0].T, np.array(pose[:3])
        size_m = np.array(self._rgba.shape[1::-1]) * self._texel_m
        if (away_m := (middle - view.eye) @ axes[2]) < NEAR_M or not (
            part := _part(view, middle, axes, size_m)
        ):
            return
        # To the point at which the camera looks, or as near to that as the sheet reaches.
        reach_m = min(away_m / max(view.axes[2] @ axes[2], 0.3), float(np.linalg.norm(middle - view.eye)))
        texture = self._texture(reach_m / view.focal_px / self._texel_m)
        texels = np.array(texture.shape[1::-1])
        steps = axes[:2] * (size_m / texels)[:, None]
        first = middle - (texels - 1) / 2 @ steps
        to_texels = np.linalg.inv(view.axes @ np.transpose([*steps, first - view.eye]))
        across, down, nearness = (view.along(row, part) for row in to_texels)
        nearness = cv2.max(nearness, 1e-3)
        rgba = cv2.remap(texture, across / nearness, down / nearness, cv2.INTER_LINEAR)
        cover = cv2.extractChannel(rgba, 3)
        behind = cv2.multiply(rgb[part], cv2.cvtColor(~cover, cv2.COLOR_GRAY2RGB), scale=1 / 255)
        rgb[part] = cv2.add(behind, cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB))
        if depth_mm is not None:
            np.copyto(depth_mm[part], np.rint(1000 / nearness), casting="unsafe", where=cover > 127)


def _part(view: View, middle: Any, axes: Any, size_m: Any) -> tuple[slice, slice] | None:
    """The rows and columns in which a sheet may be seen."""
    grid = np.stack(np.meshgrid(*[np.linspace(-0.5, 0.5, 5)] * 2), axis=-1).reshape(-1, 2)
    pixels, depths_m = view.project(middle + grid * size_m @ axes[:2])
    if depths_m.min() <= NEAR_M:
        return np.s_[:, :] if depths_m.max() > NEAR_M else None
    low, high = (
        np.clip((end(pixels, axis=0) >> SUBPIXEL_BITS) + more, 0, view.size)
        for end, more in ((np.min, -4), (np.max, 5))
    )
    return np.s_[low[1] : high[1], low[0] : high[0]] if (high > low).all() else None


TABLE_POSE = (0.0, sum(_TABLE_Y_M) / 2, 0.0, math.pi, 0.0, 0.0)


def table(arms: int) -> Sheet:
    """With a darker rim, and a hole every 10 cm."""
    width, height = round(2 * half_table_m(arms) / _TABLE_TEXEL_M), round(np.ptp(_TABLE_Y_M) / _TABLE_TEXEL_M)
    rgb, pitch = np.full((height, width, 3), TABLE_RGB, np.uint8), round(0.1 / _TABLE_TEXEL_M)
    cv2.rectangle(rgb, (0, 0), (width - 1, height - 1), (128, 122, 112), 8)
    for x in range(pitch // 2, width, pitch):
        for y in range(height - pitch * 2 // 5, pitch // 4, -pitch):
            cv2.circle(rgb, (x, y), 2, (138, 132, 122), cv2.FILLED, cv2.LINE_AA)
    return Sheet(rgb, _TABLE_TEXEL_M)


def board(square_m: float) -> Sheet:
    paper = cv2.copyMakeBorder(
        pattern(_SQUARE_TEXELS), *(_MARGIN_TEXELS,) * 4, cv2.BORDER_CONSTANT, value=255
    )
    inked = cv2.convertScaleAbs(paper, alpha=0.8, beta=28)
    return Sheet(cv2.cvtColor(inked, cv2.COLOR_GRAY2RGB), square_m / _SQUARE_TEXELS)
