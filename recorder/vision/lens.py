"""Between rays and pixels, for each distortion model that a RealSense or OpenCV gives."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.schema.cameras import Intrinsics

_NEWTON_STEPS, _NUDGE = 8, 1e-6


def project(lens: Intrinsics, points: NDArray[Any]) -> NDArray[Any]:
    """The pixels of (..., 3) points in the camera's frame."""
    return _distorted(lens, points[..., :2] / points[..., 2:]) * (lens.fx, lens.fy) + (lens.ppx, lens.ppy)


def rays(lens: Intrinsics, pixels: NDArray[Any]) -> NDArray[Any]:
    """For (..., 2) pixels, the (..., 3) points at a depth of 1. No model has an inverse in closed form."""
    wanted = (pixels - (lens.ppx, lens.ppy)) / (lens.fx, lens.fy)
    flat = wanted.copy()
    for _ in range(_NEWTON_STEPS if any(lens.coeffs) or lens.model == "kannala_brandt4" else 0):
        here = _distorted(lens, flat)
        slopes = np.stack(
            [(_distorted(lens, flat + step) - here) / _NUDGE for step in np.eye(2) * _NUDGE], -1
        )
        flat += np.linalg.solve(slopes, (wanted - here)[..., None])[..., 0]
    return np.concatenate([flat, np.ones_like(flat[..., :1])], axis=-1)


def _distorted(lens: Intrinsics, flat: NDArray[Any]) -> NDArray[Any]:
    k = (*lens.coeffs, 0.0, 0.0, 0.0, 0.0, 0.0)
    r2 = (flat**2).sum(axis=-1, keepdims=True)
    if lens.model == "none" or (lens.model == "ftheta" and not k[0]):
        return flat
    if lens.model in ("ftheta", "kannala_brandt4"):
        radius = np.maximum(np.sqrt(r2), 1e-12)
        if lens.model == "ftheta":
            return flat / radius * np.arctan(2 * radius * np.tan(k[0] / 2)) / k[0]
        angle = np.arctan(radius)
        return flat / radius * angle * np.polyval([*k[3::-1], 1], angle**2)
    radial = flat * np.polyval([k[4], k[1], k[0], 1], r2)
    # Both of librealsense's variants take the tangential part after the radial one, and OpenCV before.
    at = flat if lens.model == "brown_conrady" else radial
    return radial + 2 * at.prod(axis=-1, keepdims=True) * (k[2], k[3]) + (r2 + 2 * at**2) * (k[3], k[2])
