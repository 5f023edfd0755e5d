"""What an export holds, whatever its format: clips, keys, and lazy access to their values."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.export.actions import Conversion
from recorder.export.clips import Clip
from recorder.export.keys import DEPTH_SCALE, Key
from recorder.export.options import ExportOptions
from recorder.export.source import Source
from recorder.media.depth import rescaled, same_scale
from recorder.media.resizing import resize
from recorder.pose.forms import COLUMNS, convert_rotations
from recorder.pose.turns import continued_from, is_on_branch
from recorder.schema.action_space import ActionSpace
from recorder.schema.actions import ROTATION
from recorder.schema.arrays import ACTION, PICTURES, Declarations
from recorder.schema.episodes.pairing import SHIFT
from recorder.schema.errors import ExportError
from recorder.schema.flags import ABSENT
from recorder.schema.policy_contract import CloudRecipe, stated_length_m
from recorder.store.read.local import CACHE_BYTES

BLOCK_BYTES = 4 << 20


def with_columns(values: NDArray[Any], own: Any, columns: Any, filler: int = 0) -> NDArray[Any]:
    if own == columns:
        return values
    filled = np.hstack([values, np.full((len(values), 1), filler, values.dtype)])
    return filled[:, [own.index(column) if column in own else -1 for column in columns]]


Maker = Callable[["Plan", Clip, range], NDArray[Any]]  # gives some steps of an array that no source has


@dataclass(frozen=True)
class Plan:
    """All that one export will hold, which is at least one clip. It is safe to read from many threads."""

    source: Source
    options: ExportOptions
    clips: tuple[Clip, ...]
    keys: dict[str, Key]  # the arrays of data/; another program's store may have no timestamp
    quality: dict[str, Key]  # those of quality/, read as "quality/<name>"; may be empty
    stated_rate_hz: float | None
    left_out: dict[str, str] = field(default_factory=dict)  # by source id: why
    notes: list[str] = field(default_factory=list)  # append what the user should be told
    conversion: Conversion | None = field(default=None, kw_only=True)  # with --action
    # With several sources: by arm, the rotation vector whose branch every episode is to start on.
    references: Mapping[str, Sequence[float]] = field(default_factory=dict, kw_only=True)
    made: Mapping[str, Maker] = field(default_factory=dict, kw_only=True)  # by key
    cloud: CloudRecipe | None = field(default=None, kw_only=True)  # with --points
    # By the source's id and then by arm, the whole turns that are added to each joint.
    turns: Mapping[str, Mapping[str, Sequence[int]]] = field(default_factory=dict, kw_only=True)
    # By camera, the source's ids of the episodes in which it was not where its calibration says.
    moved: Mapping[str, set[str]] = field(default_factory=dict, kw_only=True)

    def owner(self, clip: Clip) -> "Plan":
        """The plan whose source holds this clip."""
        return self

    @property
    def parts(self) -> Sequence["Plan"]:
        """A plan for each source."""
        return [self]

    @property
    def rate_hz(self) -> float:
        """The output's rate. Raises ExportError, naming the fix, if nobody has stated one."""
        if self.stated_rate_hz is None:
            raise self.source.no_rate()
        return self.stated_rate_hz

    @property
    def n_steps(self) -> int:
        return self.clips[-1].stop

    @property
    def episode_ends(self) -> NDArray[np.int64]:
        return np.array([clip.stop for clip in self.clips], np.int64)

    @cached_property
    def declarations(self) -> Declarations:
        return Declarations({name: key.declared for name, key in self.keys.items()})

    @property
    def rate_columns(self) -> list[int]:
        """The velocities in the output's action, which are zero wherever it is padded."""
        space = self.declarations.stored_space
        return space.with_rotation(COLUMNS[self.options.rotation or "rotvec"]).rate_columns

    @property
    def shift_steps(self) -> int:
        """Of the output's action. One whose pairing is unknown has only what the options add."""
        shift = self.keys[ACTION].attrs.get(SHIFT, 0) if ACTION in self.keys else 0
        return self.options.action_shift if shift is None else shift

    @property
    def images(self) -> list[str]:
        return self.declarations.keys_of("image")

    @property
    def worker_bytes(self) -> int:
        """Roughly what reading takes in one thread: copies of a block, and the source's cached chunks."""
        arrays = map(self.source.array, self.keys.keys() & self.source.names)
        chunk_bytes = max(math.prod(array.chunks) * array.dtype.itemsize for array in arrays)
        header = self.source.header
        caches = len(header.videos) if header else sum(key.is_framed for key in self.keys.values())
        return 4 * BLOCK_BYTES + 2 * chunk_bytes + caches * CACHE_BYTES

    @property
    def is_light(self) -> bool:
        """Whether it only copies rows of numbers, with nothing to decode, solve or align."""
        is_framed = any(key.is_framed for key in self.keys.values())
        return not (is_framed or self.conversion or self.made or self.source.latency_s)

    def key(self, name: str) -> Key:
        return self.quality[name.removeprefix("quality/")] if name.startswith("quality/") else self.keys[name]

    def read(self, clip: Clip, name: str, start: int = 0, stop: int | None = None) -> NDArray[Any]:
        """Steps `start:stop` of a clip, with every option applied. Use `blocks` for images."""
        key, runs = self.key(name), clip.runs(start, stop)
        if not runs:
            return np.empty((0, *key.shape), key.dtype)
        if key.role == "action" and (shift := self.options.action_shift):
            # After the end the rig holds still: each place stays in force, and each velocity is zero.
            later = np.pad(clip.kept, (0, shift), constant_values=clip.steps.stop - 1)[shift:][start:stop]
            values = self.rows(clip, name, range(later[0], later[-1] + 1))[later - later[0]]
            if columns := self.rate_columns:
                values[max(len(clip) - shift - start, 0) :, columns] = 0
        elif key.role == "reward" and (clip.steps.step > 1 or clip.pauses):
            values = self._rewards(clip, name)[start:stop]
        elif self.reduces(name):
            steps = self.source.stored_steps(clip.episode, clip.span, name, clip.kept[start:stop])
            values = self.source.array(name).reduced(steps, key.shape[:2])
        else:
            parts = [self.rows(clip, name, run) for run in runs]
            values = np.concatenate(parts) if len(parts) > 1 else parts[0]
        if key.role == "image":
            values = self.source.to_rgb(name, values)
        if key.role in PICTURES and values.shape[1:] != key.shape:
            values = resize(values, (key.shape[0], key.shape[1]))
        if scales_m := self.rescaling(clip, name):
            values = rescaled(values, *scales_m)
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            raise ExportError(
                f"{name} holds NaN or infinity in episode {clip.episode.id}. "
                "Leave it out with --keys or --episodes."
            )
        return np.ascontiguousarray(values, key.dtype)

    def depth_scale_m(self, clip: Clip, name: str) -> float | None:
        """What a depth of 1 is in the source's episode, if that was recorded."""
        key = self.keys[name]
        facts = clip.episode.devices.get(key.declared.device, {})
        return stated_length_m(facts, DEPTH_SCALE) or stated_length_m(key.attrs, DEPTH_SCALE)

    def rescaling(self, clip: Clip, name: str) -> tuple[float, float] | None:
        """The episode's scale of depth and the output's, if they differ."""
        if not (to_m := self.key(name).scale_m) or not (from_m := self.depth_scale_m(clip, name)):
            return None
        return None if same_scale(from_m, to_m) else (from_m, to_m)

    def turns_rad(self, clip: Clip, arm: str) -> NDArray[np.float64] | float:
        """What is added to an arm's joints."""
        turns = self.turns.get(clip.episode.id, {}).get(arm)
        return np.multiply(turns, math.tau) if turns else 0.0

    def _winds(self, clip: Clip, name: str) -> bool:
        return clip.episode.id in self.turns and self.key(name).role in ("joints", "action")

    def _wound(self, clip: Clip, name: str, values: NDArray[Any]) -> NDArray[Any]:
        if (key := self.key(name)).role == "joints":
            return values + self.turns_rad(clip, key.declared.device)
        values = values.copy()
        for part, span in self.declarations.action_space:
            if part.role == "joints":
                values[:, span] += self.turns_rad(clip, part.slot)
        return values

    def copies(self, clip: Clip, name: str) -> bool:
        """Whether no option changes these rows of the source's episode."""
        key, options = self.key(name), self.options
        if not clip.is_whole or self.source.latency_s or key.rotations or name in self.made:
            return False
        if self._winds(clip, name) or self.rescaling(clip, name):
            return False
        if key.role == "action" and (self.conversion or options.action_shift):
            return False
        return not self.may_turn(name) and not (key.role == "stage" and clip.episode.marks is not None)

    def reduces(self, name: str) -> bool:
        """Whether this source's frames are decoded at a reduced scale on their way to the key's size."""
        key = self.key(name)
        return key.role == "image" and self.source.array(name).reduces_to(key.shape[:2])

    def rows(self, clip: Clip, name: str, steps: range) -> NDArray[Any]:
        """Some of the source episode's steps, in the output's action space and form of rotation."""
        if name in self.made:
            return self.made[name](self, clip, steps)
        key = self.key(name)
        # Continuity needs the episode from its start.
        wanted = range(steps[-1] + 1) if key.rotations else steps
        if self.conversion and key.role == "action":
            values = self.conversion.read(clip.episode, clip.span, wanted)
        else:
            values = self.source.read(clip.episode, clip.span, name, wanted)
        if self.may_turn(name):
            values = self.turned(clip, name, values, wanted, self.declarations.action_space)
        if self._winds(clip, name):
            values = self._wound(clip, name, values)
        values = self.widened(name, values)
        if not key.rotations:
            return values
        values = convert_rotations(values, key.rotations, self.options.rotation or "rotvec", key.branch)
        return values[steps.start :: steps.step]

    def turned_arms(self, clip: Clip) -> list[str]:
        """The arms that begin this episode on another branch than the result's."""
        return [
            arm
            for arm, key in self.source.declarations.arms().items()
            if arm in self.references
            and arm not in clip.episode.absent
            and self.source.declarations[key].shape == (6,)
            and not is_on_branch(self._rotations(clip, key, 1)[0].tolist(), self.references[arm])
        ]

    def _rotations(self, clip: Clip, name: str, steps: int) -> NDArray[Any]:
        return self.source.read(clip.episode, clip.span, name, range(steps))[:, ROTATION]

    def may_turn(self, name: str) -> bool:
        return bool(self.references) and self.key(name).role in ("action", "pose")

    def turned(
        self, clip: Clip, name: str, values: NDArray[Any], steps: range, spaces: ActionSpace
    ) -> NDArray[Any]:
        """These steps' poses or targets, with their rotation vectors on the result's branch."""
        for arm in self.turned_arms(clip):
            pose, values = self.source.declarations.arms()[arm], values.copy()
            stored = self._rotations(clip, pose, steps[-1] + 1)
            rotations = continued_from(self.references[arm], stored)[steps.start :: steps.step]
            if name == pose:
                values[:, ROTATION] = rotations
            elif self.key(name).role == "action":
                pairs = zip(values.tolist(), rotations.tolist(), strict=True)
                values[:] = [spaces.on_branch(row, arm, rotation) for row, rotation in pairs]
        return values

    def widened(self, name: str, values: NDArray[Any]) -> NDArray[Any]:
        """`quality/` has a column for each stream of every source. Those that this one lacks are absent."""
        if not name.startswith("quality/"):
            return values
        own, columns = self.source.array(name).attrs.get("columns"), self.key(name).attrs.get("columns")
        return with_columns(values, own, columns, ABSENT if name == "quality/flags" else 0)

    def blocks(self, clip: Clip, name: str) -> Iterator[NDArray[Any]]:
        """The whole clip in order, a few megabytes at a time."""
        key = self.key(name)
        step_bytes = max(math.prod(key.shape) * key.dtype.itemsize, key.declared.n_bytes, 1)
        size = max(1, BLOCK_BYTES // step_bytes)
        for start in range(0, len(clip), size):
            yield self.read(clip, name, start, start + size)

    def frames(self, clip: Clip, name: str) -> Iterator[NDArray[Any]]:
        """The whole clip, a step at a time."""
        for block in self.blocks(clip, name):
            yield from block

    def _rewards(self, clip: Clip, name: str) -> NDArray[Any]:
        """A kept step also gets the rewards of those skipped before it, and the last those after it.

        Where rewards follow their rows, each gets those skipped after it.
        """
        steps = clip.steps
        rewards = self.source.read(clip.episode, clip.span, name, range(steps.start, steps.stop))
        starts = clip.kept[1:] if self.keys[name].attrs.get(SHIFT) else clip.kept[:-1] + 1
        return np.add.reduceat(rewards, [0, *(starts - steps.start)])


@dataclass(frozen=True)
class Joined(Plan):
    """The clips of several sources. Its own `source` is the first one's."""

    owners: tuple[Plan, ...] = ()  # of each clip

    @classmethod
    def of(cls, owned: Sequence[tuple[Plan, Clip]], left_out: dict[str, str], notes: list[str]) -> "Joined":
        first, clips = owned[0][0], list[Clip]()
        for _, clip in owned:
            clips.append(replace(clip, index=len(clips), start=clips[-1].stop if clips else 0))
        return cls(
            first.source,
            first.options,
            tuple(clips),
            first.keys,
            first.quality,
            first.stated_rate_hz,
            left_out,
            notes,
            tuple(plan for plan, _ in owned),
            conversion=next(
                (p.conversion for p, _ in owned if p.conversion and p.conversion.models), first.conversion
            ),
            references=first.references,
            made=first.made,
            cloud=first.cloud,
        )

    def owner(self, clip: Clip) -> Plan:
        return self.owners[clip.index]

    @property
    def parts(self) -> Sequence[Plan]:
        return list({id(plan): plan for plan in self.owners}.values())

    def read(self, clip: Clip, name: str, start: int = 0, stop: int | None = None) -> NDArray[Any]:
        return self.owner(clip).read(clip, name, start, stop)

    def blocks(self, clip: Clip, name: str) -> Iterator[NDArray[Any]]:
        return self.owner(clip).blocks(clip, name)
