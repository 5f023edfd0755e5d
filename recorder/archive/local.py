"""What a dataset holds now, and how much of it an archive has not been told. It is safe while recording."""

import contextlib
import os
from collections.abc import Iterator

from recorder.archive.ledger import Ledger
from recorder.archive.merging import changed_since
from recorder.schema.episodes import Label
from recorder.store import (
    NO_FACTS,
    DatasetError,
    DatasetPaths,
    Facts,
    episode_spans,
    facts_of,
    last_words,
    read_header,
    read_record,
    read_struct,
)


class Holdings:
    """One look at a dataset."""

    def __init__(self, paths: DatasetPaths) -> None:
        self.paths = paths
        self.header = read_header(paths)  # first, so that any later discard shows
        self.spans = episode_spans(paths)
        if self.spans:
            with contextlib.suppress(DatasetError):  # a damaged record is reported when it is sent
                if read_record(paths, last := next(reversed(self.spans))).status == "recording":
                    del self.spans[last]
        self._trashed = set(paths.children(paths.trash))

    def has_changed(self) -> bool:
        """Whether steps have been taken away, which to a reader looks like damage."""
        return read_header(self.paths).generation != self.header.generation or os.path.exists(
            self.paths.pruning
        )

    def facts(self, episode_id: str, agreed: Facts = NO_FACTS) -> Facts:
        """A label that is missing says nothing, since a discard or a prune may be moving it just now."""
        if episode_id in self.spans:
            paths, discarded = self.paths, False
        elif episode_id in self._trashed:
            paths, discarded = DatasetPaths(self.paths.trashed(episode_id)), True
        elif last := last_words(self.paths, episode_id):
            return facts_of(last.label, discarded=last.discarded)
        else:
            return agreed
        label = read_struct(paths.label(episode_id), Label)
        return facts_of(label, discarded=discarded) if label else agreed | {"discarded": discarded}

    def edited(self, ledger: Ledger) -> Iterator[str]:
        """The sent episodes whose labels have changed since, or cannot be compared."""
        for episode_id in sorted(ledger.sealed()):
            try:
                agreed = ledger.agreed(episode_id)
                if agreed is None or changed_since(agreed, self.facts(episode_id, agreed)):
                    yield episode_id
            except DatasetError:
                yield episode_id


def waiting(paths: DatasetPaths, location: str) -> tuple[int, int]:
    """How many episodes and how many edits are still to be sent. It needs no answer from the archive."""
    holdings = Holdings(paths)
    if (ledger := Ledger.last_used(paths, location)) is None:
        return len(holdings.spans), 0
    return len(holdings.spans.keys() - ledger.sealed()), sum(1 for _ in holdings.edited(ledger))
