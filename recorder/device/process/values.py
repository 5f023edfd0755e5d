"""A driver's arrays in the form that messages carry."""

import math
from array import array
from collections.abc import Mapping
from typing import Any

from recorder.device.driver import ActuatorState, Arm, ArmState, Extra, SetupError
from recorder.schema.action_space import ActionSpace
from recorder.schema.streams import Values, wrong_shape

_MOST_AS_NUMBERS = 32  # a larger array travels as bytes, and a smaller one can be plotted from the raw log
_TYPE_CODES = {"float64": "d", "float32": "f", "int64": "q", "int32": "i"}
_FIELDS = {
    name: name.removeprefix("eef_") for name in ("eef_pose", "eef_pose_vel", "joint", "joint_vel", "wrench")
}
_PLAIN = (tuple, list)


def pack(values: Mapping[str, Any], extras: Mapping[str, Extra]) -> dict[str, Values]:
    """A wrong name or length is passed on as it is, for the daemon to count and to name."""
    return {name: _packed(value, extras[name]) if name in extras else () for name, value in values.items()}


def _packed(value: Any, extra: Extra) -> Values:
    # Plain numbers skip numpy, whose overhead was a fifth of what a 1 kHz sensor's process cost.
    plain = value if isinstance(value, tuple | list) else (value,) * isinstance(value, int | float)
    if isinstance(value, bool) and extra.dtype == "bool":
        return [int(value)]
    if plain and extra.dtype in _TYPE_CODES and math.prod(extra.shape) <= _MOST_AS_NUMBERS:
        try:
            return array(_TYPE_CODES[extra.dtype], plain).tolist()
        except (TypeError, OverflowError):
            pass  # numpy decides below whether they fit
    return _through_numpy(value, extra)


def _through_numpy(value: Any, extra: Extra) -> Values:
    import numpy as np

    try:
        given = np.asarray(value)
        stored = given if given.dtype == extra.dtype else given.astype(extra.dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise SetupError(
            f"its driver sent {value!r:.60} as `{extra.name}`, where numbers were expected."
        ) from error
    if given.ndim > 1 and given.shape != tuple(extra.shape):
        raise SetupError(f"its driver {wrong_shape(extra.name, given.shape, extra.shape)}.")
    if stored is not given and stored.dtype.kind != "f" and not np.array_equal(stored, given):
        raise SetupError(f"its driver sent values as `{extra.name}` that do not fit its {stored.dtype}.")
    if math.prod(extra.shape) > _MOST_AS_NUMBERS:
        return stored.astype(stored.dtype.newbyteorder("<"), copy=False).tobytes()
    return (stored.view(np.uint8) if stored.dtype == bool else stored).ravel().tolist()


def state_sizes(arm: Arm) -> dict[str, int]:
    """The length of each array that this arm's states must have, by its name in a message."""
    joints, pose = len(arm.joint_limits_rad), 6 * bool(not arm.only_listens or arm.kinematic_model())
    sizes = {"eef_pose": pose, "eef_pose_vel": pose * arm.has_velocity, "joint": joints}
    sizes |= {"joint_vel": joints * arm.has_velocity, "wrench": 6 * arm.has_wrench}
    return {name: size for name, size in sizes.items() if size}


def state_values(state: ArmState, sizes: Mapping[str, int], extras: Mapping[str, Extra]) -> dict[str, Any]:
    """A state's arrays by their names in a message. The gate cannot work with any of a wrong length."""
    values: dict[str, Any] = {}
    for name, size in sizes.items():
        value = values[name] = getattr(state, _FIELDS[name])
        if type(value) in _PLAIN and len(value) == size:
            continue
        if (sent := 0 if value is None else len(value)) != size:
            fix = "Give it one joint_limits_rad for each joint, and has_wrench = False if it has no wrench."
            raise SetupError(f"its driver {wrong_shape(name, (sent,), (size,))}.", fix=fix)
        values[name] = [float(number) for number in value]
    return values | pack(state.extras, extras) if state.extras else values


def part_values(state: ActuatorState, space: ActionSpace, extras: Mapping[str, Extra]) -> dict[str, Any]:
    """The same of an actuator."""
    values: dict[str, Any] = {}
    for part in space.parts:
        values[part.name] = [float(number) for number in state.values.get(part.name, ())]
        if (sent := len(values[part.name])) != part.width:
            fix = "Give each state a number for every column of every part."
            raise SetupError(f"its driver {wrong_shape(part.name, (sent,), (part.width,))}.", fix=fix)
    return values | pack(state.extras, extras) if state.extras else values
