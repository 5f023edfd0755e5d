"""LeRobot's dataset format, version 3.0, written without LeRobot."""

import ctypes
import json
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from recorder.export.clips import Clip
from recorder.export.formats.lerobot import files
from recorder.export.formats.lerobot.features import as_written as as_written
from recorder.export.formats.lerobot.features import features_of, fps, frame_rate
from recorder.export.formats.lerobot.features import for_policies as for_policies
from recorder.export.formats.lerobot.robots import robot_type
from recorder.export.formats.lerobot.rows import (
    check_data,
    is_own_av1,
    new_stats,
    notes_on,
    notes_on_statistics,
    require,
    require_fine_times,
    tables,
    tasks_of,
    videos_of,
    widened,
    write_video,
)
from recorder.export.formats.lerobot.rows import validate as validate_rows
from recorder.export.formats.lerobot.stats import Stats
from recorder.export.formats.lerobot.widening import Summary, Widened, spool
from recorder.export.plan import Plan
from recorder.export.video import check_mp4
from recorder.export.work import carried, check_each, results
from recorder.schema.errors import ExportError
from recorder.work import Progress

_EPISODES_A_GROUP = 100


def validate(plan: Plan) -> None:
    validate_rows(plan)
    if plan.images:  # it finds a frame by its row's time, and raises in the middle of training if it cannot
        other = "leave the cameras out with --keys"
        require_fine_times(plan, lambda times_s: times_s - np.arange(len(times_s)) / fps(plan), other)


def write(plan: Plan, folder: Path, progress: Progress) -> None:
    features, tasks = features_of(plan), tasks_of(plan)
    totals = new_stats(features)
    with ExitStack() as stack:
        try:
            with closing(_write_episodes(plan, folder, totals, progress)) as written:
                episodes = stack.enter_context(spool(written, folder))
        except av.FFmpegError as error:
            raise ExportError(f"Cannot write a video: {error.strerror}. Check the disk's space.") from error
        stats = widened(features, totals)
        _write_episode_table(folder, (_with_statistics(row, own, stats) for row, own in episodes))
    files.write_tasks(folder / "meta/tasks.parquet", list(tasks))
    for name, content in (
        ("info", _info(plan)),
        ("stats", stats.whole),
        ("stages", [c.episode.stages for c in plan.clips]),
    ):
        (folder / f"meta/{name}.json").write_text(json.dumps(content, indent=1) + "\n")
    plan.notes.extend([*notes_on(plan, features), *notes_on_statistics(features, stats)])


def check(plan: Plan, folder: Path) -> None:
    """Finds each episode as LeRobot does, through the table of episodes."""
    features, tasks = features_of(plan), tasks_of(plan)
    info, stats = (json.loads((folder / f"meta/{name}.json").read_text()) for name in ("info", "stats"))
    require(info == _info(plan), "meta/info.json")
    counts = {name: found["count"] for name, found in stats.items()}
    require(counts == {name: [plan.n_steps] for name in new_stats(features)}, "meta/stats.json")
    with pq.ParquetFile(folder / "meta/tasks.parquet") as file:
        require(file.read(use_threads=False)["task"].to_pylist() == list(tasks), "meta/tasks.parquet")
    rows = []
    for path in sorted(folder.glob("meta/episodes/*/*.parquet")):
        with pq.ParquetFile(path) as file:
            columns = [name for name in file.schema_arrow.names if not name.startswith("stats/")]
            rows += file.read(columns, use_threads=False).to_pylist()
    same = (_episode(c).items() <= row.items() for c, row in zip(plan.clips, rows, strict=True))
    require(len(rows) == len(plan.clips) and all(same), "meta/episodes")

    def runs(prefix: str, pattern: str, **names: str) -> Iterator[tuple[str, list[Clip]]]:
        def path_of(clip: Clip) -> str:
            place = {name: rows[clip.index][f"{prefix}/{name}"] for name in ("chunk_index", "file_index")}
            return pattern.format(**names, **place)

        return ((path, list(clips)) for path, clips in groupby(plan.clips, path_of))

    def check_video(name: str, path: str, clip: Clip, first: int) -> None:
        from_s = float(first / frame_rate(plan))
        require(rows[clip.index][f"videos/{name}/from_timestamp"] == from_s, "meta/episodes")
        check_mp4(folder / path, plan.frames(clip, features[name].keys[0]), range(first, first + len(clip)))

    def check_times(path: str, n_steps: int) -> None:
        with av.open(str(folder / path)) as container:
            times_s = [float(p.pts * p.time_base) for p in container.demux(video=0) if p.pts is not None]
        wanted_s = np.arange(n_steps) / fps(plan)
        require(len(times_s) == n_steps and np.allclose(times_s, wanted_s, rtol=0, atol=1e-6), path)

    jobs: list[Callable[[], None]] = [
        partial(check_data, plan, features, tasks, folder / name, clips)
        for name, clips in runs("data", files.DATA_PATH)
    ]
    for name in videos_of(features):
        for video, clips in runs(f"videos/{name}", files.VIDEO_PATH, video_key=name):
            jobs.append(partial(check_times, video, sum(map(len, clips))))
            jobs += [partial(check_video, name, video, clip, clip.start - clips[0].start) for clip in clips]
    _release_memory()
    check_each(plan, lambda job: job(), jobs)


