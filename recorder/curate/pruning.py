"""Choose the episodes that `recorder prune` deletes, and have the dataset's writer delete them."""

import contextlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from recorder.bus.control import NoDaemon, call
from recorder.curate.labels import known_ids, labelled_dataset
from recorder.schema.episodes import Episode
from recorder.store import DatasetError
from recorder.store.episodes import brief_episode
from recorder.store.format.index import episode_spans
from recorder.store.format.locks import is_locked
from recorder.store.format.paths import DatasetPaths, is_id
from recorder.store.format.records import recorded_ids
from recorder.store.write.pruning import labels_seen, prune_dataset
from recorder.work import Progress

_IDS_A_REQUEST = 1500  # what the control socket's largest message holds
_DAEMON_WAIT_S = 3600


@dataclass(frozen=True)
class PruneChoice:
    paths: DatasetPaths
    episodes: list[Episode]
    trashed: list[Episode]
    n_kept: int

    def ids(self) -> tuple[list[str], list[str]]:
        return [each.id for each in self.episodes], [each.id for each in self.trashed]


def choose(path: str, ids: Iterable[str], *, excluded: bool, trash: bool) -> PruneChoice:
    buffer, paths = labelled_dataset(path)
    present = {i: brief_episode(paths, i) for i in sorted({*recorded_ids(paths), *buffer.episode_ids})}
    in_trash = {i for i in filter(is_id, paths.children(paths.trash)) if os.path.isdir(paths.trashed(i))}
    named = set(known_ids(buffer, ids, present.keys() | in_trash))
    # An episode with a damaged label counts as excluded, but nobody has said that it may go.
    episodes = [e for i, e in present.items() if i in named or (excluded and e.excluded and not e.damage)]
    for episode in (each for each in episodes if each.status == "recording"):
        fix = "Stop it, or after a crash run `recorder repair`."
        raise DatasetError(f"Episode {episode.id} is still being recorded.", fix=fix)
    trashed = sorted(in_trash if trash else named - present.keys())
    return PruneChoice(
        paths,
        episodes,
        [brief_episode(paths.in_trash(i), i) for i in trashed],
        len({*buffer.episode_ids} - {each.id for each in episodes}),
    )


def carry_out(chosen: PruneChoice) -> None:
    """A daemon that has the dataset open does it, between episodes."""
    paths, (ids, trashed), seen = chosen.paths, chosen.ids(), labels_seen(chosen.episodes)
    with contextlib.closing(Progress()) as progress:
        if daemon_with(paths):
            progress.start("The recorder is deleting them")
            order, total = os.urandom(8).hex(), len(ids) + len(trashed)
            for first in range(0, total, _IDS_A_REQUEST):  # it acts once it has them all
                part = slice(first, first + _IDS_A_REQUEST)
                rest = slice(max(part.start - len(ids), 0), max(part.stop - len(ids), 0))
                call(
                    "prune",
                    timeout_s=_DAEMON_WAIT_S,
                    path=paths.root,
                    episodes=ids[part],
                    trashed=trashed[rest],
                    order=order,
                    first=first,
                    total=total,
                    seen=seen,
                )
        else:
            spans = episode_spans(paths)
            progress.start("Deleting", sum(len(spans[i]) for i in spans.keys() - set(ids)))
            prune_dataset(paths.root, ids, trashed, seen=seen, progress=progress.advance)


def daemon_with(paths: DatasetPaths) -> dict[str, Any] | None:
    """The status of the daemon that has this dataset open, if there is one."""
    with contextlib.suppress(NoDaemon, OSError):
        if is_locked(paths.lock):
            status: dict[str, Any] = call("status", timeout_s=5)
            return status if os.path.samefile(status["dataset"], paths.root) else None
    return None
