"""The rig file's `[obstacles.NAME]` tables."""

from collections.abc import Mapping
from typing import Any

from recorder.device.description import DriverDescription
from recorder.device.settings import ArmSettings
from recorder.rig.text import RigError, as_table, convert
from recorder.rig.units import check_units
from recorder.schema.limits import Obstacle

_MAX_OBSTACLES = 64


def read_obstacles(
    tables: Any, arms: Mapping[str, tuple[ArmSettings, DriverDescription]]
) -> dict[str, Obstacle]:
    """They are refused unless every arm can be kept out of them."""
    obstacles = {}
    for name, table in as_table(tables, "obstacles").items():
        check_units(as_table(table, where := f"obstacles.{name}"), where)
        obstacles[name] = convert(table, Obstacle, where)
    if len(obstacles) > _MAX_OBSTACLES:
        raise RigError(f"obstacles: {len(obstacles)} are listed, but the limit is {_MAX_OBSTACLES}.")
    if obstacles and not arms:
        raise RigError("obstacles: have no effect, since only arms are kept out of them. Remove them.")
    for name, (settings, description) in arms.items() if obstacles else ():
        if description.only_listens:
            raise RigError(f"obstacles: cannot stop {name}, which another program drives. Remove them.")
        if description.robot is None:
            raise RigError(f"obstacles: cannot stop {name}, whose links are not known. Give it a `urdf`.")
        if settings.base_pose is None:
            raise RigError(
                f"obstacles: cannot stop {name}, whose place among them is not known. Give it a base_pose, "
                "or leave the obstacles out until `recorder calibrate bases --write` has found that."
            )
    return obstacles
