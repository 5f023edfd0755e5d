"""Logging that suits a terminal and the journal, and that no fault can flood or stall."""

import atexit
import contextlib
import logging
import os
import queue
import re
import sys
import threading
import time
from dataclasses import dataclass

_FREE_REPEATS, _FIRST_GAP_S, _MAX_GAP_S = 5, 60.0, 3600.0
_OVER_AFTER_S = 120.0  # longer than the slowest retry of a driver
_MAX_KINDS = 500
_BURST_LINES, _S_PER_LINE = 100, 60.0
# Counts, pids, times and addresses, but not the digit in a name such as camera_1.
_NUMBER = re.compile(r"(?<!\w)-?\d[\w.]*")
_SYSLOG_PRIORITY = {logging.CRITICAL: 2, logging.ERROR: 3, logging.WARNING: 4}


@dataclass
class _Kind:
    """Lines that differ only in their numbers."""

    seen_s: float
    shown: int = 0
    left_out: int = 0
    due_s: float = 0.0
    gap_s: float = _FIRST_GAP_S


class Throttle:
    """Shows a lasting problem a few times, then at doubling intervals up to an hour."""

    def __init__(self) -> None:
        self._kinds: dict[str, _Kind] = {}  # least recently seen first
        self._unreported = 0
        self._chatter_paid_s: dict[str, float] = {}

    def lines(self, record: logging.LogRecord, now_s: float) -> list[str]:
        text, chatter = logging.Formatter().format(record), record.name.endswith(".drivers")
        self._forget(now_s)
        # What the operator did, and what became of each episode, is never left out.
        if record.module != "notices" or record.levelno >= logging.WARNING:
            key = _NUMBER.sub("#", text)
            kind = self._kinds[key] = self._kinds.pop(key, _Kind(now_s))
            kind.seen_s = now_s
            if now_s < kind.due_s or (chatter and not self._afford(text.partition(" ")[0], now_s)):
                kind.left_out += 1
                return []
            text += f" (and {kind.left_out} more like it)" if kind.left_out else ""
            kind.shown, kind.left_out = kind.shown + 1, 0
            if kind.shown >= _FREE_REPEATS:
                kind.due_s, kind.gap_s = now_s + kind.gap_s, min(kind.gap_s * 2, _MAX_GAP_S)
        note = [f"({self._unreported} earlier lines were left out)"] if self._unreported else []
        self._unreported = 0
        return [*note, *text.splitlines()]

    def _forget(self, now_s: float) -> None:
        while self._kinds:
            key, kind = next(iter(self._kinds.items()))
            if len(self._kinds) < _MAX_KINDS and now_s - kind.seen_s < _OVER_AFTER_S:
                return
            self._unreported += self._kinds.pop(key).left_out

    def _afford(self, device: str, now_s: float) -> bool:
        """A budget for each device's library, whose lines may never repeat."""
        paid_s = max(self._chatter_paid_s.get(device, now_s), now_s) + _S_PER_LINE
        if paid_s > now_s + _BURST_LINES * _S_PER_LINE:
            return False
        self._chatter_paid_s[device] = paid_s
        return True


class _Handler(logging.Handler):
    """Writes from a thread, since a paused terminal or a full pipe would block the daemon's loop."""

    def __init__(self) -> None:
        super().__init__()
        self._throttle = Throttle()
        self._journal = "JOURNAL_STREAM" in os.environ and not sys.stderr.isatty()
        self._lines: queue.Queue[str] = queue.Queue(maxsize=1000)
        threading.Thread(target=self._write, name="log", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        prefix = (
            f"<{_SYSLOG_PRIORITY.get(record.levelno, 6)}>" if self._journal else time.strftime("%H:%M:%S ")
        )
        with contextlib.suppress(queue.Full):
            for line in self._throttle.lines(record, time.monotonic()):
                self._lines.put_nowait(f"{prefix}{line}\n")

    def _write(self) -> None:
        while True:
            line = self._lines.get()
            with contextlib.suppress(OSError):
                os.write(2, line.encode(errors="replace"))
            self._lines.task_done()

    def flush(self) -> None:
        deadline_s = time.monotonic() + 0.2
        while self._lines.unfinished_tasks and time.monotonic() < deadline_s:
            time.sleep(0.005)


def start_logging() -> None:
    handler, logger = _Handler(), logging.getLogger("recorder")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    atexit.register(handler.flush)
