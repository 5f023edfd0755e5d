"""What GR00T and openpi must be told about a `lerobot-v2` export."""

import math
from collections.abc import Iterable, Iterator
from importlib import resources
from pprint import pformat
from string import Template
from typing import Any

from recorder.export.formats.lerobot.features import STATE, TASK_ANNOTATION
from recorder.export.formats.lerobot.rows import Features, videos_of
from recorder.export.plan import Plan
from recorder.pose.forms import COLUMNS
from recorder.schema.guess import seems_on_the_wrist

OPENPI_CONFIG = "openpi_config.py"
_SLOTS = ("base_0_rgb", "left_wrist_0_rgb", "right_wrist_0_rgb")
_OPENPI_WIDTH = 32
_Part = tuple[str, int]  # a name, and how many columns it has


def _place(plan: Plan, arm: str, role: str, width: int) -> list[_Part]:
    """An arm's columns, less its gripper's. `width` is that of joints."""
    if role != "pose":
        return [(f"{arm}_joints", width)]
    return [(f"{arm}_position", 3), (f"{arm}_rotation", len(COLUMNS[plan.options.rotation or "rotvec"]))]


def _state_parts(plan: Plan, features: Features) -> Iterator[_Part]:
    for key in map(plan.key, features[STATE].keys if STATE in features else ()):
        size, device = math.prod(key.shape), key.declared.device
        if key.role == "joints" or (key.role == "pose" and key.declared.rotations and key.declared.size == 6):
            yield from _place(plan, device, key.role, size)
        else:
            yield f"{device}_gripper" if key.role == "gripper" else key.name, size


def _action_parts(plan: Plan, features: Features) -> Iterator[_Part]:
    for space in (arms := plan.declarations.action_space.arms):
        yield from _place(plan, space.arm, space.role, space.width - space.has_gripper)
        yield from [(f"{space.arm}_gripper", 1)] * space.has_gripper
    if not arms and "action" in features:
        yield "action", features["action"].shape[0]


def _spans(parts: Iterable[_Part]) -> dict[str, dict[str, int]]:
    spans, start = {}, 0
    for name, width in parts:
        spans[name], start = {"start": start, "end": start + width}, start + width
    return spans


def modality(plan: Plan, features: Features) -> dict[str, Any]:
    return {
        "state": _spans(_state_parts(plan, features)),
        "action": _spans(_action_parts(plan, features)),
        "video": {features[name].keys[0]: {"original_key": name} for name in videos_of(features)},
        "annotation": {TASK_ANNOTATION.removeprefix("annotation."): {}},
    }


def _cameras(features: Features) -> dict[str, str]:
    """By openpi's name, ours. It has a slot for a fixed camera and two for wrists; spare ones take others."""
    wrists = [name for name in videos_of(features) if seems_on_the_wrist(features[name].keys[0])]
    fixed = [name for name in videos_of(features) if name not in wrists]
    slots = _SLOTS if fixed else _SLOTS[1:] + _SLOTS[:1]
    return dict(zip(slots, [*fixed[:1], *wrists, *fixed[1:]], strict=False))


def _suits_openpi(features: Features) -> bool:
    widths = [features[name].shape[0] for name in (STATE, "action") if name in features]
    return len(widths) == 2 and max(widths) <= _OPENPI_WIDTH and bool(videos_of(features))


def openpi_config(plan: Plan, features: Features) -> str | None:
    if not _suits_openpi(features):
        return None
    action, relative = list(_action_parts(plan, features)), list[bool]()
    # openpi subtracts the state column by column, which is right only where both are laid out alike.
    alike = action == list(_state_parts(plan, features))
    grippers = {f"{space.arm}_gripper" for space in plan.declarations.action_space.arms}
    for name, width in action:
        relative += [alike and name not in grippers] * width
    template = (resources.files(__package__) / "openpi_config.py.in").read_text()
    return Template(template).substitute(
        cameras=pformat(_cameras(features), sort_dicts=False, width=100), relative=repr(tuple(relative))
    )


def notes_for(plan: Plan, features: Features) -> Iterator[str]:
    if not _suits_openpi(features):
        yield f"There is no {OPENPI_CONFIG}: openpi needs a camera, and a state and an action up to 32 wide."
        return
    cameras = _cameras(features)
    yield f"For openpi, {', '.join(f'{features[ours].keys[0]} is {slot}' for slot, ours in cameras.items())}."
    if unused := [features[name].keys[0] for name in videos_of(features) if name not in cameras.values()]:
        yield f"openpi takes three cameras, so {OPENPI_CONFIG} leaves out {', '.join(unused)}."
    if any(space.role == "pose" for space in plan.declarations.action_space.arms):
        yield "openpi's base models mostly learned joint angles. --action joint gives those."
