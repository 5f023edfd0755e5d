"""Choose the episodes that `recorder prune` deletes, and have the dataset's writer delete them."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from recorder.bus.control import NoDaemon, call
from recorder.curate.labels import known_ids, labelled_dataset
from recorder.schema.episodes import Episode
from recorder.store import (
    DatasetError,
    DatasetPaths,
    LastWords,
    brief_episode,
    episode_spans,
    is_id,
    is_locked,
    leave_last_words,
    prune_dataset,
    read_header,
    recorded_ids,
    side_files,
)
from recorder.work import Progress

_IDS_A_REQUEST = 1500  # what the control socket's largest message holds
_DAEMON_WAIT_S = 3600


@dataclass(frozen=True)
class Chosen:
    paths: DatasetPaths
    episodes: list[Episode]
    trashed: list[Episode]
    n_kept: int


def choose(path: str, ids: Iterable[str], *, excluded: bool, trash: bool) -> Chosen:
    """Writes nothing."""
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
    return Chosen(
        paths,
        episodes,
        [brief_episode(DatasetPaths(paths.trashed(i)), i) for i in trashed],
        len({*buffer.episode_ids} - {each.id for each in episodes}),
    )


def space_of(chosen: Chosen) -> tuple[int, int]:
    """The bytes of their frames, videos and logs that would be freed, and those that have other links."""
    own_bytes = shared_bytes = 0
    for file in _files(chosen):
        with contextlib.suppress(OSError):
            found = os.lstat(file)
            own_bytes += found.st_blocks * 512 * (found.st_nlink == 1)
            shared_bytes += found.st_blocks * 512 * (found.st_nlink > 1)
    return own_bytes, shared_bytes


def _files(chosen: Chosen) -> Iterator[str]:
    paths, spans = chosen.paths, episode_spans(chosen.paths)
    frames = [array for array in read_header(paths).step_arrays if array.is_frames]
    places = [paths.trashed(each.id) for each in chosen.trashed]
    for episode in chosen.episodes:
        places += [f"{paths.root}/{name}" for name in side_files(episode.id)]
        yield from (array.chunk_path(paths, step) for array in frames for step in spans.get(episode.id, ()))
    for place in places:
        yield from [f"{parent}/{name}" for parent, _, names in os.walk(place) for name in names] or [place]


def carry_out(chosen: Chosen) -> None:
    """A daemon that has the dataset open does it, between episodes."""
    paths, ids = chosen.paths, [each.id for each in chosen.episodes]
    trashed = [each.id for each in chosen.trashed]
    for episode in chosen.episodes:
        if brief_episode(paths, episode.id).label() != episode.label():
            raise DatasetError(
                f"Nothing was deleted: {episode.id} has been labelled meanwhile. Run it again."
            )
    with contextlib.suppress(OSError):  # a full disk is the very reason for a prune
        for episode in (each for each in (*chosen.episodes, *chosen.trashed) if not each.damage):
            leave_last_words(paths, episode.id, LastWords(episode.label(), episode.id in trashed))
    with contextlib.closing(Progress()) as progress:
        if _daemon_has(paths):
            progress.start("The recorder is deleting them")
            for first in range(0, len(ids) + len(trashed), _IDS_A_REQUEST):
                part = slice(first, first + _IDS_A_REQUEST)
                rest = slice(max(part.start - len(ids), 0), max(part.stop - len(ids), 0))
                call(
                    "prune",
                    timeout_s=_DAEMON_WAIT_S,
                    path=paths.root,
                    episodes=ids[part],
                    trashed=trashed[rest],
                )
        else:
            spans = episode_spans(paths)
            progress.start("Deleting", sum(len(spans[i]) for i in spans.keys() - set(ids)))
            prune_dataset(paths.root, ids, trashed, progress=progress.advance)


def _daemon_has(paths: DatasetPaths) -> bool:
    with contextlib.suppress(NoDaemon, OSError):
        return is_locked(paths.lock) and os.path.samefile(call("status", timeout_s=5)["dataset"], paths.root)
    return False
