"""Logging that suits a terminal and the journal, and that no fault can stall. The journal limits a flood."""

import atexit
import contextlib
import logging
import os
import queue
import sys
import threading
import time

_MAX_WAITING_LINES = 1000
# The journal has an allowance for each priority. So a library's chatter, at the lowest, hides nothing else.
_SYSLOG_PRIORITY = {logging.CRITICAL: 2, logging.ERROR: 3, logging.WARNING: 4}
_NOTICE_PRIORITY, _CHATTER_PRIORITY = 6, 7


class _Handler(logging.Handler):
    """Writes from a thread, since a paused terminal or a full pipe would block the daemon's loop."""

    def __init__(self) -> None:
        super().__init__()
        self._journal = "JOURNAL_STREAM" in os.environ and not sys.stderr.isatty()
        self._lines: queue.Queue[str] = queue.Queue(_MAX_WAITING_LINES)
        threading.Thread(target=self._write, name="log", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        is_chatter = record.name.endswith(".drivers")
        if is_chatter and self._lines.qsize() > _MAX_WAITING_LINES // 2:
            return
        priority = _CHATTER_PRIORITY if is_chatter else _SYSLOG_PRIORITY.get(record.levelno, _NOTICE_PRIORITY)
        prefix = f"<{priority}>" if self._journal else time.strftime("%H:%M:%S ")
        with contextlib.suppress(queue.Full):
            for line in self.format(record).splitlines():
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
