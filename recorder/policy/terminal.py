"""The operator of a run or an evaluation, as a person at a terminal."""

from collections.abc import Iterable, Mapping
from typing import Any

from recorder.client import Client
from recorder.client.terminal import agree, ask, say, wait_for_enter
from recorder.policy.evaluation import RESUME, Operator
from recorder.policy.translation import PolicyError
from recorder.schema.episodes.labels import Outcome


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        say(f"WARNING: {warning}.")


class TerminalOperator(Operator):
    """Says what happens next. Unless it is told not to, it asks before each motion, and for each outcome."""

    def __init__(self, *, asks: bool) -> None:
        self._asks = asks

    def begin(self, dataset: str, left: int, total: int, warnings: list[str]) -> None:
        warn(warnings)
        say(f"{left} of {total} trials are to do. They are recorded in {dataset}")
        if self._asks:
            agree("Before each, the grippers and arms go home. Then a policy moves them.")

    def before_homing(self, client: Client) -> None:
        while stopped := [
            f"{name} is {each['gate']}" + f" ({each['gate_reason']})" * bool(each["gate_reason"])
            for name, each in client.status()["devices"].items()
            if name in client.arms and each["gate"] != "enabled"
        ]:
            what = f"{stopped[0]}. Clear the cause, then reset and enable it."
            if not self._asks:
                raise PolicyError(what, fix=RESUME)
            say(what)
            ask("Press Enter when it is enabled.")
        if self._asks:
            wait_for_enter("Hold Enter to send the grippers and the arms home.")

    def before_trial(self, client: Client, number: int, total: int, *, is_new_round: bool) -> None:
        console = client.status()["console_url"]
        ghost = f"Ghost (G) at {console.partition('?')[0]}" if console else "The console's ghost"
        same = f"Set the scene as the last trial began. {ghost} shows it."
        say(f"Trial {number} of {total}. {'Set a new scene.' if is_new_round else same}")
        if self._asks:
            wait_for_enter(
                "Hold Enter to start. End it early with Success or Failure on the console or a pedal."
            )

    def judge(self, verdict: Mapping[str, Any]) -> Outcome:
        while self._asks:
            if (answer := ask("Success or failure? [s/f]")) in ("s", "success", "f", "failure"):
                return "success" if answer[0] == "s" else "failure"
        return "failure"
