"""What the operator has set, kept on disk so that a restart of the daemon does not lose it."""

import contextlib
from typing import NamedTuple

import msgspec

from recorder.rig.file import DatasetSettings
from recorder.schema.words import tidy
from recorder.store.notes import recall, remember


class Description(NamedTuple):
    """What the next episodes are stored with."""

    task: str
    operator: str


class _Described(msgspec.Struct):
    given: Description
    of_rig: Description  # as the rig file was then, so that a later edit of that file wins


class OpenedElsewhere(msgspec.Struct):
    """Kept with the rig's own dataset once `open` has moved the recorder to another."""

    home: str  # so that a copy of the rig's dataset does not carry the note's meaning along
    path: str
    shut_down: bool = False


def keep_description(dataset: str, given: Description, rig: DatasetSettings) -> None:
    """The operator is the rig's and no dataset's, so the one that a restart opens is told of them too."""
    of_rig = Description(rig.task, rig.operator)
    remember(dataset, "description", _Described(given, of_rig))
    if dataset != rig.path and (home := description_of(rig.path, rig)).operator != given.operator:
        with contextlib.suppress(OSError):  # the rig's own dataset may be on a disk that has gone
            remember(rig.path, "description", _Described(Description(home.task, given.operator), of_rig))


def description_of(dataset: str, rig: DatasetSettings) -> Description:
    """The rig's task is that of its own dataset, and is never assumed for another."""
    is_home, kept = dataset == rig.path, recall(dataset, "description", _Described)
    task, operator = rig.task if is_home else "", rig.operator
    if kept and (kept.of_rig.task == rig.task or not is_home):
        task = kept.given.task
    if kept and kept.of_rig.operator == rig.operator:
        operator = kept.given.operator
    return Description(tidy(task), tidy(operator))


def note_away(home: str, path: str, *, shut_down: bool = False) -> None:
    with contextlib.suppress(OSError):  # the rig's own dataset may be on a disk that has gone
        remember(home, "away", OpenedElsewhere(home, path, shut_down))


def last_away(home: str) -> OpenedElsewhere | None:
    away = recall(home, "away", OpenedElsewhere)
    return away if away and away.home == home != away.path else None
