"""The `zarr` format: a dataset of our own, sharing the source's frames where it can."""

import os
import shutil
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from recorder.export.options import ExportError
from recorder.export.plan import Clip, Plan
from recorder.export.video import check_steps, require_even, write_recorded_video
from recorder.export.work import carried, check_each, clip_results
from recorder.schema.episodes import EpisodeRecord, Label
from recorder.schema.flags import COUNTED_FLAGS, steps_by_controller
from recorder.schema.stages import marks_of
from recorder.store import (
    ENDS,
    GROUPS,
    IDS,
    ArchivePaths,
    ArraySpec,
    ArrayWriter,
    DatasetPaths,
    FileSystem,
    Header,
    Layout,
    ReplayBuffer,
    StoredArray,
    check_id,
    folded,
    folder_put,
    has_whole_log,
    put_groups,
    read_rows,
    row_checksums,
    rows_match,
    seal_cut_log,
    verify_dataset,
    video_file,
)
from recorder.work import Progress

COPIED = "Frames were copied, as hard links were refused. They need the same disk and write permission."


def validate(plan: Plan) -> None:
    for name, key in plan.keys.items():
        if plan.options.keep_h264 and key.stored and key.stored.is_video:
            require_even(name, key.shape)
    header_for(plan)
    for clip in plan.clips:
        check_id(clip.id)


def write(plan: Plan, folder: Path, progress: Progress, *, copies_anyway: bool = False) -> None:
    if not write_snapshot(plan, folder, progress) and not copies_anyway:
        plan.notes.append(COPIED)
    videos = [name for name, key in plan.keys.items() if key.stored and key.stored.is_video]
    if videos and not plan.options.keep_h264:
        plan.notes.append(
            f"{', '.join(videos)}: the videos became JPEG arrays, larger but readable by trainers. "
            "--keep-h264 keeps them."
        )
    elif videos and not all(_same_frames(plan, c, a) for c in plan.clips for a in header_for(plan).videos):
        plan.notes.append("The videos that were cut or resized were encoded again, which loses a little.")
    if plan.quality and any(part.source.header is None for part in plan.parts):
        plan.notes.append("Raw logs and encoded frames are carried over only from a dataset's local folder.")
    if plan.stated_rate_hz is None:
        plan.notes.append(
            "The source states no rate, so this is a plain ReplayBuffer, without records or checksums. "
            "Give --source-rate-hz to get them."
        )


def check(plan: Plan, folder: Path) -> None:
    if plan.stated_rate_hz is not None and (problems := verify_dataset(folder).problems):
        raise ExportError(f"The export does not verify: {problems[0]}")
    compare(plan, folder)


def compare(plan: Plan, path: Path, *, every_frame: bool = True) -> None:
    """The files have been verified, so what has the source's checksums holds the source's values.

    Of frames that were linked, only each clip's ends are decoded.
    """
    buffer, layout = ReplayBuffer(path), header_for(plan).layout
    if not np.array_equal(buffer.episode_ends, plan.episode_ends) or set(buffer) != set(plan.keys):
        raise ExportError("The export did not read back: its episodes or keys differ.")

    checksums = [episode.checksums for episode in buffer.episodes]

    def compare_clip(clip: Clip) -> None:
        for array in layout:
            name, key, checksum = _name(array), array.spec.key, checksums[clip.index].get(array.name, -1)
            if (
                not array.is_frames
                and plan.owner(clip).copies(clip, name)
                and checksum == clip.episode.checksums.get(array.name)
            ):
                continue
            found = buffer[key] if array.spec.group == "data" else buffer.quality[key]
            linked = _same_frames(plan, clip, array) is not None
            # A cloud is slow to make, and its stored chunks have been verified by their checksums.
            sample = linked or (array.is_frames and (name in plan.made or not every_frame))
            for at, wanted in _ends(plan, clip, name) if sample else _blocks(plan, clip, name):
                check_steps(
                    found, clip, at, wanted, lossy=array.spec.codec in ("jpeg", "h264") and not linked
                )

    check_each(plan, compare_clip, plan.clips)


def _ends(plan: Plan, clip: Clip, name: str) -> Iterator[tuple[int, NDArray[Any]]]:
    return ((at, plan.read(clip, name, at, at + 1)) for at in {0, len(clip) - 1})


def _blocks(plan: Plan, clip: Clip, name: str) -> Iterator[tuple[int, NDArray[Any]]]:
    at = 0
    for block in plan.blocks(clip, name):
        yield at, block
        at += len(block)


def _name(array: StoredArray) -> str:
    return array.name.removeprefix("data/")


def header_for(plan: Plan) -> Header:
    specs, chunk_steps = [], dict[str, int]()
    for group, keys in (("data", plan.keys), ("quality", plan.quality)):
        for key in keys.values():
            codec, level = "lossless" if key.is_framed and group == "data" else "rows", 90
            if old := key.stored:
                codec, level = old.spec.codec, old.spec.jpeg_quality
                chunk_steps |= {key.name: old.chunk_steps} if group == "data" else {}
            if codec == "h264" and not plan.options.keep_h264:  # trainers read only arrays
                codec = "jpeg"
            specs.append(ArraySpec(key.name, key.shape, key.dtype.name, codec, key.attrs, group, level))
    # Without a rate the header only describes the arrays, and is not written.
    layout = Layout(plan.stated_rate_hz or 1.0, tuple(specs), chunk_steps=chunk_steps)
    rotations = plan.references or (plan.source.header.reference_rotations if plan.source.header else {})
    return Header(
        rate_hz=float(layout.rate_hz),
        layout=layout.stored(),
        reference_rotations={arm: list(rotation) for arm, rotation in rotations.items()},
    )


