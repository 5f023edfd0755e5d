"""Where each part of a dataset lives. Plain strings, as some are joined for every frame."""

import copy
import os
import re
import shlex
from collections.abc import Callable, Mapping
from typing import IO

from recorder.schema.episodes.labels import Edits
from recorder.schema.errors import DatasetError
from recorder.schema.words import without_secrets

STORE_NAME = "replay_buffer.zarr"
MAX_ID_LENGTH = 64
_NEIGHBOURS = {
    "meta/info.json": "a LeRobot dataset",
    "meta_data/info.json": "a LeRobot dataset",
    "dataset_info.json": "a TensorFlow (RLDS) or Hugging Face dataset",
    "data/main_data.hdf5": "a Minari dataset",
}
_IMPORTABLE = {"lerobot": "a LeRobot dataset", "hdf5": "HDF5", "bag": "a ROS bag"}
_KIND_BY_SUFFIX = {".hdf5": "hdf5", ".h5": "hdf5", ".bag": "bag", ".mcap": "bag", ".db3": "bag"}
_CLUTTER = {"Thumbs.db", "desktop.ini", "__MACOSX", "lost+found", "System Volume Information"}
_ID = re.compile(rf"[A-Za-z0-9][A-Za-z0-9_.-]{{0,{MAX_ID_LENGTH - 1}}}")


def is_url(location: object) -> bool:
    return isinstance(location, str) and "://" in location


def is_clutter(name: str) -> bool:
    """Whether a desktop, a NAS or a file system leaves this in a folder unasked, or it is hidden."""
    return name[:1] in ".@#$" or name in _CLUTTER


def is_id(text: str) -> bool:
    return bool(_ID.fullmatch(text))


def check_id(episode_id: str) -> str:
    if not is_id(episode_id):
        raise DatasetError(
            f"{episode_id!r} is not an episode id: an id is up to {MAX_ID_LENGTH} letters, digits, "
            "'_', '.' and '-'. `recorder inspect` lists a dataset's ids."
        )
    return episode_id


def video_folder(episode_id: str) -> str:
    return f"videos/{check_id(episode_id)}"


def video_file(episode_id: str, camera: str) -> str:
    """From the dataset's folder."""
    return f"{video_folder(episode_id)}/{camera}.mp4"


def side_files(episode_id: str) -> tuple[str, ...]:
    """Each file or folder outside the store that goes where one episode goes, from the dataset's folder."""
    videos = video_folder(episode_id)
    return (f"episodes/{episode_id}.json", f"labels/{episode_id}.json", f"raw/{episode_id}.mcap", videos)


def importable_kind(path: str) -> str | None:
    """Which format of `recorder import` a local file or folder has, going by names alone."""
    if not os.path.isdir(path):
        return _KIND_BY_SUFFIX.get(os.path.splitext(path.removesuffix(".zstd"))[1].lower())
    if os.path.isfile(f"{path}/meta/info.json"):
        return "lerobot"
    inside = [f"{path}/{name}" for name in sorted(os.listdir(path)) if not is_clutter(name)]
    # ROS 2 makes a folder of each bag.
    bags = (each for each in inside if os.path.isfile(f"{each}/metadata.yaml"))
    return next(filter(None, map(importable_kind, [*filter(os.path.isfile, inside), *bags])), None)


def refuse_importable(path: str) -> None:
    """For a path that holds no ReplayBuffer."""
    if os.path.exists(path) and (kind := importable_kind(path)):
        out = f"{path if os.path.isdir(path) else os.path.splitext(path)[0]}-imported"
        raise DatasetError(
            f"{path} holds {_IMPORTABLE[kind]}, which must be imported first.",
            fix=f"Run: recorder import {shlex.quote(path)} --out {shlex.quote(os.path.basename(out))}",
        )


