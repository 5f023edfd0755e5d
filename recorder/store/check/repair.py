"""`recorder repair`: settle a crash with no recorder running, or rebuild a dataset that no crash explains.

Nothing is deleted: it is set aside instead.
"""

import contextlib
import os
import time
from functools import partial

import msgspec

from recorder.schema.errors import DatasetError, NewerFormat
from recorder.schema.words import count
from recorder.store.check.intact_episodes import IntactEpisode, IntactEpisodes, find_intact
from recorder.store.check.verify import verify_dataset
from recorder.store.format.chunks import read_rows
from recorder.store.format.documents import read_struct
from recorder.store.format.fs import FileSystem
from recorder.store.format.header import Header, header_json, read_header
from recorder.store.format.intent import Intent
from recorder.store.format.locks import FileLock
from recorder.store.format.paths import DatasetPaths, side_files
from recorder.store.format.rawlog import has_whole_log, seal_cut_log
from recorder.store.labels.editing import add_edits, history_and_steps, seal_record
from recorder.store.labels.files import labelled_ids, labels_locked
from recorder.store.labels.upgrade import upgrade
from recorder.store.write.commit import StepAppender
from recorder.store.write.crash_recovery import recover
from recorder.store.write.creation import create_store
from recorder.store.write.pruning import finish_pruning
from recorder.store.write.trash import latest_generation
from recorder.store.write.video_files import trim_videos


def repair_dataset(path: str | os.PathLike[str], *, fs: FileSystem | None = None) -> str:
    """Returns what was done, in words."""
    paths = DatasetPaths(path)
    fs = (fs or FileSystem()).keep_owner_of(paths)
    try:
        return _repair(fs, paths)
    except OSError as error:
        raise DatasetError(
            f"Cannot repair {paths.given}: {error.strerror}. Check the disk's space and permissions."
        ) from error


def _repair(fs: FileSystem, paths: DatasetPaths) -> str:
    if not any(map(os.path.exists, (paths.spare_attrs, paths.rebuilt, paths.pruning))):
        read_header(paths)  # before anything is created
    fs.ensure_dir(paths.private)
    lock, repair = FileLock(fs, paths.lock, what=f"the dataset {paths.root}", wait_s=0.05), _Repair(fs, paths)
    try:
        repair.finish_rebuilding()
        repair.said += filter(None, [finish_pruning(fs, paths)])
        header = repair.header()
        intact = find_intact(paths, header)
        if intact.keeps_the_index and _recovered(fs, paths, repair.said):
            intact = find_intact(paths, header) if repair.said else intact
            repair.side_files(header, intact)
        if not intact.keeps_the_index or _needs_rebuilding(paths):
            repair.rebuild(read_header(paths), intact)
            repair.side_files(header, intact)
        repair.forget_damaged_note()
        upgrade(fs, paths)
    finally:
        lock.release()
    if os.path.isdir(repair.aside):
        repair.said.append(
            f"What was replaced or set aside is in {repair.aside}. Delete it when you are content."
        )
    return "\n".join(repair.said) or f"{paths.root} has nothing to recover."


def _recovered(fs: FileSystem, paths: DatasetPaths, said: list[str]) -> bool:
    """Settle what a crash left. False, with nothing changed, if no crash explains the dataset."""
    try:
        intent = read_struct(paths.intent, Intent)
        record = recover(fs, paths)
    except DatasetError:
        return False
    if record:
        said.append(f"Recovered episode {record.id} as {record.status}. Steps kept: {record.steps}.")
    elif intent and intent.action == "pull":
        said.append("Settled an unfinished pull. Run it again for the episodes that had not arrived.")
    elif intent and intent.action != "record":
        place = "trash" if os.path.isdir(paths.trashed(intent.episode_id)) else "dataset"
        said.append(f"Settled an unfinished {intent.action}: episode {intent.episode_id} is in the {place}.")
    return True


def _needs_rebuilding(paths: DatasetPaths) -> bool:
    try:
        return os.path.exists(paths.intent) or any(
            p.repairable for p in verify_dataset(paths.root, idle=True).problems
        )
    except DatasetError:
        return True


