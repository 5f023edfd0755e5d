"""Reading and writing the files of each episode's record and label."""

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from typing import IO, Any, TypeVar

import msgspec

from recorder.schema.arrays import STAGE
from recorder.schema.episodes import Episode, EpisodeRecord, Label, joined, with_tidy_names
from recorder.schema.errors import REPAIR, DatasetError
from recorder.store.format.fs import FileSystem
from recorder.store.format.header import MAX_JSON_BYTES, parse_json, read_header
from recorder.store.format.locks import FileLock
from recorder.store.format.paths import DatasetPaths, is_id

_S = TypeVar("_S", bound=msgspec.Struct)
_LABELS_A_TURN, _PAUSE_S = 20, 0.02
_USUAL_BYTES = 32 << 10
_BULKY = ("rig", "devices", "checksums", "metadata")
_Brief = msgspec.defstruct(
    "_Brief",
    [(name, msgspec.Raw, msgspec.Raw()) for name in _BULKY],
    bases=(EpisodeRecord,),
    kw_only=True,
    frozen=True,
    namespace={"__post_init__": lambda _: None},
)


def new_episode_id() -> str:
    """UTC time to the microsecond, so ids sort by age, and a random tail, so datasets can merge."""
    seconds, microseconds = divmod(time.time_ns() // 1000, 1_000_000)
    return f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime(seconds))}-{microseconds:06d}-{os.urandom(2).hex()}"


def changed(value: _S, **changes: Any) -> _S:
    """A copy with changes, refused now if it could not be read back later."""
    try:
        encoded = msgspec.json.encode(
            msgspec.structs.replace(value, **with_tidy_names(changes)), enc_hook=_plain
        )
        return msgspec.json.decode(encoded, type=type(value))
    except (ValueError, TypeError, msgspec.MsgspecError) as error:
        raise DatasetError(f"Cannot store this {type(value).__name__}: {error}.") from error


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"{type(value).__name__} is not JSON")


def _read_json(file: IO[bytes]) -> bytes:
    """Asking for the limit at once has the kernel map that much memory, which costs more than the reading."""
    start = file.read(_USUAL_BYTES)
    return start if len(start) < _USUAL_BYTES else start + file.read(MAX_JSON_BYTES)


def read_struct(path: str, kind: type[_S], paths: DatasetPaths | None = None) -> _S | None:
    """None if there is no such file."""
    try:
        with paths.open(path) if paths else open(path, "rb") as file:
            return msgspec.convert(parse_json(_read_json(file)), kind)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise DatasetError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, msgspec.DecodeError) as error:
        raise DatasetError(f"{path} is damaged ({error}).", fix=REPAIR) from error


def write_struct(fs: FileSystem, path: str, value: msgspec.Struct, *, via: str) -> None:
    fs.publish(path, msgspec.json.format(msgspec.json.encode(value)) + b"\n", via=via)


def recorded_ids(paths: DatasetPaths) -> set[str]:
    """Every episode with a record, even one that has no steps."""
    names = paths.children(paths.episodes)
    return {name[:-5] for name in names if name.endswith(".json") and is_id(name[:-5])}


def read_record(paths: DatasetPaths, episode_id: str) -> EpisodeRecord:
    record = read_struct(paths.record(episode_id), EpisodeRecord, paths)
    if record is None:
        raise DatasetError(f"{paths.record(episode_id)} is missing.", fix=REPAIR)
    if record.id != episode_id:
        raise DatasetError(f"{paths.record(episode_id)}: its record is that of {record.id}.", fix=REPAIR)
    return record


def plain_episode(episode_id: str, steps: int = 0) -> Episode:
    """For a store that keeps no records."""
    return Episode(id=episode_id, status="complete", started_unix_s=0.0, steps=steps)


def episode_or_damage(paths: DatasetPaths, episode_id: str) -> Episode:
    """The record joined with the label. What is wrong with either becomes `damage`, and harms no other."""
    if not paths.has_records:
        return plain_episode(episode_id)
    try:
        fields = msgspec.structs.asdict(read_record(paths, episode_id))
    except DatasetError as error:
        why = str(error)
        return Episode(
            id=episode_id, status="faulted", reason=why, started_unix_s=0.0, excluded=True, damage=why
        )
    try:
        return joined(fields, read_label(paths, episode_id))
    except DatasetError as error:
        return Episode(**fields, excluded=True, damage=str(error))


