"""What both versions of LeRobot's format share: an episode's rows and videos, and their statistics."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from recorder.export.clips import Clip
from recorder.export.formats.clip_copy import take_file, unchanged_video
from recorder.export.formats.lerobot import files
from recorder.export.formats.lerobot.features import (
    NEXT_REWARD,
    STATE,
    SUBTASKS,
    TASK_ANNOTATION,
    LeRobotFeature,
    feature_name,
    features_of,
    fps,
    frame_rate,
    lerobot_units,
    read_feature,
    subtasks,
)
from recorder.export.formats.lerobot.stats import Stats
from recorder.export.formats.lerobot.widening import Widened
from recorder.export.formats.rewards import next_rewards
from recorder.export.plan import BLOCK_BYTES, Plan
from recorder.export.video import require_even, write_mp4
from recorder.media import mp4
from recorder.schema.errors import ExportError

Features = dict[str, LeRobotFeature]
_KEYFRAME_EVERY = 2  # training reads frames at random
_TOLERANCE_S = 1e-4  # LeRobot's default, for a time that is not where it should be


def validate(plan: Plan) -> None:
    features_of(plan)
    frame_rate(plan)
    for name in plan.images:
        require_even(name, plan.keys[name].shape)


def require_fine_times(plan: Plan, error_s: Callable[[NDArray[Any]], NDArray[Any]], other: str) -> None:
    """`timestamp` is float32. `error_s` says how wrong a version of LeRobot finds each of an episode's."""
    longest = max(plan.clips, key=len)
    times_s = (np.arange(len(longest)) / fps(plan)).astype(np.float32)
    if len(wrong := np.flatnonzero(np.abs(error_s(times_s)) > _TOLERANCE_S)):
        raise ExportError(
            f"Episode {longest.episode.id} lasts {times_s[-1]:,.0f} s, and LeRobot's times are too coarse "
            f"after {times_s[wrong[0]]:,.0f} s for it to load them.",
            fix=f"Leave it out with --episodes, shorten it with --max-pause-s, or {other}.",
        )


