"""Adding edits to labels. It is safe while another process records."""

import contextlib
import os
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec

from recorder.schema.arrays import STAGE
from recorder.schema.episodes import EpisodeRecord
from recorder.schema.episodes.labels import Edits, Label, label_of, union, with_changes
from recorder.schema.errors import DatasetError
from recorder.store.format.documents import changed, read_struct, write_struct
from recorder.store.format.fs import FileSystem
from recorder.store.format.header import read_header
from recorder.store.format.intent import Pruning
from recorder.store.format.paths import DatasetPaths
from recorder.store.format.records import read_record
from recorder.store.labels.files import (
    History,
    label_file,
    label_files,
    labels_locked,
    read_history,
    write_labels,
)
from recorder.store.labels.upgrade import ensure_upgraded

_LABELS_A_TURN, _PAUSE_S = 50, 0.02


def _now() -> tuple[str, float]:
    return socket.gethostname(), time.time()


def edited(history: History, steps: int, **changes: Any) -> Edits:
    """A label that was lost may have been a failure's, so the episode is excluded until it is judged."""
    if history.is_lost and not changes.keys() & {"outcome", "excluded"}:
        changes["excluded"] = True
    return with_changes(history.edits, steps, changes, *_now()) if changes else history.edits


def seal_record(
    fs: FileSystem, paths: DatasetPaths, record: EpisodeRecord, outcome: str | None = None
) -> None:
    """Store a finished record with its label. The label goes first, or a kill could hide a failure."""
    with labels_locked(fs, paths):
        history = read_history(paths, record.id, record)
        edits = edited(history, record.steps, **({"outcome": outcome} if outcome else {}))
        places = (paths.history_of(record.id), paths.label(record.id))
        write_labels(fs, paths, dict.fromkeys(places, label_file(edits, record.steps)))
        sealed = msgspec.structs.replace(record, sealed=edits)
        write_struct(fs, paths.record(record.id), sealed, via=paths.scratch)


def history_and_steps(paths: DatasetPaths, episode_id: str) -> tuple[History, int]:
    """Of an episode in the dataset, in its trash or in neither."""
    record = None
    with contextlib.suppress(DatasetError):
        record = read_record(paths, episode_id)
    return read_history(paths, episode_id, record), record.steps if record else 0


def add_edits(fs: FileSystem, paths: DatasetPaths, episode_id: str, **changes: Any) -> None:
    """It needs the labels' lock. With no changes, it only writes the label's files anew."""
    history, steps = history_and_steps(paths, episode_id)
    write_labels(fs, paths, label_files(paths, episode_id, edited(history, steps, **changes), steps))


def note_move(fs: FileSystem, paths: DatasetPaths, episode_id: str, *, discarded: bool) -> None:
    """A discard or an undo is an edit. Recovery may come here twice for one move, and adds only one."""
    history, steps = history_and_steps(paths, episode_id)
    is_noted = label_of(history.edits, steps).discarded == discarded
    add_edits(fs, paths, episode_id, **({} if is_noted else {"discarded": discarded}))


def _in_turns(
    fs: FileSystem, paths: DatasetPaths, ids: Sequence[str], edit: Callable[[str, History, int], Edits]
) -> dict[str, tuple[Label | None, Label]]:
    labels = {}
    try:
        ensure_upgraded(fs, paths)
        for first in range(0, len(ids), _LABELS_A_TURN):
            time.sleep(_PAUSE_S if first else 0)  # so that the recorder gets the lock to save an outcome
            with labels_locked(fs, paths):
                files = dict[str, bytes]()
                for episode_id in ids[first : first + _LABELS_A_TURN]:
                    history, steps = history_and_steps(paths, episode_id)
                    edits = edit(episode_id, history, steps)
                    files |= label_files(paths, episode_id, edits, steps)
                    old = None if history.faults else label_of(history.edits, steps)
                    labels[episode_id] = old, label_of(edits, steps)
                write_labels(fs, paths, files)
    except OSError as error:
        fix = "Check its space and permissions."
        raise DatasetError(f"Cannot write to {paths.labels}: {error.strerror}.", fix=fix) from error
    return labels


def take_edits(fs: FileSystem, paths: DatasetPaths, edits: Mapping[str, Edits]) -> list[str]:
    """Add other copies' edits, by episode. Returns the ids whose labels have changed."""
    labels = _in_turns(
        fs, paths, list(edits), lambda i, history, steps: union(edited(history, steps), edits[i])
    )
    return [episode_id for episode_id, (old, new) in labels.items() if old != new]


def update_labels(
    path: str | os.PathLike[str], ids: Sequence[str], fs: FileSystem | None = None, **changes: Any
) -> dict[str, tuple[Label | None, Label]]:
    """Set fields of these episodes' labels, durably. Returns each as it was, unless damaged, and as it is."""
    return revise_labels(path, ids, lambda _: changes, fs)


def revise_labels(
    path: str | os.PathLike[str],
    ids: Sequence[str],
    changes_of: Callable[[str], Mapping[str, Any]],
    fs: FileSystem | None = None,
) -> dict[str, tuple[Label | None, Label]]:
    """The same, with changes that depend on what each episode has.

    `changes_of(id)` is first asked of every episode, so that a refusal changes none. The answer that counts
    is the one under the labels' lock, after which nobody else can come in between.
    """
    paths = DatasetPaths(path)
    read_header(paths)

    def checked(episode_id: str) -> dict[str, Any]:
        _check_is_there(paths, episode_id)  # a discard and a prune hold the lock too
        values = changed(Label(), **(changes := changes_of(episode_id))).values()
        if values["marks"] is not None:
            _check_marks(paths, episode_id, values["marks"])
        return {name: values[name] for name in changes}

    for episode_id in ids:
        checked(episode_id)
    return _in_turns(
        fs or FileSystem(), paths, ids, lambda i, history, steps: edited(history, steps, **checked(i))
    )


def update_label(path: str | os.PathLike[str], episode_id: str, **changes: Any) -> Label:
    return update_labels(path, [episode_id], **changes)[episode_id][1]


def _check_is_there(paths: DatasetPaths, episode_id: str) -> None:
    if not os.path.exists(paths.record(episode_id)):
        raise DatasetError(f"{paths.root} has no episode {episode_id}. `recorder inspect` lists its ids.")
    if (prune := read_struct(paths.pruning, Pruning)) and episode_id in prune.episodes:
        fix = "If that was stopped, `recorder repair` settles it."
        raise DatasetError(f"Episode {episode_id} is being deleted by a prune.", fix=fix)


def _check_marks(paths: DatasetPaths, episode_id: str, marks: list[int]) -> None:
    if not any(array.name == f"data/{STAGE}" for array in read_header(paths).layout):
        raise DatasetError(f"{paths.root} has no `{STAGE}` array, so its episodes cannot have marks.")
    if (record := read_record(paths, episode_id)).status == "recording":
        raise DatasetError(
            f"Episode {episode_id} is still being recorded. Stop it before you move its marks."
        )
    if marks and marks[-1] >= record.steps:
        raise DatasetError(f"Episode {episode_id} has no step {marks[-1]}: its last is {record.steps - 1}.")
