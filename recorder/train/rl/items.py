"""Episodes in, replay items out, in the order that Acme's adders write them.

An episode is any iterable of `Step`s. Only the steps that one item spans are held.
"""

import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from recorder.train.arguments import whole_number
from recorder.train.rl.rows import EpisodeDiscarded
from recorder.train.rl.structure import Step, Transition, map_leaves, stack

Episodes = Iterable[Iterable[Step]]
_ENDS = ("zero_pad", "truncate", "write", "continue")


class skipping_discarded:
    """Give up an episode that is discarded under the reader, and say so."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> bool:
        if isinstance(error, EpisodeDiscarded):
            warnings.warn(f"{error} The rest of it is skipped.", stacklevel=3)
        return isinstance(error, EpisodeDiscarded)


def check_n_step(n_step: int, gamma: float) -> None:
    whole_number("n_step", n_step)
    if not 0 <= gamma <= 1:
        raise ValueError(f"gamma must be from 0 to 1, not {gamma!r}.")


def discounted(rewards: Iterable[Any], discounts: Iterable[Any], gamma: float) -> tuple[Any, Any]:
    """A span's reward and discount. The discount lacks the last gamma, which the learner supplies."""
    total, discount = 0.0, 1.0
    for k, (reward, step_discount) in enumerate(zip(rewards, discounts, strict=True)):
        discount *= gamma if k else 1
        total += discount * float(reward)
        discount *= float(step_discount)
    return np.float32(total), np.float32(discount)


def _transition(steps: Sequence[Step], gamma: float) -> Transition:
    first, taken = steps[0], list(steps)[:-1]
    reward, discount = discounted((s.reward for s in taken), (s.discount for s in taken), gamma)
    return Transition(first.observation, first.action, reward, discount, steps[-1].observation, first.extras)


def transitions(
    episodes: Episodes, n_step: int = 1, gamma: float = 0.99, *, short_starts: bool = True
) -> Iterator[Transition]:
    """As NStepTransitionAdder. Without `short_starts`, each observation starts exactly one item."""
    check_n_step(n_step, gamma)

    def items() -> Iterator[Transition]:
        for episode in episodes:
            window: deque[Step] = deque(maxlen=n_step + 1)
            with skipping_discarded():
                for step in episode:
                    window.append(step)
                    if len(window) > (1 if short_starts else n_step):
                        yield _transition(window, gamma)
                if window and (short_starts or len(window) > n_step):
                    window.popleft()
                while len(window) > 1:
                    yield _transition(window, gamma)
                    window.popleft()

    return items()


def checked_end(length: int, period: int, end: str) -> str:
    whole_number("length", length)
    whole_number("period", period)
    name = str(getattr(end, "name", end)).lower()  # Acme's EndBehavior too
    if name not in _ENDS:
        raise ValueError(f"end is one of {', '.join(_ENDS)}, not {end!r}.")
    if period > length and name in ("zero_pad", "truncate"):
        raise ValueError(
            f'With a period ({period}) above the length ({length}), end="{name}" can give an empty item. '
            'Lower the period, or use end="write".'
        )
    return name


def tail_length(n_steps: int, length: int, period: int) -> int:
    """How many steps the window after the last full one has; 0 if that one ended with the episode."""
    if n_steps < length:
        return n_steps
    left = (n_steps - length) % period
    return length - period + left if left else 0


def _padded(steps: list[Step], length: int) -> Step:
    return stack(steps + [map_leaves(np.zeros_like, steps[0])] * (length - len(steps)))


def sequences(episodes: Episodes, length: int, period: int = 1, end: str = "zero_pad") -> Iterator[Step]:
    """As SequenceAdder: `length` stacked steps, starting every `period`."""
    end = checked_end(length, period, end)

    def items() -> Iterator[Step]:
        window: deque[Step] = deque(maxlen=length)
        count, run_on = 0, False
        for episode in episodes:
            if not run_on:
                window.clear()
                count = 0
            run_on = False  # stays so after a discard, which leaves no last step to mark the join
            with skipping_discarded():
                for step in episode:
                    window.append(step)
                    count += 1
                    if count >= length and (count - length) % period == 0:
                        yield stack(window)
                run_on = end == "continue"
                if end == "write" and count > length and (count - length) % period:
                    yield stack(window)
                elif end in ("zero_pad", "truncate") and (tail := tail_length(count, length, period)):
                    yield _padded(list(window)[-tail:], length if end == "zero_pad" else tail)

    return items()


def whole_episodes(episodes: Episodes, max_length: int, *, pad: bool = False) -> Iterator[Step]:
    """As EpisodeAdder: one item an episode, with zeros up to `max_length` steps if `pad`."""
    whole_number("max_length", max_length)

    def items() -> Iterator[Step]:
        for episode in episodes:
            with skipping_discarded():
                steps = list(islice(episode, max_length + 1))
                if len(steps) > max_length:
                    raise ValueError(
                        f"An episode has more than max_length={max_length} steps, counting its last "
                        "observation. Raise max_length, or use sequences()."
                    )
                if steps:
                    yield _padded(steps, max_length if pad else len(steps))

    return items()
