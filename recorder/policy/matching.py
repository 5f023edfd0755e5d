"""Whether a rig can run a policy that was trained on an export, and what has changed since."""

import math
import os
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
from msgspec.structs import replace

from recorder.client import Client
from recorder.client.observations import MAX_STEPS
from recorder.model.bundled import MODELS
from recorder.model.chain import Chain
from recorder.model.stored import model_in
from recorder.policy.clouds import LiveClouds
from recorder.policy.handheld import misfit_mounts, on_arms, openings_of
from recorder.policy.translation import PolicyError, ServerOptions, Translator
from recorder.schema.actions import is_other_tool, model_name, tool_pose
from recorder.schema.arrays import PICTURES, POINT_CLOUD, SIGNALS, Declarations
from recorder.schema.guess import space_of_old_arm
from recorder.schema.parts import GripperPart
from recorder.schema.policy_contract import (
    VERSION,
    Contract,
    Observed,
    PartOutput,
    PolicyInput,
    RotationForm,
    open_width_of,
    setup_of,
    stated_length_m,
)
from recorder.schema.world import WORLD, has_moved, stated_bases

_MANIFEST = "manifest.json"
_Wide = TypeVar("_Wide", PolicyInput, PartOutput)


class _Manifest(msgspec.Struct):
    format: str
    policy: dict[str, Any] | msgspec.UnsetType | None = msgspec.UNSET


def read_contract(export: str | os.PathLike[str]) -> Contract:
    """From an export's folder or zip, or from its manifest alone."""
    path = Path(export).expanduser()
    try:
        file = zipfile.Path(path, _MANIFEST) if zipfile.is_zipfile(path) else path
        text = (path / _MANIFEST if path.is_dir() else file).read_text(encoding="utf-8-sig")
        stored = msgspec.json.decode(text, type=_Manifest).policy
        contract = _decoded(stored, path) if isinstance(stored, dict) else stored
    except (OSError, KeyError, ValueError, zipfile.BadZipFile, msgspec.DecodeError) as error:
        raise PolicyError(
            f"Cannot read the {_MANIFEST} of {path}: {getattr(error, 'strerror', None) or error}.",
            fix="Give the folder that `recorder export` wrote.",
        ) from error
    if contract is msgspec.UNSET:
        raise PolicyError(
            f"{path} was written by an earlier release or by `merge`, and does not say how to run a policy.",
            fix="Export again with the same options, and give that folder. There is no need to train again.",
        )
    if contract is None:
        raise PolicyError(
            f"The actions in {path} are not targets for named devices, or it states no rate.",
            fix="Export the dataset that was recorded, with `action` among its keys.",
        )
    if unknown := {key for each in contract.inputs.values() for key in each.keys} - contract.observed.keys():
        raise PolicyError(f"The {_MANIFEST} of {path} does not describe {unknown.pop()}. Export again.")
    return contract


class _FirstArm(msgspec.Struct):
    """Version 1 had one entry for an arm and its gripper."""

    space: dict[str, Any]
    rotation: RotationForm = "rotvec"
    open_width_m: float | None = None
    model: str | None = None
    start_gripper: float = 0.0

    def outputs(self) -> Iterator[PartOutput]:
        arm, *gripper = space_of_old_arm(self.space).parts
        yield PartOutput(arm, self.rotation, self.model)
        if gripper or self.open_width_m is not None:
            part, start = GripperPart(arm.device), (self.start_gripper,)
            yield PartOutput(part, start=start, open_width_m=self.open_width_m, is_filler=not gripper)


