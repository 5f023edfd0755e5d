"""Hand a plan's clips to the workers, and bring back what they have to tell."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any, TypeVar

from recorder.export.clips import Clip
from recorder.export.plan import Plan
from recorder.work import Progress, by_episode, counted

_T = TypeVar("_T")
_R = TypeVar("_R")
MAX_CARRIED_STEPS = 5000


@contextmanager
def results(plan: Plan, function: Callable[[_T], _R], items: Iterable[_T]) -> Iterator[Iterator[_R]]:
    """In order, lazily. The workers have stopped when the block ends. See `by_episode` for the rules."""
    lists = [each.notes for each in (plan, *plan.parts)]
    known = [len(notes) for notes in lists]

    def with_notes(item: _T) -> tuple[_R, list[list[str]]]:
        return function(item), [notes[at:] for notes, at in zip(lists, known, strict=True)]

    def unpacked(found: tuple[_R, list[list[str]]]) -> _R:
        for notes, added in zip(lists, found[1], strict=True):
            notes.extend(note for note in added if note not in notes)
        return found[0]

    work: Any = by_episode(with_notes, items, plan.n_steps, is_light=plan.is_light)
    with closing(work):
        yield map(unpacked, work)


def check_each(plan: Plan, function: Callable[[_T], object], items: Sequence[_T]) -> None:
    with results(plan, function, items) as done:
        deque(counted("Reading back", done, len(items)), maxlen=0)


@contextmanager
def clip_results(
    plan: Plan, function: Callable[[Clip], _R], progress: Progress | None
) -> Iterator[Iterator[tuple[Clip, _R]]]:
    def paired(found: Iterator[_R]) -> Iterator[tuple[Clip, _R]]:
        for clip, result in zip(plan.clips, found, strict=True):
            yield clip, result
            if progress:
                progress.advance(len(clip))

    with results(plan, function, plan.clips) as found:
        yield paired(found)


def carried(clip: Clip, blocks: Iterable[_T]) -> list[_T] | None:
    """Rows share files across episodes, so a worker hands them over. A very long clip's are read again."""
    return list(blocks) if len(clip) <= MAX_CARRIED_STEPS else None
