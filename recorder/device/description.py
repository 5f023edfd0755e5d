"""The kinds of device, and what a driver says of itself before it is opened. It is all that others know."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from recorder.device.driver import Arm, Camera, Driver, Leader, Sensor, SetupError, Teleop
from recorder.device.process.values import state_sizes
from recorder.device.settings import ArmSettings, CameraSettings, Settings, TeleopSettings, action_space
from recorder.motion.leader import LeaderMap
from recorder.motion.teleop import TeleopMap
from recorder.pose.models import MODELS
from recorder.schema.action_space import ActionSpace
from recorder.schema.arrays import Declaration, Interpolation, Role

OWN_KINEMATICS = "own"


class DriverDescription(msgspec.Struct, kw_only=True, frozen=True):
    """Plain data, so that it can come from another interpreter. A kind leaves out what it does not have."""

    kind: str
    options: dict[str, Any]  # the driver's keys in the rig file, with every default
    simulated: bool
    files: tuple[str, ...] = ()  # some of its code, if that is in another environment
    extras: dict[str, Declaration] = {}  # by their names in a message
    steers: bool = False  # an input device that moves an arm, unlike a pedal
    state_sizes: dict[str, int] = {}
    action_spaces: dict[str, ActionSpace] = {}  # by the rig's `action`, in the driver's order
    joint_limits_rad: tuple[tuple[float, float], ...] = ()
    safety_defaults: dict[str, Any] = {}
    kinematics: str | None = None  # a key of MODELS, or OWN_KINEMATICS
    has_wrench: bool = False
    sag_rad: float = 0.0
    gripper_rate_hz: float | None = None  # None with no gripper


@dataclass(frozen=True)
class DeviceKind:
    """A driver's base class, the rig keys that we handle for it, and its fields of a description."""

    base: type
    settings: type[Settings]
    fields: Callable[[Any], dict[str, Any]]
    mapping: type[msgspec.Struct] | None = None  # an input device's further keys


def _extras(driver: Driver, role: Role = "numbers", how: Interpolation | None = None) -> dict[str, Any]:
    import numpy as np

    device, extras = driver.context.name, dict[str, Declaration]()
    try:
        for extra in driver.extras():
            shape, columns = tuple(map(int, extra.shape)), tuple(extra.columns)
            each = Declaration(
                f"{device}_{extra.name}",
                shape,
                np.dtype(extra.dtype).name,
                "clock" if extra.is_clock else role,
                device,
                columns,
                extra.units,
                interpolation=how or extra.interpolation or "hold",
            )
            if extra.name in extras:
                raise SetupError(f"two arrays are called `{extra.name}`.")
            if columns not in ((), each.column_names) or (extra.is_clock and shape not in ((), (1,))):
                raise SetupError(
                    f"`{extra.name}` needs a column a number or none, and a clock is one number."
                )
            extras[extra.name] = each
    except (SetupError, TypeError, ValueError) as error:
        raise SetupError(f"its driver's extras cannot be used: {error}") from error
    return {"extras": extras}


def _arm(arm: Arm) -> dict[str, Any]:
    kinematics, gripper = arm.kinematic_model(), arm.gripper()
    model = str(getattr(kinematics, "model", ""))
    is_known = type(kinematics) is type(MODELS.get(model))  # a subclass may have other lengths
    return _extras(arm) | {
        "state_sizes": state_sizes(arm),
        "action_spaces": {action: action_space(arm, action) for action in arm.action_spaces},
        "joint_limits_rad": [(float(low), float(high)) for low, high in arm.joint_limits_rad],
        "safety_defaults": dict(arm.safety_defaults()),
        "kinematics": None if kinematics is None else model if is_known else OWN_KINEMATICS,
        "has_wrench": bool(arm.has_wrench),
        "sag_rad": arm.sag_rad,
        "gripper_rate_hz": None if gripper is None else gripper.rate_hz,
    }


KINDS = {
    "camera": DeviceKind(Camera, CameraSettings, lambda camera: _extras(camera, how="frame")),
    "arm": DeviceKind(Arm, ArmSettings, _arm),
    "sensor": DeviceKind(Sensor, Settings, lambda sensor: _extras(sensor, "sensor")),
    "teleop": DeviceKind(Teleop, TeleopSettings, lambda puck: {"steers": bool(puck.has_axes)}, TeleopMap),
    "leader": DeviceKind(Leader, TeleopSettings, lambda _: {"steers": True}, LeaderMap),
}


def kind_of(driver_type: Any) -> str | None:
    bases = getattr(driver_type, "__mro__", ())
    return next((name for name, kind in KINDS.items() if kind.base in bases), None)


def describe(driver: Driver, kind: str) -> DriverDescription:
    keys, values = driver.options.__struct_encode_fields__, msgspec.structs.astuple(driver.options)
    return DriverDescription(
        kind=kind,
        options=dict(zip(keys, values, strict=True)),
        simulated=bool(driver.simulated),
        **KINDS[kind].fields(driver),
    )
