"""Where the arms stand: as a rig file states it, and where it does not."""

import json
import math
from collections.abc import Mapping, Set
from pathlib import Path
from typing import cast

from recorder.device.description import DriverDescription
from recorder.device.settings import ArmSettings, HeardArmSettings
from recorder.pose import compose
from recorder.rig.text import RigError, as_table, convert, parse, read_text
from recorder.rig.units import check_units
from recorder.schema.limits import Pose
from recorder.schema.world import NEXT_ARM, ORIGIN


def base_poses(stated: Mapping[str, Pose | None], obedient: Set[str]) -> dict[str, Pose | None]:
    """By arm, in the rig's order. It is None for an arm that stands where nobody has measured.

    An obedient arm is a simulated one that stands wherever it is told. A lone arm of any other kind may be
    put anywhere too, since no other base fixes the world.
    """
    is_free = len(stated.keys() - obedient) < 2 and not any(stated.values())
    poses, vacant = dict[str, Pose | None](), ORIGIN
    for arm, pose in stated.items():
        poses[arm] = pose = pose or (vacant if is_free or arm in obedient else None)
        vacant = cast(Pose, compose(pose or vacant, NEXT_ARM))
    return poses


def check_apart(arms: Mapping[str, tuple[ArmSettings, DriverDescription]]) -> None:
    """No gate keeps an arm with no model from another, or another from it, so only distance can."""
    driven = {name: arm for name, arm in arms.items() if not isinstance(arm[0], HeardArmSettings)}
    real = [name for name, (_, description) in driven.items() if not description.simulated]
    for name, (settings, description) in driven.items():
        where, said = f"devices.{name}", settings.out_of_reach
        if said and description.robot:
            raise RigError(f"{where}.out_of_reach: has no effect, since this arm has a model. Remove it.")
        if unknown := [each for each in said if each == name or each not in arms]:
            raise RigError(f"{where}.out_of_reach: {unknown[0]} is no other arm of this rig. Correct it.")
        others = [each for each in real if each != name]
        if name in real and not description.robot and (near := [each for each in others if each not in said]):
            raise RigError(
                f"{where}: could collide with {' and '.join(near)}, since nothing describes its links.",
                fix="Give it a `urdf` and a `tool_link`. Or, only if no part of it can ever touch another "
                f"arm, give it out_of_reach = {json.dumps(others)}.",
            )


def read_bases(file: Path) -> dict[str, Pose]:
    """Only this key is read, so the drivers need not be installed, and the file need hold nothing else."""
    bases: dict[str, Pose] = {}
    try:
        for name, table in as_table(parse(read_text(file)).get("devices", {}), "devices").items():
            if "base_pose" in as_table(table, where := f"devices.{name}"):
                check_units({"base_pose": table["base_pose"]}, where)
                bases[name] = convert(table["base_pose"], cast(type[Pose], Pose), f"{where}.base_pose")
                if not all(map(math.isfinite, bases[name])):
                    raise RigError(f"{where}.base_pose: must be finite numbers.")
        if not bases:
            raise RigError("has no base_pose. Run `recorder calibrate bases --write`, or give each arm one.")
    except RigError as error:
        raise RigError(f"{file}: {error.what}", fix=error.fix) from error
    return bases
