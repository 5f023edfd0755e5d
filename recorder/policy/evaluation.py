"""Trials of several policies in a random order, recorded into a dataset of their own."""

import hashlib
import os
import re
import secrets
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from recorder.client import Client, ControlError
from recorder.curate.trials import METHOD, Comparison, compare, discarded_trials
from recorder.policy.attendance import RESUME, Attendance, Operator, Stopped
from recorder.policy.episode import PolicyEpisode
from recorder.policy.homing import go_home
from recorder.policy.order import (
    KEY,
    Standing,
    TrialNote,
    is_on_task,
    note_of,
    policy_of,
    remaining,
    standing,
)
from recorder.policy.runner import Location, OutcomeFn, run_policy, warm_up
from recorder.policy.server_link import check_keys
from recorder.policy.translation import PolicyError
from recorder.schema.episodes import Episode
from recorder.schema.prompts import WITHHELD
from recorder.schema.words import tidy
from recorder.store import ReplayBuffer

MAX_POLICIES, MAX_TRIALS = 16, 10_000


def evaluate(
    client: Client,
    servers: Mapping[str, str],
    trials: int,
    *,
    export: Location | Mapping[str, Location] | None = None,
    task: str | None = None,
    seconds: float = 60.0,
    seed: int | None = None,
    out: Location | None = None,
    metadata: Mapping[str, Any] | None = None,
    reset_fn: Callable[[Client], None] | None = None,
    outcome_fn: OutcomeFn | None = None,
    changed_rig: bool = False,
    operator: Operator | None = None,
) -> Comparison:
    """Run each policy `trials` times on the enabled arms. `servers` has each one's address by its name."""
    _check(servers, trials, export)
    check_keys(servers)
    operator, names = operator or Operator(), sorted(servers)
    exports = export if isinstance(export, Mapping) else dict.fromkeys(servers, export)
    tried = [warm_up(client, servers[n], exports.get(n), task, n, changed_rig=changed_rig) for n in names]
    if len(tasks := {tidy(episode.task) for episode in tried}) > 1:
        raise PolicyError("The policies' exports name different tasks.", fix="Choose one with --task.")
    words, total = tasks.pop(), trials * len(names)
    home, dataset = _datasets(client.status(), names, out)
    if not (notes := remaining(_trials_in(dataset), names, words, trials, seed)):
        return _result(dataset, words)
    if out is not None:
        _check_blind(dataset, names)
    warnings = list(dict.fromkeys(warning for episode in tried for warning in episode.warnings))
    common = [warning for warning in warnings if all(warning in episode.warnings for episode in tried)]
    operator.begin(client, dataset, len(notes), total, warnings)

    def look() -> Standing:
        return standing(_trials_in(dataset), names, words, trials, notes[0].seed)

    def prepare() -> None:
        go_home(client, tried[0].starts)
        if reset_fn:
            reset_fn(client)

    def hide(episode: PolicyEpisode) -> None:
        episode.shown_warnings = common

    def run(note: TrialNote) -> Mapping[str, Any]:
        name = policy_of(note)
        try:
            return run_policy(
                client,
                servers[name],
                export=exports.get(name),
                changed_rig=changed_rig,
                task=words,
                seconds=seconds,
                name=name,
                metadata={**(metadata or {}), KEY: msgspec.to_builtins(note)},
                outcome_fn=outcome_fn,
                before=hide,
            )
        except PolicyError as error:  # its words have the server's address, and may have the server's own
            raise PolicyError(
                f"Trial {note.trial + 1} is void, as a policy's server could not be used or no longer fits "
                "the rig.",
                fix="Check the servers. The same command, when run again, says what is wrong.",
            ) from error

    attendance = Attendance(client, operator, secrets.randbits(48), total)
    about = {"path": dataset, "home": home, "task": words, "total": total, "seconds": float(seconds)}
    first = {"trial": notes[0].trial + 1, "done": total - len(notes), "attended": operator.is_present}
    client.request("evaluate", run=attendance.run, **about, **first)
    shown: dict[str, Any] = {}
    try:
        _Trials(client, attendance, dataset, look, prepare, run).run_all()
        result = _result(dataset, words)
        shown = {"table": result.table, "remarks": [*map(str, result.differences), METHOD]}
        return result
    finally:
        client.request("conclude", run=attendance.run, **shown)


