"""One evaluation as the daemon sees it: the runner's prompt, and the operator's answer. No I/O."""

from collections.abc import Sequence
from typing import Any

import msgspec

from recorder.daemon.control.requests import Evaluate
from recorder.schema.prompts import Act, Prompt

SETTLE_NS = 1_000_000_000  # a press that comes sooner was meant for the prompt before
_GO_ON_LIFE_NS = 3_000_000_000  # a runner that has stood still must not move the arm long after the press
_ACTS: dict[str, tuple[Act, ...]] = {
    "home": ("go_on",),
    "scene": ("go_on",),
    "finish": ("go_on",),
    "trial": ("success", "failure", "void"),
    "judge": ("success", "failure"),
}


class Evaluation:
    """It lasts from the runner's first request until the operator has closed its result."""

    def __init__(self, given: Evaluate, now_ns: int) -> None:
        self.given, self.prompt = given, Prompt("homing", given.trial, given.done)
        # The prompt's number and its age. No number is used again by a later evaluation.
        self.number, self._since_ns = now_ns // 1000, now_ns
        self.episode: str | None = None  # of the trial that is running, or has only just ended
        self.is_paused = self.is_over = False
        self._paused_at = self.number
        self.is_away = True  # until the recorder is back in the dataset that it came from
        self.is_stranded = False  # if that could not be opened
        self.table: Sequence[Sequence[str]] = ()
        self.remarks: Sequence[str] = ()
        self._answer: str | None = None
        self._answered_ns, self._is_spent = 0, False

    def show(self, prompt: Prompt, now_ns: int) -> None:
        if prompt == self.prompt and not self._is_spent:
            return
        # A verdict that was given just as the time ran out is still one on this trial.
        if (self.prompt.phase, prompt.phase) != ("trial", "judge"):
            self.number, self._answer, self.episode = self.number + 1, None, None
        self.prompt, self._since_ns, self._is_spent = prompt, now_ns, False

    def answer(self, answer: str, now_ns: int) -> None:
        self._answer, self._answered_ns = answer, now_ns

    def _waiting_answer(self, now_ns: int) -> str | None:
        is_stale = self._answer == "go_on" and now_ns - self._answered_ns > _GO_ON_LIFE_NS
        return None if is_stale else self._answer

    def take_answer(self, now_ns: int) -> str | None:
        if self.prompt.phase in ("homing", "trial") or not (answer := self._waiting_answer(now_ns)):
            return None
        self._answer, self._is_spent = None, True
        return answer

    def pause(self, is_paused: bool, now_ns: int) -> None:
        self.is_paused, self._since_ns, self._paused_at = is_paused, now_ns, self.number
        if self._answer == "go_on":
            self._answer = None

    def end(self, now_ns: int, remarks: Sequence[str], table: Sequence[Sequence[str]] = ()) -> None:
        self.is_over, self.is_paused, self._since_ns = True, False, now_ns
        self.table, self.remarks = table, remarks

    def has_moved_on(self, act: Act, shown: int) -> bool:
        """A pause outlasts prompts, as the trial that it cut short is put away. So do the ways out of it."""
        if act in ("resume", "end"):
            return not self._paused_at <= shown <= self.number
        return act != "pause" and shown != self.number

    def acts(self, now_ns: int, *, at_once: bool = False) -> list[Act]:
        """What can be done now. `at_once` is for the runner, which knows the prompt that it answers."""
        is_settled = at_once or now_ns - self._since_ns >= SETTLE_NS
        if self.is_over:
            return ["close"] if is_settled and not self.is_away else []
        acts: list[Act] = ["resume", "end"] if self.is_paused else ["pause"]
        is_starting = self.prompt.phase == "trial" and not self.episode
        if self._is_spent or self._waiting_answer(now_ns) or is_starting:
            return acts
        may_go_on = is_settled and not self.is_paused
        acts += [act for act in _ACTS.get(self.prompt.phase, ()) if act != "go_on" or may_go_on]
        return [*acts, "void"] if self.prompt.last else acts

    def status(self, now_ns: int, elapsed_s: float | None) -> dict[str, Any]:
        return msgspec.structs.asdict(self.prompt) | {
            "phase": "over" if self.is_over else self.prompt.phase,
            "prompt": self.number,
            "total": self.given.total,
            "attended": self.given.attended,
            "paused": self.is_paused,
            "left_s": None if elapsed_s is None else max(self.given.seconds - elapsed_s, 0.0),
            "acts": self.acts(now_ns),
            "home": self.given.home if self.is_away else None,
            "table": self.table,
            "remarks": self.remarks,
        }