def read_label(paths: DatasetPaths, episode_id: str) -> Label:
    return read_struct(paths.label(episode_id), Label, paths) or Label()


def brief_episode(paths: DatasetPaths, episode_id: str) -> Episode:
    """For a long list. It skips the rig, the devices and the checksums, which are most of a record."""
    with contextlib.suppress(OSError, ValueError, RecursionError, msgspec.DecodeError, DatasetError):
        with paths.open(paths.record(episode_id)) as file:
            fields = msgspec.structs.asdict(msgspec.json.decode(_read_json(file), type=_Brief))
        if fields["id"] == episode_id:
            return joined(fields | {name: {} for name in _BULKY}, read_label(paths, episode_id))
    return episode_or_damage(paths, episode_id)  # which says what is wrong


def read_episode(paths: DatasetPaths, episode_id: str) -> Episode:
    if (episode := episode_or_damage(paths, episode_id)).damage:
        raise DatasetError(episode.damage)
    return episode


@contextlib.contextmanager
def labels_locked(fs: FileSystem, paths: DatasetPaths) -> Iterator[None]:
    fs.keep_owner_of(paths)
    fs.ensure_dir(paths.labels)
    lock = FileLock(fs, f"{paths.labels}/.lock", what=f"the labels of {paths.root}", wait_s=5.0)
    try:
        yield
    finally:
        lock.release()


def update_labels(
    path: str | os.PathLike[str], ids: Sequence[str], fs: FileSystem | None = None, **changes: Any
) -> dict[str, tuple[Label | None, Label]]:
    """Set fields of these episodes' labels, durably, even while another process records.

    Returns each label as it was and as it is. One that was damaged is None, and is replaced.
    """
    fs, paths, labels = fs or FileSystem(), DatasetPaths(path), {}
    changed(Label(), **changes)
    read_header(paths)
    for episode_id in ids:
        _check_takes(paths, episode_id, changes.get("marks"))
    try:
        for first in range(0, len(ids), _LABELS_A_TURN):
            time.sleep(_PAUSE_S if first else 0)  # so that the recorder gets the lock to save an outcome
            with labels_locked(fs, paths):
                for episode_id in ids[first : first + _LABELS_A_TURN]:
                    _check_takes(paths, episode_id, None)  # a discard holds the lock too
                    old = None
                    with contextlib.suppress(DatasetError):
                        old = read_label(paths, episode_id)
                    # A damaged label may have been a failure's, so a new task alone does not clear it.
                    lost = Label(excluded=not changes.keys() & {"outcome", "excluded"})
                    labels[episode_id] = old, (new := changed(old or lost, **changes))
                    write_struct(fs, paths.label(episode_id), new, via=f"{paths.labels}/.new")
    except OSError as error:
        raise DatasetError(
            f"Cannot write to {paths.labels}: {error.strerror}. Check its space and permissions."
        ) from error
    return labels


def _check_takes(paths: DatasetPaths, episode_id: str, marks: Any) -> None:
    if not os.path.exists(paths.record(episode_id)):
        raise DatasetError(f"{paths.root} has no episode {episode_id}. `recorder inspect` lists its ids.")
    if not isinstance(marks, list):
        return
    if not any(array.name == f"data/{STAGE}" for array in read_header(paths).layout):
        raise DatasetError(f"{paths.root} has no `{STAGE}` array, so its episodes cannot have marks.")
    if (record := read_record(paths, episode_id)).status == "recording":
        raise DatasetError(
            f"Episode {episode_id} is still being recorded. Stop it before you move its marks."
        )
    if marks and marks[-1] >= record.steps:
        raise DatasetError(f"Episode {episode_id} has no step {marks[-1]}: its last is {record.steps - 1}.")


def update_label(path: str | os.PathLike[str], episode_id: str, **changes: Any) -> Label:
    return update_labels(path, [episode_id], **changes)[episode_id][1]
