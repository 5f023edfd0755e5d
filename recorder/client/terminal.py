"""Taking orders from a person at a terminal, in ways that no typed or pasted text can imitate."""

import contextlib
import itertools
import math
import os
import select
import sys
import termios
import time
import tty
from collections import deque
from collections.abc import Iterator

import typer

from recorder.schema.errors import UserError
from recorder.schema.words import printable

_QUIET_S = 1.0  # a key that comes sooner after another is part of a text
_DELAY_S = (0.15, 1.2)  # keyboards wait about this long before they repeat a key
_REPEAT_S, _REPEATS = 0.11, 5  # and then repeat it faster than a finger can tap
_RELEASED_S = 0.7  # a shorter gap in the repeats may be the network's
_MAX_BUNCH = 8  # repeats can arrive together, but more than this is a paste


class HeldKeys:
    """Tells a held key from text. A terminal reports no release, so it goes by the keyboard's repeats."""

    def __init__(self) -> None:
        self._key, self._is_spent = "", False
        self._times_s: deque[float] = deque([-math.inf], maxlen=_REPEATS + 2)
        self._text_s = -math.inf  # when another key was last typed

    def is_amid_text(self, now_s: float) -> bool:
        return now_s - self._text_s < _QUIET_S

    def hear(self, typed: str, now_s: float) -> str | None:
        """`typed` is what one read gave. Returns the key once, when it has proved to be held."""
        key = typed[0] if len(set(typed)) == 1 and len(typed) <= _MAX_BUNCH else ""
        times_s = self._times_s
        if key != self._key or (self._is_spent and now_s - times_s[-1] > _RELEASED_S):
            if not self._is_spent:
                self._text_s = times_s[-1]
            self._is_spent = False
            times_s.clear()
            times_s.append(-math.inf)
        self._key = key
        times_s.append(now_s)
        if not key or self._is_spent or len(times_s) < _REPEATS + 2 or self.is_amid_text(times_s[1]):
            return None
        before_s, delay_s, *gaps_s = (later - earlier for earlier, later in itertools.pairwise(times_s))
        self._is_spent = _DELAY_S[0] <= delay_s <= _DELAY_S[1] and max(gaps_s) <= _REPEAT_S < before_s
        return key if self._is_spent else None


@contextlib.contextmanager
def single_keys() -> Iterator[int]:
    """The terminal's descriptor, which gives each key at once. What was typed before is dropped."""
    keys = sys.stdin.fileno()
    before = termios.tcgetattr(keys)
    tty.setcbreak(keys, termios.TCSAFLUSH)
    try:
        yield keys
    finally:
        termios.tcsetattr(keys, termios.TCSAFLUSH, before)


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def ask(question: str) -> str:
    """One line, which was typed after the question was put."""
    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    answer = typer.prompt(question, default="", show_default=False, prompt_suffix=" ", err=True)
    return str(answer).strip().lower()


def agree(what_moves: str) -> None:
    """Returns only if the person says yes. A pipe is nobody, whatever it holds."""
    if not sys.stdin.isatty():
        raise UserError(
            printable(f"{what_moves} That needs a yes, and there is no terminal."),
            fix="In a script, add --yes.",
        )
    say(what_moves)
    if ask("Go on? [y/N]") not in ("y", "yes"):
        raise typer.Abort


def _typed(keys: int, timeout_s: float) -> str:
    if not select.select([keys], [], [], timeout_s)[0]:
        return ""
    if not (typed := os.read(keys, 4096)):
        raise typer.Abort
    return typed.decode(errors="replace").replace("\r", "\n")


def enters(text: str, period_s: float) -> Iterator[bool]:
    """Once a period or sooner, whether Enter was held. Where keys do not repeat, a line of `y` serves too."""
    held, line = HeldKeys(), ""
    with single_keys() as keys:
        say(text)
        while True:
            line += (typed := _typed(keys, period_s))
            yield bool(typed) and (held.hear(typed, time.monotonic()) == "\n" or line.lower() == "y\n")
            line = line.rpartition("\n")[2][-2:]


def lines(question: str, period_s: float) -> Iterator[str]:
    """Once a period or sooner, the line that has been typed or "". After a line, it asks again."""
    while True:
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
        say(question)
        while not (line := _typed(sys.stdin.fileno(), period_s)):
            yield ""
        yield line.strip().lower()
