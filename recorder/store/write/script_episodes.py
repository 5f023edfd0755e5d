"""Whole episodes from a script, through the dataset's one writer."""

import math
import time
from collections.abc import Mapping
from importlib import metadata
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from recorder.media.codecs import encode_frame
from recorder.schema.arrays import REWARD, TIME
from recorder.schema.episodes.labels import Label
from recorder.schema.errors import DatasetError
from recorder.store.format.documents import changed
from recorder.store.format.header import ArraySpec, read_header
from recorder.store.format.layout import Layout
from recorder.store.format.paths import DatasetPaths
from recorder.store.format.records import new_episode_id
from recorder.store.write.writer import DatasetWriter

_FRAME_BYTES = 4096  # a step this large, with two axes or more, gets a compressed chunk of its own


def checked_episode(data: Mapping[str, ArrayLike], existing: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
    """`data` in the dtypes of the `existing` arrays, if any. Refuses what would not read back as given."""
    if existing and set(data) != set(existing):
        raise DatasetError(
            f"The episode has the keys {sorted(data)}, and the dataset has {sorted(existing)}."
        )
    episode = {key: _checked(key, values, existing.get(key)) for key, values in data.items()}
    lengths = {key: len(values) for key, values in episode.items()}
    if len(set(lengths.values())) != 1 or 0 in lengths.values():
        raise DatasetError(f"An episode needs the same number of steps, at least 1, in each key: {lengths}.")
    times = episode.get(TIME, np.zeros(0)).ravel()
    if (times[1:] <= times[:-1]).any():
        raise DatasetError("timestamp must increase within an episode. Unix seconds need float64.")
    return episode


def _checked(key: str, values: ArrayLike, like: Any) -> NDArray[Any]:
    try:
        given = stored = np.asarray(values)
    except ValueError as error:
        raise DatasetError(f"{key}: {error}") from error
    if given.dtype.kind not in "biuf" or not given.ndim:
        raise DatasetError(f"{key} must be an array of numbers with a row for each step.")
    if like is not None:
        if given.shape[1:] != like.shape[1:]:
            raise DatasetError(f"{key} takes steps of shape {like.shape[1:]}, not {given.shape[1:]}.")
        with np.errstate(all="ignore"):
            stored = given.astype(like.dtype, copy=False)
        if stored.dtype.kind != "f" and not np.array_equal(stored, given):
            raise DatasetError(f"{key} is stored as {like.dtype}, which cannot hold these values.")
    if stored.dtype.kind == "f" and not np.isfinite(stored).all():
        raise DatasetError(f"{key} holds NaN, or a value that is not finite in {stored.dtype}.")
    return stored.astype(stored.dtype.newbyteorder("="), copy=False)


def create_dataset(path: str, rate_hz: float) -> None:
    # A dataset with no episodes takes any layout, so the first episode replaces this one.
    DatasetWriter(path, Layout(rate_hz, (ArraySpec(TIME, (), "float64"),))).close()


def open_writer(paths: DatasetPaths) -> DatasetWriter:
    return DatasetWriter(paths.root, Layout.of(read_header(paths)))


def add_episode(
    paths: DatasetPaths, episode: Mapping[str, NDArray[Any]], is_first: bool, task: str, outcome: str | None
) -> str:
    changed(Label(), outcome=outcome)
    header = read_header(paths)
    specs = [_spec(*item) for item in episode.items()] if is_first else [a.spec for a in header.layout]
    if any(spec.group != "data" for spec in specs):
        raise DatasetError(
            f"{paths.root} was recorded, and a script has no timing quality to give its steps. "
            "Add them to a new dataset, from ReplayBuffer.create(path, rate_hz=...)."
        )
    episode_id = new_episode_id()
    with DatasetWriter(paths.root, Layout(header.rate_hz, tuple(specs))) as writer:
        writer.begin(
            episode_id=episode_id,
            task=task,
            operator="",
            rig={},
            devices={},
            software_version=_version(),
            started_unix_s=time.time(),
        )
        for step in range(len(episode[specs[0].key])):
            writer.append({spec.key: _encode(spec, episode[spec.key][step]) for spec in specs}, {})
        record = writer.finish(
            status="complete", outcome=outcome, has_rewards=REWARD in episode, counts={}, warnings=()
        )
    if record.status != "complete":
        raise DatasetError(f"Episode {episode_id} was kept as {record.status}: {record.reason}")
    return episode_id


def _version() -> str:
    try:
        return metadata.version("robot-recorder")
    except metadata.PackageNotFoundError:
        return ""


def _spec(key: str, values: NDArray[Any]) -> ArraySpec:
    is_frame = values.ndim > 2 and math.prod(values.shape[1:]) * values.itemsize >= _FRAME_BYTES
    return ArraySpec(key, values.shape[1:], values.dtype.name, "lossless" if is_frame else "rows")


def _encode(spec: ArraySpec, step: NDArray[Any]) -> Any:
    return step if spec.codec == "rows" else encode_frame(step, spec.codec, spec.jpeg_quality)
