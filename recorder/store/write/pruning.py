"""Delete episodes for good. The store is rebuilt without them, and shares its frames by hard link.

A note names what is to go. The commit point is the rename that takes the old store away: a prune that
stops before it has deleted nothing, and one that stops after it is finished by the next writer.
"""

import contextlib
import os
from collections.abc import Callable, Collection, Sequence

import msgspec
import numpy as np

from recorder.schema.errors import REPAIR, DatasetError
from recorder.store.format.anchor import Anchor
from recorder.store.format.chunks import RowTail, read_rows
from recorder.store.format.fs import FileSystem, SyncBatch
from recorder.store.format.header import ENDS, GROUPS, IDS, Header, StoredArray, ascii_json, read_header
from recorder.store.format.index import read_ends, read_ids
from recorder.store.format.locks import FileLock
from recorder.store.format.paths import DatasetPaths, check_id
from recorder.store.format.records import labels_locked, read_struct, recorded_ids, write_struct
from recorder.store.write import trash
from recorder.store.write.creation import create_store
from recorder.store.write.recovery import recover

# Both lie beside the store, since a rename within one folder is the surest to survive a power cut whole.
_NEW, _OLD = ".pruned.zarr", ".unpruned.zarr"


class _Note(msgspec.Struct, frozen=True):
    episodes: list[str]
    trashed: list[str]


def episode_spans(paths: DatasetPaths) -> dict[str, range]:
    """By id, in the dataset's order, the steps of each episode that has any."""
    ends = read_ends(paths).tolist()
    return dict(zip(read_ids(paths, 0, len(ends)), map(range, [0, *ends], ends), strict=True))


def prune_dataset(
    path: str | os.PathLike[str],
    episodes: Collection[str],
    trashed: Collection[str] = (),
    *,
    fs: FileSystem | None = None,
    progress: Callable[[int], None] = lambda _: None,
) -> None:
    """Delete these episodes from the dataset, and those from its trash. `progress` counts kept steps."""
    paths = DatasetPaths(path)
    fs = (fs or FileSystem()).keep_owner_of(paths)
    note = _Note(list(map(check_id, episodes)), list(map(check_id, trashed)))
    if not os.path.exists(paths.pruning):
        read_header(paths)  # before anything is created
    try:
        fs.ensure_dir(paths.private)
        lock = FileLock(fs, paths.lock, what=f"the dataset {paths.root}", wait_s=0.05)
        try:
            finish_pruning(fs, paths)
            recover(fs, paths)
            try:
                _commit(fs, paths, note, Anchor(paths, lock.fd), progress)
            finally:
                finish_pruning(fs, paths)
        finally:
            lock.release()
    except OSError as error:
        fix = "Check the disk's space and permissions, and run it again."
        raise DatasetError(f"Cannot prune {paths.root}: {error.strerror}.", fix=fix) from error


def _commit(
    fs: FileSystem, paths: DatasetPaths, note: _Note, anchor: Anchor, progress: Callable[[int], None]
) -> None:
    spans, header, going = episode_spans(paths), read_header(paths), set(note.episodes)
    gone = (going - recorded_ids(paths) - set(spans)) | (set(note.trashed) - set(paths.children(paths.trash)))
    if gone:
        raise DatasetError(f"Nothing was deleted: episode {min(gone)} has moved meanwhile. Run it again.")
    kept = {episode_id: span for episode_id, span in spans.items() if episode_id not in going}
    if rebuilds := len(kept) < len(spans):
        _require_nothing_else(paths, header)
        generation = max(header.generation, trash.latest_generation(paths)) + 1
        header = msgspec.structs.replace(header, generation=generation)
        try:
            _rebuild(fs, paths, header, kept, progress)
        except (DatasetError, FileNotFoundError) as error:
            anchor.prove()
            what = f"Nothing was deleted: an episode that would stay is damaged ({error})."
            raise DatasetError(what, fix=REPAIR) from error
    anchor.prove()  # what was rebuilt belongs in this dataset alone
    write_struct(fs, paths.pruning, note, via=paths.scratch)
    if rebuilds:
        fs.rename(paths.store, paths.with_store(_OLD).store)
        fs.sync_dir(paths.root)


