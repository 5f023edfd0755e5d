"""Delete episodes for good. The store is rebuilt without them. Their labels' histories stay.

A note names what is to go. The commit point is the rename that takes the old store away: a prune that
stops before it has deleted nothing, and one that stops after it is finished by the next writer. The new
store is built before that point, or, on a disk with no room for it, afterwards and out of the old one.
"""

import contextlib
import errno
import os
from collections.abc import Callable, Collection, Iterable, Iterator

import msgspec
import numpy as np

from recorder.schema.episodes import Episode
from recorder.schema.episodes.labels import digest_of_edits
from recorder.schema.errors import REPAIR, DatasetError
from recorder.store.episodes import brief_episode
from recorder.store.format.anchor import Anchor
from recorder.store.format.documents import read_struct, write_struct
from recorder.store.format.fs import FileSystem
from recorder.store.format.header import ENDS, GROUPS, IDS, Header, read_header
from recorder.store.format.index import episode_spans
from recorder.store.format.intent import Pruning
from recorder.store.format.locks import FileLock, is_locked
from recorder.store.format.paths import DatasetPaths, check_id, video_folder
from recorder.store.format.records import recorded_ids
from recorder.store.labels.editing import edited, history_and_steps
from recorder.store.labels.files import label_file, labels_locked, write_labels
from recorder.store.write import trash
from recorder.store.write.crash_recovery import recover
from recorder.store.write.rebuilding import Rebuilder, check_whole
from recorder.store.write.reserve import hold_reserve
from recorder.store.write.room import Room

# Both lie beside the store, since a rename within one folder is the surest to survive a power cut whole.
_NEW, _OLD = ".pruned.zarr", ".unpruned.zarr"
_FULL = (errno.ENOSPC, errno.EDQUOT)
_SMALL_FILES = 20  # of a new store: its groups, attributes, index and folders
_Progress = Callable[[int], None]


def labels_seen(episodes: Iterable[Episode]) -> str:
    """What a prune is given, so that it can tell whether somebody has judged its episodes since."""
    return digest_of_edits(edit for each in sorted(episodes, key=lambda each: each.id) for edit in each.edits)


def prune_dataset(
    path: str | os.PathLike[str],
    episodes: Collection[str],
    trashed: Collection[str] = (),
    *,
    seen: str | None = None,
    fs: FileSystem | None = None,
    progress: _Progress = lambda _: None,
) -> None:
    """Delete these episodes from the dataset, and those from its trash. `progress` counts kept steps."""
    paths = DatasetPaths(path)
    fs = (fs or FileSystem()).keep_owner_of(paths)
    note = Pruning(list(map(check_id, episodes)), list(map(check_id, trashed)))
    with _held(fs, paths) as lock:
        finish_pruning(fs, paths)
        recover(fs, paths)
        try:
            _commit(fs, paths, note, seen, Anchor(paths, lock.fd), progress)
        finally:
            finish_pruning(fs, paths, progress)


def settle_prune(paths: DatasetPaths) -> str:
    """Finish or take back a prune that was killed, unless a writer is at work. Says which, or ""."""
    if not _is_unsettled(paths) or is_locked(paths.lock):
        return ""
    with _held(fs := FileSystem().keep_owner_of(paths), paths):
        return finish_pruning(fs, paths)


def _is_unsettled(paths: DatasetPaths) -> bool:
    return any(map(os.path.exists, (paths.pruning, paths.with_store(_NEW).store)))


@contextlib.contextmanager
def _held(fs: FileSystem, paths: DatasetPaths) -> Iterator[FileLock]:
    if not os.path.exists(paths.pruning):
        read_header(paths)  # before anything is created
    try:
        fs.ensure_dir(paths.private)
        lock = FileLock(fs, paths.lock, what=f"the dataset {paths.root}", wait_s=0.05)
        try:
            yield lock
        finally:
            lock.release()
    except OSError as error:
        fix = "Check the disk's permissions, and run it again."
        if error.errno in _FULL:
            fix = (
                "Free a megabyte of its disk, or use sudo, for which ext4 keeps some room. Then run it again."
            )
        raise DatasetError(f"Cannot prune {paths.root}: {error.strerror}.", fix=fix) from error