def _decoded(stored: dict[str, Any], path: Path) -> Contract:
    if (version := stored.get("version", 1)) == VERSION:
        return msgspec.convert(stored, Contract)
    if version != 1:
        raise PolicyError(
            f"{path} says how to run a policy in version {version}, and this release knows up to {VERSION}.",
            fix="Upgrade robot-recorder on this machine.",
        )
    arms = msgspec.convert(stored.get("arms"), list[_FirstArm])
    parts = msgspec.to_builtins([each for arm in arms for each in arm.outputs()])
    contract = msgspec.convert(stored | {"parts": parts}, Contract)
    # Only a LeRobot depth had a scale. It led to metres, but LeRobot gives a policy millimetres.
    inputs, observed = dict(contract.inputs), dict(contract.observed)
    for name, each in contract.inputs.items():
        if each.scale and each.keys:
            inputs[name] = replace(each, scale=each.scale * 1000)
            observed[each.keys[0]] = replace(observed[each.keys[0]], depth_scale_m=each.scale)
    return replace(contract, inputs=inputs, observed=observed)


@dataclass(frozen=True)
class Match:
    """A contract that this rig can keep, cut down to the inputs that the policy wants."""

    contract: Contract
    translator: Translator
    stride: int  # the rig's steps in one of the export's
    warnings: list[str]
    clouds: LiveClouds | None


def match(
    client: Client, contract: Contract | None, server_options: ServerOptions, *, changed_rig: bool = False
) -> Match:
    """With no contract, the policy gets the rig's own arrays. Raises PolicyError with every misfit."""
    if not client.arms:
        raise PolicyError("The rig has no arm or other actuator for a policy to move.")
    declared = client.declarations
    contract = on_arms(contract, declared) if contract else _as_recorded(client, declared)
    if unknown := set(server_options.keys or ()) - contract.inputs.keys():
        raise PolicyError(
            f"The policy wants {', '.join(sorted(unknown))}, and can be given {', '.join(contract.inputs)}.",
            fix="Give the export that it was trained on as --export.",
        )
    inputs = {name: each for name, each in contract.inputs.items() if name in (server_options.keys or [name])}
    observed = {key: contract.observed[key] for each in inputs.values() for key in each.keys}
    contract = replace(contract, inputs=inputs, observed=observed)
    facts, stride = client.request("facts"), max(round(client.rate_hz / contract.rate_hz), 1)
    models = dict(_models(client, contract, facts))
    misfits = [*_misfit_arrays(contract, declared), *_misfit_parts(client, contract)]
    misfits += _misfit_arms(client, contract, facts, models)
    misfits += misfit_mounts(contract, declared, client.settings)
    scales_m = {
        each.key: stated_length_m(facts.get(declared[each.key].device, {}), "depth_scale_m")
        for each in observed.values()
        if each.depth_scale_m and each.key in declared
    }
    misfits += [
        f"the unit of {key} is not known; its camera must be running, and state depth_scale_m"
        for key, scale_m in scales_m.items()
        if not scale_m
    ]
    bases = stated_bases(client.settings)
    misfits += [
        f"{arm.device} has no base_pose, and the policy works in the world"
        for arm in client.space.arms
        if _uses_world(contract) and arm.device not in bases
    ]
    recipe = contract.cloud if POINT_CLOUD in observed else None
    clouds = LiveClouds(client, recipe, facts) if recipe else None
    misfits += clouds.misfits if clouds else []
    if not math.isclose(client.rate_hz / stride, contract.rate_hz, rel_tol=2e-3):
        misfits.append(f"its rate_hz is {client.rate_hz:g}, and must be a multiple of {contract.rate_hz:g}")
    elif ((server_options.history or 1) - 1) * server_options.history_stride * stride >= MAX_STEPS:
        misfits.append(f"the policy's history is longer than the {MAX_STEPS} steps that a client keeps")
    if misfits:
        raise PolicyError(
            "Nothing was moved, since the rig does not match:" + "".join(f"\n  - {each}" for each in misfits),
            fix="Give the cameras the names and sizes that they had, and two arms their grippers' names."
            if contract.handheld
            else "Use the rig file that recorded the demonstrations.",
        )
    known = {arm: model for arm, model in models.items() if model}
    devices = {declared[each.key].device for each in observed.values() if each.role != "points"}
    devices |= {*client.arms, *(name for name, _, _ in (recipe.cameras if recipe else ()))}
    changes = list(_changes(client, contract, {name: facts[name] for name in sorted(devices)}))
    if not changed_rig and (grave := [each for each in changes if _misleads(each, contract)]):
        raise wrong_place(
            grave,
            fix="Give each arm the tool and the base_pose, and each camera the name, that it had in the "
            "demonstrations. If they really were changed, and the rig is right, add --changed-rig.",
        )
    warnings = list(map(str, changes))
    contract = _with_own_widths(client, contract, declared, facts)
    depths_m = {key: scale_m for key, scale_m in scales_m.items() if scale_m}
    openings = openings_of(contract, {a: open_width_of(client.settings[a], facts[a]) for a in client.arms})
    translator = Translator(contract, declared, client.space, known, client.limits, depths_m, bases, openings)
    return Match(contract, translator, stride, warnings, clouds)


