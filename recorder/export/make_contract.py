"""The part of a manifest that lets a policy trained on the export be run on the rig."""

from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any, cast

import msgspec
import numpy as np

from recorder.export.geometry import start_beside_first, world_poses
from recorder.export.keys import Key
from recorder.export.plan import Plan
from recorder.export.units import arms_with_angles, stored_start
from recorder.pose.forms import COLUMNS, rotation_vectors
from recorder.schema.actions import POSITION
from recorder.schema.arrays import PICTURES, POINT_CLOUD, SIGNALS
from recorder.schema.episodes.handheld import starts_in, up_of
from recorder.schema.parts import AnyPart
from recorder.schema.policy_contract import (
    Carried,
    Contract,
    Observed,
    PartOutput,
    PolicyInput,
    RotationForm,
    open_width_of,
    setup_of,
)

_SAMPLED_CLIPS = 32


def contract_of(plan: Plan, format_module: ModuleType) -> Contract | None:
    """None if no policy could be run from it, as when another program's actions name no arm."""
    if plan.stated_rate_hz is None:
        return None
    observed = {name: _observed(plan, plan.keys[name]) for name in observed_keys(plan)}
    plain = Contract(
        rate_hz=plan.rate_hz,
        observed=observed,
        inputs={name: as_it_is(plan, name) for name in observed} | _made_state(plan),
        parts=tuple(_parts(plan)),
        shift_steps=plan.shift_steps,
        tasks=tuple(dict.fromkeys(clip.episode.task for clip in plan.clips if clip.episode.task)),
        setups=_setups(plan),
        cloud=plan.cloud,
    )
    changes = format_module.for_policies(plan, plain) if hasattr(format_module, "for_policies") else {}
    contract = msgspec.structs.replace(plain, **changes)
    parts = tuple(
        msgspec.structs.replace(
            each,
            ranges=_ranges(plan, each.part, in_world=contract.in_world),
            start_joints=_start_joints(plan, each.part.slot),
            start=_start(plan, each.part),
        )
        for each in contract.parts
    )
    grippers = [
        each.part.device for each in parts if each.part.is_arm
    ] * plan.source.declarations.are_handheld
    handheld = {name: _carried(plan, name, in_world=contract.in_world) for name in grippers}
    contract = msgspec.structs.replace(contract, parts=parts, handheld=handheld)
    return contract if contract.parts and all(0 not in each.shape for each in observed.values()) else None


def observed_keys(plan: Plan) -> list[str]:
    recorded = [name for name in plan.declarations.keys_of(*PICTURES, *SIGNALS) if name not in plan.made]
    return recorded + [POINT_CLOUD] * bool(plan.cloud)


def _made_state(plan: Plan) -> dict[str, PolicyInput]:
    made, parts = plan.declarations.keys_of("state"), tuple(plan.declarations.state_keys())
    return {name: PolicyInput(parts, plan.keys[name].shape, "float32") for name in made if name in plan.made}


def as_it_is(plan: Plan, name: str) -> PolicyInput:
    return PolicyInput((name,), plan.keys[name].shape, plan.keys[name].dtype.name)


def _form(plan: Plan) -> RotationForm:
    return cast(RotationForm, plan.options.rotation or "rotvec")


def _observed(plan: Plan, key: Key) -> Observed:
    shapes = tuple(dict.fromkeys(part.keys[key.name].declared.shape for part in plan.parts))
    is_reduced = any(part.reduces(key.name) for part in plan.parts)
    seen = Observed(
        key.declared.key, key.role, shapes, key.shape, reduced_decode=is_reduced, depth_scale_m=key.scale_m
    )
    if not (starts := key.declared.rotations):
        return seen
    # A new dataset may begin on the other branch, where a tool that points down reads -pi in place of pi.
    form = _form(plan)
    first = plan.read(plan.clips[0], key.name, 0, 1)[:, starts[0] :][:, : len(COLUMNS[form])]
    branch = tuple(rotation_vectors(first.astype(float), form)[0].tolist())
    return msgspec.structs.replace(seen, rotations=starts, rotation=form, branch=branch)


