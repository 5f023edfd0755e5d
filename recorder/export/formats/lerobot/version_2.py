"""LeRobot's dataset format, version 2.1, which openpi and GR00T read: a table and videos for each episode."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from recorder.export.clips import Clip
from recorder.export.formats.lerobot import rows
from recorder.export.formats.lerobot.features import (
    SUBTASKS,
    TASK_ANNOTATION,
    LeRobotFeature,
    features_of,
    fps,
)
from recorder.export.formats.lerobot.features import as_written as as_written
from recorder.export.formats.lerobot.features import for_policies as for_policies
from recorder.export.formats.lerobot.files import parquet_writer
from recorder.export.formats.lerobot.robots import robot_type
from recorder.export.formats.lerobot.stats import Stats
from recorder.export.formats.lerobot.trainers import OPENPI_CONFIG, modality, notes_for, openpi_config
from recorder.export.formats.lerobot.widening import Summary, spool
from recorder.export.formats.wrists import carrier_of
from recorder.export.plan import Plan
from recorder.export.video import check_mp4
from recorder.export.work import check_each, clip_results
from recorder.schema.errors import ExportError
from recorder.work import Progress

EPISODES_A_CHUNK = 1000
DATA_PATH = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
VIDEO_PATH = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"


def validate(plan: Plan) -> None:
    rows.validate(plan)
    if depths := [each.keys[0] for each in features_of(plan).values() if each.dtype == "image"]:
        raise ExportError(f"LeRobot 2.1 has no form for depth. Leave {depths[0]} out of --keys.")
    for camera in plan.images:
        carrier_of(plan, camera)
    # It rejects a whole dataset for one step that has been rounded too far.
    rows.require_fine_times(plan, lambda times_s: np.diff(times_s) - 1 / fps(plan), "use --format lerobot")


def write(plan: Plan, folder: Path, progress: Progress) -> None:
    features, tasks = _features(plan), rows.tasks_of(plan)

    def write_episode(clip: Clip) -> dict[str, Stats]:
        stats, path = rows.new_stats(features, clip.index), _path(folder, DATA_PATH, clip)
        path.parent.mkdir(parents=True, exist_ok=True)
        tables = rows.tables(plan, features, tasks, clip, stats)
        with open(path, "wb") as file, parquet_writer(file, (first := next(tables)).schema) as writer:
            writer.write_table(first)
            for table in tables:
                writer.write_table(table)
        for name in rows.videos_of(features):
            stats[name] = rows.write_video(plan, clip, features[name], _path(folder, VIDEO_PATH, clip, name))
        return stats

    def moments() -> Iterator[dict[str, Summary]]:
        for _, episode in written:
            for name, own in episode.items():
                totals[name].merge(own)
            yield {name: own.moments() for name, own in episode.items()}

    (folder / "meta").mkdir()
    totals = rows.new_stats(features)
    with (
        clip_results(plan, write_episode, progress) as written,
        spool(moments(), folder) as episodes,
        open(folder / "meta/episodes_stats.jsonl", "w") as file,
    ):
        stats = rows.widened(features, totals)
        for index, episode in enumerate(episodes):
            known = {name: stats.of_episode(name, own) for name, own in episode.items()}
            file.write(_lines([{"episode_index": index, "stats": known}]))
    # Only GR00T reads these. It takes a part's columns from every entry, and `count` has no columns.
    whole = {name: {n: v for n, v in each.items() if n != "count"} for name, each in stats.whole.items()}
    for name, text in (_descriptions(plan) | {"meta/stats.json": _json(whole)}).items():
        (folder / name).write_text(text)
    if config := openpi_config(plan, features, stats):
        (folder / OPENPI_CONFIG).write_text(config)
    plan.notes.extend([*rows.notes_on(plan, features), *rows.notes_on_statistics(features, stats)])
    plan.notes.extend(notes_for(plan, features))


def check(plan: Plan, folder: Path) -> None:
    features, tasks = _features(plan), rows.tasks_of(plan)

    def check_episode(clip: Clip) -> None:
        rows.check_data(plan, features, tasks, _path(folder, DATA_PATH, clip), [clip])
        for name in rows.videos_of(features):
            check_mp4(_path(folder, VIDEO_PATH, clip, name), plan.frames(clip, features[name].keys[0]))

    for name, text in _descriptions(plan).items():
        rows.require((folder / name).read_text() == text, name)
    with open(folder / "meta/episodes_stats.jsonl") as file:
        counts = [json.loads(line)["stats"]["index"]["count"] for line in file]
    rows.require(counts == [[len(clip)] for clip in plan.clips], "meta/episodes_stats.jsonl")
    check_each(plan, check_episode, plan.clips)


def _features(plan: Plan) -> rows.Features:
    features = {name: feature for name, feature in features_of(plan).items() if name != SUBTASKS}
    return features | {TASK_ANNOTATION: LeRobotFeature("int64", (1,))}


def _path(folder: Path, pattern: str, clip: Clip, video_key: str = "") -> Path:
    chunk = clip.index // EPISODES_A_CHUNK
    return folder / pattern.format(episode_chunk=chunk, episode_index=clip.index, video_key=video_key)


def _json(content: Any) -> str:
    return json.dumps(content, indent=1) + "\n"


def _lines(contents: Iterable[Any]) -> str:
    return "".join(json.dumps(content) + "\n" for content in contents)


def _descriptions(plan: Plan) -> dict[str, str]:
    features, tasks, count = _features(plan), rows.tasks_of(plan), len(plan.clips)
    info = {
        "codebase_version": "v2.1",
        "robot_type": robot_type(plan),
        "total_episodes": count,
        "total_frames": plan.n_steps,
        "total_tasks": len(tasks),
        "total_videos": count * len(plan.images),
        "total_chunks": -(-count // EPISODES_A_CHUNK),
        "chunks_size": EPISODES_A_CHUNK,
        "fps": fps(plan),
        "splits": {"train": f"0:{count}"},
        "data_path": DATA_PATH,
        "video_path": VIDEO_PATH if plan.images else None,
        "features": {name: feature.describe() for name, feature in features.items()},
    }
    episodes = (
        {"episode_index": c.index, "tasks": [c.episode.task or ""], "length": len(c)} for c in plan.clips
    )
    return {
        "meta/info.json": _json(info),
        "meta/episodes.jsonl": _lines(episodes),
        "meta/tasks.jsonl": _lines({"task_index": n, "task": task} for task, n in tasks.items()),
        "meta/stages.json": _json([clip.episode.stages for clip in plan.clips]),
        "meta/modality.json": _json(modality(plan, features)),
    }
