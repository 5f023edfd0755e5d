"""A simulated camera's lens, and where it stands."""

import math
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

ARM_SPACING_M = 1.0
SUBPIXEL_BITS = 4
NEAR_M = 0.02

# Bearing from the front of the table and elevation in degrees, distance, and the height looked at.
_STANDS = ((18.0, 26.0, 1.25, 0.22), (-52.0, 24.0, 1.25, 0.22), (0.0, 56.0, 1.15, 0.08))


def half_table_m(arms: int) -> float:
    return 0.6 + (max(arms, 1) - 1) * ARM_SPACING_M / 2


def usual_stand(index: int, arms: int) -> tuple[float, ...]:
    """The pose in the room of a camera that is given none."""
    bearing, elevation, distance, height = (
        _STANDS[index] if index < len(_STANDS) else (index * 61.8 % 160 - 60, 35, 1.2, 0.17)
    )
    bearing, elevation = math.radians(bearing), math.radians(elevation)
    right = np.array([math.cos(bearing), math.sin(bearing), 0])
    back = math.cos(elevation) * np.array([right[1], -right[0], math.tan(elevation)])
    eye = np.array([0, -0.38, height]) + back * distance * half_table_m(arms) / 0.6
    turn = cv2.Rodrigues(np.transpose([right, np.cross(right, back), -back]))[0]
    return (*eye.tolist(), *turn.ravel().tolist())


class View:
    """A camera with OpenCV's axes and distortion. It shares no code with the calibration that measures it."""

    def __init__(self, size: tuple[int, int], distortion: Sequence[float] = ()) -> None:
        self.size, self._distortion = size, np.array([*distortion, 0, 0, 0, 0, 0][:5], float)
        self.focal_px = 1.25 * min(size[1], size[0] * 0.9)
        self._centre_px = (np.array(size) - 1) / 2
        grid = np.stack(np.meshgrid(*(np.arange(side, dtype=np.float32) for side in size)), axis=-1)
        self.rays = ((grid - self._centre_px) / self.focal_px).astype(np.float32)  # x and y at a depth of 1
        if self._distortion.any():
            self.rays = cv2.initInverseRectificationMap(
                self._matrix(), self._distortion, np.eye(3), np.eye(3), size, cv2.CV_32FC2
            )[0]
        self._widest = 1.3 * float(np.linalg.norm(self.rays[0, 0]))
        self._across, self._down = cv2.split(self.rays)
        self.place((0.0,) * 6)

    def _matrix(self) -> Any:
        return np.array(
            [[self.focal_px, 0, self._centre_px[0]], [0, self.focal_px, self._centre_px[1]], [0, 0, 1]]
        )

    def place(self, pose: Sequence[float]) -> None:
        self.pose, self.eye = tuple(pose), np.array(pose[:3])
        self.axes = cv2.Rodrigues(np.array(pose[3:], float))[0].T  # the rows are right, down and ahead

    def intrinsics(self) -> dict[str, Any]:
        (width, height), (ppx, ppy) = self.size, self._centre_px.tolist()
        lens = {
            "width": width,
            "height": height,
            "fx": self.focal_px,
            "fy": self.focal_px,
            "ppx": ppx,
            "ppy": ppy,
        }
        return (
            lens | {"model": "brown_conrady", "coeffs": self._distortion.tolist()}
            if self._distortion.any()
            else lens
        )

    def along(self, vector: Any, part: tuple[slice, slice] = np.s_[:, :]) -> Any:
        """For each pixel of a part of the picture, the dot product of its ray with a vector."""
        return cv2.addWeighted(self._across[part], vector[0], self._down[part], vector[1], vector[2])

    def depth_of(self, points: Any) -> Any:
        return (points - self.eye) @ self.axes[2]

    def project(self, points: Any) -> tuple[Any, Any]:
        """Fixed-point pixels for OpenCV, and depths in metres."""
        local = (np.asarray(points) - self.eye) @ self.axes.T
        depth = np.maximum(local[..., 2:], NEAR_M)
        flat = local[..., :2] / depth
        if self._distortion.any():
            # Far outside the picture, the lens's polynomial folds back into it.
            beyond = np.maximum(np.linalg.norm(flat, axis=-1, keepdims=True) / self._widest, 1)
            near = np.concatenate([flat / beyond, np.ones_like(depth)], axis=-1).reshape(-1, 3)
            bent = cv2.projectPoints(near, np.zeros(3), np.zeros(3), np.eye(3), self._distortion)[0]
            flat = bent.reshape(flat.shape) * beyond
        pixels = flat * self.focal_px + self._centre_px
        return np.rint(pixels * 2**SUBPIXEL_BITS).astype(np.int32), depth[..., 0]
