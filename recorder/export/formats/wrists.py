"""Which arm carries each camera, for the trainers that know a camera only by its place."""

import re
from collections.abc import Sequence

from recorder.export.plan import Plan
from recorder.schema.errors import ExportError
from recorder.schema.guess import seems_on_the_wrist

_SIDES = {"left": -1, "right": 1}


def side_of(name: str) -> int:
    """Sorts a left thing first and a right thing last."""
    found = re.search(r"(?<![a-z])(left|right)", name.lower())
    return _SIDES[found[1]] if found else 0


def arms_from_the_left(plan: Plan) -> list[str]:
    """Those whose names give no side keep the action's order."""
    declared = plan.source.declarations
    arms = dict.fromkeys([*(arm.device for arm in declared.action_space.arms), *declared.arms()])
    return sorted(arms, key=side_of)


def carrier_of(plan: Plan, camera: str) -> str | None:
    """The arm, or None for a fixed camera. Its name counts only if no episode gives it a `mount`."""
    arms = arms_from_the_left(plan)
    if mount := _mount(plan, camera, arms):
        return mount
    if not seems_on_the_wrist(camera):
        return None
    if len(arms) < 2:
        return arms[0] if arms else ""
    if named := [arm for arm in arms if re.search(rf"(?<![^\W_]){re.escape(arm)}(?![^\W_])", camera)]:
        return max(named, key=len)
    if side := side_of(camera):
        return arms[0] if side < 0 else arms[-1]
    choices = " or ".join(f"--rename {camera}={arm}_wrist" for arm in arms)
    raise ExportError(
        f"{camera} is named like a wrist camera, but was recorded with no `mount`, so its arm is not known.",
        fix=f"Give {choices}. If it is fixed, give --rename {camera}=scene.",
    )


def _mount(plan: Plan, camera: str, arms: Sequence[str]) -> str | None:
    episodes: dict[str, str] = {}  # by arm, the first in which it carries the camera
    for clip in plan.clips:
        device = plan.owner(clip).keys[camera].declared.device
        if (arm := clip.episode.settings.get(device, {}).get("mount")) in arms:
            episodes.setdefault(arm, clip.episode.id)
    if len(episodes) > 1:
        (one, first), (other, second), *_ = episodes.items()
        raise ExportError(
            f"{camera} is on {one} in episode {first}, and on {other} in {second}.",
            fix="Choose the episodes of one arrangement with --episodes, or leave the camera out of --keys.",
        )
    return next(iter(episodes), None)
