"""Between an episode's stage at each step and its marks, which are the steps at which a stage begins."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from recorder.schema.episodes.labels import MAX_MARKS


def stages_at(steps: ArrayLike, marks: Sequence[int]) -> NDArray[Any]:
    return np.asarray(np.searchsorted(marks, steps, side="right"))


def marks_of(stages: NDArray[Any]) -> list[int]:
    """A stage that has no step of its own shares its mark with the next one."""
    reached = np.maximum.accumulate(stages.ravel())
    return np.searchsorted(reached, np.arange(1, min(reached[-1], MAX_MARKS) + 1)).tolist()


def empty_stages(marks: Sequence[int]) -> list[int]:
    return [stage for stage, (start, stop) in enumerate(pairwise([0, *marks])) if start == stop]


def without_blank_end(names: Sequence[str]) -> list[str]:
    return list(names[: max((at + 1 for at, name in enumerate(names) if name), default=0)])


def names_following(
    old: Sequence[int], names: list[str], new: Sequence[int], otherwise: Sequence[str] | None = None
) -> list[str] | None:
    """The stages' names once the marks `old` have become `new`. None if that could be read in two ways.

    Marks that only move, that change only at the end, or that come to give each name a stage keep the names
    in order. If marks only come or only go, each that stays keeps its name. With `otherwise` that holds in
    any case, and a mark that comes takes the name which its stage has there.
    """
    shared = min(len(old), len(new))
    is_completed = len(old) < len(new) == len(names) - 1
    if (
        len(new) == len(old)
        or (list(old[:shared]) == list(new[:shared]) and {*old[shared:]}.isdisjoint(new))
        or is_completed
        or not any(names[1:])
    ):
        return names
    if otherwise is None and not ({*old} <= {*new} or {*new} <= {*old}):
        return None
    # Of two marks at one step, it is the later whose stage has steps.
    named, unreached = dict(zip(old, names[1:] + [""] * len(old), strict=False)), names[len(old) + 1 :]
    moved, recorded = names[:1], dict(enumerate(otherwise or ()))
    for stage, mark in enumerate(new, 1):
        if mark in named:
            moved.append(named[mark])
        else:
            moved.append(unreached.pop(0) if unreached and mark > old[-1] else recorded.get(stage, ""))
    return without_blank_end(moved + unreached)
