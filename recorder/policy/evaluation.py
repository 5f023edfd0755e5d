"""Trials of several policies in a random order, recorded into a dataset of their own."""

import contextlib
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from recorder.client import Client, ControlError, Observation
from recorder.client.playback import go_to
from recorder.curate.trials import Comparison, compare, discarded_trials
from recorder.policy.order import KEY, TrialNote, note_of, policy_of, remaining
from recorder.policy.runner import Location, OutcomeFn, run_policy, warm_up
from recorder.policy.server_link import check_keys
from recorder.policy.translation import PolicyError
from recorder.schema.arrays import ACTION
from recorder.schema.episodes import Episode
from recorder.schema.episodes.labels import Outcome
from recorder.schema.parts import AnyPart
from recorder.schema.words import tidy
from recorder.store import ReplayBuffer

MAX_POLICIES, MAX_TRIALS = 16, 10_000
RESUME = "Run the same command again to go on."
_GRIPPER_S, _GRIPPER_NEAR = 5.0, 0.05
_Goals = Mapping[AnyPart, Sequence[float]]


class Operator:
    """Whoever attends the trials. It is never told which policy runs. This base class asks nothing."""

    def begin(self, dataset: str, left: int, total: int, warnings: list[str]) -> None:
        """Everything has been checked, and nothing has moved."""

    def before_homing(self, client: Client) -> None:
        """It must leave the arms enabled."""

    def before_trial(self, client: Client, number: int, total: int, *, is_new_round: bool) -> None:
        """The arms are home, and the scene is to be set."""

    def judge(self, verdict: Mapping[str, Any]) -> Outcome:
        """For a trial that ended with no outcome."""
        return "failure"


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
    operator = operator or Operator()
    exports = export if isinstance(export, Mapping) else dict.fromkeys(servers, export)
    tried = [
        warm_up(client, url, exports.get(name), task, name, changed_rig=changed_rig)
        for name, url in sorted(servers.items())
    ]
    if len(tasks := {tidy(episode.task) for episode in tried}) > 1:
        raise PolicyError("The policies' exports name different tasks.", fix="Choose one with --task.")
    task, total = tasks.pop(), trials * len(servers)
    home, dataset = _datasets(client.status()["dataset"], sorted(servers), out)
    notes = remaining(_trials_in(dataset), list(servers), task, trials, seed)
    if notes:
        operator.begin(dataset, len(notes), total, list(dict.fromkeys(w for e in tried for w in e.warnings)))
    with _recording_into(client, dataset if notes else home, home):
        for note in notes:
            operator.before_homing(client)
            _home(client, tried[0].starts)
            if reset_fn:
                reset_fn(client)
            operator.before_trial(client, note.trial + 1, total, is_new_round=not note.trial % len(servers))
            if client.status()["dataset"] != dataset:
                raise PolicyError(f"The recorder has been moved away from {dataset}.", fix=RESUME)
            name = policy_of(note)
            verdict = run_policy(
                client,
                servers[name],
                export=exports.get(name),
                changed_rig=changed_rig,
                task=task,
                seconds=seconds,
                name=name,
                metadata={**(metadata or {}), KEY: msgspec.to_builtins(note)},
                outcome_fn=outcome_fn,
            )
            _conclude(client, note, verdict, operator)
    discarded = [each for each in discarded_trials(dataset) if note_of(each) and each.task == task]
    return next(iter(compare(_trials_in(dataset), discarded)), Comparison(task, []))


def _check(servers: Mapping[str, str], trials: int, export: object) -> None:
    if not (1 <= len(servers) <= MAX_POLICIES and 1 <= trials <= MAX_TRIALS):
        raise PolicyError(
            f"An evaluation has 1 to {MAX_POLICIES} policies, and 1 to {MAX_TRIALS:,} trials of each."
        )
    for name in (name for name in servers if not re.fullmatch(r"\w[\w.-]{0,39}", name)):
        raise PolicyError(f"A policy's name is up to 40 letters, digits, '_', '.' and '-', not {name!r}.")
    if isinstance(export, Mapping) and (unknown := export.keys() - servers.keys()):
        raise PolicyError(f"An export is given for {unknown.pop()}, which no server is named.")


