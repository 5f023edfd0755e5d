"""The rig keys that we handle for every driver, and what a driver process is started with."""

import datetime
import math
from dataclasses import replace
from importlib.metadata import entry_points
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from recorder.device.driver import (
    Actuator,
    Arm,
    Context,
    Driver,
    GripperDriver,
    Part,
    SetupError,
    gripper_of,
    joint_units,
)
from recorder.model.robot import Robot
from recorder.motion.gates.gate import Gate
from recorder.motion.sources import input_kinds
from recorder.motion.sources.source import InputSource
from recorder.schema.action_space import ActionSpace, arm_space
from recorder.schema.actions import POSITION, ROTATION
from recorder.schema.cameras import Intrinsics
from recorder.schema.limits import Limits, Obstacle, Pose, Positive, Timeouts
from recorder.schema.parts import KINDS, AnyPart, GripperPart

ENTRY_POINT_GROUP = "recorder.drivers"
USUAL_JPEG_QUALITY = 90
_Offset = Annotated[int, msgspec.Meta(ge=0)]
_Side = Annotated[int, msgspec.Meta(ge=1)]


class Settings(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, frozen=True):
    driver: str
    python: str | None = None  # the interpreter that runs the driver, as the rig file gives it
    optional: bool = False
    latency_s: Annotated[float, msgspec.Meta(ge=-1, le=1)] = 0.0
    max_age_s: Annotated[float, msgspec.Meta(gt=0, le=10)] = 0.25


class Extrinsics(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, frozen=True):
    """Where a camera is, with OpenCV's axes: in an arm's base frame, or in the frame of the tool it is on."""

    pose: Pose
    frame: str = "base"
    date: datetime.date | None = None
    error_m: Positive | None = None
    error_rad: Positive | None = None
    view: str | None = None  # a picture of what it saw then, relative to the rig file
    tool: Pose | None = None  # for a camera on an arm: the tool's offset from the flange then

    def __post_init__(self) -> None:
        if not all(map(math.isfinite, (*self.pose, *(self.tool or ())))):
            raise ValueError("pose and tool must be finite numbers")


class CameraSettings(Settings, kw_only=True, frozen=True):
    codec: Literal["jpeg", "lossless", "h264"] = "jpeg"
    jpeg_quality: Annotated[int, msgspec.Meta(ge=1, le=100)] = USUAL_JPEG_QUALITY
    crop: tuple[_Offset, _Offset, _Side, _Side] | None = None
    store_size: tuple[_Side, _Side] | None = None
    extrinsics: Extrinsics | None = None
    intrinsics: Intrinsics | None = None  # of the captured image; they overrule the driver's
    mount: str | None = None
    check_view: bool = True
    # A stated 0 must differ from no statement, so the default is settled below.
    latency_s: Annotated[float, msgspec.Meta(ge=-1, le=1)] = math.nan
    latency_from: Literal["arrival", "stamp", "unstated"] | None = None

    def __post_init__(self) -> None:
        is_stated = not math.isnan(self.latency_s)
        if not is_stated:
            msgspec.structs.force_setattr(self, "latency_s", 0.0)
        if self.latency_from is None:
            msgspec.structs.force_setattr(self, "latency_from", "arrival" if is_stated else "unstated")


class ArmSettings(Settings, kw_only=True, frozen=True):
    safety: Limits
    action: Literal["pose", "joint"] = "pose"
    carries: dict[str, Any] | None = None  # another maker's gripper: its `driver`, and that driver's keys
    urdf: str | bool | None = None  # as the rig file gives it; False states that the arm has none
    tool_link: str | None = None
    base_link: str | None = None
    base_pose: Pose | None = None  # in the world. Once the rig is loaded, None means that nobody knows it
    out_of_reach: tuple[str, ...] = ()  # for an arm with no model: the other arms that it can never touch

    def __post_init__(self) -> None:
        if not all(map(math.isfinite, self.base_pose or ())):
            raise ValueError("base_pose must be finite numbers")

    @property
    def timeouts(self) -> Timeouts:
        return self.safety


class HeardArmSettings(ArmSettings, kw_only=True, frozen=True):
    """Of an arm that another program drives, now or in a bag. Nothing of ours limits it."""

    safety: Any = None
    action: Literal["pose", "joint"] = "joint"


class ActuatorSettings(Settings, kw_only=True, frozen=True):
    safety: dict[str, Any]  # the timeouts, and a table of limits for each part that has any

    @property
    def timeouts(self) -> Timeouts:
        return Timeouts(**{key: self.safety[key] for key in Timeouts.__struct_fields__})


class InputSettings(Settings, kw_only=True, frozen=True):
    arm: str | None = None  # or an actuator


