"""`recorder init`: a first rig file, from what is connected. See docs/setup.md."""

import os
import re
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomlkit

from recorder.device.driver import Arm, Camera, Found, Leader, Teleop
from recorder.device.settings import load_driver
from recorder.rig.file import load_rig
from recorder.rig.text import RigError
from recorder.setup import ros
from recorder.setup.children import discover
from recorder.setup.pairing import Entry, settle_roles
from recorder.store.whole.bulk import replacing

# Hardly any room downwards, where the table is.
_BELOW_M, _ABOVE_M = (0.05, 0.05, 0.002), (0.05, 0.05, 0.1)
_HEAD = """\
# Written by `recorder init`. docs/rig.md lists every key, and `recorder doctor` checks this file.

[dataset]
path = "~/data/first-task" # one folder for each task
# task = "put the cube in the bowl"
# goal = 500 # good episodes; the console counts towards it
# rate_hz = 10 # steps a second; the default is the first camera's fps

# [console]
# port = 8765
"""
_CAMERA = {"width": 640, "height": 480, "fps": 30}
_LEADER_NOTES = "# `recorder calibrate leader --write` adds its offsets, signs and ranges.\n"
_PUCK_NOTES = """\
# facing_deg = 0 # where the operator looks, from the arm's base +x
# buttons = { left = "gripper", right = "record", right_long = "discard" }
"""


def write_rig(
    out: Path, host: str | None, *, force: bool, say: Callable[[str], None], warn: Callable[[str], None]
) -> bool:
    """True if the file has an arm."""
    out = out.expanduser()
    _check_target(out, force)
    with tempfile.TemporaryDirectory(prefix="recorder-init-") as folder:
        reports = discover(Path(folder), host)
    entries = settle_roles([(driver, found) for driver, report in reports.items() for found in report.found])
    for driver, report in reports.items():
        if report.error:
            warn(f"Could not look for {driver} devices: {report.error}")
    for driver, found in entries:
        values = [str(value) for value in found.options.values() if not isinstance(value, dict)]
        say(f"Found {' '.join([found.description, *values])} ({driver})")
        if found.problem:
            warn(f"{found.problem} {found.fix}".strip())
    cameras, arms, inputs, leaders = (
        [entry for entry in entries if issubclass(load_driver(entry[0]), kind)]
        for kind in (Camera, Arm, Teleop, Leader)
    )
    arms = [(driver, found) for driver, found in arms if found.position_m or "safety" in found.options]
    inputs = leaders + inputs
    if not (cameras or arms or inputs):
        raise RigError(
            "No device was found, so nothing was written. Plug in a camera, puck or leader, or name "
            "the arm with --robot HOST. To try it without hardware: recorder run --sim"
        )
    with replacing(out.resolve()) as draft:  # resolved, so that a link keeps pointing at the rig
        draft.write_text(compose(cameras, arms, inputs, host), "utf-8")
        load_rig(draft)
        _check_target(out, force)  # again, since the search took a while
    return bool(arms)


def write_ros_rig(out: Path, *, force: bool, say: Callable[[str], None], warn: Callable[[str], None]) -> None:
    """Topics do not say everything, such as a gripper's ends, so this file may need more before it loads."""
    out = out.expanduser()
    script = out.resolve().with_name(f"{out.stem}-python")
    _check_target(out, force)
    _check_target(script, force)
    lines, tables = ros.survey()
    for line in lines:
        say(line)
    if not re.search(r"^\[devices", tables, re.M):
        raise RigError("None of these topics gave pictures, joints or a wrench, so nothing was written.")
    python = tomlkit.dumps({"python": script.name})
    tables = re.sub(
        r"^(# )?driver = .*\n", lambda line: line[0] + (line[1] or "") + python, tables, flags=re.M
    )
    _check_target(out, force)  # again, since the search took a while
    with replacing(script) as draft:
        draft.write_text(ros.launcher(os.environ), "utf-8")
        draft.chmod(0o755)
    with replacing(out.resolve()) as draft:
        draft.write_text(f"{_HEAD}\n{tables}", "utf-8")
    say(f"Wrote {script}, which gives the drivers this shell's ROS 2.")
    try:
        load_rig(out)
    except RigError as error:
        warn(f"The rig needs more than the topics say. {error}")


