"""Which array each of a LeRobot dataset's features becomes."""

import contextlib
import json
import math
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from recorder.foreign.importing.lerobot_depth import millimetres_from
from recorder.foreign.importing.lerobot_meta import LeRobotMeta, unreadable
from recorder.foreign.importing.lerobot_rows import INDEXES, NEXT_REWARD, first_row
from recorder.foreign.importing.source import picture_spec
from recorder.media.video import VideoReader
from recorder.schema.arrays import ACTION, REWARD, STAGE, TIME
from recorder.schema.errors import DatasetError
from recorder.store.format.header import ArraySpec

CAPTURE_TIME = "capture_time_ns"
_QUALITY = ("quality.offset_s", "quality.flags", "quality.control")
# By key, which is also its role: the features that may hold it, with the usual one first.
_WITH_ROLES = {
    "state": ("observation.state", "state"),
    ACTION: (ACTION, "actions"),
    REWARD: (NEXT_REWARD, REWARD, "rewards"),
    STAGE: (STAGE,),
}
_MADE_BY_EXPORT = (NEXT_REWARD, "language_persistent")  # from the rewards, the outcome and the stages
_TEXTS = ("string", "language")
_DEPTH_SCALES_M = {"mm": 0.001, "m": 1.0}


class LeRobotArrays:
    """`specs` has each feature's array. The files decide shapes and types, as info.json is often wrong."""

    def __init__(self, meta: LeRobotMeta, guesses: list[str], problems: list[str]) -> None:
        self._meta, self._guesses, self._problems = meta, guesses, problems
        self._features = features = {n: f for n, f in meta.info.features.items() if n not in INDEXES}
        self._read_manifest()
        if self.is_ours:
            for name in _MADE_BY_EXPORT:
                features.pop(name, None)
        self._roles = dict(self._features_with_roles())
        self.specs: dict[str, ArraySpec] = {}
        self.devices: dict[str, Any] = {}
        self.depth_readers: dict[str, Any] = {}  # by feature
        self.text_features = [name for name, each in features.items() if each.get("dtype") in _TEXTS]
        samples = self._samples()
        for name in (name for name in features if name not in self.text_features):
            try:
                self.specs[name] = self._spec(name, samples.get(name))
            except DatasetError as error:
                problems.append(f"{name} is left out: {error}")

    def _features_with_roles(self) -> Iterator[tuple[str, str]]:
        for key, names in _WITH_ROLES.items():
            if name := next((each for each in names if each in self._features), None):
                yield name, key
                if name not in (names[0], key):
                    self._guesses.append(f"{name} was taken for the {key}.")
            elif key == ACTION:
                self._guesses.append(
                    "No feature is called action. To export one as that, give --role KEY=action."
                )

    def _read_manifest(self) -> None:
        """One of our own exports says what LeRobot's format cannot."""
        self.is_ours = bool(self._features.keys() & {CAPTURE_TIME, *_QUALITY})
        self._shifts = dict.fromkeys((ACTION, REWARD), int(not self.is_ours))
        self._units, self.texts = dict[str, list[str]](), list[dict[str, Any]]()
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            manifest = json.loads((self._meta.root / "manifest.json").read_bytes())
            if manifest["n_steps"] == self._meta.info.total_frames:  # Otherwise it has been edited since.
                shift, asked = manifest["action"]["shift_steps"], manifest["options"]["action_shift"]
                self._shifts, self._units = {ACTION: shift, REWARD: shift - asked}, _exported_units(manifest)
                self.is_ours, self.texts = True, manifest["episodes"]
                return
        order = "led to" if self.is_ours else "followed"
        self._guesses.append(f"A row's action is taken to be the one that {order} its observation.")

    def _samples(self) -> dict[str, Any]:
        wanted = {n for n, f in self._features.items() if f.get("dtype") not in ("video", *_TEXTS)}
        samples = dict[str, Any]()
        for path, _ in self._meta.data_files():
            if lacking := wanted - samples.keys():
                samples |= first_row(path, lacking)
        return samples

    def _key(self, name: str) -> str:
        if name in self._roles:
            return self._roles[name]
        taken = {TIME, *_WITH_ROLES, *(spec.key for spec in self.specs.values())}
        short = re.sub(r"^observation\.(images\.)?", "", name)
        keys = (re.sub(r"\W", "_", each, flags=re.ASCII) for each in (short, name, f"{name}_{len(taken)}"))
        return next(key for key in keys if key not in taken)

    def _spec(self, name: str, sample: Any) -> ArraySpec:
        feature, key = self._features[name], self._key(name)
        info = feature.get("info") or feature.get("video_info")
        info = info if isinstance(info, dict) else {}
        is_depth = bool(info.get("is_depth_map") or info.get("video.is_depth_map"))
        picture = {"role": "depth" if is_depth else "image", "device": key, "interpolation": "frame"}
        if feature.get("dtype") == "video":
            shape = self._video_shape(name)
            if is_depth:
                self.depth_readers[name] = millimetres_from(info)
                self.devices[key] = {"depth_scale_m": _DEPTH_SCALES_M["mm"]}
                self._guesses.append(f"The nearest depth of {name} was taken for no reading, which is 0.")
                return ArraySpec(key, shape[:2], "uint16", "png", picture)
            return ArraySpec(key, shape, "uint8", "png" if shape[0] % 2 or shape[1] % 2 else "video", picture)
        if isinstance(sample, dict):
            spec = picture_spec(key, picture_file(self._meta.root, sample), picture)
            if len(spec.shape) == 3:
                return spec
            if scale_m := _DEPTH_SCALES_M.get(str(info.get("depth_unit"))):
                self.devices[key] = {"depth_scale_m": scale_m}
            if not is_depth:
                self._guesses.append(f"{name} was taken for depth, as it has one channel of over 8 bits.")
            return replace(spec, attrs=picture | {"role": "depth"})
        if sample is None:
            raise DatasetError(
                f"no file has numbers or pictures for it. Its dtype is {feature.get('dtype')}."
            )
        return self._numbers(name, key, sample)

    def _video_shape(self, camera: str) -> tuple[int, ...]:
        why = "no episode has a video of it."
        spans = (
            self._meta.span(n, camera) for n in self._meta.listed or range(self._meta.info.total_episodes)
        )
        for path in dict.fromkeys(span.path for span in spans if span):
            try:
                with contextlib.closing(VideoReader(path.open("rb"), path.name)) as reader:
                    return reader.frame_shape
            except (OSError, DatasetError) as error:
                why = f"none of its videos can be read. {unreadable(path, error)}"
        raise DatasetError(why)

    def _numbers(self, name: str, key: str, sample: Any) -> ArraySpec:
        feature, dtype = self._features[name], sample.dtype.name
        shape: Any = feature.get("shape")
        if not (isinstance(shape, list) and {*map(type, shape)} <= {int} and math.prod(shape) == sample.size):
            self._problems.append(f"{name} has {sample.size} numbers a step, and info.json says {shape}.")
            shape = [sample.size]
        columns = list(_flat(feature.get("names")))
        attrs: dict[str, Any] = {"columns": columns} if len(columns) == sample.size else {}
        if self.is_ours and name == CAPTURE_TIME:
            return ArraySpec(TIME, (), "float64", attrs={"role": "clock", "units": "s"})
        if self.is_ours and name in _QUALITY:
            return ArraySpec(name.removeprefix("quality."), shape, dtype, attrs=attrs, group="quality")
        if columns[1:] and not attrs and len(shape) == 1:
            self._problems.append(
                f"{name} has {len(columns)} names for {sample.size} numbers, so none is kept."
            )
        stated = self._units.get(name) or feature.get("units") or feature.get("unit")
        units = [stated] * sample.size if isinstance(stated, str) else list(_flat(stated))
        attrs |= {"units": units} if len(units) == sample.size and any(units) else {}
        if name in self._roles:
            attrs |= {"role": key} | ({"shift_steps": self._shifts[key]} if self._shifts.get(key) else {})
        elif name.startswith("observation."):
            attrs["role"] = "numbers"
        else:  # It may be an action or a result, which a policy must not be shown.
            attrs |= {"role": "bookkeeping", "lerobot_feature": name}
        return ArraySpec(key, () if key == STAGE and sample.size == 1 else shape, dtype, attrs=attrs)


