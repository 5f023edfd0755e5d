"""Which policy runs in which trial, and which trials are still to do. No I/O."""

import random
from collections.abc import Iterable, Sequence

import msgspec

from recorder.curate.trials import result_of
from recorder.policy.translation import PolicyError
from recorder.schema.episodes import Episode

KEY = "evaluation"


class TrialNote(msgspec.Struct, frozen=True):
    """What a trial's metadata holds. The episodes are the only record, so an evaluation can always resume."""

    policies: tuple[str, ...]
    seed: int
    trial: int  # from 0


def note_of(episode: Episode) -> TrialNote | None:
    try:
        return msgspec.convert(episode.metadata.get(KEY), TrialNote)
    except msgspec.ValidationError:
        return None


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
        if (note.policies, note.seed, episode.task) != (names, seed, task):
            raise PolicyError(
                f"The dataset holds an evaluation of {', '.join(note.policies)} on {episode.task!r}, with "
                "other policies, another task or another seed.",
                fix="Give the same ones to go on with it, or a new folder as --out.",
            )
        if result_of(episode) != "void":
            done.add(note.trial)
    seed = random.SystemRandom().randrange(2**31) if seed is None else seed
    return [TrialNote(names, seed, trial) for trial in range(rounds * len(names)) if trial not in done]