def wrong_place(causes: Iterable[object], *, fix: str) -> PolicyError:
    lines = "".join(f"\n  - {each}" for each in causes)
    return PolicyError(f"Nothing was moved, since the policy would aim at the wrong place:{lines}", fix=fix)


def _with_own_widths(
    client: Client, contract: Contract, declared: Declarations, facts: Mapping[str, Any]
) -> Contract:
    """A policy that speaks in metres means the same gap on a gripper of another size."""
    widths_m = {
        device: open_width_of(client.settings[device], facts[device])
        for device in (each.part.device for each in contract.parts if each.is_own_width)
    }

    def resized(each: _Wide, device: str) -> _Wide:
        return replace(each, open_width_m=each.open_width_m and (widths_m.get(device) or each.open_width_m))

    inputs = {
        name: resized(each, declared[contract.observed[each.keys[0]].key].device)
        for name, each in contract.inputs.items()
        if each.open_width_m and each.keys
    }
    parts = tuple(resized(each, each.part.device) for each in contract.parts)
    return replace(contract, inputs=contract.inputs | inputs, parts=parts)


def _as_recorded(client: Client, declared: Declarations) -> Contract:
    devices = client.status()["devices"]
    absent = {name for name, each in devices.items() if each["optional"] and not each["healthy"]}
    arrays = [declared[key] for key in declared.keys_of(*PICTURES, *SIGNALS)]
    arrays = [each for each in arrays if each.device not in absent]
    return Contract(
        rate_hz=client.rate_hz,
        observed={each.key: Observed(each.key, each.role, (each.shape,), each.shape) for each in arrays},
        inputs={each.key: PolicyInput((each.key,), each.shape, each.dtype) for each in arrays},
        parts=tuple(PartOutput(p, start=(0.0,) * (p.role == "gripper")) for p in client.space.parts),
    )


def _misfit_arrays(contract: Contract, declared: Declarations) -> Iterator[str]:
    for seen in contract.observed.values():
        if seen.role == "points" and contract.cloud:
            continue
        if seen.key not in declared:
            yield f"it has no {seen.key}; its arrays are {', '.join(declared)}"
        elif (shape := declared[seen.key].shape) not in seen.rig_shapes:
            yield f"its {seen.key} has the shape {shape}, and the demonstrations' had {seen.rig_shapes[0]}"


def _models(
    client: Client, contract: Contract, facts: Mapping[str, Any]
) -> Iterator[tuple[str, Chain | None]]:
    """Each arm that takes its targets in the other space, with its kinematics if we know them."""
    ours = {arm.device: arm for arm in client.space.arms}
    for theirs in (each for each in contract.parts if each.part.is_arm):
        if (arm := theirs.part.device) in ours and ours[arm].role != theirs.part.role:
            yield arm, model_in(facts.get(arm, {})) or MODELS.get(theirs.model or "")


