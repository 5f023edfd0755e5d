"""What the recorder remembers beside a dataset for its next start. Losing a note harms no episode."""

import contextlib
from typing import TypeVar

import msgspec

from recorder.schema.errors import DatasetError
from recorder.store.format.documents import read_struct, write_struct
from recorder.store.format.fs import FileSystem
from recorder.store.format.paths import DatasetPaths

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
