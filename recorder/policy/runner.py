"""The loop between an episode and a policy's server."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from recorder.client import Client, Observation
from recorder.policy.episode import PolicyEpisode
from recorder.policy.matching import read_contract
from recorder.policy.server_link import ServerFault, ServerLink
from recorder.policy.translation import BadActions, PolicyError
from recorder.schema.episodes.labels import Outcome

OutcomeFn = Callable[[Observation], Outcome | None]
Location = str | os.PathLike[str]
FIRST_REPLY_S, REPLY_S = 120.0, 10.0  # a model is often compiled on its first request


def run_policy(
    client: Client,
    server: str,
    *,
    export: Location | None = None,
    task: str | None = None,
    seconds: float | None = None,
    name: str | None = None,
    metadata: Mapping[str, Any] | None = None,
    outcome_fn: OutcomeFn | None = None,
    changed_rig: bool = False,
    before: Callable[[PolicyEpisode], None] | None = None,
) -> dict[str, Any]:
    """Record one episode of a served policy on the enabled arms, and return its verdict.

    `before` is called once everything has been checked, and before anything moves.
    """
    with _connected(client, server, export, task, name, changed_rig) as (link, episode):
        if before:
            before(episode)
        about = {"server": link.address, "server_metadata": link.metadata}
        about["export"] = export and os.path.abspath(os.path.expanduser(export))
        deadline = _Deadlines(episode, link, seconds)
        episode.start(name or link.address, {**about, **(metadata or {})}, watch=deadline.watch)
        outcome = None
        try:
            outcome = _drive(episode, link, deadline, outcome_fn)
        except (ServerFault, BadActions) as fault:
            episode.end(reason=fault.what, cause="policy_server")
        except BaseException as error:
            episode.end(reason=f"its runner was stopped by {type(error).__name__} {error}".strip()[:1000])
            raise
        finally:
            verdict = episode.stop(outcome)
        return verdict


@contextlib.contextmanager
def _connected(
    client: Client,
    server: str,
    export: Location | None,
    task: str | None,
    name: str | None,
    changed_rig: bool,
) -> Iterator[tuple[ServerLink, PolicyEpisode]]:
    """The export is read first, so that a wrong one is named even while the server is down."""
    contract = None if export is None else read_contract(export)
    with ServerLink(server, name=name) as link:
        episode = PolicyEpisode(
            client, contract, task=task, server_options=link.server_options, changed_rig=changed_rig
        )
        yield link, episode


class _Deadlines:
    """Ends the episode when its time is up or the server has let it down, and then frees the waiting loop."""

    def __init__(self, episode: PolicyEpisode, link: ServerLink, seconds: float | None) -> None:
        self._episode, self._link, self._seconds, self._start_s = episode, link, seconds, 0.0
        self.asked_s: float | None = None  # since when no usable answer has come

    def watch(self) -> None:
        episode, now_s = self._episode, time.monotonic()
        self._start_s = self._start_s or now_s  # the episode may have had to wait before it could start
        patience_s = REPLY_S if episode.heeded_s else FIRST_REPLY_S
        waited_s = 0 if (asked_s := self.asked_s) is None else now_s - max(asked_s, episode.heeded_s)
        is_over = self._seconds is not None and now_s > self._start_s + self._seconds
        if not episode.running:
            self._link.close()
        elif waited_s > patience_s or (is_over and not episode.heeded_s and asked_s):
            why = f"The policy server gave no answer in time to act on for {waited_s:.1f} s."
            episode.end(reason=why, cause="policy_server")
        elif is_over:
            if (held_s := now_s - episode.planned_until_s) > 1 and waited_s > 1:
                episode.warnings.append(
                    f"the arm held for the last {min(held_s, waited_s):.0f} s, waiting for the server"
                )
            episode.end()


def _drive(
    episode: PolicyEpisode, link: ServerLink, deadline: _Deadlines, outcome_fn: OutcomeFn | None
) -> Outcome | None:
    due_s = 0.0
    while (request := episode.observe(after_s=due_s)) is not None:
        assert episode.seen is not None
        if outcome_fn and (outcome := outcome_fn(episode.seen)):
            return outcome
        seen_s = episode.seen.time_s[-1]
        deadline.asked_s = deadline.asked_s or time.monotonic()
        if episode.act(link.infer(request)):
            deadline.asked_s = None
            # Half of a chunk is used, as policies are usually run. A slow server is asked sooner, so that its
            # next answer still comes before this one runs out.
            end_s, latency_s = episode.planned_until_s, time.monotonic() - seen_s
            due_s = min((seen_s + end_s) / 2, end_s - 2 * latency_s - episode.period_s)
    return None


def warm_up(
    client: Client,
    server: str,
    export: Location | None,
    task: str | None,
    name: str,
    *,
    changed_rig: bool = False,
) -> PolicyEpisode:
    """Check that a policy answers and fits the rig, so that no trial pays for its first request."""
    with _connected(client, server, export, task, name, changed_rig) as (link, episode):
        timer = threading.Timer(FIRST_REPLY_S, link.close)
        timer.start()
        try:
            episode.rehearse(link.infer)
        except (ServerFault, BadActions) as fault:
            what = f"It gave no answer in {FIRST_REPLY_S:g} s." if timer.finished.is_set() else fault.what
            raise PolicyError(f"Nothing was moved, since {link.address} cannot be used. {what}") from fault
        finally:
            timer.cancel()
    return episode
