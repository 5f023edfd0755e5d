"""H.264 packets as a fragmented MP4 that is valid after every frame.

The file is one piece a step, end to end: a fragment, and before the first the file's header.
FFmpeg's muxer is not used, as it holds each frame back until the next one arrives.
"""

import struct
from fractions import Fraction
from functools import partial
from os import SEEK_END
from typing import IO, NamedTuple

from recorder.schema.errors import DatasetError

_IDR, _SPS, _PPS = 5, 7, 8
_KEY, _NOT_KEY = 0x02000000, 0x01010000  # sample flags
_MATRIX = struct.pack(">9I", 1 << 16, 0, 0, 0, 1 << 16, 0, 0, 0, 1 << 30)
_FRAGMENT = struct.Struct(">4x4s12xI68xII8x")  # "moof", its number from 1, the frame's size and flags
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
    rate = video_rate(rate_hz)
    ticks_s, frame_ticks = rate.numerator * 512, rate.denominator * 512
    data = b"".join(_words(len(unit)) + unit for unit in units)
    flags = _KEY if _IDR in by_type else _NOT_KEY
    track = (
        _box(b"tfhd", _words(0x020000, 1)),  # offsets count from the fragment
        _box(b"tfdt", struct.pack(">IQ", 1 << 24, step * frame_ticks)),
        _box(b"trun", _words(0x701, 1, FRAGMENT_HEAD_BYTES, frame_ticks, len(data), flags)),
    )
    fragment = _box(b"moof", _box(b"mfhd", _words(0, step + 1)), _box(b"traf", *track)) + _box(b"mdat", data)
    return fragment if step else _header(shape, ticks_s, frame_ticks, by_type[_SPS], by_type[_PPS]) + fragment


def _header(shape: tuple[int, ...], ticks_s: int, frame_ticks: int, sps: bytes, pps: bytes) -> bytes:
    height, width = shape[:2]
    sets = b"\xe1" + struct.pack(">H", len(sps)) + sps + b"\1" + struct.pack(">H", len(pps)) + pps
    entry = struct.pack(">6xH16xHHII4xH32xHh", 1, width, height, 72 << 16, 72 << 16, 1, 24, -1)
    table = _box(
        b"stbl",
        _box(b"stsd", _words(0, 1), _box(b"avc1", entry, _box(b"avcC", b"\1", sps[1:4], b"\xff", sets))),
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


def scan(file: IO[bytes], steps: int) -> Index:
    """Find the first `steps` frames of a file, or as many as are whole and in order."""
    read, size = partial(read_at, file), file.seek(0, SEEK_END)
    at = int.from_bytes(read(0, 4), "big")
    at += int.from_bytes(read(min(at, size), 4), "big")
    index = Index([at], [])
    for step in range(steps):
        if at > size or len(head := read(at, FRAGMENT_HEAD_BYTES)) < FRAGMENT_HEAD_BYTES:
            break
        kind, number, length, flags = _FRAGMENT.unpack(head)
        at += FRAGMENT_HEAD_BYTES + length
        if kind != b"moof" or number != step + 1 or at > size:
            break
        index.bounds.append(at)
        if flags == _KEY or step == 0:
            index.keys.append(step)
    return index


def decoder_setup(header: bytes, name: str) -> bytes:
    """The body of the `avcC` box, which a decoder needs before any frame."""
    if (at := header.find(b"avcC")) < 4:
        raise DatasetError(f"{name} has a damaged header. Restore it from a backup.")
    return header[at + 4 : at - 4 + int.from_bytes(header[at - 4 : at], "big")]