def neighbouring_format(path: str, exists: Callable[[str], bool]) -> str | None:
    """A refusal by name, if this folder holds a dataset in a format that is close to ours."""
    if exists("archive.json"):
        return f"{path} is an archive, which is not changed in place. `recorder pull` makes a dataset of it."
    name = next((name for mark, name in _NEIGHBOURS.items() if exists(mark)), None)
    return name and f"{path} is {name}, and only zarr ReplayBuffers are read or recorded here."


class DatasetPaths:
    """The paths of one dataset in a local folder. Readers open them through it, as a zip differs."""

    is_local = has_records = True
    other_edits: Mapping[str, Edits] = {}  # by id: those of other copies, which count here too

    def __init__(self, path: str | os.PathLike[str]) -> None:
        """`path` is the dataset's folder or the zarr store in it."""
        path = without_secrets(path) if "://" in os.fspath(path) else path  # messages name these paths
        self.given = given = os.path.abspath(os.path.expanduser(path))
        is_store = any(os.path.isfile(f"{given}/{name}") for name in (".zgroup", "zarr.json"))
        self._lay_out(*((os.path.dirname(given), given) if is_store else (given, f"{given}/{STORE_NAME}")))

    def open(self, path: str) -> IO[bytes]:
        return open(path, "rb", buffering=0)

    def exists(self, path: str) -> bool:
        return os.path.exists(path)

    def children(self, folder: str) -> list[str]:
        return [name for name in os.listdir(folder) if not is_clutter(name)] if os.path.isdir(folder) else []

    def _lay_out(self, root: str, store: str) -> None:
        self.root, self.store = root, store
        self.attrs = f"{self.store}/.zattrs"
        self.episodes = f"{self.root}/episodes"
        self.labels = f"{self.root}/labels"
        self.history = f"{self.root}/history"
        self.raw = f"{self.root}/raw"
        self.trash = f"{self.root}/trash"
        self.latches = f"{self.root}/latches"
        self.set_aside = f"{self.root}/set-aside"  # whatever `repair` has taken out
        self.private = f"{self.root}/.writer"
        self.lock = f"{self.private}/lock"
        self.intent = f"{self.private}/intent.json"
        self.latest = f"{self.private}/latest.json"  # the intent of the latest episode, once it has ended
        self.spare_attrs = f"{self.private}/attrs.json"  # without its attributes, no episode can be read
        self.rebuilt = f"{self.private}/rebuilt"  # a repaired store, for the moment before it is in place
        self.pruning = f"{self.private}/pruning.json"  # what a prune in hand is deleting
        self.receipts = f"{self.private}/receipts"  # what has been sent, and where
        self.ledgers = f"{self.private}/archives"  # the same in format 1
        self.reserve = f"{self.private}/reserve"
        # Outside the store, so that zarr never lists a half-written file.
        self.staging = f"{self.private}/staging"
        self.scratch = f"{self.staging}/file"

    def with_store(self, name: str) -> "DatasetPaths":
        """The same dataset, with another store in its folder."""
        other = copy.copy(self)
        other._lay_out(self.root, f"{self.root}/{name}")
        return other

    def record(self, episode_id: str) -> str:
        return f"{self.episodes}/{check_id(episode_id)}.json"

    def label(self, episode_id: str) -> str:
        return f"{self.labels}/{check_id(episode_id)}.json"

    def history_of(self, episode_id: str) -> str:
        return f"{self.history}/{check_id(episode_id)}.json"

    def in_trash(self, episode_id: str) -> "DatasetPaths":
        """A discarded episode's folder holds its side files as a dataset does."""
        other = copy.copy(self)
        other._lay_out(folder := self.trashed(episode_id), f"{folder}/{STORE_NAME}")
        return other

    def trashed(self, episode_id: str) -> str:
        return f"{self.trash}/{check_id(episode_id)}"

    def log(self, episode_id: str) -> str:
        return f"{self.raw}/{check_id(episode_id)}.mcap"
