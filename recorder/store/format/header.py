"""What a dataset holds, and how that is spelt in zarr format 2."""

import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from recorder.media.codecs import SWAPPED_JPEG, encode_frame, frame_codec
from recorder.schema.errors import REPAIR, DatasetError, NewerFormat
from recorder.store.format.documents import CHECKSUM, MAX_JSON_BYTES, converted, document_of, parse_json
from recorder.store.format.paths import MAX_ID_LENGTH, DatasetPaths, neighbouring_format, refuse_importable

FORMAT = "robot-recorder"
FORMAT_VERSION = 2
MAX_CHUNK_BYTES = 1 << 28
# A writer never has more steps than this past the commit point, so recovery need not list folders.
MAX_PENDING_STEPS = 512

_KEY = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}")
VIDEO_CODECS = ("h264", "video")  # The second is imported, and each of its files names its own codec.
EXPORTED_AS_JPEG = (SWAPPED_JPEG, *VIDEO_CODECS)  # Trainers cannot read these.
LOSSY_CODECS = ("jpeg", *EXPORTED_AS_JPEG)
_CODECS = ("rows", "png", "lossless", *LOSSY_CODECS)
_PNG = {"id": "imagecodecs_png"}
_AS_BGR = {"colorspace_data": 8}  # libjpeg-turbo's JCS_EXT_BGR
_BLOSC = {"id": "blosc", "cname": "lz4", "clevel": 5, "shuffle": 2, "blocksize": 0}


@dataclass(frozen=True)
class ArraySpec:
    """How one array is stored. `shape` is one step's. Codecs other than "rows" take a frame a step."""

    key: str
    shape: tuple[int, ...]
    dtype: str
    codec: str = "rows"
    attrs: dict[str, Any] = field(default_factory=dict)
    group: str = "data"
    jpeg_quality: int = 90

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(int(n) for n in self.shape))
        if not _KEY.fullmatch(self.key) or not _KEY.fullmatch(self.group):
            raise DatasetError(f"{self.key!r} cannot name an array: use letters, digits, '_', '.' and '-'.")
        if self.codec not in _CODECS:
            raise DatasetError(f"{self.key}: unknown codec {self.codec!r}; use {', '.join(_CODECS)}.")
        try:
            dtype = np.dtype(self.dtype)
        except (TypeError, ValueError, SyntaxError):
            raise DatasetError(f"{self.key}: {self.dtype!r} is not a numpy dtype.") from None
        if dtype.kind not in ("biufS" if self.group == "meta" else "biuf"):
            raise DatasetError(f"{self.key}: dtype {self.dtype} is not a plain number.")
        if any(n < 1 for n in self.shape):
            raise DatasetError(f"{self.key}: shape {self.shape} holds nothing; leave the array out.")
        if self.codec in LOSSY_CODECS and (dtype != np.uint8 or self.shape[2:] != (3,)):
            raise DatasetError(
                f"{self.key}: {self.codec} takes uint8 (height, width, 3); use the lossless codec."
            )
        if self.codec == "png" and (
            dtype not in (np.uint8, np.uint16) or len(self.shape) < 2 or self.shape[2:] not in ((), (3,))
        ):
            raise DatasetError(f"{self.key}: png takes uint8 or uint16, grey or RGB; use the lossless codec.")
        if self.codec in VIDEO_CODECS and (self.shape[0] % 2 or self.shape[1] % 2 or self.group != "data"):
            raise DatasetError(
                f"{self.key}: {self.codec} takes images in data/ with even sides; use the jpeg codec."
            )

    @property
    def is_by_stream(self) -> bool:
        """Whether it has a column for each stream of the rig."""
        return self.group == "quality" and self.key in ("offset_s", "flags") and "columns" in self.attrs

    def blank(self) -> Any:
        """The zeros that stand for a step of something absent. A picture's are a camera's frame."""
        zeros = np.zeros(self.shape, self.dtype)
        return zeros if self.codec == "rows" else encode_frame(zeros, frame_codec(self.codec))


class StoredArray(msgspec.Struct, frozen=True, dict=True):
    """An array with its chunking settled. Chunks split the time axis only."""

    spec: ArraySpec
    chunk_steps: int

    def __post_init__(self) -> None:
        if self.is_frames and self.chunk_steps != 1:
            raise DatasetError(f"{self.spec.key}: frames are stored one to a chunk; remove its chunk length.")
        if not 0 < self.chunk_steps * self.step_bytes <= MAX_CHUNK_BYTES:
            raise DatasetError(
                f"{self.spec.key}: a chunk of {self.chunk_steps} steps is out of range; "
                f"it must hold at least one step and at most {MAX_CHUNK_BYTES >> 20} MiB."
            )

    @cached_property
    def name(self) -> str:
        return f"{self.spec.group}/{self.spec.key}"

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.spec.dtype)

    @cached_property
    def is_frames(self) -> bool:
        return self.spec.codec != "rows"

    @cached_property
    def is_video(self) -> bool:
        """Kept in `videos/`, with no zarr array."""
        return self.spec.codec in VIDEO_CODECS

    @cached_property
    def step_bytes(self) -> int:
        return math.prod(self.spec.shape) * self.dtype.itemsize

    def folder(self, paths: DatasetPaths) -> str:
        return f"{paths.store}/{self.name}"

    def chunk_names(self, indices: Iterable[int]) -> Iterator[str]:
        other_axes = ".0" * len(self.spec.shape)
        return (f"{index}{other_axes}" for index in indices)

    def chunk_path(self, paths: DatasetPaths, index: int) -> str:
        return f"{paths.store}/{self.name}/{index}{'.0' * len(self.spec.shape)}"

    def zarray_path(self, paths: DatasetPaths) -> str:
        return f"{paths.store}/{self.name}/.zarray"

    def zarray(self, length: int) -> dict[str, Any]:
        # Only `id` and `level`: the copies of this codec in Diffusion Policy and UMI refuse newer keys.
        jpeg = {"id": "imagecodecs_jpeg", "level": self.spec.jpeg_quality}
        compressors = {"rows": None, "jpeg": jpeg, SWAPPED_JPEG: jpeg | _AS_BGR, "png": _PNG}
        return {
            "zarr_format": 2,
            "shape": [length, *self.spec.shape],
            "chunks": [self.chunk_steps, *self.spec.shape],
            "dtype": self.dtype.str,
            "compressor": (compressors | {"lossless": _BLOSC})[self.spec.codec],
            "fill_value": {"S": "", "b": False}.get(self.dtype.kind, 0),
            "filters": None,
            "order": "C",
        }

    def zarray_bytes(self, length: int) -> bytes:
        return msgspec.json.encode(self.zarray(length))


