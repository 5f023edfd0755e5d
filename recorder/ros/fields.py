"""The stamp and the numbers of any message. A path is as in `wrench.force.x`, `axes[2]` or `data[0:16]`."""

import dataclasses
import math
import re
from collections.abc import Iterator, Sequence
from numbers import Integral, Real
from typing import Any

_PATH = re.compile(r"([A-Za-z]\w*(?:\[\d+\]|\.[A-Za-z]\w*)*)(?:\[(\d{1,5}):(\d{1,5})\])?")
_PART = re.compile(r"\w+")
_IN_QUATERNION = re.compile(r"(?:^|(?<=\.))(?:orientation|rotation|quaternion)\.(?=[xyzw]$)")


def nanoseconds(time: Any) -> int:
    return int(time.sec) * 10**9 + int(time.nanosec)


def stamp_ns(message: Any) -> int | None:
    """When it was measured, if it says. A trajectory's header says when it is to begin instead."""
    stamp = getattr(getattr(message, "header", None), "stamp", None)
    return None if stamp is None or hasattr(message, "points") else nanoseconds(stamp) or None


def single_paths(paths: Sequence[str]) -> list[str]:
    """One for each number. Raises ValueError."""
    singles = []
    for path in paths:
        if not (found := _PATH.fullmatch(path)) or (found[2] and int(found[2]) >= int(found[3])):
            raise ValueError(f"{path!r} is no path, such as wrench.force.x, axes[2] or data[0:16]")
        singles += [f"{found[1]}[{at}]" for at in range(int(found[2]), int(found[3]))] if found[2] else [path]
    return singles


def columns_of(paths: Sequence[str]) -> tuple[str, ...]:
    """The shortest ends that tell them apart. A quaternion's get the names by which it is known as one."""
    parts = [_PART.findall(_IN_QUATERNION.sub("q", path)) for path in paths]
    for length in range(1, max(map(len, parts)) + 1):
        if len({*(columns := tuple("_".join(each[-length:]) for each in parts))}) == len(columns):
            return columns
    raise ValueError("an array of `fields` has the same path twice")


def number_at(message: Any, path: str) -> float:
    """Raises ValueError."""
    try:
        for part in _PART.findall(path):
            message = message[int(part)] if part.isdigit() else getattr(message, part)
        if isinstance(message, str) or hasattr(message, "__len__"):
            raise TypeError
        return finite([message], path)[0]
    except (AttributeError, IndexError, TypeError):
        raise ValueError(f"it has no number at {path}") from None


def finite(values: Any, what: str) -> list[float]:
    numbers = [float(value) for value in values]
    if not math.isfinite(sum(numbers)):
        raise ValueError(f"its {what} is NaN or infinite")
    return numbers


def numeric_paths(message: Any, prefix: str = "") -> Iterator[tuple[str, bool]]:
    """The path of each number or list of numbers that it measures, and whether those are whole."""
    if dataclasses.is_dataclass(message):
        names = [field.name for field in dataclasses.fields(message)]
    else:
        names = list(getattr(message, "get_fields_and_field_types", dict)())
    for name in names:
        if not name[0].islower() or name in ("header", "stamp", "layout") or name.endswith("covariance"):
            continue
        if isinstance(value := getattr(message, name), Real):
            yield prefix + name, isinstance(value, Integral)
        elif not hasattr(value, "__len__"):
            yield from numeric_paths(value, f"{prefix}{name}.")
        elif len(value) and isinstance(value[0], Real):
            yield f"{prefix}{name}[0:{len(value)}]", isinstance(value[0], Integral)
