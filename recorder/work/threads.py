"""Spread work over the threads of this process."""

import contextlib
import os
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


def usable_cores() -> int:
    """As many as there are, unless their workers would not fit in memory."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _max_workers.get())


def parallel_map(function: Callable[[_T], _R], items: Iterable[_T], workers: int = 0) -> Iterator[_R]:
    """Results in order, lazily, with at most two items a worker in hand. The default is a worker a core."""
    workers = workers or usable_cores()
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
