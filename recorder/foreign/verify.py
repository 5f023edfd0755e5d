"""Check another program's store. Advice is kept apart from problems, and fails nothing."""

import math
from collections.abc import Iterator

import numpy as np

from recorder.foreign.contents import Contents
from recorder.foreign.video_array import VideoArray
from recorder.foreign.zarr_array import ZarrArray
from recorder.schema.errors import DatasetError
from recorder.work import counted

Fault = tuple[str, str | None, int | None]  # message, key, first step
_LARGE_CHUNK_BYTES = 8 << 20
_MAX_MISSING_RUN = 10_000  # past this many in a row, the shape is a claim with no data behind it


class StoreCheck:
    """The faults of another program's store, and advice about it."""

    def __init__(self, contents: Contents, deep: bool) -> None:
        self._contents = contents
        self.advice: list[str] = []
        self.faults = list(self._all(deep))

    def _all(self, deep: bool) -> Iterator[Fault]:
        contents = self._contents
        if contents.ends_fault:  # every length would be blamed for it
            yield contents.ends_fault, "meta/episode_ends", None
            return
        self.advice += [array.fault for array in contents.meta.arrays.values() if array.fault]
        for array in contents.data.values():
            self.advice += array.notes
            if isinstance(array, VideoArray):
                yield from self._video(array, deep)
            elif isinstance(array, ZarrArray) and array.fault:
                yield array.fault, array.name, None
            elif isinstance(array, ZarrArray):
                yield from self._length(array)
                self._chunking(array)
                yield from self._values(array) if deep else ()

    def _length(self, array: ZarrArray) -> Iterator[Fault]:
        found, wanted = array.stored_shape[0], self._contents.n_steps
        if found != wanted:
            why = (
                "A save may have been cut short. The extra steps are hidden, but Diffusion Policy refuses "
                "the store: see `recorder repair`."
                if found > wanted
                else "An episode was saved without it, or it is not an array of steps. Leave this key out."
            )
            yield f"{array.name} has length {found}, and episode_ends gives {wanted}. {why}", array.name, None

    def _chunking(self, array: ZarrArray) -> None:
        steps, size = array.chunks[0], math.prod(array.chunks) * array.dtype.itemsize
        if steps > 16 and size > _LARGE_CHUNK_BYTES:
            cost = f"a random window decodes {steps} steps ({size / 1e6:.0f} MB)"
        elif size < 256 and len(array) > 100 * steps:
            cost = f"it takes a file for each {size} bytes"
        else:
            return
        self.advice.append(f"{array.name} is slow to sample: {cost}. ReplayBuffer.save_to_path rechunks it.")

    def _values(self, array: ZarrArray) -> Iterator[Fault]:
        length, steps = min(len(array), array.stored_shape[0]), array.chunks[0]
        first: dict[str, Fault] = {}
        missing = run = bad_steps = 0
        starts = range(0, length, steps)
        for index, start in enumerate(counted(f"Verifying {array.name}", starts, len(starts))):
            bad = np.zeros(min(steps, length - start), bool)
            for at in array.band(index):
                try:
                    chunk = array.stored_chunk(at)
                except DatasetError as error:
                    first.setdefault("chunk", (str(error), array.name, start))
                    continue
                missing, run = (missing + 1, run + 1) if chunk is None else (missing, 0)
                if array.dtype.kind in "fc":
                    sizes = zip(at, array.chunks, (length, *array.shape[1:]), strict=True)
                    used = array.filled(chunk)[tuple(slice(n - i * c) for i, c, n in sizes)]
                    bad |= ~np.isfinite(used).all(axis=tuple(range(1, used.ndim)))
            if run > _MAX_MISSING_RUN:
                message = f"{array.name} claims {length:,} steps, but lacks {run:,} chunks in a row."
                yield message, array.name, start
                return
            if bad.any():
                bad_steps += int(bad.sum())
                first.setdefault("nan", ("", array.name, start + int(bad.argmax())))
        if "chunk" in first:
            yield first["chunk"]
        if "nan" in first:
            step = first["nan"][2]
            yield f"{array.name} holds NaN or infinity at step {step} ({bad_steps} in all).", array.name, step
        if missing:
            self.advice.append(
                f"{array.name} has no file for {missing} of its chunks, which read as its fill value. "
                "That is legal if they held nothing else; otherwise the copy is incomplete."
            )
        if array is self._contents.times and not first and not missing:
            yield from self._timestamps(array, length)

    def _timestamps(self, array: ZarrArray, length: int) -> Iterator[Fault]:
        times = array[:length].ravel()
        late = np.setdiff1d(np.flatnonzero(times[1:] <= times[:-1]) + 1, self._contents.ends)
        if late.size:
            yield f"{array.name} does not increase at step {late[0]}", array.name, int(late[0])

    def _video(self, array: VideoArray, deep: bool) -> Iterator[Fault]:
        ends, longer = self._contents.ends.tolist(), 0
        spans = zip([0, *ends], ends, strict=False)
        for episode, (start, stop) in enumerate(counted(f"Verifying {array.name}", spans, len(ends))):
            try:
                longer += array.spare_frames(episode) > 0
                for step in range(start, stop) if deep else ():
                    array[step]
            except DatasetError as error:
                yield str(error), array.name, start
        if longer:
            self.advice.append(f"{array.name}: {longer} videos outlast their episodes; the rest is unused.")