def _parts(plan: Plan) -> Iterator[PartOutput]:
    models = plan.conversion.models if plan.conversion else {}
    for part in plan.declarations.action_space.parts:
        model = models[part.slot].model if part.slot in models else None
        yield PartOutput(part, _form(plan) if part.role == "pose" else "rotvec", model)


def _ranges(plan: Plan, part: AnyPart, *, in_world: bool) -> tuple[tuple[float, float], ...]:
    """Of what was measured, which every format has in some form, whatever it makes of the actions."""
    if part.role == "gripper" or not (key := plan.source.declarations.state_of(part)):
        return ()
    extremes = []
    for clip in (clip for clip in plan.clips if key in plan.owner(clip).source.names):
        places = plan.owner(clip).source.read(clip.episode, clip.span, key, clip.steps)
        if part.role == "pose":
            places = (world_poses(clip.episode, part.device, places) if in_world else places)[:, POSITION]
        else:
            places = places + plan.owner(clip).turns_rad(clip, part.slot)
        extremes += [places.min(axis=0), places.max(axis=0)]
    return _spans(extremes)


def _start_joints(plan: Plan, arm: str) -> tuple[tuple[float, float], ...]:
    return _spans(
        [
            np.add(start, plan.owner(clip).turns_rad(clip, arm))
            for clip in plan.clips * (arm in arms_with_angles(plan))
            if (start := stored_start(plan.owner(clip), clip, arm))
        ]
    )


def _spans(rows: Sequence[Any]) -> tuple[tuple[float, float], ...]:
    if not rows or not np.isfinite(rows).all():
        return ()
    return tuple(zip(np.min(rows, axis=0).tolist(), np.max(rows, axis=0).tolist(), strict=True))


def _start(plan: Plan, part: AnyPart) -> tuple[float, ...]:
    """The median over the episodes. A correction begins anywhere, so its episode's own start is taken."""
    if part.is_arm or part.is_rate:
        return ()
    key, clips = plan.source.declarations.state_of(part), plan.clips[:: -(-len(plan.clips) // _SAMPLED_CLIPS)]
    firsts = [
        source.read(clip.episode, clip.span, key, range(1)).ravel()
        for clip in clips
        if key and key in (source := plan.owner(clip).source).names
    ]
    if part.role == "gripper":
        return (round(float(np.clip(np.nan_to_num(np.median(firsts) if firsts else 0), 0, 1)), 2),)
    return tuple(np.median(firsts, axis=0).tolist()) if firsts and np.isfinite(firsts).all() else ()


def _carried(plan: Plan, gripper: str, *, in_world: bool) -> Carried:
    sampled = (clip.episode for clip in plan.clips[:: -(-len(plan.clips) // _SAMPLED_CLIPS)])
    episodes = [each for each in sampled if gripper in starts_in(each.metadata)]
    places = (start_beside_first(each, gripper) for each in episodes if in_world)
    return Carried(
        open_width_of(plan.clips[-1].episode.settings.get(gripper, {}), {}),
        tuple(up_of(starts_in(each.metadata)[gripper]) for each in episodes),
        tuple((x, y, z) for x, y, z, *_ in places),
    )


def _setups(plan: Plan) -> dict[str, list[dict[str, Any]]]:
    cameras = {key.declared.device for key in plan.keys.values() if key.role in PICTURES}
    cameras |= {camera for camera, _, _ in plan.cloud.cameras} if plan.cloud else set()
    moving = {*plan.source.declarations.arms(), *plan.declarations.action_space.devices}
    setups: dict[str, list[dict[str, Any]]] = {}
    for clip in plan.clips:
        episode = clip.episode
        for device in sorted((cameras | moving) & episode.devices.keys()):
            settings = dict(episode.settings.get(device, {}))
            if device in plan.options.latency_s:
                settings["latency_s"] = plan.options.latency_s[device]
            if device in cameras and episode.id in plan.owner(clip).moved.get(device, ()):
                settings["extrinsics"] = None
            setup = setup_of(settings, episode.devices[device], is_camera=device in cameras)
            if setup not in setups.setdefault(device, []):
                setups[device].append(setup)
    return setups
