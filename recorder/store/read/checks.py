"""Compares what is read from one of our datasets with its checksums, so that damage is never returned."""

import bisect
import zlib
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.schema.episodes import EpisodeRecord
from recorder.schema.errors import DatasetError
from recorder.store.format.checksums import folded, row_checksums, rows_match
from recorder.store.format.header import Header
from recorder.store.read.local import CACHE_BYTES, ArrayCache, PerProcess

_FEW_ROWS = 32


class StepChecks:
    """The checksums of a dataset's steps, each episode's proved against its record when it is first read.

    `table(start, stop)` reads `checksums/crc32`. `record(index)` gives an episode's id, and its record
    if that is finished and can be read. Without one, only the steps' own checksums vouch for it.
    """

    def __init__(
        self,
        header: Header,
        ends: NDArray[Any],
        table: Callable[[int, int], NDArray[Any]],
        record: Callable[[int], tuple[str, EpisodeRecord | None]],
    ) -> None:
        self._columns = {array.name: at for at, array in enumerate(header.layout)}
        self._layout = header.layout
        self._bounds: list[int] = [0, *ends.tolist()]
        self._table, self._record = table, record
        self._cache: PerProcess[ArrayCache] = PerProcess()

    def _proved(self, episode: int) -> NDArray[Any]:
        start, stop = self._bounds[episode : episode + 2]
        episode_id, record = self._record(episode)
        if record and record.steps != stop - start:
            raise damaged(
                episode_id, f"its record has {record.steps} steps, and episode_ends gives {stop - start}"
            )
        try:
            table = self._table(start, stop)
        except DatasetError as error:
            raise damaged(episode_id, str(error)) from error
        if record and record.checksums != folded(self._layout, table):
            raise damaged(episode_id, "checksums/crc32 does not match the episode's record")
        return table

    def _expected(self, name: str, start: int, stop: int) -> NDArray[np.uint32]:
        cache, bounds, found = self._cache.get(lambda: ArrayCache(CACHE_BYTES)), self._bounds, []
        while start < stop:
            episode = bisect.bisect_right(bounds, start) - 1
            table, first = cache.get(episode, partial(self._proved, episode)), bounds[episode]
            found.append(table[start - first : stop - first, self._columns[name]])
            start = bounds[episode + 1]
        return found[0] if len(found) == 1 else np.concatenate(found)

    def _check(self, name: str, start: int, checksums: list[int]) -> None:
        """Raise unless these are the checksums of the steps from `start` on."""
        if checksums != (expected := self._expected(name, start, start + len(checksums)).tolist()):
            step = start + next(at for at, crc in enumerate(checksums) if crc != expected[at])
            raise self.blame(step, f"{name}: step {step} does not match its checksum")

    def check_frame(self, name: str, step: int, frame: bytes) -> bytes:
        self._check(name, step, [zlib.crc32(frame)])
        return frame

    def check_span(self, name: str, start: int, rows: NDArray[Any]) -> None:
        """For steps in a row. A few are quicker one by one, which is also how the one at fault is found."""
        if len(rows) > _FEW_ROWS and rows_match(rows, self._expected(name, start, start + len(rows))):
            return
        if len(rows):
            self._check(name, start, row_checksums(rows))

    def check_rows(self, name: str, steps: NDArray[Any], rows: NDArray[Any]) -> None:
        """For steps in any order."""
        checksums = row_checksums(rows)
        edges = [0, *(np.flatnonzero(np.diff(steps) != 1) + 1).tolist(), len(steps)]
        for first, stop in pairwise(edges) if len(steps) else ():
            self._check(name, int(steps[first]), checksums[first:stop])

    def blame(self, step: int, why: str) -> DatasetError:
        return damaged(self._record(bisect.bisect_right(self._bounds, step) - 1)[0], why)


class Damaged(DatasetError):
    """An episode does not hold what was recorded. `why` is the cause alone."""

    why = ""


def damaged(episode_id: str, why: str) -> Damaged:
    error = Damaged(
        f"Episode {episode_id} is damaged: {why.rstrip('.')}. Restore it from a backup, or run "
        "`recorder repair` on the dataset's folder, which keeps the sound episodes."
    )
    error.why = why
    return error


def cause_of(error: DatasetError) -> str:
    """For a caller that names the episode and gives the advice itself."""
    return error.why if isinstance(error, Damaged) else str(error)
