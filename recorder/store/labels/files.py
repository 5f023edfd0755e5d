"""Each label's edits are kept twice, so that no one lost file turns a failure into a good episode.

`labels/<id>.json` goes wherever the episode goes. `history/<id>.json` stays when the episode is discarded or
pruned, so that what was said about it still reaches every archive.
"""

import contextlib
import itertools
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import msgspec

from recorder.schema.episodes import EpisodeRecord
from recorder.schema.episodes.labels import Edits, Label, label_of, union
from recorder.schema.errors import REPAIR, DatasetError, Unreachable
from recorder.store.format.documents import decoded, encoded, read_document
from recorder.store.format.fs import FileSystem
from recorder.store.format.locks import FileLock
from recorder.store.format.paths import DatasetPaths, is_id
from recorder.store.format.records import ids_in, recorded_ids
from recorder.store.labels import format_1


class _File(Label, frozen=True):
    """The label's own fields are for other programs to read. Format 1 had only those."""

    edits: Edits | None = None


@dataclass(frozen=True)
class History:
    """The edits of one episode that a dataset has, and the state of their files."""

    edits: Edits
    faults: dict[str, str]  # by path: why it cannot be read
    whole: list[str]  # the paths that hold every edit
    is_lost: bool  # whether there may have been more edits

    @property
    def damage(self) -> str:
        return next(iter(self.faults.values()), "")


def labelled_ids(paths: DatasetPaths) -> set[str]:
    """Those that have ever been in the dataset, as far as is known."""
    trashed = set(filter(is_id, paths.children(paths.trash)))
    return ids_in(paths, paths.history) | recorded_ids(paths) | trashed | format_1.pruned_ids(paths)


def read_history(paths: DatasetPaths, episode_id: str, record: EpisodeRecord | None = None) -> History:
    """Without the episode's `record`, the loss of both files goes unnoticed."""
    files, faults = _read_files(paths, episode_id, looks_in_trash=record is None)
    own = {path: file.edits for path, file in files.items() if file.edits is not None}
    plain = next((file for file in files.values() if file.edits is None), None)
    label = plain and Label(*msgspec.structs.astuple(plain)[:-1])
    sealed = record.sealed if record else None
    if own or sealed is not None:
        edits = union(sealed or (), *own.values(), format_1.edits_of_label(label) if label else ())
    else:
        edits = format_1.edits_of_episode(paths, episode_id, label)
    if sealed is not None and not own and not faults:
        path = paths.label(episode_id)
        faults[path] = f"{path} is missing, and so is its spare in history/. {REPAIR}"
    whole = [path for path, held in own.items() if len(held) == len(edits)]
    if others := paths.other_edits.get(episode_id):
        edits = union(edits, others)
    return History(edits, faults, whole, is_lost=bool(faults) and not own)


def _read_files(
    paths: DatasetPaths, episode_id: str, *, looks_in_trash: bool
) -> tuple[dict[str, _File], dict[str, str]]:
    files, faults, last = dict[str, _File](), dict[str, str](), (b"", _File())
    places = [paths.history_of(episode_id), label := paths.label(episode_id)]
    for path in places:
        try:
            if (data := read_document(path, paths)) is not None:
                last = last if data and data == last[0] else (data, decoded(path, data, _File))
                files[path] = last[1]
            elif path == label and looks_in_trash and paths.is_local:
                places.append(paths.in_trash(episode_id).label(episode_id))
        except Unreachable:
            raise
        except DatasetError as error:
            faults[path] = str(error)
    return files, faults


def label_file(edits: Edits, steps: int) -> bytes:
    return encoded(_File(**msgspec.structs.asdict(label_of(edits, steps)), edits=edits))


def label_files(paths: DatasetPaths, episode_id: str, edits: Edits, steps: int) -> dict[str, bytes]:
    """By path, for an episode wherever it is now."""
    homes = (home for home in (paths, paths.in_trash(episode_id)) if os.path.exists(home.record(episode_id)))
    places = [paths.history_of(episode_id), *(home.label(episode_id) for home in itertools.islice(homes, 1))]
    return dict.fromkeys(places, label_file(edits, steps))


def write_labels(fs: FileSystem, paths: DatasetPaths, files: Mapping[str, bytes]) -> None:
    """It needs the labels' lock."""
    fs.publish_all(files, via=paths.history)


@contextlib.contextmanager
def labels_locked(fs: FileSystem, paths: DatasetPaths) -> Iterator[None]:
    fs.keep_owner_of(paths)
    fs.ensure_dir(paths.labels)
    lock = FileLock(fs, f"{paths.labels}/.lock", what=f"the labels of {paths.root}", wait_s=5.0)
    try:
        yield
    finally:
        lock.release()
