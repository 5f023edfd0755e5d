"""Which of a source's arrays an export holds, and in what shape."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from recorder.export.actions import converted_space
from recorder.export.options import ExportOptions
from recorder.export.source import Source
from recorder.media.images import image_size
from recorder.pose.forms import COLUMNS, converted_attrs
from recorder.schema.action_space import ActionSpace
from recorder.schema.actions import ROTATION
from recorder.schema.arrays import PICTURES, Declaration, Role
from recorder.schema.episodes.pairing import SHIFT
from recorder.schema.errors import ExportError
from recorder.schema.guess import becomes_rgb_whole, sample_of
from recorder.store.format.header import StoredArray

DEPTH_SCALE = "depth_scale_m"
_FRAME_BYTES = 16 << 10
_SAID_OF_ALL = ("role", "device", "interpolation", "parts")


@dataclass(frozen=True)
class Key:
    """An output array. `shape` is that of one step, after the options."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    attrs: dict[str, Any]  # what is stored with it; another program's arrays may have nothing
    declared: Declaration  # in the source. An image is uint8 RGB (H, W, 3) here, whatever it was there
    rotations: tuple[int, ...] = ()  # the source columns at which a rotation vector to convert starts
    branch: tuple[float, ...] | None = None  # the rotation vector that each episode starts nearest to
    stored: StoredArray | None = None  # how the source holds it, if that is one of our datasets
    scale_m: float | None = None  # what a depth of 1 is in the output, in every episode

    @classmethod
    def in_source(cls, source: Source, name: str, declared: Declaration | None = None) -> "Key":
        key = cls.of(
            name.removeprefix("quality/"), source.array(name), declared or source.declarations.get(name)
        )
        return replace(key, stored=source.stored(name))

    @classmethod
    def of(cls, name: str, array: Any, declared: Declaration | None = None) -> "Key":
        """An array as it is. A role that the user gave is stored with it, and a guess is not."""
        shape, dtype, attrs = tuple(array.shape[1:]), array.dtype.newbyteorder("="), dict(array.attrs)
        if declared and not declared.guessed:
            attrs |= {what: value for what, value in declared.attrs().items() if what in _SAID_OF_ALL}
        return cls(name, shape, dtype, attrs, declared or Declaration(name, shape, dtype.name, "bookkeeping"))

    @property
    def role(self) -> Role:
        return self.declared.role

    @property
    def stated_attrs(self) -> dict[str, Any]:
        """For a format that keeps no records, in which the array itself must give its unit."""
        if not self.scale_m:
            return self.attrs
        return self.attrs | {"units": f"{self.scale_m:g} m; 0 is no reading", DEPTH_SCALE: self.scale_m}

    @cached_property
    def is_framed(self) -> bool:
        """Whether each step is stored as a compressed chunk of its own."""
        return self.role in PICTURES or math.prod(self.shape) * self.dtype.itemsize >= _FRAME_BYTES


def chosen_names(source: Source, given: tuple[str, ...] | None) -> list[str]:
    """The output names of the keys that `--keys` gives, by either name, and of the clock."""
    names = {**{key: name for name, key in source.names.items()}, **{name: name for name in source.names}}
    if unknown := [key for key in given or () if key not in names]:
        raise ExportError(
            f"{source.path} has no key {', '.join(unknown)}. Its keys: {', '.join(source.buffer)}."
        )
    wanted = {source.declarations.time_key, *(names[key] for key in given or names)}
    return [name for name in source.names if name in wanted]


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
        # Nothing is converted with loss on a guess.
        declared = msgspec.structs.replace(declared, role="numbers")
    key, size = Key.in_source(source, name, declared), options.image_size and options.image_size[::-1]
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
    # Its writer kept no branch, so every episode is brought to the first one's.
    if "columns" not in key.attrs:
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
        if key.attrs.get(SHIFT):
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
    if options.action_shift and (shift := key.attrs.get(SHIFT, 0)) is not None:
        key = replace(key, attrs=key.attrs | {SHIFT: shift + options.action_shift})
    return key
