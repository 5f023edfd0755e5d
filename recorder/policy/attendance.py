"""The runner's line to an evaluation's operator, who answers on the page, by pedal or at the terminal."""

import contextlib
import time
from collections.abc import Generator

import msgspec

from recorder.client import Client
from recorder.policy.translation import PolicyError
from recorder.schema.episodes.labels import Outcome
from recorder.schema.prompts import Act, Prompt

RESUME = "Run the same command again to go on."
POLL_S = 0.05


class Stopped(PolicyError):
    """The evaluation was ended from outside."""


class Operator:
    """Whoever attends the trials. It is never told which policy runs. This base class waits for nobody."""

    is_present = False

    def begin(self, client: Client, dataset: str, left: int, total: int, warnings: list[str]) -> None:
        """Everything has been checked, and nothing has moved."""

    def answers(self, prompt: Prompt, total: int) -> Generator[Act | None, None, None]:
        """About every `POLL_S`, its answer if it has one. It is closed once anybody's has been taken."""
        while True:
            yield "failure" if prompt.phase == "judge" else "go_on"
            time.sleep(POLL_S)

    def refused(self, why: str) -> None:
        """The rig is not ready to go on."""
        raise PolicyError(f"{why}.", fix=RESUME)


class Attendance:
    """Every answer goes through the daemon, which takes the first one and holds them all during a pause."""

    def __init__(self, client: Client, operator: Operator, run: int, total: int) -> None:
        self._client, self._operator, self._total = client, operator, total
        self.run, self.is_attended = run, operator.is_present

    def show(self, prompt: Prompt, act: Act | None = None) -> str | None:
        reply = self._client.request("attend", run=self.run, prompt=msgspec.to_builtins(prompt), act=act)
        if reply["answer"] == "end":
            raise Stopped(
                f"The evaluation was ended after {prompt.done} of {self._total} trials.", fix=RESUME
            )
        if reply["obstacles"]:
            self._operator.refused(reply["obstacles"][0])
        return reply["answer"]

    def ask(self, prompt: Prompt) -> str:
        """The act that answers it, or "changed" if a trial has been voided or discarded meanwhile."""
        with contextlib.closing(self._operator.answers(prompt, self._total)) as answers:
            return next(filter(None, (self.show(prompt, act) for act in answers)))

    def judge(self, prompt: Prompt, episode_id: str) -> Outcome | None:
        """None if the trial was voided instead."""
        answer = self.ask(msgspec.structs.replace(prompt, last=episode_id, last_trial=prompt.trial))
        return "success" if answer == "success" else "failure" if answer == "failure" else None

    def is_paused(self) -> bool:
        return bool((self._client.status().get("evaluation") or {}).get("paused"))
