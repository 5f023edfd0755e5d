"""Which policy runs in which trial, and which trials are still to do. No I/O."""

import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import msgspec

from recorder.curate.trials import result_of
from recorder.policy.translation import PolicyError
from recorder.schema.episodes import Episode
from recorder.schema.prompts import Phase, Prompt

KEY = "evaluation"
_SAID = {
    "success": "was a success",
    "assisted": "was a success, with help",
    "latched": "ended in a stop, which counts as no success",
    "failure": "was a failure",
    "void": "is void, and will be done again",
}


class TrialNote(msgspec.Struct, frozen=True):
    """What a trial's metadata holds. The episodes are the only record, so an evaluation can always resume."""

    policies: tuple[str, ...]
    seed: int
    trial: int  # from 0
    task: str | None = None  # as the policies were told it, since an episode's own can be relabelled


def note_of(episode: Episode) -> TrialNote | None:
    try:
        return msgspec.convert(episode.metadata.get(KEY), TrialNote)
    except msgspec.ValidationError:
        return None


def is_on_task(episode: Episode, task: str) -> bool:
    return (note := note_of(episode)) is not None and task in (note.task, episode.task)


def policy_of(note: TrialNote) -> str:
    """Each round has every policy once, so a drifting rig or a tiring operator favours none of them."""
    round_, place = divmod(note.trial, len(note.policies))
    # Only random() is promised to give the same numbers in every version of Python.
    draw = random.Random(f"{note.seed} {round_}")
    return sorted(note.policies, key=lambda _: draw.random())[place]


def remaining(
    episodes: Iterable[Episode], policies: Sequence[str], task: str, rounds: int, seed: int | None
) -> list[TrialNote]:
    """A void trial is done again. With no seed, it is the earlier trials', or a new one that nobody knows."""
    names, done = tuple(sorted(policies)), set()
    for episode in episodes:
        if (note := note_of(episode)) is None:
            continue
        seed = note.seed if seed is None else seed
        if (note.policies, note.seed) != (names, seed) or not is_on_task(episode, task):
            raise PolicyError(
                f"The dataset holds an evaluation of {', '.join(note.policies)} on {episode.task!r}, with "
                "other policies, another task or another seed.",
                fix="Give the same ones to go on with it, or a new folder as --out.",
            )
        if result_of(episode) != "void":
            done.add(note.trial)
    seed = random.SystemRandom().randrange(2**31) if seed is None else seed
    return [TrialNote(names, seed, trial, task) for trial in range(rounds * len(names)) if trial not in done]


@dataclass(frozen=True)
class Standing:
    """How far an evaluation has come."""

    next: TrialNote | None
    total: int
    done: int
    ghost: str | None  # the first trial that counts in the next one's round
    last: Episode | None  # the latest trial, whether it counts or not

    def prompt(self, phase: Phase, trouble: str = "") -> Prompt:
        number = self.next.trial + 1 if self.next else self.total
        if phase not in ("home", "scene", "finish") or not (self.last and (note := note_of(self.last))):
            return Prompt(phase, number, self.done, self.ghost, note=trouble[:1000])
        result = result_of(self.last)
        said = trouble[:1000] or f"Trial {note.trial + 1} {_SAID[result]}."
        last = None if result == "void" else self.last.id
        return Prompt(phase, number, self.done, self.ghost, last, note.trial + 1, said)


def standing(
    episodes: Sequence[Episode], policies: Sequence[str], task: str, rounds: int, seed: int
) -> Standing:
    notes, size = remaining(episodes, policies, task, rounds, seed), len(policies)
    counted = ((each.id, note_of(each)) for each in episodes if result_of(each) != "void")
    mates = (i for i, note in counted if notes and note and note.trial // size == notes[0].trial // size)
    total, last = rounds * size, episodes[-1] if episodes else None
    return Standing(next(iter(notes), None), total, total - len(notes), next(mates, None), last)
