"""Reading episodes by id, so that a discard or an undo elsewhere in the dataset does no harm."""

import copy
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from operator import getitem
from typing import Any, TypeVar

from numpy.typing import NDArray

from recorder.schema.episodes import Episode
from recorder.store import DatasetError, ReplayBuffer
from recorder.store.check.damage import damage_in
from recorder.store.episodes import episode_or_damage
from recorder.store.format.paths import DatasetPaths
from recorder.store.read.provenance import completed

_T = TypeVar("_T")
_RETRIES = 5


class EpisodeDiscarded(DatasetError):
    """The episode left the dataset while it was being read."""


class Rows:
    """Reads any episode's rows by its id, wherever in the dataset it now lies."""

    def __init__(self, buffer: ReplayBuffer) -> None:
        # Replaced as one, so that a thread which follows cannot pair new arrays with a reader's old spans.
        self._view: tuple[ReplayBuffer, dict[str, slice]] = buffer, {}

    @property
    def buffer(self) -> ReplayBuffer:
        return self._view[0]

    def refresh(self) -> dict[str, slice]:
        """Where each episode now lies."""
        attempts = 0
        while True:
            try:
                # A copy, since refreshing the caller's buffer would move it under them.
                buffer = copy.copy(self.buffer) if self.buffer.is_native else self.buffer
                if buffer is not self.buffer:
                    buffer.refresh()
                spans = {name: buffer.get_episode_slice(i) for i, name in enumerate(buffer.episode_ids)}
                self._view = buffer, spans
                return spans
            except DatasetError:
                if (attempts := attempts + 1) > _RETRIES:
                    raise

    def _retried(self, read: Callable[[], _T]) -> _T:
        """A discard or an undo spoils a read. An error that outlasts every fresh look is damage."""
        for _ in range(_RETRIES if self.buffer.is_native else 0):
            try:
                return read()
            except DatasetError:
                self.refresh()
        return read()

    def finished(self, known: Container[str] = ()) -> list[tuple[Episode, int]]:
        """The record and length of each episode that has ended, other than the `known` ids."""
        spans = self.refresh()
        if self.buffer.is_native:
            paths = DatasetPaths(self.buffer.path)
            records = [
                episode_or_damage(paths, episode_id) for episode_id in spans if episode_id not in known
            ]
            # A second look, in case one was discarded and brought back just then.
            records = [episode_or_damage(paths, each.id) if each.damage else each for each in records]
            spans = self.refresh()  # after the records, so that an episode which just ended has all its steps
        else:
            records = [record for record in self.buffer.episodes if record.id not in known]
        places = {episode_id: index for index, episode_id in enumerate(spans)}
        ended = [
            completed(self.buffer, places[record.id], record)
            for record in records
            if record.status != "recording" and record.id in spans
        ]
        return [(record, spans[record.id].stop - spans[record.id].start) for record in ended]

    def damage(self, episode_id: str, keys: Iterable[str]) -> str:
        """Why these keys of an episode cannot be read, or ""."""

        def look() -> str:
            buffer, spans = self._view
            arrays = {**buffer.quality, **buffer}
            chosen = [arrays[key] for key in keys if key in arrays]
            if episode_id in spans and (why := damage_in(chosen, spans[episode_id], deep=False)):
                _ = buffer.episode_ids  # which raises after a discard, since that looks like damage too
                return why
            return ""

        return self._retried(look)

    def read(
        self, episode_id: str, key: str, rows: range, take: Callable[[Any, slice], NDArray[Any]] = getitem
    ) -> NDArray[Any]:
        """`rows` count from the episode's start. `take` reads them from the stored array."""

        def read() -> NDArray[Any]:
            buffer, spans = self._view
            if episode_id not in spans:
                raise EpisodeDiscarded(f"Episode {episode_id} was discarded while it was being read.")
            if key not in buffer and key not in buffer.quality:
                raise KeyError(f"The dataset has no key {key!r}. It has: {', '.join(buffer)}.")
            array, first = buffer[key] if key in buffer else buffer.quality[key], spans[episode_id].start
            return take(array, slice(first + rows.start, first + rows.stop))

        return self._retried(read)


class StoredRows(Mapping[str, NDArray[Any]]):
    """One episode's arrays as stored, each read when it is asked for."""

    def __init__(self, rows: Rows, episode_id: str, length: int) -> None:
        self._rows, self._id, self._length = rows, episode_id, length

    def __getitem__(self, key: str) -> NDArray[Any]:
        return self._rows.read(self._id, key, range(self._length))

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows.buffer)

    def __len__(self) -> int:
        return len(self._rows.buffer)