def _exported_units(manifest: dict[str, Any]) -> dict[str, list[str]]:
    """By feature, those of each column. The state may have been made of several keys."""
    keys = {key: each for key, each in manifest["keys"].items() if len(each["shape"]) < 2}
    made_of = {f"observation.{key}": [key] for key in keys} | {ACTION: [ACTION]}
    made_of |= {name: each["keys"] for name, each in (manifest.get("policy") or {}).get("inputs", {}).items()}

    def of(key: str) -> list[str]:
        units = keys[key]["units"] or ""
        return units if isinstance(units, list) else [units] * math.prod(keys[key]["shape"])

    return {name: [unit for key in own if key in keys for unit in of(key)] for name, own in made_of.items()}


def _flat(names: Any) -> Iterator[str]:
    """Names come as a list, as lists in a list or in a dictionary, or as a dictionary of their places."""
    if isinstance(names, dict) and all(isinstance(place, int) for place in names.values()):
        names = sorted(names, key=names.__getitem__)
    parts: Iterable[Any] = (
        names.values() if isinstance(names, dict) else names if isinstance(names, list) else ()
    )
    for part in parts:
        yield from [part] if isinstance(part, str) else _flat(part)


def picture_file(root: Path, cell: dict[str, Any]) -> bytes:
    """A row holds a picture's bytes, or else its path."""
    if isinstance(data := cell.get("bytes"), bytes):
        return data
    path = Path(os.path.normpath(root / str(cell.get("path"))))
    if root not in path.parents or not path.is_file():
        raise DatasetError(f"its picture {cell.get('path')} is not in the dataset's folder.")
    return path.read_bytes()
