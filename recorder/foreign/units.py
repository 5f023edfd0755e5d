"""The units that can be converted into one another, and how a user writes those of an array."""

import math
import re
from itertools import groupby

from recorder.schema.errors import OptionError

_SIZES = {"rad": ("rad", 1.0), "deg": ("rad", math.pi / 180), "m": ("m", 1.0), "cm": ("m", 0.01)}
_SIZES |= {"mm": ("m", 0.001)}
_SIZES |= {f"{unit}/s": (f"{base}/s", size) for unit, (base, size) in _SIZES.items()}
_SPELLINGS = {"radian": "rad", "degree": "deg", "meter": "m", "metre": "m", "millimeter": "mm"}
_SPELLINGS |= {"millimetre": "mm"}
_NUMBER = r"(-?\d+(?:\.\d+)?)"
_TRAVEL = re.compile(rf"{_NUMBER} (open|closed) to {_NUMBER} (open|closed)")
_REPEATED = re.compile(r"(?:(\d{1,4}) *\*)? *(.*)", re.S)


def conversion(unit: str, wanted: str) -> tuple[float, float] | None:
    """The scale and then the offset that bring a value to the wanted unit. None if nothing does."""
    if unit == wanted:
        return 1.0, 0.0
    (base, size, zero), (wanted_base, wanted_size, wanted_zero) = _in_base(unit), _in_base(wanted)
    return (size / wanted_size, (zero - wanted_zero) / wanted_size) if base == wanted_base else None


def _in_base(unit: str) -> tuple[str, float, float]:
    """Its base unit, and the scale and the offset that lead there."""
    if (travel := _TRAVEL.fullmatch(unit)) and travel[2] != travel[4]:
        at = {travel[2]: float(travel[1]), travel[4]: float(travel[3])}
        if span := at["closed"] - at["open"]:
            return "the share that is closed", 1 / span, -at["open"] / span
    return *_SIZES.get(_SPELLINGS.get(unit.lower().removesuffix("s"), unit), (unit, 1.0)), 0.0


def column_units(key: str, text: str, width: int) -> list[str]:
    """From one unit for all, or from a list such as `5*deg,0 closed to 100 open`."""
    parts = [match for part in text.split(",") if (match := _REPEATED.fullmatch(part.strip()))]
    units = [match[2] for match in parts for _ in range(int(match[1] or 1))]
    if not all(units) or len(units) not in (1, width):
        raise OptionError(
            f"{key} has {width} columns, and {text!r} does not give a unit to each.",
            fix="Give one unit for all, or a list such as 5*deg,0 closed to 100 open.",
        )
    return units * (width // len(units))


def units_text(units: tuple[str, ...]) -> str:
    """As `column_units` takes them."""
    runs = ((unit, len(list(run))) for unit, run in groupby(units))
    return ",".join(f"{count}*{unit}" if count > 1 else unit for unit, count in runs)
