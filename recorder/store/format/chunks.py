"""Steps to chunk bytes and back."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.media.codecs import decode_frame, frame_fault
from recorder.schema.errors import DatasetError
from recorder.store.format.header import StoredArray
from recorder.store.format.paths import DatasetPaths


def encode_step(array: StoredArray, value: Any) -> bytes:
    """The bytes that one step takes on disk. Refuses a value that would not read back as itself."""
    if not array.is_frames:
        return _encode_row(array, value)
    if not isinstance(value, bytes | bytearray | memoryview):
        raise DatasetError(f"{array.name} takes an encoded frame as bytes, not {type(value).__name__}.")
    frame = bytes(value)
    if fault := frame_fault(frame, array.spec.codec, array.spec.shape, array.dtype):
        raise DatasetError(f"{array.name}: the frame {fault}.")
    return frame


def _encode_row(array: StoredArray, value: Any) -> bytes:
    try:
        given = np.asarray(value)
    except ValueError as error:
        raise DatasetError(f"{array.name}: {error}") from error
    shape = array.spec.shape
    if given.dtype.kind not in "biuf":
        raise DatasetError(f"{array.name} takes numbers, not {value!r:.80}.")
    if given.shape != shape and {given.shape, shape} != {(), (1,)}:
        raise DatasetError(f"{array.name} takes steps of shape {shape}, not {given.shape}.")
    row = given
    if given.dtype != array.dtype:
        with np.errstate(all="ignore"):
            row = given.astype(array.dtype)
        if array.dtype.kind != "f" and row.tolist() != given.tolist():
            raise DatasetError(f"{array.name}: {given.tolist()} does not fit {array.dtype}.")
    if array.dtype.kind == "f" and not _is_finite(row):
        raise DatasetError(f"{array.name}: {given.tolist()} is not finite in {array.dtype}.")
    return row.tobytes()


def _is_finite(row: NDArray[Any]) -> bool:
    # For a handful of numbers, numpy's overhead is several times the work.
    return all(map(math.isfinite, row.ravel().tolist())) if row.size <= 32 else bool(np.isfinite(row).all())


def decode_step(array: StoredArray, step: int, frame: bytes, out: NDArray[Any]) -> None:
    if fault := frame_fault(frame, array.spec.codec, array.spec.shape, array.dtype):
        raise DatasetError(f"{array.name}: the frame of step {step} {fault}.")
    try:
        decode_frame(frame, array.spec.codec, out)
    except (RuntimeError, ValueError) as error:
        raise DatasetError(f"{array.name}: the frame of step {step} does not decode ({error}).") from error


def read_chunk(paths: DatasetPaths, array: StoredArray, index: int) -> bytes:
    path = array.chunk_path(paths, index)
    try:
        with paths.open(path) as file:
            data = file.read()
    except OSError as error:
        fault = "is missing" if isinstance(error, FileNotFoundError) else f"is unreadable ({error.strerror})"
    else:
        size = array.chunk_steps * array.step_bytes
        if array.is_frames or len(data) == size:
            return data
        fault = f"has {len(data)} bytes instead of {size}"
    raise DatasetError(
        f"{array.name}: the chunk from step {index * array.chunk_steps} {fault}: "
        f"{path.removeprefix(paths.root + '/')}"
    )


def read_rows(paths: DatasetPaths, array: StoredArray, start: int, stop: int) -> NDArray[Any]:
    parts = []
    steps, size = array.chunk_steps, array.step_bytes
    for index in range(start // steps, -(-stop // steps)) if stop > start else ():
        first = index * steps
        chunk = memoryview(read_chunk(paths, array, index))
        parts.append(chunk[max(start - first, 0) * size : (stop - first) * size])
    return np.frombuffer(bytearray().join(parts), array.dtype).reshape(-1, *array.spec.shape)


class RowTail:
    """The rows of an array from the start of its last, partial chunk."""

    def __init__(self, paths: DatasetPaths, array: StoredArray, length: int) -> None:
        self.array = array
        self._index = length // array.chunk_steps
        self._size = array.chunk_steps * array.step_bytes
        self._rows = bytearray(read_rows(paths, array, self._index * array.chunk_steps, length).tobytes())

    def add(self, row: bytes) -> None:
        self._rows += row

    def take_chunks(self) -> list[tuple[int, bytes]]:
        """The chunks to write, by index, padded as zarr requires. Full ones are then forgotten."""
        chunks = [
            (self._index + n, bytes(self._rows[at : at + self._size]).ljust(self._size, b"\0"))
            for n, at in enumerate(range(0, len(self._rows), self._size))
        ]
        full = len(self._rows) // self._size
        self._index += full
        del self._rows[: full * self._size]
        return chunks
