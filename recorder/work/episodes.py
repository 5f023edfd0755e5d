"""Choose where the work on each episode runs. The code that asks for the work does not know."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

from recorder.work.jobs import Job, Pool, WorkersFailed
from recorder.work.threads import parallel_map, usable_cores

_T = TypeVar("_T")
_R = TypeVar("_R")
POOL_STEPS = 3000  # fewer are done before processes would have started
_LIGHT_POOL_STEPS = 1000 * POOL_STEPS
MAX_WORKERS = 256


@dataclass
class _Choice:
    count: int | None = None
    pool: Pool | None = None


_choice: ContextVar[_Choice | None] = ContextVar("choice", default=None)
_folder: ContextVar[str | None] = ContextVar("folder", default=None)


@contextlib.contextmanager
def on_workers(count: int | None = None, ray: str | None = None) -> Iterator[None]:
    """Within this, `by_episode` uses that many processes, or that cluster, or else a process a core."""
    if count is not None and ray is not None:
        raise WorkersFailed("Give --workers or --ray, not both.")
    if count is not None and not 1 <= count <= MAX_WORKERS:
        raise WorkersFailed(f"--workers is from 1 to {MAX_WORKERS}.")
    token = _choice.set(choice := _Choice(count))
    try:
        if ray is not None:
            from recorder.work.cluster import Cluster

            choice.pool = Cluster(ray.strip())
        yield
    finally:
        _choice.reset(token)
        if choice.pool:
            choice.pool.close()


@contextlib.contextmanager
def shared_folder(folder: str | os.PathLike[str]) -> Iterator[None]:
    """Within this, a worker that cannot see the folder refuses, and does not write to a disk of its own."""
    token = _folder.set(os.fspath(folder))
    try:
        yield
    finally:
        _folder.reset(token)


def by_episode(
    function: Callable[[_T], _R],
    items: Iterable[_T],
    n_steps: int,
    *,
    is_thread_safe: bool = True,
    is_light: bool = False,
) -> Iterator[_R]:
    """Results in order, lazily. Close the iterator before removing what the workers write to.

    The function may run in another process, and more than once for an item. So it must return all that it
    has to tell, and write over its own files. Light work is only on rows of numbers, at which threads would
    just wait for each other.
    """
    items, choice = list(items), _choice.get()
    if choice and not choice.pool and len(items) > 1:
        is_long = n_steps >= (_LIGHT_POOL_STEPS if is_light else POOL_STEPS)
        count = choice.count or (usable_cores() if is_long else 1)
        if count > 1:
            from recorder.work.processes import Processes

            choice.pool = Processes(count)
    if choice and choice.pool:
        yield from choice.pool.results(Job(function, items, _folder.get()))
    elif is_thread_safe and not is_light and not (choice and choice.count == 1):
        yield from parallel_map(function, items)
    else:
        yield from map(function, items)
