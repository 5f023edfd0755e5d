"""An episode as a reader sees it: its record, joined with its label."""

import contextlib
from typing import Any

import msgspec

from recorder.schema.episodes import Episode, EpisodeRecord, joined
from recorder.schema.errors import DatasetError
from recorder.store.format.documents import read_document
from recorder.store.format.paths import DatasetPaths
from recorder.store.format.records import read_record
from recorder.store.labels.files import read_history

_BULKY = ("rig", "devices", "checksums", "metadata")
_Brief = msgspec.defstruct(
    "_Brief",
    [(name, msgspec.Raw, msgspec.Raw()) for name in _BULKY],
    bases=(EpisodeRecord,),
    kw_only=True,
    frozen=True,
    namespace={"__post_init__": lambda _: None},
)


def plain_episode(episode_id: str, steps: int = 0) -> Episode:
    """For a store that keeps no records."""
    return Episode(id=episode_id, status="complete", started_unix_s=0.0, steps=steps)


def episode_or_damage(paths: DatasetPaths, episode_id: str) -> Episode:
    """What is wrong with its record or its label becomes `damage`, and harms no other episode."""
    if not paths.has_records:
        return plain_episode(episode_id)
    try:
        record = read_record(paths, episode_id)
    except DatasetError as error:
        why = str(error)
        return Episode(
            id=episode_id, status="faulted", reason=why, started_unix_s=0.0, excluded=True, damage=why
        )
    return _labelled(paths, record)


def _labelled(paths: DatasetPaths, record: EpisodeRecord) -> Episode:
    history = read_history(paths, record.id, record)
    return joined(record, history.edits, history.damage)


def brief_episode(paths: DatasetPaths, episode_id: str) -> Episode:
    """For a long list. It skips the rig, the devices and every checksum, which are most of a record."""
    with contextlib.suppress(ValueError, RecursionError, msgspec.DecodeError, DatasetError):
        brief: Any = msgspec.json.decode(read_document(paths.record(episode_id), paths) or b"", type=_Brief)
        if brief.id == episode_id:
            return _labelled(paths, msgspec.structs.replace(brief, **{name: {} for name in _BULKY}))
    return episode_or_damage(paths, episode_id)  # which says what is wrong


def read_episode(paths: DatasetPaths, episode_id: str) -> Episode:
    if (episode := episode_or_damage(paths, episode_id)).damage:
        raise DatasetError(episode.damage)
    return episode
