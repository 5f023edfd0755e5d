"""Moving whole episodes between a dataset and its trash, and into it from an archive."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Literal

from recorder.schema.episodes import Episode
from recorder.schema.errors import DatasetError
from recorder.store.episodes import episode_or_damage
from recorder.store.format.documents import read_struct, write_struct
from recorder.store.format.header import ENDS
from recorder.store.format.index import read_ends, read_ids
from recorder.store.format.intent import Intent
from recorder.store.write import trash
from recorder.store.write.commit import StepAppender
from recorder.store.write.held_dataset import HeldDataset
from recorder.store.write.intake import Arrival, Intake
from recorder.store.write.reserve import free_reserve


class Mover(HeldDataset):
    """Discards episodes, brings them back, and takes in those that were recorded elsewhere."""

    _latest_unknown = False  # the last episode could not even be noted as it began
    passed_over: Sequence[str] = ()  # the damaged episodes in the trash that the last undo did not use

    @property
    def moves_by_copying(self) -> bool:
        """Whether the disk has been found to have no hard links, so that a move can take minutes."""
        return self._fs.lacks_links

    def latest(self) -> tuple[Episode | None, bool]:
        """The most recently started episode, if it is still anywhere, and whether that is in the trash."""
        paths = self._paths
        latest = None if self._latest_unknown else read_struct(paths.latest, Intent)
        for where in (paths, paths.in_trash(latest.episode_id)) if latest else ():
            if latest and os.path.exists(where.record(latest.episode_id)):
                return episode_or_damage(where, latest.episode_id), where is not paths
        return None, False

    def discard(self, episode_id: str | None = None) -> Episode | None:
        """Move the most recently started episode to the trash. Returns None if there is none to move.

        With `episode_id` it moves that episode or none. That may also be one which undo has brought back.
        """
        self._require_idle()
        paths = self._paths
        with self._disk():
            self._settle()
            latest = None if self._latest_unknown else read_struct(paths.latest, Intent)
            if episode_id and not (latest and latest.episode_id == episode_id):
                return self.drop_last(episode_id) if os.path.exists(paths.record(episode_id)) else None
            if latest is None or not os.path.exists(paths.record(latest.episode_id)):
                self.prove()
                return None
            episode, ids = self._episode(latest.episode_id), read_ids(paths, 0, self.n_episodes)
            if episode.id in ids[:-1]:
                raise DatasetError(
                    f"Nothing was discarded: undo has put an older episode after the latest episode, "
                    f"{episode.id}. `recorder discard {ids[-1]}` discards that older one again."
                )
            self._to_trash(episode, ids)
        return episode

    def drop_last(self, episode_id: str) -> Episode:
        """Move the last entry of `episode_ends` to the trash, provided that it is still this episode."""
        self._require_idle()
        with self._disk():
            self._settle()
            ids = read_ids(self._paths, 0, self.n_episodes)
            if ids[-1:] != [episode_id]:
                raise DatasetError(f"Nothing was moved: {episode_id} is no longer the last episode.")
            self._to_trash(episode := self._episode(episode_id), ids)
        return episode

    def _to_trash(self, episode: Episode, ids: list[str]) -> None:
        fs, paths = self._fs, self._paths
        if os.path.lexists(folder := paths.trashed(episode.id)):
            raise DatasetError(f"Nothing was discarded: {folder} is in the way. Move it elsewhere.")
        start = [0, *read_ends(paths).tolist()][-2] if episode.id in ids else self.n_steps
        with self._moving("discard", episode.id, self.n_steps - start) as intent:
            if intent.steps:
                trash.store_steps(fs, paths, self._header, intent, start)
                fs.publish(ENDS.zarray_path(paths), ENDS.zarray_bytes(len(ids) - 1), via=paths.scratch)

    def undo(self, episode_id: str | None = None) -> Episode:
        """Append the most recently discarded episode again, or only this one, under the same id."""
        self._require_idle()
        fs, paths = self._fs, self._paths
        with self._disk():
            self._settle()
            current, self.passed_over = trash.newest(paths, episode_id)
            if current is None:
                lacks = f"has no episode {episode_id}" if episode_id else "is empty"
                why = "; ".join(self.passed_over) or f"the trash of {paths.root} {lacks}"
                raise DatasetError(f"Nothing to undo: {why}.")
            trash.check_fits(paths, self._header, current)
            with self._moving("undo", current.id, current.steps):
                if current.steps:
                    trash.restore_side_files(fs, paths, current.id)
                    steps = StepAppender(fs, paths, self._header, current.id, self.n_episodes, self.n_steps)
                    with contextlib.closing(steps):
                        trash.restore_steps(paths, self._header, current, steps)
        return self._episode(current.id)

    def take_in(self, arrivals: Sequence[Arrival]) -> dict[str, str]:
        """Append finished episodes with one commit. Returns, by id, why each that is damaged was left out."""
        self._require_idle()
        fs, paths, ids = self._fs, self._paths, tuple(each.record.id for each in arrivals)
        with self._disk():
            self._settle()
            for taken in (
                i for i in ids if os.path.exists(paths.record(i)) or os.path.lexists(paths.trashed(i))
            ):
                raise DatasetError(f"{paths.root} already has an episode {taken}.")
            intent = Intent("pull", "", sum(each.record.steps for each in arrivals), arriving=ids)
            fs.sync_dir(paths.private)
            write_struct(fs, paths.intent, intent, via=paths.scratch)
            try:
                intake = Intake(fs, paths, self._header, self.n_episodes, self.n_steps)
                with contextlib.closing(intake):
                    damaged = intake.take(arrivals)
                if not damaged:  # nothing lies past the commit point
                    fs.remove(paths.intent)
            finally:
                self._recover()
        return damaged

    @contextlib.contextmanager
    def _moving(self, action: Literal["discard", "undo"], episode_id: str, steps: int) -> Iterator[Intent]:
        """The body ends at the commit point. Recovery does the rest, or takes back a body that failed."""
        intent = Intent(action, episode_id, steps, self._header.generation + 1)
        free_reserve(self._fs, self._paths)
        try:
            self._fs.sync_dir(self._paths.private)  # the last intent may only just have become `latest`
            write_struct(self._fs, self._paths.intent, intent, via=self._paths.scratch)
            yield intent
        except (OSError, DatasetError):
            self._recover()
            if self._header.generation < intent.generation:
                raise
        else:
            self._recover()
