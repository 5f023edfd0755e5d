"""Whether an archive or another program's store has changed, which is cheaper to ask than to reopen it."""

import contextlib
import os
import time
from pathlib import Path

from recorder.archive.read.catalog import find_archive

_REST = 10  # times as long as a look took, so that a large bucket is not being listed all the time


class Changes:
    """`stamp` differs once the store does."""

    def __init__(self, location: str) -> None:
        self._location, self._due_s = location, 0.0
        self._stamp: object = None

    def stamp(self) -> object:
        if (start_s := time.monotonic()) >= self._due_s:
            self._stamp = self._look()
            self._due_s = start_s + _REST * (time.monotonic() - start_s)
        return self._stamp

    def _look(self) -> object:
        if catalog := find_archive(self._location):
            return [layout.listing() for layout in catalog.layouts]
        if "://" in self._location:
            return None
        # Whoever adds an episode to a ReplayBuffer writes `episode_ends` last.
        store, stamps = Path(self._location), []
        for file in (store, *store.glob("meta/episode_ends/*"), *store.glob("*/meta/episode_ends/*")):
            with contextlib.suppress(OSError):
                stamps.append((file, (about := os.stat(file)).st_mtime_ns, about.st_size))
        return sorted(stamps)
