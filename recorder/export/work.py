"""Use every core, and say how far the work has come."""

import contextlib
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import TypeVar

_T = TypeVar("_T")
_R = TypeVar("_R")
MEMORY_BYTES = 300 << 20  # for the workers together, however many cores there are
_max_workers: ContextVar[int] = ContextVar("max_workers", default=16)


@contextlib.contextmanager
def workers_needing(bytes_each: int) -> Iterator[None]:
    """Within this, `parallel_map` starts no more workers than fit in memory, or two."""
    token = _max_workers.set(max(2, MEMORY_BYTES // bytes_each))
    try:
        yield
    finally:
        _max_workers.reset(token)


def parallel_map(function: Callable[[_T], _R], items: Iterable[_T]) -> Iterator[_R]:
    """Results in order, lazily, with at most two items a core in hand.

    Threads are enough, as codecs, resizing and file access release the GIL, and a kill leaves no orphans.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = min(cores, _max_workers.get())
    pool = ThreadPoolExecutor(workers, thread_name_prefix="export")
    pending: deque[Future[_R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def parallel_each(function: Callable[[_T], object], items: Iterable[_T]) -> None:
    deque(parallel_map(function, items), maxlen=0)


class Progress:
    """One line on standard error: redrawn on a terminal, and repeated every ten seconds in a log."""

    def __init__(self, *, quiet: bool = False) -> None:
        self._quiet, self._terminal = quiet, sys.stderr.isatty()
        self._lock = threading.Lock()
        self._label, self._done, self._total, self._due_s = "", 0, 0, 0.0

    def start(self, label: str, total: int = 0) -> None:
        """Begin a stage of `total` units, or of unknown length."""
        with self._lock:
            self._label, self._done, self._total = label, 0, total
            self._show()

    def advance(self, amount: int = 1) -> None:
        """Safe from any thread."""
        with self._lock:
            self._done += amount
            if time.monotonic() >= self._due_s:
                self._show()

    def close(self) -> None:
        if self._terminal and not self._quiet:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    def _show(self) -> None:
        self._due_s = time.monotonic() + (0.1 if self._terminal else 10)
        share = f" {min(100, 100 * self._done // self._total)}%" if self._total and self._done else "..."
        if not self._quiet:
            text = f"\r\x1b[K{self._label}{share}" if self._terminal else f"{self._label}{share}\n"
            print(text, end="", file=sys.stderr, flush=True)
