"""Find an archive's layouts, and read the sealed episodes of one. All that is read is checked."""

import os
import zlib
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from recorder.schema.errors import DatasetError, NewerFormat
from recorder.store.format.checksums import folded, row_checksums
from recorder.store.format.header import Header, StoredArray, parse_json
from recorder.store.format.paths import is_id
from recorder.store.read.checks import Damaged
from recorder.store.sealed.bucket import Forbidden
from recorder.store.sealed.format import (
    ARCHIVE_FORMAT,
    ARCHIVE_VERSION,
    MARKER,
    LabelEdit,
    Manifest,
    Marker,
    checked,
    log_name,
    manifest_name,
    object_name,
)
from recorder.store.sealed.objects import FolderObjects, Objects, archive_location, open_objects

LAYOUT_PREFIX = "layout-"
SEND_AGAIN = "`recorder sync --check` sends it again from a dataset that has it."
_REQUEST_BYTES = 8 << 20


def read_marker(objects: Objects) -> Marker | None:
    """None if this is not an archive."""
    if (data := objects.get(MARKER)) is None:
        return None
    where = f"{objects.location}/{MARKER}"
    try:
        if not isinstance(found := parse_json(data), dict) or found.get("format") != ARCHIVE_FORMAT:
            return None
        if isinstance(version := found.get("format_version"), int) and version > ARCHIVE_VERSION:
            raise NewerFormat(
                f"{where} has archive format {version}, and this robot-recorder knows formats up to "
                f"{ARCHIVE_VERSION}. Upgrade robot-recorder."
            )
        return msgspec.convert(found, Marker)
    except (ValueError, msgspec.DecodeError) as error:
        raise DatasetError(f"{where} is damaged ({error}).", fix="Restore it from a backup.") from error


def find_layouts(
    path: str | os.PathLike[str], options: dict[str, Any] | None = None
) -> list["ArchivedLayout"] | None:
    """Those of an archive, or the one whose folder this is. None for anything else."""
    if (
        (text := os.fspath(path)).startswith("s3://")
        and "?" not in text
        and not text.lower().endswith(".zip")
    ):
        objects = open_objects(archive_location(text), options)
    elif os.path.isfile(f"{(folder := os.path.abspath(os.path.expanduser(text)))}/{MARKER}"):
        objects = FolderObjects(folder)
    else:
        return None
    try:
        marker = read_marker(objects)
    except Forbidden:  # as a public bucket of plain stores answers for any name that it lacks
        return None
    return layouts_in(objects, marker) if marker else None


def layouts_in(objects: Objects, marker: Marker) -> list["ArchivedLayout"]:
    if marker.header:
        return [ArchivedLayout(objects, marker.id, marker.header)]
    inner = [objects.inside(name) for name in objects.folders() if name.startswith(LAYOUT_PREFIX)]
    found = []
    for each in inner:
        if (own := read_marker(each)) and own.header:
            found.append(ArchivedLayout(each, own.id, own.header))
        elif each.names("episodes") and not read_marker(each):  # else it is only just being made
            raise DatasetError(f"{each.location}/{MARKER} is missing.", fix="Restore it from a backup.")
    return found


