"""What the recorder remembers beside a dataset for its next start. Losing a note harms no episode."""

import contextlib
import os
from typing import TypeVar

import msgspec

from recorder.schema.episodes import Label
from recorder.schema.errors import DatasetError
from recorder.store.format.fs import FileSystem
from recorder.store.format.paths import DatasetPaths
from recorder.store.format.records import read_struct, write_struct

_S = TypeVar("_S", bound=msgspec.Struct)


def recall(dataset: str, name: str, kind: type[_S]) -> _S | None:
    with contextlib.suppress(DatasetError):
        return read_struct(f"{DatasetPaths(dataset).private}/{name}.json", kind)
    return None


def remember(dataset: str, name: str, note: msgspec.Struct) -> None:
    """Raises OSError."""
    paths = DatasetPaths(dataset)
    path = f"{paths.private}/{name}.json"
    write_struct(FileSystem().keep_owner_of(paths), path, note, via=f"{path}.new")


class LastWords(msgspec.Struct):
    """How an episode stood when it was pruned, for archives that have not been told yet."""

    label: Label
    discarded: bool


def leave_last_words(paths: DatasetPaths, episode_id: str, words: LastWords) -> None:
    """Raises OSError."""
    if os.path.isdir(paths.archives):
        FileSystem().keep_owner_of(paths).ensure_dir(f"{paths.archives}/pruned")
        remember(paths.root, f"archives/pruned/{episode_id}", words)


def last_words(paths: DatasetPaths, episode_id: str) -> LastWords | None:
    return recall(paths.root, f"archives/pruned/{episode_id}", LastWords)
