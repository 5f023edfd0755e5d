"""The kinds of device, and what a driver says of itself before it is opened. It is all that others know."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import msgspec

from recorder.device.driver import (
    Actuator,
    Arm,
    Camera,
    Driver,
    Extra,
    InputDriver,
    Sensor,
    SetupError,
    gripper_of,
    joint_limits_of,
    joint_units,
    robot_of,
)
from recorder.device.poses import action_spaces
from recorder.device.process.values import state_sizes
from recorder.device.settings import (
    ActuatorSettings,
    ArmSettings,
    CameraSettings,
    InputSettings,
    Settings,
    TrackerSettings,
    action_space,
    actuator_space,
)
from recorder.model.bundled import MODELS
from recorder.model.robot import Robot
from recorder.motion.sources import input_kinds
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
    usual_buttons: dict[str, str] = {}
    headset_hand: str | None = None
    state_sizes: dict[str, int] = {}
    action_spaces: dict[str, ActionSpace] = {}  # by the rig's `action`, in the driver's order
    usual_action: str = "pose"
    joint_limits_rad: tuple[tuple[float, float], ...] = ()
    joint_units: tuple[str, ...] = ()
    safety_defaults: dict[str, Any] = {}
    kinematics: str | None = None  # a key of MODELS, or OWN_KINEMATICS
    robot: Robot | None = None
    has_wrench: bool = False
    only_listens: bool = False  # an arm that another program drives
    gives_every_state: bool = False  # so that one which is missing was lost
    sag_rad: float = 0.0
    stands_where_told: bool = False  # a simulated arm whose `base_pose` is also the truth
    gripper_rate_hz: float | None = None  # None with no gripper
    parts: ActionSpace = msgspec.field(default_factory=ActionSpace)  # an actuator's
    ranges_rad: dict[str, tuple[tuple[float, float], ...]] = {}  # of its joints, by part

    @property
    def own_robot(self) -> Robot | None:
        """An arm's description, unless its kinematics are bundled ones, which its running driver names."""
        return self.robot if self.kinematics == OWN_KINEMATICS else None


@dataclass(frozen=True)
class DeviceKind:
    """A driver's base class, the rig keys that we handle for it, and its fields of a description."""

    base: type
    settings: type[Settings]
    fields: Callable[[Any], dict[str, Any]]
    mapping: type[msgspec.Struct] | None = None  # an input device's further keys


def _extras(driver: Driver, role: Role = "numbers", how: Interpolation | None = None) -> dict[str, Any]:
    try:
        return {"extras": declared_extras(driver.context.name, driver.extras(), role, how)}
    except (SetupError, TypeError, ValueError) as error:
        raise SetupError(f"its driver's extras cannot be used: {error}") from error


def declared_extras(
    device: str, given: Iterable[Extra], role: Role = "numbers", how: Interpolation | None = None
) -> dict[str, Declaration]:
    import numpy as np

    extras = dict[str, Declaration]()
    for extra in given:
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
            raise SetupError(f"`{extra.name}` needs a column a number or none, and a clock is one number.")
        extras[extra.name] = each
    return extras


def _check_against(urdf: Robot, arm: Arm) -> None:
    names = getattr(arm.kinematic_model(), "joint_names", urdf.joint_names)
    if counts := {len(arm.joint_limits_rad), len(names)} - {len(urdf.joint_names)}:
        raise SetupError(
            f"its driver has {min(counts)} joints, and its urdf has {len(urdf.joint_names)} on the way to "
            f"tool_link: {', '.join(urdf.joint_names)}.",
            fix="Correct tool_link, or set base_link.",
        )


def _arm(arm: Arm) -> dict[str, Any]:
    kinematics, gripper = arm.kinematic_model(), gripper_of(arm)
    if urdf := arm.context.robot:
        _check_against(urdf, arm)
    model = str(getattr(kinematics, "model", ""))
    # A subclass may have other lengths, and a urdf any name.
    is_known = type(kinematics) is type(MODELS.get(model)) and getattr(kinematics, "robot", 0) != urdf
    return _extras(arm) | {
        "state_sizes": state_sizes(arm),
        "action_spaces": {action: action_space(arm, action) for action in action_spaces(arm)},
        "usual_action": "pose" if "pose" in arm.action_spaces else "joint",
        "joint_limits_rad": joint_limits_of(arm),
        "joint_units": joint_units(arm),
        "safety_defaults": dict(arm.safety_defaults()),
        "kinematics": None if kinematics is None else model if is_known else OWN_KINEMATICS,
        "robot": robot_of(arm),
        "has_wrench": bool(arm.has_wrench),
        "only_listens": bool(arm.only_listens),
        "gives_every_state": type(arm).read_all is not Arm.read_all,
        "sag_rad": arm.sag_rad,
        "stands_where_told": bool(arm.simulated and getattr(arm, "stands_where_told", False)),
        "gripper_rate_hz": None if gripper is None else gripper.rate_hz,
    }


def _actuator(actuator: Actuator) -> dict[str, Any]:
    return _extras(actuator) | {
        "parts": actuator_space(actuator),
        "ranges_rad": {
            part.name: [tuple(map(float, each)) for each in part.limits_rad] for part in actuator.parts()
        },
        "safety_defaults": dict(actuator.safety_defaults()),
    }


def _input(device: InputDriver) -> dict[str, Any]:
    return {
        "steers": bool(getattr(device, "has_axes", True)),
        "usual_buttons": dict(device.usual_buttons),
        "headset_hand": device.headset_hand,
    }


def device_kinds() -> dict[str, DeviceKind]:
    inputs, own = input_kinds().items(), {"tracker": TrackerSettings}
    return {
        "camera": DeviceKind(Camera, CameraSettings, lambda camera: _extras(camera, how="frame")),
        "arm": DeviceKind(Arm, ArmSettings, _arm),
        "actuator": DeviceKind(Actuator, ActuatorSettings, _actuator),
        "sensor": DeviceKind(Sensor, Settings, lambda sensor: _extras(sensor, "sensor")),
        **{
            name: DeviceKind(InputDriver, own.get(name, InputSettings), _input, source.keys_type)
            for name, source in inputs
        },
    }


def kind_of(driver_type: Any) -> str | None:
    bases = getattr(driver_type, "__mro__", ())
    names = [name for name, kind in device_kinds().items() if kind.base in bases]
    wanted = getattr(driver_type, "input_kind", None) if InputDriver in bases else next(iter(names), None)
    return wanted if wanted in names else None


def describe(driver: Driver, kind: str) -> DriverDescription:
    keys, values = driver.options.__struct_encode_fields__, msgspec.structs.astuple(driver.options)
    return DriverDescription(
        kind=kind,
        options=dict(zip(keys, values, strict=True)),
        simulated=bool(driver.simulated),
        **device_kinds()[kind].fields(driver),
    )
