"""What an archive's objects are called, and what they hold. No I/O."""

import hashlib
import re
import zlib
from typing import Annotated, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from recorder.schema.arrays import STAGE
from recorder.schema.episodes import EpisodeRecord
from recorder.schema.episodes.labels import Edits, Label
from recorder.store.format.documents import MAX_JSON_BYTES
from recorder.store.format.header import MAX_CHUNK_BYTES, Header, StoredArray
from recorder.store.format.paths import is_id

ARCHIVE_FORMAT, ARCHIVE_VERSION = "robot-recorder-archive", 2
MARKER = "archive.json"
MAX_FRAME_PARTS = 7  # which, with the rows, the raw log and the manifest, makes ten objects

MAX_EPISODE_STEPS = 10_000_000
_EDIT = re.compile(r"labels/[^/]+/([0-9a-f]{16})\.json|episodes/[^/]+=([0-9a-f]{16})\.edit")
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


class Manifest(msgspec.Struct, frozen=True, kw_only=True, dict=True, omit_defaults=True):
    """`episodes/<id>.json`. An episode is in the archive from the moment that this is."""

    record: EpisodeRecord
    label: Label = Label()  # only in format 1
    part_steps: Annotated[int, msgspec.Meta(ge=1)]  # how many steps each object of frames holds
    frames: dict[str, FrameIndex]
    log_bytes: Annotated[int, msgspec.Meta(ge=0)]
    log_crc32: int

    def __post_init__(self) -> None:
        if not 0 < (steps := self.record.steps) <= MAX_EPISODE_STEPS:
            raise ValueError(f"it claims {steps:,} steps, and the limit is {MAX_EPISODE_STEPS:,}")
        for name, index in self.frames.items():
            keys = [*index.key_steps, steps]
            if not len(index.sizes) == len(index.crcs) == 4 * steps or keys != sorted(set(keys)):
                raise ValueError(f"its list of the frames of {name} does not fit {steps:,} steps")
            if np.frombuffer(index.sizes, "<u4").max() > MAX_CHUNK_BYTES or keys[0] != (
                0 if index.head else steps
            ):
                raise ValueError(f"it claims an impossible frame of {name}")

    def sizes(self, array: StoredArray) -> NDArray[np.uint32]:
        return np.frombuffer(self.frames[array.name].sizes, "<u4")

    def crcs(self, array: StoredArray) -> NDArray[np.uint32]:
        return np.frombuffer(self.frames[array.name].crcs, "<u4")


class _Checked(msgspec.Struct):
    crc32: int
    content: msgspec.Raw


def with_checksum(value: msgspec.Struct) -> bytes:
    content = msgspec.json.encode(value)
    return msgspec.json.encode(_Checked(zlib.crc32(content), msgspec.Raw(content)))


def checked(data: bytes, kind: type[_S]) -> _S:
    """Raises ValueError."""
    if len(data) > MAX_JSON_BYTES:
        raise ValueError(f"it is over {MAX_JSON_BYTES >> 20} MiB")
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


def has_same_steps(first: EpisodeRecord, second: EpisodeRecord, edits: Edits) -> bool:
    """A merge writes corrected marks into its `stage` array, and it is still the same episode."""
    skipped = {f"data/{STAGE}": 0} if any(edit.field == "marks" for edit in edits) else {}
    return (first.steps, first.checksums | skipped) == (second.steps, second.checksums | skipped)


def manifest_name(episode_id: str) -> str:
    return f"episodes/{episode_id}.json"


def object_name(record: EpisodeRecord, ending: str) -> str:
    """Named for its content, so that two writers of one name write the same bytes."""
    return f"objects/{record.id}/{digest_of(record)}.{ending}"


def log_name(record: EpisodeRecord, log_crc32: int) -> str:
    return object_name(record, f"{log_crc32:08x}.mcap")


def edit_names(episode_id: str, edit_id: str) -> tuple[str, str]:
    """The second copy lies beside the manifests, so that losing `labels/` turns no failure good."""
    return f"labels/{episode_id}/{edit_id}.json", f"episodes/{episode_id}={edit_id}.edit"


def edit_id_in(name: str) -> str | None:
    return (match[1] or match[2]) if (match := _EDIT.fullmatch(name)) else None


def episode_id_in(name: str) -> str:
    """For a manifest or an edit. Any other name gives ""."""
    if match := re.fullmatch(r"episodes/([^/=]+)(?:\.json|=\w+\.edit)|labels/([^/]+)/[^/]+\.json", name):
        return found if is_id(found := match[1] or match[2]) else ""
    return ""
