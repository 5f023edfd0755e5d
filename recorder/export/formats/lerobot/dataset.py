"""LeRobot's dataset format, version 3.0, written without LeRobot."""

import ctypes
import json
import math
import sys
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from itertools import groupby, islice
from pathlib import Path
from typing import Any, cast

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from recorder.export.formats.lerobot import files
from recorder.export.formats.lerobot.features import (
    STATE,
    LeRobotFeature,
    features_of,
    fps,
    frame_rate,
    read_feature,
    usual_names,
)
from recorder.export.formats.lerobot.stats import Stats
from recorder.export.options import ExportError
from recorder.export.plan import BLOCK_BYTES, Clip, Plan
from recorder.export.video import check_mp4, require_even, write_mp4
from recorder.export.work import Progress, parallel_each, parallel_map

_KEYFRAME_EVERY = 2  # training reads frames at random
_EPISODES_A_GROUP = 100
_FLOAT32_EXACT_S = 2048


def validate(plan: Plan) -> None:
    features_of(plan)
    frame_rate(plan)
    for name in plan.images:
        require_even(name, plan.keys[name].shape)


def write(plan: Plan, folder: Path, progress: Progress) -> None:
    features, tasks = features_of(plan), _tasks(plan)
    totals = {name: _new_stats(feature) for name, feature in features.items()}
    try:
        with closing(_write_episodes(plan, folder, totals, progress)) as rows:
            _write_episode_table(folder, rows)
    except av.FFmpegError as error:
        raise ExportError(f"Cannot write a video: {error.strerror}. Check the disk's space.") from error
    files.write_tasks(folder / "meta/tasks.parquet", list(tasks))
    stats = {name: total.summary() for name, total in totals.items()}
    for name, content in (
        ("info", _info(plan)),
        ("stats", stats),
        ("stages", [c.episode.stages for c in plan.clips]),
    ):
        (folder / f"meta/{name}.json").write_text(json.dumps(content, indent=1) + "\n")
    plan.notes.extend([*_notes(plan, features), *_flat_quantiles(features, stats)])


def check(plan: Plan, folder: Path) -> None:
    """Finds each episode as LeRobot does, through the table of episodes."""
    features, tasks = features_of(plan), _tasks(plan)
    info, stats = (json.loads((folder / f"meta/{name}.json").read_text()) for name in ("info", "stats"))
    _require(info == _info(plan), "meta/info.json")
    counts = {name: found["count"] for name, found in stats.items()}
    _require(counts == {name: [plan.n_steps] for name in features}, "meta/stats.json")
    with pq.ParquetFile(folder / "meta/tasks.parquet") as file:
        _require(file.read(use_threads=False)["task"].to_pylist() == list(tasks), "meta/tasks.parquet")
    rows = []
    for path in sorted(folder.glob("meta/episodes/*/*.parquet")):
        with pq.ParquetFile(path) as file:
            columns = [name for name in file.schema_arrow.names if not name.startswith("stats/")]
            rows += file.read(columns, use_threads=False).to_pylist()
    same = (_episode(c).items() <= row.items() for c, row in zip(plan.clips, rows, strict=True))
    _require(len(rows) == len(plan.clips) and all(same), "meta/episodes")

    def runs(prefix: str, pattern: str, **names: str) -> Iterator[tuple[str, list[Clip]]]:
        def path_of(clip: Clip) -> str:
            place = {name: rows[clip.index][f"{prefix}/{name}"] for name in ("chunk_index", "file_index")}
            return pattern.format(**names, **place)

        return ((path, list(clips)) for path, clips in groupby(plan.clips, path_of))

    def check_video(job: tuple[str, str, list[Clip]]) -> None:
        name, path, clips = job
        for clip in clips:
            from_s = float((clip.start - clips[0].start) / frame_rate(plan))
            _require(rows[clip.index][f"videos/{name}/from_timestamp"] == from_s, "meta/episodes")
        check_mp4(folder / path, (frame for c in clips for frame in plan.frames(c, features[name].keys[0])))
        with av.open(str(folder / path)) as container:
            times_s = [float(p.pts * p.time_base) for p in container.demux(video=0) if p.pts is not None]
        _require(np.allclose(times_s, np.arange(len(times_s)) / fps(plan), rtol=0, atol=1e-6), path)

    for name, clips in runs("data", files.DATA_PATH):
        _check_data(plan, features, tasks, folder / name, clips)
    _release_memory()
    jobs = (
        (name, *run)
        for name in _videos(features)
        for run in runs(f"videos/{name}", files.VIDEO_PATH, video_key=name)
    )
    parallel_each(check_video, jobs)


