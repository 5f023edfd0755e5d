"""A camera that another program stored as one video an episode."""

import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.foreign.step_times import Unplaced, frames_of_steps, is_frame_a_step
from recorder.media.video import VideoReader
from recorder.schema.errors import DatasetError
from recorder.store.read.files import Files
from recorder.store.read.lazy import LazyArray
from recorder.store.read.local import CACHE_BYTES, ArrayCache, PerProcess, check_fits_memory

MAX_OPEN_VIDEOS = 8
StepTimes = Callable[[int, int], NDArray[Any] | None]  # of steps `start` to `stop`, in seconds from the first


class _Open:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.readers: OrderedDict[int, VideoReader] = OrderedDict()
        self.placed: dict[int, NDArray[np.int64]] = {}  # for each open reader, the frame of each step
        self.frames = ArrayCache(CACHE_BYTES)  # overlapping windows would otherwise seek back


class VideoArray(LazyArray):
    """Each episode's frames are placed on its steps by time, unless there is one frame for each step."""

    def __init__(
        self, source: Files, name: str, files: Sequence[str], ends: NDArray[Any], step_times: StepTimes
    ) -> None:
        self._source, self._files, self._bounds = source, files, np.append(0, ends)
        self._step_times = step_times
        self._open: PerProcess[_Open] = PerProcess()
        self.frames_per_step = 1.0
        self.fps: float | None = None
        self.step_s: float | None = None  # the length of a video, shared among its steps
        self.has_frame_a_step = self._same_count = True
        frame_shape, codec = (0, 0, 3), "video"
        # The longest episode says most about rates, and any one that opens describes the pictures.
        for episode in np.argsort(-np.diff(self._bounds), kind="stable").tolist():
            try:
                reader, steps = self._reader(episode), self._steps_in(episode)
            except DatasetError:
                continue
            frame_shape, codec, self.fps = reader.frame_shape, reader.codec, reader.fps
            self.notes = [f"{name}: {note}" for note in reader.notes]
            self.step_s = len(reader) / self.fps / steps if self.fps else None
            self.has_frame_a_step = is_frame_a_step(len(reader), steps, self.fps)
            self._same_count = len(reader) == steps
            break
        attrs = {"fps": self.fps, "frames_per_step": self.frames_per_step}
        shape = (int(ends[-1]), *frame_shape)
        super().__init__(name, shape, np.dtype(np.uint8), (1, *frame_shape), codec, attrs)

    def set_rate(self, rate_hz: float) -> None:
        """Describe how the videos compare with steps at this rate."""
        if not self.fps or self._same_count or math.isclose(ratio := self.fps / rate_hz, 1, rel_tol=0.05):
            return
        whole = max(round(ratio), 1)
        self.frames_per_step = self.attrs["frames_per_step"] = (
            whole if abs(ratio / whole - 1) < 0.01 else ratio
        )
        if ratio < 1:
            slower = f"{self.name} has {self.fps:g} frames a second, so steps at {rate_hz:g} Hz repeat them."
            self.notes = [*self.notes, slower]

    def _steps_in(self, episode: int) -> int:
        return int(self._bounds[episode + 1] - self._bounds[episode])

    def _reader(self, episode: int) -> VideoReader:
        state, file = self._open.get(_Open), self._files[episode]
        if episode not in state.readers:
            state.readers[episode] = VideoReader(self._source.open(file), file)
            if len(state.readers) > MAX_OPEN_VIDEOS:
                oldest, reader = state.readers.popitem(last=False)
                state.placed.pop(oldest, None)
                reader.close()
        state.readers.move_to_end(episode)
        return state.readers[episode]

    def _placed(self, episode: int) -> tuple[VideoReader, NDArray[np.int64]]:
        state, file = self._open.get(_Open), self._files[episode]
        with state.lock:
            reader = self._reader(episode)
            if episode not in state.placed:
                if reader.frame_shape != self.shape[1:]:
                    raise DatasetError(f"{file} is {reader.frame_shape}, not {self.shape[1:]}.")
                start, stop = self._bounds[episode : episode + 2].tolist()
                try:
                    frames = frames_of_steps(reader.times_s, stop - start, self._step_times(start, stop))
                except Unplaced as why:
                    raise DatasetError(f"{file} {why}") from None
                state.placed[episode] = frames
            return reader, state.placed[episode]

    def spare_frames(self, episode: int) -> int:
        """How many follow the episode's last step. Raises if its video is missing, short or resized."""
        reader, frames = self._placed(episode)
        return max(len(reader) - int(frames[-1]) - math.ceil(self.frames_per_step), 0)

    def _episode_of(self, step: int) -> int:
        return int(np.searchsorted(self._bounds, step, side="right")) - 1

    def checks_itself(self, start: int, stop: int, *, deep: bool) -> bool:
        self._placed(self._episode_of(start))
        return not deep

    def _frame(self, step: int) -> NDArray[Any]:
        reader, frames = self._placed(episode := self._episode_of(step))
        return reader.read(int(frames[step - self._bounds[episode]]))

    def _take(self, steps: NDArray[Any]) -> NDArray[Any]:
        check_fits_memory(self.name, len(steps) * math.prod(self.shape[1:]))
        out, state = np.empty((len(steps), *self.shape[1:]), self.dtype), self._open.get(_Open)
        with state.lock:
            for place in np.argsort(steps, kind="stable"):
                step = int(steps[place])
                out[place] = state.frames.get(step, partial(self._frame, step))
        return out
