"""Frames of a video file by number."""

import bisect
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from recorder.schema.errors import DatasetError

_HDR_TRANSFERS = (16, 18)  # PQ and HLG, as ITU-T H.273 numbers them


def rgb_converter() -> Callable[[Any], NDArray[Any]]:
    """Our own: the one that PyAV shares between frames has threads, and hangs in a forked child."""
    from av.video.reformatter import VideoReformatter

    reformatter = VideoReformatter()
    # PyAV before 17, which LeRobot needs, heeds a frame's colour matrix only if it is asked for another.
    options: dict[str, Any] = {"format": "rgb24", "dst_colorspace": "ITU601"}
    if "threads" in (VideoReformatter.reformat.__doc__ or ""):  # older PyAV uses one anyway
        options["threads"] = 1
    return lambda frame: reformatter.reformat(
        frame, src_color_range=frame.color_range, **options
    ).to_ndarray()


def _display_matrix(frame: Any) -> tuple[int, int, int, int]:
    """Its a, b, c and d: the pixel at (x, y) is to be shown at (ax + cy, bx + dy)."""
    data = frame.side_data.get("DISPLAYMATRIX")
    a, b, _, c, d = np.frombuffer(bytes(data), np.int32)[:5].tolist() if data else (1, 0, 0, 0, 1)
    return a, b, c, d


def _upright(pixels: NDArray[Any], matrix: tuple[int, int, int, int]) -> NDArray[Any]:
    """Quarter turns and mirrors, as a phone notes them in its files."""
    a, b, c, d = matrix
    if not a and not d:
        return pixels.swapaxes(0, 1)[:: -1 if b < 0 else 1, :: -1 if c < 0 else 1]
    return pixels if b or c else pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]


def _not_honoured(stream: Any, frame: Any, matrix: tuple[int, int, int, int]) -> Iterator[str]:
    if (ratio := stream.sample_aspect_ratio) and ratio != 1:
        yield f"its pixels are not square ({ratio}), and frames are given as stored, without stretching."
    if frame.interlaced_frame:
        yield "it is interlaced, and frames are given with both fields woven together."
    if stream.codec_context.color_trc in _HDR_TRANSFERS:
        yield "it is HDR, and frames are given in 8 bits without tone mapping, so they look flat."
    if any(matrix[1:3]) and (matrix[0] or matrix[3]):
        yield "it asks to be shown at a slant, and frames are given as stored."


class VideoReader:
    """Frame n is the n-th shown. Reading forwards decodes each frame once; a jump starts at its key frame.

    For one thread of one process. It closes `file`. `to_pixels` takes the place of the conversion to RGB.
    """

    def __init__(
        self, file: IO[bytes], name: str, to_pixels: Callable[[Any], NDArray[Any]] | None = None
    ) -> None:
        import av

        self._to_pixels = to_pixels or rgb_converter()
        self._file, self._name = file, name
        self._errors = (av.FFmpegError, OSError, ValueError, IndexError)
        try:
            self._container: Any = av.open(file, "r")
            self._stream = stream = self._container.streams.video[0]
            stream.thread_count = 1  # loaders run a process a core, and threads do not survive a fork
            packets = self._container.demux(stream)
            times = [(p.pts, p.is_keyframe) for p in packets if p.pts is not None and not p.is_discard]
            self._container.seek(min(times)[0], stream=stream)
            first = next(self._container.decode(stream))
        except (*self._errors, StopIteration) as error:
            file.close()
            raise DatasetError(f"{name} is not a readable video ({error}).") from error
        self._times = sorted(pts for pts, _ in times)
        self._key_times = sorted(pts for pts, is_key in times if is_key) or self._times[:1]
        self._frames: Iterator[Any] = iter(())
        self._at: int | None = None  # the time of the frame last decoded
        self._matrix = _display_matrix(first)
        height, width = _upright(np.empty((first.height, first.width, 0)), self._matrix).shape[:2]
        self.frame_shape = (height, width, 3)
        self.times_s = (np.array(self._times) - self._times[0]) * float(stream.time_base or 0)
        self.notes = list(_not_honoured(stream, first, self._matrix))
        self.fps = float(stream.average_rate) if stream.average_rate else None
        self.codec: str = stream.codec_context.name

    def __len__(self) -> int:
        return len(self._times)

    def read(self, n: int) -> NDArray[Any]:
        """uint8 RGB, (height, width, 3), turned as the file asks."""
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
            if (pixels := _upright(self._to_pixels(frame), self._matrix)).shape[:2] != self.frame_shape[:2]:
                raise ValueError(f"it is {pixels.shape}, and the first is {self.frame_shape}")
            return np.ascontiguousarray(pixels)
        except self._errors as error:
            raise DatasetError(f"{self._name}: frame {n} does not decode ({error}).") from error

    def close(self) -> None:
        self._frames = iter(())
        self._container.close()
        self._file.close()
