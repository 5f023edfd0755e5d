"""The `zarr` format: a dataset of our own, sharing the source's frames where it can."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.export.clips import Clip
from recorder.export.formats.clip_copy import ClipCopy, name_in_plan, same_frames
from recorder.export.plan import Plan
from recorder.export.video import check_steps, require_even
from recorder.export.work import carried, check_each, clip_results
from recorder.schema.errors import ExportError
from recorder.store import ReplayBuffer
from recorder.store.check.verify import verify_dataset
from recorder.store.format.documents import document_of
from recorder.store.format.fs import FileSystem
from recorder.store.format.header import (
    ENDS,
    EXPORTED_AS_JPEG,
    GROUPS,
    IDS,
    LOSSY_CODECS,
    ArraySpec,
    Header,
    StoredArray,
)
from recorder.store.format.layout import Layout
from recorder.store.format.paths import DatasetPaths, check_id
from recorder.store.whole.bulk import ArrayWriter, folder_put, put_groups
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
    elif videos and not all(same_frames(plan, c, a) for c in plan.clips for a in header_for(plan).videos):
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

    def is_proved(clip: Clip, array: StoredArray) -> bool:
        if array.is_frames or not plan.owner(clip).copies(clip, name_in_plan(array)):
            return False
        checksum = checksums[clip.index].get(array.name)
        return checksum is not None and checksum == clip.episode.checksums.get(array.name)

    def compare_clip(clip: Clip) -> None:
        for array in (array for array in layout if not is_proved(clip, array)):
            name, key = name_in_plan(array), array.spec.key
            found = buffer[key] if array.spec.group == "data" else buffer.quality[key]
            linked = same_frames(plan, clip, array) is not None
            # A cloud is slow to make, and its stored chunks have been verified by their checksums.
            sample = linked or (array.is_frames and (name in plan.made or not every_frame))
            for at, wanted in _ends(plan, clip, name) if sample else _blocks(plan, clip, name):
                check_steps(found, clip, at, wanted, lossy=array.spec.codec in LOSSY_CODECS and not linked)

    check_each(plan, compare_clip, plan.clips)


def _ends(plan: Plan, clip: Clip, name: str) -> Iterator[tuple[int, NDArray[Any]]]:
    return ((at, plan.read(clip, name, at, at + 1)) for at in {0, len(clip) - 1})


def _blocks(plan: Plan, clip: Clip, name: str) -> Iterator[tuple[int, NDArray[Any]]]:
    at = 0
    for block in plan.blocks(clip, name):
        yield at, block
        at += len(block)


def header_for(plan: Plan) -> Header:
    specs, chunk_steps = [], dict[str, int]()
    for group, keys in (("data", plan.keys), ("quality", plan.quality)):
        for key in keys.values():
            codec, level = "lossless" if key.is_framed and group == "data" else "rows", 90
            if old := key.stored:
                codec, level = old.spec.codec, old.spec.jpeg_quality
                chunk_steps |= {key.name: old.chunk_steps} if group == "data" else {}
            if codec in EXPORTED_AS_JPEG and not plan.options.keep_h264:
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


def write_snapshot(plan: Plan, folder: Path, progress: Progress) -> bool:
    """False if any frame had to be copied."""
    paths, header, is_ours = DatasetPaths(folder), header_for(plan), plan.stated_rate_hz is not None
    put, arrays = folder_put(paths.store), header.step_arrays if is_ours else header.layout
    put_groups(
        put,
        GROUPS if is_ours else {"meta", *(a.spec.group for a in arrays)},
        document_of(header) if is_ours else {},
    )
    writers = {array.name: ArrayWriter.of(put, array, plan.n_steps) for array in arrays}
    ArrayWriter.of(put, ENDS, len(plan.clips)).add(plan.episode_ends)
    if is_ours:
        ArrayWriter.of(put, IDS, len(plan.clips)).add(np.array([clip.id for clip in plan.clips], IDS.dtype))
        for side in (paths.episodes, paths.labels, paths.history, paths.raw):
            FileSystem().ensure_dir(side)
    numbers, is_linked = [array for array in header.layout if not array.is_frames], True

    def copy_clip(clip: Clip) -> tuple[dict[str, Any], NDArray[Any], bool]:
        copy = ClipCopy(plan.owner(clip), clip, paths, header)
        crcs, rows = copy.put_frames(writers), {}
        for array in numbers:
            rows[array.name] = carried(clip, plan.blocks(clip, name_in_plan(array)))
            blocks = rows[array.name] or plan.blocks(clip, name_in_plan(array))
            crcs[array.name] = copy.checksums_of(array, blocks)
        table = np.array([crcs[array.name] for array in header.layout], np.uint32).T
        if is_ours:
            copy.put_side_files(table, plan.notes)
        return rows, table, copy.linked

    with clip_results(plan, copy_clip, progress) as copied:
        for clip, (rows, table, linked) in copied:
            for array in numbers:
                for block in rows[array.name] or plan.blocks(clip, name_in_plan(array)):
                    writers[array.name].add(block)
            if is_ours:
                writers[header.checksums.name].add(table)
            is_linked &= linked
    return is_linked