class ArchivedLayout:
    """The episodes of an archive that have one layout, and so can be read as one dataset."""

    def __init__(self, objects: Objects, archive_id: str, header: Header) -> None:
        self.objects, self.id, self.header = objects, archive_id, header
        self.location = objects.location
        self.framed = [array for array in header.layout if array.is_frames]
        self.numbers = [array for array in header.layout if not array.is_frames]

    def describe(self) -> str:
        arrays = (array.spec for array in self.header.layout if array.spec.group == "data")
        shapes = (f"{spec.key} {'x'.join(map(str, spec.shape))}".strip() for spec in arrays)
        turns = (
            f"; {arm}'s rotation vectors begin near ({', '.join(f'{value:.1f}' for value in rotation)})"
            for arm, rotation in self.header.reference_rotations.items()
        )
        return f"{self.location}: {self.header.rate_hz:g} Hz; {', '.join(shapes)}{''.join(turns)}"

    def ids(self, among: Iterable[str] = ()) -> list[str]:
        """Ids sort by time, so with `among` only that stretch of a large archive is listed."""
        wanted = sorted(f"{episode_id}.json" for episode_id in among)
        names = self.objects.names("episodes", *wanted[:1], *wanted[-1:])
        return [name[:-5] for name in names if name.endswith(".json") and is_id(name[:-5])]

    def damaged(self, episode_id: str, why: str) -> Damaged:
        error = Damaged(f"Episode {episode_id} is damaged in {self.location}: {why}.", fix=SEND_AGAIN)
        error.why = why
        return error

    def manifest(self, episode_id: str) -> Manifest | None:
        if (data := self.objects.get(name := manifest_name(episode_id))) is None:
            return None
        try:
            manifest = checked(data, Manifest)
        except ValueError as error:
            raise self.damaged(episode_id, f"{name} cannot be read ({error})") from error
        record, frames = (
            manifest.record,
            {name: zlib.crc32(each.crcs) for name, each in manifest.frames.items()},
        )
        if (
            record.id != episode_id
            or record.checksums.keys() != {array.name for array in self.header.layout}
            or frames != {array.name: record.checksums[array.name] for array in self.framed}
        ):
            raise self.damaged(episode_id, f"{name} belongs to another episode or layout")
        return manifest

    def edit_names(self, episode_id: str | None = None) -> dict[str, list[str]]:
        """By episode, the edits of its label in order."""
        folder, found = f"labels/{episode_id}" if episode_id else "labels", dict[str, list[str]]()
        for name in (f"{folder}/{name}" for name in self.objects.names(folder) if name.endswith(".json")):
            found.setdefault(name.split("/")[1], []).append(name)
        return found

    def edit(self, name: str) -> LabelEdit:
        try:
            return checked(self.objects.get(name) or b"", LabelEdit)
        except ValueError as error:
            fix = "Restore it from a backup, or delete it and give the label again."
            raise DatasetError(f"{self.location}/{name} is damaged ({error}).", fix=fix) from error

    def _read(self, manifest: Manifest, name: str, start: int, size: int) -> bytes:
        if (data := self.objects.get(name, start, size)) is None or len(data) != size:
            raise self.damaged(manifest.record.id, f"{name} is {'missing' if data is None else 'cut short'}")
        return data

    def rows(self, manifest: Manifest, array: StoredArray) -> NDArray[Any]:
        """An array of numbers, over the whole episode."""
        record, before = manifest.record, self.numbers[: self.numbers.index(array)]
        start = record.steps * sum(each.step_bytes for each in before)
        data = self._read(manifest, object_name(record, "rows"), start, record.steps * array.step_bytes)
        rows = np.frombuffer(data, array.dtype).reshape(record.steps, *array.spec.shape)
        if (
            folded([array], np.array(row_checksums(rows))[:, None])[array.name]
            != record.checksums[array.name]
        ):
            raise self.damaged(record.id, f"{array.name} does not match its checksum")
        return rows

    def frames(self, manifest: Manifest, array: StoredArray, start: int, stop: int) -> Iterator[bytes]:
        """Encoded, as they were recorded. Neighbours come with one request."""
        sizes, crcs, before = (
            manifest.sizes(array),
            manifest.crcs(array),
            self.framed[: self.framed.index(array)],
        )
        while start < stop:
            part = start // manifest.part_steps
            steps = slice(part * manifest.part_steps, (part + 1) * manifest.part_steps)
            offset = sum(int(manifest.sizes(each)[steps].sum()) for each in before)
            offset += int(sizes[steps.start : start].sum())
            ends = np.cumsum(sizes[start : min(stop, steps.stop)])
            bounds = [0, *ends[: max(1, np.searchsorted(ends, _REQUEST_BYTES))].tolist()]
            data = self._read(manifest, object_name(manifest.record, f"frames-{part}"), offset, bounds[-1])
            for first, last in pairwise(bounds):
                if zlib.crc32(frame := data[first:last]) != crcs[start]:
                    why = f"{array.name}: its step {start} does not match its checksum"
                    raise self.damaged(manifest.record.id, why)
                yield frame
                start += 1

    def log(self, manifest: Manifest) -> Iterator[bytes]:
        """In blocks. Damage raises after the last."""
        name, crc = log_name(manifest.record, manifest.log_crc32), 0
        for start in range(0, manifest.log_bytes, _REQUEST_BYTES):
            yield (
                block := self._read(manifest, name, start, min(_REQUEST_BYTES, manifest.log_bytes - start))
            )
            crc = zlib.crc32(block, crc)
        if crc != manifest.log_crc32:
            raise self.damaged(manifest.record.id, "its raw log does not match its checksum")

    def check(self, manifest: Manifest) -> None:
        """Read every byte of an episode, and raise Damaged unless it is as it was recorded."""
        for array in self.numbers:
            self.rows(manifest, array)
        readers = [self.frames(manifest, array, 0, manifest.record.steps) for array in self.framed]
        for reader in (*readers, self.log(manifest)):
            for _ in reader:
                pass
