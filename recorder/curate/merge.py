"""Join datasets into a new one: an export's snapshot, with a source for each episode."""

import contextlib
import functools
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from recorder import __version__
from recorder.archive.read.catalog import each_layout
from recorder.curate.merge_checks import fitted
from recorder.curate.merge_sources import MergeSource, open_part
from recorder.export.clips import Clip
from recorder.export.formats import zarr as snapshot
from recorder.export.matching.readings import match_sources
from recorder.export.options import ExportOptions
from recorder.export.plan import Joined
from recorder.export.run import write_manifest, writing
from recorder.export.source import LatestBuffer, SourceAmongMany, share_labels
from recorder.schema.episodes.labels import Edits, union
from recorder.schema.errors import OptionError
from recorder.store import DatasetError
from recorder.store.buffer import view_of
from recorder.store.episodes import episode_or_damage
from recorder.store.format.fs import FileSystem
from recorder.store.format.layout import check_not_nested
from recorder.store.format.paths import DatasetPaths, check_id, side_files
from recorder.store.format.records import recorded_ids
from recorder.store.labels.files import label_files
from recorder.store.whole.bulk import check_out
from recorder.work import Progress, on_workers

_Copy = tuple[MergeSource, Clip]  # of an episode, in one source


def merge_datasets(
    sources: Sequence[str | os.PathLike[str]],
    out: str | os.PathLike[str],
    *,
    source_rate_hz: float | None = None,
    source_deltas: bool = False,
    roles: Mapping[str, str] | None = None,
    units: Mapping[str, str] | None = None,
    ignore_serials: bool = False,
    keys: Sequence[str] | None = None,
    union: bool = False,
    quiet: bool = False,
    workers: int | None = None,
    ray: str | None = None,
) -> dict[str, Any]:
    """Write `out`, read it back, and return its manifest. A failure raises and leaves nothing."""
    if union and keys is not None:
        raise OptionError("Give --keys or --union, not both.")
    chosen = None if keys is None else tuple(keys)
    options = ExportOptions(
        source_rate_hz=source_rate_hz,
        source_deltas=source_deltas,
        roles=roles or {},
        units=units or {},
        keys=chosen,
        keep_h264=True,
    )
    target = Path(os.path.realpath(os.path.expanduser(out)))
    check_out(target)
    check_not_nested(target)
    notes: list[str] = []
    with contextlib.closing(Progress(quiet=quiet)) as progress, on_workers(workers, ray):
        every = _open(sources, target, options, notes, progress)
        if not (parts := [part for part in every if part.clips]):
            raise DatasetError(
                "\n".join(["The sources have no finished episode, so there is nothing to merge.", *notes])
            )
        parts = fitted(parts, notes, union=union, ignore_serials=ignore_serials)
        with writing(parts, target, progress) as folder:
            plan = _join(parts, notes)
            progress.start("Writing", plan.n_steps)
            if not snapshot.write_snapshot(plan, folder, progress):
                notes.append(snapshot.COPIED)
            _copy_empty_episodes(every, folder)
            _copy_other_histories(every, {clip.id for clip in plan.clips}, DatasetPaths(folder))
            write_manifest(folder, manifest := _manifest(plan, every))
            progress.start("Reading back")
            snapshot.check(plan, folder)
    return manifest


def _open(
    sources: Sequence[str | os.PathLike[str]],
    target: Path,
    options: ExportOptions,
    notes: list[str],
    progress: Progress,
) -> list[MergeSource]:
    opened, latest = dict[object, SourceAmongMany](), LatestBuffer()
    for path in (layout for each in sources for layout in each_layout(each)):
        source = SourceAmongMany(os.fspath(path), latest, options)
        if (store := Path(source.paths.store).resolve()) in target.parents:
            raise DatasetError(f"{target} is inside a store being merged. Choose another --out.")
        # Two addresses may differ only in their queries.
        if opened.setdefault(source.location if "://" in source.path else store, source) is not source:
            notes.append(f"{source.path} was given twice, and is taken once.")
    notes += share_labels(list(opened.values()))
    notes += match_sources(list(opened.values()), options)
    parts = [open_part(source, options, progress) for source in opened.values()]
    for part in parts:
        notes += (
            part.notes
            if part.source.buffer.n_episodes or part.left_out
            else [f"{part.source.path} has no episodes."]
        )
    return parts


def _join(parts: Sequence[MergeSource], notes: list[str]) -> Joined:
    copies: dict[str, list[_Copy]] = {}
    for part in parts:
        if twice := sum(clip.id in copies for clip in part.clips):
            notes.append(f"{part.source.path}: {twice} of its episodes came earlier too, and are taken once.")
        for clip in part.clips:
            copies.setdefault(check_id(clip.id), []).append((part, clip))
    kept = [functools.reduce(_one_of, _fullest_first(each)) for each in copies.values()]
    for part in parts:
        if turned := sum(owner is part and bool(part.turned_arms(clip)) for owner, clip in kept):
            notes.append(
                f"{part.source.path}: the rotation vectors of {turned} of its episodes were moved by whole "
                "turns to match the first source. They name the same rotations."
            )
    return Joined.of(kept, {}, notes)


