"""TFRecord files of tf.train.Example messages, streamed a value at a time.

An RLDS episode is one message, and protobuf's own library holds a whole message in memory.
"""

import contextlib
import os
import struct
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, BinaryIO

import google_crc32c
import numpy as np
from numpy.typing import NDArray

BYTES, FLOATS, INTEGERS = 1, 2, 3  # the fields of a tf.train.Feature
MAX_RECORD_BYTES = 2**31 - 1  # protobuf's limit
_HEADER = struct.Struct("<QI")
_BLOCK_BYTES = 1 << 20
_SIZE_BYTES = 5
_STRING = b"\x0a"  # the tag of field 1, with a length


class RecordTooLarge(Exception):
    pass


def write_record(file: BinaryIO, features: Iterable[tuple[str, int, Iterable[bytes]]]) -> None:
    """Each feature is a name, a kind, and its values as `pack` or `string` gives them."""
    header_at = file.tell()
    file.write(bytes(_HEADER.size))
    start = file.tell()
    with _nested(file, (1, b"")):
        for name, kind, values in features:
            packed = () if kind == BYTES else ((1, b""),)
            with _nested(file, (1, string(name.encode())), (2, b""), (kind, b""), *packed):
                for value in values:
                    file.write(value)
                    if file.tell() - start > MAX_RECORD_BYTES:
                        raise RecordTooLarge
    size = file.tell() - start
    file.seek(header_at)
    file.write(_header(size))
    file.write(_checksum(file, size))


def read_records(file: BinaryIO) -> Iterator[dict[str, tuple[int, range]]]:
    """Each record's features: their kinds, and where their lists lie. Raises ValueError for damage."""
    at, end = 0, file.seek(0, os.SEEK_END)
    while at < end:
        file.seek(at)
        header = file.read(_HEADER.size)
        size = int.from_bytes(header[:8], "little")
        if header != _header(size) or _checksum(file, size) != file.read(4):
            raise ValueError("a checksum differs")
        at = file.tell()
        [(_, entries)] = _fields(file, range(at - 4 - size, at - 4))
        features = {}
        for _, entry in _fields(file, entries):
            (_, name), (_, feature) = _fields(file, entry)
            [features[_read(file, name).decode()]] = _fields(file, feature)
        yield features


def read_values(file: BinaryIO, place: range) -> Iterator[bytes]:
    """The strings of a list, or its packed numbers as one."""
    return (_read(file, value) for _, value in _fields(file, place))


def holds(file: BinaryIO, kind: int, place: range, values: Iterable[bytes]) -> bool:
    """Whether the list at `place` is exactly what `write_record` makes of these values."""
    if kind != BYTES:
        [(_, place)] = _fields(file, place)
    file.seek(place.start)
    return all(file.read(len(value)) == value for value in values) and file.tell() == place.stop


def pack(kind: int, values: NDArray[Any]) -> bytes:
    """A block of steps. For BYTES, each step is a string: its text, or else its array's own bytes."""
    if kind == FLOATS:
        return values.astype("<f4").tobytes()
    if kind == INTEGERS:
        return _varints(values.astype(np.int64).view(np.uint64).ravel())
    if values.dtype.hasobject:
        return b"".join(string(text.encode()) * len(list(run)) for text, run in groupby(values.tolist()))
    rows = np.ascontiguousarray(values).reshape(len(values), -1).view(np.uint8)
    prefix = np.frombuffer(_STRING + _varint(rows.shape[1]), np.uint8)
    return np.hstack([np.broadcast_to(prefix, (len(rows), len(prefix))), rows]).tobytes()


def string(value: bytes) -> bytes:
    return _STRING + _varint(len(value)) + value


def _varints(values: NDArray[np.uint64]) -> bytes:
    if (bits := int(values.max(initial=0)).bit_length()) <= 7:
        return values.astype(np.uint8).tobytes()
    rests = values[:, None] >> np.arange(0, bits, 7, dtype=np.uint64)
    is_needed = rests > 0
    is_needed[:, 0] = True
    return (rests.astype(np.uint8) & 127 | (rests > 127).astype(np.uint8) << 7)[is_needed].tobytes()


@contextlib.contextmanager
def _nested(file: BinaryIO, *fields: tuple[int, bytes]) -> Iterator[None]:
    """Fields that lie one inside the other and end together, each as its number and its first bytes.

    Their sizes are filled in afterwards, as varints padded to a fixed width.
    """
    start = file.tell()
    file.write(bytes(sum(1 + _SIZE_BYTES + len(first) for _, first in fields)))
    yield
    end, heads = file.tell(), b""
    for number, first in fields:
        size = end - start - len(heads) - 1 - _SIZE_BYTES
        heads += bytes([number << 3 | 2]) + _varint(size, _SIZE_BYTES) + first
    file.seek(start)
    file.write(heads)
    file.seek(end)


def _varint(value: int, width: int = 1) -> bytes:
    out = bytearray()
    while value > 127 or len(out) < width - 1:
        out.append(value & 127 | 128)
        value >>= 7
    return bytes([*out, value])


def _fields(file: BinaryIO, place: range) -> Iterator[tuple[int, range]]:
    at = place.start
    while at < place.stop:
        tag, *rest = _read(file, range(at, at + 1 + _SIZE_BYTES))
        size = width = 0
        for width, byte in enumerate(rest, 1):
            size |= (byte & 127) << 7 * (width - 1)
            if byte < 128:
                break
        at += 1 + width + size
        if tag & 7 != 2 or at > place.stop:
            raise ValueError("a field is malformed")
        yield tag >> 3, range(at - size, at)


def _read(file: BinaryIO, place: range) -> bytes:
    file.seek(place.start)
    return file.read(len(place))


def _header(size: int) -> bytes:
    return _HEADER.pack(size, _masked(google_crc32c.value(size.to_bytes(8, "little"))))


def _checksum(file: BinaryIO, size: int) -> bytes:
    """Of the next `size` bytes."""
    crc = 0
    for at in range(0, size, _BLOCK_BYTES):
        crc = google_crc32c.extend(crc, file.read(min(_BLOCK_BYTES, size - at)))
    return _masked(crc).to_bytes(4, "little")


def _masked(crc: int) -> int:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
