"""Decodes and resizes each frame once, and if there is time, before its step is complete."""

from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.media.codecs import decode_frame, frame_codec
from recorder.media.reduced import decode_reduced, reduction
from recorder.media.resizing import resize
from recorder.schema.arrays import PICTURES
from recorder.schema.policy_contract import Contract, Observed

_KEPT, _WORKERS = 32, 4


class ReadyPictures:
    """The latest frames as the export has them. Cameras expose at different moments, so most can be early."""

    def __init__(self, contract: Contract, arrays: Mapping[str, Any]) -> None:
        self._wanted = {each.key: each for each in contract.observed.values() if each.role in PICTURES}
        self._arrays = arrays
        # By the frame's identity. The frame is kept too, or another could come to have that identity.
        self._ready: OrderedDict[int, tuple[bytes, Future[NDArray[Any]]]] = OrderedDict()
        self._pool = ThreadPoolExecutor(_WORKERS, "pictures")  # its threads end once it has been dropped

    def begin(self, frames: Iterable[tuple[str, bytes]]) -> None:
        """Start on these frames, by the rig's key, and do not wait."""
        for key, frame in frames:
            if key in self._wanted and id(frame) not in self._ready:
                job = self._pool.submit(_prepared, frame, self._arrays[key], self._wanted[key])
                self._ready[id(frame)] = frame, job

    def of(self, steps: Sequence[Any]) -> dict[str, NDArray[Any]]:
        """By the rig's key. A camera that is absent from a step is left out."""
        present = [key for key in self._wanted if all(key in step.values for step in steps)]
        frames = [(key, step.values[key]) for key in present for step in steps]
        if new := [(key, frame) for key, frame in frames if id(frame) not in self._ready]:
            # This thread would only wait, so it does one itself, and saves waking another and being woken.
            (key, frame), done = new[-1], Future[NDArray[Any]]()
            self.begin(each for each in new if each[1] is not frame)
            done.set_result(_prepared(frame, self._arrays[key], self._wanted[key]))
            self._ready[id(frame)] = frame, done
        found = {
            key: np.stack([self._ready[id(s.values[key])][1].result() for s in steps]) for key in present
        }
        self.forget_old()
        return found

    def forget_old(self) -> None:
        while len(self._ready) > _KEPT:
            self._ready.popitem(last=False)[1][1].cancel()


def _prepared(frame: bytes, array: Mapping[str, Any], wanted: Observed) -> NDArray[Any]:
    size = wanted.shape[0], wanted.shape[1]
    if wanted.reduced_decode and array["codec"] == "jpeg" and reduction(array["shape"], size) > 1:
        return decode_reduced(frame, array["shape"], size)
    whole = decode_frame(frame, frame_codec(array["codec"]), np.empty(array["shape"], array["dtype"]))
    return resize(whole[None], size)[0]
