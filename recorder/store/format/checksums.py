"""The CRC-32 of each step, and of each array over a whole episode."""

import zlib
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.store.format.header import StoredArray

_ONES = 0xFFFFFFFF


def row_checksums(rows: NDArray[Any]) -> list[int]:
    if not len(rows):
        return []
    return list(map(zlib.crc32, _as_strings(rows).tolist()))


def rows_match(rows: NDArray[Any], checksums: NDArray[np.uint32]) -> bool:
    """Whether these are the rows' checksums. One CRC of them all is far quicker than one for each row.

    A CRC is a remainder, so a row that is followed by its own leaves none, and nor does a run of such pairs.
    Whatever damage one row's CRC would show, this shows too. Damage to several rows escapes once in 2**32.
    """
    if len(rows) != len(checksums) or not len(rows):
        return len(rows) == len(checksums)
    strings = _as_strings(rows)
    pair, of_zeros = _pair_of(strings.itemsize)
    pairs = np.empty(len(rows), pair)
    # zlib inverts its register at both ends. These constants undo that, and leave the plain remainder.
    pairs["row"], pairs["crc"] = strings, checksums ^ of_zeros
    return zlib.crc32(pairs.view(np.uint8).data, _ONES) == _ONES


@lru_cache(256)
def _pair_of(row_bytes: int) -> tuple[np.dtype[Any], np.uint32]:
    return np.dtype([("row", f"V{row_bytes}"), ("crc", "<u4")]), np.uint32(zlib.crc32(bytes(row_bytes)))


def _as_strings(rows: NDArray[Any]) -> NDArray[Any]:
    flat = np.ascontiguousarray(rows).reshape(len(rows), -1)
    return flat.view(f"V{flat.shape[1] * flat.itemsize}").ravel()


def folded(
    arrays: Iterable[StoredArray], table: Any, so_far: Mapping[str, int] | None = None
) -> dict[str, int]:
    """The checksums that an episode's record holds, from a table with a row for each step."""
    pairs = zip(arrays, np.asarray(table, np.uint32).T, strict=True)
    return {a.name: zlib.crc32(column.tobytes(), so_far[a.name] if so_far else 0) for a, column in pairs}
