"""The check that draws the rig: where each arm stands now, and the file that the picture goes to."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from recorder.device.driver import Finding
from recorder.model.bundled import MODELS
from recorder.model.robot import FLANGE, with_links
from recorder.rig.file import Device, Rig
from recorder.schema.actions import model_name
from recorder.setup.doctor.drawing import PlacedArm, draw_rig


def drawing(rig: Rig, states: Mapping[str, Mapping[str, Any]], file: Path | None) -> Finding:
    """A state has an arm's `joint`, `pose` and `controller`, as far as they were read."""
    arms = rig.of_kind("arm")
    placed = [placed_arm(arm, states.get(arm.name, {})) for arm in arms if arm.settings.base_pose]
    unplaced = ", ".join(arm.name for arm in arms if not arm.settings.base_pose)
    if not placed:
        return Finding("drawing", "skip", "no arm has a base_pose; `recorder calibrate bases` finds them")
    try:
        with open(file, "wb") if file else _new_file() as out:
            out.write(draw_rig(placed, rig.obstacles))
    except OSError as error:
        return Finding("drawing", "warn", f"it was not written: {error}", "Name a file with --drawing.")
    left_out = f", without {unplaced}, which has no base_pose" if unplaced else ""
    return Finding("drawing", "ok", f"compare the real rig with {out.name}{left_out}")


def _new_file() -> Any:
    return tempfile.NamedTemporaryFile(prefix="recorder-rig-", suffix=".png", delete=False)


def placed_arm(arm: Device, state: Mapping[str, Any]) -> PlacedArm:
    robot, joint = arm.description.robot, state.get("joint") or ()
    found = MODELS.get(model_name(state) or "")
    if found and len(found.joint_names) != len(joint):
        found = None
    if robot and found and not arm.settings.urdf:  # a driver may learn its model only once it has connected
        robot = with_links(found.robot, [link for link in robot.links if link.parent == FLANGE])
    if not robot or len(joint) != len(robot.joint_names):
        robot = None
        note = "no model" if joint else "not read"
    else:
        note = robot.name if found or arm.settings.urdf or robot.name not in MODELS else f"as a {robot.name}"
    settings = arm.settings
    return PlacedArm(
        f"{arm.name} ({note})", settings.base_pose, settings.safety, robot, joint, state.get("pose") or ()
    )
