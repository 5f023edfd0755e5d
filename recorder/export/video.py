"""H.264 files in which frame n is step n, and the checks that pictures read back."""

import os
import zlib
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import islice, zip_longest
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from recorder.export.clips import Clip
from recorder.media import mp4
from recorder.media.codecs import encode_frame
from recorder.media.h264 import Encoder
from recorder.schema.errors import ExportError

MAX_MEAN_ERROR = 12.0  # of 255, over 8x8 blocks: far above the codec's loss, and below swapped colours


def require_even(name: str, shape: tuple[int, ...]) -> None:
    if shape[0] % 2 or shape[1] % 2:
        raise ExportError(
            f"{name} is {shape[1]}x{shape[0]}, and H.264 needs even sides. Choose some with --image-size."
        )


def write_mp4(
    path: str | os.PathLike[str],
    frames: Iterable[NDArray[Any]],
    rate_hz: float,
    *,
    crf: int = 18,
    keyframe_every: int = 30,
) -> int:
    """Encode uint8 RGB frames, with frame n at exactly n / rate_hz. Returns their number."""
    rate = mp4.video_rate(rate_hz)
    os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
    count = 0
    try:
        with av.open(os.path.abspath(path), "w", format="mp4") as container:
            # No B-frames, so that the first frame is at time zero in every reader.
            options = {"crf": str(crf), "g": str(keyframe_every), "bf": "0", "preset": "veryfast"}
            # Without this, x264's pixels can differ from one run to the next, and between machines.
            options["x264-params"] = "cpu-independent=1"
            stream: Any = container.add_stream("libx264", rate=rate, options=options)
            stream.pix_fmt, stream.codec_context.thread_count = "yuv420p", 1  # files are encoded side by side
            for pixels in frames:
                if count == 0:
                    require_even(os.path.basename(path), pixels.shape)
                    stream.height, stream.width = pixels.shape[:2]
                frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")
                frame.pts, frame.time_base = count, 1 / rate
                container.mux(stream.encode(frame))
                count += 1
            container.mux(stream.encode())
    except av.FFmpegError as error:
        raise ExportError(f"Cannot write {path}: {error.strerror}. Check the disk's space.") from error
    return count


def write_recorded_video(
    path: str, frames: Iterable[NDArray[Any]], shape: tuple[int, ...], rate_hz: float
) -> list[int]:
    """A video as the recorder itself writes one. Returns each step's checksum."""
    encoder, checksums = Encoder(shape, rate_hz), []
    with open(path, "wb") as file:
        for step, pixels in enumerate(frames):
            file.write(
                piece := mp4.piece(encoder.encode(encode_frame(pixels, "yuv420p")), step, shape, rate_hz)
            )
            checksums.append(zlib.crc32(piece))
    return checksums


def read_mp4(path: str | os.PathLike[str], steps: range | None = None) -> Iterator[NDArray[Any]]:
    """Each frame in order, as uint8 RGB. `steps` is a part of the file that begins with a key frame."""
    try:
        with av.open(os.path.abspath(path)) as container:
            stream = container.streams.video[0]
            if steps and stream.time_base and stream.average_rate:
                middle_s = (steps.start + Fraction(1, 2)) / stream.average_rate
                container.seek(int(middle_s / stream.time_base), stream=stream)
            for frame in islice(container.decode(stream), (steps and len(steps)) or None):
                yield frame.to_ndarray(format="rgb24")
    except av.FFmpegError as error:
        raise ExportError(f"Cannot read {path} back: {error.strerror}.") from error


def check_mp4(
    path: str | os.PathLike[str], frames: Iterable[NDArray[Any]], steps: range | None = None
) -> None:
    """Raise ExportError unless the file has as many frames as these, each looking like its own."""
    for step, (found, wanted) in enumerate(
        zip_longest(read_mp4(path, steps), frames), steps.start if steps else 0
    ):
        if found is None or wanted is None or not looks_like(found, wanted):
            raise ExportError(f"{path} did not read back: frame {step} is missing, extra or different.")


def check_steps(array: Any, clip: Clip, at: int, wanted: NDArray[Any], *, lossy: bool) -> None:
    """Raise ExportError unless an exported array holds these steps, from step `at` of the clip."""
    found = array[clip.start + at : clip.start + at + len(wanted)]
    if found.shape != wanted.shape or not (
        all(map(looks_like, found, wanted)) if lossy else (found == wanted).all()
    ):
        raise ExportError(f"The export did not read back: {array.name} differs in episode {clip.id}.")


def looks_like(found: NDArray[Any], wanted: NDArray[Any]) -> bool:
    """Equal but for a lossy codec, which may smooth away any amount of fine noise."""
    import cv2

    if found.shape != wanted.shape:
        return False
    size = max(1, found.shape[1] // 8), max(1, found.shape[0] // 8)
    small = [cv2.resize(image, size, interpolation=cv2.INTER_AREA) for image in (found, wanted)]
    return bool(cv2.absdiff(*small).mean() <= MAX_MEAN_ERROR)
