"""Read a dataset, finished or still growing."""

import operator
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from .generation import GenerationGuard
from .index import read_ends, read_ids
from .lazy import LazyArray
from .paths import DatasetPaths
from .records import Episode, read_episode
from .schema import read_header


class ReplayBuffer(Mapping[str, LazyArray]):
    """A lazy, read-only view of a dataset as of the last `refresh`: a mapping of the arrays in `data/`.

    It trusts `episode_ends` alone, so it never shows part of a step, and it filters nothing.
    """

    __eq__ = object.__eq__  # Mapping's would compare arrays
    __hash__ = object.__hash__

    def __init__(self, path: str | os.PathLike[str]) -> None:
        """`path` is the dataset's folder or its `replay_buffer.zarr`."""
        self._paths = DatasetPaths(path)
        self.path = Path(self._paths.root)
        self._load()

    def _load(self) -> None:
        header = read_header(self._paths)
        while True:  # the layout can change until the first commit, and the generation at any time
            ends = read_ends(self._paths)
            before, header = header, read_header(self._paths)
            if header == before:
                break
        ends.flags.writeable = False
        self._header = header
        self._guard = GenerationGuard(self._paths, header.generation)
        self.episode_ends: NDArray[np.int64] = ends
        self._episodes: list[Episode] | None = None
        groups: dict[str, dict[str, LazyArray]] = {"data": {}, "quality": {}}
        for array in header.layout if len(ends) else ():
            groups[array.spec.group][array.spec.key] = LazyArray(
                self._paths, array, self.n_steps, self._guard
            )
        self._data = groups["data"]
        self.quality: Mapping[str, LazyArray] = groups["quality"]

    def refresh(self) -> bool:
        """Catch up with the writer; true if the steps changed.

        Arrays taken earlier keep their length. After a discard or an undo they raise instead.
        """
        before = self._header.generation, self.n_steps
        self._load()
        return before != (self._header.generation, self.n_steps)

    @property
    def rate_hz(self) -> float:
        return self._header.rate_hz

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
        with self._guard.reading():
            return read_ids(self._paths, 0, self.n_episodes)

    @property
    def episodes(self) -> list[Episode]:
        """A record, joined with its label, for each entry of `episode_ends`."""
        with self._guard.reading():
            if self._episodes is None:
                self._episodes = [
                    msgspec.structs.replace(read_episode(self._paths, episode_id), steps=steps)
                    for episode_id, steps in zip(self.episode_ids, self.episode_lengths.tolist(), strict=True)
                ]
        return self._episodes

    def __getitem__(self, key: str) -> LazyArray:
        return self._data[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._data)

    def __len__(self) -> int:
        return len(self._data)

    def __repr__(self) -> str:
        return f"<ReplayBuffer {self.path}: {self.n_episodes} episodes, {self.n_steps} steps>"

    def get_episode_slice(self, index: int) -> slice:
        if not -self.n_episodes <= operator.index(index) < self.n_episodes:
            raise IndexError(f"no episode {index}: the dataset has {self.n_episodes}")
        index %= self.n_episodes
        return slice(int(self.episode_ends[index - 1]) if index else 0, int(self.episode_ends[index]))

    def get_episode(self, index: int, *, keys: Iterable[str] | None = None) -> dict[str, NDArray[Any]]:
        """An episode in memory, decoded. Name `keys` to leave out the cameras."""
        span = self.get_episode_slice(index)
        return self.get_steps_slice(span.start, span.stop, keys=keys)

    def get_steps_slice(
        self,
        start: int | None,
        stop: int | None,
        step: int | None = None,
        *,
        keys: Iterable[str] | None = None,
    ) -> dict[str, NDArray[Any]]:
        return {key: self[key][start:stop:step] for key in (self if keys is None else keys)}
