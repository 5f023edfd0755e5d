"""What an export tells whoever runs a policy that was trained on it. It is the manifest's `policy`."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from recorder.schema.actions import model_name, stated_tool
from recorder.schema.arrays import Role
from recorder.schema.episodes.handheld import is_handheld
from recorder.schema.limits import Positive
from recorder.schema.parts import AnyPart

VERSION = 2
RotationForm = Literal["rotvec", "quat", "6d"]
_Shape = tuple[Annotated[int, msgspec.Meta(ge=1, le=1 << 20)], ...]
# What makes a picture differ while its size stays the same, from the rig file or from the driver.
_OF_A_CAMERA = (
    "serial",
    "model",
    "width",
    "height",
    "crop",
    "intrinsics",
    "extrinsics",
    "latency_s",
    "mount",
)
# For the drivers that have only one gripper. A Robotiq comes in three widths, and does not say which it is.
_OPEN_WIDTHS_M = {"franka": 0.08, "sim-arm": 0.085}


class Observed(msgspec.Struct, frozen=True, omit_defaults=True):
    """One of the rig's arrays, and what the export's options made of it."""

    key: str
    role: Role
    rig_shapes: tuple[_Shape, ...]  # of one step, in each source
    shape: _Shape  # a picture is cropped and resized to this
    rotations: tuple[int, ...] = ()  # the columns at which the rig has a rotation vector
    rotation: RotationForm = "rotvec"
    branch: tuple[float, float, float] | None = None  # the rotation vector that episodes start nearest to
    reduced_decode: bool = False  # its JPEGs were decoded at a reduced scale on their way to `shape`
    depth_scale_m: Positive | None = None  # what a depth of 1 is in the export


class Units(msgspec.Struct, frozen=True):
    """A format's own units. Each column is ours times its scale, plus its offset."""

    scales: tuple[float, ...]
    offsets: tuple[float, ...]

    def __post_init__(self) -> None:
        if len(self.scales) != len(self.offsets) or not all(self.scales):
            raise ValueError("each column needs an offset, and a scale that is not 0")

    def theirs(self, ours: NDArray[Any]) -> NDArray[Any]:
        return ours * np.array(self.scales) + np.array(self.offsets)

    def ours(self, theirs: NDArray[Any]) -> NDArray[Any]:
        return (theirs - np.array(self.offsets)) / np.array(self.scales)


class PolicyInput(msgspec.Struct, frozen=True, omit_defaults=True):
    """One array as a trainer finds it in the export, and how the format made it from the export's keys."""

    keys: Annotated[tuple[str, ...], msgspec.Meta(max_length=256)]  # side by side; with none, it is zeros
    shape: _Shape
    dtype: str
    columns: tuple[int, int] | None = None  # only these, from the first up to the second
    open_width_m: float | None = None  # the share that a gripper is closed becomes its width
    at_start: bool = False  # the episode's first value stands for every step
    scale: float | None = None
    names: tuple[str, ...] = ()
    units: Units | None = None

    def value(self, read: Callable[[str], NDArray[Any]], steps: int) -> NDArray[Any]:
        """Its value at each step, from a function that gives each key's."""
        parts = [read(key) for key in self.keys] or [np.zeros((steps, *self.shape))]
        values = np.hstack([part.reshape(steps, -1) for part in parts]) if parts[1:] else parts[0]
        if self.columns:
            values = values[:, slice(*self.columns)]
        if self.open_width_m:
            values = gripper_width_m(values, self.open_width_m)
        if self.scale:
            values = values * self.scale
        if self.units:
            values = self.units.theirs(values)
        if self.at_start:
            values = values[[0] * steps]
        return values.reshape(steps, *self.shape).astype(self.dtype, copy=False)


class PartOutput(msgspec.Struct, frozen=True, omit_defaults=True):
    """One part's columns of the export's action."""

    part: AnyPart
    rotation: RotationForm = "rotvec"
    model: str | None = None  # whose kinematics converted an arm's actions
    # The least and the greatest value that was measured in each column, but for those of a rotation.
    ranges: tuple[tuple[float, float], ...] = ()
    start_joints: tuple[tuple[float, float], ...] = ()  # the same of an arm's joints, as the episodes began
    start: tuple[float, ...] = ()  # where a gripper or a hand usually was then
    units: Units | None = None
    open_width_m: float | None = None  # a gripper's column is a width
    is_own_width: bool = False  # `open_width_m` is the gripper's, so another gripper's takes its place
    is_filler: bool = False  # the format must have this column, and the rig had no such part


class CloudRecipe(msgspec.Struct, frozen=True):
    """How `--points` made each step's cloud."""

    count: Annotated[int, msgspec.Meta(ge=1, le=1 << 16)]
    box_m: Annotated[tuple[float, ...], msgspec.Meta(min_length=6, max_length=6)]
    frame: str
    cameras: tuple[tuple[str, str, str], ...]  # each one's name, and the rig's keys of its image and depth


class Carried(msgspec.Struct, frozen=True):
    """A handheld gripper, and how some of its takes began."""

    open_width_m: float | None
    start_ups: tuple[tuple[float, float, float], ...]  # which way was up, in its own axes
    start_places_m: tuple[tuple[float, float, float], ...] = ()  # with `in_world`: seen from the first one


class Contract(msgspec.Struct, frozen=True, kw_only=True):
    """docs/deploying.md describes each field."""

    version: int = VERSION
    rate_hz: Annotated[float, msgspec.Meta(ge=1e-3, le=1e5)]
    observed: dict[str, Observed]  # by the export's key
    inputs: dict[str, PolicyInput]  # by the name in a request
    # Version 1 had `arms`. Its runners look at no version, so it is this name that stops them.
    parts: tuple[PartOutput, ...]
    action_names: tuple[str, ...] = ()
    shift_steps: Annotated[int, msgspec.Meta(ge=0, le=10_000)] = 0  # from an observation to its first action
    tasks: tuple[str, ...] = ()
    setups: dict[str, list[dict[str, Any]]] = {}  # by device: each way in which it was set up
    cloud: CloudRecipe | None = None
    in_world: bool = False  # the arms' poses and targets are in the world, and not each in its base's frame
    # With these, poses count from where each tool began, or with `in_world` from where the first one did.
    handheld: dict[str, Carried] = {}


def gripper_width_m(closed: Any, open_width_m: float) -> Any:
    return (1 - closed) * open_width_m


def open_width_of(settings: Mapping[str, Any], facts: Mapping[str, Any]) -> float | None:
    """How many metres apart the fingers of an arm's open gripper are, from its rig keys and its facts."""
    stated_m = stated_length_m(settings if is_handheld(settings) else facts, "gripper_width_m")
    return stated_m or _OPEN_WIDTHS_M.get(str(settings.get("driver")))


def stated_length_m(facts: Mapping[str, Any], name: str) -> float | None:
    """A driver's facts may hold anything."""
    value = facts.get(name)
    return float(value) if isinstance(value, int | float) and 0 < value <= 1 else None


def setup_of(settings: Mapping[str, Any], facts: Mapping[str, Any], *, is_camera: bool) -> dict[str, Any]:
    """What a policy depends on and cannot see in the numbers, from a device's rig keys and its facts."""
    if is_camera:
        return {name: facts.get(name, settings.get(name)) for name in _OF_A_CAMERA}
    return {"model": model_name(facts), "tool": stated_tool(facts), "base_pose": settings.get("base_pose")}
