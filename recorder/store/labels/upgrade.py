"""From dataset format 1 to 2: each label becomes a history, and each record gets a checksum.

Both formats read the same at every point on the way, and the version is raised last. So it can be killed
and run again, and a dataset that cannot be written needs none of it.
"""

import contextlib
import os

import msgspec

from recorder.schema.errors import DatasetError
from recorder.store.format.documents import encoded
from recorder.store.format.fs import FileSystem
from recorder.store.format.header import FORMAT_VERSION, header_json, read_header
from recorder.store.format.locks import FileLock
from recorder.store.format.paths import DatasetPaths
from recorder.store.format.records import read_record
from recorder.store.labels import format_1
from recorder.store.labels.files import label_files, labelled_ids, labels_locked, read_history, write_labels

_EPISODES_A_TURN = 100


def upgrade(fs: FileSystem, paths: DatasetPaths) -> None:
    """It needs the writer's lock. What is damaged stays as it is, for `repair`."""
    if (header := read_header(paths)).format_version == FORMAT_VERSION:
        return
    ids = sorted(labelled_ids(paths))
    for first in range(0, len(ids), _EPISODES_A_TURN):
        with labels_locked(fs, paths):
            labels, records = dict[str, bytes](), dict[str, bytes]()
            for episode_id in ids[first : first + _EPISODES_A_TURN]:
                with contextlib.suppress(DatasetError):
                    _convert(paths, episode_id, labels, records)
            write_labels(fs, paths, labels)
            write_labels(fs, paths, records)  # second, since a sealed record says that it has label files
    header = msgspec.structs.replace(header, format_version=FORMAT_VERSION)
    fs.ensure_dir(paths.staging)
    fs.publish(paths.attrs, header_json(header), via=paths.scratch)
    for folder in format_1.ledgers(paths):
        fs.remove(folder)


def _convert(
    paths: DatasetPaths, episode_id: str, labels: dict[str, bytes], records: dict[str, bytes]
) -> None:
    homes = [home for home in (paths, paths.in_trash(episode_id)) if os.path.exists(home.record(episode_id))]
    record = read_record(homes[0], episode_id) if homes else None
    if (history := read_history(paths, episode_id, record if homes[:1] == [paths] else None)).faults:
        return
    labels |= label_files(paths, episode_id, history.edits, record.steps if record else 0)
    if record and record.sealed is None and record.status != "recording":
        records[homes[0].record(episode_id)] = encoded(msgspec.structs.replace(record, sealed=history.edits))


def ensure_upgraded(fs: FileSystem, paths: DatasetPaths) -> None:
    """For a caller that is not the dataset's writer. Raises OSError."""
    if read_header(paths).format_version == FORMAT_VERSION:
        return
    fs.keep_owner_of(paths).ensure_dir(paths.private)
    try:
        lock = FileLock(fs, paths.lock, what=f"the dataset {paths.root}", wait_s=0.05)
    except DatasetError as error:
        fix = "If it is a recorder of an earlier release, restart it with this one."
        raise DatasetError(f"{paths.root} has to be upgraded first. {error}", fix=fix) from error
    try:
        upgrade(fs, paths)
    finally:
        lock.release()
