"""An arm's table in the rig file: its action space and its limits, as far as its driver allows them."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from recorder.device.description import DriverDescription
from recorder.device.driver import import_library
from recorder.device.settings import ArmSettings, HeardArmSettings
from recorder.model.robot import Robot
from recorder.model.tracing import as_skeleton
from recorder.rig.text import RigError, convert, keys_of, known_keys
from recorder.rig.units import check_units
from recorder.schema.errors import UserError
from recorder.schema.limits import JOINT_KEYS, JointLimits, Limits
from recorder.schema.parts import Ranges

_SIMULATED_WORKSPACE = {"workspace_min_m": [-0.4, -0.8, 0.02], "workspace_max_m": [0.4, -0.25, 0.5]}
# A hand on a leader is quicker than one on a puck, so here the joints' speed is the limit that usually holds.
_IN_JOINT_SPACE = {"max_speed_m_s": 1.0, "max_turn_rad_s": 3.0}
# By action space: the keys that its gate does not read, and what to set in their place.
_UNREAD = {
    "pose": {
        "max_joint_accel_rad_s2": "max_accel_m_s2",
        "max_program_speed_m_s": "max_speed_m_s",
        "max_program_turn_rad_s": "max_turn_rad_s",
    },
    "joint": {
        "max_accel_m_s2": "max_joint_accel_rad_s2",
        "max_turn_accel_rad_s2": "max_joint_accel_rad_s2",
        "max_lead_m": "max_lead_rad",
        "joint_margin_rad": "joint_min_rad and joint_max_rad",
    },
}


def urdf_robot(table: dict[str, Any], rig_file: Path, where: str) -> Robot | None:
    """It is read here, once, and goes to the driver's process as data."""
    urdf, tool_link, base_link = (table.get(key) for key in ("urdf", "tool_link", "base_link"))
    if urdf is None or urdf is False:
        if stray := next((key for key in ("tool_link", "base_link") if key in table), None):
            raise RigError(f"{where}.{stray}: names a link of a URDF. Give `urdf` too, or remove it.")
        return None
    if not isinstance(urdf, str) or "\0" in urdf:
        raise RigError(f'{where}.urdf: expected a path in quotes, as in urdf = "arm.urdf".')
    try:
        import_library("yourdfpy", extra="urdf")
        from recorder.model.shapes import with_solids
        from recorder.model.urdf import read_urdf

        robot, solids = read_urdf(rig_file.resolve().parent / os.path.expanduser(urdf), tool_link, base_link)
        return with_solids(robot, solids) if solids else as_skeleton(robot)
    except UserError as error:
        raise RigError(f"{where}.urdf: {error.what}", fix=error.fix) from error


def arm_settings(table: dict[str, Any], arm: DriverDescription, where: str) -> ArmSettings:
    if arm.only_listens:
        return _heard_settings(table, arm, where)
    safety = known_keys(table.get("safety", {}), f"{where}.safety", keys_of(Limits))
    if not safety and not arm.simulated:
        raise RigError(
            f"{where}.safety: a real arm needs a workspace box. Add [{where}.safety] with "
            "workspace_min_m = [x, y, z] and workspace_max_m = [x, y, z], in the arm's base frame."
        )
    if not (arm.robot or arm.simulated or table.get("urdf") is False):
        raise RigError(
            f"{where}: its links cannot be kept from collisions, since nothing describes them.",
            fix="Give it a `urdf` and a `tool_link`. If there is no URDF of it, urdf = false guards its "
            "tool's point alone.",
        )
    check_units(safety, f"{where}.safety")
    table = {"action": arm.usual_action} | table
    defaults: dict[str, Any] = {**(_SIMULATED_WORKSPACE if arm.simulated else {}), **arm.safety_defaults}
    settings = convert(table | {"safety": defaults | safety}, ArmSettings, where)
    if settings.action == "joint":
        settings = convert(table | {"safety": _IN_JOINT_SPACE | defaults | safety}, ArmSettings, where)
    _check_action(settings.action, arm, f"{where}.action")
    check_joints(settings.safety, arm.joint_limits_rad, f"{where}.safety")
    for key, why in _idle_limits(settings, arm):
        if key in safety:
            raise RigError(f"{where}.safety.{key}: has no effect, since {why}.")
    return settings


def _heard_settings(table: dict[str, Any], arm: DriverDescription, where: str) -> ArmSettings:
    if idle := next((key for key in ("safety", "carries") if key in table), None):
        raise RigError(f"{where}.{idle}: has no effect, since another program drives this arm. Remove it.")
    settings = convert(table, HeardArmSettings, where)
    if settings.action not in arm.action_spaces:
        raise RigError(f'{where}.action: "pose" needs six joints or more, a `urdf` and a `tool_link`.')
    return settings


def _idle_limits(settings: ArmSettings, arm: DriverDescription) -> Iterator[tuple[str, str]]:
    """The keys that would limit nothing on this arm, each with the cause and the fix."""
    limits, action = settings.safety, f'action is "{settings.action}"'
    for key, instead in _UNREAD[settings.action].items():
        yield key, f"{action}. Remove it, and set {instead} if you want a lower limit"
    for key, overall in (
        ("max_program_speed_m_s", "max_speed_m_s"),
        ("max_program_turn_rad_s", "max_turn_rad_s"),
    ):
        if getattr(limits, key) > getattr(limits, overall):
            yield key, f"{overall} is lower, and limits every source of motion. Raise that too"
    if settings.action == "pose" and not limits.home_pose:
        yield "home_joint_rad", f"{action}. Set home_pose in its place"
    if arm.kinematics is None:
        yield (
            "max_joint_speed_rad_s",
            "it has no urdf. Remove it, and lower max_turn_rad_s",
        )
    if arm.robot is None:
        for key in ("floor_m", "clearance_m"):
            yield key, "the arm's links are not known. Give it a `urdf`"
    if not arm.has_wrench:
        for key in ("max_force_n", "max_torque_nm"):
            yield key, "this arm measures no force. Remove it"


def _check_action(action: str, arm: DriverDescription, where: str) -> None:
    if action not in arm.action_spaces:
        joints = len(arm.joint_limits_rad)
        why = (
            f"{joints} joints cannot follow a pose"
            if joints < 6 and action == "pose"
            else "its driver lacks it"
        )
        usual = next(iter(arm.action_spaces))
        raise RigError(f'{where}: cannot be "{action}", as {why}. Set action = "{usual}".')
    if action == "joint" and arm.kinematics is None:
        raise RigError(
            f"{where}: joint actions keep to the box by kinematics. Give it a `urdf` and a `tool_link`."
        )


def check_joints(limits: Limits | JointLimits, ranges_rad: Ranges, where: str) -> None:
    joints = len(ranges_rad)
    for key in JOINT_KEYS:
        if (angles := getattr(limits, key)) is not None and len(angles) != joints:
            raise RigError(
                f"{where}.{key}: has {len(angles)} angles. Give one for each of the {joints} joints."
            )
    for at, (low, high) in enumerate(limits.joint_ranges(ranges_rad)):
        if low >= high:
            own = "{:g} to {:g}".format(*ranges_rad[at])
            raise RigError(
                f"{where}: joint {at + 1} is left no range. Keep joint_min_rad below joint_max_rad, in {own}."
            )
        if limits.home_joint_rad and not low <= limits.home_joint_rad[at] <= high:
            raise RigError(
                f"{where}.home_joint_rad: joint {at + 1} is out of range. Keep it in {low:g} to {high:g}."
            )
