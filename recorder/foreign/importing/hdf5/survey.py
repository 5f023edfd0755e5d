"""A first look through HDF5 files: their episodes, and the arrays that each has."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from recorder.foreign.importing.hdf5.facts import plain
from recorder.foreign.importing.source import counting_order, picture_spec
from recorder.schema.arrays import ACTION, REWARD, TIME, Role
from recorder.schema.errors import DatasetError
from recorder.schema.guess import camera_of, depth_of, hdf5_role
from recorder.store.format.header import ArraySpec
from recorder.store.format.paths import importable_kind, is_clutter

ROBOMIMIC, ALOHA = "robomimic HDF5", "ALOHA HDF5"
# h5py raises any of these for a damaged file.
UNREADABLE = (OSError, KeyError, RuntimeError, ValueError)
_RENAMED = {"actions": ACTION, "rewards": REWARD}
_OBSERVED = re.compile(r"(?:observations?|obs)/(?:(\w*(?:images|depth)\w*)/)?(.*)")
_PICTURE_STARTS = (b"\xff\xd8\xff", b"\x89PNG")
_FRAME_BYTES = 4096


@dataclass
class Demo:
    """One episode of a file."""

    file: Path
    group: str
    format: str
    facts: dict[str, Any]  # the attributes of its file, of `data`, and its own
    n_steps: int = 0
    arrays: dict[str, tuple[str, ArraySpec]] = field(default_factory=dict)  # by key: its path in the group
    left_out: dict[str, str] = field(default_factory=dict)  # by path: why
    encoded_cameras: list[str] = field(default_factory=list)  # the keys of its JPEGs and PNGs in colour
    has_earned: bool = False  # whether any reward is above zero
    sim_rate_hz: float | None = None

    @property
    def name(self) -> str:
        return self.file.name + self.group.rstrip("/")


def demos_in(path: Path, problems: list[str]) -> Iterator[Demo]:
    inside = (each for each in path.iterdir() if each.is_file()) if path.is_dir() else [path]
    files = (each for each in inside if importable_kind(str(each)) == "hdf5" and not is_clutter(each.name))
    for name in sorted(files, key=counting_order):
        try:
            with h5py.File(name, "r") as file:
                yield from _demos_of(name, file, problems)
        except UNREADABLE as error:
            problems.append(f"{name.name} cannot be read: {error}")


def _demos_of(name: Path, file: Any, problems: list[str]) -> Iterator[Demo]:
    if isinstance(file.get("observations"), h5py.Group):
        yield _described(Demo(name, "/", ALOHA, _attributes(file)), file)
    elif isinstance(data := file.get("data"), h5py.Group):
        masks = {key: set(np.asarray(each[()], "S").flat) for key, each in file.get("mask", {}).items()}
        shared = _attributes(file) | _attributes(data)
        for key in sorted(data, key=counting_order):
            try:
                if isinstance(group := data[key], h5py.Group):
                    own = [mask for mask in masks if key.encode() in masks[mask]]
                    facts = shared | _attributes(group) | ({"masks": own} if own else {})
                    yield _described(Demo(name, group.name, ROBOMIMIC, facts), group)
            except UNREADABLE as error:
                problems.append(f"{name.name}/data/{key} cannot be read: {error}")
    else:
        problems.append(
            f"{name.name} has neither robomimic's group `data` nor ALOHA's `observations`. "
            f"It has: {', '.join(list(file)[:10]) or 'nothing'}."
        )


def _attributes(group: Any) -> dict[str, Any]:
    return {key: found for key, value in group.attrs.items() if (found := plain(value)) is not None}


def _datasets(group: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A link to another file is not followed."""
    for key in (key for key in group if not isinstance(group.get(key, getlink=True), h5py.ExternalLink)):
        if isinstance(found := group.get(key), h5py.Dataset):
            yield prefix + key, found
        elif found is not None and prefix.count("/") < 8:
            yield from _datasets(found, f"{prefix}{key}/")


