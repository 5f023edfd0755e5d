"""When the writer thread is too far behind, and what has held it up. No I/O."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from recorder.schema.problems import Problem

MAX_WAITING_BYTES = 1e9  # of frames in memory, whatever the rig's limit in seconds
_NOTICED_S = 0.1  # a job that has waited less is no sign of trouble


class Clocks(NamedTuple):
    """Running totals of where the writer thread's time has gone. The rest was a wait for a disk or a core."""

    now_s: float
    processor_s: float
    encoders_s: Mapping[str, float]  # by camera


class Backlog:
    """Judges the writer thread's queue.

    The cause is whatever took most of the thread's time since it fell behind. What it is doing at one
    instant would mislead, since it waits for the encoders and the disk in turn.
    """

    def __init__(self, limit_s: float, clocks: Callable[[], Clocks]) -> None:
        self._limit_s, self._clocks = limit_s, clocks
        self._lag_s, self._waiting_bytes = 0.0, 0
        self._since: Clocks | None = None

    def update(self, lag_s: float, waiting_bytes: int) -> None:
        self._lag_s, self._waiting_bytes = lag_s, waiting_bytes
        self._since = (self._since or self._clocks()) if lag_s > _NOTICED_S else None

    def problem(self) -> Problem | None:
        """What is wrong if the queue is past a limit."""
        if self._lag_s > self._limit_s:
            return self._blame(f"is {self._lag_s:.1f} s behind")
        if self._waiting_bytes > MAX_WAITING_BYTES:
            return self._blame(f"is behind, and {MAX_WAITING_BYTES / 1e6:g} MB of frames wait in memory")
        return None

    def warning(self, not_durable_s: float) -> Problem:
        return self._blame(f"is behind, so the last {not_durable_s:.0f} s of this take are not yet durable")

    def _blame(self, how: str) -> Problem:
        now = self._clocks()
        since = self._since or now
        encoders_s = {
            camera: total_s - since.encoders_s[camera] for camera, total_s in now.encoders_s.items()
        }
        encoding_s, processor_s = sum(encoders_s.values()), now.processor_s - since.processor_s
        disk_s = now.now_s - since.now_s - encoding_s - processor_s
        if disk_s >= max(encoding_s, processor_s):
            fix = "the disk is stalled or too slow, or other programs have taken the cores"
            return Problem("behind", f"the writer {how}", fix)
        if processor_s >= encoding_s:
            fix = "the processor is overloaded: close other programs, or lower the cameras' store_size"
            return Problem("behind", f"the writer {how}", fix)
        camera = max(encoders_s, key=encoders_s.__getitem__)
        fix = "close other programs, lower its store_size, or use jpeg"
        return Problem("behind", f"the encoder of {camera} {how}", fix, camera)
