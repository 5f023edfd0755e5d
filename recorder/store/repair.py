"""Recovery with no recorder running."""

import os

from . import foreign
from .errors import DatasetError
from .fs import FileSystem
from .intent import Intent
from .locks import FileLock
from .paths import DatasetPaths
from .records import read_struct
from .recovery import recover
from .schema import FORMAT, read_header, read_json


def repair_dataset(path: str | os.PathLike[str], *, cut: bool = False) -> str:
    """Returns what was done, in words. Another program's store is changed only with `cut`."""
    fs, paths = FileSystem(), DatasetPaths(path)
    attrs = read_json(paths.attrs) if os.path.exists(paths.attrs) else {}
    try:
        # With `.writer` beside it, a store that has lost its attributes is ours, and damaged.
        is_ours = attrs.get("format") == FORMAT or (
            os.path.isdir(paths.private) and os.path.isdir(f"{paths.store}/checksums")
        )
        if os.path.isdir(paths.store) and not is_ours:
            return _repair_foreign(fs, paths.store, cut)
        return _repair_ours(fs, paths)
    except OSError as error:
        raise DatasetError(
            f"Cannot repair {paths.given}: {error.strerror}. Check the disk's space and permissions."
        ) from error


def _repair_ours(fs: FileSystem, paths: DatasetPaths) -> str:
    read_header(paths)  # before anything is created
    fs.ensure_dir(paths.private)
    lock = FileLock(fs, paths.lock, what=f"the dataset {paths.root}", wait_s=0.05)
    try:
        intent = read_struct(paths.intent, Intent)
        record = recover(fs, paths)
    finally:
        lock.release()
    if record:
        return f"Recovered episode {record.id} as {record.status}. Steps kept: {record.steps}."
    if intent and intent.action != "record":
        place = "trash" if os.path.isdir(paths.trashed(intent.episode_id)) else "dataset"
        return f"Settled an unfinished {intent.action}: episode {intent.episode_id} is in the {place}."
    return f"{paths.root} has nothing to recover. `recorder verify` checks its contents."


def _repair_foreign(fs: FileSystem, store: str, cut: bool) -> str:
    overrun = foreign.find_overrun(store)
    if not overrun.lengths:
        return f"{store} has nothing to cut: every array ends with its last episode."
    lengths = ", ".join(f"{name} has {length}" for name, length in overrun.lengths.items())
    if not cut:
        raise DatasetError(
            f"{store} was not written by robot-recorder, so nothing was changed. Its episodes end at step "
            f"{overrun.n_steps}, but {lengths}. Stop any program that writes it, then add --cut to shorten "
            "those arrays. What is cut is kept in a folder beside the store."
        )
    kept = foreign.cut(fs, overrun)
    return f"Cut {', '.join(overrun.lengths)} at step {overrun.n_steps}. The rest is in {kept}"
