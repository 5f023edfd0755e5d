"""An array in zarr format 3, which zarr-python decodes. Importing this needs zarr 3."""

import asyncio
from collections.abc import Callable
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.abc.store import RangeByteRequest, SuffixByteRequest
from zarr.storage import MemoryStore, StorePath

from recorder.foreign.zarr_array import ZarrArray


class _ChunkFiles(MemoryStore):
    """Gives zarr our files, as its own stores take an outage or an unfetched link for a missing chunk."""

    def __init__(self, read: Callable[[str, int, int | None], bytes | None]) -> None:
        super().__init__(read_only=True)
        self._read, self.has_found = read, False

    async def get(self, key: str, prototype: Any = None, byte_range: Any = None) -> Any:
        start, size = getattr(byte_range, "offset", 0), None
        if isinstance(byte_range, RangeByteRequest):
            start, size = byte_range.start, byte_range.end - byte_range.start
        elif isinstance(byte_range, SuffixByteRequest):
            start, size = -byte_range.suffix, byte_range.suffix
        if (data := await asyncio.to_thread(self._read, key, start, size)) is None:
            return None
        if not data or size not in (None, len(data)):  # zarr would fill in what a shard lacks
            raise ValueError(f"{key} is cut short")
        self.has_found = True
        return prototype.buffer.from_bytes(data)


class Format3Array(ZarrArray):
    """Its `chunks` are those inside a shard, and each is read by itself."""

    METADATA = "zarr.json"

    def _parse(self, meta: dict[str, Any]) -> None:
        array: Any = zarr.Array.from_dict(StorePath(MemoryStore()), meta)
        self._parsed, self.chunks, self.attrs = array.metadata, array.chunks, dict(array.attrs)
        self.dtype = np.dtype(object) if array.dtype.kind == "T" else array.dtype.newbyteorder("=")
        self._fill = np.array(array.fill_value, self.dtype)
        names = (codec.to_dict()["name"] for codec in (*array.filters, *array.compressors))
        self.codec = "+".join(name.removeprefix("numcodecs.") for name in names) or "none"
        self._check_sizes()

    def _decoded(self, at: tuple[int, ...]) -> NDArray[Any] | None:
        files = _ChunkFiles(self._read_file)
        array = zarr.Array(zarr.AsyncArray(self._parsed, StorePath(files)))
        values = array[tuple(slice(i * n, (i + 1) * n) for i, n in zip(at, self.chunks, strict=True))]
        return np.asarray(values, self.dtype) if files.has_found else None
