"""Read the sealed episodes in one layout's folder. All that is read is checked."""

import itertools
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import pairwise
from typing import Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from recorder.archive.format import (
    Manifest,
    Marker,
    checked,
    episode_id_in,
    log_name,
    manifest_name,
    object_name,
)
from recorder.archive.objects import Objects
from recorder.store.format.checksums import folded, row_checksums
from recorder.store.format.documents import MAX_JSON_BYTES
from recorder.store.format.header import StoredArray
from recorder.store.labels.format_1 import edits_of_label
from recorder.store.read.checks import Damaged

SEND_AGAIN = "`recorder sync --check` sends it again from a dataset that has it."
_REQUEST_BYTES = 8 << 20
_S = TypeVar("_S", bound=msgspec.Struct)


def _before(array: StoredArray, arrays: list[StoredArray]) -> list[StoredArray]:
    """By name, since another folder of the same layout may have its arrays in another order."""
    return list(itertools.takewhile(lambda each: each.name != array.name, arrays))


class ArchivedLayout:
    """One `layout-` folder. Its episodes all have the same arrays."""

    def __init__(self, objects: Objects, marker: Marker) -> None:
        assert marker.header
        self.objects, self.marker, self.header = objects, marker, (header := marker.header)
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

    def listing(self, among: Collection[str] = ()) -> dict[str, dict[str, str]]:
        """By id, the names of its manifest and edits, each with its stamp.

        Ids sort by time, so with `among` only that stretch of a large archive is listed.
        """
        stretch = (min(among), max(f"{each}~" for each in among)) if among else ()
        found = defaultdict[str, dict[str, str]](dict)
        for folder in ("episodes", "labels"):
            for name, stamp in self.objects.names(folder, *stretch).items():
                if episode_id := episode_id_in(name := f"{folder}/{name}"):
                    found[episode_id][name] = stamp
        return found

    def damaged(self, episode_id: str, why: str) -> Damaged:
        error = Damaged(f"Episode {episode_id} is damaged in {self.location}: {why}.", fix=SEND_AGAIN)
        error.why = why
        return error

    def manifest(self, episode_id: str) -> Manifest | None:
        if (data := self.objects.get(name := manifest_name(episode_id), 0, MAX_JSON_BYTES + 1)) is None:
            return None
        try:
            manifest = checked(data, Manifest)
        except ValueError as error:
            raise self.damaged(episode_id, f"{name} cannot be read ({error})") from error
        record = manifest.record
        frames = {name: zlib.crc32(each.crcs) for name, each in manifest.frames.items()}
        if (
            record.id != episode_id
            or record.checksums.keys() != {array.name for array in self.header.layout}
            or frames != {array.name: record.checksums[array.name] for array in self.framed}
        ):
            raise self.damaged(episode_id, f"{name} belongs to another episode or layout")
        if record.sealed is None:
            sealed = msgspec.structs.replace(record, sealed=edits_of_label(manifest.label))
            return msgspec.structs.replace(manifest, record=sealed)
        return manifest

    def read_checked(self, name: str, kind: type[_S]) -> _S:
        """Raises ValueError."""
        if (data := self.objects.get(name, 0, MAX_JSON_BYTES + 1)) is None:
            raise ValueError("it is missing")
        return checked(data, kind)

    def _read(self, manifest: Manifest, name: str, start: int, size: int) -> bytes:
        if (data := self.objects.get(name, start, size)) is None or len(data) != size:
            raise self.damaged(manifest.record.id, f"{name} is {'missing' if data is None else 'cut short'}")
        return data

    def rows(self, manifest: Manifest, array: StoredArray) -> NDArray[Any]:
        """An array of numbers, over the whole episode."""
        record, before = manifest.record, _before(array, self.numbers)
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
        sizes = manifest.sizes(array)
        crcs = manifest.crcs(array)
        before = _before(array, self.framed)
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

    def checked_manifest(self, episode_id: str) -> Manifest:
        """Once `check` has passed."""
        if (manifest := self.manifest(episode_id)) is None:
            raise self.damaged(episode_id, "its manifest is missing")
        self.check(manifest)
        return manifest
