"""The labels of dataset format 1, as edits. Any copy derives the same edits from the same label.

Format 1 kept one label for each episode. For each archive it also kept the label that the two last agreed
on, in `.writer/archives/<layout's id>/`, and for a pruned episode its last label, in `pruned/` there.
"""

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import msgspec

from recorder.schema.episodes.labels import BLANK, Edit, Edits, Label, new_edit, union
from recorder.schema.errors import DatasetError
from recorder.store.format.documents import read_struct
from recorder.store.format.paths import DatasetPaths
from recorder.store.format.records import ids_in

_PRUNED = "pruned"
_S = TypeVar("_S", bound=msgspec.Struct)


class _Agreed(msgspec.Struct):
    facts: dict[str, Any]


class _Pruned(msgspec.Struct):
    label: Label
    discarded: bool


def edits_of_label(label: Label) -> Edits:
    return union(new_edit(field, value) for field, value in label.values().items() if value != BLANK[field])


def ledgers(paths: DatasetPaths) -> list[str]:
    """Their folders, and that of the pruned episodes."""
    names = paths.children(paths.ledgers) if paths.is_local else []
    return [f"{paths.ledgers}/{name}" for name in names if "." not in name]


def pruned_ids(paths: DatasetPaths) -> set[str]:
    return ids_in(paths, f"{paths.ledgers}/{_PRUNED}") if paths.is_local else set()


def edits_of_episode(paths: DatasetPaths, episode_id: str, label: Label | None) -> Edits:
    """`label` is from the dataset or its trash, if either has a file for it."""
    if not paths.is_local:
        return edits_of_label(label or Label())
    is_present = os.path.exists(paths.record(episode_id))
    is_trashed = not is_present and os.path.isdir(paths.trashed(episode_id))
    if not (is_present or is_trashed):
        if not (last := _note(f"{paths.ledgers}/{_PRUNED}/{episode_id}.json", _Pruned)):
            return edits_of_label(label or Label())
        label, is_trashed = last.label, last.discarded
    whole = msgspec.structs.replace(label or Label(), discarded=is_trashed)
    known = whole.values() if label else {"discarded": is_trashed}  # a label that is missing says nothing
    return union(edits_of_label(whole), _unsent(paths, episode_id, known))


def _unsent(paths: DatasetPaths, episode_id: str, values: Mapping[str, Any]) -> Iterator[Edit]:
    """What has changed since the last sync overrules what was agreed then."""
    for folder in ledgers(paths):
        if agreed := _note(f"{folder}/{episode_id}.json", _Agreed):
            for field, value in values.items():
                if (old := agreed.facts.get(field, value)) != value:
                    yield new_edit(field, value, [new_edit(field, old).id], unix_s=1.0)


def _note(path: str, kind: type[_S]) -> _S | None:
    with contextlib.suppress(DatasetError):
        return read_struct(path, kind)
    return None
