"""Say how far the work has come."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

_T = TypeVar("_T")
_LOG_EVERY_S = 10
_open: ContextVar["Progress | None"] = ContextVar("progress", default=None)


def counted(label: str, items: Iterable[_T], total: int) -> Iterator[_T]:
    """The items. If a command has a Progress open, they are a stage of it."""
    if (progress := _open.get()) is None:
        yield from items
        return
    progress.start(label, total, announce=False)
    for item in items:
        yield item
        progress.advance()


class Progress:
    """Shows on standard error how far the work has come: a bar on a terminal, and a few lines in a log."""

    def __init__(self, *, quiet: bool = False) -> None:
        self._bar = _new_bar() if not quiet and sys.stderr.isatty() else None
        self._logs, self._lock = not quiet and self._bar is None, threading.Lock()
        self._logged_s, self._outer = time.monotonic(), _open.get()
        _open.set(self)

    def start(self, label: str, total: int = 0, *, announce: bool = True) -> None:
        """Begin a stage of `total` units, or of unknown length."""
        self._label, self._done, self._total = label, 0, total
        if self._bar:
            for task in self._bar.task_ids:
                self._bar.remove_task(task)
            self._task = self._bar.add_task(label, total=total or None)
            self._bar.start()
        elif announce:
            self._log(f"{label}...")

    def advance(self, amount: int = 1) -> None:
        """Safe from any thread."""
        if self._bar:
            self._bar.advance(self._task, amount)
            return
        with self._lock:
            self._done += amount
            if self._total and time.monotonic() - self._logged_s > _LOG_EVERY_S:
                self._log(f"{self._label}: {min(self._done / self._total, 1):.0%}")

    def _log(self, line: str) -> None:
        self._logged_s = time.monotonic()
        if self._logs:
            with contextlib.suppress(OSError):  # the work matters more than a reader who has left
                print(line, file=sys.stderr, flush=True)

    def close(self) -> None:
        _open.set(self._outer)
        if self._bar:
            self._bar.stop()


def _new_bar() -> Any:
    from rich import console, progress

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
    )
    return progress.Progress(
        *columns, progress.TimeRemainingColumn(), console=console.Console(stderr=True), transient=True
    )
