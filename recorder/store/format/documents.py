"""Our JSON files. Each has a checksum of its values, so its spacing and line ends may change."""

import json
import os
import zlib
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from recorder.schema.episodes import with_tidy_names
from recorder.schema.errors import REPAIR, DatasetError
from recorder.store.format.fs import FileSystem
from recorder.store.format.paths import DatasetPaths

_S = TypeVar("_S", bound=msgspec.Struct)
MAX_JSON_BYTES, _MAX_JSON_DEPTH = 1 << 26, 100
CHECKSUM = "crc32"
_USUAL_BYTES = 32 << 10
_NEVER_UNCHECKED = {CHECKSUM, "sealed", "edits"}  # format 1 had neither checksums nor these keys


def parse_json(data: bytes) -> Any:
    """Raises ValueError, also for what is too large or too deep for the code that will walk it."""
    if len(data) > MAX_JSON_BYTES:
        raise ValueError(f"it is over {MAX_JSON_BYTES >> 20} MiB")
    try:
        value = json.loads(data)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    level = [value] if data.count(b"[") + data.count(b"{") > _MAX_JSON_DEPTH else []
    for _ in range(_MAX_JSON_DEPTH):
        if not level:
            return value
        parts = (
            each.values() if isinstance(each, dict) else each
            for each in level
            if isinstance(each, dict | list)
        )
        level = [child for part in parts for child in part]
    raise ValueError("it is nested too deeply")


def _crc32(document: Mapping[str, Any]) -> int:
    values = {key: value for key, value in document.items() if key != CHECKSUM}
    return zlib.crc32(json.dumps(values, sort_keys=True, separators=(",", ":")).encode())


def document_of(value: msgspec.Struct) -> dict[str, Any]:
    document: dict[str, Any] = json.loads(msgspec.json.encode(value))  # the values as a reader will find them
    return document | {CHECKSUM: _crc32(document)}


def encoded(value: msgspec.Struct) -> bytes:
    return msgspec.json.format(msgspec.json.encode(document_of(value))) + b"\n"


def converted(document: Any, kind: type[_S], *, needs_checksum: bool = False) -> _S:
    """Raises ValueError."""
    is_checked = isinstance(document, dict) and (needs_checksum or _NEVER_UNCHECKED & document.keys())
    if is_checked and document.get(CHECKSUM) != _crc32(document):
        raise ValueError("it does not match its checksum")
    try:
        return msgspec.convert(document, kind)
    except (msgspec.ValidationError, DatasetError) as error:
        raise ValueError(str(error)) from error


def read_document(path: str, paths: DatasetPaths | None = None) -> bytes | None:
    """None if there is no such file."""
    try:
        with paths.open(path) if paths else open(path, "rb") as file:
            # Asking for the limit at once has the kernel map that much memory, which costs more than reading.
            start = file.read(_USUAL_BYTES)
            return start if len(start) < _USUAL_BYTES else start + file.read(MAX_JSON_BYTES)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise DatasetError(f"Cannot read {path}: {error.strerror}.") from error


def decoded(path: str, data: bytes, kind: type[_S]) -> _S:
    try:
        return converted(parse_json(data), kind)
    except ValueError as error:
        raise DatasetError(f"{path} is damaged ({error}).", fix=REPAIR) from error


def read_struct(path: str, kind: type[_S], paths: DatasetPaths | None = None) -> _S | None:
    """None if there is no such file."""
    return None if (data := read_document(path, paths)) is None else decoded(path, data, kind)


def write_struct(fs: FileSystem, path: str, value: msgspec.Struct, *, via: str) -> None:
    fs.publish(path, encoded(value), via=via)


def changed(value: _S, **changes: Any) -> _S:
    """A copy with changes, refused now if it could not be read back later."""
    try:
        text = msgspec.json.encode(
            msgspec.structs.replace(value, **with_tidy_names(changes)), enc_hook=_plain
        )
        return msgspec.json.decode(text, type=type(value))
    except (ValueError, TypeError, msgspec.MsgspecError) as error:
        raise DatasetError(f"Cannot store this {type(value).__name__}: {error}.") from error


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"{type(value).__name__} is not JSON")
