"""Video packets as a fragmented MP4 that is valid after every frame.

The file is one piece a step, end to end: a fragment, and before the first the file's header.
FFmpeg's muxer is not used, as it holds each frame back until the next one arrives.
"""

import struct
from fractions import Fraction
from functools import partial
from os import SEEK_END
from typing import IO, NamedTuple

_IDR, _SPS, _PPS = 5, 7, 8
_KEY, _NOT_KEY = 0x02000000, 0x01010000  # sample flags
_MATRIX = struct.pack(">9I", 1 << 16, 0, 0, 0, 1 << 16, 0, 0, 0, 1 << 30)
_FRAGMENT = struct.Struct(">4x4s12xI52xI8xIIi8x")  # "moof", its number from 1, and its run's form and fields
# The forms of a run. One gives a duration, a size and flags, and the other a size, flags and a time offset.
_IN_ORDER, _REORDERED = 0x701, 0x01000E01
_ENTRY_BYTES = 86  # of a sample entry, up to the box that sets a decoder up
_ESDS_BYTES = 35  # of that box for MPEG-4, up to what the decoder takes
# By codec, the names of its sample entry and of that box, and FFmpeg's decoder.
CODECS = {
    "h264": (b"avc1", b"avcC", "h264"),
    "hevc": (b"hev1", b"hvcC", "hevc"),
    "av1": (b"av01", b"av1C", "libdav1d"),
    "mpeg4": (b"mp4v", b"esds", "mpeg4"),
}
FRAGMENT_HEAD_BYTES = _FRAGMENT.size


def video_rate(rate_hz: float) -> Fraction:
    """A video states its rate as a fraction. The denominator must reach 1001 for rates such as 29.97."""
    return Fraction(rate_hz).limit_denominator(1001)


def _box(kind: bytes, *parts: bytes) -> bytes:
    return b"".join([struct.pack(">I4s", 8 + sum(map(len, parts)), kind), *parts])


def _words(*values: int) -> bytes:
    return struct.pack(f">{len(values)}I", *values)


def piece(packet: bytes, step: int, shape: tuple[int, ...], rate_hz: float) -> bytes:
    """What an Annex B packet adds to the file as frame `step`. Raises ValueError with the packet's fault."""
    lead, *units = (unit.rstrip(b"\0") for unit in packet.split(b"\0\0\1"))
    by_type = {unit[0] & 31: unit for unit in units if unit}
    if lead or not by_type.keys() & {1, _IDR}:
        raise ValueError("is not an H.264 picture in Annex B form")
    if step == 0 and not by_type.keys() >= {_IDR, _SPS, _PPS}:
        raise ValueError("starts an episode, and is not a key frame with its parameter sets")
    data, head = b"".join(_words(len(unit)) + unit for unit in units), b""
    if step == 0:
        sps, pps = by_type[_SPS], by_type[_PPS]
        sets = b"\xe1" + struct.pack(">H", len(sps)) + sps + b"\1" + struct.pack(">H", len(pps)) + pps
        head = header("h264", b"\1" + sps[1:4] + b"\xff" + sets, shape, rate_hz)
    return head + fragment(data, step, rate_hz, is_key=_IDR in by_type)


def _ticks(rate_hz: float) -> tuple[int, int]:
    """Those of a second, and those of a frame."""
    rate = video_rate(rate_hz)
    return rate.numerator * 512, rate.denominator * 512


def fragment(data: bytes, step: int, rate_hz: float, *, is_key: bool, shown_later: int = 0) -> bytes:
    """The packet that is decoded as number `step`, and whose frame is that of `step + shown_later`."""
    frame_ticks, flags = _ticks(rate_hz)[1], _KEY if is_key else _NOT_KEY
    run = _words(_IN_ORDER, 1, FRAGMENT_HEAD_BYTES, frame_ticks, len(data), flags)
    if shown_later:
        run = struct.pack(
            ">5Ii", _REORDERED, 1, FRAGMENT_HEAD_BYTES, len(data), flags, shown_later * frame_ticks
        )
    track = (
        _box(b"tfhd", _words(0x020000, 1)),  # offsets count from the fragment
        _box(b"tfdt", struct.pack(">IQ", 1 << 24, step * frame_ticks)),
        _box(b"trun", run),
    )
    return _box(b"moof", _box(b"mfhd", _words(0, step + 1)), _box(b"traf", *track)) + _box(b"mdat", data)


def _descriptor(tag: int, body: bytes) -> bytes:
    size = len(body)
    return bytes([tag, *(0x80 | size >> shift & 0x7F for shift in (21, 14, 7)), size & 0x7F]) + body


