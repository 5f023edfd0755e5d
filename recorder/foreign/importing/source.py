"""What a format's reader gives to an import: a layout, and episodes whose steps are read one by one."""

import contextlib
import io
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from recorder.media.codecs import PNG_END, SWAPPED_JPEG, encode_frame, frame_fault
from recorder.schema.errors import DatasetError
from recorder.store.format.header import ArraySpec
from recorder.store.format.layout import Layout

_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"


@dataclass(frozen=True)
class ImportOptions:
    """What the user has said. docs/importing.md describes each."""

    out: Path
    config: Path | None = None
    rate_hz: float | None = None
    task: str | None = None
    units: Mapping[str, str] = field(default_factory=dict)  # by key
    swap_colours: bool | None = None


class SourceStep(NamedTuple):
    """By key, a row of each array of numbers, and the stored bytes of each frame."""

    data: Mapping[str, Any]
    quality: Mapping[str, Any] = {}


@dataclass
class SourceEpisode:
    """A DatasetError from `steps` harms only this episode. The fields after it are those of a record."""

    name: str  # where it is in the source
    steps: Iterable[SourceStep]
    task: str = ""
    operator: str = ""
    stages: list[str] = field(default_factory=list)
    started_unix_s: float = 0.0
    metadata: dict[str, Any] = field(default_factory=dict)
    rig: dict[str, Any] = field(default_factory=dict)
    devices: dict[str, Any] = field(default_factory=dict)
    # These are read after the last step, so `steps` may fill them in.
    outcome: str | None = None
    ending: str = "truncated"
    has_rewards: bool = False
    counts: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    absent: list[str] = field(default_factory=list)
    control_steps: dict[str, int] = field(default_factory=dict)


@dataclass
class ImportSource:
    """`guesses` and `problems` are sentences for the user, and may grow while the episodes are read."""

    format: str
    layout: Layout
    episodes: Iterable[SourceEpisode]
    n_steps: int = 0  # an estimate, for the progress bar
    guesses: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


@contextlib.contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise DatasetError(
            f"This import needs {error.name}.", fix=f"In the checkout, run: pip install '.[{extra}]'"
        ) from error


def picture_spec(key: str, sample: bytes | NDArray[Any], attrs: dict[str, Any]) -> ArraySpec:
    """How to store a camera whose first frame is this encoded picture, or these pixels."""
    if isinstance(sample, np.ndarray):
        return ArraySpec(key, sample.shape, sample.dtype.name, "lossless", attrs)
    pixels = _decoded(key, sample, is_colour=attrs.get("role") == "image")
    jpeg_fault = frame_fault(_unpadded(sample), "jpeg", pixels.shape, pixels.dtype)
    codec = "lossless" if pixels.dtype not in (np.uint8, np.uint16) else "png" if jpeg_fault else "jpeg"
    return ArraySpec(key, pixels.shape, pixels.dtype.name, codec, attrs)


def picture_bytes(spec: ArraySpec, frame: bytes | NDArray[Any]) -> bytes:
    """The frame's own bytes where the array can hold them, and otherwise its pixels without loss."""
    if not isinstance(frame, np.ndarray):
        fault = frame_fault(kept := _unpadded(frame), spec.codec, spec.shape, np.dtype(spec.dtype))
        if not fault:
            return kept
        if spec.codec in ("jpeg", SWAPPED_JPEG):
            raise DatasetError(f"{spec.key}: a frame {fault}.")
        frame = _decoded(spec.key, frame, is_colour=spec.shape[2:] == (3,))
    if (frame.shape, frame.dtype) != (spec.shape, spec.dtype):
        raise DatasetError(
            f"{spec.key}: a frame is {frame.shape} {frame.dtype}, and the first is {spec.shape} {spec.dtype}."
        )
    return encode_frame(frame, spec.codec, spec.jpeg_quality)


def _unpadded(frame: bytes) -> bytes:
    """A table of pictures pads each to the length of the longest."""
    end = _JPEG_END if frame.startswith(_JPEG_START) else PNG_END
    return frame[: at + len(end)] if (at := frame.rfind(end)) >= 0 else frame


def _decoded(key: str, frame: bytes, *, is_colour: bool) -> NDArray[Any]:
    from PIL import Image

    try:
        with Image.open(io.BytesIO(frame)) as image:
            is_wide = image.mode in ("I", "I;16", "F")
            pixels = np.asarray(
                image if is_wide or (image.mode == "L" and not is_colour) else image.convert("RGB")
            )
            # Pillow before 10.3 widens a 16-bit PNG.
            return pixels.astype(np.uint16) if is_wide and image.format == "PNG" else pixels
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise DatasetError(f"{key}: a frame is damaged, or is no picture.") from error


def counting_order(name: object) -> list[Any]:
    """A key to sort by, under which demo_10 comes after demo_9."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", str(name))]