def _misfit_parts(client: Client, contract: Contract) -> Iterator[str]:
    """Of every part but the arms. It goes by names, so the order of the rig file does not matter."""
    ours = {part.slot: part for part in client.space.parts}
    theirs = {each.part.slot: each.part for each in contract.parts if not each.is_filler}
    for slot, part in (item for item in (ours | theirs).items() if not item[1].is_arm):
        if slot not in ours or slot not in theirs:
            name = "gripper" if part.name == "gripper" else f"part `{part.name}`"
            yield f"{part.device} has {'a' if slot in ours else 'no'} {name}, unlike in the demonstrations"
        elif (ours[slot].columns, ours[slot].units) != (part.columns, part.units):
            takes, gives = (
                ", ".join(f"{column} ({unit})" for column, unit in zip(p.columns, p.units, strict=True))
                for p in (ours[slot], part)
            )
            yield f"the part `{part.name}` of {part.device} takes {takes}, and the policy gives {gives}"


def _misfit_arms(
    client: Client, contract: Contract, facts: Mapping[str, Any], models: Mapping[str, Chain | None]
) -> Iterator[str]:
    ours = {arm.device: arm for arm in client.space.arms}
    theirs = {each.part.device: each for each in contract.parts if each.part.is_arm}
    if ours.keys() != theirs.keys():
        yield f"its arms are {', '.join(ours) or 'none'}, and the policy moves {', '.join(theirs) or 'none'}"
    for arm in (arm for arm in ours if arm in theirs):
        part, model = theirs[arm].part, model_name(facts.get(arm, {}))
        stated = (each.get("model") for each in contract.setups.get(arm, ()))
        trained_on = {theirs[arm].model, *stated} - {None}
        if part.role == "joints" and model and trained_on and model not in trained_on:
            yield f"{arm} is a {model}, and the policy gives the joint angles of a {trained_on.pop()}"
        elif arm in models and models[arm] is None:
            action = "joint" if part.role == "joints" else "pose"
            yield f'the kinematics of {arm} are not known, so it needs action = "{action}"'
        elif arm not in models and ours[arm].width != part.width:
            yield f"{arm} takes {ours[arm].width} numbers, and the policy gives {part.width}"


@dataclass(frozen=True)
class _Change:
    device: str
    name: str
    then: Any
    now: Any

    def __str__(self) -> str:
        what = f"its {self.name} was {self.then}, and is {self.now}"
        return f"{self.device} has changed since the demonstrations: {what}"


def _uses_world(contract: Contract) -> bool:
    cloud = contract.cloud if POINT_CLOUD in contract.observed else None
    return contract.in_world or bool(cloud and cloud.frame == WORLD)


def _misleads(change: _Change, contract: Contract) -> bool:
    """With another tool the same targets are another place. A camera under another's name shows that view."""
    if change.name == "base_pose":
        return _uses_world(contract) and has_moved(change.then, change.now)
    if change.name == "tool":
        then, now = tool_pose(change.then), tool_pose(change.now)
        return not (then and now) or is_other_tool(then, now)
    known = {setup.get("serial") for setups in contract.setups.values() for setup in setups}
    own = {setup.get("serial") for setup in contract.setups[change.device]}
    return change.name == "serial" and change.now in known - own


def _changes(client: Client, contract: Contract, facts: Mapping[str, Any]) -> Iterator[_Change]:
    for device in (device for device in facts if contract.setups.get(device)):
        now = setup_of(client.settings[device], facts[device], is_camera=device not in client.arms)
        # What the driver does not report, now or then, is unknown. A crop of None is the whole picture.
        differences = (
            [
                _Change(device, name, then.get(name), value)
                for name, value in now.items()
                if not _same(then.get(name), value)
                and (name == "crop" or None not in (then.get(name), value))
            ]
            for then in contract.setups[device]
        )
        yield from min(
            differences, key=lambda found: (any(_misleads(c, contract) for c in found), len(found))
        )


def _same(then: Any, now: Any) -> bool:
    if isinstance(then, dict) and isinstance(now, dict):  # a calibration's date and error change no picture
        return all(
            _same(then[name], now[name])
            for name in then.keys() & now.keys() - {"date", "error_m", "error_rad", "view"}
        )
    try:
        return isinstance(then, str) == isinstance(now, str) and bool(np.allclose(then, now, atol=1e-3))
    except (TypeError, ValueError):
        return bool(then == now)