def _check_data(
    plan: Plan, features: dict[str, LeRobotFeature], tasks: dict[str, int], path: Path, clips: list[Clip]
) -> None:
    with pq.ParquetFile(path) as file:
        _require(file.metadata.num_rows == sum(map(len, clips)), path.name)
        blocks = (block for clip in clips for block in _blocks(plan, features, tasks, clip))
        for number, block in enumerate(blocks):
            table = file.read_row_group(number, use_threads=False)
            for name, values in block.items():
                same = np.array_equal(files.from_column(table[name]), values.ravel())
                _require(same, f"{name} in {path.name}")


def _release_memory() -> None:
    """Allocators keep what the encoding threads freed, over 100 MB, and new threads would add to it."""
    pa.default_memory_pool().release_unused()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):  # glibc only
        trim(0)


def _require(same: bool, what: str) -> None:
    if not same:
        raise ExportError(f"{what} did not read back as it was written. Check the disk.")


def _write_episodes(
    plan: Plan, folder: Path, totals: dict[str, Stats], progress: Progress
) -> Generator[dict[str, Any], None, None]:
    """Writes each episode's steps and frames, and yields its row of the table of episodes."""
    features, tasks = features_of(plan), _tasks(plan)
    cameras = _videos(features)

    def encode(job: tuple[Clip, str]) -> tuple[Path, Stats]:
        clip, name = job
        part, stats = folder / f"{clip.index}-{name}.part", _new_stats(features[name], clip.index)

        def frames() -> Iterator[NDArray[Any]]:
            for block in plan.blocks(clip, features[name].keys[0]):
                stats.add(block, 1 / 255)
                yield from block

        write_mp4(part, frames(), plan.rate_hz, keyframe_every=_KEYFRAME_EVERY)
        return part, stats

    with ExitStack() as stack:
        data = stack.enter_context(closing(files.Tables(folder, files.DATA_PATH)))
        videos = {n: stack.enter_context(closing(files.Videos(folder, n, frame_rate(plan)))) for n in cameras}
        parts = parallel_map(encode, ((clip, name) for clip in plan.clips for name in cameras))
        stack.callback(cast(Generator[Any, None, None], parts).close)  # workers end before any clean-up
        for clip in plan.clips:
            row = _episode(clip) | _under("data", data.begin())
            stats = {name: _new_stats(feature, clip.index) for name, feature in features.items()}
            for block in _blocks(plan, features, tasks, clip):
                data.write(pa.table({name: files.to_column(values) for name, values in block.items()}))
                for name, values in block.items():
                    stats[name].add(values)
            for name in cameras:
                part, stats[name] = next(parts)
                row |= _under(f"videos/{name}", videos[name].append(part, len(clip)))
                part.unlink()
            for name, own in stats.items():
                row |= _under(f"stats/{name}", own.summary())
                totals[name].merge(own)
            progress.advance(len(clip))
            yield row


def _write_episode_table(folder: Path, rows: Iterator[dict[str, Any]]) -> None:
    with closing(files.Tables(folder, files.EPISODES_PATH)) as tables:
        while group := list(islice(rows, _EPISODES_A_GROUP)):
            place = _under("meta/episodes", tables.begin())
            tables.write(pa.Table.from_pylist([row | place for row in group]))


