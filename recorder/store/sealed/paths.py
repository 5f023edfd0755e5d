"""One layout of an archive as it was at one moment, under the file names that a dataset has."""

import errno
import io
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any

import msgspec

from recorder.schema.episodes import Episode, joined
from recorder.schema.errors import DatasetError, Unreachable
from recorder.store.format.paths import STORE_NAME, DatasetPaths
from recorder.store.read.checks import Damaged
from recorder.store.sealed.format import Facts, Manifest, after_edits, label_of
from recorder.store.sealed.layouts import ArchivedLayout, find_layouts


class ArchivePaths(DatasetPaths):
    """Holds every manifest, so that a frame takes one request and every worker sees the same episodes."""

    is_local = False

    def __init__(self, layout: ArchivedLayout) -> None:
        self.given, self.layout = layout.location, layout
        self._lay_out(layout.location, f"{layout.location}/{STORE_NAME}")
        self.manifests: dict[str, Manifest] = {}  # by id, in order, without those that were discarded
        self.facts: dict[str, Facts] = {}  # of the discarded ones too
        self.label_faults: dict[str, str] = {}
        self.unreadable: dict[str, str] = {}  # why, by id
        ids, edits = layout.ids(), layout.edit_names()
        pool = ThreadPoolExecutor(layout.objects.readers)
        try:
            found = list(pool.map(lambda episode_id: self._load(episode_id, edits.get(episode_id, [])), ids))
        finally:
            pool.shutdown(cancel_futures=True)
        for episode_id, manifest in zip(ids, found, strict=True):
            if manifest and not self.facts.get(episode_id, {}).get("discarded"):
                self.manifests[episode_id] = manifest

    def _load(self, episode_id: str, edits: list[str]) -> Manifest | None:
        manifest = None
        try:
            if manifest := self.layout.manifest(episode_id):
                self.facts[episode_id] = after_edits(manifest.label, map(self.layout.edit, edits))
        except Unreachable:
            raise
        except DatasetError as error:
            (self.label_faults if manifest else self.unreadable)[episode_id] = str(error)
        return manifest

    def episode(self, episode_id: str) -> Episode:
        fields = msgspec.structs.asdict(self.manifests[episode_id].record)
        if fault := self.label_faults.get(episode_id):
            return Episode(**fields, excluded=True, damage=fault)
        return joined(fields, label_of(self.facts[episode_id]))

    def _episode_of(self, path: str) -> tuple[str, Manifest]:
        folder, _, name = path.removeprefix(f"{self.root}/").partition("/")
        episode_id = name.partition("/")[0] if folder == "videos" else name.rpartition(".")[0]
        if episode_id not in self.manifests:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        return folder, self.manifests[episode_id]

    def blocks(self, path: str) -> Iterator[bytes]:
        """An episode's record, label, raw log or video."""
        folder, manifest = self._episode_of(path)
        if folder == "episodes":
            yield msgspec.json.encode(manifest.record)
        elif folder == "labels":
            if fault := self.label_faults.get(manifest.record.id):
                raise DatasetError(fault)
            yield msgspec.json.encode(label_of(self.facts[manifest.record.id]))
        elif folder == "raw":
            yield from self.layout.log(manifest)
        else:
            (array,) = (each for each in self.layout.header.videos if path.endswith(f"/{each.spec.key}.mp4"))
            yield from self.layout.frames(manifest, array, 0, manifest.record.steps)

    def open(self, path: str) -> IO[bytes]:
        try:
            return io.BytesIO(b"".join(self.blocks(path)))
        except Damaged as error:  # callers know what to do about a file that is lost
            raise FileNotFoundError(errno.ENOENT, error.why, path) from error

    def exists(self, path: str) -> bool:
        try:
            return bool(self._episode_of(path))
        except FileNotFoundError:
            return False

    def children(self, folder: str) -> list[str]:
        return [f"{episode_id}.json" for episode_id in self.manifests] if folder == self.episodes else []


def open_archive(path: str | os.PathLike[str], options: dict[str, Any] | None = None) -> ArchivePaths | None:
    """None if this is not an archive."""
    if (layouts := find_layouts(path, options)) is None:
        return None
    if not layouts:
        raise DatasetError(f"The archive {path} has no episodes yet.", fix="`recorder sync` sends them.")
    if len(layouts) > 1:
        lines = "".join(f"\n  {layout.describe()}" for layout in layouts)
        raise DatasetError(
            f"{path} holds {len(layouts)} layouts, which cannot be read as one dataset:{lines}",
            fix="Give one of those paths. `recorder export` and `recorder merge` can join them.",
        )
    return ArchivePaths(layouts[0])


def each_layout(path: str | os.PathLike[str]) -> list[str]:
    """The path of each layout of an archive that has several. Any other path stands for itself."""
    layouts = find_layouts(path) or []
    return [layout.location for layout in layouts] if len(layouts) > 1 else [os.fspath(path)]
