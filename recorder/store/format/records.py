"""Episodes' ids, and the file of each one's record."""

import os
import re
import time

from recorder.schema.episodes import EpisodeRecord
from recorder.schema.errors import REPAIR, DatasetError
from recorder.store.format.documents import read_struct
from recorder.store.format.paths import DatasetPaths, is_id

_NEW_ID = re.compile(r"\d{8}T\d{6}-\d{6}-[0-9a-f]{4}")


def new_episode_id() -> str:
    """UTC time to the microsecond, so ids sort by age, and a random tail, so datasets can merge."""
    seconds, microseconds = divmod(time.time_ns() // 1000, 1_000_000)
    return f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime(seconds))}-{microseconds:06d}-{os.urandom(2).hex()}"


def is_unique(episode_id: str) -> bool:
    """Whether the id means one episode everywhere. Those of converted stores all count from 0."""
    return bool(_NEW_ID.fullmatch(episode_id))


def ids_in(paths: DatasetPaths, folder: str) -> set[str]:
    return {name[:-5] for name in paths.children(folder) if name.endswith(".json") and is_id(name[:-5])}


def recorded_ids(paths: DatasetPaths) -> set[str]:
    """Every episode with a record, even one that has no steps."""
    return ids_in(paths, paths.episodes)


def read_record(paths: DatasetPaths, episode_id: str) -> EpisodeRecord:
    record = read_struct(paths.record(episode_id), EpisodeRecord, paths)
    if record is None:
        raise DatasetError(f"{paths.record(episode_id)} is missing.", fix=REPAIR)
    if record.id != episode_id:
        raise DatasetError(f"{paths.record(episode_id)}: its record is that of {record.id}.", fix=REPAIR)
    return record
