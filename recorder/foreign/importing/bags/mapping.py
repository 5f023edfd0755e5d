"""Read a rig file for its topics. Nothing will move, so no driver is loaded and an arm needs no limits."""

from pathlib import Path
from typing import Any

import msgspec

from recorder.device.description import DriverDescription, declared_extras
from recorder.device.settings import CameraSettings, HeardArmSettings, Settings
from recorder.foreign.importing.bags.feeds import arm_sizes
from recorder.model.robot import Robot
from recorder.rig.arms import urdf_robot
from recorder.rig.file import Device, Rig, load_rig
from recorder.rig.text import RigError, convert, keys_of, known_keys
from recorder.rig.units import check_units
from recorder.ros.arm import arm_extras
from recorder.ros.options import ARM, CAMERA, SENSOR, RosArmOptions, RosCameraOptions, RosSensorOptions
from recorder.schema.action_space import ActionSpace, arm_space

_DRIVERS: dict[str, tuple[str, Any, Any]] = {
    CAMERA: ("camera", CameraSettings, RosCameraOptions),
    ARM: ("arm", HeardArmSettings, RosArmOptions),
    SENSOR: ("sensor", Settings, RosSensorOptions),
}


def load_mapping(file: Path, out: Path, guesses: list[str], problems: list[str]) -> Rig:
    """Only the devices that store a topic are in it."""

    def read_device(name: str, table: dict[str, Any]) -> Device | None:
        where, driver = f"devices.{name}", str(table.get("driver"))
        if driver not in _DRIVERS:
            if driver == "ros2-leader":  # like any input, it stores nothing
                return None
            if "topic" in table:
                raise RigError(f"{where}.driver: that of a topic is one of {', '.join(_DRIVERS)}.")
            problems.append(f"{name} is left out, since it has no topic.")
            return None
        kind, *structs = _DRIVERS[driver]
        check_units(known_keys(table, where, set().union(*map(keys_of, structs))), where)
        settings, options = (
            convert({key: table[key] for key in table if key in keys_of(each)}, each, where)
            for each in structs
        )
        robot, fields = urdf_robot(table, file, where), dict[str, Any]()
        if kind == "sensor":
            fields = {"extras": declared_extras(name, options.extras(), "sensor")}
        elif kind == "arm":
            fields = _arm(name, settings.action, options, robot)
            if not robot:
                guesses.append(f"{name} has no urdf, so each of its joints is taken to turn, in radians.")
            if not options.targets_topic:
                problems.append(f"{name} has no action_topic, so the dataset has no actions for it.")
        own = msgspec.structs.asdict(options)
        described = DriverDescription(kind=kind, options=own, simulated=False, robot=robot, **fields)
        return Device(name, settings, described, urdf=robot)

    rig = load_rig(file, out, read_device)
    if not rig.devices:
        raise RigError(
            f"{file}: no device has a topic.", fix="Leave out --config to get a file to start from."
        )
    return rig


def _arm(name: str, action: Any, options: RosArmOptions, robot: Robot | None) -> dict[str, Any]:
    try:
        count = len(options.joint_names(robot))
    except ValueError as error:
        raise RigError(f"devices.{name}: {error}.") from error
    if action == "pose" and not robot:
        raise RigError(f'devices.{name}.action: is "joint", or else "pose" with a `urdf` and a `tool_link`.')
    units = robot.joint_units if robot else ("rad",) * count
    has_gripper = bool(options.gripper_joint)
    space = arm_space(name, count if action == "joint" else None, gripper=has_gripper, units=units)
    return {
        "state_sizes": arm_sizes(options, count, has_pose=bool(robot)),
        "joint_units": units,
        "action_spaces": {action: space if options.targets_topic else ActionSpace()},
        "gripper_rate_hz": (options.gripper_rate_hz or options.rate_hz) if has_gripper else None,
        "extras": declared_extras(name, arm_extras(options, count)),
    }
