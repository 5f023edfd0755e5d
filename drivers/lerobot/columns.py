"""From a LeRobot device's named numbers to our joints and gripper, and back. No I/O."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from recorder.device import DeviceError, SetupError

from .options import UNIT_SIZES, JointOptions

_TRIES = 3
UnitOf = Callable[[str], tuple[str, float]]  # for a feature: its unit's name, and that unit's size in ours


class Column(NamedTuple):
    """LeRobot's value is ours times the scale, plus the offset."""

    name: str
    unit: str
    scale: float = 1.0
    offset: float = 0.0

    def ours(self, theirs: float) -> float:
        return (theirs - self.offset) / self.scale

    def theirs(self, ours: float) -> float:
        return ours * self.scale + self.offset


def feature(name: str, features: Collection[str], key: str) -> str:
    """A rig may leave out the `.pos`."""
    for each in (name, f"{name}.pos"):
        if each in features:
            return each
    raise SetupError(
        f"It has no `{name}`, but only {', '.join(features)}.", fix=f"Name its own in `{key}`, in the rig."
    )


def stated_units(options: JointOptions, joints: int) -> list[Any]:
    """One for each joint. It also refuses any other list that is not of that length."""
    units = options.joint_units
    lists = {"joints": options.joints, "signs": options.signs, "offsets_rad": options.offsets_rad}
    for key, values in (lists | {"units": units}).items():
        if isinstance(values, tuple) and len(values) not in (0, joints):
            raise SetupError(
                f"`{key}` has {len(values)} entries.", fix=f"Give one for each of {joints} joints."
            )
    return list(units) if isinstance(units, tuple) else [units] * joints


def columns_of(
    options: JointOptions, features: Collection[str], joints: Sequence[str], unit_of: UnitOf | None
) -> list[Column]:
    """The joints and then any gripper. With no names, the joints are its positions in its own order."""
    gripper = options.gripper_name and feature(options.gripper_name, features, "gripper")
    names = [feature(name, features, "joints") for name in options.joints or joints]
    names = names or [name for name in features if name.endswith(".pos") and name != gripper]
    if not names or len({*names, gripper}) <= len(names):
        raise SetupError(
            f"Its joints cannot be told among {', '.join(features)}.", fix="Name each once in `joints`."
        )
    columns = []
    for at, (name, stated) in enumerate(zip(names, stated_units(options, len(names)), strict=True)):
        if unit_of:
            unit, size = unit_of(name)
        else:
            unit, size = (stated, UNIT_SIZES[stated]) if stated in UNIT_SIZES else (f"{stated:g} SI", stated)
        sign = options.signs[at] if options.signs else 1
        offset = options.offsets_rad[at] if options.offsets_rad else 0.0
        if sign < 0 or offset:  # so that nothing takes it for the model's angle in that unit
            unit = f"{unit} as {options.type} counts"
        columns.append(Column(name, unit, sign / size, offset / size))
    if gripper and options.gripper_ends:
        opened, closed = options.gripper_ends
        columns.append(Column(gripper, f"{closed:g} closed to {opened:g} open", closed - opened, opened))
    return columns


def values_of(columns: Sequence[Column], given: Mapping[str, Any]) -> list[float]:
    """By name, whatever the order. Nothing stands in for a number that is missing."""
    values = []
    for column in columns:
        try:
            values.append(column.ours(float(given[column.name])))
        except (KeyError, TypeError, ValueError):
            values.append(math.nan)
        if not math.isfinite(values[-1]):
            raise DeviceError(f"{column.name} was {given.get(column.name, 'missing')!s:.40}")
    return values


def agreed(read: Callable[[], Sequence[float]], most_apart: float) -> Sequence[float]:
    """For values that a target is made from. A serial bus can take a late reply for the next one's."""
    last = read()
    for _ in range(_TRIES):
        before, last = last, read()
        if all(abs(a - b) <= most_apart for a, b in zip(before, last, strict=True)):
            return last
    raise DeviceError("Its readings do not agree.", fix="Hold it still, and check its cable.")


def closed_share(value: float) -> float:
    return min(max(value, 0.0), 1.0)