ENDS = StoredArray(ArraySpec("episode_ends", (), "int64", group="meta"), 1024)
IDS = StoredArray(ArraySpec("episode_ids", (), f"S{MAX_ID_LENGTH}", group="meta"), 256)
GROUPS = ("data", "meta", "quality", "checksums")


class Header(msgspec.Struct, frozen=True, kw_only=True):
    """The store's root attributes."""

    format: str = FORMAT
    format_version: int = FORMAT_VERSION
    rate_hz: float
    generation: int = 0  # rises whenever committed steps are taken away or replaced
    reference_rotations: dict[str, list[float]] = {}
    layout: tuple[StoredArray, ...]
    checksum_chunk_steps: int = 512

    def __post_init__(self) -> None:
        if not 0 < self.rate_hz < math.inf or len({array.name for array in self.layout}) != len(self.layout):
            raise ValueError("it needs a positive rate_hz, and arrays with distinct names")
        if any(array.spec.group not in ("data", "quality") for array in self.layout):
            raise ValueError("its arrays belong in data or quality")
        _ = self.checksums  # which refuses an empty layout and a wrong chunk length

    @property
    def checksums(self) -> StoredArray:
        """The CRC-32 of every step of every array, committed with the steps."""
        columns = [array.name for array in self.layout]
        spec = ArraySpec("crc32", (len(columns),), "uint32", attrs={"columns": columns}, group="checksums")
        return StoredArray(spec, self.checksum_chunk_steps)

    @property
    def step_arrays(self) -> tuple[StoredArray, ...]:
        """Those that are zarr arrays."""
        return (*(array for array in self.layout if not array.is_video), self.checksums)

    @property
    def videos(self) -> tuple[StoredArray, ...]:
        return tuple(array for array in self.layout if array.is_video)


def ascii_json(value: Any) -> bytes:
    """zarr 2 reads attributes as ASCII."""
    return json.dumps(msgspec.to_builtins(value), indent=1, allow_nan=False).encode()


def header_json(header: Header) -> bytes:
    return ascii_json(document_of(header))


def read_json(path: str, paths: DatasetPaths | None = None) -> dict[str, Any]:
    try:
        with paths.open(path) if paths else open(path, "rb") as file:
            value = parse_json(file.read(MAX_JSON_BYTES + 1))
    except OSError as error:
        raise DatasetError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise DatasetError(f"{path} is damaged ({error}).", fix=REPAIR) from error
    if not isinstance(value, dict):
        raise DatasetError(f"{path} is damaged (not a JSON object).", fix=REPAIR)
    return value


def read_length(paths: DatasetPaths, array: StoredArray) -> int:
    """The length that zarr sees, which may run ahead of the commit point."""
    path = array.zarray_path(paths)
    match read_json(path, paths).get("shape"):
        case [int(length), *_] if length >= 0:
            return length
    raise DatasetError(f"{path} is damaged (no valid shape).", fix=REPAIR)


def read_header(paths: DatasetPaths) -> Header:
    if paths.is_local and not os.path.isdir(paths.store):
        refuse_importable(paths.given)
        if refusal := neighbouring_format(paths.given, lambda name: os.path.exists(f"{paths.given}/{name}")):
            raise DatasetError(refusal, fix="Give another folder.")
        found = "is not a folder" if os.path.exists(paths.given) else "does not exist"
        if os.path.isdir(paths.given):
            found = "holds no replay_buffer.zarr"
        if os.path.exists(paths.pruning):
            raise DatasetError(f"A prune of {paths.root} is running or was cut short. Run `recorder repair`.")
        if os.path.isdir(paths.rebuilt):
            raise DatasetError(f"A repair of {paths.root} was cut short. Run `recorder repair` on it again.")
        raise DatasetError(f"{paths.given} {found}. Give the path of a dataset's folder.")
    attrs: Mapping[str, Any] = read_json(paths.attrs, paths) if paths.exists(paths.attrs) else {}
    if attrs.get("format") != FORMAT and os.path.exists(paths.spare_attrs):
        raise DatasetError(f"{paths.attrs} is missing or damaged.", fix=REPAIR)
    if attrs.get("format") != FORMAT:
        raise DatasetError(f"{paths.store} was not written by robot-recorder. Choose another folder.")
    where, version = paths.attrs, attrs.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise NewerFormat(
            f"{where} has format version {version}, and this robot-recorder knows versions up to "
            f"{FORMAT_VERSION}. Upgrade robot-recorder."
        )
    ours = {key: attrs[key] for key in (*Header.__struct_fields__, CHECKSUM) if key in attrs}
    try:  # a user may add attributes with zarr, and the checksum does not cover those
        return converted(ours, Header, needs_checksum=version != 1)
    except ValueError as error:
        raise DatasetError(f"{where} is damaged ({error}).", fix=REPAIR) from error
