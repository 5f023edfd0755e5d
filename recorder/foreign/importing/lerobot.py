"""LeRobot's formats v2.0, v2.1 and v3.0 as a source, read without LeRobot."""

import contextlib
from collections import Counter, deque
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from recorder.foreign.importing.lerobot_features import CAPTURE_TIME, LeRobotArrays, picture_file
from recorder.foreign.importing.lerobot_meta import LeRobotMeta, VideoSpan, unreadable
from recorder.foreign.importing.lerobot_rows import (
    DONE,
    NEXT_REWARD,
    SUCCESS,
    TRUNCATED,
    EpisodeRows,
    episodes_in,
    rows_of,
)
from recorder.foreign.importing.source import (
    ImportOptions,
    ImportSource,
    SourceEpisode,
    SourceStep,
    picture_bytes,
)
from recorder.foreign.importing.videos import NO_FRAME, SourceVideo, encoded_again
from recorder.schema.arrays import REWARD, STAGE, TIME
from recorder.schema.errors import DatasetError
from recorder.schema.flags import warnings_of
from recorder.schema.words import count
from recorder.store.format.header import ArraySpec
from recorder.store.format.layout import Layout

_MOST_TEXT_BYTES = 1 << 15  # of one feature in one episode, as every reader holds all the records


def open_source(path: Path, options: ImportOptions) -> ImportSource:
    return _Reader(path, options.rate_hz).source


