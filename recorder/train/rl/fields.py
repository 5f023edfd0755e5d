"""Which stored arrays make a step, and the form each one takes."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.media.images import image_scale
from recorder.schema.arrays import PICTURES
from recorder.schema.guess import declarations_of
from recorder.store import ReplayBuffer
from recorder.train.rl.structure import Spec, leaves
from recorder.train.shapes import action_key
from recorder.train.source import known_keys, take_resized

_BLOCK_BYTES, _BLOCK_STEPS = 16 * 2**20, 1024
_FLOAT32 = np.dtype(np.float32)


class Fields:
    """The keys that a learner observes, and their shapes and dtypes after any resizing."""

    def __init__(
        self,
        buffer: ReplayBuffer,
        obs_keys: Iterable[str] | None,
        extras: Iterable[str] | None,
        image_size: tuple[int, int] | None,
    ) -> None:
        if not buffer.n_steps:
            raise ValueError("The dataset has no steps yet, so its structure is unknown. Record an episode.")
        declared, self.action = declarations_of(buffer), action_key(buffer)
        self.reward = declared.key_of("reward") or ""
        self.obs_keys = known_keys(buffer, declared.observation_keys() if obs_keys is None else obs_keys)
        self.devices = declared.devices_behind([*self.obs_keys, self.action])
        if not self.obs_keys:
            raise ValueError(f"There is nothing to observe. Choose among: {', '.join(buffer)}.")
        arrays: Any = {**buffer.quality, **buffer}
        self.extras = known_keys(arrays, {"control"} & set(arrays) if extras is None else extras)
        used = [*self.obs_keys, self.action, *self.extras]
        for key in used:
            if arrays[key].dtype.kind not in "biuf":
                raise ValueError(f"{key} holds {arrays[key].dtype}, not numbers. Leave it out.")

        colour = [key for key in declared.keys_of("image") if key in self.obs_keys]
        self._images, self._size = declared.keys_of(*PICTURES), image_size
        self._scales = {key: image_scale(buffer[key]) for key in colour if image_size}
        observation = {}
        for key in self.obs_keys:
            shape, dtype = buffer[key].shape[1:], buffer[key].dtype
            if key not in self._images:
                dtype = _FLOAT32
            elif image_size:
                shape, dtype = (
                    ((*image_size, 3), np.dtype(np.uint8))
                    if key in colour
                    else ((*image_size, *shape[2:]), dtype)
                )
            observation[key] = Spec(shape, dtype)
        self.spec: dict[str, Any] = {
            "observation": observation,
            "action": Spec(buffer[self.action].shape[1:], _FLOAT32),
            "reward": Spec((), _FLOAT32),
            "discount": Spec((), _FLOAT32),
            "extras": {key: Spec(arrays[key].shape[1:], arrays[key].dtype) for key in self.extras},
        }
        sizes = (
            [arrays[key].dtype.itemsize * math.prod(arrays[key].shape[1:]) for key in used],
            [leaf.dtype.itemsize * math.prod(leaf.shape) for _, leaf in leaves(self.spec)],
        )
        self.block_steps = max(1, min(_BLOCK_STEPS, _BLOCK_BYTES // max(map(sum, sizes))))

    def observed(self, key: str, array: Any, steps: slice) -> NDArray[Any]:
        """These steps of the key's stored array, as the learner sees them."""
        if key not in self._images:
            return array[steps].astype(np.float32, copy=False)
        if self._size is None:
            return array[steps]
        each = np.arange(steps.start, steps.stop)
        return take_resized(array, each, self._size, self._scales.get(key))
