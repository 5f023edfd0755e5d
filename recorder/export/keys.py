"""Which of a source's arrays an export holds, and in what shape."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from recorder.export.actions import converted_space
from recorder.export.options import ExportOptions
from recorder.export.plan import Key
from recorder.export.source import Source
from recorder.media.images import image_size
from recorder.pose.forms import COLUMNS, converted_attrs
from recorder.schema.action_space import ActionSpace
from recorder.schema.actions import ROTATION
from recorder.schema.arrays import PICTURES
from recorder.schema.errors import ExportError
from recorder.schema.guess import becomes_rgb_whole, sample_of
from recorder.schema.parts import KINDS

_MEANING = ("columns", "units", "frame", "absolute")
_MOST_SCALE = 10  # degrees are 57 times radians, per cent 100 times a share, and millimetres more still
_MOST_LEAD_M, _MOST_LEAD_RAD = 0.15, 0.75  # of the usual target, from where its arm usually is


def chosen_names(source: Source, given: tuple[str, ...] | None) -> list[str]:
    """The output names of the keys that `--keys` gives, by either name, and of the clock."""
    names = {**{key: name for name, key in source.names.items()}, **{name: name for name in source.names}}
    if unknown := [key for key in given or () if key not in names]:
        raise ExportError(
            f"{source.path} has no key {', '.join(unknown)}. Its keys: {', '.join(source.buffer)}."
        )
    wanted = {source.declarations.time_key, *(names[key] for key in given or names)}
    return [name for name in source.names if name in wanted]


def borrow_meanings(sources: Sequence[Source], options: ExportOptions) -> list[str]:
    """A script states no columns or units, so its arrays take those of a recording's with the same key.

    Values that cannot mean the same are refused. Returns the notes for the user.
    """
    notes, stated_by = [], {source: _meanings(source) for source in sources}  # each is opened only once
    for source, lender in itertools.permutations(sources, 2):
        unstated = stated_by[lender].keys() - stated_by[source].keys() - source.borrowed.keys()
        names = [name for name in source.names if name in unstated and _fits(lender, source, name)]
        for name in names:
            own, stated = source.declarations[name], lender.declarations[name]
            dtype = stated.dtype if np.can_cast(own.dtype, stated.dtype) else own.dtype
            source.declarations[name] = msgspec.structs.replace(stated, key=own.key, dtype=dtype)
            source.borrowed[name] = stated_by[lender][name]
        if names and (names := [name for name in chosen_names(source, options.keys) if name in names]):
            for name in names:
                if why := _other_scale(source, lender, name) or _other_place(source, lender, name):
                    raise ExportError(
                        f"{name} in {source.path} cannot mean what it does in {lender.path}: {why}.",
                        fix="Write it in the columns and units that `recorder inspect --json` gives for "
                        f"{lender.path}, or leave it out with --keys.",
                    )
            notes.append(
                f"{source.path} does not say what {', '.join(names)} hold, so they have the columns and "
                f"units of {lender.path}."
            )
    return notes


def _meanings(source: Source) -> dict[str, dict[str, Any]]:
    every = {name: source.array(name).attrs for name in source.names}
    stated = {name: {k: attrs[k] for k in _MEANING if attrs.get(k)} for name, attrs in every.items()}
    return {name: attrs for name, attrs in stated.items() if attrs}


def _fits(lender: Source, source: Source, name: str) -> bool:
    own, stated = source.declarations[name], lender.declarations[name]
    fits = own.shape == stated.shape and (own.guessed or own.role == stated.role)
    # Each episode of a depth camera has a scale of its own, which no other can stand in for.
    return fits and stated.role != "depth"


def _other_scale(source: Source, lender: Source, name: str) -> str:
    declared = source.declarations[name]
    if declared.role not in ("action", *KINDS):
        return ""
    own, usual = (np.abs(_sample(each, name)).max(axis=0, initial=0) for each in (source, lender))
    for column, unit, largest, known in zip(
        declared.column_names, declared.column_units, own, usual, strict=True
    ):
        if largest > _MOST_SCALE * max(known, 1):
            return f"column {column} reaches {largest:.4g}, which is too large for its unit, {unit}"
    return ""


def _other_place(source: Source, lender: Source, name: str) -> str:
    """Deltas, velocities and another action space have the right shape, but are far from the arm."""
    if source.declarations[name].role != "action":
        return ""
    for part, span in ((part, span) for part, span in source.declarations.action_space if part.is_place):
        n, most = (part.width, _MOST_LEAD_RAD) if part.role == "joints" else (3, _MOST_LEAD_M)
        state = source.declarations.state_of(part)
        targets = _sample(source, name)[:, span][:, :n]
        near = _sample(source, state) if state else _sample(lender, name)[:, span]
        if len(targets) and len(near):
            apart = np.abs(np.median(targets, axis=0) - np.median(near[:, :n], axis=0)).max()
            if apart > most * (1 if state else 2):  # another dataset's arm may work a little elsewhere
                return f"its values are {apart:.2g} away from {part.device}, so they are not absolute targets"
    return ""


def _sample(source: Source, name: str) -> NDArray[np.float64]:
    return np.asarray(sample_of(source.array(name)), np.float64).reshape(-1, source.declarations[name].size)


def keys_of(source: Source, options: ExportOptions) -> dict[str, Key]:
    keys = {name: _key(source, name, options) for name in chosen_names(source, options.keys)}
    if (options.action or options.action_shift) and not any(key.role == "action" for key in keys.values()):
        raise ExportError(
            "--action and --action-shift change the actions, and none are exported. Leave them out."
        )
    if options.image_size and not any(key.role in PICTURES for key in keys.values()):
        raise ExportError("--image-size was given, and no exported key is an image. Leave it out.")
    if options.rotation and not any(key.rotations for key in keys.values()):
        raise ExportError("--rotation was given, and no exported key holds a rotation vector. Leave it out.")
    return keys


def _key(source: Source, name: str, options: ExportOptions) -> Key:
    array, declared = source.array(name), source.declarations[name]
    if array.dtype.kind not in "biuf":
        raise ExportError(f"{name} holds {array.dtype}, not numbers. Name the other keys with --keys.")
    if declared.role == "image" and declared.guessed and not becomes_rgb_whole(sample_of(array)):
        declared = msgspec.structs.replace(
            declared, role="numbers"
        )  # nothing is converted with loss on a guess
    key, size = Key.in_source(source, name, declared), options.image_size and options.image_size[::-1]
    if name in source.borrowed:
        key = replace(key, dtype=np.dtype(declared.dtype), attrs=key.attrs | source.borrowed[name])
    if key.role == "action":
        key = _changed_action(source, key, options)
        declared = key.declared
    if key.role == "depth":
        return replace(key, shape=(*(size or key.shape[:2]), *key.shape[2:]))
    if key.role == "image":
        is_rgb = (key.shape[2], key.dtype) == (3, np.uint8)  # otherwise its attributes describe another form
        shape, attrs = (*(size or image_size(key.shape)), 3), key.attrs if is_rgb else {}
        return replace(key, shape=shape, dtype=np.dtype(np.uint8), attrs=attrs)
    if options.rotation is None or not (starts := declared.rotations):
        return key
    branch = None
    if (
        "columns" not in key.attrs
    ):  # its writer kept no branch, so every episode is brought to the first one's
        first = source.array(source.declarations.arms().get(declared.device, name))[0]
        branch = tuple(first[ROTATION].tolist())
    attrs = converted_attrs({**key.attrs, "columns": declared.columns}, starts, options.rotation)
    if "parts" in attrs and declared.parts:
        attrs["parts"] = ActionSpace(declared.parts).with_rotation(COLUMNS[options.rotation]).stored()
    return replace(key, shape=(len(attrs["columns"]),), attrs=attrs, rotations=starts, branch=branch)


def _changed_action(source: Source, key: Key, options: ExportOptions) -> Key:
    """Its attributes say what was done, so that it is never taken for the action that was recorded."""
    if (
        options.action
        and (space := converted_space(source, options.action)) != source.declarations.action_space
    ):
        if key.attrs.get("shift_steps"):
            raise ExportError(
                "Shifted actions cannot be converted. Export from the dataset that was recorded."
            )
        declared = key.declared.with_parts(space)
        key = replace(
            key,
            shape=declared.shape,
            attrs=key.attrs | declared.attrs() | {"derived": True},
            declared=declared,
        )
    if options.action_shift:
        key = replace(
            key, attrs=key.attrs | {"shift_steps": key.attrs.get("shift_steps", 0) + options.action_shift}
        )
    return key
