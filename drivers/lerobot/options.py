"""The rig keys of LeRobot's devices, and what is known of its own types without asking the rig."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta

from recorder.device import CameraOptions, Options

Name = Annotated[str, Meta(min_length=1)]
Number = Annotated[float, Meta(ge=-1e6, le=1e6)]
# A number is the size of one unit, in radians or in metres.
Unit = Literal["rad", "deg", "m", "mm"] | Annotated[float, Meta(ge=1e-9, le=1000)]
UNIT_SIZES = {"rad": 1.0, "deg": math.pi / 180, "m": 1.0, "mm": 0.001}

SO_ARMS = ("so100_follower", "so101_follower", "so100_leader", "so101_leader")
# These pass on the values of one bus of serial servos unchanged, so its calibration gives their units.
ON_SERVOS = (*SO_ARMS, "koch_follower", "koch_leader", "omx_follower", "omx_leader")
_IN_DEGREES = ("openarm_follower", "openarm_leader", "rebot_b601_follower")
_SET_ELSEWHERE = {
    "type": "Set `type` beside `driver`",
    "cameras": "Make each camera a device of its own, with the driver `lerobot-camera`",
    "disable_torque_on_disconnect": "Remove it, since the torque is never switched off",
}
_OF_A_CAMERA = {
    **{key: f"Set `{key}` beside `driver`" for key in ("type", "width", "height", "fps")},
    "use_depth": "Remove it, since only colour is read",
}


def _refuse(config: Mapping[str, Any], fixes: Mapping[str, str]) -> None:
    for key in config.keys() & fixes.keys():
        raise ValueError(f"config.{key} is not passed on to LeRobot. {fixes[key]}")


class JointOptions(Options, kw_only=True, frozen=True):
    """What a robot and a leader share."""

    type: Name
    config: dict[str, Any] = {}  # noqa: RUF012, since msgspec copies it
    rate_hz: Annotated[int, Meta(ge=20, le=500)] = 100
    joints: tuple[Name, ...] = ()
    units: Unit | tuple[Unit, ...] | None = None
    signs: tuple[Literal[1, -1], ...] = ()
    offsets_rad: tuple[Annotated[float, Meta(ge=-7, le=7)], ...] = ()
    gripper: Name | bool = True
    gripper_range: tuple[Number, Number] | None = None  # open, and then closed
    connects_still: bool = False

    def __post_init__(self) -> None:
        _refuse(self.config, _SET_ELSEWHERE)
        if len({*self.joints, self.gripper_name}) <= len(self.joints):
            raise ValueError("joints must name each joint once, and not the gripper")
        known = self._known_units
        if self.type in ON_SERVOS and self.units is not None:
            raise ValueError(f"the units of {self.type} come from its calibration. Remove `units`")
        if known and self.units not in (None, known):
            raise ValueError(f"{self.type} counts in {known} with this config. Remove `units`")
        if self.type not in ON_SERVOS and not self.joint_units:
            raise ValueError(
                f"LeRobot does not say which units {self.type} counts in. Find them in its get_observation "
                'or get_action, and set units = "deg", "rad", or the radians in one unit'
            )
        if self.gripper and len({*(self.gripper_ends or ())}) < 2:
            raise ValueError(
                f"set gripper_range = [open, closed] to the two values that {self.type} gives for its "
                "gripper, or gripper = false if it has none"
            )
        if self.type not in ON_SERVOS and not self.connects_still:
            raise ValueError(
                f"{self.type} is connected at every start and restart, with nobody asked, and some types "
                "then drive to a pose or go limp. Read its `connect`, and set connects_still = true if it "
                "does neither"
            )

    @property
    def _known_units(self) -> str | None:
        if self.type == "yam_follower":
            return "deg" if self.config.get("use_degrees", True) else "rad"
        return "deg" if self.type in _IN_DEGREES else None

    @property
    def joint_units(self) -> Any:
        return self.units or self._known_units

    @property
    def gripper_name(self) -> str | None:
        return "gripper" if self.gripper is True else self.gripper or None

    @property
    def gripper_ends(self) -> tuple[float, float] | None:
        if self.gripper_range or self.type not in (*SO_ARMS, "yam_follower"):
            return self.gripper_range
        return (1.0 if self._known_units == "rad" else 100.0), 0.0


class RobotOptions(JointOptions, kw_only=True, frozen=True):
    sag_rad: Annotated[float, Meta(ge=0, le=0.2)] = 0.1
    observed: tuple[Name, ...] = ()


class LeRobotCameraOptions(CameraOptions, kw_only=True, frozen=True):
    type: Name
    config: dict[str, Any] = {}  # noqa: RUF012, since msgspec copies it

    def __post_init__(self) -> None:
        _refuse(self.config, _OF_A_CAMERA)
        if self.depth:
            raise ValueError(
                "LeRobot gives depth with no unit, and not in step with its colour. Remove `depth`, or use "
                "the driver `realsense`"
            )
