"""Reading episodes by id, so that a discard or an undo elsewhere in the dataset does no harm."""

from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any, TypeVar

from numpy.typing import NDArray

from recorder.store import DatasetError, ReplayBuffer
from recorder.store.paths import DatasetPaths
from recorder.store.records import Episode, read_episode

_T = TypeVar("_T")
_RETRIES = 20


class EpisodeDiscarded(DatasetError):
    """The episode left the dataset while it was being read."""


class Rows:
    def __init__(self, buffer: ReplayBuffer) -> None:
        # A view of our own, since refreshing the caller's would move it under them.
        self.buffer = ReplayBuffer(buffer.path) if buffer.is_native else buffer
        self._spans: dict[str, slice] = {}

    def _refresh(self) -> None:
        for attempts_left in reversed(range(_RETRIES)):
            try:
                if self.buffer.is_native:
                    self.buffer.refresh()
                ids = self.buffer.episode_ids
                self._spans = {name: self.buffer.get_episode_slice(i) for i, name in enumerate(ids)}
                return
            except DatasetError:
                if not attempts_left:
                    raise

    def _retried(self, read: Callable[[], _T]) -> _T:
        """An error that outlasts a change of the dataset is damage, and is raised."""
        for _ in range(_RETRIES if self.buffer.is_native else 0):
            try:
                return read()
            except DatasetError:
                changed = self.buffer.refresh()
                self._refresh()
                if not changed:
                    break
        return read()

    def finished(self, known: Container[str] = ()) -> list[Episode]:
        """The records of episodes that have ended, other than the `known` ids."""
        self._refresh()
        if not self.buffer.is_native:
            return [e for e in self.buffer.episodes if e.id not in known and e.status != "recording"]
        paths = DatasetPaths(self.buffer.path)
        records = self._retried(lambda: [read_episode(paths, i) for i in self._spans if i not in known])
        self._refresh()  # after the records, so that an episode which has just ended has all its steps
        return [record for record in records if record.status != "recording" and record.id in self._spans]

    def still_has(self, episode_id: str) -> bool:
        if self.buffer.is_native and self.buffer.refresh():
            self._refresh()
        return episode_id in self._spans

    def span(self, episode_id: str) -> slice:
        if episode_id not in self._spans:
            raise EpisodeDiscarded(f"Episode {episode_id} was discarded while it was being read.")
        return self._spans[episode_id]

    def array(self, key: str) -> Any:
        return self.buffer[key] if key in self.buffer else self.buffer.quality[key]

    def read(self, episode_id: str, key: str, rows: Any) -> NDArray[Any]:
        """`rows` is a range or an index array, counted from the episode's start."""

        def read() -> NDArray[Any]:
            first = self.span(episode_id).start
            index = slice(first + rows.start, first + rows.stop) if isinstance(rows, range) else first + rows
            return self.array(key)[index]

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
