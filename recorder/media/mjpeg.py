"""A webcam's own JPEG, checked and made fit to store without decoding it."""

import functools
import re
import struct
from typing import Any

import numpy as np

from recorder.media.codecs import decode_frame, encode_frame

_START, _END = b"\xff\xd8", 0xD9
_FRAME, _HUFFMAN, _SCAN, _QUANTISATION, _RESTARTS = 0xC0, 0xC4, 0xDA, 0xDB, 0xDD
_JFIF, _ADOBE, _COMMENT = 0xE0, 0xEE, 0xFE
_NOTES = {*range(0xE0, 0xF0), _COMMENT} - {_ADOBE}  # Adobe's changes what the colours mean
_SEGMENT = struct.Struct(">BBH")  # 0xFF, its kind, and its length
_SIZE = struct.Struct(">HHB")  # height, width and channels, from the sixth byte of a frame header
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")  # whatever ends the coded pixels
_TOP_ROWS, _TOP_BYTES = 8, 4096


class WebcamJpeg:
    """A whole baseline colour JPEG that any decoder reads.

    Webcams pad their frames, leave out the standard Huffman tables, and add notes of their own. A note
    may hold a counter, which would hide a frozen picture.
    """

    def __init__(self, sent: bytes) -> None:
        """Raises ValueError for a frame that is cut short, garbled, or of another kind."""
        segments, pixels_at = _segments(sent)
        kept = [(kind, body) for kind, body in segments if kind not in _NOTES]
        kinds = {kind for kind, _ in kept}
        if kinds - {_HUFFMAN, _RESTARTS} != {_QUANTISATION, _FRAME, _SCAN}:
            raise ValueError("it is not a baseline JPEG")
        if not (end := _MARKER.search(sent, pixels_at)) or end[0][1] != _END:
            raise ValueError("it is cut short")
        head = _START + _standard(_JFIF) + (b"" if _HUFFMAN in kinds else _standard(_HUFFMAN))
        for kind, body in kept:
            if kind == _FRAME:
                self._size_at = len(head) + 5
            head += body
        self.data = head + sent[pixels_at : end.end()]
        self.shape: tuple[int, ...] = _SIZE.unpack_from(self.data, self._size_at)
        self.top = self._top()

    def _top(self) -> Any:
        """The first rows' pixels. They cost little, and show that a decoder accepts the tables."""
        shape = min(self.shape[0], _TOP_ROWS), self.shape[1], 3
        # A decoder would search all the rest for its end. Only a picture that is far from black has more
        # than this in its first rows.
        short = bytearray(self.data[: _TOP_BYTES + self._size_at + shape[1]]) + bytes([0xFF, _END])
        _SIZE.pack_into(short, self._size_at, *shape)
        try:
            return decode_frame(bytes(short), "jpeg", np.empty(shape, np.uint8))
        except RuntimeError as error:
            raise ValueError(f"it does not decode ({error})") from error

    def pixels(self) -> Any:
        return decode_frame(self.data, "jpeg", np.empty(self.shape, np.uint8))


def _segments(jpeg: bytes) -> tuple[list[tuple[int, bytes]], int]:
    """Each segment of the header with its kind, and where the coded pixels begin."""
    found, at = [], len(_START)
    while jpeg.startswith(_START) and at + _SEGMENT.size <= len(jpeg):
        mark, kind, length = _SEGMENT.unpack_from(jpeg, at)
        if mark != 0xFF or (kind == _FRAME and length != 17):  # which is the length with three channels
            break
        found.append((kind, jpeg[at : (at := at + 2 + length)]))
        if kind == _SCAN:
            return found, at
    raise ValueError("it has no whole header of a colour JPEG")


@functools.cache
def _standard(kind: int) -> bytes:
    """Our encoder writes the tables that the JPEG standard suggests, which are those a webcam assumes."""
    segments, _ = _segments(encode_frame(np.zeros((8, 8, 3), np.uint8), "jpeg"))
    return b"".join(body for each, body in segments if each == kind)
