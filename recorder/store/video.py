"""Frames of a video file by number."""

import bisect
from collections.abc import Callable, Iterator
from typing import IO, Any

from numpy.typing import NDArray

from .errors import DatasetError


def rgb_converter() -> Callable[[Any], NDArray[Any]]:
    """Our own: the one that PyAV shares between frames has threads, and hangs in a forked child."""
    from av.video.reformatter import VideoReformatter

    reformatter = VideoReformatter()
    options: dict[str, Any] = {"format": "rgb24"}
    if "threads" in (VideoReformatter.reformat.__doc__ or ""):  # older PyAV uses one anyway
        options["threads"] = 1
    return lambda frame: reformatter.reformat(frame, **options).to_ndarray()


class VideoReader:
    """Frame n is the n-th shown. Reading forwards decodes each frame once; a jump starts at its key frame.

    For one thread of one process. It closes `file`.
    """

    def __init__(self, file: IO[bytes], name: str) -> None:
        import av

        self._to_rgb = rgb_converter()
        self._file, self._name = file, name
        self._errors = (av.FFmpegError, OSError, ValueError, IndexError)
        try:
            self._container: Any = av.open(file, "r")
            self._stream = stream = self._container.streams.video[0]
            stream.thread_count = 1  # loaders run a process a core, and threads do not survive a fork
            packets = self._container.demux(stream)
            times = [(p.pts, p.is_keyframe) for p in packets if p.pts is not None and not p.is_discard]
        except self._errors as error:
            file.close()
            raise DatasetError(f"{name} is not a readable video ({error}).") from error
        self._times = sorted(pts for pts, _ in times)
        self._key_times = sorted(pts for pts, is_key in times if is_key) or self._times[:1]
        self._frames: Iterator[Any] = iter(())
        self._at: int | None = None  # the time of the frame last decoded
        self.frame_shape = (stream.height, stream.width, 3)
        self.fps = float(stream.average_rate) if stream.average_rate else None
        self.codec: str = stream.codec_context.name

    def __len__(self) -> int:
        return len(self._times)

    def read(self, n: int) -> NDArray[Any]:
        """uint8 RGB, (height, width, 3)."""
        if not 0 <= n < len(self):
            raise DatasetError(f"{self._name} has {len(self)} frames, so no frame {n}.")
        wanted = self._times[n]
        key = self._key_times[max(bisect.bisect_right(self._key_times, wanted) - 1, 0)]
        at, self._at = self._at, None
        try:
            if at is None or not key <= at < wanted:
                self._container.seek(key, stream=self._stream)
                self._frames = self._container.decode(self._stream)
            frame = next((frame for frame in self._frames if frame.pts >= wanted), None)
            if frame is None or frame.pts != wanted or frame.is_corrupt:
                raise ValueError("it is missing or damaged")
            self._at = wanted
            return self._to_rgb(frame)
        except self._errors as error:
            raise DatasetError(f"{self._name}: frame {n} does not decode ({error}).") from error

    def close(self) -> None:
        self._frames = iter(())
        self._container.close()
        self._file.close()
