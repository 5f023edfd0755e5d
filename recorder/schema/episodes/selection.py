"""Which episodes to learn from, and how each ended. A ReplayBuffer itself never filters."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from recorder.schema.episodes import Episode
from recorder.schema.errors import ExportError, OptionError
from recorder.schema.words import tidy

DRIVERS = ("teleop", "policy", "any")  # what a user can ask for
ABSENT_DEVICE, BLACK_CAMERA, UNMOVED = "with an absent device", "with a black camera", "with no motion"
_BLACK_SHARE = 0.95  # of the steps; a wrist camera may well be in the dark for a part of a task


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Which episodes a user asks for. docs/exporting.md describes each filter."""

    episodes: tuple[str, ...] | None = None
    all: bool = False
    outcome: str | None = None  # "none" takes the unlabelled
    task: str | None = None
    operator: str | None = None
    driven_by: str | None = None  # `wanted_driver` has the default
    corrections: bool = False

    def __post_init__(self) -> None:
        if self.outcome not in (None, "success", "failure", "none"):
            raise OptionError(f"--outcome is success, failure or none, not {self.outcome!r}.")
        if self.driven_by not in (None, *DRIVERS):
            raise OptionError(f"--driven-by is teleop, policy or any, not {self.driven_by!r}.")
        if self.corrections and self.driven_by == "any":
            raise OptionError(
                "With --driven-by any, each rollout is taken whole. Leave out that or --corrections."
            )
        if self.episodes is not None and self.all:
            raise OptionError("Give --episodes or --all, not both.")
        if self.episodes is not None and not self.episodes:
            raise OptionError("--episodes names nothing. Give a list with commas, or leave it out.")

    @property
    def wanted_driver(self) -> str:
        """Who drove the episodes to take whole. To name episodes, or all, is to ask for any."""
        return self.driven_by or ("any" if self.all or self.episodes else "teleop")


def why_not(episode: Episode, options: Selection, devices: set[str]) -> str | None:
    """As far as its record, once completed, and its label tell."""
    if options.episodes is not None and episode.id not in options.episodes:
        return "not asked for"
    if episode.damage:
        return "damaged"
    if episode.status == "recording":
        if options.episodes is not None:
            raise ExportError(
                f"Episode {episode.id} is still being recorded. Stop it, or after a crash run "
                "`recorder repair`."
            )
        return "still recording"
    if options.task is not None and (episode.task or "") != tidy(options.task):
        return "of another task"
    if options.operator is not None and (episode.operator or "") != tidy(options.operator):
        return "by another operator"
    if options.outcome is not None and (episode.outcome or "none") != options.outcome:
        return "with another outcome"
    # A failed trial has corrections worth keeping, and a failed demonstration has not.
    is_cut_up = options.corrections and driver_of(episode) == "policy"
    keep_failures = bool(options.outcome) or is_cut_up
    if not (options.all or options.episodes) and (
        why := why_unusable(episode, devices, keep_failures=keep_failures)
    ):
        return why
    if is_cut_up:
        return None
    if options.corrections and options.driven_by != "teleop":
        return "without corrections"
    return why_not_driven(episode, options.wanted_driver)


def driver_of(episode: Episode) -> str:
    """A policy or a replay, if one had an arm on any step. Every other episode is a demonstration."""
    if re.search(r"\.c\d+$", episode.id):  # an exported correction, which may begin with a policy's steps
        return "teleop"
    return next((name for name in ("policy", "replay") if episode.control_steps.get(name)), "teleop")


def why_not_driven(episode: Episode, driven_by: str) -> str | None:
    driver = driver_of(episode)
    if driven_by in ("any", driver):
        return None
    return "driven by teleop" if driver == "teleop" else f"driven by a {driver}"


def black_cameras(episode: Episode) -> set[str]:
    """Those that showed nothing throughout."""
    dark = episode.counts.get("dark_steps")
    counts = dark.items() if isinstance(dark, dict) else ()
    return {name for name, n in counts if isinstance(n, int) and n >= max(_BLACK_SHARE * episode.steps, 1)}


def why_unusable(episode: Episode, devices: Collection[str], *, keep_failures: bool = False) -> str | None:
    """Why nothing should be learned from what `devices` gave in this episode, whoever drove it."""
    reasons = {
        "damaged": episode.damage,
        episode.status: episode.status != "complete",
        "excluded": episode.excluded,
        "failed": episode.outcome == "failure" and not keep_failures,
        ABSENT_DEVICE: any(name in devices for name in episode.absent),
        BLACK_CAMERA: any(name in devices for name in black_cameras(episode)),
        UNMOVED: episode.counts.get("unmoved_steps"),
        "with lost tracking": episode.counts.get("untracked_steps"),
    }
    return next((why for why, applies in reasons.items() if applies), None)


def is_usable(
    episode: Episode, devices: Collection[str] = (), *, keep_failures: bool = False, driven_by: str = "teleop"
) -> bool:
    return not (
        why_unusable(episode, devices, keep_failures=keep_failures) or why_not_driven(episode, driven_by)
    )


def is_terminated(episode: Episode) -> bool:
    """Whether the task ended, so that nothing is to be bootstrapped from the last observation."""
    # A label given afterwards means what it would have at `stop`, unless a client chose the ending.
    labelled = episode.outcome is not None and not episode.has_rewards
    return episode.status == "complete" and (episode.ending == "terminated" or labelled)


def outcome_rewards(episode: Episode, n_transitions: int) -> NDArray[np.float32]:
    """For an episode that stores no rewards: 1 for the last transition of a success, and otherwise 0."""
    rewards = np.zeros(n_transitions, np.float32)
    rewards[-1:] = episode.outcome == "success"
    return rewards


def reward_source(episode: Episode, stored: NDArray[Any] | None) -> str:
    """One of "stored", "outcome" and "none"."""
    # Another program's store has no record to say that it has rewards. Ours holds zeros unless it has.
    if stored is not None and (episode.has_rewards or stored.any()):
        return "stored"
    return "outcome" if episode.outcome else "none"


def without_its_end(episode: Episode) -> Episode:
    """For a part that stops earlier. It has not earned the outcome, and its task has not ended."""
    return msgspec.structs.replace(episode, outcome=None, ending="truncated")
