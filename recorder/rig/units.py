"""Finds limits in a rig that look as if they were written in the wrong unit. No I/O.

They are not refused, since a rig file that once loaded must go on loading.
"""

import math
from collections.abc import Iterator

import msgspec

from recorder.device.driver import Finding
from recorder.rig.file import Rig

_METRES = ("metres", {"millimetres": 0.001, "centimetres": 0.01})
_RADIANS = ("radians", {"degrees": math.pi / 180})
_SECONDS = ("seconds", {"milliseconds": 0.001})
# By key: the largest value that anyone could mean, the key's unit, and the units that it is mistaken for.
_BELIEVABLE = {
    "max_speed_m_s": (4, *_METRES),
    "home_speed_m_s": (4, *_METRES),
    "speed_m_s": (4, *_METRES),
    "max_accel_m_s2": (40, *_METRES),
    "max_lead_m": (0.5, *_METRES),
    "max_turn_rad_s": (7, *_RADIANS),
    "home_turn_rad_s": (7, *_RADIANS),
    "turn_rad_s": (7, *_RADIANS),
    "max_joint_speed_rad_s": (7, *_RADIANS),
    "max_turn_accel_rad_s2": (80, *_RADIANS),
    "max_joint_accel_rad_s2": (80, *_RADIANS),
    "joint_margin_rad": (math.pi, *_RADIANS),
    "state_timeout_s": (10, *_SECONDS),
    "input_timeout_s": (10, *_SECONDS),
    "daemon_timeout_s": (10, *_SECONDS),
    "client_timeout_s": (10, *_SECONDS),
}


def doubtful_limits(rig: Rig) -> Iterator[tuple[str, Finding]]:
    """Each with the name of its device."""
    tables = [(arm.name, ".safety", arm.settings.safety) for arm in rig.of_kind("arm")]
    tables += [(device.name, "", device.mapping) for device in rig.of_kind("teleop")]
    for name, suffix, table in tables:
        for field in msgspec.structs.fields(table):
            value = getattr(table, field.name)
            if field.name not in _BELIEVABLE or value <= _BELIEVABLE[field.name][0]:
                continue
            _, unit, mistakes = _BELIEVABLE[field.name]
            meant = min(mistakes, key=lambda each: abs(math.log(value * mistakes[each] / field.default)))
            text = f"{field.name} = {value:g} looks like {meant}, but it is read in {unit}"
            fix = f"Set {field.name} = {value * mistakes[meant]:.3g} under [devices.{name}{suffix}]."
            yield name, Finding(field.name, "fail", text, fix)
