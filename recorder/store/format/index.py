"""The commit point: `episode_ends`, and the id of each entry."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.schema.errors import REPAIR, DatasetError
from recorder.store.format.chunks import read_rows
from recorder.store.format.header import ENDS, IDS, StoredArray, read_length
from recorder.store.format.paths import DatasetPaths, check_id


def _read(paths: DatasetPaths, array: StoredArray, start: int, stop: int) -> NDArray[Any]:
    try:
        return read_rows(paths, array, start, stop)
    except DatasetError as error:
        raise DatasetError(f"{error}.", fix=REPAIR) from error


def read_ends(paths: DatasetPaths) -> NDArray[Any]:
    # The shape is read first: an entry's chunk is always in place before the shape covers it.
    ends = _read(paths, ENDS, 0, read_length(paths, ENDS))
    bad = np.flatnonzero(ends <= np.append(0, ends[:-1]))
    if bad.size:
        at = int(bad[0])
        raise DatasetError(
            f"{ENDS.folder(paths)} does not increase: entry {at} is {ends[at]}, after "
            f"{ends[at - 1] if at else 0}.",
            fix=REPAIR,
        )
    return ends


def read_ids(paths: DatasetPaths, start: int, stop: int) -> list[str]:
    """An id is durable before its entry of `episode_ends` exists, so those entries always have one."""
    ids = [raw.decode("ascii", "replace") for raw in _read(paths, IDS, start, stop).tolist()]
    try:
        return [check_id(episode_id) for episode_id in ids]
    except DatasetError as error:
        raise DatasetError(
            f"{IDS.folder(paths)} is damaged, or another program added episodes.", fix=REPAIR
        ) from error


def episode_spans(paths: DatasetPaths) -> dict[str, range]:
    """By id, in the dataset's order, the steps of each episode that has any."""
    ends = read_ends(paths).tolist()
    return dict(zip(read_ids(paths, 0, len(ends)), map(range, [0, *ends], ends), strict=True))
