"""Fixed-length windows of steps, as Diffusion Policy trains on."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from recorder.media.images import image_scale
from recorder.schema.arrays import PICTURES, Declarations
from recorder.schema.guess import declarations_of
from recorder.train.arguments import height_and_width
from recorder.train.masks import mask_to_train_on
from recorder.train.source import as_buffer, in_memory_if_small, known_keys, take, take_resized

_MAX_LENGTH = 100_000


class SequenceSampler:
    """Windows never cross episodes. Padding repeats the first or last step, with no velocity in its action.

    With no `episode_mask`, it takes the episodes that `usable_mask` does for `driven_by`. `image_size` is the
    (height, width) at which to give every picture.
    """

    def __init__(
        self,
        replay_buffer: Any,
        sequence_length: int,
        pad_before: int = 0,
        pad_after: int = 0,
        keys: Iterable[str] | None = None,
        key_first_k: Mapping[str, int] | None = None,
        episode_mask: ArrayLike | None = None,
        *,
        key_length: Mapping[str, int] | None = None,
        image_size: tuple[int, int] | None = None,
        driven_by: str = "teleop",
    ) -> None:
        if not 1 <= sequence_length <= _MAX_LENGTH:
            raise ValueError(f"sequence_length must be from 1 to {_MAX_LENGTH}, not {sequence_length}.")
        self.replay_buffer = buffer = as_buffer(replay_buffer)
        self.sequence_length = sequence_length
        self.keys = known_keys(buffer, buffer if keys is None else keys)
        self._first_k = dict(key_first_k or {})
        self._lengths = dict(key_length or {})
        known_keys(buffer, [*self._first_k, *self._lengths])
        if not all(1 <= length <= sequence_length for length in self._lengths.values()):
            raise ValueError(f"Each key_length must be from 1 to sequence_length ({sequence_length}).")
        if episode_mask is None:
            episode_mask = mask_to_train_on(buffer, self.keys, driven_by)
        mask = np.asarray(episode_mask, bool)
        if mask.shape != (buffer.n_episodes,):
            raise ValueError(f"episode_mask has shape {mask.shape}, for {buffer.n_episodes} episodes.")
        pad_before, pad_after = (min(max(pad, 0), sequence_length - 1) for pad in (pad_before, pad_after))
        ends, lengths = (np.asarray(a, np.int64)[mask] for a in (buffer.episode_ends, buffer.episode_lengths))
        counts = np.maximum(lengths - sequence_length + pad_before + pad_after + 1, 0)
        if len(counts) and not counts.any():
            raise ValueError(
                f"No episode fills a window of {sequence_length} steps: the longest has {lengths.max()}. "
                "Shorten the window or pad it."
            )
        episode_start, episode_end = np.repeat(ends - lengths, counts), np.repeat(ends, counts)
        nth = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        start = episode_start + nth - pad_before
        first, stop = np.maximum(start, episode_start), np.minimum(start + sequence_length, episode_end)
        # A row is the stored steps [first, stop), then where in the window they land.
        self.indices: NDArray[np.int64] = np.stack([first, stop, first - start, stop - start], axis=1)
        declared = declarations_of(buffer) if self.keys else Declarations()
        self._action, self._rate_columns = declared.key_of("action"), declared.stored_space.rate_columns
        resized = {} if image_size is None else _resized(buffer, self.keys, image_size)
        self._arrays = {
            key: resized.get(key) or in_memory_if_small(buffer[key], np.asarray(buffer.episode_ends), mask)
            for key in self.keys
        }

    def __len__(self) -> int:
        return len(self.indices)

    def steps(self, windows: ArrayLike) -> NDArray[np.int64]:
        """The stored step at each position of each window."""
        rows = self.indices[np.asarray(windows, np.int64)]
        first, stop, lands = rows[..., 0, None], rows[..., 1, None], rows[..., 2, None]
        return np.clip(first - lands + np.arange(self.sequence_length), first, stop - 1)

    def is_padding(self, windows: ArrayLike) -> NDArray[np.bool_]:
        """For each position of each window."""
        rows, positions = self.indices[np.asarray(windows, np.int64)], np.arange(self.sequence_length)
        return (positions < rows[..., 2, None]) | (positions >= rows[..., 3, None])

    def sample_batch(self, windows: ArrayLike) -> dict[str, NDArray[Any]]:
        """By key, an array of shape (windows, sequence_length or its key_length, ...)."""
        all_steps, batch = self.steps(windows), {}
        for key, array in self._arrays.items():
            steps = all_steps[..., : self._lengths.get(key)]
            if key not in self._first_k:
                batch[key] = take(array, steps)
                continue
            wanted = steps - steps[..., :1] < self._first_k[key]
            batch[key] = np.zeros(steps.shape + array.shape[1:], array.dtype)
            if array.dtype.kind == "f":
                batch[key][~wanted] = np.nan
            batch[key][wanted] = take(array, steps[wanted])
        if self._rate_columns and self._action in batch:
            actions = batch[self._action]
            actions[..., self._rate_columns] *= ~self.is_padding(windows)[..., : actions.shape[-2], None]
        return batch

    def sample_sequence(self, index: int) -> dict[str, NDArray[Any]]:
        return self.sample_batch(index)

    __getitem__ = sample_sequence

    def batches(self, batch_size: int, seed: int = 0) -> Iterator[dict[str, NDArray[Any]]]:
        """Every window once, in a seeded order. The last batch may be short."""
        if batch_size < 1:
            raise ValueError(f"batch_size must be 1 or more, not {batch_size}.")
        order = np.random.default_rng(seed).permutation(len(self))
        return (self.sample_batch(order[at : at + batch_size]) for at in range(0, len(self), batch_size))


class _Resized:
    """A camera's array at another size. It takes only arrays of steps."""

    def __init__(self, array: Any, size: tuple[int, int], *, is_colour: bool) -> None:
        self._array, self._size, self._white = array, size, image_scale(array) if is_colour else None
        self.shape = (array.shape[0], *size, *((3,) if is_colour else array.shape[3:]))
        self.dtype = np.dtype(np.uint8) if is_colour else array.dtype

    def __getitem__(self, steps: NDArray[Any]) -> NDArray[Any]:
        if not steps.size:
            return np.empty(steps.shape + self.shape[1:], self.dtype)
        frames = take_resized(self._array, steps.ravel(), self._size, self._white)
        return frames.reshape(steps.shape + self.shape[1:])


def _resized(buffer: Any, keys: list[str], image_size: Any) -> dict[str, _Resized]:
    size, declared = height_and_width("image_size", image_size), declarations_of(buffer)
    if not (pictures := [key for key in keys if declared[key].role in PICTURES]):
        raise ValueError("image_size was given, and none of the keys is a picture. Leave it out.")
    return {key: _Resized(buffer[key], size, is_colour=declared[key].role == "image") for key in pictures}