def _require_nothing_else(paths: DatasetPaths, header: Header) -> None:
    """What another program has put into the store would be deleted with it."""
    ours = {*GROUPS, *(array.name for array in (*header.step_arrays, ENDS, IDS))}
    for group in ("", *(f"{group}/" for group in GROUPS)):
        for name in paths.children(f"{paths.store}/{group}"):
            if not name.startswith(".") and group + name not in ours:
                raise DatasetError(
                    f"Nothing was deleted: {paths.store}/{group}{name} is not ours, and would be lost. "
                    "Move it out of the store first."
                )


def _rebuild(
    fs: FileSystem,
    paths: DatasetPaths,
    header: Header,
    kept: dict[str, range],
    progress: Callable[[int], None],
) -> None:
    new, ends = paths.with_store(_NEW), np.cumsum([len(span) for span in kept.values()], dtype=np.int64)
    create_store(fs, new, header)
    if not kept:
        return
    arrays, start = header.step_arrays, 0
    with contextlib.closing(SyncBatch(fs)) as batch:

        def put_rows(array: StoredArray, blocks: Sequence[range] | bytes) -> None:
            tail = RowTail(new, array, 0)
            rows = [blocks] if isinstance(blocks, bytes) else (_rows(paths, array, span) for span in blocks)
            for block in rows:
                tail.add(block)
                for index, chunk in tail.take_chunks(full_only=True):
                    batch.add(array.chunk_path(new, index), chunk)
            for index, chunk in tail.take_chunks():
                batch.add(array.chunk_path(new, index), chunk)

        for array in arrays:
            fs.ensure_dir(array.folder(new))
            batch.add(f"{array.folder(new)}/.zattrs", ascii_json(array.spec.attrs))
            batch.add(array.zarray_path(new), array.zarray_bytes(int(ends[-1])))
            if not array.is_frames:
                put_rows(array, list(kept.values()))
        for array, values in ((ENDS, ends), (IDS, np.array(list(kept), IDS.dtype))):
            batch.add(array.zarray_path(new), array.zarray_bytes(len(kept)))
            put_rows(array, values.tobytes())
        batch.sync()
    for span in kept.values():
        for array in (array for array in arrays if array.is_frames):
            steps = range(start, start + len(span))
            names = zip(array.chunk_names(span), array.chunk_names(steps), strict=True)
            fs.link_all(array.folder(paths), array.folder(new), names)
        start += len(span)
        progress(len(span))
    for array in (*arrays, ENDS, IDS):
        fs.sync_dir(array.folder(new))


def _rows(paths: DatasetPaths, array: StoredArray, span: range) -> bytes:
    return read_rows(paths, array, span.start, span.stop).tobytes()


def finish_pruning(fs: FileSystem, paths: DatasetPaths) -> str:
    """Complete a prune that reached its commit point, or take back one that did not. Says which, or "".

    It needs the writer's lock, and can be killed and run again.
    """
    new, old = (paths.with_store(name).store for name in (_NEW, _OLD))
    if not any(map(os.path.exists, (paths.pruning, new))):
        return ""
    for folder in (paths.private, paths.root):  # a killed prune may have changed these and no more
        fs.sync_dir(folder)
    note = read_struct(paths.pruning, _Note)
    if note and not os.path.lexists(paths.store):
        fs.rename(new, paths.store)
        fs.sync_dir(paths.root)
    if note is None or not episode_spans(paths).keys().isdisjoint(note.episodes):
        fs.remove(paths.pruning)
        fs.remove(new)
        return "Took back an unfinished prune, which had deleted nothing."
    for episode_id in note.episodes:
        with labels_locked(fs, paths):
            trash.remove_side_files(fs, paths, episode_id)
    for episode_id in note.trashed:
        fs.remove(paths.trashed(episode_id))
    fs.remove(old)
    fs.remove(paths.pruning)
    return "Finished an earlier prune."
