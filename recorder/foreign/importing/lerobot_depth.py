"""LeRobot's videos of depth, whose pixels are 12-bit codes for a range that info.json states."""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from recorder.schema.errors import DatasetError

_CODES, _FORMAT, _MOST_MM = 4096, "gray12le", 65535


class _Range(msgspec.Struct):
    min_m: float = msgspec.field(name="video.depth_min")
    max_m: float = msgspec.field(name="video.depth_max")
    shift_m: float = msgspec.field(name="video.shift")
    is_logarithmic: bool = msgspec.field(name="video.use_log")


def millimetres_from(info: dict[str, Any]) -> Callable[[Any], NDArray[Any]]:
    """The function that makes depths of a decoded frame."""
    try:
        stated = msgspec.convert(info, _Range)
    except msgspec.ValidationError as error:
        raise DatasetError(f"info.json does not say which depths its video's values are ({error}).") from None
    low_m, high_m = stated.min_m + stated.shift_m, stated.max_m + stated.shift_m
    if not low_m < high_m or (stated.is_logarithmic and low_m <= 0):
        raise DatasetError("info.json gives its video a range of depths that cannot be.")
    depths_m = (np.geomspace if stated.is_logarithmic else np.linspace)(
        low_m, high_m, _CODES
    ) - stated.shift_m
    depths_mm = np.rint(1000 * depths_m).clip(0, _MOST_MM).astype(np.uint16)
    depths_mm[0] = 0  # A pixel with no reading has this code, and must not become a surface at `min_m`.

    def convert(frame: Any) -> NDArray[Any]:
        if frame.format.name != _FORMAT:
            raise ValueError(f"its pixels are {frame.format.name}, and only {_FORMAT} is read as depth")
        rows = np.frombuffer(frame.planes[0], "<u2").reshape(frame.height, -1)
        return depths_mm[rows[:, : frame.width]]

    return convert
