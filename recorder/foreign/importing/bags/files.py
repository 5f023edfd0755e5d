"""Find the bags at a path, and read their messages.

rosbags is given one file at a time. Given a folder, it silently skips each topic whose quality of service is
written differently in metadata.yaml, and refuses the whole bag for one damaged file or one unknown type.
"""

import contextlib
import functools
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import zstandard
from rosbags import rosbag1, rosbag2, typesys
from ruamel.yaml import YAML

from recorder.foreign.importing.source import counting_order
from recorder.schema.errors import DatasetError
from recorder.store.format.paths import importable_kind, is_clutter

_METADATA = "metadata.yaml"
_ZSTD = b"\x28\xb5\x2f\xfd"  # which no serialised ROS 2 message begins with
_MOST_SPARE_BYTES = 64
_NUMBERED = re.compile(r"(.*)_(\d+)")
_SPLIT_NS = 250_000_000  # nobody ends one recording and begins the next this quickly
_REPAIRS = {".bag": "rosbag reindex", ".mcap": "mcap recover", ".db3": "sqlite3 FILE .recover"}


@dataclass
class BagFiles:
    """One recording, which may have been split."""

    name: str
    files: list[Path]
    counts: dict[str, int] = field(default_factory=dict)  # by topic, if it has a metadata.yaml
    span_ns: tuple[int, int] = (0, 0)
    guess: str = ""


class Logged(NamedTuple):
    topic: str
    logged_ns: int  # its arrival, on the clock of the computer that recorded it
    message: Any  # None if it cannot be decoded


def find_bags(path: Path, problems: list[str]) -> list[BagFiles]:
    """In the order of their names, with numbers counted as numbers."""
    if not path.is_dir():
        return _loose([path])
    if (path / _METADATA).is_file():
        try:
            return [_listed(path)]
        except DatasetError as error:
            problems.append(f"{error} Its files are read without it, so a lost one would not be noticed.")
    inside = sorted((each for each in path.iterdir() if not is_clutter(each.name)), key=counting_order)
    inside = [each for each in inside if importable_kind(str(each)) == "bag"]
    folders = [bag for each in inside if each.is_dir() for bag in find_bags(each, problems)]
    return folders + _loose([each for each in inside if not each.is_dir()])


@contextlib.contextmanager
def _reading(file: Path) -> Iterator[None]:
    """A damaged file raises whatever its decompressor, SQLite or `struct` does."""
    try:
        yield
    except Exception as error:
        repair = _REPAIRS.get(_unpacked(file).suffix) if file.exists() else None
        raise DatasetError(
            f"{file} cannot be read ({str(error).rstrip('.') or type(error).__name__}).",
            fix=f"If it was cut short, `{repair}` may mend it." if repair else "",
        ) from error


def _unpacked(file: Path) -> Path:
    return file.with_name(file.name.removesuffix(".zstd"))


def _listed(folder: Path) -> BagFiles:
    with _reading(file := folder / _METADATA):
        stated = YAML(typ="safe").load(file.read_text())["rosbag2_bagfile_information"]
        counts = Counter[str]()
        for each in stated["topics_with_message_count"]:
            counts[each["topic_metadata"]["name"]] += each["message_count"]
        start_ns = stated["starting_time"]["nanoseconds_since_epoch"]
        files = [folder / Path(name).name for name in stated["relative_file_paths"]]
        return BagFiles(folder.name, files, counts, (start_ns, start_ns + stated["duration"]["nanoseconds"]))


def _loose(files: list[Path]) -> list[BagFiles]:
    """Each is a bag, unless it is named after its folder as by rosbag2, or goes on where the last ended."""
    bags: list[BagFiles] = []
    for file in files:
        span_ns = (0, 0)
        with contextlib.suppress(DatasetError), contextlib.ExitStack() as stack:
            reader = _opened(file, stack)
            span_ns = (reader.start_time, reader.end_time) if reader.message_count else span_ns
        last = bags[-1] if bags else None
        this, before = (
            _NUMBERED.fullmatch(_unpacked(f).stem) for f in (file, last.files[-1] if last else file)
        )
        if last and this and before and this[1] == before[1]:
            goes_on = span_ns[1] and abs(span_ns[0] - last.span_ns[1]) < _SPLIT_NS
            if goes_on or (this[1] == file.parent.name and file.suffix != ".bag"):
                last.files.append(file)
                last.span_ns = last.span_ns[0], max(last.span_ns[1], span_ns[1])
                last.guess = "Files that are numbered as the parts of a split bag were taken as one episode."
                continue
        bags.append(BagFiles(file.name, [file], span_ns=span_ns))
    return bags


