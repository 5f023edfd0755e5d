"""What an export holds, whatever its format: clips, keys, and lazy access to their values."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from recorder.export.actions import Conversion
from recorder.export.options import ExportError, ExportOptions
from recorder.export.source import Source
from recorder.media.resizing import resize
from recorder.pose.forms import convert_rotations
from recorder.schema.arrays import PICTURES, Declaration, Declarations, Role
from recorder.schema.episodes import Episode
from recorder.store import CACHE_BYTES

BLOCK_BYTES = 4 << 20
_FRAME_BYTES = 16 << 10
_SAID_OF_ALL = ("role", "device", "interpolation")


@dataclass(frozen=True)
class Key:
    """An output array. `shape` is that of one step, after the options."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    attrs: dict[str, Any]  # what is stored with it; another program's arrays may have nothing
    declared: Declaration  # in the source. An image is uint8 RGB (H, W, 3) here, whatever it was there
    rotations: tuple[int, ...] = ()  # the source columns at which a rotation vector to convert starts
    branch: tuple[float, ...] | None = None  # the rotation vector that each episode starts nearest to

    @classmethod
    def of(cls, name: str, array: Any, declared: Declaration | None = None) -> "Key":
        """An array as it is. A role that the user gave is stored with it, and a guess is not."""
        shape, dtype, attrs = tuple(array.shape[1:]), array.dtype.newbyteorder("="), dict(array.attrs)
        if declared and not declared.guessed:
            attrs |= {what: value for what, value in declared.attrs().items() if what in _SAID_OF_ALL}
        return cls(name, shape, dtype, attrs, declared or Declaration(name, shape, dtype.name, "bookkeeping"))

    @property
    def role(self) -> Role:
        return self.declared.role

    @property
    def is_framed(self) -> bool:
        """Whether each step is stored as a compressed chunk of its own."""
        return self.role in PICTURES or math.prod(self.shape) * self.dtype.itemsize >= _FRAME_BYTES


@dataclass(frozen=True)
class Clip:
    """One output episode: some steps of a source episode. `len(clip)` is their number, never zero."""

    id: str  # the source's id, with a suffix for a correction
    index: int  # among the plan's clips
    start: int  # its first step in the output
    episode: Episode  # the source's record and label; with no outcome, and truncated, if its end is not kept
    span: range  # the whole source episode, in the source's steps
    steps: range  # the steps kept, counted from the start of the episode (as aligned again, with --latency)

    def __len__(self) -> int:
        return len(self.steps)

    @property
    def stop(self) -> int:
        return self.start + len(self)


@dataclass(frozen=True)
class Plan:
    """All that one export will hold, which is at least one clip. It is safe to read from many threads."""

    keeps_videos: ClassVar[bool] = False  # a merge does; a snapshot is for trainers, which read arrays

    source: Source
    options: ExportOptions
    clips: tuple[Clip, ...]
    keys: dict[str, Key]  # the arrays of data/; another program's store may have no timestamp
    quality: dict[str, Key]  # those of quality/, read as "quality/<name>"; may be empty
    stated_rate_hz: float | None
    left_out: dict[str, str] = field(default_factory=dict)  # by source id: why
    notes: list[str] = field(default_factory=list)  # append what the user should be told
    conversion: Conversion | None = field(default=None, kw_only=True)  # with --action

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

    @property
    def declarations(self) -> Declarations:
        return Declarations({name: key.declared for name, key in self.keys.items()})

    @property
    def images(self) -> list[str]:
        return self.declarations.keys_of("image")

    @property
    def worker_bytes(self) -> int:
        """Roughly what reading takes in one thread: copies of a block, and the source's cached chunks."""
        arrays = map(self.source.array, self.keys)
        chunk_bytes = max(math.prod(array.chunks) * array.dtype.itemsize for array in arrays)
        header = self.source.header
        caches = len(header.videos) if header else sum(key.is_framed for key in self.keys.values())
        return 4 * BLOCK_BYTES + 2 * chunk_bytes + caches * CACHE_BYTES

    def key(self, name: str) -> Key:
        return self.quality[name.removeprefix("quality/")] if name.startswith("quality/") else self.keys[name]

    def read(self, clip: Clip, name: str, start: int = 0, stop: int | None = None) -> NDArray[Any]:
        """Steps `start:stop` of a clip, with every option applied. Use `blocks` for images."""
        key, steps = self.key(name), clip.steps[start:stop]
        if not steps:
            return np.empty((0, *key.shape), key.dtype)
        if key.role == "action" and (shift := self.options.action_shift):
            # A target stays in force until there is another, so the last one stands for those after the end.
            later = np.minimum(np.asarray(steps) + shift * steps.step, clip.steps.stop - 1)
            values = self._rows(clip, name, range(later[0], later[-1] + 1))[later - later[0]]
        elif key.role == "reward" and steps.step > 1:
            values = self._rewards(clip, name)[start:stop]
        else:
            values = self._rows(clip, name, steps)
        if key.role == "image":
            values = self.source.to_rgb(name, values)
        if key.role in PICTURES and values.shape[1:] != key.shape:
            values = resize(values, (key.shape[0], key.shape[1]))
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            raise ExportError(
                f"{name} holds NaN or infinity in episode {clip.episode.id}. "
                "Leave it out with --keys or --episodes."
            )
        return np.ascontiguousarray(values, key.dtype)

    def _rows(self, clip: Clip, name: str, steps: range) -> NDArray[Any]:
        """Some of the source episode's steps, in the output's action space and form of rotation."""
        key = self.key(name)
        wanted = (
            range(steps[-1] + 1) if key.rotations else steps
        )  # continuity needs the episode from its start
        if self.conversion and key.role == "action":
            values = self.conversion.read(clip.episode, clip.span, wanted)
        else:
            values = self.source.read(clip.episode, clip.span, name, wanted)
        if not key.rotations:
            return values
        values = convert_rotations(values, key.rotations, self.options.rotation or "rotvec", key.branch)
        return values[steps.start :: steps.step]

    def blocks(self, clip: Clip, name: str) -> Iterator[NDArray[Any]]:
        """The whole clip in order, a few megabytes at a time."""
        key, stored = self.key(name), self.source.array(name)
        step_bytes = max(
            math.prod(key.shape) * key.dtype.itemsize, math.prod(stored.shape[1:]) * stored.dtype.itemsize, 1
        )
        size = max(1, BLOCK_BYTES // step_bytes)
        for start in range(0, len(clip), size):
            yield self.read(clip, name, start, start + size)

    def frames(self, clip: Clip, name: str) -> Iterator[NDArray[Any]]:
        """The whole clip, a step at a time."""
        for block in self.blocks(clip, name):
            yield from block

    def _rewards(self, clip: Clip, name: str) -> NDArray[Any]:
        """A kept step also gets the rewards of those skipped before it, and the last those after it."""
        steps = clip.steps
        rewards = self.source.read(clip.episode, clip.span, name, range(steps.start, steps.stop))
        return np.add.reduceat(rewards, [0, *(step - steps.start + 1 for step in steps[:-1])])
