"""What GR00T and openpi must be told about a `lerobot-v2` export."""

import math
from collections.abc import Iterable, Iterator
from importlib import resources
from pprint import pformat
from string import Template
from typing import Any, NamedTuple

import numpy as np

from recorder.export.formats.lerobot.features import STATE, TASK_ANNOTATION
from recorder.export.formats.lerobot.rows import Features, videos_of
from recorder.export.formats.lerobot.widening import Widened
from recorder.export.formats.wrists import arms_from_the_left, carrier_of, side_of
from recorder.export.plan import Plan
from recorder.pose.forms import COLUMNS
from recorder.schema.episodes.idle import MOST_NORMALISED
from recorder.schema.parts import AnyPart

OPENPI_CONFIG = "openpi_config.py"
_BASE_SLOT, _WRIST_SLOTS = "base_0_rgb", ("left_wrist_0_rgb", "right_wrist_0_rgb")
_OPENPI_WIDTH = 32
# GR00T's quaternions have w first and ours have it last, so it must not be told that it can convert them.
_GROOT_ROTATIONS = {"rotvec": "axis_angle", "6d": "rotation_6d"}


class _Part(NamedTuple):
    """Some neighbouring columns of the state or the action."""

    name: str
    width: int
    arm: str = ""
    form: str = ""  # of a rotation
    is_place: bool = False


def _place(plan: Plan, arm: str, role: str, width: int) -> list[_Part]:
    """An arm's columns, less its gripper's. `width` is that of joints."""
    if role != "pose":
        return [_Part(f"{arm}_joints", width, arm, is_place=True)]
    form = plan.options.rotation or "rotvec"
    return [
        _Part(f"{arm}_position", 3, arm, is_place=True),
        _Part(f"{arm}_rotation", len(COLUMNS[form]), arm, form, is_place=True),
    ]


def _named(plan: Plan, part: AnyPart) -> list[_Part]:
    if part.is_arm:
        return _place(plan, part.device, part.role, part.width)
    return [_Part(part.key, part.width, part.device, is_place=part.is_place)]


def _state_parts(plan: Plan, features: Features) -> Iterator[_Part]:
    declared = plan.source.declarations
    measured = {declared.state_of(part): part for part in declared.stored_space.parts if not part.is_arm}
    for key in map(plan.key, features[STATE].keys if STATE in features else ()):
        size, device = math.prod(key.shape), key.declared.device
        if key.name in measured:
            yield from _named(plan, measured[key.name])
        elif key.role == "joints" or (
            key.role == "pose" and key.declared.rotations and key.declared.size == 6
        ):
            yield from _place(plan, device, key.role, size)
        else:
            yield _Part(f"{device}_gripper" if key.role == "gripper" else key.name, size, device)


def _action_parts(plan: Plan, features: Features) -> Iterator[_Part]:
    for part in (parts := plan.declarations.action_space.parts):
        yield from _named(plan, part)
    if not parts and "action" in features:
        yield _Part("action", features["action"].shape[0])


def _spans(parts: Iterable[_Part]) -> dict[str, dict[str, Any]]:
    spans: dict[str, dict[str, Any]] = {}
    end = 0
    for part in parts:
        start, end = end, end + part.width
        spans[part.name] = {"start": start, "end": end}
        if part.form in _GROOT_ROTATIONS:
            spans[part.name]["rotation_type"] = _GROOT_ROTATIONS[part.form]
            # From N1.6 on, GR00T makes a pose relative only if it is one part.
            spans[f"{part.arm}_eef"] = {"start": spans[f"{part.arm}_position"]["start"], "end": end}
    return spans


def modality(plan: Plan, features: Features) -> dict[str, Any]:
    cameras = dict.fromkeys([*_cameras(plan, features).values(), *videos_of(features)])
    return {
        "state": _spans(_state_parts(plan, features)),
        "action": _spans(_action_parts(plan, features)),
        "video": {features[name].keys[0]: {"original_key": name} for name in cameras},
        "annotation": {TASK_ANNOTATION.removeprefix("annotation."): {}},
    }


