"""What a ReplayBuffer shows at one moment: of our dataset, or of memory."""

import contextlib
import math
from collections.abc import Collection, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from recorder.schema.arrays import STAGE, Declarations
from recorder.schema.episodes import Episode, EpisodeRecord
from recorder.schema.episodes.labels import Edits, label_of
from recorder.schema.errors import REPAIR, DatasetError
from recorder.schema.guess import declare
from recorder.store.check.findings import Verification
from recorder.store.episodes import episode_or_damage, plain_episode
from recorder.store.format.chunks import read_rows
from recorder.store.format.documents import changed
from recorder.store.format.generation import GenerationGuard
from recorder.store.format.header import ENDS, Header, read_header, read_length
from recorder.store.format.index import read_ends, read_ids
from recorder.store.format.paths import DatasetPaths
from recorder.store.format.records import read_record
from recorder.store.labels.files import labelled_ids, read_history
from recorder.store.read.checks import StepChecks
from recorder.store.read.lazy import LazyArray, MemoryArray, RecordedArray
from recorder.store.read.local import check_fits_memory
from recorder.store.read.marked_stages import MarkedStages
from recorder.store.read.recorded_video import RecordedVideo

# In a copy that was made while recording, episode_ends can be this far ahead of the arrays.
_MOST_STEPS_AHEAD = 100_000


class View:
    """The episodes and arrays of one buffer at one moment. A ReplayBuffer only passes questions on to it."""

    path: Path | str | None
    rate_hz: float | None
    ends: NDArray[np.int64]
    data: Mapping[str, LazyArray]
    quality: Mapping[str, LazyArray]
    paths: DatasetPaths  # only in views of what we wrote
    has_logs = False
    is_foreign = False  # another program wrote it, so our conventions may not hold
    rate_is_stated = True  # False if `rate_hz` is only that of a video, or None
    version: object = None  # differs where the steps do
    roles: Mapping[str, str]  # the user's, by key

    @cached_property
    def declarations(self) -> Declarations:
        flags = self.quality.get("flags")
        return declare(self.data, self.roles, flags.attrs.get("columns", ()) if flags else ())

    @property
    def meta(self) -> Mapping[str, NDArray[Any]]:
        return {"episode_ends": self.ends}

    def readable_meta(self) -> dict[str, NDArray[Any]]:
        return dict(self.meta)

    def check_readable(self) -> None:
        """Raise or warn as a ReplayBuffer opens."""

    def check_writable(self) -> None:
        raise DatasetError(
            f"{self.path} is not a robot-recorder dataset's folder, so it cannot be changed safely. "
            "Use load(), change that and save_to_path(); or convert it: new = ReplayBuffer.create(path, "
            "rate_hz=...), then new.add_episode(old.get_episode(i)) for each episode."
        )

    def verify(self, buffer: Any, deep: bool, only: str | None) -> Verification:
        """For what is not one of our datasets."""
        raise NotImplementedError

    def histories(self, skipped: Collection[str] = ()) -> dict[str, Edits]:
        """By id, the edits of every label that is known here, even of episodes that have gone."""
        return {}

    def ids(self) -> list[str]:
        return [episode.id for episode in self.episodes()]

    def episodes(self) -> list[Episode]:
        raise NotImplementedError

    def add(self, episode: dict[str, NDArray[Any]], task: str, outcome: str | None) -> str:
        raise NotImplementedError

    def drop(self) -> None:
        raise NotImplementedError


def _stored_steps(paths: DatasetPaths, header: Header) -> int:
    for array in reversed(header.step_arrays):
        with contextlib.suppress(DatasetError):
            return read_length(paths, array)
    return 0


