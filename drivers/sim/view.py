"""Where each simulated camera stands, and its picture of the empty room."""

import math
from typing import Any

import cv2
import numpy as np

ARM_SPACING_M = 1.0
SUBPIXEL_BITS = 4
TABLE_RGB = (206, 200, 188)

_FLOOR_M = -0.75
_FAR_M = 8.0
# Bearing from the front of the table and elevation in degrees, distance, and the height looked at.
_STANDS = ((18.0, 26.0, 1.25, 0.22), (-52.0, 24.0, 1.25, 0.22), (0.0, 56.0, 1.15, 0.08))


class View:
    """A pinhole camera. With several arms, the world's origin is midway between their bases."""

    def __init__(self, size: tuple[int, int], index: int, arms: int) -> None:
        self.size = size
        self._half_width_m = 0.6 + (max(arms, 1) - 1) * ARM_SPACING_M / 2
        bearing, elevation, distance, height = (
            _STANDS[index] if index < len(_STANDS) else (index * 61.8 % 160 - 60, 35, 1.2, 0.17)
        )
        bearing, elevation = math.radians(bearing), math.radians(elevation)
        right = np.array([math.cos(bearing), math.sin(bearing), 0])
        back = math.cos(elevation) * np.array([right[1], -right[0], math.tan(elevation)])
        self.eye = np.array([0, -0.38, height]) + back * distance * self._half_width_m / 0.6
        self._axes = np.array([right, np.cross(right, back), -back])  # x right, y down, z ahead
        self._focal_px = 1.25 * min(size[1], size[0] * 0.9)
        self._centre_px = (np.array(size) - 1) / 2

    def intrinsics(self) -> dict[str, float]:
        cx, cy = self._centre_px.tolist()
        width, height = self.size
        return {
            "width": width,
            "height": height,
            "fx": self._focal_px,
            "fy": self._focal_px,
            "ppx": cx,
            "ppy": cy,
        }

    def project(self, points: Any) -> tuple[Any, Any]:
        """Fixed-point pixels for OpenCV, and depths in metres."""
        local = (np.asarray(points) - self.eye) @ self._axes.T
        depth = np.maximum(local[..., 2:], 0.05)
        pixels = local[..., :2] / depth * self._focal_px + self._centre_px
        return np.rint(pixels * 2**SUBPIXEL_BITS).astype(np.int32), depth[..., 0]

    def room(self) -> tuple[Any, Any]:
        """The floor and the table: RGB, and depth in millimetres."""
        width, height = self.size
        across = ((np.arange(width) - self._centre_px[0]) / self._focal_px).astype(np.float32)
        down = ((np.arange(height) - self._centre_px[1]) / self._focal_px).astype(np.float32)
        # The camera is level, so a horizontal plane is at one depth along each row of pixels.
        descent = np.maximum(-(down * self._axes[1, 2] + self._axes[2, 2]), 1e-6)
        floor_m = np.minimum((self.eye[2] - _FLOOR_M) / descent, _FAR_M)
        haze = np.clip((floor_m - 1.2) / 5, 0, 1)[:, None] ** 0.7
        rows = (1 - haze) * np.array([52, 58, 68]) + haze * np.array([128, 138, 152])
        rgb = np.repeat(rows.astype(np.uint8)[:, None], width, axis=1)
        top = self._draw_table(rgb)
        table_m = np.minimum(self.eye[2] / descent, _FAR_M)
        depth = np.where(top, *((metres * 1000).astype(np.uint16)[:, None] for metres in (table_m, floor_m)))
        vignette = 1 - 0.22 * (across[None, :] ** 2 + down[:, None] ** 2)
        for channel in range(3):
            rgb[..., channel] = rgb[..., channel] * np.maximum(vignette, 0.6)
        return rgb, depth

    def _draw_table(self, rgb: Any) -> Any:
        """Return the mask of its top."""

        def fill(image: Any, points: Any, colour: tuple[int, ...]) -> None:
            cv2.fillConvexPoly(image, self.project(points)[0], colour, cv2.LINE_AA, SUBPIXEL_BITS)

        x = self._half_width_m
        corners = np.array([(-x, -0.86, 0), (x, -0.86, 0), (x, 0.2, 0), (-x, 0.2, 0)])
        edge = np.array([0, 0, -0.04])
        for a, b in zip(corners, np.roll(corners, 1, axis=0), strict=True):
            fill(rgb, [a, b, b + edge, a + edge], (128, 122, 112))
        fill(rgb, corners, TABLE_RGB)
        angles = np.linspace(0, math.tau, 8, endpoint=False)
        hole = 0.0035 * np.stack([np.cos(angles), np.sin(angles), 0 * angles], axis=1)
        for hole_x in np.arange(0.05 - x, x, 0.1):
            for hole_y in np.arange(-0.82, 0.2, 0.1):
                fill(rgb, hole + np.array([hole_x, hole_y, 0]), (158, 152, 142))
        mask = np.zeros(rgb.shape[:2], np.uint8)
        fill(mask, corners, (255,))
        return mask > 127
