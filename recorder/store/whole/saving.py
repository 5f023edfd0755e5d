"""Write any buffer as a plain zarr format 2 store or zip, a chunk at a time."""

import contextlib
import math
import os
import zipfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from recorder.schema.errors import DatasetError
from recorder.store.format.header import MAX_CHUNK_BYTES
from recorder.store.whole.bulk import ArrayWriter, Put, folder_put, put_groups, staged, zip_put
from recorder.store.whole.codecs import get_codec

TARGET_CHUNK_BYTES = 2_000_000
_NAMED = {
    "default": {"id": "blosc", "cname": "lz4", "clevel": 5, "shuffle": 0, "blocksize": 0},
    "disk": {"id": "blosc", "cname": "zstd", "clevel": 5, "shuffle": 2, "blocksize": 0},
}


def resolve_compressor(compressor: Any) -> Any:
    """A numcodecs codec from "default", "disk", a configuration or a codec; None stays None."""
    config = _NAMED.get(compressor) if isinstance(compressor, str) else compressor
    if isinstance(config, Mapping):
        return get_codec(dict(config))
    if compressor is None or hasattr(compressor, "get_config"):
        return compressor
    raise DatasetError(
        f'{compressor!r} is not a compressor: use "default", "disk", None or a numcodecs codec.'
    )


def save(
    path: str,
    data: Mapping[str, Any],
    meta: Mapping[str, Any],
    attrs: dict[str, Any],
    chunks: Any,
    compressors: Any,
) -> None:
    """Every option is checked before anything is written."""
    chunks_by_key = _by_key("chunks", chunks, data, None)
    codecs = _by_key("compressors", compressors, data, "default")
    arrays = [
        (f"data/{k}", a, _chunks(k, a, chunks_by_key[k]), resolve_compressor(codecs[k]))
        for k, a in data.items()
    ]
    arrays += [(f"meta/{key}", array, _chunks(key, array, None), None) for key, array in meta.items()]
    groups = {"data", "meta"}
    for name, *_ in arrays:
        if any(not part or part.startswith(".") for part in name.split("/")):
            raise DatasetError(f"{name!r} cannot name a zarr array.")
        while name := name.rpartition("/")[0]:
            groups.add(name)
    _require_new(path)
    try:
        with (
            staged(Path(path), partial(_require_new, path), only="new") as aside,
            contextlib.ExitStack() as stack,
        ):
            is_zip, new = path.lower().endswith(".zip"), aside / "new"
            put = zip_put(stack.enter_context(zipfile.ZipFile(new, "w"))) if is_zip else folder_put(new)
            put_groups(put, groups, attrs)
            for each in arrays:
                _put_array(put, *each)
    except OSError as error:
        raise DatasetError(f"Cannot write {path}: {error.strerror}. Nothing was saved.") from error


def _by_key(what: str, option: Any, data: Mapping[str, Any], default: Any) -> dict[str, Any]:
    if not isinstance(option, Mapping):
        return dict.fromkeys(data, option)
    if unknown := sorted(set(option) - set(data)):
        raise DatasetError(f"{what} names {', '.join(unknown)}; the keys are {', '.join(data)}.")
    return {key: option.get(key, default) for key in data}


def _chunks(key: str, array: Any, wanted: Any) -> tuple[int, ...]:
    step = [max(n, 1) for n in array.shape[1:]]
    step_bytes = math.prod(step) * array.dtype.itemsize
    if wanted is None:
        if not array.shape:
            return ()
        is_image = array.ndim > 3  # samplers want a few frames from anywhere
        wanted = 1 if is_image else max(1, min(len(array), -(-TARGET_CHUNK_BYTES // max(step_bytes, 1))))
    chunks = tuple(wanted) if isinstance(wanted, Sequence) else (wanted, *step)
    if len(chunks) != array.ndim or not all(isinstance(n, int | np.integer) and n > 0 for n in chunks):
        raise DatasetError(f"{key}: chunks must be a number of steps or {array.ndim} sizes, not {wanted!r}.")
    if max(math.prod(chunks) * array.dtype.itemsize, chunks[0] * step_bytes) > max(
        MAX_CHUNK_BYTES, step_bytes
    ):
        raise DatasetError(f"{key}: chunks of {chunks} span more than {MAX_CHUNK_BYTES >> 20} MiB of steps.")
    return tuple(map(int, chunks))


def _put_array(put: Put, name: str, array: Any, chunks: tuple[int, ...], codec: Any) -> None:
    text = get_codec({"id": "vlen-utf8"}) if array.dtype.hasobject else None
    zarray = {
        "zarr_format": 2,
        "shape": array.shape,
        "chunks": chunks,
        "dtype": array.dtype.str,
        "compressor": codec and {k: v for k, v in codec.get_config().items() if v is not None},
        "fill_value": {"b": False, "i": 0, "u": 0, "f": 0.0}.get(array.dtype.kind),
        "filters": text and [text.get_config()],
        "order": "C",
    }

    def encode(chunk: Any) -> bytes:
        try:
            chunk = text.encode(chunk) if text else chunk
            data = codec.encode(chunk) if codec else chunk
        except Exception as error:  # each codec has its own
            raise DatasetError(f"{name}: cannot encode chunks of {chunks} ({error}).") from error
        return data.tobytes() if isinstance(data, np.ndarray) else bytes(data)

    writer = ArrayWriter(put, name, zarray, getattr(array, "attrs", {}), encode)
    steps, size = (array, chunks[0]) if array.shape else (array.reshape(1), 1)
    for index, start in enumerate(range(0, len(steps), size)):
        writer.put_band(index, steps[start : start + size])


def _require_new(path: str) -> None:
    if os.path.lexists(path):
        raise DatasetError(f"{path} already exists, and is never overwritten. Choose a new path.")
