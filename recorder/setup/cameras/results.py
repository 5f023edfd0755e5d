"""What becomes of each camera's fit: the words for it, its rig keys, and its verdict under `--check`."""

import datetime
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from numpy.typing import NDArray
from PIL import Image

from recorder.device.framing import Framing
from recorder.rig.file import Device
from recorder.schema.actions import pose_distance
from recorder.schema.cameras import from_tool
from recorder.store.whole.bulk import replacing
from recorder.vision.hand_eye import CameraFit

_LEAST_MOVE_M, _LEAST_MOVE_RAD = 0.002, math.radians(0.25)


def frame_of(camera: Device, arm: str, arms: int) -> str:
    return "tool" if camera.arm else "base" if arms == 1 else f"{arm} base"


def described(fit: CameraFit, frame: str) -> str:
    return (
        f"pose = {[round(value, 5) for value in fit.pose]} in the {frame} frame, "
        f"within {fit.error_m * 1e3:.1f} mm and {math.degrees(fit.error_rad):.2f}°, from {fit.views} views. "
        f"Those that were held out miss by {fit.held_out_m * 1e3:.2f} mm. By the arm's travel, the squares "
        f"are {abs(fit.scale_error):.2%} {'larger' if fit.scale_error > 0 else 'smaller'} than stated, "
        "which the error allows for."
    )


def rig_keys(
    camera: Device, fit: CameraFit, frame: str, tool: Sequence[float] | None, *, with_lens: bool
) -> dict[str, dict[str, Any]]:
    extrinsics = {
        "pose": [round(value, 6) for value in fit.pose],
        "frame": frame,
        "date": datetime.date.today(),
    }
    if camera.arm and tool:
        extrinsics["tool"] = list(tool)
    keys = {
        "extrinsics": extrinsics | {"error_m": round(fit.error_m, 5), "error_rad": round(fit.error_rad, 5)}
    }
    if with_lens:
        keys["intrinsics"] = msgspec.to_builtins(
            Framing.of(camera.settings, camera.options).as_captured(fit.lens)
        )
    return keys


def keep_view(rig_file: Path, camera: str, rgb: NDArray[Any]) -> str:
    """Each has a new name, so that the old pose keeps its own picture until the rig file has changed."""
    rig_file = rig_file.resolve()
    name = f"{rig_file.stem}.{camera}.{datetime.datetime.now():%Y%m%dT%H%M%S}.png"
    with replacing(rig_file.with_name(name), like=rig_file) as new:
        Image.fromarray(rgb).save(new, "png")
    return name


def checked(camera: Device, fit: CameraFit, tool: Sequence[float] | None) -> tuple[bool, str]:
    """Whether it is where the rig file says, as far as the errors of the two measurements can tell."""
    stated = camera.settings.extrinsics
    metres, radians = pose_distance(from_tool(stated.pose, stated.tool, tool), fit.pose)
    most_m = max(math.hypot(fit.error_m, stated.error_m or 0), _LEAST_MOVE_M)
    most_rad = max(math.hypot(fit.error_rad, stated.error_rad or 0), _LEAST_MOVE_RAD)
    text = (
        f"{metres * 1e3:.1f} mm and {math.degrees(radians):.2f}° from its pose in the rig file, where "
        f"{most_m * 1e3:.1f} mm and {math.degrees(most_rad):.2f}° could be error"
    )
    if metres <= most_m and radians <= most_rad:
        return True, f"is in its place: {text}."
    return False, f"HAS MOVED: it is {text}. Put it back, or run this with --write in place of --check."
