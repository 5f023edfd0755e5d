"""Recovery with no recorder running, and the salvage of a dataset that no crash explains."""

import os

from recorder.schema.errors import DatasetError
from recorder.store.check.mending import Mender
from recorder.store.check.salvage import find_salvage
from recorder.store.check.verify import verify_dataset
from recorder.store.format.documents import read_struct
from recorder.store.format.fs import FileSystem
from recorder.store.format.header import read_header
from recorder.store.format.intent import Intent
from recorder.store.format.locks import FileLock
from recorder.store.format.paths import DatasetPaths
from recorder.store.labels.upgrade import upgrade
from recorder.store.write.pruning import finish_pruning
from recorder.store.write.recovery import recover


def repair_dataset(path: str | os.PathLike[str], *, fs: FileSystem | None = None) -> str:
    """Returns what was done, in words."""
    paths = DatasetPaths(path)
    fs = (fs or FileSystem()).keep_owner_of(paths)
    try:
        return _repair(fs, paths)
    except OSError as error:
        raise DatasetError(
            f"Cannot repair {paths.given}: {error.strerror}. Check the disk's space and permissions."
        ) from error


def _repair(fs: FileSystem, paths: DatasetPaths) -> str:
    if not any(map(os.path.exists, (paths.spare_attrs, paths.rebuilt, paths.pruning))):
        read_header(paths)  # before anything is created
    fs.ensure_dir(paths.private)
    lock, mender = FileLock(fs, paths.lock, what=f"the dataset {paths.root}", wait_s=0.05), Mender(fs, paths)
    try:
        mender.finish_rebuilding()
        mender.said += filter(None, [finish_pruning(fs, paths)])
        header = mender.header()
        salvage = find_salvage(paths, header)
        if salvage.keeps_the_index and _recovered(fs, paths, mender.said):
            salvage = find_salvage(paths, header) if mender.said else salvage
            mender.side_files(header, salvage)
        if not salvage.keeps_the_index or _needs_rebuilding(paths):
            mender.rebuild(read_header(paths), salvage)
            mender.side_files(header, salvage)
        mender.forget_damaged_note()
        upgrade(fs, paths)
    finally:
        lock.release()
    if os.path.isdir(mender.aside):
        mender.said.append(
            f"What was replaced or set aside is in {mender.aside}. Delete it when you are content."
        )
    return "\n".join(mender.said) or f"{paths.root} has nothing to recover."


def _recovered(fs: FileSystem, paths: DatasetPaths, said: list[str]) -> bool:
    """Settle what a crash left. False, with nothing changed, if no crash explains the dataset."""
    try:
        intent = read_struct(paths.intent, Intent)
        record = recover(fs, paths)
    except DatasetError:
        return False
    if record:
        said.append(f"Recovered episode {record.id} as {record.status}. Steps kept: {record.steps}.")
    elif intent and intent.action == "pull":
        said.append("Settled an unfinished pull. Run it again for the episodes that had not arrived.")
    elif intent and intent.action != "record":
        place = "trash" if os.path.isdir(paths.trashed(intent.episode_id)) else "dataset"
        said.append(f"Settled an unfinished {intent.action}: episode {intent.episode_id} is in the {place}.")
    return True


def _needs_rebuilding(paths: DatasetPaths) -> bool:
    try:
        return os.path.exists(paths.intent) or any(
            p.mendable for p in verify_dataset(paths.root, idle=True).problems
        )
    except DatasetError:
        return True
