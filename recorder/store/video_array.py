"""A camera that is stored as one video an episode."""

import math
import threading
from collections import OrderedDict
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import DatasetError
from .lazy import LazyArray
from .local import ArrayCache, PerProcess
from .source import Source
from .video import VideoReader
from .zarr_array import CACHE_BYTES, check_fits_memory

MAX_OPEN_VIDEOS = 8


class _Open:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.readers: OrderedDict[int, VideoReader] = OrderedDict()
        self.frames = ArrayCache(CACHE_BYTES)  # overlapping windows would otherwise seek back


class VideoArray(LazyArray):
    """Frame n is step n, unless the video runs faster than `rate_hz`, as Diffusion Policy's rig records."""

    def __init__(
        self, source: Source, name: str, files: Sequence[str], ends: NDArray[Any], rate_hz: float | None
    ) -> None:
        self._source, self._files, self._bounds = source, files, np.append(0, ends)
        self._open: PerProcess[_Open] = PerProcess()
        self.frames_per_step = 1.0
        self.fps: float | None = None
        frame_shape, codec = (0, 0, 3), "video"
        for episode in range(len(files)):  # any one that opens describes them all
            try:
                reader = self._reader(episode)
            except DatasetError:
                continue
            frame_shape, codec, self.fps = reader.frame_shape, reader.codec, reader.fps
            ratio = self.fps / rate_hz if self.fps and rate_hz else 1.0
            if ratio > 1.05 and len(reader) != self._steps_in(episode):
                self.frames_per_step = round(ratio) if abs(ratio / round(ratio) - 1) < 0.01 else ratio
            break
        attrs = {"fps": self.fps, "frames_per_step": self.frames_per_step}
        shape = (int(ends[-1]), *frame_shape)
        super().__init__(name, shape, np.dtype(np.uint8), (1, *frame_shape), codec, attrs)

    def _steps_in(self, episode: int) -> int:
        return int(self._bounds[episode + 1] - self._bounds[episode])

    def _frame_of(self, step: int) -> int:
        return math.ceil(step * self.frames_per_step - 1e-3)

    def _reader(self, episode: int) -> VideoReader:
        readers, file = self._open.get(_Open).readers, self._files[episode]
        if episode not in readers:
            readers[episode] = VideoReader(self._source.open(file), file)
            if len(readers) > MAX_OPEN_VIDEOS:
                readers.popitem(last=False)[1].close()
        readers.move_to_end(episode)
        return readers[episode]

    def spare_frames(self, episode: int) -> int:
        """How many follow the episode's last step. Raises if its video is missing, short or resized."""
        with self._open.get(_Open).lock:
            reader, steps = self._reader(episode), self._steps_in(episode)
        needed = self._frame_of(steps - 1) + 1
        if len(reader) < needed:
            raise DatasetError(
                f"{self._files[episode]} has {len(reader)} frames, and the episode's {steps} steps need "
                f"{needed}. A short video is not padded: leave this episode or camera out."
            )
        if reader.frame_shape != self.shape[1:]:
            raise DatasetError(f"{self._files[episode]} is {reader.frame_shape}, not {self.shape[1:]}.")
        return max(len(reader) - self._frame_of(steps), 0)

    def _frame(self, step: int) -> NDArray[Any]:
        episode = int(np.searchsorted(self._bounds, step, side="right")) - 1
        self.spare_frames(episode)
        return self._reader(episode).read(self._frame_of(step - int(self._bounds[episode])))

    def _take(self, steps: NDArray[Any]) -> NDArray[Any]:
        check_fits_memory(self.name, len(steps) * math.prod(self.shape[1:]))
        out, state = np.empty((len(steps), *self.shape[1:]), self.dtype), self._open.get(_Open)
        with state.lock:
            for place in np.argsort(steps, kind="stable"):
                step = int(steps[place])
                out[place] = state.frames.get(step, partial(self._frame, step))
        return out
