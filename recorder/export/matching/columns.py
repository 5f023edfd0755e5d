"""Which of one array's columns are those of another, and in what unit. No I/O."""

import re

from recorder.foreign.units import conversion
from recorder.schema.actions import POSE_COLUMNS, ROTATION
from recorder.schema.arrays import Declaration
from recorder.store.read.converted import Column

_EULER = re.compile(r"roll|pitch|yaw|euler", re.I)


def columns_for(own: Declaration, wanted: Declaration) -> tuple[Column, ...]:
    """By name if both have the same names, and otherwise in order. Raises ValueError with the reason."""
    names, columns = own.column_names, []
    by_name = len({*names}) == own.size and {*names} == {*wanted.column_names}
    for at, (name, unit) in enumerate(zip(wanted.column_names, wanted.column_units, strict=True)):
        place = names.index(name) if by_name else at
        if name.rpartition("_")[2] in POSE_COLUMNS[ROTATION] and not by_name and _EULER.search(names[place]):
            raise ValueError(f"column {names[place]} is an Euler angle, and {name} is of a rotation vector")
        if not (found := conversion(own.column_units[place], unit)):
            raise ValueError(f"column {names[place]} is in {own.column_units[place]}, and {name} in {unit}")
        columns.append((place, *found))
    return tuple(columns)


def changes_nothing(columns: tuple[Column, ...]) -> bool:
    return all(column == (at, 1, 0) for at, column in enumerate(columns))


def side_by_side(arrays: list[Declaration]) -> Declaration:
    """One array of all their columns, named as an action names them."""
    if len(arrays) == 1:
        return arrays[0]
    columns = tuple(f"{each.device}_{name}" for each in arrays for name in each.column_names)
    units = tuple(unit for each in arrays for unit in each.column_units)
    return Declaration("", (len(columns),), arrays[0].dtype, columns=columns, units=units)
