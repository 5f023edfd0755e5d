"""The writer's notes of the change that it is making."""

from typing import Literal

import msgspec


class Intent(msgspec.Struct, frozen=True, omit_defaults=True):
    """Durable before the change that it names begins, and removed after it. Recovery starts here."""

    action: Literal["record", "discard", "undo", "pull"]
    episode_id: str
    steps: int = 0  # how many are being moved
    generation: int = 0  # the dataset's, once they are
    arriving: tuple[str, ...] = ()  # the ids that a pull is adding


class Pruning(msgspec.Struct, frozen=True):
    """What a prune in hand is deleting."""

    episodes: list[str]
    trashed: list[str]
    in_place: bool = False  # the disk has no room for a second store, so the old one is used up