def header(codec: str, setup: bytes, shape: tuple[int, ...], rate_hz: float) -> bytes:
    """A file's bytes before its first fragment. `setup` is what FFmpeg calls the extradata."""
    height, width = shape[:2]
    ticks_s, frame_ticks = _ticks(rate_hz)
    entry_name, setup_name, _ = CODECS[codec]
    if codec == "mpeg4":
        config = _descriptor(4, b"\x20\x11" + bytes(11) + _descriptor(5, setup))
        setup = bytes(4) + _descriptor(3, b"\0\1\0" + config + b"\6\1\2")
    entry = struct.pack(">6xH16xHHII4xH32xHh", 1, width, height, 72 << 16, 72 << 16, 1, 24, -1)
    table = _box(
        b"stbl",
        _box(b"stsd", _words(0, 1), _box(entry_name, entry, _box(setup_name, setup))),
        *(_box(kind, bytes(8)) for kind in (b"stts", b"stsc", b"stco")),
        _box(b"stsz", bytes(12)),
    )
    here = _box(b"dinf", _box(b"dref", _words(0, 1), _box(b"url ", _words(1))))
    media = _box(
        b"mdia",
        _box(b"mdhd", _words(0, 0, 0, ticks_s, 0, 0x55C40000)),  # no language
        _box(b"hdlr", bytes(8), b"vide", bytes(13)),
        _box(b"minf", _box(b"vmhd", _words(1, 0, 0)), here, table),
    )
    track = _box(b"tkhd", _words(3, 0, 0, 1), bytes(24), _MATRIX, _words(width << 16, height << 16))
    return _box(b"ftyp", b"iso5", _words(512), b"iso5iso6mp41") + _box(
        b"moov",
        _box(b"mvhd", _words(0, 0, 0, ticks_s, 0, 1 << 16, 1 << 24, 0, 0), _MATRIX, bytes(24), _words(2)),
        _box(b"trak", track, media),
        _box(b"mvex", _box(b"trex", _words(0, 1, 1, frame_ticks, 0, 0))),
    )


class Index(NamedTuple):
    bounds: list[int]  # where each fragment starts, and where the last ends
    keys: list[int]  # the key frames

    def piece_at(self, step: int) -> tuple[int, int]:
        start = self.bounds[step] if step else 0
        return start, self.bounds[step + 1] - start


def read_at(file: IO[bytes], at: int, size: int) -> bytes:
    file.seek(at)
    return file.read(size)


def _fields(head: bytes) -> tuple[bytes, int, int, int, int]:
    """A fragment's kind and number, and its packet's size, flags, and ticks from decoding to showing."""
    kind, number, form, first, second, third = _FRAGMENT.unpack_from(head)
    return (kind, number, first, second, third) if form == _REORDERED else (kind, number, second, third, 0)


def scan(file: IO[bytes], steps: int) -> Index:
    """Find the first `steps` frames of a file, or as many as are whole and in order."""
    read, size = partial(read_at, file), file.seek(0, SEEK_END)
    at = int.from_bytes(read(0, 4), "big")
    at += int.from_bytes(read(min(at, size), 4), "big")
    index = Index([at], [])
    for step in range(steps):
        if at > size or len(head := read(at, FRAGMENT_HEAD_BYTES)) < FRAGMENT_HEAD_BYTES:
            break
        kind, number, length, flags, _ = _fields(head)
        at += FRAGMENT_HEAD_BYTES + length
        if kind != b"moof" or number != step + 1 or at > size:
            break
        index.bounds.append(at)
        if flags == _KEY or step == 0:
            index.keys.append(step)
    return index


class VideoTrack:
    """What a decoder needs from the header of one of these files. Raises ValueError for damage."""

    def __init__(self, head: bytes) -> None:
        at = head.find(b"stsd") + 12 + _ENTRY_BYTES
        name, setup = head[at + 4 : at + 8], head[at + 8 : at + int.from_bytes(head[at : at + 4], "big")]
        codecs = {setup_name: codec for codec, (_, setup_name, _) in CODECS.items()}
        self._frame_ticks = int.from_bytes(head[-12:-8], "big")
        if name not in codecs or not self._frame_ticks:
            raise ValueError("its header is damaged")
        self.codec, self.setup = codecs[name], setup[_ESDS_BYTES:-3] if name == b"esds" else setup

    def packet(self, fragment: bytes) -> tuple[bytes, int]:
        """A fragment's packet, and the step whose frame it holds."""
        _, number, _, _, later_ticks = _fields(fragment)
        return fragment[FRAGMENT_HEAD_BYTES:], number - 1 + later_ticks // self._frame_ticks
