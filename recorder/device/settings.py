"""The rig keys that we handle for every driver, and what a driver process is started with."""

import datetime
import math
from importlib.metadata import entry_points
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from recorder.device.driver import Arm, Context, Driver
from recorder.motion.leader import LeaderMap
from recorder.motion.teleop import TeleopMap
from recorder.schema.action_space import ActionSpace, arm_space
from recorder.schema.cameras import Intrinsics
from recorder.schema.limits import Limits, Pose, Positive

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


class TeleopSettings(Settings, kw_only=True, frozen=True):
    arm: str | None = None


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
    scripted: tuple[str, ...] = ()  # the simulated ones among `inputs`
    inputs: dict[str, TeleopMap] = {}  # an arm's input devices, or an input device itself
    leaders: dict[str, LeaderMap] = {}  # an arm's leader, or a leader itself
    wrench_offset: tuple[float, ...] = (0.0,) * 6  # from `recorder zero`, kept across a restart

    def driver(self) -> Driver:
        """The driver, not yet opened."""
        kind = load_driver(self.settings["driver"])
        context = Context(self.name, Path(self.runtime_dir), self.started_ns, self.arm, self.arms, self.index)
        return kind(msgspec.convert(self.options, kind.options_type, str_keys=True), context)


def action_space(arm: Arm, action: str) -> ActionSpace:
    joints = len(arm.joint_limits_rad) if action == "joint" else None
    return arm_space(arm.context.name, joints, gripper=arm.gripper() is not None)


def driver_names() -> list[str]:
    return sorted(entry_points(group=ENTRY_POINT_GROUP).names)


def load_driver(name: str) -> type[Driver]:
    return entry_points(group=ENTRY_POINT_GROUP)[name].load()