class _Reader:
    """It goes through the rows twice: for what the layout depends on, and then for the steps."""

    def __init__(self, root: Path, rate_hz: float | None) -> None:
        self._guesses, self._problems = list[str](), list[str]()
        self._meta = meta = LeRobotMeta(root, self._problems)
        if not (stated_hz := meta.info.fps or rate_hz):
            raise DatasetError(f"{root}/meta/info.json states no fps.", fix="Give it with --source-rate-hz.")
        if rate_hz not in (None, stated_hz):
            raise DatasetError(
                f"{root} states its rate, {stated_hz:g} Hz.", fix="Leave out --source-rate-hz."
            )
        self._rate_hz: float = stated_hz
        self._arrays = LeRobotArrays(meta, self._guesses, self._problems)
        self._overlaps = meta.overlaps(0.5 / stated_hz)
        self._videos: dict[str, SourceVideo] = {}  # by camera, the file that it used last
        n_steps = self._survey()
        if not n_steps or not self._arrays.specs:
            raise DatasetError("\n".join([f"{root} has no step that can be read.", *self._problems[:20]]))
        layout = Layout(stated_hz, (*self._added.values(), *self._arrays.specs.values()))
        self.source = ImportSource(
            f"LeRobot {meta.version}", layout, self._episodes(), n_steps, self._guesses, self._problems
        )

    def _survey(self) -> int:
        """Returns the number of steps."""
        meta, added, n_steps, self._has_outcomes = self._meta, dict[str, ArraySpec](), 0, False
        self._runs, stated = Counter[int](), False
        for path, only in meta.data_files():
            for rows in episodes_in(path, only, self._problems):
                n_steps += rows.length
                self._runs[rows.number] += 1
                self._has_outcomes |= bool(rows.first_of(SUCCESS).any())
                stated |= bool(len(rows.first_of(SUCCESS)))
                if rows.times_s(self._rate_hz) is not None:
                    added[TIME] = ArraySpec(TIME, (), "float64", attrs={"role": "clock", "units": "s"})
                if len(np.unique(rows.first_of(["task_index"]))) > 1:
                    added[STAGE] = ArraySpec(STAGE, (), "int64", attrs={"role": "stage"})
        own = {spec.key for spec in self._arrays.specs.values()}
        self._added = {key: spec for key, spec in added.items() if key not in own}
        if stated and not self._has_outcomes:
            self._guesses.append("No episode is marked as a success, so none was taken for a failure.")
        if meta.is_v3 and (lost := sorted(meta.listed.keys() - self._runs.keys())):
            self._problems.append(f"No file has the rows of the episodes {', '.join(map(str, lost))}.")
        if meta.info.total_frames not in (None, n_steps):
            self._problems.append(
                f"info.json counts {meta.info.total_frames} steps, and the files have {n_steps}."
            )
        return n_steps

    def _episodes(self) -> Iterator[SourceEpisode]:
        try:
            for path, only in self._meta.data_files():
                values = rows_of(path, self._arrays.specs, self._problems, self._arrays.text_features)
                with contextlib.closing(values):
                    for rows in episodes_in(path, only, []):
                        yield self._episode(rows, own := islice(values, rows.length))
                        deque(own, 0)  # The next episode starts at its own row, however this one ended.
        finally:
            for video in self._videos.values():
                video.reader.close()

    def _episode(self, rows: EpisodeRows, values: Iterator[dict[str, Any]]) -> SourceEpisode:
        meta, arrays, listed = self._meta, self._arrays, self._meta.listed.get(rows.number)
        episode = SourceEpisode(f"episode {rows.number}", (), devices=arrays.devices)
        indexes = rows.first_of(["task_index"])
        starts = np.diff(indexes, prepend=-1) != 0
        tasks = [meta.tasks.get(index) for index in indexes[starts].tolist()]
        named = [listed.tasks] if listed and isinstance(listed.tasks, str) else listed and listed.tasks
        episode.task = next(filter(None, [*tasks[:1], *(named or ())]), "")
        if meta.tasks and None in tasks:
            self._problems.append(f"{episode.name} has a task_index that the table of tasks lacks.")
        if STAGE in self._added and tasks[1:]:
            episode.stages = [task or "" for task in tasks]
            self._guesses.append(
                "Where the task changes within an episode, each is a stage, and the first is its task."
            )
        facts = {"robot_type": meta.info.robot_type, "tasks": named if named != [episode.task] else None}
        episode.metadata = {name: value for name, value in facts.items() if value}
        episode.has_rewards = any(spec.key == REWARD for spec in arrays.specs.values())
        if self._has_outcomes and len(successes := rows.first_of(SUCCESS)):
            episode.outcome = "success" if successes.any() else "failure"
        if arrays.is_ours:
            self._as_exported(episode, rows)
        if episode.outcome == "success" or (
            rows.first_of(DONE)[-1:].any() and not rows.first_of(TRUNCATED)[-1:].any()
        ):
            episode.ending = "terminated"
        if rows.has_wrong_times:
            self._problems.append(
                f"The timestamps of {episode.name} do not rise, so its steps were taken as regular."
            )
        times_s = rows.times_s(self._rate_hz)
        added = {
            TIME: np.arange(rows.length) / self._rate_hz if times_s is None else times_s,
            STAGE: np.cumsum(starts) - 1 if len(starts) else np.zeros(rows.length, np.int64),
        }
        episode.steps = self._steps(episode, rows, values, added)
        return episode

    def _as_exported(self, episode: SourceEpisode, rows: EpisodeRows) -> None:
        """Where an episode has no rewards, our export marks a success with one."""
        episode.has_rewards = bool(rows.first_of([REWARD]).any())
        if not episode.has_rewards and rows.first_of([NEXT_REWARD]).any():
            episode.outcome = "success"
        for texts in self._arrays.texts[rows.number : rows.number + 1]:
            episode.operator, episode.stages = texts.get("operator", ""), texts.get("stages", [])

    def _steps(
        self,
        episode: SourceEpisode,
        rows: EpisodeRows,
        values: Iterator[dict[str, Any]],
        added: dict[str, Any],
    ) -> Iterator[SourceStep]:
        specs = self._arrays.specs
        videos = {
            name: self._pieces(episode, name, self._meta.span(rows.number, name), added[TIME])
            for name in self._meta.cameras
            if name in specs
        }
        room = dict.fromkeys(self._arrays.text_features, _MOST_TEXT_BYTES)
        for step, row in enumerate(values):
            for name in room:
                room[name] -= self._keep_text(episode, name, step, row.get(name), room[name])
            groups: dict[str, dict[str, Any]] = {
                "data": {key: added[key][step] for key in self._added},
                "quality": {},
            }
            for name, spec in specs.items():
                try:
                    value = next(videos[name]) if name in videos else self._value(name, spec, row.get(name))
                except DatasetError as error:
                    self._lacks(episode, name, f"at step {step}, {error}")
                    value = spec.blank()
                groups[spec.group][spec.key] = value
            yield SourceStep(**groups)
        self._check_whole(rows)

    def _keep_text(self, episode: SourceEpisode, name: str, step: int, value: Any, room: int) -> int:
        """The record gets each new value with its first step. Returns the bytes that this one needed."""
        changes = episode.metadata.setdefault("texts", {}).setdefault(name, [])
        text = msgspec.json.encode(value)
        if room < 0 or (changes and msgspec.json.encode(changes[-1][1]) == text):
            return 0
        if len(text) > room:
            self._problems.append(f"{episode.name}: {name} is too long, and is left out from step {step}.")
        changes.append([step, msgspec.json.decode(text) if len(text) <= room else None])
        return len(text)

    def _check_whole(self, rows: EpisodeRows) -> None:
        """This comes last, so that an episode in doubt keeps its steps, though exports leave it out."""
        listed = self._meta.listed.get(rows.number)
        if self._meta.listed and not listed:
            raise DatasetError("the table of episodes does not list it.")
        if listed and listed.length not in (None, rows.length):
            raise DatasetError(
                f"it has {count(rows.length, 'row')}, and the table of episodes says {listed.length}."
            )
        if self._runs[rows.number] > 1:
            raise DatasetError("other rows have the same episode_index.")
        if why := self._overlaps.get(rows.number):
            raise DatasetError(why)

    def _value(self, name: str, spec: ArraySpec, value: Any) -> Any:
        if value is None or isinstance(value, dict) == (spec.codec == "rows"):
            raise DatasetError("its value is missing.")
        if spec.codec != "rows":
            return picture_bytes(spec, picture_file(self._meta.root, value))
        if value.size != np.prod(spec.shape):
            raise DatasetError(f"it has {count(value.size, 'number')}, which do not fit {spec.shape}.")
        if value.dtype.kind == "f" and not np.isfinite(value).all():
            raise DatasetError("it holds NaN or infinity.")
        return (value / 1e9 if name == CAPTURE_TIME and spec.key == TIME else value).reshape(spec.shape)

    def _lacks(self, episode: SourceEpisode, name: str, why: str) -> None:
        if (key := self._arrays.specs[name].key) not in episode.absent:
            episode.absent.append(key)
            episode.warnings += warnings_of({}, [key])
            self._problems.append(f"{episode.name} has zeros for what it lacks of {name}: {why}")

    def _pieces(
        self, episode: SourceEpisode, camera: str, span: VideoSpan | None, times_s: NDArray[Any]
    ) -> Iterator[bytes]:
        spec, lacks = self._arrays.specs[camera], partial(self._lacks, episode, camera)
        video, frames = None, np.full(len(times_s), NO_FRAME)
        if not span:
            lacks("the table of episodes does not say where its video is.")
        elif isinstance(opened := self._video(camera, span.path), str):
            lacks(opened)
        else:
            video, frames = opened, _frames_at(opened.reader.times_s, span, times_s, 0.5 / self._rate_hz)
            if pieces := video.kept(frames, spec, self._rate_hz):
                return pieces
            if missing := int((frames == NO_FRAME).sum()):
                lacks(f"{span.path} has no frame for {count(missing, 'step')}.")
            if missing < len(frames) and camera not in self._arrays.depth_readers:
                self._problems.append(
                    f"{episode.name}: {camera} was encoded again, as its frames cannot be cut out whole."
                )
        return encoded_again(video, frames, spec, self._rate_hz, lacks)

    def _video(self, camera: str, path: Path) -> SourceVideo | str:
        """Or else why it cannot serve."""
        if camera not in self._videos or self._videos[camera].path != path:
            if old := self._videos.pop(camera, None):
                old.reader.close()
            try:
                self._videos[camera] = SourceVideo(path, self._arrays.depth_readers.get(camera))
            except (OSError, DatasetError) as error:
                return unreadable(path, error)
        size, wanted = self._videos[camera].reader.frame_shape[:2], self._arrays.specs[camera].shape[:2]
        return self._videos[camera] if size == wanted else f"{path} is {size}, not {wanted}."


def _frames_at(shown_s: NDArray[Any], span: VideoSpan, times_s: NDArray[Any], slack_s: float) -> NDArray[Any]:
    """Each step's frame. It is never one outside the span, which would be another episode's."""
    frames = np.arange(*np.searchsorted(shown_s, [span.from_s - slack_s, span.to_s - slack_s]))
    if len(frames) == len(times_s):
        return frames
    own_s = np.append(shown_s[frames] - span.from_s, np.inf)
    nearest = np.searchsorted((own_s[:-1] + own_s[1:]) / 2, times_s)
    return np.where(
        np.abs(own_s[nearest] - times_s) <= slack_s, np.append(frames, NO_FRAME)[nearest], NO_FRAME
    )