def _release_memory() -> None:
    """Allocators keep what the encoding threads freed, over 100 MB, and new threads would add to it."""
    pa.default_memory_pool().release_unused()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):  # glibc only
        trim(0)


def _write_episodes(
    plan: Plan, folder: Path, totals: dict[str, Stats], progress: Progress
) -> Generator[tuple[dict[str, Any], dict[str, Summary]], None, None]:
    """Writes each episode, and yields its row of the episodes' table and its statistics."""
    features, tasks = features_of(plan), tasks_of(plan)
    cameras, kept = videos_of(features), _kept_videos(plan)

    def make(job: tuple[Clip, str | None]) -> tuple[Any, Any]:
        """A camera's video or, for no camera, the clip's rows. Either comes with its statistics."""
        clip, name = job
        if name is None:
            stats = new_stats(features, clip.index)
            return carried(clip, tables(plan, features, tasks, clip, stats)), stats
        part = folder / f"{clip.index}-{name}.part"
        return part, write_video(plan, clip, features[name], part, keep=name in kept)

    with ExitStack() as stack:
        data = stack.enter_context(closing(files.Tables(folder, files.DATA_PATH)))
        videos = {n: stack.enter_context(closing(files.Videos(folder, n, frame_rate(plan)))) for n in cameras}
        jobs = ((clip, name) for clip in plan.clips for name in (None, *cameras))
        parts = stack.enter_context(results(plan, make, jobs))
        for clip in plan.clips:
            row = _episode(clip) | _under("data", data.begin())
            made, stats = next(parts)
            for table in made or tables(plan, features, tasks, clip, stats):
                data.write(table)
            for name in cameras:
                part, stats[name] = next(parts)
                row |= _under(f"videos/{name}", videos[name].append(part, len(clip)))
                part.unlink()
            summaries = {name: own.summary() for name, own in stats.items()}
            for name, own in stats.items():
                totals[name].merge(own)
            progress.advance(len(clip))
            yield row, summaries


def _with_statistics(row: dict[str, Any], own: dict[str, Summary], stats: Widened) -> dict[str, Any]:
    for name, summary in own.items():
        row |= _under(f"stats/{name}", stats.of_episode(name, summary))
    return row


def _write_episode_table(folder: Path, rows: Iterator[dict[str, Any]]) -> None:
    with closing(files.Tables(folder, files.EPISODES_PATH)) as series:
        while group := list(islice(rows, _EPISODES_A_GROUP)):
            place = _under("meta/episodes", series.begin())
            series.write(pa.Table.from_pylist([row | place for row in group]))


def _episode(clip: Clip) -> dict[str, Any]:
    return {
        "episode_index": clip.index,
        "tasks": [clip.episode.task or ""],
        "length": len(clip),
        "dataset_from_index": clip.start,
        "dataset_to_index": clip.stop,
    }


def _kept_videos(plan: Plan) -> list[str]:
    features = features_of(plan)
    return [name for name in videos_of(features) if is_own_av1(plan, features[name])]


def _info(plan: Plan) -> dict[str, Any]:
    features = features_of(plan)
    for name in _kept_videos(plan):
        features[name].info["video.codec"] = "av1"
    return {
        "codebase_version": "v3.0",
        "robot_type": robot_type(plan),
        "total_episodes": len(plan.clips),
        "total_frames": plan.n_steps,
        "total_tasks": len(tasks_of(plan)),
        "chunks_size": files.FILES_A_CHUNK,
        "data_files_size_in_mb": files.DATA_FILE_MB,
        "video_files_size_in_mb": files.VIDEO_FILE_MB,
        "fps": fps(plan),
        "splits": {"train": f"0:{len(plan.clips)}"},
        "data_path": files.DATA_PATH,
        "video_path": files.VIDEO_PATH if plan.images else None,
        "features": {name: feature.describe() for name, feature in features.items()},
    }


def _under(prefix: str, values: dict[str, Any]) -> dict[str, Any]:
    return {f"{prefix}/{name}": value for name, value in values.items()}
