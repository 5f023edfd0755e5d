"""The arrays of an archive, read by range."""

import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.archive.read.paths import ArchivePaths
from recorder.store.format.chunks import decode_step
from recorder.store.format.header import StoredArray
from recorder.store.format.paths import video_file
from recorder.store.read.lazy import LazyArray, grouped
from recorder.store.read.local import CACHE_BYTES, ArrayCache, PerProcess, check_fits_memory
from recorder.store.read.video_decoder import VideoDecoder, group_of

_MOST_SKIPPED = 3  # reading past a few frames costs less than another request


class ArchivedArray(LazyArray):
    """An array over all the episodes of one layout."""

    is_ours = True

    def __init__(self, paths: ArchivePaths, array: StoredArray, ends: NDArray[Any]) -> None:
        spec = array.spec
        chunks = (array.chunk_steps, *spec.shape)
        super().__init__(
            array.name, (int(ends[-1]), *spec.shape), array.dtype, chunks, spec.codec, spec.attrs
        )
        self._array, self._manifests, self._readers = array, list(paths.manifests.values()), paths.readers
        self._homes = [paths.homes[episode_id] for episode_id in paths.manifests]
        self._bounds = np.append(0, ends)
        self._cache: PerProcess[ArrayCache] = PerProcess()

    def _cached(self) -> ArrayCache:
        return self._cache.get(lambda: ArrayCache(CACHE_BYTES))

    def _episodes_of(self, steps: NDArray[Any]) -> NDArray[Any]:
        return np.searchsorted(self._bounds, steps, "right") - 1

    def _room_for(self, steps: NDArray[Any]) -> NDArray[Any]:
        check_fits_memory(self.name, len(steps) * self._array.step_bytes)
        return np.empty((len(steps), *self.shape[1:]), self.dtype)


class ArchivedRows(ArchivedArray):
    """Numbers, which are fetched and checked an episode at a time."""

    def _take(self, steps: NDArray[Any]) -> NDArray[Any]:
        out, groups = self._room_for(steps), list(grouped(self._episodes_of(steps)))

        def fill(group: tuple[int, NDArray[Any]]) -> None:
            episode, places = group
            rows = self._cached().get(
                episode, partial(self._homes[episode].rows, self._manifests[episode], self._array)
            )
            out[places] = rows[steps[places] - self._bounds[episode]]

        readers = self._readers
        if len(groups) <= readers or readers == 1:
            list(map(fill, groups))
        else:
            with ThreadPoolExecutor(readers) as pool:
                list(pool.map(fill, groups))
        return out


class ArchivedFrames(ArchivedArray):
    """Frames that each decode alone."""

    def encoded(self, step: int) -> bytes:
        return next(self.each_encoded([self._step(step)]))

    def each_encoded(self, steps: Iterable[int]) -> Iterator[bytes]:
        wanted = np.fromiter(steps, np.int64)
        episodes, gaps = self._episodes_of(wanted), np.diff(wanted)
        breaks = np.flatnonzero((np.diff(episodes) != 0) | (gaps < 0) | (gaps > _MOST_SKIPPED + 1)) + 1
        for run in np.split(np.arange(len(wanted)), breaks) if len(wanted) else ():
            episode = int(episodes[run[0]])
            own = wanted[run] - self._bounds[episode]
            frames = self._homes[episode].frames(
                self._manifests[episode], self._array, int(own[0]), int(own[-1]) + 1
            )
            for frame, times in zip(frames, np.bincount(own - own[0]).tolist(), strict=True):
                yield from [frame] * times

    def checks_itself(self, start: int, stop: int, *, deep: bool) -> bool:
        for _ in self.each_encoded(range(start, stop) if deep else (start,)):
            pass
        return True

    def _take(self, steps: NDArray[Any]) -> NDArray[Any]:
        out, order = self._room_for(steps), np.argsort(steps, kind="stable")
        for place, frame in zip(order.tolist(), self.each_encoded(steps[order]), strict=True):
            decode_step(self._array, int(steps[place]), frame, out[place])
        return out


class ArchivedVideo(ArchivedFrames):
    """A camera with videos. A request fetches the frames from one key frame to the next."""

    def __init__(self, paths: ArchivePaths, array: StoredArray, ends: NDArray[Any]) -> None:
        super().__init__(paths, array, ends)
        self._decoding: PerProcess[_Decoding] = PerProcess()

    def _take(self, steps: NDArray[Any]) -> NDArray[Any]:
        out, decoding = self._room_for(steps), self._decoding.get(_Decoding)
        with decoding.lock:
            for place in np.argsort(steps, kind="stable").tolist():
                step = int(steps[place])
                out[place] = self._cached().get(step, partial(self._decode, decoding, step))
        return out

    def _decode(self, decoding: "_Decoding", step: int) -> NDArray[Any]:
        episode = int(self._episodes_of(np.array(step)))
        manifest, n = self._manifests[episode], step - int(self._bounds[episode])
        index = manifest.frames[self.name]
        group = group_of(n, index.key_steps, manifest.record.steps)
        first, stop = group.start, group.stop
        if decoding.fetched != (episode, first):
            decoding.pieces = list(self._homes[episode].frames(manifest, self._array, first, stop))
            decoding.fetched = episode, first

        def fragment(at: int) -> bytes:
            return decoding.pieces[at - first][0 if at else len(index.head) :]

        name = video_file(manifest.record.id, self._array.spec.key)
        return decoding.decoder.frame(self, name, group, n, lambda: index.head, fragment)


class _Decoding:
    def __init__(self) -> None:
        self.lock, self.decoder = threading.Lock(), VideoDecoder()
        self.fetched = (-1, -1)  # the episode and the key frame with which `pieces` begin
        self.pieces: list[bytes] = []


def archived_array(paths: ArchivePaths, array: StoredArray, ends: NDArray[Any]) -> ArchivedArray:
    kind = ArchivedVideo if array.is_video else ArchivedFrames if array.is_frames else ArchivedRows
    return kind(paths, array, ends)
