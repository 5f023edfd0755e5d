"""The contents of `trash/<id>/`. Files go in and out by hard link, so no moment has them in neither place."""

import os
from collections.abc import Iterator

import msgspec
import numpy as np

from .chunks import read_rows
from .commit import StepAppender
from .errors import DatasetError
from .fs import FileSystem, SyncBatch
from .intent import Intent
from .layout import Layout, differences
from .paths import DatasetPaths, side_files
from .records import labels_locked, read_struct, write_struct
from .schema import Header

_MANIFEST = "take.json"


class Trashed(msgspec.Struct, frozen=True):
    """`trash/<id>/take.json`."""

    id: str
    steps: int
    header: Header  # as the discard left it, so its generation orders the trash


def newest(paths: DatasetPaths) -> Trashed | None:
    names = os.listdir(paths.trash) if os.path.isdir(paths.trash) else []
    folders = [name for name in names if os.path.isdir(f"{paths.trash}/{name}")]
    found = ((name, read_struct(f"{paths.trash}/{name}/{_MANIFEST}", Trashed)) for name in folders)
    takes = [take for name, take in found if take and take.id == name]
    return max(takes, key=lambda take: take.header.generation, default=None)


def check_fits(paths: DatasetPaths, header: Header, take: Trashed) -> None:
    """An emptied dataset takes any layout, so it may have changed since the discard."""
    folder = paths.trashed(take.id)
    if os.path.exists(paths.record(take.id)):
        raise DatasetError(f"{paths.root} already has an episode {take.id}. Move {folder} elsewhere.")
    now = Layout(header.rate_hz, tuple(array.spec for array in header.layout))
    if take.steps and any(differences(take.header, now)):
        raise DatasetError(
            f"Episode {take.id} was recorded with other arrays or another rate than the dataset has now. "
            f"To reach earlier takes, move {folder} elsewhere."
        )


def store_steps(fs: FileSystem, paths: DatasetPaths, header: Header, intent: Intent, start: int) -> None:
    folder, batch = f"{paths.trashed(intent.episode_id)}/steps", SyncBatch(fs)
    fs.ensure_dir(folder)
    touched = {paths.root, paths.trash, folder}
    try:
        for array in header.step_arrays:
            target = f"{folder}/{array.name}"
            touched.add(parent := target if array.is_frames else os.path.dirname(target))
            fs.ensure_dir(parent)
            if array.is_frames:
                for n in range(intent.steps):
                    fs.link_or_copy(array.chunk_path(paths, start + n), f"{target}/{n}")
            else:
                batch.add(target, read_rows(paths, array, start, start + intent.steps).tobytes())
        batch.sync()
    finally:
        batch.close()
    for path in sorted(touched):
        fs.sync_dir(path)


def restore_steps(paths: DatasetPaths, header: Header, take: Trashed, appender: StepAppender) -> None:
    folder, rows = f"{paths.trashed(take.id)}/steps", {}
    for array in header.step_arrays:
        if not array.is_frames:
            with open(path := f"{folder}/{array.name}", "rb") as file:
                rows[array.name] = file.read()
            if len(rows[array.name]) != take.steps * array.step_bytes:
                raise DatasetError(f"{path} is damaged: it does not hold {take.steps} steps.")
    was, table = [array.name for array in take.header.layout], header.checksums.name
    crcs = np.frombuffer(rows[table], np.uint32).reshape(take.steps, -1)
    rows[table] = crcs[:, [was.index(array.name) for array in header.layout]].tobytes()
    appender.adopt(take.steps, rows, folder)
    appender.commit()


def store_side_files(fs: FileSystem, paths: DatasetPaths, header: Header, intent: Intent) -> None:
    folder = paths.trashed(intent.episode_id)
    with labels_locked(fs, paths):
        _link_side_files(fs, paths.root, folder, intent.episode_id)
        manifest = Trashed(intent.episode_id, intent.steps, header)
        write_struct(fs, f"{folder}/{_MANIFEST}", manifest, via=paths.scratch)
        for parent in (paths.trash, paths.root):  # a killed run may have made them and no more
            fs.sync_dir(parent)
        remove_side_files(fs, paths, intent.episode_id)


def restore_side_files(fs: FileSystem, paths: DatasetPaths, episode_id: str) -> None:
    _link_side_files(fs, paths.trashed(episode_id), paths.root, episode_id)


def remove_side_files(fs: FileSystem, paths: DatasetPaths, episode_id: str) -> None:
    for name in side_files(episode_id):
        fs.remove(f"{paths.root}/{name}")


def _link_side_files(fs: FileSystem, source: str, target: str, episode_id: str) -> None:
    fs.ensure_dir(target)
    touched = {target}
    for name in side_files(episode_id):
        for file in _files(source, name):
            fs.ensure_dir(os.path.dirname(f"{target}/{file}"))
            fs.link_or_copy(f"{source}/{file}", f"{target}/{file}")
            while file := os.path.dirname(file):
                touched.add(f"{target}/{file}")
    for folder in sorted(touched):
        fs.sync_dir(folder)


def _files(root: str, name: str) -> Iterator[str]:
    if os.path.isdir(f"{root}/{name}"):
        for child in sorted(os.listdir(f"{root}/{name}")):
            yield from _files(root, f"{name}/{child}")
    elif os.path.exists(f"{root}/{name}"):
        yield name
