"""Makes sure that our control script has really left a UR once we have given up control.

A script that is only paused heads for its last target when someone presses Play.
"""

import contextlib
import math
import threading
import time
from collections.abc import Callable

from recorder.device import Context

_PATIENCE_S, _RETRY_S = 1.5, 1.0
STILL_LOADED = (
    "our control script is still on the robot, and Play would move the arm: "
    "press Stop on the pendant, or switch it to Remote Control"
)


class ScriptWatch:
    """A mark in the runtime folder says that the script may be there, to a later process too."""

    def __init__(self, context: Context) -> None:
        self._daemon = str(context.started_ns)
        self._mark = context.runtime_dir / f"script-{context.name}.tmp"
        self._released_s: float | None = None  # None unless the script should be gone and is not
        self._retry_s = math.inf

    def take_mark(self) -> bool:
        """Remove the mark, and say whether a process of this daemon had left it."""
        with contextlib.suppress(OSError):
            daemon = self._mark.read_text()
            self._mark.unlink()
            return daemon == self._daemon
        return False

    def uploaded(self) -> None:
        self._released_s = None
        with contextlib.suppress(OSError):
            self._mark.write_text(self._daemon)

    def released(self, stop_program: Callable[[], None]) -> None:
        self._stop_program = stop_program
        self._released_s = time.monotonic()
        self._retry_s = self._released_s + _RETRY_S

    def observe(self, *, stopped: bool) -> None:
        """Take the program's state from the state stream, which is the only proof of a stop."""
        if self._released_s is None:
            return
        if stopped:
            self._released_s = None
            self.take_mark()
        elif time.monotonic() > self._retry_s:
            self._retry_s = time.monotonic() + _RETRY_S
            threading.Thread(target=self._stop_program, daemon=True).start()

    @property
    def overdue(self) -> bool:
        return self._released_s is not None and time.monotonic() - self._released_s > _PATIENCE_S
