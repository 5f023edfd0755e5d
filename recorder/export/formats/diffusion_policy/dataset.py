"""A Diffusion Policy image dataset for a robot-recorder export, with actions and poses of any width.

It runs on Python 3.9 and needs numpy, zarr, av and OpenCV. Only `get_normalizer` and `get_all_actions`
need Diffusion Policy and torch. Samples are numpy arrays, which a DataLoader turns into tensors.
"""

from __future__ import annotations

import copy
import math
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import av
import cv2
import numpy as np
import zarr

try:
    from diffusion_policy.dataset.base_dataset import BaseImageDataset  # its workspaces insist on this base
except ModuleNotFoundError as error:
    if error.name != "diffusion_policy":
        raise
    BaseImageDataset = object

JPEG_QUALITY = 95  # frames wait in memory as JPEG; raw ones would outgrow it


class RecordedDataset(BaseImageDataset):
    """Windows of an export's steps, as Diffusion Policy's workspaces take them. Grids are flattened."""

    def __init__(
        self,
        shape_meta: Mapping[str, Any],
        dataset_path: str,
        horizon: int = 1,
        pad_before: int = 0,
        pad_after: int = 0,
        n_obs_steps: int | None = None,
        n_latency_steps: int = 0,
        seed: int = 42,
        val_ratio: float = 0.0,
        max_train_episodes: int | None = None,
        velocity_columns: Sequence[int] = (),
    ) -> None:
        folder = os.path.expanduser(dataset_path)
        root: Any = zarr.open_group(os.path.join(folder, "replay_buffer.zarr"), mode="r")
        self.ends = root["meta/episode_ends"][:]
        self.starts = np.concatenate([[0], self.ends[:-1]])
        self.rows: dict[str, Any] = {}
        self.jpegs: dict[str, list[Any]] = {}  # by camera and episode: the bytes, and each frame's offset
        for key, entry in {**shape_meta["obs"], "action": shape_meta["action"]}.items():
            shape = tuple(entry["shape"])
            if entry.get("type") == "rgb":
                self.jpegs[key] = _load_camera(folder, key, self.ends - self.starts, shape[1], shape[2])
            elif f"data/{key}" not in root or (math.prod(root[f"data/{key}"].shape[1:]),) != shape:
                found = {name: array.shape[1:] for name, array in root["data"].arrays()}
                raise ValueError(f"shape_meta wants {key} as {shape}, and the export has {found}.")
            else:
                self.rows[key] = root[f"data/{key}"][:].reshape(-1, *shape).astype(np.float32)
        self.length = horizon + n_latency_steps
        self.pad_before, self.pad_after = (min(max(n, 0), self.length - 1) for n in (pad_before, pad_after))
        self.n_obs_steps, self.n_latency_steps = n_obs_steps, n_latency_steps
        self.velocity_columns = list(velocity_columns)

        count = len(self.ends)
        held_out = min(max(1, round(count * val_ratio)), count - 1) if val_ratio > 0 else 0
        self.val_episodes = _draw(np.arange(count), held_out, seed)
        train = np.setdiff1d(np.arange(count), self.val_episodes)
        if max_train_episodes is not None and len(train) > max_train_episodes:
            train = _draw(train, max_train_episodes, seed)
        self.windows = self._windows(train)

    def _windows(self, episodes: Any) -> Any:
        """Rows of episode and first step, which is negative where the window starts in the padding."""
        lasts = self.ends - self.starts - self.length + self.pad_after
        pairs = [(e, first) for e in episodes for first in range(-self.pad_before, lasts[e] + 1)]
        return np.array(pairs, np.int64).reshape(-1, 2)

    def __len__(self) -> int:
        return len(self.windows)

    def __getitem__(self, index: int) -> dict[str, Any]:
        episode, first = self.windows[index]
        start = self.starts[episode]
        steps = np.clip(first + np.arange(self.length), 0, self.ends[episode] - start - 1)
        seen = steps[: self.n_obs_steps]
        obs = {key: rows[start + seen] for key, rows in self.rows.items() if key != "action"}
        for key, episodes in self.jpegs.items():
            data, offsets = episodes[episode]
            bgr: Any = [cv2.imdecode(data[offsets[s] : offsets[s + 1]], cv2.IMREAD_COLOR) for s in seen]
            obs[key] = np.ascontiguousarray(np.stack(bgr).transpose(0, 3, 1, 2)[:, ::-1], np.float32) / 255
        actions = self.rows["action"][start + steps]
        actions[np.ix_(steps != first + np.arange(self.length), self.velocity_columns)] = 0
        return {"obs": obs, "action": actions[self.n_latency_steps :]}

    def get_validation_dataset(self) -> RecordedDataset:
        other = copy.copy(self)
        other.windows = self._windows(self.val_episodes)
        return other

    def get_normalizer(self, **options: Any) -> Any:
        from diffusion_policy.common.normalize_util import get_image_range_normalizer
        from diffusion_policy.model.common.normalizer import LinearNormalizer

        normalizer = LinearNormalizer()
        normalizer.fit(self.rows, **options)
        for key in self.jpegs:
            normalizer[key] = get_image_range_normalizer()
        return normalizer

    def get_all_actions(self) -> Any:
        import torch

        return torch.from_numpy(self.rows["action"])


def _draw(episodes: Any, count: int, seed: int) -> Any:
    return np.sort(episodes[np.random.default_rng(seed).choice(len(episodes), count, replace=False)])


def _load_camera(folder: str, key: str, lengths: Any, height: int, width: int) -> list[Any]:
    def load(episode: int) -> Any:
        path = os.path.join(folder, "videos", str(episode), key.rpartition("_")[2] + ".mp4")
        quality = [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY]
        with av.open(os.path.abspath(path)) as container:
            frames = (_fit(f.to_ndarray(format="bgr24"), height, width) for f in container.decode(video=0))
            jpegs = [cv2.imencode(".jpg", frame, quality)[1].ravel() for frame in frames]
        if len(jpegs) != lengths[episode]:
            raise ValueError(f"{path} has {len(jpegs)} frames for {lengths[episode]} steps. Export again.")
        return np.concatenate(jpegs), np.cumsum([0, *map(len, jpegs)])

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(load, range(len(lengths))))


def _fit(frame: Any, height: int, width: int) -> Any:
    """Scale to cover the size and keep the middle, as Diffusion Policy does when it runs a policy."""
    old_height, old_width = frame.shape[:2]
    if (old_height, old_width) == (height, width):
        return frame
    rows = max(height, math.ceil(old_height * width / old_width))
    columns = max(width, math.ceil(old_width * height / old_height))
    how = cv2.INTER_AREA if rows <= old_height else cv2.INTER_LINEAR
    top, left = (rows - height) // 2, (columns - width) // 2
    return cv2.resize(frame, (columns, rows), interpolation=how)[top : top + height, left : left + width]