class _Repair:
    """Needs the writer's lock. It can be killed and run again, and `said` tells what it has done."""

    def __init__(self, fs: FileSystem, paths: DatasetPaths) -> None:
        self._fs, self._paths = fs, paths
        self.aside = (
            f"{paths.set_aside}/{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}-{os.urandom(6).hex()}"
        )
        self.said: list[str] = []

    def set_aside(self, path: str, *, leave: bool = False) -> None:
        """With `leave`, the file also stays where it is, to be replaced."""
        if os.path.lexists(path):
            target = f"{self.aside}/{os.path.relpath(path, self._paths.root)}"
            self._fs.ensure_dir(os.path.dirname(target))
            self._fs.link_or_copy(path, target) if leave else self._fs.rename(path, target)
            for folder in map(os.path.dirname, (target, path)):
                self._fs.sync_dir(folder)

    def header(self) -> Header:
        paths = self._paths
        try:
            return read_header(paths)
        except DatasetError as error:
            if isinstance(error, NewerFormat) or not os.path.isdir(paths.store):
                raise
            if (spare := read_struct(paths.spare_attrs, Header)) is None:
                raise
        self.set_aside(paths.attrs, leave=True)
        self._fs.ensure_dir(paths.staging)
        self._fs.publish(paths.attrs, header_json(self._next_generation(spare)), via=paths.scratch)
        self.said.append("Restored the store's attributes from their spare copy.")
        return read_header(paths)

    def _next_generation(self, header: Header) -> Header:
        """So that readers notice, and a later discard is the newest in the trash."""
        return msgspec.structs.replace(
            header, generation=max(header.generation, latest_generation(self._paths)) + 1
        )

    def finish_rebuilding(self) -> None:
        """Put a rebuilt store in place, if an earlier repair was killed just before that."""
        if os.path.isdir(self._paths.rebuilt) and not os.path.lexists(self._paths.store):
            self._fs.rename(self._paths.rebuilt, self._paths.store)
            self._fs.sync_dir(self._paths.root)
            self.said.append("Finished an earlier repair.")

    def rebuild(self, header: Header, intact: IntactEpisodes) -> None:
        """Replace the store by one with only the sound episodes, whose frames it shares by hard link."""
        fs, paths, header = self._fs, self._paths, self._next_generation(header)
        new = DatasetPaths(f"{paths.private}/rebuilding")
        for leftover in (new.root, paths.rebuilt):
            fs.remove(leftover)
        create_store(fs, new, header)
        start = 0
        for index, episode in enumerate(intact.kept):
            with contextlib.closing(StepAppender(fs, new, header, episode.record.id, index, start)) as steps:
                self._copy_steps(header, episode, steps)
            start += episode.record.steps
        fs.rename(new.store, paths.rebuilt)
        fs.remove(new.root)
        for path in (paths.intent, paths.latest, paths.store):
            self.set_aside(path)
        fs.rename(paths.rebuilt, paths.store)
        fs.sync_dir(paths.root)
        self.said.append(
            "Rebuilt the store from what matches its checksums: "
            f"{count(len(intact.kept), 'episode')}, {count(start, 'step')}."
        )

    def _copy_steps(self, header: Header, episode: IntactEpisode, appender: StepAppender) -> None:
        start, steps = episode.start, episode.record.steps
        rows = {
            array.name: read_rows(self._paths, array, start, start + steps).tobytes()
            for array in header.layout
            if not array.is_frames
        }
        rows[header.checksums.name] = episode.checksums.tobytes()
        span = range(start, start + steps)
        appender.adopt(steps, rows, lambda array: (array.folder(self._paths), array.chunk_names(span)))
        appender.commit()

    def side_files(self, header: Header, intact: IntactEpisodes) -> None:
        """Make each kept episode's record, label, raw log and videos whole, and set aside the others'."""
        fs, paths = self._fs, self._paths
        for folder in (paths.staging, paths.episodes, paths.raw):
            fs.ensure_dir(folder)
        for episode_id, why in intact.lost.items():
            if (line := f"Set aside episode {episode_id}: {why}.") not in self.said:
                self.said.append(line)
            for name in side_files(episode_id):
                self.set_aside(f"{paths.root}/{name}")
        for episode in intact.kept:
            record = episode.record
            if episode.note and episode.note not in self.said:
                self.set_aside(paths.record(record.id), leave=True)
                self._label(record.id)
                seal_record(fs, paths, msgspec.structs.replace(record, sealed=None))
                self.said.append(episode.note)
            trim_videos(
                fs, paths, header, record.id, record.steps, before=partial(self.set_aside, leave=True)
            )
            self._log(record.id)
        for episode_id in sorted(labelled_ids(paths)):
            self._label(episode_id)

    def forget_damaged_note(self) -> None:
        """The note of which episode is the latest only tells `discard` what to take."""
        try:
            read_struct(self._paths.latest, Intent)
        except DatasetError:
            self.set_aside(self._paths.latest)
            self.said.append(
                "The note of the latest episode was damaged, so `discard` will not reach that episode."
            )

    def _log(self, episode_id: str) -> None:
        log = self._paths.log(episode_id)
        if not has_whole_log(self._paths, episode_id):
            self.set_aside(log, leave=True)
            seal_cut_log(self._fs, log)
            self.said.append(f"The raw log of episode {episode_id} was cut or damaged, and now ends there.")

    def _label(self, episode_id: str) -> None:
        paths = self._paths
        with labels_locked(self._fs, paths):
            history, steps = history_and_steps(paths, episode_id)
            files = (paths.label(episode_id), paths.history_of(episode_id))
            lacks_one = steps and history.whole and not all(map(os.path.exists, files))
            if not (history.faults or lacks_one):
                return
            for path in history.faults:
                self.set_aside(path, leave=True)
            add_edits(self._fs, paths, episode_id)
        self.said.append(
            f"The label of episode {episode_id} was lost. It may have been a failure, so it is now "
            "excluded: `recorder label` and `recorder restore` take it back."
            if history.is_lost
            else f"Restored the label of episode {episode_id} from its other copy."
        )
