"""A video of one of our datasets. It reads only committed frames, so the file may be growing."""

import bisect
import contextlib
import io
import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from recorder.media import mp4
from recorder.schema.errors import DatasetError
from recorder.store.format.generation import GenerationGuard
from recorder.store.format.header import StoredArray
from recorder.store.format.paths import DatasetPaths, video_file
from recorder.store.read.checks import StepChecks
from recorder.store.read.lazy import LazyArray
from recorder.store.read.local import CACHE_BYTES, ArrayCache, PerProcess, check_fits_memory
from recorder.store.read.video_decoder import VideoDecoder, group_of

_INDEXED_STEPS = 500_000  # about 20 MB


class _State:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.ids: list[str] = []
        self.indexes: OrderedDict[int, mp4.Index] = OrderedDict()
        self.indexed_steps = 0
        self.fetched = "", b""  # the path and the bytes of a zipped or remote episode's whole file
        self.frames = ArrayCache(CACHE_BYTES)  # overlapping windows would otherwise seek back
        self.decoder = VideoDecoder()


class RecordedVideo(LazyArray):
    """A camera as an array, with a video for each episode. `ids` is called at the first read."""

    def __init__(
        self,
        paths: DatasetPaths,
        array: StoredArray,
        ends: NDArray[Any],
        ids: Callable[[], list[str]],
        checks: StepChecks,
        guard: GenerationGuard,
    ) -> None:
        spec = array.spec
        shape = (int(ends[-1]), *spec.shape)
        super().__init__(array.name, shape, array.dtype, (1, *spec.shape), spec.codec, spec.attrs)
        self._paths, self._key = paths, spec.key
        self._bounds: list[int] = [0, *ends.tolist()]
        self._ids, self._checks, self._guard = ids, checks, guard
        self._state: PerProcess[_State] = PerProcess()

    @contextlib.contextmanager
    def _reading(self) -> Iterator[_State]:
        state = self._state.get(_State)
        with state.lock, self._guard.reading():
            state.ids = state.ids or self._ids()
            yield state

    def _locate(self, step: int) -> tuple[int, int]:
        episode = bisect.bisect_right(self._bounds, step) - 1
        return episode, step - self._bounds[episode]

    def _file(self, state: _State, episode: int) -> str:
        return video_file(state.ids[episode], self._key)

    @contextlib.contextmanager
    def _opened(self, state: _State, episode: int, n: int) -> Iterator[tuple[IO[bytes], mp4.Index]]:
        """A file that is known to hold frame n."""
        name = self._file(state, episode)
        with self._file_of(state, f"{self._paths.root}/{name}") as file:
            if (index := state.indexes.get(episode)) is None:
                index = state.indexes[episode] = mp4.scan(
                    file, self._bounds[episode + 1] - self._bounds[episode]
                )
                state.indexed_steps += len(index.bounds)
                while state.indexed_steps > _INDEXED_STEPS and len(state.indexes) > 1:
                    state.indexed_steps -= len(state.indexes.popitem(last=False)[1].bounds)
            if n >= (whole := len(index.bounds) - 1):
                raise DatasetError(f"{self.name}: {name} is cut or damaged from frame {whole} on.")
            yield file, index

    @contextlib.contextmanager
    def _file_of(self, state: _State, path: str) -> Iterator[IO[bytes]]:
        try:
            # Each camera keeps what it has fetched, or two large videos would evict each other.
            if not self._paths.is_local and state.fetched[0] != path:
                state.fetched = path, self._paths.open(path).read()
            with self._paths.open(path) if self._paths.is_local else io.BytesIO(state.fetched[1]) as file:
                yield file
        except OSError as error:
            fault = (
                "is missing" if isinstance(error, FileNotFoundError) else f"cannot be read ({error.strerror})"
            )
            raise DatasetError(f"{path} {fault}.") from error

    def encoded(self, step: int) -> bytes:
        """The step's part of its MP4 file. Unlike a JPEG, it does not decode alone."""
        episode, n = self._locate(self._step(step))
        with self._reading() as state, self._opened(state, episode, n) as (file, index):
            return self._piece(file, index, episode, n)

    def _piece(self, file: IO[bytes], index: mp4.Index, episode: int, n: int) -> bytes:
        return self._checks.check_frame(
            self.name, self._bounds[episode] + n, mp4.read_at(file, *index.piece_at(n))
        )

    def checks_itself(self, start: int, stop: int, *, deep: bool) -> bool:
        episode, first = self._locate(start)
        last = first + stop - start - 1
        with self._reading() as state, self._opened(state, episode, last) as (file, index):
            for n in range(first, last + 1) if deep else (first,):
                self._piece(file, index, episode, n)
        return True

    def _take(self, steps: NDArray[Any]) -> NDArray[Any]:
        check_fits_memory(self.name, len(steps) * math.prod(self.shape[1:]))
        out = np.empty((len(steps), *self.shape[1:]), self.dtype)
        with self._reading() as state:
            for place in np.argsort(steps, kind="stable"):
                step = int(steps[place])
                out[place] = state.frames.get(step, partial(self._decode, state, *self._locate(step)))
        return out

    def _decode(self, state: _State, episode: int, n: int) -> NDArray[Any]:
        with self._opened(state, episode, n) as (file, index):

            def head() -> bytes:
                return self._piece(file, index, episode, 0)[: index.bounds[0]]

            def fragment(at: int) -> bytes:
                return self._piece(file, index, episode, at)[index.bounds[at] - index.bounds[at + 1] :]

            group = group_of(n, index.keys, len(index.bounds) - 1)
            return state.decoder.frame(self, self._file(state, episode), group, n, head, fragment)