def blocks(
    plan: Plan, features: Features, tasks: dict[str, int], clip: Clip
) -> Iterator[dict[str, NDArray[Any]]]:
    """An episode's rows, a parquet row group at a time."""
    stored = {name: feature for name, feature in features.items() if feature.dtype != "video"}
    step_values = sum(plan.key(key).declared.size for feature in stored.values() for key in feature.keys)
    step_values = max(step_values, sum(math.prod(feature.shape) for feature in stored.values()))
    size = max(1, BLOCK_BYTES // (2 * step_values))
    rewards = next_rewards(plan, clip).astype(np.float32) if NEXT_REWARD in features else None
    for start in range(0, len(clip), size):
        steps = range(len(clip))[start : start + size]
        frames = np.arange(steps.start, steps.stop)[:, None]
        block: dict[str, Any] = {
            name: read_feature(plan, clip, name, f, steps) for name, f in stored.items() if f.keys
        } | {
            "timestamp": (frames / fps(plan)).astype(np.float32),
            "frame_index": frames,
            "episode_index": np.full_like(frames, clip.index),
            "index": frames + clip.start,
            "task_index": np.full_like(frames, tasks[clip.episode.task or ""]),
        }
        if rewards is not None:
            block[NEXT_REWARD] = rewards[frames]
        if TASK_ANNOTATION in features:
            block[TASK_ANNOTATION] = block["task_index"]
        yield block


def tables(
    plan: Plan, features: Features, tasks: dict[str, int], clip: Clip, stats: dict[str, Stats]
) -> Iterator[Any]:
    """The same blocks as parquet takes them. Their values are added to `stats`."""
    rows = subtasks(plan, clip) if SUBTASKS in features else None
    for block in blocks(plan, features, tasks, clip):
        columns = {name: files.to_column(values) for name, values in block.items()}
        for name, values in block.items():
            stats[name].add(values)
        if rows is not None:
            columns[SUBTASKS] = files.language_column(rows, len(block["index"]))
        yield pa.table(columns)


def write_video(plan: Plan, clip: Clip, feature: LeRobotFeature, path: Path, *, keep: bool = False) -> Stats:
    """With `keep`, it is the imported file itself."""
    stats = Stats(3, pictures=True, random=np.random.default_rng(clip.index))

    def frames() -> Iterator[NDArray[Any]]:
        for block in plan.blocks(clip, feature.keys[0]):
            stats.add(block, 1 / 255)
            yield from block

    if keep and (own := unchanged_video(plan, clip, feature.keys[0], "video")):
        take_file(plan.owner(clip).source.paths, own, path)
        deque(frames(), 0)
    else:
        write_mp4(path, frames(), plan.rate_hz, keyframe_every=_KEYFRAME_EVERY)
    return stats


def is_own_av1(plan: Plan, feature: LeRobotFeature) -> bool:
    """Whether every episode is an imported video in LeRobot's usual codec, which can be joined as it is."""
    heads = set()
    for clip in plan.clips:
        if not (path := unchanged_video(plan, clip, feature.keys[0], "video")):
            return False
        with plan.owner(clip).source.paths.open(path) as file:
            heads.add(mp4.read_at(file, 0, mp4.scan(file, 0).bounds[0]))
    return len(heads) == 1 and mp4.VideoTrack(heads.pop()).codec == "av1"


def new_stats(features: Features, seed: int = 0) -> dict[str, Stats]:
    numeric = {name: each.shape for name, each in features.items() if name != SUBTASKS}
    random = np.random.default_rng(seed)
    return {
        name: Stats(shape[-1], pictures=len(shape) == 3, random=random) for name, shape in numeric.items()
    }


def widened(features: Features, totals: dict[str, Stats]) -> Widened:
    scales = {name: feature.units.scales for name, feature in features.items() if feature.units}
    return Widened({name: total.summary() for name, total in totals.items()}, scales)


def check_data(plan: Plan, features: Features, tasks: dict[str, int], path: Path, clips: list[Clip]) -> None:
    with pq.ParquetFile(path) as file:
        require(file.metadata.num_rows == sum(map(len, clips)), path.name)
        wanted = (block for clip in clips for block in blocks(plan, features, tasks, clip))
        for number, block in enumerate(wanted):
            table = file.read_row_group(number, use_threads=False)
            for name, values in block.items():
                same = np.array_equal(files.from_column(table[name]), values.ravel())
                require(same, f"{name} in {path.name}")


def require(same: bool, what: str) -> None:
    if not same:
        raise ExportError(f"{what} did not read back as it was written. Check the disk.")


def tasks_of(plan: Plan) -> dict[str, int]:
    return {task: n for n, task in enumerate(dict.fromkeys(clip.episode.task or "" for clip in plan.clips))}


def videos_of(features: Features) -> list[str]:
    return [name for name, feature in features.items() if feature.dtype == "video"]


def notes_on(plan: Plan, features: Features) -> Iterator[str]:
    if STATE in features:
        yield f"{STATE} holds {', '.join(features[STATE].keys)}."
    if units := dict.fromkeys(column.unit for column in lerobot_units(plan).values()):
        yield f"Joints and grippers have LeRobot's own units for their robot: {'; '.join(units)}."
    if sensors := [feature_name("observation", name) for name in plan.declarations.keys_of("sensor")]:
        yield f"The sensors are in {', '.join(sensors)}. LeRobot's own policies read only {STATE} and images."
    for name in plan.declarations.keys_of("depth"):
        if (feature := features.get(f"observation.images.{name}")) is None:
            yield f"{name} is left out, as policies take in every image. Name it in --keys to keep it."
        elif "depth_unit" not in feature.info:
            yield f"{name} has no recorded scale, so it is in the source's own units."
    if untitled := sum(not clip.episode.task for clip in plan.clips):
        yield f"The task is empty in {untitled} of {len(plan.clips)} episodes. Language policies need one."


def notes_on_statistics(features: Features, stats: Widened) -> Iterator[str]:
    for name in ("action", STATE):
        if name in features:
            yield from stats.notes(name, features[name].names)
