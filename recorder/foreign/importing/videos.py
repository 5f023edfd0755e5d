"""Some frames of another program's video, as the pieces of one episode's file."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from recorder.media import mp4
from recorder.media.codecs import encode_frame, frame_codec
from recorder.media.h264 import Encoder
from recorder.media.packets import PacketDecoder
from recorder.media.video import VideoReader
from recorder.schema.errors import DatasetError
from recorder.store.format.header import ArraySpec

NO_FRAME = -1


class SourceVideo:
    """One file. Its frames are numbered in the order in which they are shown."""

    def __init__(self, path: Path, to_pixels: Callable[[Any], NDArray[Any]] | None = None) -> None:
        self.path, self.reader = path, VideoReader(path.open("rb"), path.name, to_pixels)
        with av.open(str(path)) as container:  # The reader has been through all of it without an error.
            stream: Any = container.streams.video[0]
            self._codec, self._setup = stream.codec.canonical_name, stream.codec_context.extradata
            # Only in an MP4 is a packet's position that of its own bytes.
            self._can_keep = self._codec in mp4.CODECS and "mp4" in container.format.name and self._setup
            packets = (p for p in container.demux(stream) if p.pts is not None and not p.is_discard)
            table = np.array([(p.pts, p.is_keyframe, p.pos or 0, p.size) for p in packets], np.int64)
        self._shown, self._packets = table[:, 0].argsort().argsort(), table[:, 1:]

    def kept(self, frames: NDArray[Any], spec: ArraySpec, rate_hz: float) -> Iterator[bytes] | None:
        """The file's own packets, if some of them decode to exactly these frames."""
        first, steps = int(frames[0]), np.arange(len(frames))
        if not self._can_keep or spec.codec != "video" or first < 0 or (frames != first + steps).any():
            return None
        shown, packets = self._shown[frames] - first, self._packets[frames]
        # Decoding can start only where no frame is shown on one side and decoded on the other.
        is_key = (packets[:, 0] == 1) & (shown == steps) & (np.maximum.accumulate(shown) == steps)
        if not is_key[0] or (np.sort(shown) != steps).any():
            return None
        head = mp4.header(self._codec, self._setup, spec.shape, rate_hz)

        def fragments(before: bytes = b"") -> Iterator[bytes]:
            with self.path.open("rb", buffering=0) as file:
                for step, (_, at, size) in enumerate(packets.tolist()):
                    data, later = os.pread(file.fileno(), size, at), int(shown[step]) - step
                    yield before + mp4.fragment(data, step, rate_hz, is_key=is_key[step], shown_later=later)
                    before = b""

        return fragments(head) if _decodes(head, fragments(), len(frames), spec.shape) else None


def _decodes(head: bytes, fragments: Iterator[bytes], steps: int, shape: tuple[int, ...]) -> bool:
    """Damage that was let in would get a sound checksum, and be found only by a training run."""
    decoder = PacketDecoder(head, threads=0)
    with contextlib.suppress(ValueError):
        found = [(f.pts, f.height, f.width) for each in fragments for f in decoder.decode(each)]
        found += [(f.pts, f.height, f.width) for f in decoder.decode(None)]
        return found == [(step, *shape[:2]) for step in range(steps)]
    return False


def encoded_again(
    video: SourceVideo | None,
    frames: NDArray[Any],
    spec: ArraySpec,
    rate_hz: float,
    lacks: Callable[[str], None],
) -> Iterator[bytes]:
    """A frame that is NO_FRAME is black. So is one that cannot be read, and `lacks` is told why."""
    encoder = Encoder(spec.shape, rate_hz) if spec.codec == "video" else None
    for step, n in enumerate(frames.tolist()):
        pixels = np.zeros(spec.shape, spec.dtype)
        try:
            if video and n != NO_FRAME:
                pixels = video.reader.read(n)
        except DatasetError as error:
            lacks(str(error))
        if encoder:
            packet = encoder.encode(encode_frame(pixels, frame_codec("h264")))
            yield mp4.piece(packet, step, spec.shape, rate_hz)
        else:
            yield encode_frame(pixels, spec.codec)
