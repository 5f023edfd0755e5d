"""The encoder processes of `h264` cameras, for the writer thread: one step at a time, side by side."""

import mmap
import os
import socket
import subprocess
import time
from collections.abc import Mapping
from typing import Any

from recorder import child
from recorder.daemon.episode.encoder_process import LENGTH, REQUEST
from recorder.media.h264 import GROUP_FRAMES
from recorder.store.format.header import ArraySpec
from recorder.store.format.layout import Layout


class EncoderError(Exception):
    pass


class _Process:
    """One camera's encoder process, and the shared memory through which it gets each frame."""

    def __init__(self, spec: ArraySpec, rate_hz: float, timeout_s: float) -> None:
        self._key, self._timeout_s = spec.key, timeout_s
        height, width = spec.shape[:2]
        self._arguments = [height, width, rate_hz]
        self._memory_fd = os.memfd_create(spec.key)
        os.ftruncate(self._memory_fd, height * width * 3 // 2)
        self._frame = mmap.mmap(self._memory_fd, 0)
        self._spawn()

    def _spawn(self) -> None:
        self._link, theirs = socket.socketpair()
        self._link.settimeout(self._timeout_s)
        self._owed = False  # whether a packet is still to be collected
        fds = [theirs.fileno(), self._memory_fd]
        with theirs:
            self.child = child.start(
                "recorder.daemon.episode.encoder_process:encode",
                *fds,
                *self._arguments,
                name=self._key,
                fds=fds,
                stdout=subprocess.DEVNULL,
            )

    def tend(self) -> None:
        # A packet left over from a faulted step must never pass for a later step's.
        if self._owed or self.child.poll() is not None:
            self.stop()
            self._spawn()

    def send(self, step: int, frame: bytes, hurried: bool) -> None:
        if len(frame) != len(self._frame):
            raise EncoderError(f"{self._key} sent a frame of {len(frame)} bytes, not {len(self._frame)}")
        self._frame[:], self._owed = frame, True
        try:
            self._link.sendall(REQUEST.pack(step, hurried))
        except OSError as error:
            raise self._died() from error

    def receive(self) -> bytes:
        packet = self._read(LENGTH.unpack(self._read(LENGTH.size))[0])
        self._owed = False
        return packet

    def _read(self, size: int) -> bytes:
        data = b""
        try:
            while len(data) < size and (more := self._link.recv(size - len(data))):
                data += more
        except TimeoutError as error:
            raise EncoderError(f"the encoder of {self._key} hung for {self._timeout_s:g} s") from error
        except OSError as error:
            raise self._died() from error
        if len(data) < size:
            raise self._died()
        return data

    def _died(self) -> EncoderError:
        return EncoderError(f"the encoder of {self._key} died")

    def stop(self) -> None:
        child.stop(self.child)
        self._link.close()


class Encoders:
    """Nothing queues here: a slow encoder holds the writer thread back, whose backlog is watched."""

    def __init__(self, layout: Layout, timeout_s: float) -> None:
        videos = [spec for spec in layout.arrays if spec.codec == "h264"]
        self._processes = {spec.key: _Process(spec, layout.rate_hz, timeout_s) for spec in videos}
        self._step = self._hurried_steps = 0
        self.hurried = False  # whether this group of frames is encoded the quick way
        self._waited_s = dict.fromkeys(self._processes, 0.0)
        self._awaited: tuple[str, float] | None = None  # the camera, and since when

    def waited_s(self) -> dict[str, float]:
        """By camera, all the time spent waiting for its packets so far. Any thread may ask."""
        totals_s = dict(self._waited_s)
        if awaited := self._awaited:
            totals_s[awaited[0]] += time.monotonic() - awaited[1]
        return totals_s

    def hurried_frames(self) -> dict[str, int]:
        """By camera, in the latest episode."""
        return dict.fromkeys(self._processes, self._hurried_steps) if self._hurried_steps else {}

    def pids(self) -> dict[str, int]:
        return {camera: process.child.pid for camera, process in self._processes.items()}

    def tend(self) -> None:
        """Replace any that died or hung."""
        for process in self._processes.values():
            process.tend()

    def begin(self) -> None:
        self._step = self._hurried_steps = 0
        self.hurried = False
        self.tend()

    def encode(self, data: Mapping[str, Any], *, behind: bool) -> Mapping[str, Any]:
        """The next step, with packets in place of its raw frames."""
        if not self._processes:
            return data
        if self._step % GROUP_FRAMES == 0:
            self.hurried = behind
        for key, process in self._processes.items():
            process.send(self._step, data[key], self.hurried)
        self._step += 1
        self._hurried_steps += self.hurried
        encoded = dict(data)
        for key, process in self._processes.items():
            self._awaited = key, (since_s := time.monotonic())
            try:
                encoded[key] = process.receive()
            finally:
                self._awaited = None
                self._waited_s[key] += time.monotonic() - since_s
        return encoded

    def close(self) -> None:
        processes, self._processes = self._processes, {}
        for process in processes.values():
            process.stop()
