"""Checks of the counts and sizes that a sampler is given."""

from typing import Any

import numpy as np


def whole_number(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def height_and_width(name: str, size: Any) -> tuple[int, int]:
    if np.shape(size) != (2,):
        raise ValueError(f"{name} is (height, width), not {size!r}.")
    return whole_number(f"The height of {name}", size[0]), whole_number(f"The width of {name}", size[1])
