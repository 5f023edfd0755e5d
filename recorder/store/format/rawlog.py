"""The raw log, `raw/<id>.mcap`: every message at its own rate, written and read with the `mcap` package."""

import base64
import contextlib
import io
import os
import struct
import zlib
from collections.abc import Callable, Container, Iterator
from functools import cache, partial
from typing import IO, Any, NamedTuple

import msgspec
from mcap import records
from mcap.stream_reader import StreamReader, get_chunk_data_stream
from mcap.writer import MCAP0_MAGIC, Writer

from recorder.schema.errors import REPAIR, DatasetError
from recorder.schema.guess import streams_of_log
from recorder.schema.streams import Stream, unpacked
from recorder.store.episodes import episode_or_damage
from recorder.store.format.fs import FileSystem
from recorder.store.format.header import read_header
from recorder.store.format.paths import DatasetPaths

# Topic, JSON, sequence, capture_ns, arrival_ns, and a function that gives the topic's JSON Schema.
LogEntry = tuple[str, bytes, int, int, int, Callable[[], bytes] | None]
_LIBRARY = "robot-recorder"  # also the name of the metadata record that declares the streams
_BLOCK_BYTES = 1 << 20
_TIMES = struct.Struct("<QQ")
_FOOTER = struct.Struct("<9xQ8xI8s")  # where the summary starts, its CRC, and the closing magic
_DATA_END = struct.Struct("<BQI")  # opcode, length, and the CRC of all before it or 0
# Its footer is empty.
_BARE_ENDING = _DATA_END.pack(0x0F, 4, 0) + struct.pack("<BQ20x", 0x02, 20) + MCAP0_MAGIC


class LogMessage(NamedTuple):
    topic: str
    value: dict[str, Any]
    sequence: int
    capture_ns: int
    arrival_ns: int


class _Pending(io.BytesIO):
    """What the library has written and the disk has not been given yet."""

    given = 0

    def tell(self) -> int:
        return self.given + super().tell()

    def drain(self) -> bytes:
        data = self.getvalue()
        self.given += len(data)
        self.seek(self.truncate(0))
        return data


class LogWriter:
    """Writes one log. Each `sync` ends a chunk, so a killed writer leaves a file that reads up to there."""

    def __init__(self, fs: FileSystem, path: str, streams: str = "") -> None:
        self._fs, self._pending = fs, _Pending()
        self._writer = Writer(self._pending, enable_data_crcs=True)
        self._writer.start(library=_LIBRARY)
        if streams:
            self._writer.add_metadata(_LIBRARY, {"streams": streams})
        self._channels: dict[str, int] = {}
        self._synced_bytes = 0
        self._fd = fs.create(path)

    def add(
        self,
        topic: str,
        json: bytes,
        sequence: int,
        capture_ns: int,
        arrival_ns: int,
        schema: Callable[[], bytes] | None = None,
    ) -> None:
        _TIMES.pack(capture_ns, arrival_ns)  # raises now, where the library would leave half a message
        if topic not in self._channels:
            schema_id = self._writer.register_schema(topic, "jsonschema", schema()) if schema else 0
            self._channels[topic] = self._writer.register_channel(topic, "json", schema_id)
        self._writer.add_message(self._channels[topic], arrival_ns, json, capture_ns, sequence & 0xFFFFFFFF)
        if io.BytesIO.tell(self._pending) > _BLOCK_BYTES:
            self._fs.write(self._fd, self._pending.drain())

    def sync(self) -> None:
        self._writer.flush()
        if self._pending.tell() > self._synced_bytes:
            self._fs.write(self._fd, self._pending.drain())
            self._fs.sync(self._fd)
            self._synced_bytes = self._pending.given

    def seal(self) -> None:
        """Add the index, with which MCAP tools seek."""
        self._writer.finish()
        self.sync()

    def close(self) -> None:
        self._fs.close(self._fd)


class _Cut(Exception):
    """The file ends early, or is damaged from here on."""


def _records(file: IO[bytes], *, whole_chunks: bool = False) -> Iterator[Any]:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    try:
        for record in StreamReader(
            file, False, whole_chunks, validate_crcs=True, record_size_limit=size
        ).records:
            if isinstance(record, records.Chunk):
                get_chunk_data_stream(record, validate_crc=True)
            yield record
    except OSError:
        raise
    except Exception as error:  # each compression has its own
        raise _Cut from error


def _messages(file: IO[bytes]) -> Iterator[tuple[Any, Any, Any]]:
    """Each message in the order that it was logged, with its channel and its schema or None."""
    schemas, channels = {}, {}
    for record in _records(file):
        if isinstance(record, records.Schema):
            schemas[record.id] = record
        elif isinstance(record, records.Channel):
            channels[record.id] = record
        elif isinstance(record, records.Message):
            if (channel := channels.get(record.channel_id)) is None:
                raise _Cut
            yield record, channel, schemas.get(channel.schema_id)


def _crc(file: IO[bytes], start: int, stop: int) -> int:
    file.seek(start)
    crc = 0
    for at in range(start, stop, _BLOCK_BYTES):
        crc = zlib.crc32(file.read(min(_BLOCK_BYTES, stop - at)), crc)
    return crc


def _summary_start(file: IO[bytes]) -> int | None:
    """It is 0 for a finished file with no index, and None for one whose ending is missing or damaged."""
    if (size := file.seek(0, os.SEEK_END)) < _FOOTER.size:
        return None
    file.seek(size - _FOOTER.size)
    start, crc, magic = _FOOTER.unpack(file.read())
    is_sound = (
        magic == MCAP0_MAGIC and start < size and (not start or crc in (0, _crc(file, start, size - 12)))
    )
    return start if is_sound else None


