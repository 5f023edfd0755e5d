"""Bring a dataset back to its commit point. Needs the writer's lock; can be killed and run again."""

import os
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from recorder.schema.episodes import EpisodeRecord
from recorder.schema.errors import REPAIR, DatasetError
from recorder.store.episodes import episode_or_damage
from recorder.store.format.checksums import folded
from recorder.store.format.chunks import RowTail, read_rows
from recorder.store.format.documents import read_struct
from recorder.store.format.fs import FileSystem
from recorder.store.format.header import (
    ENDS,
    IDS,
    MAX_PENDING_STEPS,
    Header,
    StoredArray,
    header_json,
    read_header,
    read_length,
)
from recorder.store.format.index import episode_spans, read_ends, read_ids
from recorder.store.format.intent import Intent
from recorder.store.format.paths import DatasetPaths
from recorder.store.format.rawlog import seal_cut_log
from recorder.store.labels.editing import note_move, seal_record
from recorder.store.labels.files import labels_locked
from recorder.store.write import trash
from recorder.store.write.reserve import free_reserve
from recorder.store.write.video_files import trim_videos


def recover(
    fs: FileSystem, paths: DatasetPaths, final: EpisodeRecord | None = None, outcome: str | None = None
) -> EpisodeRecord | None:
    """Settle the change left open, if any.

    Returns the record of an episode that it closed: `final` with its `outcome`, or else an interrupted one.
    """
    header, intent = read_header(paths), read_struct(paths.intent, Intent)
    ends = read_ends(paths)
    n_episodes, n_steps = len(ends), int(ends[-1]) if len(ends) else 0
    slack = 0 if intent is None else MAX_PENDING_STEPS if intent.action == "record" else intent.steps
    lengths = [*((array, n_steps) for array in header.step_arrays), (IDS, n_episodes)]
    for array, length in lengths:
        _check_length(paths, array, length, slack=slack)
    _check_last_episode(paths, ends, intent)
    if intent:
        free_reserve(fs, paths)
    for name in os.listdir(paths.staging) if os.path.isdir(paths.staging) else ():
        fs.remove(f"{paths.staging}/{name}")  # the folder stays: a full disk might not give another
    # Git, and some archives, drop empty folders.
    for folder in (paths.staging, paths.episodes, paths.labels, paths.raw):
        fs.ensure_dir(folder)
    # A killed writer may have changed these and no more, and what follows relies on them.
    for folder in (paths.root, paths.private, paths.store, ENDS.folder(paths)):
        fs.sync_dir(folder)
    if intent is None:
        return None

    is_last = n_episodes > 0 and read_ids(paths, n_episodes - 1, n_episodes) == [intent.episode_id]
    # episode_ends decides whether a discard or an undo happened. One of no steps always does.
    moved = intent.action in ("discard", "undo") and (
        not intent.steps or is_last == (intent.action == "undo")
    )
    if moved and header.generation < intent.generation:
        header = msgspec.structs.replace(header, generation=intent.generation)
        fs.publish(paths.attrs, header_json(header), via=paths.scratch)
    start = n_steps if not is_last else int(ends[-2]) if n_episodes > 1 else 0
    if moved and intent.action == "undo":
        slack = 0  # every chunk that it wrote is committed, so there are none to look for past the end
    # Frames first, as on a full disk that makes the room for the rest.
    if intent.action == "record":
        trim_videos(fs, paths, header, intent.episode_id, n_steps - start)
    for array, length in sorted(lengths, key=lambda item: not item[0].is_frames):
        _trim(fs, paths, array, length, slack)

    if intent.action != "record":
        _settle_move(fs, paths, header, intent, moved)
        fs.unlink(paths.intent)  # no sync: settling twice does no harm
        return None
    record = read_struct(paths.record(intent.episode_id), EpisodeRecord)
    if record is not None and (record.status == "recording" or final):
        record = msgspec.structs.replace(
            final or _interrupted(record),
            steps=n_steps - start,
            checksums=folded(header.layout, read_rows(paths, header.checksums, start, n_steps)),
        )
        seal_cut_log(fs, paths.log(record.id))
        seal_record(fs, paths, record, outcome)
    else:
        record = None
        fs.sync_dir(paths.episodes)
    fs.rename(paths.intent, paths.latest)
    return record


