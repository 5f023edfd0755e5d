"""The one class that reads any ReplayBuffer, and lets a script write one."""

import math
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from recorder.schema.arrays import Declarations
from recorder.schema.cameras import moved_in
from recorder.schema.episodes import Episode
from recorder.schema.errors import DatasetError
from recorder.store.episodes import episode_or_damage
from recorder.store.format.paths import DatasetPaths, is_url
from recorder.store.opening import open_view
from recorder.store.read.camera_poses import carried_poses, placement_in
from recorder.store.read.converted import Reading, converted_view
from recorder.store.read.lazy import LazyArray
from recorder.store.read.views import MemoryView, RecordedView, View

Location = str | os.PathLike[str]


def _opened(path: Location, options: dict[str, Any], rate_hz: float | None, roles: dict[str, str]) -> View:
    view = open_view(path, options, rate_hz, roles)
    view.check_readable()
    if roles and view.data:
        _ = view.declarations  # which refuses a wrong role now
    return view


def buffer_of(view: View) -> "ReplayBuffer":
    """For our own code, which has a view already. It is never refreshed."""
    return ReplayBuffer._of(view)


def converted(buffer: "ReplayBuffer", readings: Sequence[Reading]) -> "ReplayBuffer":
    return buffer_of(converted_view(buffer._view, readings)) if readings else buffer


def view_of(buffer: "ReplayBuffer") -> View:
    return buffer._view