def _same_frames(plan: Plan, clip: Clip, array: StoredArray) -> StoredArray | None:
    """The source's array, if its files serve as they are."""
    source = plan.owner(clip).source
    old = source.stored(_name(array)) if array.is_frames else None
    if old and (old.spec.shape, old.dtype, old.spec.codec) == (
        array.spec.shape,
        array.dtype,
        array.spec.codec,
    ):
        return None if array.is_video and (source.latency_s or not clip.is_whole) else old
    return None


def link_or_copy(source: str, target: str | Path) -> bool:
    """False if it had to be copied."""
    try:
        os.link(source, target)
    except FileExistsError:  # from a worker that was lost
        os.unlink(target)
        return link_or_copy(source, target)
    except OSError:
        shutil.copy(source, target)  # raises if the trouble was not only with links
        return False
    return True


def take_file(paths: DatasetPaths, source: str, target: str | Path) -> bool:
    """A raw log or a video. False if it had to be copied although it is in a local dataset."""
    if not isinstance(paths, ArchivePaths):
        return link_or_copy(source, target)
    with open(target, "wb") as file:
        file.writelines(paths.blocks(source))
    return True


def write_snapshot(plan: Plan, folder: Path, progress: Progress) -> bool:
    """False if any frame had to be copied."""
    paths, header, is_ours = DatasetPaths(folder), header_for(plan), plan.stated_rate_hz is not None
    put, arrays = folder_put(paths.store), header.step_arrays if is_ours else header.layout
    put_groups(
        put, GROUPS if is_ours else {"meta", *(a.spec.group for a in arrays)}, header if is_ours else {}
    )
    writers = {array.name: ArrayWriter.of(put, array, plan.n_steps) for array in arrays}
    ArrayWriter.of(put, ENDS, len(plan.clips)).add(plan.episode_ends)
    if is_ours:
        ArrayWriter.of(put, IDS, len(plan.clips)).add(np.array([clip.id for clip in plan.clips], IDS.dtype))
        for side in (paths.episodes, paths.labels, paths.raw):
            FileSystem().ensure_dir(side)
    numbers, is_linked = [array for array in header.layout if not array.is_frames], True

    def copy_clip(clip: Clip) -> tuple[dict[str, Any], NDArray[Any], bool]:
        copy = _ClipCopy(plan.owner(clip), clip, paths, header)
        crcs, rows = copy.put_frames(writers), {}
        for array in numbers:
            rows[array.name] = carried(clip, plan.blocks(clip, _name(array)))
            blocks = rows[array.name] or plan.blocks(clip, _name(array))
            crcs[array.name] = copy.checksums_of(array, blocks)
        table = np.array([crcs[array.name] for array in header.layout], np.uint32).T
        if is_ours:
            copy.put_side_files(table, plan.notes)
        return rows, table, copy.linked

    with clip_results(plan, copy_clip, progress) as copied:
        for clip, (rows, table, linked) in copied:
            for array in numbers:
                for block in rows[array.name] or plan.blocks(clip, _name(array)):
                    writers[array.name].add(block)
            if is_ours:
                writers[header.checksums.name].add(table)
            is_linked &= linked
    return is_linked


@dataclass
class _ClipCopy:
    """Puts one clip's frames, record, label and raw log into a snapshot, by hard link where it can."""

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
        plan, clip, name = self.plan, self.clip, _name(array)
        video = f"{self.paths.root}/{video_file(clip.id, array.spec.key)}"
        if array.is_video:
            FileSystem().ensure_dir(os.path.dirname(video))
        if (header := plan.source.header) and (old := _same_frames(plan, clip, array)):
            paths, steps = (
                plan.source.paths,
                plan.source.stored_steps(clip.episode, clip.span, name, clip.kept),
            )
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

    def put_side_files(self, crcs: NDArray[Any], notes: list[str]) -> None:
        plan, clip, episode, paths = self.plan, self.clip, self.clip.episode, self.paths
        fields = msgspec.to_builtins(episode)  # a deep copy
        fields |= {"id": clip.id, "steps": len(clip), "checksums": folded(self.header.layout, crcs)}
        for camera, latency_s in plan.options.latency_s.items():
            fields["rig"].setdefault("devices", {}).setdefault(camera, {})["latency_s"] = latency_s
        if "flags" in plan.quality and (plan.options.latency_s or len(clip) != len(clip.span)):
            flags, columns = plan.read(clip, "quality/flags"), plan.quality["flags"].attrs["columns"]
            for name, bit in COUNTED_FLAGS.items():
                counts = np.count_nonzero(flags & bit, axis=0).tolist()
                fields["counts"][name] = {c: n for c, n in zip(columns, counts, strict=True) if n}
        if "control" in plan.quality and fields["control_steps"] and len(clip) != len(clip.span):
            fields["control_steps"] = steps_by_controller(plan.read(clip, "quality/control"))
        _put_json(paths.record(clip.id), msgspec.convert(fields, EpisodeRecord))
        stage = plan.declarations.key_of("stage")
        label = episode.label()
        if episode.marks is not None:  # they count the steps, and some may have been left out
            label = msgspec.structs.replace(
                label, marks=marks_of(plan.read(clip, stage)) if stage else msgspec.UNSET
            )
        if label != Label():
            _put_json(paths.label(clip.id), label)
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


def _put_json(path: str, value: msgspec.Struct) -> None:
    FileSystem().write_file(path, msgspec.json.format(msgspec.json.encode(value)) + b"\n", sync=False)
