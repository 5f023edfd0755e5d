"""The recent history of one arm and its task, shared between processes through a mapped file.

The arm is the only writer. The file is a count and a ring of records. Each record has its own number and
checksum, so a reader needs no lock, and a writer killed in mid-record leaves nothing that is believed.
"""

import mmap
import os
import struct
import zlib
from pathlib import Path
from typing import NamedTuple

import msgspec

from recorder.device import Context

from .bodies import BODIES, Body, Stance

MOST_JOINTS = 12
_COUNT = struct.Struct("<Q")
_RECORD = struct.Struct(f"<QqB{MOST_JOINTS + 8}dqqq?d9p8p")
_SLOT_BYTES = _RECORD.size + 4
_SLOTS = 2048
_FILE_BYTES = _COUNT.size + _SLOTS * _SLOT_BYTES
_LOOK_AHEAD_NS = 10_000_000


class Snapshot(NamedTuple):
    time_ns: int
    joint: tuple[float, ...]
    tool: tuple[float, ...]  # x, y, z; like the block and the goal, in the task's coordinates
    block: tuple[float, ...]  # x, y
    goal: tuple[float, ...]
    gripper: float  # negative with no gripper
    engaged_ns: int  # since when; 0 if not engaged
    placed: int  # how many times the block has been placed
    solved: int
    at_goal: bool
    square_m: float = 0.0
    model: str = "ur5e"
    board: str = ""  # where the calibration board is


def _path(context: Context, arm: str) -> Path:
    """The scene outlasts a driver's restart, but a new daemon starts a new one."""
    return context.runtime_dir / f"scene-{arm}.{context.started_ns}.tmp"


def _stance_path(scene: Path, model: str) -> Path:
    return scene.with_suffix(f".{model}.tmp")


def _offset(number: int) -> int:
    return _COUNT.size + number % _SLOTS * _SLOT_BYTES


class SceneWriter:
    def __init__(self, context: Context) -> None:
        self._path = path = _path(context, context.name)
        for each in path.parent.glob(f"scene-{context.name}.*tmp"):
            if not each.name.startswith(f"{path.stem}."):
                each.unlink(missing_ok=True)
        with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o660), "r+b") as file:
            file.truncate(_FILE_BYTES)
            self._map = mmap.mmap(file.fileno(), _FILE_BYTES)
        (self._count,) = _COUNT.unpack_from(self._map)

    def introduce(self, stance: Stance) -> str:
        """Leave a URDF's body where readers find it. Returns the `model` by which a snapshot names it."""
        text, draft = msgspec.json.encode(stance), _stance_path(self._path, "draft")
        draft.write_bytes(text)
        draft.replace(_stance_path(self._path, model := f"{zlib.crc32(text):08x}"))
        return model

    def write(self, s: Snapshot) -> None:
        places = *s.joint, *(0.0,) * (MOST_JOINTS - len(s.joint)), *s.tool, *s.block, *s.goal
        record = _RECORD.pack(
            self._count, s.time_ns, len(s.joint), *places, *s[5:-2], *map(str.encode, s[-2:])
        )
        start = _offset(self._count)
        self._map[start : start + _SLOT_BYTES] = record + zlib.crc32(record).to_bytes(4, "little")
        self._count += 1
        # Not pack_into, which clears the bytes before it fills them.
        self._map[: _COUNT.size] = _COUNT.pack(self._count)

    def close(self) -> None:
        self._map.close()


class SceneReader:
    """Gives None until the arm has written, which is for ever if the arm is a real one."""

    def __init__(self, context: Context, arm: str) -> None:
        self._path = _path(context, arm)
        self._map: mmap.mmap | None = None

    def latest(self) -> Snapshot | None:
        return self._newest()[1]

    def at(self, time_ns: int) -> Snapshot | None:
        """The scene at an instant: interpolated, or carried on for a few milliseconds past the newest."""
        high, after = self._newest()
        if after is None:
            return None
        if time_ns >= after.time_ns:
            before = self._record(high - 1)
            return _blend(before, after, min(time_ns, after.time_ns + _LOOK_AHEAD_NS)) if before else after
        low, before = max(high - _SLOTS, -1), None
        while high - low > 1:
            middle = (low + high) // 2
            record = self._record(middle)
            if record is not None and record.time_ns > time_ns:
                high, after = middle, record
            else:
                low, before = middle, record
        return _blend(before, after, time_ns) if before else after

    def close(self) -> None:
        if self._map is not None:
            self._map.close()
            self._map = None

    def _newest(self) -> tuple[int, Snapshot | None]:
        if self._map is None:
            try:
                with self._path.open("rb") as file:
                    self._map = mmap.mmap(file.fileno(), _FILE_BYTES, access=mmap.ACCESS_READ)
            except (FileNotFoundError, ValueError):  # not made, or not yet grown to size
                return 0, None
        for back in (1, 1, 2):  # the count itself may be caught changing
            number = _COUNT.unpack_from(self._map)[0] - back
            if record := self._record(number):
                return number, record
        return 0, None

    def _record(self, number: int) -> Snapshot | None:
        assert self._map is not None
        slot = self._map[_offset(number) : _offset(number) + _SLOT_BYTES]
        v = _RECORD.unpack_from(slot)
        if v[0] != number or zlib.crc32(slot[:-4]) != int.from_bytes(slot[-4:], "little"):
            return None
        if (model := v[-2].decode()) not in BODIES:
            text = _stance_path(self._path, model).read_bytes()
            BODIES[model] = Body.of(msgspec.json.decode(text, type=Stance))
        rest = v[3 + MOST_JOINTS :]
        return Snapshot._make(
            (v[1], v[3 : 3 + v[2]], rest[:3], rest[3:5], rest[5:7], *rest[7:-2], model, v[-1].decode())
        )


def _blend(before: Snapshot, after: Snapshot, time_ns: int) -> Snapshot:
    fraction = (time_ns - before.time_ns) / max(after.time_ns - before.time_ns, 1)
    held = before if fraction < 1 else after

    def mix(a: tuple[float, ...], b: tuple[float, ...]) -> tuple[float, ...]:
        return tuple(x + (y - x) * fraction for x, y in zip(a, b, strict=True))

    return held._replace(
        time_ns=time_ns,
        joint=mix(before.joint, after.joint),
        tool=mix(before.tool, after.tool),
        block=mix(before.block, after.block) if before.placed == after.placed else held.block,
    )