class ReplayBuffer(Mapping[str, LazyArray]):
    """A lazy view of a dataset as of the last `refresh`: a mapping of the arrays in `data/`.

    It trusts `episode_ends` alone, so it never shows part of a step, and it filters nothing.
    """

    __eq__ = object.__eq__  # Mapping's would compare arrays
    __hash__ = object.__hash__

    def __init__(
        self,
        path: Location,
        mode: str = "r",
        *,
        storage_options: Mapping[str, Any] | None = None,
        rate_hz: float | None = None,
        roles: Mapping[str, str] | None = None,
    ) -> None:
        """`path` is a zarr store, a folder holding one, a zip of either, an archive, or an fsspec URL.

        Mode "r+" or "a" allows adding and dropping episodes. Opening never writes. `rate_hz` is the rate of
        the steps in another program's store, which says where they fall in its videos. `roles` says by key
        what an array is, where the store does not say it or a guess would be wrong.
        """
        if mode not in ("r", "r+", "a"):
            raise DatasetError(f'mode must be "r", "r+" or "a", not {mode!r}. See also ReplayBuffer.create.')
        if rate_hz is not None and not 0 < rate_hz < math.inf:
            raise DatasetError(f"rate_hz must be a positive number, not {rate_hz}.")
        where = path if is_url(path) else os.path.abspath(os.path.expanduser(path))
        self._open: Callable[[], View] | None = partial(
            _opened, where, dict(storage_options or {}), rate_hz, dict(roles or {})
        )
        self._view = view = self._open()
        if rate_hz and view.rate_hz and not math.isclose(rate_hz, view.rate_hz):
            raise DatasetError(
                f"{view.path} was recorded at {view.rate_hz:g} Hz. Leave out the rate that you gave."
            )
        self._writable = mode != "r"
        if self._writable:
            view.check_writable()

    @classmethod
    def _of(cls, view: View) -> "ReplayBuffer":
        buffer = cls.__new__(cls)
        buffer._view, buffer._open, buffer._writable = view, None, isinstance(view, MemoryView)
        return buffer

    @classmethod
    def create(cls, path: Location | None = None, *, rate_hz: float | None = None) -> "ReplayBuffer":
        """An empty, writable buffer: a new dataset at `path`, or one in memory."""
        from recorder.store.write.script_episodes import create_dataset

        if path is None:
            return cls._of(MemoryView(rate_hz))
        if rate_hz is None or is_url(path):
            raise DatasetError("A new dataset needs a local folder and its rate_hz, in steps a second.")
        paths = DatasetPaths(path)
        if os.path.lexists(paths.store):
            raise DatasetError(
                f'{paths.store} already exists. Open it with mode="a", or choose a new folder.'
            )
        create_dataset(paths.root, rate_hz)
        return cls(path, "a")

    @classmethod
    def create_empty_numpy(cls) -> "ReplayBuffer":
        return cls.create()

    @classmethod
    def create_from_path(cls, path: Location, mode: str = "r") -> "ReplayBuffer":
        return cls(path, mode)

    @classmethod
    def copy_from_path(cls, path: Location, *, keys: Iterable[str] | None = None) -> "ReplayBuffer":
        return cls(path).load(keys=keys)

    def refresh(self) -> bool:
        """Catch up with the writer; true if the steps changed.

        Arrays taken earlier keep their length. After a discard or an undo they raise instead.
        """
        before, self._view = self._view, self._open() if self._open else self._view
        return before.version != self._view.version

    @property
    def path(self) -> Any:
        """A Path, the text of a URL without its password and query, or None in memory."""
        return self._view.path

    @property
    def is_native(self) -> bool:
        """Whether this is a robot-recorder dataset in a local folder, with its labels and raw logs."""
        return isinstance(self._view, RecordedView) and self._view.paths.is_local

    @property
    def backend(self) -> str:
        return "numpy" if isinstance(self._view, MemoryView) else "zarr"

    @property
    def rate_hz(self) -> float | None:
        return self._view.rate_hz

    @property
    def data(self) -> Mapping[str, LazyArray]:
        return self._view.data

    @property
    def declarations(self) -> Declarations:
        return self._view.declarations

    @property
    def roles(self) -> dict[str, str]:
        """What each array is, by key: "image", "pose", "sensor", "clock" and so on."""
        return {key: each.role for key, each in self.declarations.items()}

    @property
    def quality(self) -> Mapping[str, LazyArray]:
        return self._view.quality

    @property
    def meta(self) -> Mapping[str, NDArray[Any]]:
        return self._view.meta

    @property
    def episode_ends(self) -> NDArray[np.int64]:
        return self._view.ends

    @property
    def n_episodes(self) -> int:
        return len(self.episode_ends)

    @property
    def n_steps(self) -> int:
        return int(self.episode_ends[-1]) if self.n_episodes else 0

    @property
    def episode_lengths(self) -> NDArray[np.int64]:
        return np.diff(self.episode_ends, prepend=0)

    @property
    def episode_ids(self) -> list[str]:
        return self._view.ids()

    @property
    def episodes(self) -> list[Episode]:
        """A record, joined with its label, for each entry of `episode_ends`. See `Episode.damage`."""
        return self._view.episodes()

    def __getitem__(self, key: str) -> LazyArray:
        return self._view.data[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._view.data)

    def __len__(self) -> int:
        return len(self._view.data)

    def __repr__(self) -> str:
        return f"<ReplayBuffer {self.path or 'in memory'}: {self.n_episodes} episodes, {self.n_steps} steps>"

    def get_episode_slice(self, index: int) -> slice:
        if not -self.n_episodes <= operator.index(index) < self.n_episodes:
            raise IndexError(f"no episode {index}: the dataset has {self.n_episodes}")
        index %= self.n_episodes
        return slice(int(self.episode_ends[index - 1]) if index else 0, int(self.episode_ends[index]))

    def get_episode(
        self, index: int, copy: bool = True, *, keys: Iterable[str] | None = None
    ) -> dict[str, NDArray[Any]]:
        """An episode in memory, decoded, and always a copy. Name `keys` to leave out the cameras."""
        span = self.get_episode_slice(index)
        return self.get_steps_slice(span.start, span.stop, keys=keys)

    def get_steps_slice(
        self,
        start: int | None,
        stop: int | None,
        step: int | None = None,
        copy: bool = True,
        *,
        keys: Iterable[str] | None = None,
    ) -> dict[str, NDArray[Any]]:
        return {key: self[key][start:stop:step] for key in (self if keys is None else keys)}

    def get_camera_poses(self, index: int, camera: str) -> NDArray[np.float64]:
        """(steps, 6): a camera's pose in the world, at its own exposure in each step of an episode."""
        span, declared = self.get_episode_slice(index), self.declarations
        if camera not in (cameras := declared.keys_of("image")):
            raise DatasetError(
                f"There is no camera {camera}: the cameras are {', '.join(cameras) or 'none'}."
            )
        if key := declared.key_of("camera_pose", declared[camera].device):  # an export has it written out
            return np.asarray(self[key][span], np.float64)
        paths = self._view.paths if self._view.has_logs else None
        episode = episode_or_damage(paths, self.episode_ids[index]) if paths else self.episodes[index]
        moved = moved_in(self.episodes, device := declared[camera].device)
        if not (placement := placement_in(episode, device, moved)).mount:
            return np.tile(placement.pose, (span.stop - span.start, 1))
        if not (paths and declared.time_key and "offset_s" in self.quality):
            raise DatasetError(
                f"The pose of {camera} is in the raw logs. Open the dataset's own local folder."
            )
        offsets = self.quality["offset_s"]
        offsets_s = offsets[span][:, offsets.attrs["columns"].index(declared[camera].device)]
        exposures_s = self[declared.time_key][span] + offsets_s.astype(np.float64)
        return carried_poses(paths, episode, placement, exposures_s)

    def get_episode_idxs(self) -> NDArray[np.int64]:
        """The index of each step's episode."""
        return np.repeat(np.arange(self.n_episodes), self.episode_lengths)

    def get_chunks(self) -> dict[str, tuple[int, ...]]:
        return {key: array.chunks for key, array in self.items()}

    def _chosen(self, keys: Iterable[str] | None) -> dict[str, LazyArray]:
        keys = list(self if keys is None else keys)
        if unknown := [key for key in keys if key not in self]:
            raise DatasetError(f"No key {', '.join(unknown)}: the keys are {', '.join(self)}.")
        return {key: self[key] for key in keys}

    def load(self, *, keys: Iterable[str] | None = None) -> "ReplayBuffer":
        """A writable copy in memory, decoded."""
        return self._of(MemoryView.copy_of(self._view, self._chosen(keys)))

    def save_to_path(
        self,
        path: Location,
        chunks: Any = None,
        compressors: Any = "default",
        *,
        keys: Iterable[str] | None = None,
    ) -> Path:
        """Write `data/` and `meta/` as a new zarr format 2 store, or a zip if `path` ends in ".zip".

        `chunks` is a number of steps or a shape, and `compressors` what `resolve_compressor` takes; either
        may be a dict by key. It appears whole or not at all. Records and labels are left behind.
        """
        from recorder.store.whole.saving import save

        if is_url(path):
            raise DatasetError(f"Cannot save to the URL {path}. Save to a local path, then upload it.")
        target, data = os.path.abspath(os.path.expanduser(path)), self._chosen(keys)
        attrs = {"rate_hz": self.rate_hz} if self.rate_hz else {}
        meta = {**self._view.readable_meta(), "episode_ends": self.episode_ends}
        save(target, data if self.n_steps else {}, meta, attrs, chunks, compressors)
        return Path(target)

    @staticmethod
    def resolve_compressor(compressor: Any = "default") -> Any:
        """A numcodecs codec from "default", "disk", a configuration or a codec; None for none."""
        from recorder.store.whole.saving import resolve_compressor

        return resolve_compressor(compressor)

    def add_episode(
        self, data: Mapping[str, ArrayLike], *, task: str = "", outcome: str | None = None
    ) -> str:
        """Append an episode and return its id. On disk it is durable by then. A refusal changes nothing."""
        from recorder.store.write.script_episodes import checked_episode

        self._start_change()
        try:
            return self._view.add(checked_episode(data, self), task, outcome)
        finally:
            self.refresh()

    extend = add_episode

    def drop_episode(self) -> None:
        """Remove the last episode. On disk it goes to the dataset's trash."""
        self._remove_last(())

    def pop_episode(self) -> dict[str, NDArray[Any]]:
        """Remove the last episode, and return it."""
        return self._remove_last(None)

    def _remove_last(self, keys: Iterable[str] | None) -> dict[str, NDArray[Any]]:
        self._start_change()
        if not self.n_episodes:
            raise DatasetError("There is no episode to remove.")
        episode = self.get_episode(-1, keys=keys)
        try:
            self._view.drop()
        finally:
            self.refresh()
        return episode

    def _start_change(self) -> None:
        if not self._writable:
            raise DatasetError(f'{self.path} is open for reading. Open it with mode="a" to change it.')
        self.refresh()
