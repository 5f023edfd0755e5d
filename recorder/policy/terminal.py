"""The operator of a run or an evaluation, as a person at a terminal."""

from collections.abc import Generator, Iterable

from recorder.client import Client
from recorder.client.terminal import agree, enters, lines, say
from recorder.policy.attendance import POLL_S, Operator
from recorder.schema.prompts import Act, Prompt

_OUTCOMES: dict[str, Act] = {"s": "success", "success": "success", "f": "failure", "failure": "failure"}
_TO_GO_ON = {
    "home": "Hold Enter to send the grippers and the arms home.",
    "scene": "Hold Enter to start. End it early with Success or Failure on the console or a pedal.",
    "finish": "Every trial is done. Hold Enter to see the result.",
}


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        say(f"WARNING: {warning}.")


class TerminalOperator(Operator):
    """Says what happens next. Unless it is told not to, it waits before each motion, and for each outcome."""

    def __init__(self, *, asks: bool) -> None:
        self.is_present = asks

    def begin(self, client: Client, dataset: str, left: int, total: int, warnings: list[str]) -> None:
        warn(warnings)
        say(f"{left} of {total} trials are to do. They are recorded in {dataset}")
        if self.is_present:
            agree("Before each, the grippers and arms go home. Then a policy moves them.")
            if console := client.status()["console_url"]:
                say(f"Leave this running. You can do the rest on the page at {console.partition('?')[0]}")

    def answers(self, prompt: Prompt, total: int) -> Generator[Act | None, None, None]:
        if prompt.phase == "scene":
            same = "Set the scene as in this round's first trial. The console's ghost shows it."
            say(f"Trial {prompt.trial} of {total}. {same if prompt.ghost else 'Set a new scene.'}")
        elif prompt.note:
            say(prompt.note)
        if not self.is_present:
            yield from super().answers(prompt, total)
        elif prompt.phase == "judge":
            for line in lines("Success or failure? [s/f]", POLL_S):
                yield _OUTCOMES.get(line)
        else:
            for is_held in enters(_TO_GO_ON[prompt.phase], POLL_S):
                yield "go_on" if is_held else None

    def refused(self, why: str) -> None:
        if not self.is_present:
            super().refused(why)
        say(f"Not yet: {why}.")
