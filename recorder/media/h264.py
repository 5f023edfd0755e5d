"""One episode's frames to H.264 packets."""

from typing import Any

import numpy as np

from recorder.media.mp4 import video_rate
from recorder.schema.errors import DatasetError

GROUP_FRAMES = 30  # shorter groups are quicker to sample, and larger
_OPTIONS = {
    "preset": "veryfast",
    "tune": "zerolatency",  # no lookahead or B-frames: a frame's packet is out before the next goes in
    "g": str(GROUP_FRAMES),
    "crf": "23",
}
# Bits go to fidelity, not to looks, and to key frames, which is what lookahead would have chosen.
# `stitchable` gives both efforts the same parameter sets, so that one video can change between them.
_COMMON = "psy=0:aq-mode=0:weightp=0:chroma-qp-offset=-3:ipratio=2:scenecut=0:mixed-refs=0:stitchable=1"
_USUAL = "trellis=1:partitions=i8x8"  # a finer search costs CPU and saves few bytes
_HURRIED = "trellis=0:partitions=none:me=dia:subme=1:qp=25"  # half the CPU for like fidelity, in more bytes


class Encoder:
    """Starts with a key frame, so a new one can take over a video at the start of any group of frames."""

    def __init__(self, shape: tuple[int, ...], rate_hz: float, *, hurried: bool = False) -> None:
        import av

        self._frame_type = av.VideoFrame
        self._codec: Any = av.CodecContext.create("libx264", "w")
        codec, rate = self._codec, video_rate(rate_hz)
        codec.height, codec.width = shape[:2]
        codec.pix_fmt, codec.thread_count = "yuv420p", 1
        codec.options = _OPTIONS | {"x264-params": f"{_COMMON}:{_HURRIED if hurried else _USUAL}"}
        codec.framerate, codec.time_base = rate, 1 / rate
        codec.open()
        self.steps, self.hurried = 0, hurried

    def encode(self, yuv420p: Any) -> bytes:
        """The next frame's packet, from a buffer of its three planes."""
        planes = np.frombuffer(yuv420p, np.uint8).reshape(-1, self._codec.width)
        frame = self._frame_type.from_numpy_buffer(planes, format="yuv420p")
        frame.pts = self.steps
        packets = self._codec.encode(frame)
        if [packet.pts for packet in packets] != [self.steps]:
            raise DatasetError(f"x264 held frame {self.steps} back. Reinstall the `av` package.")
        self.steps += 1
        return bytes(packets[0])
