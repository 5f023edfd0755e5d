"""A label is a pure function of a set of edits, so copies of an episode agree once they share their edits.

An edit sets one field, and names the edits of that field which its author had seen and overruled. Edits
that nobody has overruled stand. Where several stand, the one that keeps the episode out of training counts,
and otherwise the latest.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET, Meta, UnsetType

Outcome = Literal["success", "failure"]
MAX_MARKS = 1000
Text = Annotated[str, Meta(max_length=4000)]
StageNames = Annotated[list[Annotated[str, Meta(max_length=200)]], Meta(max_length=100)]
Marks = Annotated[list[Annotated[int, Meta(ge=0, le=2**40)]], Meta(max_length=MAX_MARKS)]
CORRECTIONS = ("task", "operator", "stages", "marks")  # what a label may say in place of the recording


class Label(msgspec.Struct, frozen=True):
    """What people say about an episode."""

    outcome: Outcome | None = None
    excluded: bool = False
    task: Text | UnsetType = UNSET
    operator: Text | UnsetType = UNSET
    stages: StageNames | UnsetType = UNSET
    marks: Marks | UnsetType = UNSET  # the steps at which stage 1, stage 2 and so on begin
    discarded: bool = False  # in some copy. A copy that still holds the episode excludes it

    def __post_init__(self) -> None:
        if self.marks is not UNSET and list(self.marks) != sorted(self.marks):
            raise ValueError("marks must be in rising order")

    def values(self) -> dict[str, Any]:
        """By field, with None for no correction."""
        return {
            name: None if value is UNSET else value for name, value in msgspec.structs.asdict(self).items()
        }


BLANK = Label().values()


def _label(values: Mapping[str, Any]) -> Label:
    return msgspec.convert({name: value for name, value in values.items() if value is not None}, Label)


class Edit(msgspec.Struct, frozen=True, omit_defaults=True):
    """It never changes. One with no field only overrules others."""

    id: Annotated[str, Meta(pattern=r"^[0-9a-f]{16}\Z")]
    field: str = ""
    value: Any = None
    replaces: tuple[str, ...] = ()
    steps: int = 0  # if not 0, it holds only for a copy of this length, since an export may be trimmed
    by: str = ""  # the host
    unix_s: float = 0.0

    def __post_init__(self) -> None:
        _label({self.field: self.value})


Edits = tuple[Edit, ...]


def new_edit(field: str, value: Any, replaces: Iterable[str] = (), **rest: Any) -> Edit:
    """The id comes from the content, so whoever derives an edit from the same facts gets the same one."""
    edit = Edit("", field, value, tuple(sorted(set(replaces))), **rest)
    content = json.dumps(msgspec.structs.astuple(edit)).encode()
    return msgspec.structs.replace(edit, id=hashlib.sha256(content).hexdigest()[:16])


def union(*histories: Iterable[Edit]) -> Edits:
    by_id = {edit.id: edit for edits in histories for edit in edits}
    return tuple(sorted(by_id.values(), key=lambda edit: (edit.unix_s, edit.id)))


def digest_of_edits(edits: Iterable[Edit]) -> str:
    return hashlib.sha256("".join(edit.id for edit in edits).encode()).hexdigest()[:16]


def _standing(edits: Iterable[Edit], steps: int) -> dict[str, list[Edit]]:
    """By field, with the one that counts last."""
    edits = [edit for edit in edits if edit.steps in (0, steps)]
    replaced, by_field = {old for edit in edits for old in edit.replaces}, dict[str, list[Edit]]()
    for edit in (edit for edit in edits if edit.field in BLANK):
        by_field.setdefault(edit.field, []).append(edit)
    # Only what was derived from format 1 can be replaced in a circle. Then none of it is dropped.
    return {
        field: sorted([edit for edit in every if edit.id not in replaced] or every, key=_weight)
        for field, every in by_field.items()
    }


def _weight(edit: Edit) -> tuple[bool, float, bool, str]:
    keeps_out = edit.value is True or (edit.field, edit.value) == ("outcome", "failure")
    return keeps_out, edit.unix_s, edit.value is not None, edit.id


def label_of(edits: Iterable[Edit], steps: int) -> Label:
    """For a copy of the episode that has this many steps."""
    values = {field: standing[-1].value for field, standing in _standing(edits, steps).items()}
    return _label(values | {"excluded": True} if values.get("discarded") else values)


def with_changes(edits: Edits, steps: int, changes: Mapping[str, Any], by: str, unix_s: float) -> Edits:
    """A value that the label has already is still an edit, since another copy may have changed it."""
    return union(edits, _edits_for(edits, steps, changes, by=by, unix_s=unix_s))


def with_label(edits: Edits, steps: int, wanted: Label) -> Edits:
    """For a part of an episode. What it changes does not reach the whole episode in any other copy."""
    found, values = label_of(edits, steps).values(), wanted.values()
    changes = {name: value for name, value in values.items() if value != found[name] and name != "discarded"}
    return union(edits, _edits_for(edits, steps, changes, steps=steps))


def _edits_for(edits: Edits, length: int, changes: Mapping[str, Any], **rest: Any) -> Iterator[Edit]:
    standing = _standing(edits, length)
    if changes.get("excluded") is False and any(edit.value for edit in standing.get("discarded", ())):
        changes = {**changes, "discarded": False}
    for field, value in changes.items():
        scope = {"steps": length} if field == "marks" else {}  # they count the steps
        yield new_edit(field, value, (edit.id for edit in standing.get(field, ())), **scope | rest)


def new_disputes(episode_id: str, steps: int, edits: Edits, *sides: Edits) -> list[str]:
    """A line for each field that two people have set unaware of each other, unless every side knew that."""
    return [
        f"{episode_id} was labelled in two places at once: {text}. Label it again to overrule that."
        for text in _disputes(edits, steps)
        if not all(text in _disputes(side, steps) for side in sides)
    ]


def _disputes(edits: Edits, steps: int) -> list[str]:
    said = []
    for field, (*others, last) in _standing(edits, steps).items():
        if losers := [_described(edit) for edit in others if edit.value != last.value]:
            said.append(f"its {field} is {_described(last)}, and not {' or '.join(losers)}")
    return said


def _described(edit: Edit) -> str:
    return json.dumps(edit.value, ensure_ascii=False) + (f" from {edit.by}" if edit.by else "")
