"""A torch Dataset that gives Diffusion Policy's samples. Needs the `torch` extra."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

try:
    import torch
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "torch is not installed. In the checkout, run: pip install '.[torch]'"
    ) from error

from recorder.media.images import image_scale
from recorder.media.resizing import crop
from recorder.pose.forms import COLUMNS, convert_rotations
from recorder.schema.guess import declarations_of, keeps_x_and_y
from recorder.train.masks import downsample_mask, get_val_mask, mask_to_train_on
from recorder.train.normalizer import LinearNormalizer
from recorder.train.sampler import SequenceSampler
from recorder.train.shapes import (
    action_key,
    check_shape_meta,
    make_shape_meta,
    rotation_starts,
)
from recorder.train.source import as_buffer, chosen_rows, take_resized

__all__ = ["SequenceDataset"]


class SequenceDataset(torch.utils.data.Dataset):
    """Samples of `{"obs": {key: (n_obs_steps, ...)}, "action": (horizon, A)}`, in float32.

    With `low_dim`, `obs` is instead one (horizon, D) tensor. docs/training.md describes each argument.
    """

    def __init__(
        self,
        replay_buffer: Any,
        shape_meta: Mapping[str, Any] | None = None,
        *,
        horizon: int = 16,
        n_obs_steps: int = 2,
        pad_before: int | None = None,
        pad_after: int = 0,
        low_dim: bool = False,
        crop_size: tuple[int, int] | None = None,
        rotation: str = "rotvec",
        val_ratio: float = 0.0,
        max_train_episodes: int | None = None,
        seed: int = 42,
        driven_by: str = "teleop",
    ) -> None:
        if not 1 <= n_obs_steps <= horizon:
            raise ValueError(f"n_obs_steps must be from 1 to the horizon ({horizon}), not {n_obs_steps}.")
        self.replay_buffer = buffer = as_buffer(replay_buffer)
        keys = declarations_of(buffer).observation_keys(images=not low_dim)
        self.shape_meta = shape_meta = shape_meta or make_shape_meta(buffer, keys, rotation=rotation)
        check_shape_meta(shape_meta, buffer, rotation=rotation)
        entries = {**shape_meta["obs"], "action": shape_meta["action"]}
        self._stored_keys = {key: key for key in entries} | {"action": action_key(buffer)}
        self._sizes = {k: tuple(e["shape"][1:]) for k, e in entries.items() if e.get("type") == "rgb"}
        if low_dim and (self._sizes or len(entries) == 1):
            raise ValueError("With low_dim, shape_meta's obs must have low_dim entries, and only those.")
        if crop_size and any(np.less(size, crop_size).any() for size in self._sizes.values()):
            raise ValueError(f"crop_size {crop_size} is larger than an image in shape_meta.")
        self._usable = mask_to_train_on(buffer, self._stored_keys.values(), driven_by)
        if not self._usable.any():
            raise ValueError("No episode is fit to train on. `recorder view` gives each one's reason.")
        self._scales = {key: image_scale(buffer[key]) for key in self._sizes}
        self._unit_columns: dict[str, list[int]] = {}
        self._rows = {
            k: self._load(k, e["shape"], rotation) for k, e in entries.items() if k not in self._sizes
        }
        columns = declarations_of(buffer).stored_space.with_rotation(COLUMNS[rotation]).rate_columns
        self._rate_columns = [at for at in columns if at < self._rows["action"].shape[1]]
        self._window = (horizon, n_obs_steps - 1 if pad_before is None else pad_before, pad_after)
        self._n_obs_steps, self._low_dim, self._crop_size, self._seed = n_obs_steps, low_dim, crop_size, seed
        self._validation = np.zeros_like(self._usable)
        self._validation[self._usable] = get_val_mask(int(self._usable.sum()), val_ratio, seed)
        self._select(
            downsample_mask(self._usable & ~self._validation, max_train_episodes, seed), random_crops=True
        )
        self._epoch = torch.zeros((), dtype=torch.int64).share_memory_()  # so that running workers see it

    def _load(self, key: str, shape: list[int], rotation: str) -> NDArray[Any]:
        buffer, stored = self.replay_buffer, self._stored_keys[key]
        rows = chosen_rows(buffer[stored], buffer.episode_ends, self._usable)
        if keeps_x_and_y(key, shape):
            rows = rows[:, :2]
        elif starts := rotation_starts(buffer, stored, rotation):
            episodes = np.split(rows, buffer.episode_ends[:-1])
            rows = np.concatenate([convert_rotations(episode, starts, rotation) for episode in episodes])
            width = len(COLUMNS[rotation])
            firsts = [start + nth * (width - 3) for nth, start in enumerate(starts)]
            self._unit_columns[key] = [first + offset for first in firsts for offset in range(width)]
        return rows.reshape(len(rows), *shape).astype(np.float32)

    def _select(self, mask: NDArray[np.bool_], *, random_crops: bool) -> None:
        self.episode_mask, self._random_crops = mask, random_crops
        self.sampler = SequenceSampler(self.replay_buffer, *self._window, keys=(), episode_mask=mask)

    def get_validation_dataset(self) -> "SequenceDataset":
        """The episodes set aside by `val_ratio`, with centre crops."""
        validation = copy.copy(self)
        validation._select(self._validation, random_crops=False)
        return validation

    def set_epoch(self, epoch: int) -> None:
        """Crops depend only on the seed, the epoch and the index."""
        self._epoch.fill_(epoch)

    def get_normalizer(self, **options: Any) -> LinearNormalizer:
        """Fitted on this dataset's episodes. Converted rotations stay as they are; images go to -1..1."""
        steps = np.repeat(self.episode_mask, self.replay_buffer.episode_lengths)
        data = {key: rows[steps].reshape(steps.sum(), -1) for key, rows in self._rows.items()}
        normalizer = LinearNormalizer().fit(data, **options)
        params = normalizer.params
        for key, columns in self._unit_columns.items():
            params[key]["scale"][columns], params[key]["offset"][columns] = 1, 0
        if self._low_dim:
            parts = [params.pop(key) for key in self.shape_meta["obs"]]
            params["obs"] = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return normalizer.fit(dict.fromkeys(self._sizes, np.array([0, 1], np.float32)))

    def __len__(self) -> int:
        return len(self.sampler)

    def __getitem__(self, index: int) -> dict[str, Any]:
        steps = self.sampler.steps(index)
        action = torch.from_numpy(self._rows["action"][steps])
        if self._rate_columns:
            action[:, self._rate_columns] *= torch.from_numpy(~self.sampler.is_padding(index))[:, None]
        if self._low_dim:
            parts = [self._rows[key][steps].reshape(len(steps), -1) for key in self.shape_meta["obs"]]
            return {"obs": torch.from_numpy(np.concatenate(parts, axis=1)), "action": action}
        seeded = self._crop_size and self._random_crops
        rng = (
            np.random.default_rng([self._seed, int(self._epoch), int(index) % len(self)]) if seeded else None
        )
        steps, observation = steps[: self._n_obs_steps], {}
        for key in self.shape_meta["obs"]:
            rows = self._frames(key, steps, rng) if key in self._sizes else self._rows[key][steps]
            observation[key] = torch.from_numpy(rows)
        return {"obs": observation, "action": action}

    def _frames(self, key: str, steps: NDArray[Any], rng: np.random.Generator | None) -> NDArray[Any]:
        array, size = self.replay_buffer[key], self._sizes[key]
        frames = take_resized(array, steps, size, self._scales[key])
        if self._crop_size:
            frames = crop(frames, self._crop_size, rng)
        return np.multiply(frames.transpose(0, 3, 1, 2), np.float32(1 / 255), dtype=np.float32, order="C")