class TrackerSettings(InputSettings, kw_only=True, frozen=True):
    """Once the rig is loaded, a handheld gripper has both of these, and any other tracker has neither."""

    fingertips: Pose | None = None  # in the tracker's frame
    gripper_width_m: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None

    def __post_init__(self) -> None:
        pose = list(self.fingertips or ())
        if not (math.hypot(*pose[POSITION]) <= 1 and math.hypot(*pose[ROTATION]) <= math.tau):
            raise ValueError("fingertips is a position within 1 m, and a rotation vector in radians")


class InputKeys(msgspec.Struct):
    """An input device, as its own process and that of the device that it drives know it."""

    kind: str
    keys: dict[str, Any]
    scripted: bool = False

    @property
    def mapping(self) -> Any:
        return msgspec.convert(self.keys, input_kinds()[self.kind].keys_type)

    def source(self, name: str, gate: Gate) -> InputSource:
        return input_kinds()[self.kind](name, self.mapping, gate, scripted=self.scripted)


class Launch(msgspec.Struct, kw_only=True):
    """Everything a driver process needs."""

    name: str
    settings: dict[str, Any]
    options: dict[str, Any]
    runtime_dir: str = ""
    started_ns: int = 0
    index: int = 0
    arm: str | None = None
    arms: tuple[str, ...] = ()
    base_poses: tuple[Pose | None, ...] = ()  # of those arms
    robot: Robot | None = None  # from an arm's `urdf`, so that its interpreter needs no reader
    obstacles: dict[str, Obstacle] = {}
    inputs: dict[str, InputKeys] = {}  # those that command it, or an input device itself
    takes_keyboard: bool = False
    wrench_offset: tuple[float, ...] = (0.0,) * 6  # from `recorder zero`, kept across a restart

    @property
    def other_bases(self) -> dict[str, Pose]:
        """For an arm whose own place is known: where the others stand, as far as that is known."""
        placed = {arm: pose for arm, pose in zip(self.arms, self.base_poses, strict=False) if pose}
        return placed if placed.pop(self.name, None) else {}

    def driver(self) -> Driver:
        """The driver, not yet opened."""
        kind = load_driver(self.settings["driver"])
        place = self.arm, self.arms, self.index, self.base_poses, self.robot
        context = Context(self.name, Path(self.runtime_dir), self.started_ns, *place)
        driver = kind(msgspec.convert(self.options, kind.options_type, str_keys=True), context)
        if isinstance(driver, Arm) and (keys := dict(self.settings.get("carries") or {})):
            carried = load_driver(keys.pop("driver"))
            assert issubclass(carried, GripperDriver)  # the rig was refused otherwise
            options = msgspec.convert(keys, carried.options_type)
            driver.carried_gripper = carried(options, replace(context, arm=self.name))
        return driver


def action_space(arm: Arm, action: str) -> ActionSpace:
    joints = len(arm.joint_limits_rad) if action == "joint" else None
    return arm_space(arm.context.name, joints, gripper=gripper_of(arm) is not None, units=joint_units(arm))


def actuator_space(actuator: Actuator) -> ActionSpace:
    """Its parts in its driver's order, but for a gripper, which comes last."""
    try:
        parts = [_action_part(part, actuator.context.name) for part in actuator.parts()]
    except (TypeError, ValueError) as error:
        raise SetupError(f"its driver's parts cannot be used: {error}.") from error
    grippers = [part for part in parts if isinstance(part, GripperPart)]
    names = [part.name for part in parts] + [extra.name for extra in actuator.extras()]
    if not parts or len(grippers) > 1 or len({*names}) < len(names):
        raise SetupError(
            "its driver needs a part, at most one gripper, and a name of its own for each array."
        )
    return ActionSpace((*(part for part in parts if part not in grippers), *grippers))


def _action_part(part: Part, device: str) -> AnyPart:
    kinds = {name: kind for name, kind in KINDS.items() if kind.limits_type or kind is GripperPart}
    if part.kind not in kinds:
        raise ValueError(f"a part's kind is one of {', '.join(kinds)}, and what has a tool's pose is an Arm")
    if not part.name.isidentifier():
        raise ValueError(f"{part.name!r} cannot be part of an array's name")
    made: Any = kinds[part.kind](device, part.name, tuple(part.columns) or (part.name,), tuple(part.units))
    ranged = made.width if hasattr(made.limits_type, "joint_ranges") else 0
    is_sane = all(-2 * math.tau <= low < high <= 2 * math.tau for low, high in part.limits_rad)
    if len(part.limits_rad) != ranged or not is_sane:
        raise ValueError(f"`{part.name}` needs {ranged or 'no'} limits_rad, from low to high and in radians")
    return made


def driver_names() -> list[str]:
    return sorted(entry_points(group=ENTRY_POINT_GROUP).names)


def load_driver(name: str) -> type[Driver]:
    return entry_points(group=ENTRY_POINT_GROUP)[name].load()
