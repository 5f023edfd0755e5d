"""Make one plan of several sources' plans, or say why their steps cannot stand side by side."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from recorder.export.geometry import with_poses_as_in
from recorder.export.keys import Key
from recorder.export.plan import Joined, Plan
from recorder.export.setups import camera_serials, renamed_cameras
from recorder.schema.episodes.pairing import SHIFT
from recorder.schema.errors import ExportError
from recorder.store.format.header import ArraySpec
from recorder.store.format.layout import Layout, differences, is_alike

_P = TypeVar("_P", bound=Plan)


def join(plans: Sequence[Plan]) -> Plan:
    left_out = {episode_id: why for plan in plans for episode_id, why in plan.left_out.items()}
    notes = list(dict.fromkeys(note for plan in plans for note in plan.notes))
    if not (taken := [plan for plan in plans if plan.clips]):
        return replace(plans[0], left_out=left_out, notes=notes)
    if len({plan.cloud for plan in taken}) > 1:
        fix = "Give --points-box, and name the same cameras in --keys."
        raise ExportError("The sources' clouds would come from other cameras, frames or boxes.", fix=fix)
    # The clock and a wrist camera's pose come unasked, so a source that lacks one must not stop the export.
    unasked = {name for plan in taken for name in (*plan.made, plan.declarations.time_key) if name}
    if uneven := {name for name in unasked if not _is_in_each(name, taken)}:
        notes.append(f"{', '.join(sorted(uneven))} is left out, as not every source has it in one form.")
        taken = [
            replace(plan, keys={n: key for n, key in plan.keys.items() if n not in uneven}) for plan in taken
        ]
    taken = [replace(plan, notes=notes) for plan in taken]  # some are added while the export is written
    for other in taken[1:]:
        _check_fit(taken[0], other)
    if not all(plan.quality.keys() == taken[0].quality.keys() for plan in taken):
        notes.append("Not every source has the same arrays in quality/, so the export has none.")
        taken = [replace(plan, quality={}) for plan in taken]
    taken = on_one_footing(taken)
    taken[1:] = [with_poses_as_in(plan, taken[0]) for plan in taken[1:]]
    if turned := sum(bool(plan.turned_arms(clip)) for plan in taken for clip in plan.clips):
        notes.append(
            f"The rotation vectors of {turned} episodes were moved by whole turns to match the first source."
        )
    return Joined.of([(plan, clip) for plan in taken for clip in plan.clips], left_out, notes)


def _is_in_each(name: str, plans: Sequence[Plan]) -> bool:
    if any(name not in plan.keys for plan in plans):
        return False
    first, *others = (_spec(plan.keys[name]) for plan in plans)
    return plans[0].keys[name].role != "clock" or all(is_alike(first, other) for other in others)


def _spec(key: Key) -> ArraySpec:
    """Every exported image is RGB, whatever its source says of it."""
    attrs = {} if key.role == "image" else key.attrs
    return ArraySpec(key.name, key.shape, key.dtype.name, "lossless", attrs)


def on_one_footing(plans: Sequence[_P]) -> list[_P]:
    """With the same branches of rotation, and with a quality column for every stream and arm."""
    references: dict[str, list[float]] = {}
    for plan in reversed(plans):  # the first source that has one decides
        references |= plan.source.header.reference_rotations if plan.source.header else {}
    quality = {}
    for name in dict.fromkeys(name for plan in plans for name in plan.quality):
        keys = [plan.quality[name] for plan in plans if name in plan.quality]
        arms = list(plans[0].declarations.action_space.devices) * (name == "control")
        columns = list(dict.fromkeys([*arms, *(c for key in keys for c in key.attrs.get("columns", ()))]))
        widened = replace(keys[0], shape=(len(columns),), attrs=keys[0].attrs | {"columns": columns})
        quality[name] = widened if "columns" in keys[0].attrs else keys[0]
    unpaired = {name for plan in plans for name, key in plan.keys.items() if key.attrs.get(SHIFT, 0) is None}
    return [
        replace(plan, references=references, quality=quality, keys=_keys_in_common(plan, plans[0], unpaired))
        for plan in plans
    ]


def _keys_in_common(plan: Plan, first: Plan, unpaired: set[str]) -> dict[str, Key]:
    """If one source's pairing is unknown, so is that of the whole."""
    return {
        name: replace(
            key,
            branch=first.keys.get(name, key).branch,
            attrs=key.attrs | {SHIFT: None} if name in unpaired else key.attrs,
        )
        for name, key in plan.keys.items()
    }


def serials_of(plan: Plan) -> dict[str, set[str]]:
    devices = {name: plan.keys[name].declared.device or name for name in plan.images}
    serials = camera_serials((clip.episode for clip in plan.clips), devices.values())
    return {name: serials[device] for name, device in devices.items() if device in serials}


def swapped_cameras(first: Plan, second: Plan) -> Iterator[str]:
    return renamed_cameras(serials_of(first), serials_of(second))


def _check_fit(first: Plan, second: Plan) -> None:
    def layout(plan: Plan) -> Layout:
        return Layout(plan.stated_rate_hz or 1, tuple(map(_spec, plan.keys.values())))

    if (first.stated_rate_hz is None) != (second.stated_rate_hz is None):
        raise (second if first.stated_rate_hz else first).source.no_rate()
    if found := list(differences(layout(first), layout(second), ("the first", "the second"))):
        lines = "".join(f"\n  - {line}" for line in found)
        what = f"Cannot export {first.source.path} with {second.source.path}:{lines}"
        raise ExportError(what, fix=" ".join(_fixes(first, second)))


def _fixes(first: Plan, second: Plan) -> Iterator[str]:
    if not math.isclose(first.stated_rate_hz or 1, second.stated_rate_hz or 1):
        yield "Give a --rate-hz that divides both rates."
    pairs = [(key, second.keys[name]) for name, key in first.keys.items() if name in second.keys]
    if any(a.role == "image" and a.shape != b.shape for a, b in pairs):
        yield "Give --image-size."
    kinds = [{arm.action for arm in plan.declarations.action_space.arms} for plan in (first, second)]
    if all(kinds) and kinds[0] != kinds[1]:  # an action that names no arm cannot be converted
        yield "Give --action pose or --action joint."
    if first.keys.keys() != second.keys.keys():
        both = ",".join(a.name for a, _ in pairs)
        yield f"Match their names with --rename, or take what both have with --keys {both}"
    elif any(
        a.role != "image" and (a.shape, a.dtype, a.attrs) != (b.shape, b.dtype, b.attrs) for a, b in pairs
    ):
        yield "Leave out with --keys any array that still differs."
