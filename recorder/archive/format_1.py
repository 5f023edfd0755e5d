"""The labels of archive format 1, as edits. No I/O.

Its manifest holds a label, and numbered objects change that in order. The edits derived here have the ids
of those derived from a format 1 dataset, so a value that the archive has overruled is overruled there too.
"""

import re
from collections.abc import Sequence
from typing import Any

import msgspec

from recorder.schema.episodes.labels import BLANK, Edits, Label, new_edit, union

NUMBERED = re.compile(r"\d+-[0-9a-f]+\.json")


class Change(msgspec.Struct, frozen=True):
    """`labels/<id>/<number>-<random>.json`."""

    changes: dict[str, Any]

    def __post_init__(self) -> None:
        for field, value in self.changes.items():
            new_edit(field, value)


def edits_of_changes(first: Label, changes: Sequence[Change]) -> Edits:
    values = {field: [value] for field, value in first.values().items()}
    for field, value in (pair for each in changes for pair in each.changes.items()):
        values.setdefault(field, []).append(value)
    if True in values["discarded"]:  # a pull made that an exclusion, which was nobody's edit
        values["excluded"].insert(0, True)
    edits = []
    for field, (*earlier, last) in values.items():
        if earlier:
            edits.append(new_edit(field, last))
        if overruled := [new_edit(field, old).id for old in earlier if old not in (last, BLANK.get(field))]:
            edits.append(new_edit("", None, overruled))
    return union(edits)