def _fullest_first(copies: list[_Copy]) -> list[_Copy]:
    """A copy may have been narrowed with --keys, and its zeros must not stand for what another still has."""
    copies = sorted(copies, key=lambda copy: len(copy[0].lacks(copy[1])))
    (part, clip), *others = copies
    for other_part, other in others:
        ours, theirs = part.lacks(clip), other_part.lacks(other)
        if ours - theirs:
            raise DatasetError(
                f"No copy of episode {clip.id} is whole: {part.source.path} lacks "
                f"{', '.join(sorted(ours - theirs))}, and {other_part.source.path} lacks "
                f"{', '.join(sorted(theirs - ours))}.",
                fix="Give the dataset that they were made from too, or only one of them.",
            )
    return copies


def _one_of(fullest: _Copy, copy: _Copy) -> _Copy:
    """Two copies of an episode become one. They have the same label by now."""
    (part, clip), (other_part, other) = fullest, copy
    a, b, where = clip.episode, other.episode, f"{part.source.path} and {other_part.source.path}"

    def same(name: str) -> bool:
        stored = name if name.startswith("quality/") else f"data/{name}"
        if stored in a.checksums and a.checksums[stored] == b.checksums.get(stored):
            return True
        slack = 1e-6 if part.may_turn(name) else 0  # one copy may have been through a merge
        pairs = zip(part.blocks(clip, name), other_part.blocks(other, name), strict=True)
        return all(np.allclose(x, y, rtol=0, atol=slack) for x, y in pairs)

    # Corrected marks are compared as labels, and an array that one copy lacks is not compared.
    skipped = part.declarations.keys_of("stage") if any(edit.field == "marks" for edit in a.edits) else []
    own = part.source.names.keys() & other_part.source.names.keys() & part.keys.keys()
    one_lacks = {*a.absent} ^ {*b.absent}
    names = [n for n in own if n not in skipped and not one_lacks & part.declarations.devices_behind([n])]
    names += [] if one_lacks else [f"quality/{name}" for name in part.quality]
    if len(clip) != len(other) or not all(map(same, names)):
        raise DatasetError(
            f"Episode {clip.id} is in {where} with different steps. "
            "Leave one out with `recorder export --format zarr --episodes`, and merge the export."
        )
    return fullest


def _copy_empty_episodes(parts: Sequence[MergeSource], folder: Path) -> None:
    """An episode that ended with no steps still has a record and a raw log."""
    for part in (part for part in parts if part.source.header and (folder / "episodes").is_dir()):
        paths = part.source.paths
        for episode_id in recorded_ids(paths) - {clip.id for clip in part.clips}:
            episode = episode_or_damage(paths, episode_id)
            if not episode.damage and episode.status != "recording" and not episode.steps:
                for name in side_files(episode_id):
                    if os.path.exists(f"{paths.root}/{name}") and not (folder / name).exists():
                        shutil.copyfile(f"{paths.root}/{name}", folder / name)


def _copy_other_histories(parts: Sequence[MergeSource], taken: set[str], paths: DatasetPaths) -> None:
    """What was said about an episode that has been discarded or pruned must still reach its other copies."""
    histories = dict[str, Edits]()
    for part in parts if os.path.isdir(paths.history) else ():
        for episode_id, edits in view_of(part.source.buffer).histories(skipped=taken).items():
            histories[episode_id] = union(histories.get(episode_id, ()), edits)
    for episode_id, edits in histories.items():
        for path, data in label_files(paths, episode_id, edits, 0).items():
            FileSystem().write_file(path, data, sync=False)


def _manifest(plan: Joined, parts: Sequence[MergeSource]) -> dict[str, Any]:
    taken = {clip.id for clip in plan.clips}  # one source may have a sound copy of what another has lost
    return {
        "format": "merge",
        "software_version": __version__,
        "sources": [part.source.path for part in parts],
        "rate_hz": plan.stated_rate_hz,
        "n_episodes": len(plan.clips),
        "n_steps": plan.n_steps,
        "episodes": [
            {
                "id": clip.id,
                "source": part.source.path,
                "source_id": clip.episode.id,
                "steps": len(clip),
                "turned_arms": part.turned_arms(clip),
            }
            for clip, part in zip(plan.clips, plan.owners, strict=True)
        ],
        "left_out": {
            episode_id: why
            for part in parts
            for episode_id, why in part.left_out.items()
            if episode_id not in taken
        },
        "notes": plan.notes,
    }
