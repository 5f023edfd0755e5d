"""A torch Dataset that gives Diffusion Policy's samples. Needs the `torch` extra."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

try:
    import torch
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "torch is not installed. In the checkout, run: pip install '.[torch]'"
    ) from error

from recorder.export.options import ExportOptions
from recorder.pose.forms import COLUMNS, convert_rotations
from recorder.pose.relative import to_relative
from recorder.schema.arrays import ACTION
from recorder.schema.errors import OptionError
from recorder.schema.guess import keeps_x_and_y
from recorder.train.arguments import height_and_width
from recorder.train.batches import samples_of
from recorder.train.cameras import CameraFrames
from recorder.train.masks import downsample_mask, get_val_mask
from recorder.train.mixing import mixed_windows
from recorder.train.normalizer import LinearNormalizer
from recorder.train.sampler import SequenceSampler
from recorder.train.shapes import check_shape_meta, make_shape_meta, rotation_starts
from recorder.train.steps import Steps

__all__ = ["SequenceDataset"]

ImageTransform = Callable[[torch.Tensor], torch.Tensor]
_EXTRAS = ("task", "action_is_pad", "dataset_index", "episode_index", "step_index")
_MOST_FITTED_WINDOWS = 50_000


class SequenceDataset(torch.utils.data.Dataset):
    """Samples of `{"obs": {key: (n_obs_steps, ...)}, "action": (horizon, A)}`, from one dataset or several.

    With `low_dim`, `obs` is instead one (horizon, D) tensor. `options` are those of `recorder export`.
    docs/training.md describes each argument.
    """

    def __init__(
        self,
        paths: Any,
        shape_meta: Mapping[str, Any] | None = None,
        *,
        horizon: int = 16,
        n_obs_steps: int = 2,
        pad_before: int | None = None,
        pad_after: int = 0,
        low_dim: bool = False,
        image_size: tuple[int, int] | None = None,
        image_dtype: str = "float32",
        crop_size: tuple[int, int] | None = None,
        image_transform: ImageTransform | None = None,
        rotation: str = "rotvec",
        relative_actions: bool = False,
        extras: Iterable[str] = (),
        weights: Sequence[float] | None = None,
        val_ratio: float = 0.0,
        max_train_episodes: int | None = None,
        seed: int = 42,
        **options: Any,
    ) -> None:
        paths = list(paths) if isinstance(paths, list | tuple) else [paths]
        self._extras = (extras,) if isinstance(extras, str) else tuple(extras)
        if not paths:
            raise ValueError("The list of datasets is empty.")
        if not 1 <= n_obs_steps <= horizon:
            raise ValueError(f"n_obs_steps must be from 1 to the horizon ({horizon}), not {n_obs_steps}.")
        if image_dtype not in ("float32", "uint8"):
            raise ValueError(f'image_dtype is "float32" or "uint8", not {image_dtype!r}.')
        if unknown := [name for name in self._extras if name not in _EXTRAS]:
            raise ValueError(f"There is no extra {unknown[0]!r}. They are: {', '.join(_EXTRAS)}.")
        if weights is not None and (len(weights) != len(paths) or not all(0 < w < np.inf for w in weights)):
            raise ValueError(f"weights needs a positive number for each of the {len(paths)} datasets.")
        if shape_meta and (image_size or options.get("keys")):
            raise ValueError("shape_meta says the keys and their sizes, so leave out keys and image_size.")
        image_size = image_size and height_and_width("image_size", image_size)
        asked = shape_meta.get("obs", {}) if shape_meta else None
        # Sources may differ in the size of their pictures, once there is a size to bring them all to.
        common = image_size or (
            next(iter(_image_sizes(asked).values()), None) if asked and paths[1:] else None
        )
        self._steps = steps = Steps(
            paths, _export_options(options, common), asked, images=not low_dim, with_state=relative_actions
        )
        self.notes: list[str] = steps.notes
        self.shape_meta = shape_meta = shape_meta or make_shape_meta(steps, steps.obs_keys, rotation=rotation)
        check_shape_meta(shape_meta, steps, rotation=rotation)
        sizes = _image_sizes(shape_meta["obs"])
        if low_dim and (sizes or not shape_meta["obs"]):
            raise ValueError("With low_dim, shape_meta's obs must have low_dim entries, and only those.")
        if crop_size and any(np.less(size, crop_size).any() for size in sizes.values()):
            raise ValueError(f"crop_size {crop_size} is larger than an image in shape_meta.")
        self._cameras = {
            key: CameraFrames(*steps.frames_of(key), size, crop_size, image_dtype)
            for key, size in sizes.items()
        }
        self._shapes = {
            key: tuple(entry["shape"])
            for key, entry in {**shape_meta["obs"], ACTION: shape_meta["action"]}.items()
            if key not in sizes
        }
        space = steps.declarations.stored_space.with_rotation(COLUMNS[rotation])
        self._rate_columns = space.rate_columns
        self._offsets = _offsets(steps, rotation) if relative_actions else []
        self._unit_columns: dict[str, list[int]] = {}
        self._rows = {
            key: self._load(key, rotation) for key in {*self._shapes, *(o[0] for o in self._offsets)}
        }
        steps.close()
        self._window = (horizon, n_obs_steps - 1 if pad_before is None else pad_before, pad_after)
        self._n_obs_steps, self._low_dim, self._seed = n_obs_steps, low_dim, seed
        self._white, self._transform = 255 if image_dtype == "uint8" else 1, image_transform
        self._validation = get_val_mask(steps.n_episodes, val_ratio, seed)
        self._select(downsample_mask(~self._validation, max_train_episodes, seed), weights)
        self._random_crops = bool(crop_size)
        self._epoch = torch.zeros((), dtype=torch.int64).share_memory_()  # so that running workers see it

    def _load(self, key: str, rotation: str) -> NDArray[Any]:
        episodes = self._steps.episodes_of(key)
        if starts := rotation_starts(self._steps, key, rotation):
            episodes = [convert_rotations(episode, starts, rotation) for episode in episodes]
            width = len(COLUMNS[rotation])
            firsts = [start + nth * (width - 3) for nth, start in enumerate(starts)]
            self._unit_columns[key] = [first + offset for first in firsts for offset in range(width)]
        return np.concatenate(episodes, dtype=np.float32, casting="unsafe")

    def _select(self, mask: NDArray[np.bool_], weights: Sequence[float] | None) -> None:
        self.episode_mask = mask
        self.sampler = SequenceSampler(self._steps, *self._window, keys=(), episode_mask=mask)
        self._episodes = np.searchsorted(self._steps.episode_ends, self.sampler.indices[:, 0], "right")
        self._windows = mixed_windows(self._steps.datasets[self._episodes], weights)

    def get_validation_dataset(self, image_transform: ImageTransform | None = None) -> "SequenceDataset":
        """The episodes set aside by `val_ratio`, with centre crops, no weights, and only this transform."""
        validation = copy.copy(self)
        validation._select(self._validation, None)
        validation._random_crops, validation._transform = False, image_transform
        return validation

    def set_epoch(self, epoch: int) -> None:
        """Crops depend only on the seed, the epoch and the index."""
        self._epoch.fill_(epoch)

    def get_normalizer(self, **options: Any) -> LinearNormalizer:
        """Fitted on this dataset's episodes. Converted rotations stay as they are; images go to -1..1."""
        chosen = np.repeat(self.episode_mask, self._steps.episode_lengths)
        data = {key: self._shaped(key, self._rows[key][chosen], 1) for key in self._shapes}
        if self._offsets:
            windows = np.arange(0, len(self.sampler), -(-len(self.sampler) // _MOST_FITTED_WINDOWS) or 1)
            data[ACTION] = np.concatenate(self._actions(windows, self.sampler.steps(windows)))
        normalizer = _TorchNormalizer().fit({k: v.reshape(len(v), -1) for k, v in data.items()}, **options)
        params = normalizer.params
        for key in params.keys() & self._unit_columns.keys():
            columns = [at for at in self._unit_columns[key] if at < len(params[key]["scale"])]
            params[key]["scale"][columns], params[key]["offset"][columns] = 1, 0
        if self._low_dim:
            parts = [params.pop(key) for key in self.shape_meta["obs"]]
            params["obs"] = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return normalizer.fit(dict.fromkeys(self._cameras, np.array([0, self._white], np.float32)))

    def __len__(self) -> int:
        return len(self._windows)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return dict(samples_of(self._batch([index]))[0])

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        """A DataLoader asks for a whole batch with this."""
        if type(self).__getitem__ is not SequenceDataset.__getitem__:  # a subclass makes its own samples
            return [self[index] for index in indices]
        return samples_of(self._batch(indices))

    def _batch(self, indices: Sequence[int]) -> dict[str, Any]:
        windows = self._windows[np.asarray(indices, np.int64)]
        steps, episodes = self.sampler.steps(windows), self._episodes[windows]
        batch: dict[str, Any] = {}
        if self._low_dim:
            parts = [self._numbers(key, steps).flatten(2) for key in self.shape_meta["obs"]]
            batch["obs"] = torch.cat(parts, dim=2)
        elif self.shape_meta["obs"]:
            batch["obs"] = self._observations(indices, steps[:, : self._n_obs_steps], episodes)
        else:
            batch["obs"] = [{} for _ in indices]
        batch[ACTION] = torch.from_numpy(self._actions(windows, steps))
        for name in self._extras:
            batch[name] = self._extra(name, windows, steps, episodes)
        return batch

    def _shaped(self, key: str, rows: NDArray[Any], axes: int) -> NDArray[Any]:
        shape = self._shapes[key]
        rows = rows[..., :2] if keeps_x_and_y(key, shape) else rows
        return np.ascontiguousarray(rows).reshape(*rows.shape[:axes], *shape)

    def _numbers(self, key: str, steps: NDArray[Any]) -> torch.Tensor:
        return torch.from_numpy(self._shaped(key, self._rows[key][steps], 2))

    def _observations(self, indices: Sequence[int], steps: NDArray[Any], episodes: NDArray[Any]) -> Any:
        seeds = ([self._seed, int(self._epoch), int(index) % len(self)] for index in indices)
        rngs = list(map(np.random.default_rng, seeds)) if self._random_crops else [None] * len(steps)
        observations: dict[str, Any] = {}
        for key in self.shape_meta["obs"]:
            if key not in self._cameras:
                observations[key] = self._numbers(key, steps)
                continue
            images = self._cameras[key].batch(self._steps.sources[episodes], steps, rngs)
            observations[key] = list(map(self._transform, images)) if self._transform else images
        return observations

    def _actions(self, windows: NDArray[Any], steps: NDArray[Any]) -> NDArray[Any]:
        actions, now = self._rows[ACTION][steps], steps[:, self._n_obs_steps - 1]
        for key, span, is_pose in self._offsets:
            actions[..., span] = to_relative(actions[..., span], self._rows[key][now], is_pose=is_pose)
        if self._rate_columns:
            actions[..., self._rate_columns] *= ~self.sampler.is_padding(windows)[..., None]
        return self._shaped(ACTION, actions, 2)

    def _extra(self, name: str, windows: NDArray[Any], steps: NDArray[Any], episodes: NDArray[Any]) -> Any:
        if name == "task":
            return [self._steps.tasks[episode] for episode in episodes]
        if name == "action_is_pad":
            return torch.from_numpy(self.sampler.is_padding(windows) | self._steps.is_history[steps])
        if name == "step_index":
            return torch.from_numpy(self._steps.stored[steps])
        return torch.from_numpy(
            (self._steps.datasets if name == "dataset_index" else self._steps.indexes)[episodes]
        )


class _TorchNormalizer(LinearNormalizer):
    def state_dict(self) -> dict[str, Any]:
        """Diffusion Policy's `set_normalizer` loads this into a module, which takes only tensors."""
        return {name: torch.from_numpy(values) for name, values in super().state_dict().items()}


def _image_sizes(entries: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: tuple(entry.get("shape", ())[1:]) for key, entry in entries.items() if entry.get("type") == "rgb"
    }


def _export_options(options: dict[str, Any], image_size: tuple[int, int] | None) -> ExportOptions:
    for name in ("episodes", "keys"):
        if (names := options.get(name)) is not None:
            options[name] = (names,) if isinstance(names, str) else tuple(names)
    try:
        return ExportOptions(image_size=image_size and image_size[::-1], **options)
    except OptionError as error:
        raise ValueError(str(error)) from None


def _offsets(steps: Steps, rotation: str) -> list[tuple[str, slice, bool]]:
    """For each part that travels: the key that measures it, its columns, and whether it is a pose."""
    declared, offsets = steps.declarations, []
    for part, span in declared.stored_space.with_rotation(COLUMNS[rotation]):
        if part.is_place:
            if not (key := declared.state_of(part)):
                raise ValueError(
                    f"relative_actions needs the measured {part.role} of {part.device}. Leave it out."
                )
            offsets.append((key, span, part.role == "pose"))
    if not offsets:
        raise ValueError(
            "relative_actions needs actions that are known to be targets for a pose or for joints."
        )
    return offsets
