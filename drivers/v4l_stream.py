"""A webcam's frames as the kernel hands them over. OpenCV's capture hides their flags, and why a start fails.

The structures and requests are those of linux/videodev2.h.
"""

import contextlib
import fcntl
import mmap
import os
import select
from ctypes import Structure, c_int, c_int64, c_uint8, c_uint32, c_ulong, sizeof
from typing import Any, NamedTuple

QUEUE_FRAMES = 12  # what a driver that has to wait for a core can catch up on
_VIDEO_CAPTURE, _MEMORY_MMAP = 1, 1
_FLAG_ERROR, _CLOCK_MASK, _CLOCK_MONOTONIC = 0x40, 0xE000, 0x2000
_WRITE, _READ_WRITE = 1, 3


def _words(names: str) -> list[tuple[str, Any]]:
    return [(name, c_uint32) for name in names.split()]


class _Picture(Structure):
    _fields_ = (
        *_words("width height pixelformat field bytesperline sizeimage"),
        (
            "rest",
            c_ulong * (176 // sizeof(c_ulong)),
        ),  # of a 200-byte union, aligned as a pointer
    )


class _Format(Structure):
    _fields_ = (("type", c_uint32), ("pix", _Picture))


class _Parameters(Structure):
    _fields_ = (*_words("type capability capturemode numerator denominator"), ("rest", c_uint8 * 184))


class _Request(Structure):
    _fields_ = _words("count type memory capabilities flags")


class _Buffer(Structure):
    _fields_ = (
        *_words("index type bytesused flags field"),
        ("seconds", c_int64),
        ("microseconds", c_int64),
        ("timecode", c_uint8 * 16),
        *_words("sequence memory"),
        ("offset", c_ulong),
        *_words("length reserved request_fd"),
    )


_S_FMT, _REQBUFS, _QUERYBUF, _QBUF, _DQBUF, _STREAMON, _G_PARM, _S_PARM = 5, 8, 9, 15, 17, 18, 21, 22


class Sent(NamedTuple):
    data: bytes
    stamp_ns: int  # when its first packet came; 0 if the device does not say
    is_monotonic: bool  # the stamp is on the host's monotonic clock
    is_damaged: bool


class VideoStream:
    """Asks for a mode, and keeps what the camera gave in its place. Every method may raise OSError."""

    def __init__(self, path: str, width: int, height: int, fps: int, fourcc: str) -> None:
        self._node, self._maps = os.open(path, os.O_RDWR | os.O_NONBLOCK), list[mmap.mmap]()
        try:
            wanted = _Picture(width, height, int.from_bytes(fourcc.encode()[:4], "little"))
            given = self._ask(_S_FMT, _Format(_VIDEO_CAPTURE, wanted)).pix
        except OSError:
            self.release()
            raise
        self.size, self.row_bytes = (given.width, given.height), given.bytesperline
        self.fourcc: str = given.pixelformat.to_bytes(4, "little").decode(errors="replace")
        self.fps = 0.0  # some cameras cannot set their rate, and some do not say it
        with contextlib.suppress(OSError):
            self._ask(_S_PARM, _Parameters(_VIDEO_CAPTURE, numerator=1, denominator=fps))
        with contextlib.suppress(OSError, ZeroDivisionError):
            period = self._ask(_G_PARM, _Parameters(_VIDEO_CAPTURE))
            self.fps = period.denominator / period.numerator

    def _ask(self, number: int, argument: Any, direction: int = _READ_WRITE) -> Any:
        fcntl.ioctl(self._node, direction << 30 | sizeof(argument) << 16 | ord("V") << 8 | number, argument)
        return argument

    def start(self) -> None:
        wanted = _Request(QUEUE_FRAMES, _VIDEO_CAPTURE, _MEMORY_MMAP)
        for index in range(self._ask(_REQBUFS, wanted).count):
            buffer = self._ask(_QUERYBUF, _Buffer(index, _VIDEO_CAPTURE, memory=_MEMORY_MMAP))
            self._maps.append(mmap.mmap(self._node, buffer.length, offset=buffer.offset))
            self._ask(_QBUF, buffer)
        self._ask(_STREAMON, c_int(_VIDEO_CAPTURE), _WRITE)

    def read(self, timeout_s: float) -> Sent | None:
        if not select.select([self._node], [], [], timeout_s)[0]:
            return None
        try:
            buffer = self._ask(_DQBUF, _Buffer(type=_VIDEO_CAPTURE, memory=_MEMORY_MMAP))
        except BlockingIOError:
            return None
        sent = Sent(
            data=self._maps[buffer.index][: buffer.bytesused],
            stamp_ns=buffer.seconds * 10**9 + buffer.microseconds * 1000,
            is_monotonic=buffer.flags & _CLOCK_MASK == _CLOCK_MONOTONIC,
            is_damaged=bool(buffer.flags & _FLAG_ERROR),
        )
        self._ask(_QBUF, buffer)
        return sent

    def release(self) -> None:
        """The kernel stops the stream once nothing holds the node."""
        for each in self._maps:
            each.close()
        os.close(self._node)