def _datasets(current: str, names: list[str], out: Location | None) -> tuple[str, str]:
    """The one to go back to, and the evaluation's. After a kill, the recorder is still in the second."""
    suffix = "-eval-" + "-".join(names).encode()[:120].decode(errors="ignore")
    if out is not None:
        return current, os.path.abspath(os.path.expanduser(out))
    home = os.path.normpath(current).removesuffix(suffix)
    return home, home + suffix


def _trials_in(dataset: str) -> list[Episode]:
    is_new = not os.path.isdir(dataset) or not os.listdir(dataset)
    return [] if is_new else [episode for episode in ReplayBuffer(dataset).episodes if note_of(episode)]


@contextlib.contextmanager
def _recording_into(client: Client, dataset: str, home: str) -> Iterator[None]:
    client.request("open", path=dataset)
    try:
        yield
    finally:
        try:
            client.request("open", path=home)
        except ControlError as error:
            raise PolicyError(
                f"The recorder could not go back to {home}: {error}", fix="Run `recorder open` on it."
            ) from error


def _home(client: Client, starts: Mapping[str, Sequence[float]]) -> None:
    """Grippers and hands go first, so that nothing is carried home and dropped from there."""
    goals = {part: starts[part.slot] for part in client.space.parts if part.slot in starts}
    hands = {part: goal for part, goal in goals.items() if part.is_place}
    _move_hands(client, hands)
    client.take_control()  # even with no gripper, since it is refused while a hand is on the puck
    try:
        _move_grippers(client, {part: goal for part, goal in goals.items() if part not in hands})
    finally:
        client.release_control()
    client.home()
    _move_hands(client, hands)  # a hand's own home need not be where the demonstrations began


def _with_goals(client: Client, seen: Observation, goals: _Goals) -> NDArray[Any]:
    action = np.array(client.space.held(seen[ACTION][-1]))
    for part, goal in goals.items():
        action[client.space.span_of(part)] = goal
    return action


def _move_hands(client: Client, goals: _Goals) -> None:
    if goals:
        client.take_control(source="replay")
        try:
            seen = client.observe(after_s=time.monotonic())
            go_to(client, seen[ACTION][-1], _with_goals(client, seen, goals))
        finally:
            client.release_control()


def _move_grippers(client: Client, goals: _Goals) -> None:
    deadline_s, by_key = time.monotonic() + _GRIPPER_S, {part.key: goal[0] for part, goal in goals.items()}
    while True:
        seen = client.observe(after_s=time.monotonic() + 0.1)
        if not (astray := [k for k, goal in by_key.items() if abs(seen[k][-1, 0] - goal) > _GRIPPER_NEAR]):
            return
        if time.monotonic() > deadline_s:
            raise PolicyError(f"{astray[0]} did not get to {by_key[astray[0]]:g}. Free it.", fix=RESUME)
        client.schedule(_with_goals(client, seen, goals), time.monotonic() + 0.09, skip_late=True)


def _conclude(client: Client, note: TrialNote, verdict: Mapping[str, Any], operator: Operator) -> None:
    is_stored = verdict.get("saved") and not verdict.get("discarded")
    if is_stored and verdict["status"] == "complete":
        if not verdict["outcome"]:
            client.label(verdict["id"], operator.judge(verdict))
    elif is_stored and (verdict.get("cause") in ("latched", "disabled") or verdict.get("bad_actions")):
        client.label(verdict["id"], "failure")
    else:
        why = verdict["reason"].rstrip(".")
        raise PolicyError(f"Trial {note.trial + 1} is void, and will be done again: {why}.", fix=RESUME)
