"""Decodes any frame of a dataset's videos."""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

from recorder.media.packets import PacketDecoder
from recorder.media.video import rgb_converter
from recorder.schema.errors import DatasetError
from recorder.store.read.lazy import LazyArray


def group_of(n: int, key_steps: Sequence[int], steps: int) -> range:
    """The steps from frame n's key frame to the next one. They need no other packets."""
    at = bisect_right(key_steps, n)
    return range(key_steps[at - 1], key_steps[at] if at < len(key_steps) else steps)


class VideoDecoder:
    """Goes on from the frame that it decoded last where it can, and otherwise from a key frame."""

    def __init__(self) -> None:
        self._decoder: Any = None
        self._to_rgb: Any = None
        self._ready: deque[Any] = deque()
        self._file, self._next_frame, self._next_packet = "", 0, 0

    def frame(
        self,
        array: LazyArray,
        file: str,
        group: range,
        n: int,
        head: Callable[[], bytes],
        fragment: Callable[[int], bytes],
    ) -> NDArray[Any]:
        """Frame n as RGB. `head` gives the file's bytes before its first fragment."""
        last_file, self._file = self._file, ""  # After an error, the next read starts afresh.
        try:
            # A decoder that has been drained still has the rest of its group, but takes no other.
            if last_file != file or not group.start + self._decoder.is_drained <= self._next_frame <= n:
                self._decoder, self._ready = PacketDecoder(head()), deque()
                self._next_frame = self._next_packet = group.start
            while self._next_frame <= n:
                frame = self._following(group, fragment)
            self._to_rgb = self._to_rgb or rgb_converter()
            pixels: NDArray[Any] = self._to_rgb(frame)
        except ValueError as error:
            raise DatasetError(f"{array.name}: frame {n} of {file} does not decode ({error}).") from error
        if pixels.shape != array.shape[1:]:
            raise DatasetError(f"{array.name}: {file} is {pixels.shape}, not {array.shape[1:]}.")
        self._file = file
        return pixels

    def _following(self, group: range, fragment: Callable[[int], bytes]) -> Any:
        while not self._ready and not self._decoder.is_drained:
            at, self._next_packet = self._next_packet, self._next_packet + 1
            self._ready += self._decoder.decode(fragment(at) if at in group else None)
        if not self._ready or self._ready[0].pts != self._next_frame:
            raise ValueError("it is missing")
        self._next_frame += 1
        return self._ready.popleft()