def _rebuilder(fs: FileSystem, paths: DatasetPaths, old: DatasetPaths, note: Pruning) -> Rebuilder:
    header, going = read_header(old), set(note.episodes)
    generation = max(header.generation, trash.latest_generation(paths)) + 1
    kept = {episode_id: span for episode_id, span in episode_spans(old).items() if episode_id not in going}
    header = msgspec.structs.replace(header, generation=generation)
    return Rebuilder(fs, old, paths.with_store(_NEW), header, kept, note.in_place)


def _commit(
    fs: FileSystem, paths: DatasetPaths, note: Pruning, seen: str | None, anchor: Anchor, progress: _Progress
) -> None:
    spans, going = episode_spans(paths), set(note.episodes)
    gone = (going - recorded_ids(paths) - set(spans)) | (set(note.trashed) - set(paths.children(paths.trash)))
    if gone:
        raise DatasetError(f"Nothing was deleted: episode {min(gone)} has moved meanwhile. Run it again.")
    rebuilder = None if going.isdisjoint(spans) else _rebuilder(fs, paths, paths, note)
    try:
        if rebuilder:
            _require_nothing_else(paths, rebuilder.header)
        try:
            if rebuilder:
                with _naming_damage(anchor):
                    rebuilder.run(progress)
            _write_note(fs, paths, note, seen, anchor)
        except OSError as error:
            if error.errno not in _FULL:
                raise
            _make_room(fs, paths)
            if rebuilder:
                with _naming_damage(anchor):
                    check_whole(paths, rebuilder.header, rebuilder.kept.values())
                _require_room(paths, note, rebuilder)
            _write_note(fs, paths, msgspec.structs.replace(note, in_place=True), seen, anchor)
    finally:
        anchor.close()
    if rebuilder:
        fs.rename(paths.store, paths.with_store(_OLD).store)
        fs.sync_dir(paths.root)


@contextlib.contextmanager
def _naming_damage(anchor: Anchor) -> Iterator[None]:
    try:
        yield
    except (DatasetError, FileNotFoundError) as error:
        anchor.prove()
        what = f"Nothing was deleted: an episode that would stay is damaged ({error})."
        raise DatasetError(what, fix=REPAIR) from error


def _write_note(fs: FileSystem, paths: DatasetPaths, note: Pruning, seen: str | None, anchor: Anchor) -> None:
    """From then on, these episodes' labels refuse to change."""
    with labels_locked(fs, paths):
        if seen is not None and seen != labels_seen(brief_episode(paths, each) for each in note.episodes):
            raise DatasetError("Nothing was deleted: an episode has been labelled meanwhile. Run it again.")
        anchor.prove()  # what was rebuilt belongs in this dataset alone
        write_struct(fs, paths.pruning, note, via=paths.scratch)


def _make_room(fs: FileSystem, paths: DatasetPaths) -> None:
    """Delete what the next writer or the next sync makes again."""
    drafts = (f"{paths.staging}/{name}" for name in os.listdir(paths.staging))
    for path in (paths.with_store(_NEW).store, *drafts, paths.reserve, paths.spare_attrs, paths.receipts):
        fs.remove(path)


def _require_room(paths: DatasetPaths, note: Pruning, rebuilder: Rebuilder) -> None:
    """Past the commit point there is no way back, so the work must be sure to fit."""
    room, arrays = Room.of(paths.root), rebuilder.header.step_arrays if rebuilder.kept else ()
    chunks = (array.chunk_steps * array.step_bytes for array in (*arrays, IDS) if not array.is_frames)
    needed_bytes = _SMALL_FILES * room.cluster_bytes + 2 * room.file_bytes(max(chunks))
    if rebuilder.kept and room.free_bytes + space_of(paths, note.episodes, note.trashed)[0] < needed_bytes:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def _require_nothing_else(paths: DatasetPaths, header: Header) -> None:
    """What another program has put into the store would be deleted with it."""
    ours = {*GROUPS, *(array.name for array in (*header.step_arrays, ENDS, IDS))}
    for group in ("", *(f"{group}/" for group in GROUPS)):
        for name in paths.children(f"{paths.store}/{group}"):
            if group + name not in ours:
                raise DatasetError(
                    f"Nothing was deleted: {paths.store}/{group}{name} is not ours, and would be lost. "
                    "Move it out of the store first."
                )


