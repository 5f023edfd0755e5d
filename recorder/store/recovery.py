"""Bring a dataset back to its commit point. Needs the writer's lock; can be killed and run again."""

import os
from typing import Literal

import msgspec

from .chunks import RowTail, read_rows
from .commit import EpisodeChecksums
from .errors import DatasetError
from .fs import FileSystem
from .index import read_ends, read_ids
from .paths import DatasetPaths
from .rawlog import seal_cut_log
from .records import EpisodeRecord, read_struct, write_struct
from .schema import ENDS, IDS, MAX_PENDING_STEPS, Header, StoredArray, read_length

_BLOCK_STEPS = 1 << 16


class Intent(msgspec.Struct, frozen=True):
    """Durable before the change that it names begins, and removed after it. Recovery starts here."""

    action: Literal["record"]
    episode_id: str


def recover(
    fs: FileSystem, paths: DatasetPaths, header: Header, final: EpisodeRecord | None = None
) -> EpisodeRecord | None:
    """Close the episode left open, if any, and return its record: `final` if given, else `interrupted`."""
    intent = read_struct(paths.intent, Intent)
    ends = [0, *read_ends(paths).tolist()]
    n_episodes, n_steps = len(ends) - 1, ends[-1]
    lengths = [*((array, n_steps) for array in header.step_arrays), (IDS, n_episodes)]
    for array, length in lengths:
        _check_length(paths, array, length, slack=MAX_PENDING_STEPS if intent else 0)
    fs.remove_tree(paths.staging)
    fs.ensure_dir(paths.staging)
    if intent is None:
        return None

    fs.sync_dir(ENDS.folder(paths))  # a killed writer may have renamed it and no more
    # Frames first, as on a full disk that makes the room for the rest.
    for array, length in sorted(lengths, key=lambda item: not item[0].is_frames):
        _trim(fs, paths, array, length)

    record = read_struct(paths.record(intent.episode_id), EpisodeRecord)
    if record is not None and (record.status == "recording" or final):
        has_entry = n_episodes > 0 and read_ids(paths, n_episodes - 1, n_episodes) == [record.id]
        start = ends[-2] if has_entry else n_steps
        record = msgspec.structs.replace(
            final or _interrupted(record),
            steps=n_steps - start,
            checksums=episode_checksums(paths, header, start, n_steps),
        )
        seal_cut_log(fs, paths.log(record.id))
        write_struct(fs, paths.record(record.id), record, via=paths.scratch)
    else:
        record = None
        fs.sync_dir(paths.episodes)
    fs.unlink(paths.intent)
    return record


def _interrupted(record: EpisodeRecord) -> EpisodeRecord:
    return msgspec.structs.replace(
        record, status="interrupted", reason="the recorder stopped without finishing the episode"
    )


def episode_checksums(paths: DatasetPaths, header: Header, start: int, stop: int) -> dict[str, int]:
    checksums = EpisodeChecksums(header)
    for at in range(start, stop, _BLOCK_STEPS):
        checksums.update(read_rows(paths, header.checksums, at, min(at + _BLOCK_STEPS, stop)).tobytes())
    return checksums.values


def _check_length(paths: DatasetPaths, array: StoredArray, length: int, *, slack: int) -> None:
    """A length that no killed writer explains means other damage, and cutting could destroy episodes."""
    found = read_length(paths, array) if length or os.path.exists(array.zarray_path(paths)) else 0
    if not length <= found <= length + slack:
        raise DatasetError(
            f"{array.folder(paths)} has length {found}, where episode_ends says {length}. The dataset is "
            "damaged or another program changed it: run `recorder verify`, and record into a new folder."
        )


def _trim(fs: FileSystem, paths: DatasetPaths, array: StoredArray, length: int) -> None:
    folder = array.folder(paths)
    if length == 0 and array is not IDS:
        fs.remove_tree(folder)  # the upstream reader fails on arrays with no episodes
        fs.sync_dir(os.path.dirname(folder))
        return
    # A power cut can leave holes, so a missing chunk does not end the search.
    for index in range(
        -(-length // array.chunk_steps), (length + MAX_PENDING_STEPS) // array.chunk_steps + 1
    ):
        if os.path.exists(chunk := array.chunk_path(paths, index)):
            fs.unlink(chunk)
    if read_length(paths, array) != length:
        fs.publish(array.zarray_path(paths), array.zarray_bytes(length), via=paths.scratch)
    if not array.is_frames:
        for index, data in RowTail(paths, array, length).take_chunks():
            fs.publish(array.chunk_path(paths, index), data, via=paths.scratch)
    fs.sync_dir(folder)