def _blocks(
    plan: Plan, features: dict[str, LeRobotFeature], tasks: dict[str, int], clip: Clip
) -> Iterator[dict[str, NDArray[Any]]]:
    """An episode's rows, a parquet row group at a time."""
    stored = {name: feature for name, feature in features.items() if feature.dtype != "video"}
    step_values = sum(math.prod(plan.source.array(k).shape[1:]) for f in stored.values() for k in f.keys)
    step_values = max(step_values, sum(math.prod(feature.shape) for feature in stored.values()))
    size = max(1, BLOCK_BYTES // (2 * step_values))
    for start in range(0, len(clip), size):
        steps = range(len(clip))[start : start + size]
        frames = np.array(steps, np.int64)[:, None]
        yield {name: read_feature(plan, clip, name, f, steps) for name, f in stored.items() if f.keys} | {
            "timestamp": (frames / fps(plan)).astype(np.float32),
            "frame_index": frames,
            "episode_index": np.full_like(frames, clip.index),
            "index": frames + clip.start,
            "task_index": np.full_like(frames, tasks[clip.episode.task or ""]),
        }


def _episode(clip: Clip) -> dict[str, Any]:
    return {
        "episode_index": clip.index,
        "tasks": [clip.episode.task or ""],
        "length": len(clip),
        "dataset_from_index": clip.start,
        "dataset_to_index": clip.stop,
    }


def _info(plan: Plan) -> dict[str, Any]:
    return {
        "codebase_version": "v3.0",
        "robot_type": None,
        "total_episodes": len(plan.clips),
        "total_frames": plan.n_steps,
        "total_tasks": len(_tasks(plan)),
        "chunks_size": files.FILES_A_CHUNK,
        "data_files_size_in_mb": files.DATA_FILE_MB,
        "video_files_size_in_mb": files.VIDEO_FILE_MB,
        "fps": fps(plan),
        "splits": {"train": f"0:{len(plan.clips)}"},
        "data_path": files.DATA_PATH,
        "video_path": files.VIDEO_PATH if plan.images else None,
        "features": {name: feature.describe() for name, feature in features_of(plan).items()},
    }


def _notes(plan: Plan, features: dict[str, LeRobotFeature]) -> Iterator[str]:
    if STATE in features:
        yield f"{STATE} holds {', '.join(features[STATE].keys)}."
    if usual_names(plan):
        yield (
            "The joints have LeRobot's names, but are in radians, and a gripper runs from 0 (open) to 1. "
            "LeRobot's own robot classes mostly use degrees and 0 (closed) to 100, so convert for those."
        )
    if sensors := [f"observation.{name}" for name in plan.declarations.keys_of("sensor")]:
        yield f"The sensors are in {', '.join(sensors)}. LeRobot's own policies read only {STATE} and images."
    for name in plan.declarations.keys_of("depth"):
        if (feature := features.get(f"observation.images.{name}")) is None:
            yield f"{name} is left out, as policies take in every image. Name it in --keys to keep it."
        elif "depth_unit" not in feature.info:
            yield f"{name} has no recorded scale, so it is in the source's own units."
    if untitled := sum(not clip.episode.task for clip in plan.clips):
        yield f"The task is empty in {untitled} of {len(plan.clips)} episodes. Language policies need one."
    if plan.images and max(map(len, plan.clips)) > _FLOAT32_EXACT_S * plan.rate_hz:
        yield f"An episode is over {_FLOAT32_EXACT_S} s long: give LeRobotDataset tolerance_s=0.002."


def _flat_quantiles(features: dict[str, LeRobotFeature], stats: dict[str, dict[str, Any]]) -> Iterator[str]:
    for name in (name for name in ("action", STATE) if name in features):
        if flat := np.flatnonzero(np.equal(stats[name]["q01"], stats[name]["q99"])).tolist():
            names = features[name].names
            columns = ", ".join(str(names[at]) if names else f"column {at}" for at in flat)
            yield (
                f"In {name}, q01 equals q99 for {columns}, which hardly moves. Quantile normalisation, as in "
                "pi0.5, divides by their difference: train with MEAN_STD or MIN_MAX instead."
            )


def _tasks(plan: Plan) -> dict[str, int]:
    return {task: n for n, task in enumerate(dict.fromkeys(clip.episode.task or "" for clip in plan.clips))}


def _videos(features: dict[str, LeRobotFeature]) -> list[str]:
    return [name for name, feature in features.items() if feature.dtype == "video"]


def _new_stats(feature: LeRobotFeature, seed: int = 0) -> Stats:
    return Stats(feature.shape[-1], pictures=len(feature.shape) == 3, seed=seed)


def _under(prefix: str, values: dict[str, Any]) -> dict[str, Any]:
    return {f"{prefix}/{name}": value for name, value in values.items()}
