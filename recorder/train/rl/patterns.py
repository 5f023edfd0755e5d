"""Items of any layout, for several tables, from one pass over the steps: Acme's StructuredAdder."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from recorder.train.arguments import whole_number
from recorder.train.rl.items import Episodes, checked_end, skipping_discarded, tail_length
from recorder.train.rl.structure import Step, leaves, map_leaves, stack

_HOW = "Count back from the newest step, as in step.action[-1] or step.observation['camera_0'][-3:]."


@dataclass(frozen=True)
class _Taken:
    path: tuple[str, ...]
    index: int | slice
    history: int

    def value(self, recent: list[Step]) -> Any:
        if isinstance(self.index, slice):
            return stack([self._field(step) for step in recent[self.index]])
        return self._field(recent[self.index])

    def _field(self, step: Step) -> Any:
        value = getattr(step, self.path[0])
        for key in self.path[1:]:
            if not isinstance(value, Mapping) or key not in value:
                known = ", ".join(name for name, _ in leaves(step))
                raise ValueError(f"A pattern takes {'/'.join(self.path)}, but a step has: {known}.")
            value = value[key]
        return value


@dataclass(frozen=True)
class _Field:
    path: tuple[str, ...]

    def __getitem__(self, index: str | int | slice) -> Any:
        if isinstance(index, str):
            return _Field((*self.path, index))
        first, stop, stride = (
            (index.start, index.stop, index.step) if isinstance(index, slice) else (index, None, 1)
        )
        if first is None or first >= 0 or not (stop is None or first < stop < 0) or (stride or 1) < 1:
            raise ValueError(f"A pattern cannot take {index!r} of {'/'.join(self.path)}. {_HOW}")
        return _Taken(self.path, index, -first)


class Pattern:
    """`take(step)` lays out an item from recent steps, as `{"seen": step.observation[-3:]}`.

    It fires after each step that has enough history in its episode, if `when(index, is_last)` holds.
    """

    def __init__(
        self, table: str, take: Callable[[Any], Any], when: Callable[[int, bool], bool] | None = None
    ) -> None:
        self.table, self._when = table, when
        self._layout = take(Step(*(_Field((name,)) for name in Step._fields)))
        parts = [part for _, part in leaves(self._layout)]
        if not parts or not all(isinstance(part, _Taken) for part in parts):
            raise ValueError(
                f"The pattern for {table!r} must give indexed fields, in dicts or tuples. {_HOW}"
            )
        self._history = max(part.history for part in parts)

    @classmethod
    def n_step(cls, table: str, n_step: int) -> list["Pattern"]:
        """As `create_n_step_transition_config`: a span's two ends, with its rewards not yet summed."""
        whole_number("n_step", n_step)

        def span(m: int, when: Callable[[int, bool], bool] | None) -> "Pattern":
            first, taken = slice(-m - 1, -m), slice(-m - 1, -1)
            where = (slice(-m - 1, None, m), first, taken, taken, first, first)
            return cls(table, lambda s: Step(*(field[at] for field, at in zip(s, where, strict=True))), when)

        def shorter(m: int) -> "Pattern":
            return span(m, lambda index, is_last: index == m or is_last)

        return [span(n_step, None), *map(shorter, range(n_step - 1, 0, -1))]

    @classmethod
    def sequence(cls, table: str, length: int, period: int = 1, end: str = "truncate") -> list["Pattern"]:
        """As `create_sequence_config`, whose "write" repeats a last window that falls on the period."""
        end = checked_end(length, period, end)
        if end not in ("truncate", "write"):
            raise ValueError(f'Patterns neither pad nor cross episodes. For end="{end}", use sequences().')

        def last(n: int, when: Callable[[int, bool], bool]) -> "Pattern":
            return cls(table, lambda s: Step(*(field[-n:] for field in s)), when)

        def tail(n: int) -> "Pattern":
            return last(n, lambda index, is_last: is_last and tail_length(index + 1, length, period) == n)

        full = last(length, lambda index, _: (index + 1 - length) % period == 0)
        if end == "write":
            return [full, last(length, lambda _, is_last: is_last)]
        return [full, *map(tail, range(1, length))]


def _marking_last(episode: Iterable[Step]) -> Iterator[tuple[Step, bool]]:
    steps = iter(episode)
    step = next(steps, None)
    while step is not None:
        following = next(steps, None)
        yield step, following is None
        step = following


def _item(layout: Any, recent: list[Step]) -> Any:
    return map_leaves(lambda part: part.value(recent), layout)


def structured(episodes: Episodes, patterns: Iterable[Pattern]) -> Iterator[tuple[str, Any]]:
    """`(table, item)` pairs. After each step the patterns are tried in their order."""
    chosen = list(patterns)
    if not chosen or not all(isinstance(pattern, Pattern) for pattern in chosen):
        raise ValueError(
            "patterns is a flat list of Patterns, such as [*Pattern.n_step('replay', 3), other]."
        )

    def items() -> Iterator[tuple[str, Any]]:
        for episode in episodes:
            recent: deque[Step] = deque(maxlen=max(pattern._history for pattern in chosen))
            with skipping_discarded():
                for index, (step, is_last) in enumerate(_marking_last(episode)):
                    recent.append(step)
                    for pattern in chosen:
                        ready = len(recent) >= pattern._history
                        if ready and (pattern._when is None or pattern._when(index, is_last)):
                            yield pattern.table, _item(pattern._layout, list(recent))

    return items()
