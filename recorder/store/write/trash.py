"""The contents of `trash/<id>/`. Files go in and out by hard link, so no moment has them in neither place."""

import itertools
import os
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from recorder.schema.episodes import Episode
from recorder.schema.errors import DatasetError
from recorder.store.episodes import episode_or_damage
from recorder.store.format.checksums import folded, row_checksums
from recorder.store.format.chunks import read_rows
from recorder.store.format.documents import read_struct, write_struct
from recorder.store.format.fs import FileSystem, SyncBatch
from recorder.store.format.header import Header, StoredArray
from recorder.store.format.intent import Intent
from recorder.store.format.layout import Layout, differences
from recorder.store.format.paths import DatasetPaths, is_clutter, side_files, video_file
from recorder.store.format.records import read_record
from recorder.store.labels.editing import note_move
from recorder.store.labels.files import labels_locked
from recorder.store.write.commit import StepAppender
from recorder.store.write.video_files import spare_bytes

_MANIFEST = "take.json"


class Trashed(msgspec.Struct, frozen=True):
    """`trash/<id>/take.json`."""

    id: str
    steps: int
    header: Header  # as the discard left it, so its generation orders the trash


def _contents(paths: DatasetPaths) -> tuple[list[Trashed], list[str]]:
    """The episodes, newest first, and what is wrong with each whose manifest cannot be read."""
    found, faults = [], []
    for name in sorted(paths.children(paths.trash)):
        try:
            is_folder = os.path.isdir(f"{paths.trash}/{name}")
            if (
                is_folder
                and (trashed := read_struct(f"{paths.trash}/{name}/{_MANIFEST}", Trashed))
                and trashed.id == name
            ):
                found.append(trashed)
        except DatasetError:
            faults.append(f"{paths.trash}/{name} has a damaged {_MANIFEST}")
    return sorted(found, key=lambda trashed: -trashed.header.generation), faults


def newest_in_trash(paths: DatasetPaths) -> str | None:
    """Its id, with no look at whether it is whole."""
    return next((trashed.id for trashed in _contents(paths)[0]), None)


def discarded_episodes(paths: DatasetPaths) -> list[Episode]:
    """Those that are in the trash and not in the dataset."""
    ids = [trashed.id for trashed in _contents(paths)[0] if not os.path.exists(paths.record(trashed.id))]
    return [episode_or_damage(paths.in_trash(each), each) for each in ids]


def latest_generation(paths: DatasetPaths) -> int:
    return max((trashed.header.generation for trashed in _contents(paths)[0]), default=0)


def newest(paths: DatasetPaths, only: str | None = None) -> tuple[Trashed | None, list[str]]:
    """The most recently discarded episode that is whole, and why any that were passed over are not."""
    found, faults = _contents(paths)
    for trashed in (each for each in found if only in (None, each.id)):
        # A backup that deletes nothing still has the trash folder of an episode that was brought back.
        if os.path.exists(paths.record(trashed.id)):
            faults.append(f"{paths.trashed(trashed.id)} is a copy of an episode that the dataset already has")
        elif fault := _fault(paths.trashed(trashed.id), trashed):
            faults.append(f"{paths.trashed(trashed.id)} is damaged ({fault})")
        else:
            return trashed, faults
    return None, faults


def _fault(folder: str, trashed: Trashed) -> str | None:
    """Frames are only counted, since reading a long episode's would keep the operator waiting."""
    try:
        record = read_record(DatasetPaths(folder), trashed.id)
        if record.steps != trashed.steps:
            return f"its record has {record.steps} steps, not {trashed.steps}"
        if not trashed.steps:
            return None
        table = _rows(folder, trashed, trashed.header.checksums)
        for at, array in enumerate(trashed.header.layout):
            if array.is_video:
                video = f"{folder}/{video_file(trashed.id, array.spec.key)}"
                whole = spare_bytes(DatasetPaths(folder), video, trashed.steps) == 0
            elif array.is_frames:
                whole = set(map(str, range(trashed.steps))) <= set(os.listdir(f"{folder}/steps/{array.name}"))
            else:
                whole = row_checksums(_rows(folder, trashed, array)) == table[:, at].tolist()
            if not whole or not folded([array], table[:, [at]]).items() <= record.checksums.items():
                return f"{array.name} is not whole"
    except OSError as error:
        return f"{error.filename}: {error.strerror}"
    except DatasetError as error:
        return error.what.rstrip(".")
    return None


def _rows(folder: str, trashed: Trashed, array: StoredArray) -> NDArray[Any]:
    if os.path.getsize(path := f"{folder}/steps/{array.name}") != trashed.steps * array.step_bytes:
        raise DatasetError(f"{path} does not hold {trashed.steps} steps")
    return np.fromfile(path, array.dtype).reshape(trashed.steps, *array.spec.shape)


def check_fits(paths: DatasetPaths, header: Header, trashed: Trashed) -> None:
    """An emptied dataset takes any layout, so it may have changed since the discard."""
    folder = paths.trashed(trashed.id)
    if trashed.steps and any(differences(Layout.of(trashed.header), Layout.of(header), exact=True)):
        raise DatasetError(
            f"Episode {trashed.id} was recorded with other arrays or another rate than the dataset has now. "
            f"To reach earlier episodes, move {folder} elsewhere."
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
                chunks = array.chunk_names(range(start, start + intent.steps))
                names = zip(chunks, map(str, range(intent.steps)), strict=True)
                fs.link_all(array.folder(paths), target, names)
            else:
                batch.add(target, read_rows(paths, array, start, start + intent.steps).tobytes())
        batch.sync()
    finally:
        batch.close()
    for path in sorted(touched):
        fs.sync_dir(path)


def restore_steps(paths: DatasetPaths, header: Header, trashed: Trashed, appender: StepAppender) -> None:
    folder, was = paths.trashed(trashed.id), [array.name for array in trashed.header.layout]
    rows = {
        array.name: _rows(folder, trashed, array).tobytes() for array in header.layout if not array.is_frames
    }
    table = _rows(folder, trashed, trashed.header.checksums)[
        :, [was.index(array.name) for array in header.layout]
    ]
    rows[header.checksums.name] = table.tobytes()
    steps = range(trashed.steps)
    appender.adopt(len(steps), rows, lambda array: (f"{folder}/steps/{array.name}", map(str, steps)))
    appender.commit()


def store_side_files(fs: FileSystem, paths: DatasetPaths, header: Header, intent: Intent) -> None:
    folder = paths.trashed(intent.episode_id)
    with labels_locked(fs, paths):
        note_move(fs, paths, intent.episode_id, discarded=True)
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
        for child in sorted(itertools.filterfalse(is_clutter, os.listdir(f"{root}/{name}"))):
            yield from _files(root, f"{name}/{child}")
    elif os.path.exists(f"{root}/{name}"):
        yield name
