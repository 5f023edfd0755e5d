"""An arm's table in the rig file: its action space and its limits, as far as its driver allows them."""

from typing import Any

from recorder.device.driver import Arm
from recorder.device.settings import ArmSettings
from recorder.rig.text import RigError, convert, keys_of, known_keys
from recorder.schema.limits import JOINT_KEYS, Limits

_SIMULATED_WORKSPACE = {"workspace_min_m": [-0.4, -0.8, 0.02], "workspace_max_m": [0.4, -0.25, 0.5]}
# A hand on a leader is quicker than one on a puck, so here the joints' speed is the limit that usually holds.
_IN_JOINT_SPACE = {"max_speed_m_s": 1.0, "max_turn_rad_s": 3.0}


def arm_settings(table: dict[str, Any], arm: Arm, where: str) -> ArmSettings:
    safety = known_keys(table.get("safety", {}), f"{where}.safety", keys_of(Limits))
    if not safety and not arm.simulated:
        raise RigError(
            f"{where}.safety: a real arm needs a workspace box. Add [{where}.safety] with "
            "workspace_min_m = [x, y, z] and workspace_max_m = [x, y, z], in the arm's base frame."
        )
    table = {"action": "pose" if "pose" in arm.action_spaces else "joint"} | table
    defaults: dict[str, Any] = {**(_SIMULATED_WORKSPACE if arm.simulated else {}), **arm.safety_defaults()}
    settings = convert(table | {"safety": defaults | safety}, ArmSettings, where)
    if settings.action == "joint":
        settings = convert(table | {"safety": _IN_JOINT_SPACE | defaults | safety}, ArmSettings, where)
    _check_action(settings.action, arm, f"{where}.action")
    _check_joints(settings.safety, arm, f"{where}.safety")
    return settings


def _check_action(action: str, arm: Arm, where: str) -> None:
    if action not in arm.action_spaces:
        joints = len(arm.joint_limits_rad)
        why = (
            f"{joints} joints cannot follow a pose"
            if joints < 6 and action == "pose"
            else "its driver lacks it"
        )
        raise RigError(f'{where}: cannot be "{action}", as {why}. Set action = "{arm.action_spaces[0]}".')
    if action == "joint" and arm.kinematic_model() is None:
        raise RigError(
            f"{where}: joint actions keep to the box by kinematics. Give its driver a kinematic_model."
        )


def _check_joints(limits: Limits, arm: Arm, where: str) -> None:
    joints = len(arm.joint_limits_rad)
    for key in JOINT_KEYS:
        if (angles := getattr(limits, key)) is not None and len(angles) != joints:
            raise RigError(
                f"{where}.{key}: has {len(angles)} angles. Give one for each of the {joints} joints."
            )
    for at, (low, high) in enumerate(limits.joint_ranges(arm.joint_limits_rad)):
        if low >= high:
            own = "{:g} to {:g}".format(*arm.joint_limits_rad[at])
            raise RigError(
                f"{where}: joint {at + 1} is left no range. Keep joint_min_rad below joint_max_rad, in {own}."
            )
        if limits.home_joint_rad and not low <= limits.home_joint_rad[at] <= high:
            raise RigError(
                f"{where}.home_joint_rad: joint {at + 1} is out of range. Keep it in {low:g} to {high:g}."
            )
