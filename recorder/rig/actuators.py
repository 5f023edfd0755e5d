"""An actuator's table in the rig file: its timeouts, and the limits of each of its parts."""

from collections.abc import Mapping
from typing import Any

import msgspec

from recorder.device.description import DriverDescription
from recorder.device.settings import ActuatorSettings
from recorder.rig.arms import check_joints
from recorder.rig.text import convert, keys_of, known_keys
from recorder.rig.units import check_units
from recorder.schema.limits import Timeouts
from recorder.schema.parts import AnyPart

_UNITS_LIMITED = {"_m_s": "m/s", "_m_s2": "m/s", "turn_rad_s": "rad/s", "turn_accel_rad_s2": "rad/s"}


def actuator_settings(table: dict[str, Any], actuator: DriverDescription, where: str) -> ActuatorSettings:
    """A limit in `safety` holds for every part that has it, and one in `safety.PART` for that part alone.

    The result has a whole table for each part, with the driver's own ranges filled in.
    """
    parts = [part for part in actuator.parts.parts if part.limits_type]
    known = keys_of(Timeouts).union(*map(_keys_of, parts), (part.name for part in parts))
    layers = (
        known_keys(actuator.safety_defaults, f"{where}: its driver's safety_defaults", known),
        known_keys(table.get("safety", {}), f"{where}.safety", known),
    )
    where_safety = f"{where}.safety"
    check_units(layers[1], where_safety)
    timeouts = {key: layer[key] for layer in layers for key in keys_of(Timeouts) & layer.keys()}
    safety = msgspec.to_builtins(convert(timeouts, Timeouts, where_safety))
    for part in parts:
        own_where = f"{where_safety}.{part.name}" if part.name in layers[1] else where_safety
        limits: Any = convert(_keys_for(part, layers, own_where), part.limits_type, own_where)
        safety[part.name] = msgspec.to_builtins(limits)
        if own := actuator.ranges_rad.get(part.name):
            check_joints(limits, own, own_where)
            lows, highs = zip(*limits.joint_ranges(own), strict=True)
            safety[part.name] |= {"joint_min_rad": lows, "joint_max_rad": highs}
    return convert(table | {"safety": safety}, ActuatorSettings, where)


def _keys_of(part: AnyPart) -> set[str]:
    """Less those that would limit nothing, as a speed does where a part only turns."""
    idle = tuple(end for end, unit in _UNITS_LIMITED.items() if part.is_rate and unit not in part.units)
    return {key for key in keys_of(part.limits_type) if not key.endswith(idle)}


def _keys_for(part: AnyPart, layers: tuple[Mapping[str, Any], ...], where: str) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    for layer in layers:
        own = known_keys(layer.get(part.name, {}), where, _keys_of(part))
        check_units(own, where)
        keys |= {key: layer[key] for key in _keys_of(part) & layer.keys()} | own
    return keys
