"""What a user can ask of an export, checked before any dataset is opened."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from recorder.schema.episodes.pairing import PAIRINGS
from recorder.schema.episodes.selection import Selection
from recorder.schema.errors import OptionError

MAX_IMAGE_SIDE = 4096
MAX_ACTION_SHIFT = 1000
MAX_POINTS = 65_536
_BOX = "--points-box goes with --points. It is the low x, y and z in metres, then the high: 0,0,0,1,1,0.5."


@dataclass(frozen=True, kw_only=True)
class ExportOptions(Selection):
    """The options of `recorder export`. docs/exporting.md describes each."""

    history_s: float | None = None
    rename: Mapping[str, str] = field(default_factory=dict)  # by old key, the new
    max_pause_s: float | None = None
    keep_h264: bool = False
    keys: tuple[str, ...] | None = None
    image_size: tuple[int, int] | None = None  # width, height
    rate_hz: float | None = None
    trim_idle: bool = False
    rotation: str | None = None
    action: str | None = None  # "pose" or "joint"
    action_shift: int = 0
    latency_s: Mapping[str, float] = field(default_factory=dict)  # by camera
    source_rate_hz: float | None = None
    source_pairing: str | None = None  # "next" or "previous"
    source_deltas: bool = False  # the actions that do not say what they are hold changes, and not targets
    units: Mapping[str, str] = field(default_factory=dict)  # by key, for the arrays that state none
    roles: Mapping[str, str] = field(default_factory=dict)  # by key
    gripper_width_m: float | None = None  # datasets hold only the share that is closed
    mixed_setups: bool = False
    bases: Mapping[str, tuple[float, ...]] = field(default_factory=dict)  # by arm, its base_pose
    camera_poses: bool = False
    points: int | None = None
    points_box_m: tuple[float, ...] | None = None  # the low corner, then the high one

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.history_s is not None and not (self.corrections and 0 <= self.history_s <= 60):
            raise OptionError("--history-s goes with --corrections, and is from 0 to 60 seconds.")
        if self.max_pause_s is not None and not 0.1 <= self.max_pause_s <= 3600:
            raise OptionError(f"--max-pause-s is from 0.1 to 3600 seconds, not {self.max_pause_s:g}.")
        for name in (
            name
            for name in self.rename.values()
            if not re.fullmatch(r"[A-Za-z0-9_][\w.-]{0,127}", name, re.A)
        ):
            raise OptionError(
                f"--rename cannot give the name {name!r}. Use letters, digits, '_', '.' and '-'."
            )
        if self.rotation not in (None, "rotvec", "quat", "6d"):
            raise OptionError(f"--rotation is rotvec, quat or 6d, not {self.rotation!r}.")
        if self.action not in (None, "pose", "joint"):
            raise OptionError(f"--action is pose or joint, not {self.action!r}.")
        if self.source_pairing not in (None, *PAIRINGS):
            raise OptionError(f"--source-pairing is next or previous, not {self.source_pairing!r}.")
        if not 0 <= self.action_shift <= MAX_ACTION_SHIFT:
            raise OptionError(
                f"--action-shift is from 0 to {MAX_ACTION_SHIFT} steps, not {self.action_shift}."
            )
        if self.keys is not None and not self.keys:
            raise OptionError("--keys names nothing. Give a list with commas, or leave it out.")
        for name, rate_hz in (("--rate-hz", self.rate_hz), ("--source-rate-hz", self.source_rate_hz)):
            if rate_hz is not None and not 1e-3 <= rate_hz <= 1e5:
                raise OptionError(f"{name} must be from 0.001 to 100000, not {rate_hz:g}.")
        if self.points is not None and not 1 <= self.points <= MAX_POINTS:
            raise OptionError(f"--points is from 1 to {MAX_POINTS}, not {self.points}.")
        if (box := self.points_box_m) is not None and not (self.points and _is_box(box)):
            raise OptionError(_BOX)
        if self.image_size:
            _check_size(self.image_size)
        if self.gripper_width_m is not None and not 0 < self.gripper_width_m <= 1:
            raise OptionError(f"--gripper-width-m is in metres, up to 1, not {self.gripper_width_m:g}.")
        for camera, latency_s in self.latency_s.items():
            if not math.isfinite(latency_s) or abs(latency_s) > 1:
                raise OptionError(f"--latency of {camera} is in seconds, from -1 to 1, not {latency_s:g}.")


def parse_renames(texts: Iterable[str]) -> dict[str, str]:
    renames: dict[str, str] = {}
    for text in (part for given in texts for part in given.split(",")):
        old, _, new = (part.strip() for part in text.partition("="))
        if not old or not new or old in renames:
            raise OptionError(f"--rename is OLD=NEW, once for each key, as in camera_1=wrist; not {text!r}.")
        renames[old] = new
    return renames


def parse_list(texts: Iterable[str] | None) -> tuple[str, ...] | None:
    """Names given with commas or by repeating the option, each once."""
    if not texts:
        return None
    return tuple(dict.fromkeys(name for text in texts for name in text.replace(",", " ").split()))


def parse_size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d{1,9})[xX](\d{1,9})", text.strip())):
        raise OptionError(f"--image-size is WIDTHxHEIGHT, such as 320x240, not {text!r}.")
    _check_size(size := (int(match[1]), int(match[2])))
    return size


def _check_size(size: tuple[int, int]) -> None:
    if not all(1 <= side <= MAX_IMAGE_SIDE for side in size):
        raise OptionError(f"Each side of --image-size must be from 1 to {MAX_IMAGE_SIDE} pixels.")


def parse_box(text: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, text.replace(",", " ").split()))
    except ValueError:
        raise OptionError(_BOX) from None


def _is_box(box: tuple[float, ...]) -> bool:
    return len(box) == 6 and all(-100 <= box[axis] < box[axis + 3] <= 100 for axis in range(3))


def parse_latencies(texts: Iterable[str]) -> dict[str, float]:
    latencies: dict[str, float] = {}
    for text in (part for given in texts for part in given.split(",")):
        camera, _, seconds = (part.strip() for part in text.partition("="))
        if camera in latencies:
            raise OptionError(f"--latency names {camera} twice.")
        try:
            latencies[camera] = float(seconds)
        except ValueError:
            raise OptionError(f"--latency is CAMERA=SECONDS, such as camera_0=0.04, not {text!r}.") from None
    return latencies
