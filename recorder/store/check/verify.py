"""Find what is wrong with a dataset. Writes nothing, and is safe beside a live writer."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np

from recorder.schema.episodes import Episode
from recorder.schema.errors import DatasetError
from recorder.store.buffer import ReplayBuffer, buffer_of
from recorder.store.check.damage import runs_to_check
from recorder.store.check.findings import Flaw, Verification
from recorder.store.check.verify_steps import EpisodeSpan, flaws_of, step_faults
from recorder.store.episodes import episode_or_damage, read_episode
from recorder.store.format.header import (
    ENDS,
    GROUPS,
    IDS,
    Header,
    read_header,
    read_json,
    read_length,
)
from recorder.store.format.index import read_ends
from recorder.store.format.locks import is_locked
from recorder.store.format.paths import DatasetPaths, video_file
from recorder.store.format.rawlog import has_whole_log
from recorder.store.format.records import read_record, recorded_ids
from recorder.store.labels.files import labelled_ids, read_history
from recorder.store.opening import open_view
from recorder.store.read.views import RecordedView
from recorder.store.write.video_files import spare_bytes
from recorder.work import by_episode, counted


def verify_dataset(
    path: str | os.PathLike[str],
    *,
    deep: bool = True,
    only: str | None = None,
    idle: bool = False,
    roles: Mapping[str, str] | None = None,
) -> Verification:
    """Check structure and records. With `deep`, also check every step's checksum, the times and the raw logs.

    With `only`, give just the problems of that episode. `idle` is for a caller that holds the lock itself.
    Raises DatasetError if the dataset cannot be opened at all.
    """
    view = open_view(path, {}, roles=roles)
    buffer = buffer_of(view)
    if isinstance(view, RecordedView):
        with view.guard.reading():  # a discard meanwhile would look like damage
            found = _verify(view.paths, buffer, deep, only, not idle and is_locked(view.paths.lock))
        if not view.paths.has_records and buffer.n_steps:
            found.advice.append("episodes/ is not beside the store, so every episode shows as complete.")
        return found
    return view.verify(buffer, deep, only)


def _verify(
    paths: DatasetPaths, buffer: ReplayBuffer, deep: bool, only: str | None, locked: bool
) -> Verification:
    header = read_header(paths)
    problems = [*_structure(paths, header, buffer, locked), *_entries(paths, buffer)] if only is None else []
    episodes: list[Episode | None] = []
    to_read: list[EpisodeSpan] = []
    for index, episode_id in enumerate(counted("Reading the records", buffer.episode_ids, buffer.n_episodes)):
        if only not in (None, episode_id):
            continue
        span = buffer.get_episode_slice(index)
        try:
            episode = read_episode(paths, episode_id)
        except DatasetError as error:
            episode = None
            problems.append(Flaw(str(error), episode_id))
        episodes.append(episode)
        if episode and episode.sealed is not None:
            problems += _lost_label_files(paths, episode_id)
        # A record is newer than our view of episode_ends if its episode was finished meanwhile.
        growing = index == buffer.n_episodes - 1 and _has_moved_on(paths, buffer)
        has_ended = episode and episode.status != "recording" and paths.has_records
        finished = episode if has_ended and not growing else None
        if finished and finished.steps != span.stop - span.start:
            message = (
                f"its record has {finished.steps} steps, and episode_ends gives {span.stop - span.start}"
            )
            problems.append(Flaw(message, episode_id))
        if (
            episode
            and episode.status == "recording"
            and (index < buffer.n_episodes - 1 or _is_abandoned(paths, episode_id))
        ):
            problems.append(Flaw("its record was never finished", episode_id))
        if deep:
            to_read.append(EpisodeSpan(episode_id, span, finished.checksums if finished else None))
        else:
            problems += _videos(paths, header, episode_id, span, exact=False)

    def read_through(jobs: list[EpisodeSpan]) -> list[Flaw]:
        flaws: list[Flaw] = []
        for (episode_id, span, checksums), faults in zip(
            jobs, step_faults(paths, header, buffer, jobs), strict=True
        ):
            flaws += _videos(paths, header, episode_id, span, exact=checksums is not None)
            flaws += flaws_of(episode_id, faults)
            flaws += () if checksums is None else _log(paths, episode_id)
        return flaws

    is_light = not any(array.is_frames for array in header.layout)
    lengths = [each.span.stop - each.span.start for each in to_read]
    runs = runs_to_check(range(len(to_read)), lengths, is_light=is_light)
    batches = [[to_read[at] for at in run] for run in runs]
    results = by_episode(read_through, batches, buffer.n_steps, is_thread_safe=False, is_light=is_light)
    for found in counted("Verifying", results, len(batches)):
        problems += found
    return Verification(buffer, episodes, problems)


def _lost_label_files(paths: DatasetPaths, episode_id: str) -> Iterator[Flaw]:
    for path in (paths.label(episode_id), paths.history_of(episode_id)):
        if not paths.exists(path):
            yield Flaw(f"{path.removeprefix(paths.root + '/')} is missing; its other copy serves", episode_id)


def _is_abandoned(paths: DatasetPaths, episode_id: str) -> bool:
    """With an intent, recovery will finish it. The record is read again, as it may have ended meanwhile."""
    return not paths.exists(paths.intent) and episode_or_damage(paths, episode_id).status == "recording"


def _has_moved_on(paths: DatasetPaths, buffer: ReplayBuffer) -> bool:
    return not np.array_equal(read_ends(paths), buffer.episode_ends)


def _entries(paths: DatasetPaths, buffer: ReplayBuffer) -> Iterator[Flaw]:
    """Each episode with steps has exactly one entry."""
    ids = Counter(buffer.episode_ids)
    yield from (Flaw(f"{IDS.name} lists it {n} times", i, IDS.name) for i, n in ids.items() if n > 1)
    for episode_id in sorted(labelled_ids(paths) - set(ids)):
        yield from (Flaw(why) for why in read_history(paths, episode_id).faults.values())
    for episode_id in sorted(recorded_ids(paths) - set(ids)):
        try:
            steps = read_record(paths, episode_id).steps
        except DatasetError as error:
            if paths.exists(paths.record(episode_id)):  # else it has just been discarded
                yield Flaw(str(error))
            continue
        if (
            steps
            and not any(map(paths.exists, (paths.intent, paths.pruning)))
            and not _has_moved_on(paths, buffer)
        ):
            yield Flaw(
                f"episodes/{episode_id}.json has {steps} steps and no entry in episode_ends", episode_id
            )


def _structure(paths: DatasetPaths, header: Header, buffer: ReplayBuffer, locked: bool) -> Iterator[Flaw]:
    # Looked for twice, as a writer may finish and exit between the first two tests.
    if paths.exists(paths.intent) and not is_locked(paths.lock) and paths.exists(paths.intent):
        yield Flaw("The recorder stopped part-way through a change. Run `recorder repair`.")
    if paths.exists(paths.pruning) and not locked:
        yield Flaw("A prune stopped part-way. Run `recorder repair`.")
    for group in ("", *GROUPS):
        try:
            read_json(os.path.join(paths.store, group, ".zgroup"), paths)
        except DatasetError as error:
            yield Flaw(str(error), key=group or None)
    lengths = [(ENDS, buffer.n_episodes), (IDS, buffer.n_episodes)]
    lengths += [(array, buffer.n_steps) for array in header.step_arrays]
    for array, length in lengths:
        if not length and not paths.exists(array.zarray_path(paths)):
            continue
        try:
            found = read_length(paths, array)
            stored = read_json(array.zarray_path(paths), paths)
            wanted = array.zarray(stored["shape"][0])
            if array.spec.codec == "lossless" and _is_blosc(stored.get("compressor")):
                wanted["compressor"] = stored["compressor"]  # a Blosc chunk names its own settings
            if stored != wanted:
                yield Flaw(f"{array.name}: .zarray disagrees with the dataset's layout", key=array.name)
            if array.spec.group != "meta":
                read_json(f"{array.folder(paths)}/.zattrs", paths)
        except DatasetError as error:
            yield Flaw(str(error), key=array.name)
            continue
        # Shapes run ahead of episode_ends for a moment in each checkpoint.
        ahead = found > length and (locked or _has_moved_on(paths, buffer))
        if found != length and not ahead:
            yield Flaw(f"{array.name} has length {found}, and episode_ends gives {length}", key=array.name)
    if os.path.isdir(data := f"{paths.store}/data"):
        known = {array.name for array in header.layout}
        for name in sorted(paths.children(data)):
            if f"data/{name}" not in known and os.path.isdir(f"{data}/{name}"):
                yield Flaw(f"data/{name} is not in the dataset's layout", key=f"data/{name}")


def _videos(
    paths: DatasetPaths, header: Header, episode_id: str, span: slice, *, exact: bool
) -> Iterator[Flaw]:
    for array in header.videos:
        name = video_file(episode_id, array.spec.key)
        try:
            if not paths.exists(path := f"{paths.root}/{name}"):
                yield Flaw(f"{name} cannot be read, as it is missing", episode_id, array.name, span.start)
            elif exact and (spare := spare_bytes(paths, path, span.stop - span.start)):
                yield Flaw(f"{name} has {spare} bytes after its last step", episode_id, array.name)
        except OSError as error:
            yield Flaw(f"{name} cannot be read ({error.strerror})", episode_id, array.name, span.start)


def _log(paths: DatasetPaths, episode_id: str) -> Iterator[Flaw]:
    try:
        if not has_whole_log(paths, episode_id):
            how = (
                "is cut or damaged"
                if paths.exists(paths.log(episode_id))
                else "cannot be read, as it is missing"
            )
            yield Flaw(f"raw/{episode_id}.mcap {how}", episode_id)
    except OSError as error:
        yield Flaw(f"raw/{episode_id}.mcap cannot be read ({error.strerror})", episode_id)


def _is_blosc(config: object) -> bool:
    return isinstance(config, dict) and config.get("id") == "blosc"
