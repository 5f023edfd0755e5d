"""Refuses a number in a rig file that must have been written in another unit, and says what was meant."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from recorder.rig.text import RigError
from recorder.schema.actions import LONGEST_ROTATION_RAD

_MISTAKES = {
    "metres": {"millimetres": 0.001, "centimetres": 0.01},
    "radians": {"degrees": math.pi / 180},
    "seconds": {"milliseconds": 0.001},
}


class _Believable(NamedTuple):
    unit: str
    most: float  # the largest value that anyone could mean
    usual: float = 1.0  # it tells millimetres from centimetres
    part: slice = slice(None)  # of a list


_POSITION, _JOINTS = _Believable("metres", 10, 0.5, slice(3)), _Believable("radians", 2 * math.tau)
_SPEED, _TURN = _Believable("metres", 4, 0.25), _Believable("radians", 7)
_TURN_ACCEL = _Believable("radians", 80)
_ANGLE = _Believable("radians", math.pi)
_TIMEOUT = _Believable("seconds", 9)
_BELIEVABLE = (
    *((key, _SPEED) for key in ("max_speed_m_s", "max_program_speed_m_s", "home_speed_m_s", "speed_m_s")),
    *((key, _TURN) for key in ("max_turn_rad_s", "max_program_turn_rad_s", "home_turn_rad_s", "turn_rad_s")),
    *((key, _TURN) for key in ("max_joint_speed_rad_s", "closing_rad_s")),
    *((key, _TURN_ACCEL) for key in ("max_turn_accel_rad_s2", "max_joint_accel_rad_s2")),
    *((key, _ANGLE) for key in ("joint_margin_rad", "max_lead_rad", "max_gap_rad")),
    *((key, _TIMEOUT) for key in ("state_timeout_s", "daemon_timeout_s", "client_timeout_s")),
    *((key, _POSITION) for key in ("workspace_min_m", "workspace_max_m", "home_pose", "base_pose")),
    *((key, _JOINTS) for key in ("joint_min_rad", "joint_max_rad", "home_joint_rad")),
    ("home_pose", _Believable("radians", LONGEST_ROTATION_RAD, part=slice(3, None))),
    ("base_pose", _Believable("radians", math.tau, part=slice(3, None))),
    ("max_accel_m_s2", _Believable("metres", 40, 2)),
    *((key, _POSITION) for key in ("min_m", "max_m")),
    ("floor_m", _Believable("metres", 1.9, 0.05)),  # a floor at 2 is likelier in centimetres
    ("clearance_m", _Believable("metres", 0.2, 0.01)),
    ("max_lead_m", _Believable("metres", 0.5, 0.05)),
    ("input_timeout_s", _Believable("seconds", 2)),  # the arm drives on blind for this long
    ("max_age_s", _Believable("seconds", 10)),
    ("latency_s", _Believable("seconds", 1)),
)


def check_units(table: Mapping[str, Any], where: str) -> None:
    """The table is as it was written. A value of the wrong type is left for its conversion to refuse."""
    for key, (unit, most, usual, part) in _BELIEVABLE:
        is_list = isinstance(table.get(key), list)
        values: list[Any] = list(table[key]) if is_list else [table.get(key)]
        if not all(isinstance(value, int | float) and math.isfinite(value) for value in values):
            continue
        if (largest := max(map(abs, values[part]), default=0)) <= most:
            continue
        scales = _MISTAKES[unit]
        meant = min(scales, key=lambda each: abs(math.log(largest * scales[each] / usual)))
        if largest * scales[meant] > most:
            raise RigError(
                f"{where}.{key}: is in {unit}, so {largest:g} is far too much. Keep it to {most:g}."
            )
        values[part] = [value * scales[meant] for value in values[part]]
        likely = ", ".join(f"{value:.3g}" for value in values)
        raise RigError(
            f"{where}.{key}: {largest:g} looks like {meant}, but it is read in {unit}. "
            f"Set {key} = {f'[{likely}]' if is_list else likely} if that is what you meant."
        )
