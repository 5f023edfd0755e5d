"""Logging that suits a terminal and the journal, and that no fault can flood or stall."""

import atexit
import contextlib
import logging
import os
import queue
import sys
import threading
import time
from collections import Counter

_WINDOW_S = 60.0
_REPEATS_PER_WINDOW, _DRIVER_LINES_PER_WINDOW = 3, 30
_SYSLOG_PRIORITY = {logging.ERROR: 3, logging.WARNING: 4}


class Throttle:
    """Lets a repeated problem, or a talkative library, through a few times a minute."""

    def __init__(self) -> None:
        self._seen: Counter[str] = Counter()
        self._window_end_s = 0.0
        self._left_out = 0

    def lines(self, record: logging.LogRecord, now_s: float) -> list[str]:
        lines, text = [], record.getMessage()
        if now_s >= self._window_end_s:
            lines += [f"({self._left_out} repeated lines were left out)"] if self._left_out else []
            self._seen.clear()
            self._window_end_s, self._left_out = now_s + _WINDOW_S, 0
        chatter = record.name.endswith(".drivers")
        if chatter and self._seen["chatter"] >= _DRIVER_LINES_PER_WINDOW:
            self._left_out += 1
            return lines
        self._seen[text] += 1
        if self._seen[text] > _REPEATS_PER_WINDOW and (chatter or record.levelno >= logging.WARNING):
            self._left_out += 1
            return lines
        self._seen["chatter"] += chatter
        return [*lines, *text.splitlines()]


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
