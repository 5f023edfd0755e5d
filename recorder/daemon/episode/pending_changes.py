"""Changes to the dataset that wait on the writer thread. Each is answered once it is durable."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

from recorder.bus.control import ControlError
from recorder.daemon.control.server import Reply
from recorder.schema.problems import Problem
from recorder.store.format.layout import LayoutMismatch

_MAX_WAITING = 16
# An episode may start behind one of these, as its steps wait only a moment. A disk without hard links
# has to copy every frame, though, and an episode that waited for that would be lost.
_MOVES = {
    "discard": Problem("discarding", "an episode is being copied to the trash", "wait for it"),
    "undo": Problem("undoing", "an episode is being brought back from the trash", "wait for it"),
}
# While one of these is under way, no episode starts and no other change is taken.
_EXCLUSIVE = {
    "open": Problem("opening", "another dataset is being opened", "wait for it"),
    "prune": Problem("pruning", "episodes are being deleted", "wait for it"),
}


class PendingChange(NamedTuple):
    name: str
    job: Future[Any]
    reply: Reply
    done: Callable[[Any], Any]  # takes the job's result, and gives the reply's


class PendingChanges:
    """The changes that the writer thread has been given, until each has been answered."""

    def __init__(self, moves_by_copying: Callable[[], bool]) -> None:
        self._moves_by_copying = moves_by_copying
        self._waiting: list[PendingChange] = []

    def busy(self) -> Problem | None:
        """Why no episode can start until a change has finished."""
        return self._under_way(_EXCLUSIVE | _MOVES if self._moves_by_copying() else _EXCLUSIVE)

    def _under_way(self, kinds: dict[str, Problem]) -> Problem | None:
        return next((kinds[change.name] for change in reversed(self._waiting) if change.name in kinds), None)

    def require_room(self, name: str) -> None:
        if busy := self._under_way(_EXCLUSIVE):
            raise ControlError(f"Cannot {name}: {busy}.")
        if len(self._waiting) > _MAX_WAITING:
            raise ControlError(f"Cannot {name}: the disk is not keeping up. Wait for it.")

    def add(
        self, name: str, job: Future[Any], reply: Reply, done: Callable[[Any], Any] = lambda _: {}
    ) -> None:
        self._waiting.append(PendingChange(name, job, reply, done))

    def finished(self) -> list[PendingChange]:
        return [change for change in self._waiting if change.job.done()]

    def conclude(self, change: PendingChange) -> None:
        self._waiting.remove(change)
        if (error := change.job.exception()) is None:
            change.reply.send(change.done(change.job.result()))
        else:
            error = error.advise("recorder open") if isinstance(error, LayoutMismatch) else error
            change.reply.refuse(f"Cannot {change.name}: {error}")
