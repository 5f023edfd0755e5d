"""How many good demonstrations the dataset holds. Labels can change under us, so it looks at the disk."""

import functools
import os
from pathlib import Path
from typing import Any, NamedTuple

from recorder.schema.episodes import Episode
from recorder.schema.episodes.selection import black_cameras, is_usable
from recorder.store import ReplayBuffer
from recorder.store.episodes import episode_or_damage
from recorder.store.format.index import read_ends, read_ids
from recorder.store.format.paths import DatasetPaths
from recorder.store.read.provenance import completed


def _controller_settings(episode: Episode) -> dict[str, Any]:
    return {name: facts["controller"] for name, facts in episode.devices.items() if facts.get("controller")}


class _Judged(NamedTuple):
    outcome: str | None
    excluded: bool


class _Known(NamedTuple):
    written_ns: int  # of its label
    is_good: bool
    label: _Judged
    settings: dict[str, Any]


class GoodEpisodes:
    """Counts the good episodes, and reads again only the labels that have changed."""

    def __init__(self, path: Path) -> None:
        self.good = 0
        self.settings: dict[str, Any] = {}  # by arm, from the first good episode that has its controller's
        self.ghosts: dict[
            str, str
        ] = {}  # the ids of the "first" and the "last" episode to compare a scene with
        self.damage: dict[str, str] = {}  # by id: why its record or label cannot be read
        self.labels: dict[str, _Judged] = {}  # by id, for the episodes that have ended
        self._paths = DatasetPaths(path)
        self._stamp: tuple[int, ...] = ()
        self._known: dict[str, _Known] = {}

    def forget(self, episode_id: str) -> None:
        """Its label has just changed, perhaps within the tick of the file's clock in which it was read."""
        self._known.pop(episode_id, None)
        self.labels, self._stamp = {i: each for i, each in self.labels.items() if i != episode_id}, ()

    def update(self, *, changed: bool = False) -> None:
        """`changed` is for the writer's own changes, which can come within one tick of a folder's clock."""
        paths = self._paths
        stamp = tuple(os.stat(folder).st_mtime_ns for folder in (paths.episodes, paths.labels))
        if stamp == self._stamp and not changed:
            return
        labels = {entry.name: entry.stat().st_mtime_ns for entry in os.scandir(paths.labels)}
        known, self._known, damage = self._known, {}, {}
        buffer = functools.cache(lambda: ReplayBuffer(paths.root))
        for index, episode_id in enumerate(read_ids(paths, 0, len(read_ends(paths)))):
            written_ns = labels.get(f"{episode_id}.json", 0)
            if known.get(episode_id, (None,))[0] == written_ns:
                self._known[episode_id] = known[episode_id]
            elif (episode := episode_or_damage(paths, episode_id)).damage:
                damage[episode_id] = episode.damage
            elif episode.status != "recording":
                if episode.status == "complete" and "unmoved_steps" not in episode.counts:
                    episode = completed(buffer(), index, episode)  # this release did not record it
                is_good = is_usable(episode, black_cameras(episode))
                settings = _controller_settings(episode)
                label = _Judged(episode.outcome, episode.excluded)
                self._known[episode_id] = _Known(written_ns, is_good, label, settings)
        self.damage, self.labels = damage, {i: each.label for i, each in self._known.items()}
        shown = [episode_id for episode_id, each in self._known.items() if not each.label.excluded]
        self.ghosts = {"first": shown[0], "last": shown[-1]} if shown else {}
        good = [each.settings for each in self._known.values() if each.is_good]
        self.good, self.settings, self._stamp = len(good), next(filter(None, good), {}), stamp
