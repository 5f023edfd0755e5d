"""Depth in another unit. Exports and the policy runner both use this, so they give the same numbers."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray


def same_scale(a_m: float, b_m: float) -> bool:
    """A camera states its scale as a float32."""
    return math.isclose(a_m, b_m, rel_tol=1e-6)


def rescaled(depth: NDArray[Any], from_m: float, to_m: float) -> NDArray[Any]:
    """With the same dtype. What is too far to be counted in the new unit becomes 0, which is no reading."""
    if same_scale(from_m, to_m):
        return depth
    values = depth * (from_m / to_m)
    if depth.dtype.kind != "f":
        values = np.rint(values)
        values[values > np.iinfo(depth.dtype).max] = 0
    return values.astype(depth.dtype)
