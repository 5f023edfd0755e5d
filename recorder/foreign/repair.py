"""A ReplayBuffer that another program wrote, and was killed while saving."""

import json
import os
import tempfile
from dataclasses import dataclass

from recorder.foreign.contents import Contents
from recorder.foreign.zarr_array import ZarrArray
from recorder.schema.errors import DatasetError
from recorder.store.format.fs import FileSystem
from recorder.store.format.header import read_json
from recorder.store.read.files import Files


@dataclass(frozen=True)
class Overrun:
    store: str
    n_steps: int
    lengths: dict[str, int]  # of the arrays that run past `n_steps`


def find_overrun(store: str) -> Overrun:
    """Raises DatasetError unless this is a ReplayBuffer with, at worst, arrays that are too long."""
    if not all(
        os.path.isfile(f"{store}/{n}") for n in (".zgroup", "data/.zgroup", "meta/episode_ends/.zarray")
    ):
        raise DatasetError(
            f"{store} is not a ReplayBuffer in zarr format 2, with data/ and meta/episode_ends. "
            "Nothing was changed."
        )
    contents = Contents(Files(store), "", None, {})
    if contents.ends_fault:
        raise DatasetError(
            f"{store}: {contents.ends_fault} It cannot say where to cut, so nothing was changed."
        )
    n_steps, lengths = contents.n_steps, {}
    for array in (array for array in contents.data.values() if isinstance(array, ZarrArray)):
        if array.stored_shape[:1] < (n_steps,):
            raise DatasetError(
                f"{store}: {array.name} has {sum(array.stored_shape[:1])} steps, and episode_ends needs "
                f"{n_steps}. Cutting cannot mend that: restore it from a backup."
            )
        lengths[array.name] = array.stored_shape[0]
    return Overrun(store, n_steps, {name: n for name, n in sorted(lengths.items()) if n > n_steps})


def cut_arrays(fs: FileSystem, overrun: Overrun) -> str:
    """Shorten the arrays, having copied what goes into a new folder, which is returned. Decodes nothing."""
    store = overrun.store
    if os.path.exists(f"{store}/.zmetadata"):
        raise DatasetError(f"{store}/.zmetadata would keep the old lengths. Remove it, then try again.")
    kept = tempfile.mkdtemp(prefix=f"{os.path.basename(store)}.cut-", dir=os.path.dirname(store))
    fs.sync_dir(os.path.dirname(kept))
    doomed = []
    for name in overrun.lengths:
        steps = read_json(f"{store}/{name}/.zarray")["chunks"][0]
        for folder, _, files in os.walk(f"{store}/{name}"):
            for path in (f"{folder}/{file}" for file in files):
                index = os.path.relpath(path, f"{store}/{name}").replace("/", ".").split(".")[0]
                if not index.isdecimal() or (int(index) + 1) * steps > overrun.n_steps:
                    _keep(fs, path, f"{kept}/{os.path.relpath(path, store)}")
                if index.isdecimal() and int(index) * steps >= overrun.n_steps:
                    doomed.append(path)
    for name in overrun.lengths:
        zarray = read_json(path := f"{store}/{name}/.zarray")
        zarray["shape"][0] = overrun.n_steps
        fs.publish(path, json.dumps(zarray, indent=4).encode(), via=f"{path}.new")
    for path in doomed:
        fs.unlink(path)
    return kept


def _keep(fs: FileSystem, source: str, target: str) -> None:
    # A copy, as the other program may rewrite a chunk in place.
    fs.ensure_dir(os.path.dirname(target))
    with open(source, "rb") as file:
        fs.write_file(target, file.read())
    fs.sync_dir(os.path.dirname(target))


def repair_store(store: str, *, cut: bool = False, fs: FileSystem | None = None) -> str:
    """Returns what was done, in words. The store is changed only with `cut`."""
    try:
        return _repair(fs or FileSystem(), store, cut)
    except OSError as error:
        fix = "Check the disk's space and permissions."
        raise DatasetError(f"Cannot repair {store}: {error.strerror}.", fix=fix) from error


def _repair(fs: FileSystem, store: str, cut: bool) -> str:
    overrun = find_overrun(store)
    if not overrun.lengths:
        return f"{store} has nothing to cut: every array ends with its last episode."
    lengths = ", ".join(f"{name} has {length}" for name, length in overrun.lengths.items())
    if not cut:
        raise DatasetError(
            f"{store} was not written by robot-recorder, so nothing was changed. Its episodes end at step "
            f"{overrun.n_steps}, but {lengths}. Stop any program that writes it, then add --cut to shorten "
            "those arrays. What is cut is kept in a folder beside the store."
        )
    kept = cut_arrays(fs, overrun)
    return f"Cut {', '.join(overrun.lengths)} at step {overrun.n_steps}. The rest is in {kept}"