class _Trials:
    """The dataset alone says what is left to do, so it is read again whenever the operator has had a say."""

    def __init__(
        self,
        client: Client,
        attendance: Attendance,
        dataset: str,
        look: Callable[[], Standing],
        prepare: Callable[[], None],
        run: Callable[[TrialNote], Mapping[str, Any]],
    ) -> None:
        self._client, self._attendance, self._dataset = client, attendance, dataset
        self._look, self._prepare, self._run = look, prepare, run

    def run_all(self) -> None:
        attendance, trouble = self._attendance, ""
        while True:
            now = self._look()
            answer, trouble = attendance.ask(now.prompt("home" if now.next else "finish", trouble)), ""
            if answer != "go_on" or self._look().next != now.next:
                continue
            if now.next is None:
                return
            try:
                self._one(now, now.next)
            except Stopped:
                raise
            except (ControlError, PolicyError) as error:
                if not (attendance.is_attended or attendance.is_paused()):
                    raise
                trouble = error.what

    def _one(self, now: Standing, note: TrialNote) -> None:
        attendance, client = self._attendance, self._client
        attendance.show(now.prompt("homing"))
        self._prepare()
        if attendance.ask(now.prompt("scene")) != "go_on" or self._look().next != note:
            return
        attendance.show(now.prompt("trial"))
        verdict = self._run(note)
        is_stored = verdict.get("saved") and not verdict.get("discarded")
        if is_stored and verdict["status"] == "complete":
            if not verdict["outcome"] and (outcome := attendance.judge(now.prompt("judge"), verdict["id"])):
                client.label(verdict["id"], outcome)
        elif is_stored and (verdict.get("cause") in ("latched", "disabled") or verdict.get("bad_actions")):
            client.label(verdict["id"], "failure")
        elif verdict.get("cause") != "voided" and not verdict.get("discarded"):
            why = verdict["reason"].rstrip(".")
            record = f"{self._dataset}/episodes/{verdict['id']}.json"
            more = f"`{WITHHELD}` in {record} has the details. " * (verdict.get("cause") == "policy_server")
            raise PolicyError(
                f"Trial {note.trial + 1} is void, and will be done again: {why}.", fix=more + RESUME
            )


def _check(servers: Mapping[str, str], trials: int, export: object) -> None:
    if not (1 <= len(servers) <= MAX_POLICIES and 1 <= trials <= MAX_TRIALS):
        raise PolicyError(
            f"An evaluation has 1 to {MAX_POLICIES} policies, and 1 to {MAX_TRIALS:,} trials of each."
        )
    for name in (name for name in servers if not re.fullmatch(r"\w[\w.-]{0,39}", name)):
        raise PolicyError(f"A policy's name is up to 40 letters, digits, '_', '.' and '-', not {name!r}.")
    if isinstance(export, Mapping) and (unknown := export.keys() - servers.keys()):
        raise PolicyError(f"An export is given for {unknown.pop()}, which no server is named.")


def _check_blind(dataset: str, names: list[str]) -> None:
    for name in names if names[1:] else ():
        if re.search(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", os.path.basename(dataset), re.I):
            raise PolicyError(
                f"The operator sees the name of {dataset}, and it has the policy {name} in it.",
                fix="Give --out a name without it. To go on with the trials there, rename the folder first.",
            )


def _datasets(status: Mapping[str, Any], names: list[str], out: Location | None) -> tuple[str, str]:
    """The one to go back to, and the evaluation's. The recorder may not yet have left an earlier one's."""
    current = (status.get("evaluation") or {}).get("home") or status["dataset"]
    if out is not None:
        return current, os.path.abspath(os.path.expanduser(out))
    suffix = "-eval-" + hashlib.sha256(" ".join(names).encode()).hexdigest()[:8]
    home = os.path.normpath(current).removesuffix(suffix)
    return home, home + suffix


def _trials_in(dataset: str) -> list[Episode]:
    is_new = not os.path.isdir(dataset) or not os.listdir(dataset)
    return [] if is_new else [episode for episode in ReplayBuffer(dataset).episodes if note_of(episode)]


def _result(dataset: str, task: str) -> Comparison:
    """A trial whose task has been relabelled is still a trial of this evaluation."""
    kept, discarded = (
        [msgspec.structs.replace(each, task=task) for each in episodes if is_on_task(each, task)]
        for episodes in (_trials_in(dataset), discarded_trials(dataset))
    )
    return next(iter(compare(kept, discarded)), Comparison(task, []))
