"""The datasets that the console may open: those in the same folder as the present one."""

import contextlib
import difflib
import os
from pathlib import Path

from recorder.bus.control import ControlError
from recorder.schema.errors import DatasetError
from recorder.store.format.paths import DatasetPaths
from recorder.store.places import check_new_dataset

_MAX_LISTED, _MAX_NAME_BYTES = 500, 200


def neighbours(dataset: Path) -> list[str]:
    with contextlib.suppress(OSError):
        folders = (each for each in dataset.parent.iterdir() if not each.name.startswith("."))
        return sorted(each.name for each in folders if os.path.isdir(DatasetPaths(each).private))[
            :_MAX_LISTED
        ]
    return []


def beside(dataset: Path, name: str) -> Path:
    """A page on the network must not be able to write anywhere that the daemon can."""
    name = name.strip()
    if (
        not name
        or name.startswith(".")
        or "/" in name
        or not name.isprintable()
        or len(name.encode()) > _MAX_NAME_BYTES
    ):
        raise ControlError(
            "Cannot open that: give a short name with no slash or leading dot. "
            "For a dataset in another folder, run `recorder open PATH`."
        )
    return dataset.parent / name


def question_about(path: Path) -> dict[str, str | None] | None:
    """What to ask before a dataset is made there, or None if there is one already."""
    paths = DatasetPaths(path)
    if os.path.isdir(paths.private) or os.path.lexists(paths.store):
        return None
    text = f'There is no dataset named "{path.name}".'
    try:
        check_new_dataset(str(path))
    except DatasetError as error:
        text = f"{error.what} Mount or connect its disk, unless you mean to begin anew."
    names = {name.casefold(): name for name in neighbours(path)}
    near = difflib.get_close_matches(path.name.casefold(), names, 1)
    return {"text": text, "near": names[near[0]] if near else None}