class RecordedView(View):
    """One of our datasets, finished or still growing, in a folder, a zip or at a URL."""

    def __init__(self, paths: DatasetPaths, roles: Mapping[str, str]) -> None:
        header = read_header(paths)
        while True:  # the layout can change until the first commit, and the generation at any time
            ends = read_ends(paths)
            stored_steps = _stored_steps(paths, header)
            before, header = header, read_header(paths)
            if header == before:
                break
        if len(ends) and ends[-1] > stored_steps + _MOST_STEPS_AHEAD:
            raise DatasetError(
                f"{ENDS.folder(paths)} is damaged: it claims {ends[-1]:,} steps, and the arrays have "
                f"{stored_steps:,}.",
                fix=REPAIR,
            )
        ends.flags.writeable = False
        n_steps = int(ends[-1]) if len(ends) else 0
        self.path, self.rate_hz, self.ends, self.roles = Path(paths.root), header.rate_hz, ends, roles
        self.version, self.has_logs = (header.generation, n_steps), paths.is_local
        self.paths, self.guard = paths, GenerationGuard(paths, header.generation)
        self._episodes: list[Episode] | None = None
        table = partial(read_rows, paths, header.checksums)
        checks = StepChecks(header, ends, table, self._finished_record)
        groups: dict[str, dict[str, LazyArray]] = {"data": {}, "quality": {}}
        for array in header.layout if n_steps else ():
            groups[array.spec.group][array.spec.key] = (
                RecordedVideo(paths, array, ends, self.ids, checks, self.guard)
                if array.is_video
                else RecordedArray(paths, array, n_steps, self.guard, checks)
            )
        if isinstance(stages := groups["data"].get(STAGE), RecordedArray):
            groups["data"][STAGE] = MarkedStages(stages, ends, self._marks)
        self.data, self.quality = groups["data"], groups["quality"]

    @property
    def meta(self) -> Mapping[str, NDArray[Any]]:
        return {"episode_ends": self.ends, "episode_ids": np.array(self.ids(), "S64")}

    def ids(self) -> list[str]:
        with self.guard.reading():
            return read_ids(self.paths, 0, len(self.ends))

    def episodes(self) -> list[Episode]:
        with self.guard.reading():
            if self._episodes is None:
                self._episodes = [
                    msgspec.structs.replace(episode_or_damage(self.paths, episode_id), steps=steps)
                    for episode_id, steps in zip(
                        self.ids(), np.diff(self.ends, prepend=0).tolist(), strict=True
                    )
                ]
        return self._episodes

    def histories(self, skipped: Collection[str] = ()) -> dict[str, Edits]:
        return {
            episode_id: read_history(self.paths, episode_id).edits
            for episode_id in labelled_ids(self.paths) - {*skipped}
        }

    def check_writable(self) -> None:
        if not self.paths.is_local:
            super().check_writable()

    def _marks(self, index: int) -> list[int] | None:
        with self.guard.reading():
            (episode_id,) = read_ids(self.paths, index, index + 1)
        steps = int(self.ends[index] - (self.ends[index - 1] if index else 0))
        marks = label_of(read_history(self.paths, episode_id).edits, steps).marks
        return None if marks is msgspec.UNSET else marks

    def _finished_record(self, index: int) -> tuple[str, EpisodeRecord | None]:
        """None too for a last episode that has grown and ended since this view counted its steps."""
        (episode_id,) = read_ids(self.paths, index, index + 1)
        try:
            record = read_record(self.paths, episode_id)
        except DatasetError:
            return episode_id, None
        grown = (
            index == len(self.ends) - 1 and read_ends(self.paths)[index : index + 1].sum() > self.ends[index]
        )
        return episode_id, None if grown or record.status == "recording" else record

    def add(self, episode: dict[str, NDArray[Any]], task: str, outcome: str | None) -> str:
        from recorder.store.write.script_episodes import add_episode

        return add_episode(self.paths, episode, not len(self.ends), task, outcome)

    def drop(self) -> None:
        from recorder.store.write.script_episodes import open_writer

        last = self.ids()[-1]
        with open_writer(self.paths) as writer:
            writer.drop_last(last)


class MemoryView(View):
    """A buffer that lives in memory, and can grow and shrink."""

    def __init__(self, rate_hz: float | None) -> None:
        self.path, self.rate_hz, self.roles = None, rate_hz, {}
        self._rows: dict[str, NDArray[Any]] = {}  # with room to grow, so that adding is not quadratic
        self._attrs: dict[str, dict[str, Any]] = {}
        self._meta: dict[str, NDArray[Any]] = {}
        self._episodes: list[Episode] = []
        self.quality = {}
        self._show(np.zeros(0, np.int64))

    @classmethod
    def copy_of(cls, view: View, arrays: Mapping[str, LazyArray]) -> "MemoryView":
        check_fits_memory("The copy", sum(math.prod(a.shape) * a.dtype.itemsize for a in arrays.values()))
        copy = cls(view.rate_hz)
        copy.is_foreign = view.is_foreign
        copy._rows = {key: array[:] for key, array in arrays.items()}
        copy._attrs = {key: dict(array.attrs) for key, array in arrays.items()}
        copy.roles = {key: role for key, role in view.roles.items() if key in arrays}
        copy._meta, copy._episodes = view.readable_meta(), list(view.episodes())
        copy.quality = {key: MemoryArray(a.name, a[:], dict(a.attrs)) for key, a in view.quality.items()}
        copy._show(view.ends.copy())
        return copy

    def _show(self, ends: NDArray[np.int64]) -> None:
        ends.flags.writeable = False
        self.ends, self._n_steps = ends, int(ends[-1]) if len(ends) else 0
        self._rows, self.roles = (self._rows, self.roles) if len(ends) else ({}, {})
        vars(self).pop("declarations", None)
        self.data = {
            key: MemoryArray(f"data/{key}", rows[: self._n_steps], self._attrs.get(key, {}))
            for key, rows in self._rows.items()
        }

    @property
    def meta(self) -> Mapping[str, NDArray[Any]]:
        return {**self._meta, "episode_ends": self.ends}

    def episodes(self) -> list[Episode]:
        return list(self._episodes)

    def add(self, episode: dict[str, NDArray[Any]], task: str, outcome: str | None) -> str:
        start, steps = self._n_steps, len(next(iter(episode.values())))
        record = changed(plain_episode(str(len(self.ends)), steps), task=task, outcome=outcome)
        for key, values in episode.items():
            rows = self._rows.get(key, values[:0])
            if len(rows) < start + steps:
                grown = np.empty((start + max(steps, start // 2), *values.shape[1:]), values.dtype)
                grown[:start], rows = rows[:start], grown
            rows[start : start + steps] = values
            self._rows[key] = rows
        self._episodes.append(record)
        self._meta.pop("episode_ids", None)
        self.quality = {}  # the new steps have none
        self._show(np.append(self.ends, start + steps))
        return record.id

    def drop(self) -> None:
        n_steps = self._n_steps - self._episodes.pop().steps
        # With no room left, the next episode cannot overwrite what an array taken earlier shows.
        self._rows = {key: rows[:n_steps] for key, rows in self._rows.items()}
        self._meta.pop("episode_ids", None)
        self.quality = {key: MemoryArray(a.name, a[:n_steps], a.attrs) for key, a in self.quality.items()}
        self._show(self.ends[:-1])
