"""What is known of a camera: its lens, where it is, and the number that some trainers know it by."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from recorder.pose import compose, invert
from recorder.schema.actions import tool_of
from recorder.schema.episodes import Episode
from recorder.schema.episodes.handheld import is_handheld
from recorder.schema.limits import Positive

CAMERA_NUMBER = "camera_number"  # the attribute in which an image array keeps its number
SyncRole = Literal["master", "follower"]


class Timing(msgspec.Struct, frozen=True):
    """How a camera's frames get their times. Each episode stores it among the camera's facts."""

    by: Literal["stamp", "arrival"]
    latency_s: float  # what is taken off that
    is_known: bool  # False if neither the driver nor the rig says how late the frames arrive


class Intrinsics(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, frozen=True):
    """A lens, in librealsense's names. Whole pixel coordinates are the centres of pixels."""

    width: Annotated[int, msgspec.Meta(ge=1)]
    height: Annotated[int, msgspec.Meta(ge=1)]
    fx: Positive
    fy: Positive
    ppx: float
    ppy: float
    model: Literal[
        "none",
        "brown_conrady",
        "inverse_brown_conrady",
        "modified_brown_conrady",
        "ftheta",
        "kannala_brandt4",
    ] = "brown_conrady"
    coeffs: Annotated[tuple[float, ...], msgspec.Meta(max_length=5)] = ()  # those left out are 0

    def __post_init__(self) -> None:
        if not math.isfinite(sum((self.ppx, self.ppy, *self.coeffs))):
            raise ValueError("ppx, ppy and coeffs must be finite numbers")

    @classmethod
    def stated(cls, facts: Mapping[str, Any], size: Sequence[int]) -> "Intrinsics | None":
        """From a camera's facts and its stored (width, height). None if they give no lens that we know."""
        try:
            given = {{"cx": "ppx", "cy": "ppy"}.get(k, k): v for k, v in facts["intrinsics"].items()}
            known = {name: given[name] for name in cls.__struct_fields__ if name in given}
            return msgspec.convert({"width": size[0], "height": size[1]} | known, cls)
        except (KeyError, AttributeError, msgspec.ValidationError):
            return None


def reframed(facts: Mapping[str, Any], region: Sequence[int], size: Sequence[int]) -> dict[str, Any]:
    """A camera's facts, once the part (x, y, width, height) of its pictures has become (width, height)."""
    if not isinstance(lens := facts.get("intrinsics"), dict):
        return dict(facts)
    stored = dict(lens)
    for at, (axis, side) in enumerate((("x", "width"), ("y", "height"))):
        scale = size[at] / region[2 + at]
        if f"f{axis}" in lens:
            stored[f"f{axis}"] = lens[f"f{axis}"] * scale
        for centre in lens.keys() & {f"c{axis}", f"pp{axis}"}:
            stored[centre] = (lens[centre] - region[at] + 0.5) * scale - 0.5
        if side in lens:
            stored[side] = size[at]
    return {"captured_intrinsics": lens, **facts, "intrinsics": stored}


class Placement(NamedTuple):
    """Where a camera is. With a `mount`, the pose is in the frame of that arm's tool."""

    pose: tuple[float, ...]
    mount: str | None
    frame: str  # of its pose at a step, as an arm's arrays name it
    base: tuple[float, ...] | None = None  # the mount's base in that frame, unless that is the frame

    def carried(self, tool: Sequence[float]) -> tuple[float, ...]:
        """Its pose in the frame, while its arm reports this pose of the tool."""
        return compose(compose(self.base, tool) if self.base else tool, self.pose)

    @classmethod
    def stated(cls, devices: Mapping[str, Any], camera: str, facts: Mapping[str, Any]) -> "Placement | None":
        """From the rig keys and the facts of every device. None until the camera has been calibrated."""
        if not (extrinsics := devices.get(camera, {}).get("extrinsics")):
            return None
        frame, mount, arms = extrinsics.get("frame", "base"), mount_of(devices, camera), boxes_of(devices)
        if mount or (frame == "base" and len(arms) == 1):
            frame = f"{mount or next(iter(arms))} base"
        pose = from_tool(extrinsics["pose"], extrinsics.get("tool"), tool_of(facts.get(mount or "", {})))
        return cls(pose, mount, frame)


def from_tool(
    pose: Sequence[float], then: Sequence[float] | None, now: Sequence[float] | None
) -> tuple[float, ...]:
    """A wrist camera's pose from today's tool. It stays on the flange when the tool's offset is changed."""
    if not (then and now) or list(then) == list(now):
        return tuple(pose)
    return compose(invert(now), compose(then, pose))


def moved_in(episodes: Iterable[Episode], camera: str) -> set[str]:
    """The ids of those in which a camera was no longer where its extrinsics say.

    Once it has been seen to have moved, it stays so until it is seen in its place or calibrated again.
    """
    moved, stale = set(), set[Placement]()
    for episode in episodes:
        if not (placement := Placement.stated(episode.settings, camera, episode.devices)):
            continue
        view = episode.devices.get(camera, {}).get("view")
        state = view.get("state") if isinstance(view, dict) else None
        if state == "moved":
            stale.add(placement)
        elif state == "still":
            stale.discard(placement)
        if placement in stale:
            moved.add(episode.id)
    return moved


def boxes_of(devices: Mapping[str, Any]) -> dict[str, tuple[float, ...]]:
    """By arm, the low and then the high corner of its workspace, from the rig keys of every device."""
    limits = {name: keys["safety"] for name, keys in devices.items() if isinstance(keys.get("safety"), dict)}
    boxes = {
        name: (*box.get("workspace_min_m", ()), *box.get("workspace_max_m", ()))
        for name, box in limits.items()
    }
    return {name: box for name, box in boxes.items() if box}


def mount_of(devices: Mapping[str, Any], camera: str) -> str | None:
    """An arm or a handheld gripper. A driver may have a key of this name too, which then names neither."""
    carriers = (*boxes_of(devices), *(name for name, keys in devices.items() if is_handheld(keys)))
    return next((arm for arm in carriers if arm == devices.get(camera, {}).get("mount")), None)


def number_in(name: str) -> int | None:
    match = re.fullmatch(r"camera_(0|[1-9][0-9]*)", name)
    return int(match[1]) if match else None


def numbered(names: Sequence[str], claims: Iterable[tuple[str, object]] = ()) -> dict[str, int]:
    """The first claim on a number gets it. Then `camera_<n>` gets n, and the rest the free ones in order."""
    numbers: dict[str, int] = {}
    for name, number in (*claims, *((name, number_in(name)) for name in names)):
        if isinstance(number, int) and number >= 0 and number not in numbers.values():
            numbers.setdefault(name, number)
    free = (n for n in itertools.count() if n not in numbers.values())
    for name in (name for name in names if name not in numbers):
        numbers[name] = next(free)
    return numbers


def bump_warnings(devices: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    """By camera, from an episode's facts about its devices: the words for each one that had moved."""
    warnings = {}
    for name, facts in devices.items():
        if isinstance(view := facts.get("view"), dict) and view.get("state") == "moved":
            since = (
                "its calibration"
                if view.get("against") == "calibration"
                else f"episode {view.get('against')}"
            )
            warnings[name] = (
                f"{name} has moved since {since}: its picture has shifted by {view.get('shift_px')} pixels. "
                "Put it back, or run `recorder calibrate cameras --write`. If an arm carries it, set `mount`."
            )
    return warnings
