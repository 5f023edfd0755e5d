"""Finds targets that cannot have been meant: in another unit, far from all that was shown, or a turn away.

`ranges` gives the least and the greatest value of each of a part's columns, but for those of a rotation.
"""

import math
from collections.abc import Sequence

from recorder.schema.actions import Target
from recorder.schema.parts import AnyPart, Ranges

_BEYOND_LIMITS = 1.0  # in a column's own unit; up to this, a target is an overshoot, and is clamped
# A barely trained network misses by a share of what it was shown, however little that varied.
_SPREADS, _LEAST_SLACK = 2, {"m": 0.3, "rad": 1.05, "m/s": 0.15, "rad/s": 0.3}
# Diffusion Policy does not scale a column that varies less than this, and so can miss it by a whole unit.
_UNSCALED, _UNSCALED_SLACK = 1e-4, 1.05
_OTHER_UNITS = {"millimetres": ("m", 0.001), "centimetres": ("m", 0.01), "degrees": ("rad", math.pi / 180)}
_IN_WORDS = {"m": "metres", "rad": "radians"}
_SMALL_CHANGE = 0.1


def impossible(part: AnyPart, target: Target, here: Target, ranges: Ranges) -> str | None:
    """Why a part with these limits could never take a target."""
    limits = "the arm's limits" if part.is_arm else "its limits"
    return _stray(part, target, here, ranges, [_BEYOND_LIMITS] * len(ranges), limits)


def unlike_shown(part: AnyPart, target: Target, here: Target, ranges: Ranges) -> str | None:
    """Why a target cannot come from a policy whose demonstrations kept to these ranges.

    Rotations are not judged, since those of a barely trained network are anything at all.
    """
    spreads = [high - low for low, high in ranges]
    # A velocity that misses by a whole unit does not end up a little aside: it drives off.
    is_excused = max(spreads, default=0) >= _UNSCALED and not part.is_rate
    slacks = [
        _UNSCALED_SLACK if is_excused and spread < _UNSCALED else max(_SPREADS * spread, _LEAST_SLACK[unit])
        for spread, unit in zip(spreads, part.units, strict=False)
    ]
    return _stray(part, target, here, ranges, slacks, "all that the export holds")


def _stray(
    part: AnyPart, target: Target, here: Target, ranges: Ranges, slacks: Sequence[float], of_what: str
) -> str | None:
    here = part.held(here)

    def first_outside(values: Sequence[float]) -> int | None:
        # Wherever it stands, it may be asked to stay there.
        for at, ((low, high), slack) in enumerate(zip(ranges, slacks, strict=True)):
            if not min(low, here[at]) - slack <= values[at] <= max(high, here[at]) + slack:
                return at
        return None

    if (at := first_outside(target)) is None:
        return None
    values, stands, units = target[: len(ranges)], here[: len(ranges)], part.units[: len(ranges)]
    meant = {
        f"like {other}{' a second' * part.is_rate}": [
            value * scale if unit.removesuffix("/s") == ours else value
            for value, unit in zip(values, units, strict=True)
        ]
        for other, (ours, scale) in _OTHER_UNITS.items()
    }
    if {*units} == {"rad"}:
        meant["a whole turn off"] = nearest_turn(values, stands)
    fitting = [each for each in meant if first_outside(meant[each]) is None]
    guess = min(fitting, key=lambda each: math.dist(meant[each], stands), default="")
    if (largest := max(map(abs, values))) <= 1:
        are_changes = largest <= _SMALL_CHANGE and not part.is_rate
        guess = "like changes, not places" if are_changes else "as if they were still normalised"
    span = f"{ranges[at][0]:.3g} to {ranges[at][1]:.3g} {_IN_WORDS.get(units[at], units[at])}"
    return (
        f"{part.column_name(at)} is {target[at]:.4g}, far outside {of_what} ({span})"
        + f"; the numbers look {guess}" * bool(guess)
    )


def nearest_turn(joint: Sequence[float], near: Sequence[float]) -> list[float]:
    """The same angles, each on the turn that is nearest to another."""
    return [at + math.remainder(angle - at, math.tau) for angle, at in zip(joint, near, strict=True)]


def long_way(
    part: AnyPart, start: Target, end: Target, ranges: Ranges, names: Sequence[str] = ()
) -> str | None:
    """Which joints would go the long way round from one target to another, and so wind up their cables.

    Within a range of no more than one turn there is only one way, however long it is.
    """
    turns = [
        f"{names[at] if names else part.column_name(at)} by {math.degrees(end[at] - start[at]):+.0f}°"
        for at, (low, high) in enumerate(ranges)
        if part.units[at] == "rad"
        and abs(end[at] - start[at]) > math.pi
        and max(high, start[at]) - min(low, start[at]) > math.tau
    ]
    return f"it would turn {' and '.join(turns)}, which is the long way round" if turns else None