def _check_target(out: Path, force: bool) -> None:
    if out.exists() and not out.is_file():
        raise RigError(f"{out} is not a file. Give --out a file name, such as rig.toml.")
    if os.path.lexists(out) and not force:
        raise RigError(f"{out} already exists. Choose another name with --out, or replace it with --force.")
    if not os.path.isdir(out.parent) or not os.access(out.parent, os.W_OK):
        raise RigError(f"{out.parent} is not a folder that you can write to. Choose another with --out.")


def compose(
    cameras: Sequence[Entry], arms: Sequence[Entry], inputs: Sequence[Entry], host: str | None
) -> str:
    # A laptop's own webcam should not become the camera that times the steps.
    cameras = sorted(cameras, key=lambda entry: "serial" not in entry[1].options)
    parts = [_HEAD]
    for index, (driver, found) in enumerate(cameras):
        parts.append(_table(f"camera_{index}", driver, found, _CAMERA))
    if not cameras:
        example = Found("No camera was found. For a RealSense:", {"serial": "012345678901"})
        parts.append(_commented(_table("camera_0", "realsense", example, _CAMERA)))
    if arms:
        driver, found = arms[0]
        if any(issubclass(load_driver(name), Leader) for name, _ in inputs):
            found = replace(found, options=found.options | {"action": "joint"})
        box = (
            "A small box round where the tool stood"
            if found.position_m
            else "A box round all that it reaches"
        )
        parts.append(_arm(driver, found, f"{box}. Check that it is clear"))
        parts += [_commented(_arm(*entry, "Its box", f"robot_{n}")) for n, entry in enumerate(arms[1:], 1)]
    else:
        description = "No arm is set up. Fill this in, or run `recorder init --robot HOST --force`."
        example = Found(description, {"host": host or "192.0.2.10"}, position_m=(0.0, -0.5, 0.25))
        parts.append(_commented(_arm("ur", example, "These numbers are only an example")))
    is_steered = False
    for index, (driver, found) in enumerate(inputs):
        is_puck = getattr(load_driver(driver), "has_axes", False)
        is_leader = issubclass(load_driver(driver), Leader)
        name = ("leader" if is_leader else "teleop") + f"_{index}" * bool(index)
        table = _table(name, driver, found) + _PUCK_NOTES * is_puck + _LEADER_NOTES * is_leader
        steers = is_puck or is_leader
        parts.append(_commented(table) if steers and is_steered else table)  # one device steers an arm
        is_steered |= steers
    if not inputs:
        parts.append(_commented(_table("teleop", "spacemouse", Found("No puck was found.")) + _PUCK_NOTES))
    return "\n".join(parts)


def _table(name: str, driver: str, found: Found, defaults: dict[str, Any] | None = None) -> str:
    description = "".join(c if c.isprintable() else " " for c in found.description)
    keys = {"driver": driver} | found.options
    keys |= {key: value for key, value in (defaults or {}).items() if key not in keys}
    return f"# {description}\n[devices.{name}]\n{tomlkit.dumps(keys)}"


def _arm(driver: str, found: Found, about_box: str, name: str = "robot") -> str:
    options = dict(found.options)
    box = options.pop("safety", {})
    if position := found.position_m:
        box = {
            "workspace_min_m": [
                round(value - room, 3) for value, room in zip(position, _BELOW_M, strict=True)
            ],
            "workspace_max_m": [
                round(value + room, 3) for value, room in zip(position, _ABOVE_M, strict=True)
            ],
        }
    return (
        _table(name, driver, replace(found, options=options))
        + '# gripper = "robotiq"\n' * (driver == "ur")
        + f"\n# {about_box}. `recorder calibrate workspace` sets the real one.\n"
        + f"[devices.{name}.safety] # in the arm's base frame\n{tomlkit.dumps(box)}"
    )


def _commented(text: str) -> str:
    return "".join(f"{line}\n" if line[:1] in ("", "#") else f"# {line}\n" for line in text.splitlines())