def is_whole(file: IO[bytes]) -> bool:
    if (start := _summary_start(file)) is None:
        return False
    # The data's CRC stands just before the summary, and saves reading every record.
    if start > _DATA_END.size:
        data_bytes = file.seek(start - _DATA_END.size)
        if (found := file.read(_DATA_END.size)) != _DATA_END.pack(0x0F, 4, 0):
            return found == _DATA_END.pack(0x0F, 4, _crc(file, 0, data_bytes))
    with contextlib.suppress(_Cut):
        return all(_records(file, whole_chunks=True))
    return False


def _open_log(paths: DatasetPaths, episode_id: str) -> IO[bytes]:
    return io.BufferedReader(paths.open(paths.log(episode_id)))  # type: ignore[type-var]


def has_whole_log(paths: DatasetPaths, episode_id: str) -> bool:
    with contextlib.suppress(FileNotFoundError, IsADirectoryError), _open_log(paths, episode_id) as file:
        return is_whole(file)
    return False


def seal_cut_log(fs: FileSystem, path: str) -> None:
    """Make a valid file of whatever a killed writer left. It gets an index too, if the disk has room."""
    keep, ending, indexed = 0, _BARE_ENDING, False
    with contextlib.suppress(FileNotFoundError, _Cut), open(path, "rb") as file:
        if is_whole(file):
            keep, ending, indexed = os.path.getsize(path), b"", bool(_summary_start(file))
        for record in _records(file, whole_chunks=True) if ending else ():
            if isinstance(record, records.DataEnd):
                break
            keep = file.tell()
    if keep:
        with contextlib.ExitStack() as stack:
            stack.callback(fs.close, fd := fs.cut(path, keep))
            fs.write(fd, ending)
            fs.sync(fd)
    else:
        with contextlib.closing(LogWriter(fs, path)) as log:
            log.seal()
    if keep and not indexed:
        _index(fs, path)
    fs.sync_dir(os.path.dirname(path))


def _index(fs: FileSystem, path: str) -> None:
    draft = f"{os.path.dirname(path)}/.new"
    try:
        with open(path, "rb") as file, contextlib.closing(LogWriter(fs, draft, _declared(file))) as log:
            for m, channel, schema in _messages(file):
                log.add(
                    channel.topic,
                    m.data,
                    m.sequence,
                    m.publish_time,
                    m.log_time,
                    schema and partial(bytes, schema.data),
                )
            log.seal()
        fs.rename(draft, path)
    except (OSError, _Cut):
        fs.remove(draft)


def _declared(file: IO[bytes]) -> str:
    with contextlib.suppress(_Cut):
        for record in _records(file, whole_chunks=True):
            if isinstance(record, records.Metadata) and record.name == _LIBRARY:
                return record.metadata.get("streams", "")
    return ""


def read_streams(paths: DatasetPaths, episode_id: str) -> list[Stream]:
    """The streams that an episode's log declares. A log of the first release declares none in this way."""
    try:
        with _open_log(paths, episode_id) as file:
            return streams_of_log(_declared(file) or "[]")
    except (OSError, msgspec.DecodeError) as error:
        raise DatasetError(
            f"Cannot read the streams of {paths.log(episode_id)} ({error}).", fix=REPAIR
        ) from error


def read_messages(
    path: str | os.PathLike[str] | DatasetPaths, episode_id: str, topics: Container[str] | None = None
) -> Iterator[LogMessage]:
    """An episode's messages in the order logged. While it is recording, they end at the last checkpoint."""
    paths = path if isinstance(path, DatasetPaths) else DatasetPaths(path)
    if os.path.exists(paths.store):
        read_header(paths)  # refuses a newer format
    log = paths.log(episode_id)
    # This is asked first, since a log is sealed before its record is finished.
    finished = not (episode := episode_or_damage(paths, episode_id)).damage and episode.status != "recording"
    streams = cache(lambda: {stream.name: stream for stream in read_streams(paths, episode_id)})
    try:
        with _open_log(paths, episode_id) as file:
            finished = finished or _summary_start(file) is not None
            for message, channel, _ in _messages(file):
                if topics is not None and channel.topic not in topics:
                    continue
                value = _decoded(log, channel, message.data, streams)
                yield LogMessage(
                    channel.topic, value, message.sequence, message.publish_time, message.log_time
                )
    except OSError as error:
        raise DatasetError(f"Cannot read {log}: {error.strerror}.") from error
    except _Cut as error:
        if finished:
            raise DatasetError(f"{log} is cut or damaged.", fix=REPAIR) from error


def _decoded(log: str, channel: Any, data: bytes, streams: Callable[[], dict[str, Stream]]) -> dict[str, Any]:
    """An array that was logged as base64 becomes a flat list like the others."""
    try:
        value = msgspec.json.decode(data, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError) as error:
        raise DatasetError(
            f"{log}: {channel.topic} holds {channel.message_encoding} messages, and a raw log holds JSON "
            "objects. Read it with the `mcap` package."
        ) from error
    for name, text in value["values"].items() if isinstance(value.get("values"), dict) else ():
        if isinstance(text, str) and (stream := streams().get(channel.topic)) and name in stream.values:
            value["values"][name] = unpacked(base64.b64decode(text), stream.values[name]).tolist()
    return value


def read_log(path: str | os.PathLike[str], episode_id: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each message of an episode's raw log, as its topic and its JSON value."""
    return ((message.topic, message.value) for message in read_messages(path, episode_id))
