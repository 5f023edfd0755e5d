"""How each policy did: its trials sorted by result, its success rate, and whether two rates differ."""

import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, get_args

import msgspec
import numpy as np

from recorder.schema.episodes import Episode
from recorder.schema.flags import CONTROL_POLICY, CONTROL_TELEOP, steps_by_controller
from recorder.store import DatasetError, ReplayBuffer
from recorder.store.format.paths import DatasetPaths
from recorder.store.write.trash import discarded_episodes

Result = Literal["success", "assisted", "latched", "failure", "void", "discarded"]
SIGNIFICANT = 0.05
UNNAMED = "(unnamed)"
METHOD = (
    "The rate is successes with no help, of all trials. Assisted and latched trials count against it. "
    "The interval is Wilson's, and p is from Fisher's exact test, two-sided, with Holm's correction."
)


def result_of(episode: Episode) -> Result:
    """A trial is void if it says nothing of the policy: it was excluded, never judged, or the rig failed."""
    if episode.excluded:
        return "void"
    if episode.cause in ("latched", "disabled"):  # a person who stops the arm has seen a collision coming
        return "latched"
    if episode.counts.get("bad_actions"):
        return "failure"
    if episode.outcome is None:
        return "void"
    return "failure" if episode.outcome == "failure" else "assisted" if episode.takeovers else "success"


@dataclass
class Score:
    """One policy on one task."""

    policy: str
    results: Counter[Result] = field(default_factory=Counter)

    @property
    def trials(self) -> int:
        return self.results.total() - self.results["void"] - self.results["discarded"]

    @property
    def successes(self) -> int:
        return self.results["success"]

    @property
    def interval(self) -> tuple[float, float]:
        """Of the success rate, at 95% confidence."""
        from scipy.stats import binomtest

        if not self.trials:
            return 0.0, 1.0
        low, high = binomtest(self.successes, self.trials).proportion_ci(1 - SIGNIFICANT, "wilson")
        return float(low), float(high)

    @property
    def rate(self) -> str:
        low, high = self.interval
        return f"{self.successes / self.trials:.0%} ({low:.0%} to {high:.0%})" if self.trials else "-"


@dataclass(frozen=True)
class Difference:
    better: Score
    worse: Score
    p: float

    def __str__(self) -> str:
        a, b, p = self.better.policy, self.worse.policy, f"p = {self.p:.2g}"
        if self.p < SIGNIFICANT:
            return f"{a} did better than {b}, and the difference is significant ({p})."
        return f"The difference between {a} and {b} is not significant ({p})."


@dataclass(frozen=True)
class Comparison:
    """Every policy that was tried on one task."""

    task: str
    scores: list[Score]

    @property
    def differences(self) -> list[Difference]:
        from scipy.stats import fisher_exact

        tried = sorted((s for s in self.scores if s.trials), key=lambda s: -s.successes / s.trials)
        pairs = list(itertools.combinations(tried, 2))
        ps = [fisher_exact([[s.successes, s.trials - s.successes] for s in pair]).pvalue for pair in pairs]
        # Among many pairs, one would pass by luck. Holm's steps keep that chance at the level for them all.
        order = np.argsort(ps, kind="stable")
        corrected = np.maximum.accumulate(np.take(ps, order) * np.arange(len(ps), 0, -1)).clip(max=1)
        return [
            Difference(pairs[at][0], pairs[at][1], float(p)) for at, p in zip(order, corrected, strict=True)
        ]

    @property
    def table(self) -> list[tuple[str, ...]]:
        """With its heading, for the terminal and the report alike."""
        heading = ("Policy", "Trials", *(each.title() for each in get_args(Result)), "Rate (95% interval)")
        counts = ([s.trials, *(s.results[each] for each in get_args(Result))] for s in self.scores)
        return [
            heading,
            *((s.policy, *map(str, n), s.rate) for s, n in zip(self.scores, counts, strict=True)),
        ]

    def __str__(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self.table, strict=True)]
        rows = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in self.table)
        return "\n".join([*rows, *map(str, self.differences), METHOD])


def compare(trials: Iterable[Episode], discarded: Iterable[Episode] = ()) -> list[Comparison]:
    tasks: dict[str, dict[str, Score]] = defaultdict(dict)
    results: list[tuple[Episode, Result]] = [(episode, result_of(episode)) for episode in trials]
    results += [(episode, "discarded") for episode in discarded]
    for episode, result in results:
        name = episode.policy or UNNAMED
        tasks[episode.task or ""].setdefault(name, Score(name)).results[result] += 1
    return [Comparison(task, [scores[name] for name in sorted(scores)]) for task, scores in tasks.items()]


def trials_in(buffer: ReplayBuffer) -> Iterator[Episode]:
    """The episodes that a policy drove. Where the record does not say who had the arms, the steps do."""
    for index, episode in enumerate(buffer.episodes):
        if episode.takeovers is None and "control" in buffer.quality:
            try:
                control = buffer.quality["control"][buffer.get_episode_slice(index)]
            except DatasetError:
                continue
            helped = (control == CONTROL_TELEOP) & np.logical_or.accumulate(control == CONTROL_POLICY)
            episode = msgspec.structs.replace(
                episode, control_steps=steps_by_controller(control), takeovers=int(helped.any())
            )
        if is_trial(episode):
            yield episode


def discarded_trials(path: str | os.PathLike[str]) -> list[Episode]:
    """A table that hid them would reward whoever discards a policy's failures."""
    return list(filter(is_trial, discarded_episodes(DatasetPaths(path))))


def is_trial(episode: Episode) -> bool:
    return bool(episode.policy or episode.control_steps.get("policy"))