def _cameras(plan: Plan, features: Features) -> dict[str, str]:
    """By openpi's slot, our feature. Its models know what each slot sees, so none takes another kind."""
    carriers = {name: carrier_of(plan, features[name].keys[0]) for name in videos_of(features)}

    def carried_by(arm: str | None) -> list[str]:
        return [name for name, carrier in carriers.items() if carrier == arm]

    if len(arms := arms_from_the_left(plan)) > 1:
        wrists = [carried_by(arm) for arm in arms]
    else:
        carried = (name for name, carrier in carriers.items() if carrier is not None)
        wrists = [[name] for name in sorted(carried, key=side_of)]
    slots = zip((_BASE_SLOT, *_WRIST_SLOTS), [carried_by(None), *wrists], strict=False)
    return {slot: names[0] for slot, names in slots if names}


def _suits_openpi(plan: Plan, features: Features) -> bool:
    widths = [features[name].shape[0] for name in (STATE, "action") if name in features]
    return len(widths) == 2 and max(widths) <= _OPENPI_WIDTH and bool(_cameras(plan, features))


def _from_the_left(plan: Plan, parts: Iterable[_Part]) -> dict[int, _Part]:
    """Each column's part, with the left arm's columns first, as openpi's base models learned them."""
    places = {arm: place for place, arm in enumerate(arms_from_the_left(plan))}
    columns = enumerate(part for part in parts for _ in range(part.width))
    return dict(sorted(columns, key=lambda column: places.get(column[1].arm, len(places))))


def _reaches(stats: Widened, name: str, order: Iterable[int]) -> tuple[float, ...]:
    whole = stats.whole[name]
    reaches = np.subtract(whole["max"], whole["min"]) * stats.still_columns(name)
    return tuple(float(f"{reaches[column]:.3g}") for column in order)


def openpi_config(plan: Plan, features: Features, stats: Widened) -> str | None:
    if not _suits_openpi(plan, features):
        return None
    state = _from_the_left(plan, _state_parts(plan, features))
    action = _from_the_left(plan, _action_parts(plan, features))
    # openpi subtracts the state column by column, which is right only where both are laid out alike.
    alike = list(action.values()) == list(state.values())
    constants = {
        "cameras": _cameras(plan, features),
        "state_order": tuple(state),
        "action_order": tuple(action),
        "relative": tuple(alike and part.is_place for part in action.values()),
        "reaches": {"state": _reaches(stats, STATE, state), "actions": _reaches(stats, "action", action)},
        "most_normalised": MOST_NORMALISED,
    }
    template = Template((resources.files(__package__) / "openpi_config.py.in").read_text())
    return template.substitute(
        {name: pformat(value, sort_dicts=False, width=100, compact=True) for name, value in constants.items()}
    )


def notes_for(plan: Plan, features: Features) -> Iterator[str]:
    if not _suits_openpi(plan, features):
        yield f"There is no {OPENPI_CONFIG}: openpi needs a camera, and a state and an action up to 32 wide."
        return
    cameras = _cameras(plan, features)
    yield f"For openpi, {', '.join(f'{features[ours].keys[0]} is {slot}' for slot, ours in cameras.items())}."
    if unused := [features[name].keys[0] for name in videos_of(features) if name not in cameras.values()]:
        yield (
            f"openpi takes one fixed camera and one for each wrist, so {OPENPI_CONFIG} leaves out "
            f"{', '.join(unused)}. Its CAMERAS says which one has each slot."
        )
    has_poses = any(arm.role == "pose" for arm in plan.declarations.action_space.arms)
    if has_poses and not plan.declarations.are_handheld:
        yield "openpi's base models mostly learned joint angles. --action joint gives those."