def _bulk(paths: DatasetPaths, episodes: Collection[str], trashed: Collection[str]) -> Iterator[str]:
    """The files and folders that hold these episodes' steps, and no other episode's."""
    for home, episode_id in (*((paths, i) for i in episodes), *((paths.in_trash(i), i) for i in trashed)):
        yield from (home.log(episode_id), f"{home.root}/{video_folder(episode_id)}")
    yield from (f"{paths.trashed(episode_id)}/steps" for episode_id in trashed)


def _own_chunks(paths: DatasetPaths, episodes: Collection[str]) -> Iterator[tuple[str, Iterator[str]]]:
    """Each array's folder, and its chunks that hold steps of these episodes alone."""
    spans, going = episode_spans(paths), set(episodes)
    stays = np.repeat([i not in going for i in spans], [len(span) for span in spans.values()])
    for array in read_header(paths).step_arrays if len(stays) else ():
        is_needed = np.logical_or.reduceat(stays, np.arange(0, len(stays), array.chunk_steps))
        yield array.folder(paths), array.chunk_names(np.flatnonzero(~is_needed).tolist())


def space_of(paths: DatasetPaths, episodes: Collection[str], trashed: Collection[str]) -> tuple[int, int]:
    """The bytes that a prune would free, and those that would stay in use through other links."""
    own_bytes = shared_bytes = 0
    files = [f"{folder}/{name}" for folder, names in _own_chunks(paths, episodes) for name in names]
    for place in _bulk(paths, episodes, trashed):
        files += [f"{parent}/{name}" for parent, _, names in os.walk(place) for name in names] or [place]
    for file in files:
        with contextlib.suppress(OSError):
            found = os.lstat(file)
            own_bytes += found.st_blocks * 512 * (found.st_nlink == 1)
            shared_bytes += found.st_blocks * 512 * (found.st_nlink > 1)
    return own_bytes, shared_bytes


def finish_pruning(fs: FileSystem, paths: DatasetPaths, progress: _Progress = lambda _: None) -> str:
    """Complete a prune that reached its commit point, or take back one that did not. Says which, or "".

    It needs the writer's lock, and can be killed and run again.
    """
    new, old = paths.with_store(_NEW), paths.with_store(_OLD)
    if not _is_unsettled(paths):
        return ""
    for folder in (paths.private, paths.root):  # a killed prune may have changed these and no more
        fs.sync_dir(folder)
    note, has_store = read_struct(paths.pruning, Pruning), os.path.lexists(paths.store)
    if note is None or (has_store and not episode_spans(paths).keys().isdisjoint(note.episodes)):
        fs.remove(paths.pruning)
        fs.remove(new.store)
        return "Took back an unfinished prune, which had deleted nothing."
    for path in filter(os.path.lexists, _bulk(paths, note.episodes, note.trashed)):
        fs.remove(path)
    if not has_store:
        if note.in_place:
            for folder, names in _own_chunks(old, note.episodes):
                fs.unlink_all(folder, names)
            _rebuilder(fs, paths, old, note).run(progress)
        fs.rename(new.store, paths.store)
        fs.sync_dir(paths.root)
    fs.remove(old.store)
    _remove_records(fs, paths, note)
    fs.remove(paths.pruning)
    with contextlib.suppress(OSError):
        hold_reserve(fs, paths, read_header(paths))
    return "Finished an earlier prune."


def _remove_records(fs: FileSystem, paths: DatasetPaths, note: Pruning) -> None:
    for episode_id, is_trashed in (*((i, False) for i in note.episodes), *((i, True) for i in note.trashed)):
        with labels_locked(fs, paths):
            history, steps = history_and_steps(paths, episode_id)
            if (path := paths.history_of(episode_id)) not in history.whole:
                write_labels(fs, paths, {path: label_file(edited(history, steps), steps)})
            if is_trashed:
                fs.remove(paths.trashed(episode_id))
            else:
                trash.remove_side_files(fs, paths, episode_id)
