"""What a ReplayBuffer shows of an archive, and what `verify` finds in one."""

import warnings
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.archive.format import edit_id_in
from recorder.archive.read.arrays import archived_array
from recorder.archive.read.entries import Entry
from recorder.archive.read.layouts import SEND_AGAIN
from recorder.archive.read.paths import ArchivePaths
from recorder.schema.arrays import STAGE
from recorder.schema.episodes import Episode
from recorder.schema.episodes.labels import Edits
from recorder.schema.errors import DatasetError
from recorder.store.check.findings import Flaw, Verification
from recorder.store.check.verify_steps import flaws_of, time_faults
from recorder.store.format.paths import is_url
from recorder.store.read.checks import Damaged
from recorder.store.read.lazy import LazyArray
from recorder.store.read.marked_stages import MarkedStages
from recorder.store.read.views import View
from recorder.work import counted
from recorder.work.episodes import by_episode

_MOST_NAMED = 10


class ArchiveView(View):
    """One layout of an archive, in the order of its ids, without the episodes that were discarded."""

    paths: ArchivePaths
    has_logs = True

    def __init__(self, paths: ArchivePaths, roles: Mapping[str, str]) -> None:
        header, self.paths, self.roles = paths.header, paths, roles
        self.path, self.rate_hz = paths.root if is_url(paths.root) else Path(paths.root), header.rate_hz
        self.ends = np.cumsum([each.record.steps for each in paths.manifests.values()], dtype=np.int64)
        self.ends.flags.writeable = False
        self.version = self._ids = list(paths.manifests)
        self._episodes: list[Episode] | None = None
        groups: dict[str, dict[str, LazyArray]] = {"data": {}, "quality": {}}
        for array in header.layout if self._ids else ():
            groups[array.spec.group][array.spec.key] = archived_array(paths, array, self.ends)
        if (stages := groups["data"].get(STAGE)) is not None:
            groups["data"][STAGE] = MarkedStages(stages, self.ends, self._marks)
        self.data, self.quality = groups["data"], groups["quality"]

    @property
    def meta(self) -> Mapping[str, NDArray[Any]]:
        return {"episode_ends": self.ends, "episode_ids": np.array(self._ids, "S64")}

    def ids(self) -> list[str]:
        return list(self._ids)

    def episodes(self) -> list[Episode]:
        if self._episodes is None:
            self._episodes = list(map(self.paths.episode, self._ids))
        return self._episodes

    def histories(self, skipped: Collection[str] = ()) -> dict[str, Edits]:
        return {
            episode_id: edits for episode_id, edits in self.paths.edits.items() if episode_id not in skipped
        }

    def _marks(self, index: int) -> list[int] | None:
        return self.paths.episode(self._ids[index]).marks

    def check_readable(self) -> None:
        for why in self.paths.unreadable.values():
            warnings.warn(f"{why} It is left out.", stacklevel=4)

    def check_writable(self) -> None:
        fix = "`recorder pull` makes a dataset of it."
        raise DatasetError(f"{self.path} is an archive, which is not changed in place.", fix=fix)

    def verify(self, buffer: Any, deep: bool, only: str | None) -> Verification:
        paths, manifests = self.paths, list(self.paths.manifests.values())
        faults = (paths.unreadable | paths.label_faults).items()
        problems = [Flaw(why, episode_id) for episode_id, why in faults if only in (None, episode_id)]
        spans = list(map(buffer.get_episode_slice, range(buffer.n_episodes)))

        def read_through(index: int) -> list[Flaw]:
            episode_id = manifests[index].record.id
            try:
                paths.homes[episode_id].check(manifests[index])
            except Damaged as error:
                return [Flaw(f"{error.why}. {error.fix}", episode_id)]
            return flaws_of(episode_id, time_faults(buffer, spans[index]))

        chosen = [at for at, each in enumerate(manifests) if deep and only in (None, each.record.id)]
        results = by_episode(read_through, chosen, buffer.n_steps, is_thread_safe=False)
        for found in counted("Verifying", results, len(chosen)):
            problems += found
        problems += self._edit_flaws() if deep and only is None else []
        return Verification(buffer, list(self.episodes()), problems, [*paths.advice, *self._hidden()])

    def _edit_flaws(self) -> Iterator[Flaw]:
        """A second copy that was never written is what a killed sync leaves, and the next one writes it."""
        for layout in self.paths.group:
            for episode_id, names in layout.listing().items():
                if episode_id in self.paths.label_faults or not any(map(edit_id_in, names)):
                    continue
                for name, why in Entry(layout, episode_id, names).read(every_copy=True).unsound.items():
                    if name in names or name.startswith("labels/"):
                        yield Flaw(f"{why} Its other copy serves. {SEND_AGAIN}", episode_id)

    def _hidden(self) -> Iterator[str]:
        if ids := list(self.paths.discarded):
            shown = ", ".join(ids[-_MOST_NAMED:]) + (" and earlier ones" if ids[:-_MOST_NAMED] else "")
            yield f"Discarded, and kept: {shown}. `recorder pull --episodes ID` gets one back."
