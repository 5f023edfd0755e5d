"""Put one clip's frames, record, label and raw log into a dataset of our own format."""

import os
import shutil
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from recorder.archive.read.paths import ArchivePaths
from recorder.export.clips import Clip
from recorder.export.keys import DEPTH_SCALE
from recorder.export.plan import Plan
from recorder.export.video import write_recorded_video
from recorder.media.resizing import middle
from recorder.schema.arrays import PICTURES
from recorder.schema.cameras import reframed
from recorder.schema.episodes import EpisodeRecord
from recorder.schema.episodes.labels import with_label
from recorder.schema.episodes.stages import marks_of
from recorder.schema.flags import COUNTED_FLAGS, steps_by_controller
from recorder.store.format.checksums import folded, row_checksums, rows_match
from recorder.store.format.chunks import read_rows
from recorder.store.format.documents import encoded
from recorder.store.format.fs import FileSystem
from recorder.store.format.header import Header, StoredArray
from recorder.store.format.paths import DatasetPaths, video_file
from recorder.store.format.rawlog import has_whole_log, seal_cut_log
from recorder.store.labels.files import label_file
from recorder.store.whole.bulk import ArrayWriter


def name_in_plan(array: StoredArray) -> str:
    return array.name.removeprefix("data/")


def same_frames(plan: Plan, clip: Clip, array: StoredArray) -> StoredArray | None:
    """The source's array, if its files serve as they are."""
    source, name = plan.owner(clip).source, name_in_plan(array)
    old = source.stored(name) if array.is_frames and not plan.owner(clip).rescaling(clip, name) else None
    if old and (old.spec.shape, old.dtype, old.spec.codec) == (
        array.spec.shape,
        array.dtype,
        array.spec.codec,
    ):
        return None if array.is_video and (source.latency_s or not clip.is_whole) else old
    return None


def unchanged_video(plan: Plan, clip: Clip, name: str, codec: str) -> str | None:
    """The source's own video, if its array has this codec and the export changes nothing in it."""
    source = plan.owner(clip).source
    same_steps, array = clip.is_whole and plan.rate_hz == source.buffer.rate_hz, source.array(name)
    if same_steps and (plan.keys[name].shape, codec) == (array.shape[1:], array.codec):
        return source.whole_video(clip.episode, clip.span, name)
    return None


def link_or_copy(source: str, target: str | Path) -> bool:
    """False if it had to be copied."""
    try:
        os.link(source, target)
    except FileExistsError:  # from a worker that was lost
        os.unlink(target)
        return link_or_copy(source, target)
    except OSError:
        shutil.copyfile(source, target)  # raises if the trouble was not only with links
        return False
    return True


def take_file(paths: DatasetPaths, source: str, target: str | Path) -> bool:
    """A raw log or a video. False if it had to be copied although it is in a local dataset."""
    if not isinstance(paths, ArchivePaths):
        return link_or_copy(source, target)
    with open(target, "wb") as file:
        file.writelines(paths.blocks(source))
    return True


