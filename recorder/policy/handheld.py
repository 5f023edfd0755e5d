"""Puts a policy that learned from handheld grippers on a rig's arms. No I/O."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from recorder.pose import compose, invert
from recorder.schema.actions import POSITION
from recorder.schema.arrays import Declarations
from recorder.schema.cameras import mount_of
from recorder.schema.episodes.handheld import MOST_TILT_RAD, arms_for, tilt_rad, up_of
from recorder.schema.policy_contract import Contract
from recorder.schema.world import ORIGIN

Poses = Mapping[str, Sequence[float]]  # by arm
_MOST_APART_M = 0.05  # from the nearest start that a second gripper had, beside the first


def on_arms(contract: Contract, declared: Declarations) -> Contract:
    """With each arm's name and arrays in place of its gripper's. The policy's own names stay."""
    if not (arms := arms_for(list(contract.handheld), list(declared.arms()))):
        return contract
    parts = [replace(each, part=replace(each.part, device=arms[each.part.device])) for each in contract.parts]
    keys = {old.part.key: new.part.key for old, new in zip(contract.parts, parts, strict=True)}
    return replace(
        contract,
        parts=tuple(parts),
        observed={
            n: replace(each, key=keys.get(each.key, each.key)) for n, each in contract.observed.items()
        },
        handheld={arms[name]: each for name, each in contract.handheld.items()},
        setups={
            camera: [setup | {"mount": arms.get(setup.get("mount") or "")} for setup in setups]
            for camera, setups in contract.setups.items()
            if camera not in arms
        },
    )


def misfit_mounts(contract: Contract, declared: Declarations, settings: Mapping[str, Any]) -> Iterator[str]:
    """A camera that stands still shows nothing like what one on the gripper did."""
    seen = (each.key for each in contract.observed.values() if each.key in declared)
    for camera in dict.fromkeys(declared[key].device for key in seen) if contract.handheld else ():
        mounts = {setup.get("mount") for setup in contract.setups.get(camera, ())}
        if (arms := mounts & contract.handheld.keys()) and mount_of(settings, camera) not in mounts:
            yield f'{camera} was on the gripper, so it must be on the arm, with mount = "{arms.pop()}"'


def openings_of(contract: Contract, widths_m: Mapping[str, float | None]) -> dict[str, float]:
    """By arm, its gripper's width as a share of the handheld one's, unless the policy speaks in metres."""
    return {
        arm: own_m / shown.open_width_m
        for arm in (p.part.device for p in contract.parts if p.part.role == "gripper" and not p.open_width_m)
        if (shown := contract.handheld.get(arm)) and shown.open_width_m and (own_m := widths_m.get(arm))
    }


def bases_from_start(contract: Contract, tools: Poses, base_poses: Poses) -> dict[str, Sequence[float]]:
    """Each arm's base in the frame that the policy works in, when the tools begin at these poses."""
    if not contract.in_world:
        return {arm: invert(tools[arm]) for arm in contract.handheld}
    first = next(iter(contract.handheld))
    world = invert(compose(base_poses[first], tools[first]))
    return {arm: compose(world, base_poses[arm]) for arm in contract.handheld}


def unlike_starts(contract: Contract, tools: Poses, base_poses: Poses) -> Iterator[str]:
    bases = bases_from_start(contract, tools, base_poses)
    for arm, shown in contract.handheld.items():
        up = up_of(compose(base_poses.get(arm, ORIGIN), tools[arm]))
        if (tilt := min((tilt_rad(up, each) for each in shown.start_ups), default=0)) > MOST_TILT_RAD:
            yield f"the tool of {arm} is tilted {math.degrees(tilt):.0f}° from how any take began"
        place = compose(bases[arm], tools[arm])[POSITION]
        if (apart_m := min((math.dist(place, p) for p in shown.start_places_m), default=0)) > _MOST_APART_M:
            first = next(iter(contract.handheld))
            yield f"beside {first}, the tool of {arm} is {apart_m:.2f} m from where any take began"
