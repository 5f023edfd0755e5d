"""Per-channel scaling, with Diffusion Policy's formulas and saved names."""

import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.schema.episodes.idle import MOST_NORMALISED, RESTING_RANGE

_PREFIX = "params_dict."
_BARE = "_default"
_FIELDS = ("scale", "offset", "input_stats.min", "input_stats.max", "input_stats.mean", "input_stats.std")


class LinearNormalizer:
    """`y = x * scale + offset`, for one array or a dict of them. Takes numpy arrays and torch tensors."""

    def __init__(self) -> None:
        self.params: dict[str, dict[str, NDArray[Any]]] = {}

    def fit(
        self,
        data: Any,
        *,
        mode: str = "limits",
        last_n_dims: int = 1,
        output_min: float = -1.0,
        output_max: float = 1.0,
        range_eps: float = RESTING_RANGE,
        fit_offset: bool = True,
    ) -> "LinearNormalizer":
        """The last `last_n_dims` axes are channels. One that varies less than `range_eps` keeps scale 1."""
        if mode not in ("limits", "gaussian"):
            raise ValueError(f"mode is 'limits' or 'gaussian', not {mode!r}.")
        if not output_min < output_max or (
            mode == "limits" and not fit_offset and output_min * output_max >= 0
        ):
            raise ValueError("output_min must be below output_max, and below 0 if there is no offset.")
        for key, array in data.items() if isinstance(data, Mapping) else [(_BARE, data)]:
            rows = _channels(key, array, last_n_dims)
            low, high, mean = rows.min(axis=0), rows.max(axis=0), rows.mean(axis=0, dtype=np.float64)
            std = rows.std(axis=0, ddof=1, dtype=np.float64) if len(rows) > 1 else np.zeros_like(mean)
            if mode == "gaussian":
                # One that seldom moves has a deviation far smaller than its moves.
                farthest = np.abs(np.stack([low, high]) - (mean if fit_offset else 0)).max(axis=0)
                scale = 1 / np.where(std < range_eps, 1, np.maximum(std, farthest / MOST_NORMALISED))
                offset = -mean * scale
            elif fit_offset:
                span, constant = output_max - output_min, high - low < range_eps
                scale = span / np.where(constant, span, high - low)
                offset = np.where(constant, (output_min + output_max) / 2, output_min) - scale * low
            else:
                reach, largest = min(-output_min, output_max), np.maximum(np.abs(low), np.abs(high))
                scale = offset = reach / np.where(largest < range_eps, reach, largest)
            values = (scale, offset if fit_offset else np.zeros_like(scale), low, high, mean, std)
            self.params[key] = {name: v.astype(rows.dtype) for name, v in zip(_FIELDS, values, strict=True)}
        return self

    def normalize(self, data: Any) -> Any:
        """The result is float32."""
        return self._apply(data, _BARE, forward=True)

    __call__ = normalize

    def __getitem__(self, key: str) -> "LinearNormalizer":
        """The normalizer of one key, which takes bare arrays."""
        if key not in self.params:
            raise KeyError(f"The normalizer was not fitted on {key!r}, but on: {', '.join(self.params)}.")
        single = type(self)()
        single.params[_BARE] = self.params[key]
        return single

    def __setitem__(self, key: str, single: "LinearNormalizer") -> None:
        self.params[key] = single[_BARE].params[_BARE]

    def get_input_stats(self) -> dict[str, Any]:
        """The min, max, mean and std of what was fitted, by key unless that was a bare array."""
        stats = {
            key: {name: fields[f"input_stats.{name}"] for name in ("min", "max", "mean", "std")}
            for key, fields in self.params.items()
        }
        return stats.get(_BARE, stats)

    def get_output_stats(self) -> dict[str, Any]:
        """The same once it is normalized."""
        if _BARE not in self.params:
            return {key: self[key].get_output_stats() for key in self.params}
        stats = self.get_input_stats()
        scaled = {name: self.normalize(stats[name]) for name in ("min", "max", "mean")}
        return scaled | {"std": stats["std"] * np.abs(self.params[_BARE]["scale"])}

    def unnormalize(self, data: Any) -> Any:
        return self._apply(data, _BARE, forward=False)

    def _apply(self, data: Any, key: str, *, forward: bool) -> Any:
        if isinstance(data, Mapping):
            return {name: self._apply(value, name, forward=forward) for name, value in data.items()}
        if key not in self.params:
            what = "a bare array" if key == _BARE else repr(key)
            raise KeyError(
                f"The normalizer was not fitted on {what}. Pass a dict of: {', '.join(self.params)}."
            )
        scale, offset = self.params[key]["scale"], self.params[key]["offset"]
        is_tensor = hasattr(data, "new_tensor")
        if is_tensor:
            data = data if data.is_floating_point() else data.float()
            scale, offset = data.new_tensor(scale), data.new_tensor(offset)
        else:
            data = np.asarray(data)
        if len(scale) not in [math.prod(data.shape[axis:]) for axis in range(data.ndim + 1)]:
            raise ValueError(
                f"{key} was fitted with {len(scale)} channels, but has shape {tuple(data.shape)}."
            )
        rows = data.reshape(-1, len(scale))
        result = (rows * scale + offset if forward else (rows - offset) / scale).reshape(data.shape)
        return result.float() if is_tensor else result.astype(np.float32)

    def state_dict(self) -> dict[str, Any]:
        return {
            f"{_PREFIX}{key}.{name}": v for key, fields in self.params.items() for name, v in fields.items()
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        keys = [
            n[len(_PREFIX) : -len(".scale")] for n in state if n.startswith(_PREFIX) and n.endswith(".scale")
        ]
        if not keys or any(f"{_PREFIX}{key}.{name}" not in state for key in keys for name in _FIELDS):
            raise ValueError(
                f"Not a saved normalizer: expected {_PREFIX}<key>.scale, .offset and .input_stats."
            )
        self.params = {
            key: {name: np.asarray(state[f"{_PREFIX}{key}.{name}"]) for name in _FIELDS} for key in keys
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """An .npz file, under exactly the name given."""
        arrays: dict[str, Any] = {name: np.asarray(values) for name, values in self.state_dict().items()}
        with open(path, "wb") as file:
            np.savez(file, **arrays)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "LinearNormalizer":
        normalizer = cls()
        with np.load(path, allow_pickle=False) as state:
            normalizer.load_state_dict(state)
        return normalizer


def _channels(key: str, array: Any, last_n_dims: int) -> NDArray[Any]:
    """As (samples, channels). The first axis is always time, so a (T,) array is one channel."""
    values = np.asarray(array)
    values = values if values.dtype == np.float32 else values.astype(np.float64)
    if not values.size or not np.isfinite(values).all():
        raise ValueError(f"{key} is empty, or holds NaN or infinity. `recorder verify` says where.")
    return values.reshape(-1, math.prod(values.shape[max(values.ndim - last_n_dims, 1) :]))
