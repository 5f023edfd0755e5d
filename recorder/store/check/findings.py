"""What a check of a dataset finds."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from recorder.schema.episodes import Episode

if TYPE_CHECKING:
    from recorder.store.buffer import ReplayBuffer


@dataclass(frozen=True)
class Flaw:
    """One thing that is wrong with a dataset, and where it is."""

    message: str
    episode: str | None = None
    key: str | None = None  # with its group, as in "data/action"
    step: int | None = None  # the first at fault, counted from the start of the dataset
    repairable: bool = True  # whether `recorder repair` would clear it

    def __str__(self) -> str:
        return f"episode {self.episode}: {self.message}" if self.episode else self.message


@dataclass(frozen=True)
class Verification:
    """All that one check of a dataset found."""

    buffer: "ReplayBuffer"
    episodes: list[Episode | None]  # None where the record cannot be read
    problems: list[Flaw]
    advice: list[str] = field(default_factory=list)  # worth knowing, and no fault
