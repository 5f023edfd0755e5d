"""What an archive's objects are called, and what they hold. No I/O."""

import hashlib
import zlib
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from recorder.schema.episodes import CORRECTIONS, EpisodeRecord, Label
from recorder.store.format.header import Header, StoredArray

ARCHIVE_FORMAT, ARCHIVE_VERSION = "robot-recorder-archive", 1
MARKER = "archive.json"
MAX_FRAME_PARTS = 7  # which, with the rows, the raw log and the manifest, makes ten objects

Facts = dict[str, Any]  # each field of a label, with None for no correction, and `discarded`
_S = TypeVar("_S", bound=msgspec.Struct)


class Marker(msgspec.Struct, frozen=True, kw_only=True):
    """`archive.json`. The one in a layout's folder has a header, and the one at the top has none."""

    format: str = ARCHIVE_FORMAT
    format_version: int = ARCHIVE_VERSION
    id: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{16}$")]  # the same wherever it is moved or mounted
    header: Header | None = None


class FrameIndex(msgspec.Struct, frozen=True, omit_defaults=True):
    """The size and the CRC-32 of each frame of one array, as little-endian 32-bit numbers."""

    sizes: bytes
    crcs: bytes
    key_steps: list[int] = []  # of a video
    head: bytes = b""  # a video's bytes before its first frame, so that decoding needs no second request


class Manifest(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    """`episodes/<id>.json`. An episode is in the archive from the moment that this is."""

    record: EpisodeRecord
    label: Label
    part_steps: int  # how many steps each object of frames holds
    frames: dict[str, FrameIndex]
    log_bytes: int
    log_crc32: int

    def sizes(self, array: StoredArray) -> NDArray[np.uint32]:
        return np.frombuffer(self.frames[array.name].sizes, "<u4")

    def crcs(self, array: StoredArray) -> NDArray[np.uint32]:
        return np.frombuffer(self.frames[array.name].crcs, "<u4")


class LabelEdit(msgspec.Struct, frozen=True):
    """`labels/<id>/<number>-<random>.json`. It holds only what changed, so that it erases nothing else."""

    changes: Facts
    by: str
    unix_s: float

    def __post_init__(self) -> None:
        label_of(NO_FACTS | self.changes)


class _Checked(msgspec.Struct):
    crc32: int
    content: msgspec.Raw


def with_checksum(value: msgspec.Struct) -> bytes:
    content = msgspec.json.encode(value)
    return msgspec.json.encode(_Checked(zlib.crc32(content), msgspec.Raw(content)))


def checked(data: bytes, kind: type[_S]) -> _S:
    """Raises ValueError."""
    try:
        found = msgspec.json.decode(data, type=_Checked)
        if zlib.crc32(found.content) != found.crc32:
            raise ValueError("it does not match its checksum")
        return msgspec.json.decode(found.content, type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from error


def digest_of(record: EpisodeRecord) -> str:
    """The same for any two copies of an episode that hold the same steps."""
    content = msgspec.json.encode([record.steps, sorted(record.checksums.items())])
    return hashlib.sha256(content).hexdigest()[:16]


def manifest_name(episode_id: str) -> str:
    return f"episodes/{episode_id}.json"


def object_name(record: EpisodeRecord, ending: str) -> str:
    """Named for its content, so that two writers of one name write the same bytes."""
    return f"objects/{record.id}/{digest_of(record)}.{ending}"


def log_name(record: EpisodeRecord, log_crc32: int) -> str:
    return object_name(record, f"{log_crc32:08x}.mcap")


def facts_of(label: Label, *, discarded: bool = False) -> Facts:
    return dict.fromkeys(CORRECTIONS) | msgspec.to_builtins(label) | {"discarded": discarded}


def label_of(facts: Mapping[str, Any]) -> Label:
    return msgspec.convert({name: value for name, value in facts.items() if value is not None}, Label)


def after_edits(label: Label, edits: Iterable[LabelEdit]) -> Facts:
    facts = facts_of(label)
    for edit in edits:
        facts |= edit.changes
    return facts


NO_FACTS = facts_of(Label())
