"""The rows of a LeRobot dataset's parquet files."""

import contextlib
from collections.abc import Collection, Generator
from itertools import pairwise, repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from recorder.foreign.importing.lerobot_meta import PARQUET_ERRORS, unreadable
from recorder.schema.arrays import REWARD, TIME

INDEXES = (TIME, "frame_index", "episode_index", "index", "task_index")
SUCCESS = ("next.success", "next.is_success", "success", "is_success", "is_episode_successful")
DONE, TRUNCATED = ("next.terminated", "is_terminal", "next.done", "done"), ("next.truncated", "truncated")
NEXT_REWARD = "next.reward"
_READ_FIRST = (*INDEXES, *SUCCESS, *DONE, *TRUNCATED, NEXT_REWARD, REWARD)
_BATCH_ROWS, _BUFFER_BYTES = 32, 1 << 20  # A row may hold several pictures.


class EpisodeRows(NamedTuple):
    """A run of rows, with the columns that must be known before its first step."""

    number: int
    length: int
    columns: dict[str, NDArray[Any]]

    def first_of(self, names: Collection[str]) -> NDArray[Any]:
        """It is empty if there is none of them."""
        return next((self.columns[name] for name in names if name in self.columns), np.zeros(0))

    def times_s(self, rate_hz: float) -> NDArray[np.float64] | None:
        """None if they are not there, do not rise, or are regular within LeRobot's own tolerance."""
        times_s = self.first_of([TIME]).astype(np.float64)
        is_regular = np.allclose(times_s, np.arange(len(times_s)) / rate_hz, rtol=1e-6, atol=1e-4)
        return None if is_regular or self.has_wrong_times else times_s

    @property
    def has_wrong_times(self) -> bool:
        times_s = self.first_of([TIME])
        return not (np.isfinite(times_s).all() and (np.diff(times_s) > 0).all())


def numbers(column: Any) -> NDArray[Any] | None:
    """As (rows, numbers). None unless every row has as many."""
    n_rows = len(column)
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    column = column.storage if isinstance(column, pa.ExtensionArray) else column
    while hasattr(column.type, "value_field") and not column.null_count:
        if len(column.value_lengths().unique()) != 1:
            return None
        column = column.flatten()
    is_number = any(
        test(column.type) for test in (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean)
    )
    if not is_number or column.null_count or not len(column):
        return None
    return np.asarray(column.to_numpy(zero_copy_only=False)).reshape(n_rows, -1)


def episodes_in(path: Path, only: int | None, problems: list[str]) -> list[EpisodeRows]:
    """`only` is the episode that the file's name gives."""
    try:
        with pq.ParquetFile(path) as file:
            n_rows, names = file.metadata.num_rows, [n for n in _READ_FIRST if n in file.schema_arrow.names]
            table = file.read(names)
    except PARQUET_ERRORS as error:
        problems.append(unreadable(path, error))
        return []
    found = {name: values[:, 0] for name in names if (values := numbers(table[name])) is not None}
    owners = found.get("episode_index")
    if only is not None:
        if owners is not None and (owners != only).any():
            problems.append(f"{path} has rows of another episode_index. It was taken by its name.")
        owners = np.full(n_rows, only)
    if owners is None or not n_rows:
        problems.append(f"{path} has no rows with an episode_index.")
        return []
    return [
        EpisodeRows(int(owners[a]), b - a, {name: values[a:b] for name, values in found.items()})
        for a, b in pairwise([0, *(np.flatnonzero(np.diff(owners)) + 1).tolist(), n_rows])
    ]


def rows_of(
    path: Path, names: Collection[str], problems: list[str], texts: Collection[str] = ()
) -> Generator[dict[str, Any], None, None]:
    """Every row: by name, flat numbers, a picture's file or a text. What cannot be read is left out."""
    with pq.ParquetFile(path, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file:
        present = [name for name in file.schema_arrow.names if name in names or name in texts]
        for group in range(file.num_row_groups):
            left = file.metadata.row_group(group).num_rows
            try:
                for batch in file.iter_batches(_BATCH_ROWS, [group], present, use_threads=False):
                    columns = {n: batch[n].to_pylist() if n in texts else _values(batch[n]) for n in present}
                    left -= len(batch)
                    for at in range(len(batch)):
                        yield {name: each[at] for name, each in columns.items() if each[at] is not None}
            except PARQUET_ERRORS as error:
                problems.append(unreadable(path, error))
            yield from repeat({}, left)


def first_row(path: Path, names: Collection[str]) -> dict[str, Any]:
    with contextlib.suppress(*PARQUET_ERRORS), contextlib.closing(rows_of(path, names, [])) as rows:
        return next(rows, {})
    return {}


def _values(column: Any) -> Any:
    if pa.types.is_struct(column.type):
        return column.to_pylist()
    if (whole := numbers(column)) is not None:
        return whole
    return [None if (row := numbers(column[at : at + 1])) is None else row[0] for at in range(len(column))]
