"""Decodes any frame of the videos that we record."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from recorder.media import mp4
from recorder.media.video import rgb_converter
from recorder.schema.errors import DatasetError
from recorder.store.read.lazy import LazyArray


class VideoDecoder:
    """Goes on from the frame that it decoded last where it can, and otherwise from a key frame."""

    def __init__(self) -> None:
        self._codec: Any = None
        self._to_rgb: Any = None
        self._at = ("", -1)  # the file and the frame last decoded

    def frame(
        self,
        array: LazyArray,
        file: str,
        key_frame: int,
        n: int,
        head: Callable[[], bytes],
        packet: Callable[[int], bytes],
    ) -> NDArray[Any]:
        """Frame n as RGB. `head` gives the file's bytes before its first frame."""
        import av

        first, last, self._at = key_frame, self._at, ("", -1)
        try:
            if last[0] == file and first - 1 <= last[1] < n:
                first = last[1] + 1
            else:
                self._codec = codec = av.CodecContext.create("h264", "r")
                codec.extradata = mp4.decoder_setup(head(), file)
                # Loaders run a process a core. Damage must raise, not be painted over.
                codec.thread_count, codec.options = 1, {"err_detect": "explode"}
            for data in map(packet, range(first, n + 1)):
                padded = av.Packet(len(data))  # its own buffer, with the padding that decoders need
                padded.update(data)
                frames = self._codec.decode(padded)
                if len(frames) != 1 or frames[0].is_corrupt:
                    raise ValueError("it is damaged")
            self._to_rgb = self._to_rgb or rgb_converter()
            pixels: NDArray[Any] = self._to_rgb(frames[0])
        except (av.FFmpegError, ValueError) as error:
            raise DatasetError(f"{array.name}: frame {n} of {file} does not decode ({error}).") from error
        if pixels.shape != array.shape[1:]:
            raise DatasetError(f"{array.name}: {file} is {pixels.shape}, not {array.shape[1:]}.")
        self._at = file, n
        return pixels