def _settle_move(fs: FileSystem, paths: DatasetPaths, header: Header, intent: Intent, moved: bool) -> None:
    if intent.action == "pull":
        for episode_id in sorted({*intent.arriving} - episode_spans(paths).keys()):
            trash.remove_side_files(fs, paths, episode_id)
    elif intent.action == "discard" and moved:
        trash.store_side_files(fs, paths, header, intent)
    elif intent.action == "undo" and not moved:
        trash.remove_side_files(fs, paths, intent.episode_id)
    else:
        if intent.action == "undo" and not intent.steps:
            trash.restore_side_files(fs, paths, intent.episode_id)
        if intent.action == "undo":
            with labels_locked(fs, paths):
                note_move(fs, paths, intent.episode_id, discarded=False)
        fs.remove(paths.trashed(intent.episode_id))


def _interrupted(record: EpisodeRecord) -> EpisodeRecord:
    return msgspec.structs.replace(
        record, status="interrupted", reason="the recorder stopped without finishing the episode"
    )


def _check_length(paths: DatasetPaths, array: StoredArray, length: int, *, slack: int) -> None:
    """A length that no killed writer explains means other damage, and cutting could destroy episodes."""
    found = read_length(paths, array) if length or os.path.exists(array.zarray_path(paths)) else 0
    if not length <= found <= length + slack:
        raise DatasetError(
            f"{array.folder(paths)} has length {found}, where episode_ends says {length}. The dataset is "
            f"damaged, or was copied while it changed.",
            fix=REPAIR,
        )


def _check_last_episode(paths: DatasetPaths, ends: NDArray[Any], intent: Intent | None) -> None:
    """A copy can join files from different moments. Recovering it as a crash would cut saved episodes."""
    ids = read_ids(paths, 0, len(ends)) if intent else read_ids(paths, max(len(ends) - 1, 0), len(ends))
    open_id = intent.episode_id if intent else None
    fault = f"its note of a change to {open_id} is out of date" if open_id in ids[:-1] else None
    lengths = {ids[-1]: int(np.diff(ends[-2:], prepend=0)[-1])} if ids else {}
    if intent and intent.action == "record":
        lengths.setdefault(intent.episode_id, 0)
    for episode_id, steps in lengths.items():
        record = episode_or_damage(paths, episode_id)
        if record.status == "recording":
            fault = fault or (
                None if episode_id == open_id else f"the record of {episode_id} was never finished"
            )
        elif record.checksums and record.steps != steps:
            fault = f"the record of {episode_id} has {record.steps} steps, and episode_ends gives {steps}"
    if fault:
        raise DatasetError(f"{paths.root} is damaged, or was copied while it changed: {fault}.", fix=REPAIR)


def _trim(fs: FileSystem, paths: DatasetPaths, array: StoredArray, length: int, slack: int) -> None:
    folder = array.folder(paths)
    if length == 0 and array is not IDS:
        fs.remove(folder)  # the upstream reader fails on arrays with no episodes
        return
    # A power cut can leave holes, so a missing chunk does not end the search.
    beyond = range(-(-length // array.chunk_steps), (length + slack) // array.chunk_steps + 1)
    fs.unlink_all(folder, array.chunk_names(beyond))
    if read_length(paths, array) != length:
        fs.publish(array.zarray_path(paths), array.zarray_bytes(length), via=paths.scratch)
    if not array.is_frames:
        for index, data in RowTail(paths, array, length).take_chunks():
            fs.publish(array.chunk_path(paths, index), data, via=paths.scratch)
    fs.sync_dir(folder)