def _opened(file: Path, stack: contextlib.ExitStack) -> Any:
    with _reading(file):
        if file != _unpacked(file):  # a storage file must be sought in
            plain = Path(stack.enter_context(tempfile.TemporaryDirectory()), _unpacked(file).name)
            with file.open("rb") as packed, plain.open("wb") as out:
                zstandard.ZstdDecompressor().copy_stream(packed, out)
            file = plain
        return stack.enter_context(rosbag1.Reader(file) if file.suffix == ".bag" else rosbag2.Reader(file))


@functools.lru_cache(256)
def _decoder(name: str, form: str, definition: str, is_ros_1: bool) -> Callable[[bytes], Any] | None:
    """None for a type that is neither described nor standard. Bags describe none up to Humble."""
    package, *_, kind = name.split("/") if "/" in name else ("", name)
    name = f"{package}/msg/{kind}"
    store = typesys.get_typestore(typesys.Stores.EMPTY if definition else typesys.Stores.ROS2_HUMBLE)
    try:
        if form == "IDL":
            for text in filter(str.strip, re.split(r"={80}\nIDL: .*\n", definition)):
                store.register(typesys.get_types_from_idl(text))
        elif definition:
            store.register(typesys.get_types_from_msg(definition, name))
        store.get_msgdef(name)
    except (typesys.TypesysError, KeyError):
        return None
    return functools.partial(store.deserialize_ros1 if is_ros_1 else store.deserialize_cdr, typename=name)


class Bag(contextlib.ExitStack):
    """An open recording. Its messages end with a DatasetError at the first file that cannot be read."""

    def __init__(self, found: BagFiles) -> None:
        super().__init__()
        self._readers: list[tuple[Path, Any]] = []
        self._damage: DatasetError | None = None
        try:
            for file in found.files:
                self._readers.append((file, _opened(file, self)))
        except DatasetError as error:
            if not self._readers:
                self.close()
                raise
            self._damage = error
        self.types: dict[str, str] = {}
        self.undescribed: set[str] = set()
        self.counts = Counter[str]()  # the bag's own, from its metadata.yaml or else from its files' indexes
        for connection in (each for _, reader in self._readers for each in reader.connections):
            self.types[connection.topic] = connection.msgtype
            self.counts[connection.topic] += connection.msgcount
        self.counts |= Counter(found.counts)

    def messages(self, topics: Collection[str]) -> Iterator[Logged]:
        """In the order of their arrival. It ends with a DatasetError if the bag counts more."""
        read = Counter[str]()
        for file, reader in self._readers:
            wanted = [each for each in reader.connections if each.topic in topics]
            with _reading(file):
                decoders = {each.id: self._decoder(each, file) for each in wanted}
                for connection, logged_ns, data in reader.messages(wanted) if wanted else ():
                    read[connection.topic] += 1
                    yield Logged(connection.topic, logged_ns, _decoded(decoders[connection.id], data))
        if self._damage:
            raise self._damage
        if short := [topic for topic in topics if read[topic] < self.counts[topic]]:
            said = ", ".join(f"{read[topic]} of the {self.counts[topic]} on {topic}" for topic in short)
            raise DatasetError(
                f"The bag counts more messages than its files hold, which is {said}.",
                fix="Copy it again. If it was cut on purpose, run `ros2 bag reindex` on it.",
            )

    def _decoder(self, connection: Any, file: Path) -> Callable[[bytes], Any] | None:
        stated = connection.msgdef
        decoder = _decoder(connection.msgtype, stated.format.name, stated.data, file.suffix == ".bag")
        if decoder is None:
            self.undescribed.add(connection.topic)
        return decoder


def _decoded(decoder: Callable[[bytes], Any] | None, data: bytes) -> Any:
    """rclpy sizes a message by an estimate, which leaves more spare bytes at its end than rosbags takes."""
    if data[:4] == _ZSTD:
        with contextlib.suppress(zstandard.ZstdError):
            data = zstandard.ZstdDecompressor().decompressobj().decompress(data)
    for spare in range(0, _MOST_SPARE_BYTES, 4) if decoder else ():
        with contextlib.suppress(Exception):  # the generated decoders raise whatever a wrong length leads to
            return decoder and decoder(data[: len(data) - spare])
    return None
