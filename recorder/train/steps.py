"""The steps to train on, from one dataset or several. An export's plan chooses and converts them."""

import copy
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from recorder.archive.read.catalog import each_layout
from recorder.archive.read.paths import ArchivePaths
from recorder.export.make_plan import plan_of_sources
from recorder.export.options import ExportOptions
from recorder.export.source import Source
from recorder.schema.arrays import ACTION, Declarations
from recorder.schema.errors import ExportError
from recorder.store import ReplayBuffer
from recorder.store.buffer import view_of
from recorder.store.check.damage import find_damage, warn_of
from recorder.store.format.header import Header
from recorder.store.format.paths import DatasetPaths

_AS_ARGUMENTS = (
    "SequenceDataset takes the options of `recorder export` as arguments, such as "
    'driven_by="any" or rename={"old": "new"}.'
)


class _OpenSource(Source):
    """A ReplayBuffer that is open already, and may be only in memory."""

    def __init__(self, buffer: ReplayBuffer, number: int, options: ExportOptions) -> None:
        self._buffer, self.number = buffer, number
        is_stated = view_of(buffer).rate_is_stated and buffer.rate_hz
        super().__init__(
            str(buffer.path or f"dataset {number}"),
            replace(options, source_rate_hz=None) if is_stated else options,
        )

    def _locate(self, path: str | os.PathLike[str]) -> None:
        self.path = self.location = os.fspath(path)
        self.paths = getattr(view_of(self._buffer), "paths", None) or DatasetPaths(path)
        self._archive = self.paths if isinstance(self.paths, ArchivePaths) else None

    def _header(self) -> Header | None:
        return super()._header() if hasattr(view_of(self._buffer), "paths") else None

    def _open(self) -> ReplayBuffer:
        if edits := self.paths.other_edits:
            self._buffer = copy.copy(self._buffer)
            self._buffer.refresh()
            view_of(self._buffer).paths.other_edits = edits
        return self._buffer

    def take_edits(self, edits: Any) -> None:
        self.paths = copy.copy(self.paths)  # the caller's buffer keeps its own labels
        super().take_edits(edits)

    def damage(self, run: Sequence[int], names: Sequence[str]) -> list[str]:
        """Frames are checked as they are sampled. To read them all first would hold up every training run."""
        damage = find_damage(self.buffer, run, map(self.array, names))
        warn_of({self.buffer.episodes[index].id: why for index, why in damage.items()})
        return [damage.get(index, "") for index in run]


def _buffers(given: Any, options: ExportOptions) -> Iterable[ReplayBuffer]:
    if not isinstance(given, str | os.PathLike):
        yield given
        return
    for path in each_layout(given):
        buffer = ReplayBuffer(path, roles=options.roles)
        if options.source_rate_hz and not view_of(buffer).rate_is_stated:
            buffer = ReplayBuffer(path, roles=options.roles, rate_hz=options.source_rate_hz)
        yield buffer


def _labels(source: Source) -> dict[str, str]:
    """By the name in a plan, the key in a sample. Only an export has to turn obs/state into obs_state."""
    return {name: key if name == key.replace("/", "_") else name for name, key in source.names.items()}


def _state_keys(declared: Declarations, options: ExportOptions) -> list[str]:
    keys = [declared.state_of(part) for part in declared.stored_space.parts if part.is_place]
    return [*filter(None, keys), *(declared.keys_of("pose", "joints") if options.action else ())]


class _Form(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class Steps(dict[str, _Form]):
    """The chosen episodes end to end. To a sampler and to `make_shape_meta` it looks like a ReplayBuffer."""

    def __init__(
        self,
        paths: Sequence[Any],
        options: ExportOptions,
        obs_keys: Iterable[str] | None,
        *,
        images: bool,
        with_state: bool,
    ) -> None:
        """With no `obs_keys` it takes `options.keys`, or else the usual ones, with or without `images`."""
        try:
            sources = [
                _OpenSource(buffer, number, options)
                for number, given in enumerate(paths)
                for buffer in _buffers(given, options)
            ]
            # A recording knows what its arrays are, so its names count before another program's.
            lead = max(
                sources, key=lambda each: (bool(each.declarations.stored_space.parts), bool(each.names))
            )
            labels = _labels(lead)
            usual = [labels[name] for name in lead.declarations.observation_keys(images=images)]
            self.obs_keys = [
                key for key in (options.keys or usual if obs_keys is None else obs_keys) if key != ACTION
            ]
            names = {label: name for name, label in labels.items()}
            state = _state_keys(lead.declarations, options) if with_state else []
            keys = (*(names.get(key, key) for key in self.obs_keys), *state, ACTION)
            plan = plan_of_sources(sources, replace(options, keys=keys))
        except ExportError as error:
            raise ValueError(f"{error}\n{_AS_ARGUMENTS}") from None
        self._plan, self.notes = plan, plan.notes
        self._names = {labels.get(name, name): name for name in plan.keys}
        self.declarations = Declarations()
        for label, name in self._names.items():
            key, own = plan.keys[name], plan.source.declarations[name]
            self[label] = _Form((plan.n_steps, *key.shape), key.dtype)
            self.declarations[label] = own if own.role == "image" else key.declared
        self.episode_ends, self.n_episodes = plan.episode_ends, len(plan.clips)
        self.episode_lengths = np.diff(self.episode_ends, prepend=0)
        owners: list[Any] = [plan.owner(clip).source for clip in plan.clips]
        # These say of each episode where it came from.
        self.sources = np.array([sources.index(owner) for owner in owners])
        self.datasets = np.array([owner.number for owner in owners])
        self.indexes = np.array(
            [
                np.searchsorted(owner.buffer.episode_ends, clip.span.start, "right")
                for owner, clip in zip(owners, plan.clips, strict=True)
            ]
        )
        self.tasks = [clip.episode.task or "" for clip in plan.clips]
        # These say the same of each step.
        self.stored = np.concatenate([clip.span.start + clip.kept for clip in plan.clips])
        self.is_history = np.concatenate([np.arange(len(clip)) < clip.history for clip in plan.clips])

    def episodes_of(self, key: str) -> list[NDArray[Any]]:
        try:
            return [self._plan.read(clip, self._names[key]) for clip in self._plan.clips]
        except ExportError as error:
            raise ValueError(f"{error}\n{_AS_ARGUMENTS}") from None

    def frames_of(self, key: str) -> tuple[dict[int, Any], NDArray[np.int64]]:
        """A camera's array in each of the `sources`, and which of its frames each step has."""
        name, arrays, frames = self._names[key], {}, []
        for clip, number in zip(self._plan.clips, self.sources.tolist(), strict=True):
            source = self._plan.owner(clip).source
            arrays[number] = source.array(name)
            frames.append(source.stored_steps(clip.episode, clip.span, name, clip.kept))
        return arrays, np.concatenate(frames)

    def close(self) -> None:
        """Workers need no plan, and its records of every episode would be copied to each of them."""
        del self._plan