@dataclass
class ClipCopy:
    """It uses hard links where it can, and `linked` says whether it always could."""

    plan: Plan
    clip: Clip
    paths: DatasetPaths
    header: Header
    linked: bool = True

    def checksums_of(self, array: StoredArray, blocks: Iterable[NDArray[Any]]) -> NDArray[np.uint32]:
        """Rows that have not changed keep the source's, which are quicker to confirm than to make."""
        old, parts, at = self._source_checksums.get(array.name, np.zeros(0, np.uint32)), [], 0
        for block in blocks:
            likely, at = old[at : at + len(block)], at + len(block)
            parts.append(likely if rows_match(block, likely) else np.array(row_checksums(block), np.uint32))
        return np.concatenate(parts)

    @cached_property
    def _source_checksums(self) -> dict[str, NDArray[np.uint32]]:
        source, span = self.plan.source, self.clip.span
        if not source.header or source.latency_s or isinstance(source.paths, ArchivePaths):
            return {}
        table = read_rows(source.paths, source.header.checksums, span.start, span.stop)[self.clip.kept]
        return {array.name: column for array, column in zip(source.header.layout, table.T, strict=True)}

    def put_frames(self, writers: Mapping[str, ArrayWriter]) -> dict[str, Any]:
        """Returns their checksums, by array."""
        arrays = (array for array in self.header.layout if array.is_frames)
        return {array.name: self._put_array(array, writers.get(array.name)) for array in arrays}

    def _put_array(self, array: StoredArray, writer: ArrayWriter | None) -> list[int]:
        plan, clip, name = self.plan, self.clip, name_in_plan(array)
        video = f"{self.paths.root}/{video_file(clip.id, array.spec.key)}"
        if array.is_video:
            FileSystem().ensure_dir(os.path.dirname(video))
        if (header := plan.source.header) and (old := same_frames(plan, clip, array)):
            paths = plan.source.paths
            steps = plan.source.stored_steps(clip.episode, clip.span, name, clip.kept)
            if array.is_video:
                self._link(f"{paths.root}/{video_file(clip.episode.id, old.spec.key)}", video)
            elif isinstance(paths, ArchivePaths):
                for new, frame in enumerate(plan.source.array(name).each_encoded(steps.tolist()), clip.start):
                    FileSystem().write_file(array.chunk_path(self.paths, new), frame, sync=False)
            else:
                for new, step in enumerate(steps.tolist(), clip.start):
                    self._link(old.chunk_path(paths, step), array.chunk_path(self.paths, new))
            if isinstance(paths, ArchivePaths):
                return list(paths.manifests[clip.episode.id].crcs(old)[steps - clip.span.start].tolist())
            table = read_rows(paths, header.checksums, clip.span.start, clip.span.stop)
            return list(table[steps - clip.span.start, header.layout.index(old)].tolist())
        if writer is None:
            return write_recorded_video(video, plan.frames(clip, name), array.spec.shape, self.header.rate_hz)
        if name not in (*plan.source.names, *plan.made):  # one black frame serves for every step
            black = writer.put_band(clip.start, plan.read(clip, name, 0, 1))
            for step in range(clip.start + 1, clip.stop):
                link_or_copy(array.chunk_path(self.paths, clip.start), array.chunk_path(self.paths, step))
            return [zlib.crc32(black)] * len(clip)
        return [
            zlib.crc32(writer.put_band(n, f[None])) for n, f in enumerate(plan.frames(clip, name), clip.start)
        ]

    def _link(self, source: str, target: str) -> None:
        self.linked &= take_file(self.plan.source.paths, source, target)

    def _describe_pictures(self, name: str, fields: dict[str, Any]) -> None:
        """Make a record's facts about a camera true of this array as it was written."""
        plan, key = self.plan, self.plan.keys[name]
        if name not in plan.source.names or (camera := key.declared.device) not in fields["devices"]:
            return
        if (recorded := plan.source.array(name).shape[1:3]) != key.shape[:2]:
            rows, columns = middle(recorded, (key.shape[0], key.shape[1]))
            region = columns.start, rows.start, columns.stop - columns.start, rows.stop - rows.start
            fields["devices"][camera] |= {
                fact: value
                for fact, value in reframed(
                    self.clip.episode.devices[camera], region, key.shape[1::-1]
                ).items()
                if fact.endswith("intrinsics")
            }
        if plan.rescaling(self.clip, name):
            fields["devices"][camera][DEPTH_SCALE] = key.scale_m
        # The episode that showed the move may be left out, so each later one must say it for itself.
        if self.clip.episode.id in plan.moved.get(camera, ()):
            fields["rig"]["devices"][camera]["extrinsics"] = None

    def put_side_files(self, crcs: NDArray[Any], notes: list[str]) -> None:
        plan, clip, episode, paths = self.plan, self.clip, self.clip.episode, self.paths
        fields = msgspec.to_builtins(episode)  # a deep copy
        fields |= {"id": clip.id, "steps": len(clip), "checksums": folded(self.header.layout, crcs)}
        for camera, latency_s in plan.options.latency_s.items():
            fields["rig"].setdefault("devices", {}).setdefault(camera, {})["latency_s"] = latency_s
        for name in plan.declarations.keys_of(*PICTURES):
            self._describe_pictures(name, fields)
        if "flags" in plan.quality and (plan.options.latency_s or len(clip) != len(clip.span)):
            flags, columns = plan.read(clip, "quality/flags"), plan.quality["flags"].attrs["columns"]
            for name, bit in COUNTED_FLAGS.items():
                counts = np.count_nonzero(flags & bit, axis=0).tolist()
                fields["counts"][name] = {c: n for c, n in zip(columns, counts, strict=True) if n}
        if "control" in plan.quality and fields["control_steps"] and len(clip) != len(clip.span):
            fields["control_steps"] = steps_by_controller(plan.read(clip, "quality/control"))
        record = msgspec.convert(fields | {"sealed": fields["sealed"] or ()}, EpisodeRecord)
        FileSystem().write_file(paths.record(clip.id), encoded(record), sync=False)
        stage = plan.declarations.key_of("stage")
        label = episode.label()
        if episode.marks is not None:  # they count the steps, and some may have been left out
            label = msgspec.structs.replace(
                label, marks=marks_of(plan.read(clip, stage)) if stage else msgspec.UNSET
            )
        data = label_file(with_label(episode.edits, len(clip), label), len(clip))
        for path in (paths.label(clip.id), paths.history_of(clip.id)):
            FileSystem().write_file(path, data, sync=False)
        log = plan.source.paths.log(episode.id)
        if plan.source.header and has_whole_log(plan.source.paths, episode.id):
            self._link(log, paths.log(clip.id))
            return
        note = f"The raw log of {episode.id} is cut or damaged. What can be read of it is kept."
        if plan.source.header and note not in notes:
            notes.append(note)
        if plan.source.header and os.path.isfile(log):
            shutil.copyfile(log, paths.log(clip.id))
        seal_cut_log(FileSystem(), paths.log(clip.id))  # which makes an empty one if there is none
