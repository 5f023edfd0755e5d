"""One camera's pictures for a batch of samples, decoded into the memory that the trainer will get."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from recorder.media.images import image_scale
from recorder.media.resizing import crop
from recorder.store.read.local import PerProcess
from recorder.train.batches import BatchMemory
from recorder.train.source import take_resized

_SAMPLES_AT_ONCE = 8  # whole frames for a whole batch could take gigabytes


class CameraFrames:
    """`arrays` has the camera in each source, and `frames` its frame there for each step."""

    def __init__(
        self,
        arrays: Mapping[int, Any],
        frames: NDArray[np.int64],
        size: tuple[int, int],
        crop_size: tuple[int, int] | None,
        dtype: str,
    ) -> None:
        self._arrays, self._frames, self._size, self._crop_size = arrays, frames, size, crop_size
        self._whites = {source: image_scale(array) for source, array in arrays.items()}
        self._dtype = dtype
        self._memory: PerProcess[BatchMemory] = PerProcess()

    def batch(self, sources: NDArray[Any], steps: NDArray[Any], rngs: list[Any]) -> torch.Tensor:
        """(samples, steps, 3, height, width). In memory, uint8 keeps its channels last, as it is decoded."""
        size, is_float = self._crop_size or self._size, self._dtype == "float32"
        shape = (*steps.shape, *((3, *size) if is_float else (*size, 3)))
        out, tensor = self._memory.get(BatchMemory).empty(shape, self._dtype)
        for source in np.unique(sources).tolist():
            array, samples = self._arrays[source], np.flatnonzero(sources == source)
            if (
                (array.shape[1:], array.dtype) == (out.shape[2:], np.uint8)
                and size == self._size
                and not is_float
            ):
                places = [frame for sample in samples for frame in out[sample]]
                array.read_into(self._frames[steps[samples]].ravel(), places)
                continue
            for some in np.split(samples, range(_SAMPLES_AT_ONCE, len(samples), _SAMPLES_AT_ONCE)):
                frames = take_resized(
                    array, self._frames[steps[some]].ravel(), self._size, self._whites[source]
                )
                for sample, own in zip(some, frames.reshape(len(some), -1, *frames.shape[1:]), strict=True):
                    self._put(crop(own, size, rngs[sample]) if self._crop_size else own, out[sample])
        return tensor if is_float else tensor.permute(0, 1, 4, 2, 3)

    def _put(self, frames: NDArray[Any], out: NDArray[Any]) -> None:
        if self._dtype == "float32":
            np.multiply(frames.transpose(0, 3, 1, 2), np.float32(1 / 255), out=out)
        else:
            out[:] = frames
