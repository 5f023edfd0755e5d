"""Finds targets that cannot have been meant: in another unit, far from all that was shown, or a turn away.

`ranges` gives the least and the greatest value of each joint, or of each axis of the tool's position.
"""

import math
from collections.abc import Sequence

from recorder.schema.actions import AnySpace, Target

Ranges = Sequence[tuple[float, float]]
_BEYOND_LIMITS = 1.0  # in metres or radians; up to this, a target is an overshoot, and is clamped
# A barely trained network misses by a share of what it was shown, however little that varied.
_SPREADS, _LEAST_SLACK = 2, {"pose": 0.3, "joints": 1.05}
# Diffusion Policy does not scale a column that varies less than this, and so can miss it by a whole unit.
_UNSCALED, _UNSCALED_SLACK = 1e-4, 1.05
_UNITS = {"pose": {"millimetres": 0.001, "centimetres": 0.01}, "joints": {"degrees": math.pi / 180}}
_SMALL_CHANGE = 0.1


def impossible(space: AnySpace, target: Target, here: Target, ranges: Ranges) -> str | None:
    """Why an arm with these limits could never take a target."""
    return _stray(space, target, here, ranges, [_BEYOND_LIMITS] * len(ranges), "the arm's limits")


def unlike_shown(space: AnySpace, target: Target, here: Target, ranges: Ranges) -> str | None:
    """Why a target cannot come from a policy whose demonstrations kept to these ranges.

    Rotations are not judged, since those of a barely trained network are anything at all.
    """
    spreads = [high - low for low, high in ranges]
    moved = max(spreads, default=0) >= _UNSCALED
    slacks = [
        _UNSCALED_SLACK if moved and spread < _UNSCALED else max(_SPREADS * spread, _LEAST_SLACK[space.role])
        for spread in spreads
    ]
    return _stray(space, target, here, ranges, slacks, "all that the export holds")


def _stray(
    space: AnySpace, target: Target, here: Target, ranges: Ranges, slacks: Sequence[float], of_what: str
) -> str | None:
    def first_outside(values: Sequence[float]) -> int | None:
        # Wherever the arm stands, it may be asked to stay there.
        for at, ((low, high), slack) in enumerate(zip(ranges, slacks, strict=True)):
            if not min(low, here[at]) - slack <= values[at] <= max(high, here[at]) + slack:
                return at
        return None

    if (at := first_outside(target)) is None:
        return None
    values, stands = target[: len(ranges)], here[: len(ranges)]
    meant = {
        f"like {unit}": [value * scale for value in values] for unit, scale in _UNITS[space.role].items()
    }
    if space.role == "joints":
        meant["a whole turn off"] = nearest_turn(values, stands)
    fitting = [each for each in meant if first_outside(meant[each]) is None]
    guess = min(fitting, key=lambda each: math.dist(meant[each], stands), default="")
    if (largest := max(map(abs, values))) <= 1:
        guess = "like changes, not places" if largest <= _SMALL_CHANGE else "as if they were still normalised"
    name, unit = ("xyz"[at], "metres") if space.role == "pose" else (f"joint {at + 1}", "radians")
    span = "{:.3g} to {:.3g}".format(*ranges[at])
    return (
        f"{name} is {target[at]:.4g}, far outside {of_what} ({span} {unit})"
        + f"; the numbers look {guess}" * bool(guess)
    )


def nearest_turn(joint: Sequence[float], near: Sequence[float]) -> list[float]:
    """The same angles, each on the turn that is nearest to another."""
    return [at + math.remainder(angle - at, math.tau) for angle, at in zip(joint, near, strict=True)]


def long_way(
    space: AnySpace, start: Target, end: Target, ranges: Ranges, names: Sequence[str] = ()
) -> str | None:
    """Which joints would go the long way round from one target to another, and so wind up their cables.

    Within a range of no more than one turn there is only one way, however long it is.
    """
    turns = [
        f"{names[at] if names else f'joint {at + 1}'} by {math.degrees(end[at] - start[at]):+.0f}°"
        for at, (low, high) in enumerate(ranges if space.role == "joints" else ())
        if abs(end[at] - start[at]) > math.pi and max(high, start[at]) - min(low, start[at]) > math.tau
    ]
    return f"it would turn {' and '.join(turns)}, which is the long way round" if turns else None