def _described(demo: Demo, group: Any) -> Demo:
    # A JPEG marks its own end, and the next observation is in the next row.
    found = {p: each for p, each in _datasets(group) if not p.startswith(("compress_len", "next_obs/"))}
    lengths = Counter(len(each) for each in found.values() if each.shape)
    actions = next((each for p, each in found.items() if _key(p) == ACTION and each.shape), None)
    # Some programs keep the observation after the last action too.
    demo.n_steps = max(lengths, key=lambda n: (lengths[n], n), default=0)
    if actions is not None and len(actions) == demo.n_steps - 1:
        demo.n_steps -= 1
    has_observations = any(_OBSERVED.match(path) for path in found)
    for path, dataset in found.items():
        key = _key(path) if _key(path) not in demo.arrays else _flat(path)
        try:
            if h5py.check_string_dtype(dataset.dtype) and dataset.size and not encoded(dataset):
                demo.facts.setdefault(key, plain(dataset[(0,) * dataset.ndim]))
            elif not dataset.shape or not dataset.size or len(dataset) - demo.n_steps not in (0, 1):
                if dataset.size == 1:
                    demo.facts.setdefault(key, plain(dataset[()]))
                else:
                    demo.left_out[path] = f"its shape is {dataset.shape}, for {demo.n_steps} steps"
            else:
                is_observed = bool(_OBSERVED.match(path)) or not has_observations
                demo.arrays[key] = path, _spec(key, dataset, hdf5_role(key, is_observed=is_observed))
                if demo.arrays[key][1].attrs.get("role") == "image" and encoded(dataset):
                    demo.encoded_cameras.append(key)
                demo.has_earned |= key == REWARD and bool((dataset[()] > 0).any())
                demo.sim_rate_hz = _sim_rate_hz(dataset) if path == "states" else demo.sim_rate_hz
        except (DatasetError, *UNREADABLE) as error:
            demo.left_out[path] = str(error).rstrip(".")
    return demo


def _key(path: str) -> str:
    if observed := _OBSERVED.fullmatch(path):
        is_depth = "depth" in (observed[1] or "") and "depth" not in observed[2]
        return _flat(depth_of(observed[2]) if is_depth else observed[2])
    return _RENAMED.get(path) or _flat(path)


def _flat(path: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]", "_", path)


def encoded(dataset: Any) -> bytes:
    """Its first row's JPEG or PNG, if it is a table of such, whether they are padded or of any length."""
    is_table = dataset.dtype == np.uint8 and dataset.ndim == 2
    if not is_table and not (dataset.dtype.kind in "OSV" and dataset.ndim == 1):
        return b""
    return first if (first := row_bytes(dataset[0])).startswith(_PICTURE_STARTS) else b""


def row_bytes(row: Any) -> bytes:
    return bytes(row) if isinstance(row, bytes) else row.tobytes()


def _spec(key: str, dataset: Any, role: Role) -> ArraySpec:
    shape, dtype = dataset.shape[1:], dataset.dtype
    depth = {"role": "depth", "device": camera_of(key)} if "depth" in key else None
    image = {"role": "image", "device": key}
    if picture := encoded(dataset):
        spec = picture_spec(key, picture, depth or image)
        return replace(spec, attrs=image) if spec.shape[2:] else spec
    if len(shape) < 2 or (np.prod(shape) * dtype.itemsize < _FRAME_BYTES and dtype != np.uint8):
        is_clock = key == TIME and np.prod(shape) == 1
        return ArraySpec(key, shape, dtype.name, attrs={"role": "clock" if is_clock else role})
    if depth and shape[2:] in ((), (1,)):
        return ArraySpec(key, shape, dtype.name, "lossless", depth)
    if shape[2:] == (3,) and dtype == np.uint8:
        # Our own lossless codec is quick, but takes more room than the file's did.
        return ArraySpec(key, shape, "uint8", "png" if dataset.compression else "lossless", image)
    return ArraySpec(key, shape, dtype.name, "lossless")  # its role is guessed, as in any store


def _sim_rate_hz(states: Any) -> float | None:
    """A MuJoCo state begins with the simulator's time."""
    if states.ndim != 2 or len(states) < 3:
        return None
    period_s = float(np.median(periods_s := np.diff(states[:100, 0])))
    is_even = 1e-4 < period_s <= 1 and np.mean(np.isclose(periods_s, period_s, rtol=1e-3)) > 0.9
    return round(1 / period_s, 3) if is_even else None
