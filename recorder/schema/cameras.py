"""The numbers of a dataset's cameras, for the trainers that know a camera only by its number."""

import itertools
import re
from collections.abc import Iterable, Sequence

CAMERA_NUMBER = "camera_number"  # the attribute in which an image array keeps its number


def number_in(name: str) -> int | None:
    match = re.fullmatch(r"camera_(0|[1-9][0-9]*)", name)
    return int(match[1]) if match else None


def numbered(names: Sequence[str], claims: Iterable[tuple[str, object]] = ()) -> dict[str, int]:
    """The first claim on a number gets it. Then `camera_<n>` gets n, and the rest the free ones in order."""
    numbers: dict[str, int] = {}
    for name, number in (*claims, *((name, number_in(name)) for name in names)):
        if isinstance(number, int) and number >= 0 and number not in numbers.values():
            numbers.setdefault(name, number)
    free = (n for n in itertools.count() if n not in numbers.values())
    for name in (name for name in names if name not in numbers):
        numbers[name] = next(free)
    return numbers
