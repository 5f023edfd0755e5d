"""`recorder pull`: make an ordinary dataset from an archive, or bring one up to date."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace

from recorder.archive.ledger import Ledger
from recorder.archive.merging import as_pulled, never_seen, to_take
from recorder.archive.placing import belong_together
from recorder.export.clips import why_not
from recorder.export.options import ExportOptions
from recorder.schema.errors import Unreachable
from recorder.store import (
    NO_FACTS,
    ArchivedLayout,
    ArchivePaths,
    Damaged,
    DatasetError,
    DatasetPaths,
    DatasetWriter,
    Layout,
    Manifest,
    archive_location,
    buffer_of,
    completed,
    digest_of,
    episode_spans,
    facts_of,
    find_layouts,
    label_of,
    open_archive,
    read_header,
    read_label,
    read_record,
    update_label,
)
from recorder.work import Progress

_ELSEWHERE = "Pull into a new folder. `recorder merge` can then join the two."


@dataclass
class Pulled:
    """What one pull did. The lists hold ids."""

    added: list[str] = field(default_factory=list)
    relabelled: list[str] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)  # by reason
    problems: dict[str, str] = field(default_factory=dict)  # by id


def pull_dataset(
    archive: str | os.PathLike[str], out: str | os.PathLike[str], options: ExportOptions | None = None
) -> Pulled:
    """Of the options, only those that choose episodes count. Nothing is ever taken out of `out`."""
    paths, options, location = DatasetPaths(out), options or ExportOptions(), archive_location(archive)
    source = _listed(location, paths)
    if unknown := sorted(set(options.episodes or ()) - source.manifests.keys()):
        raise DatasetError(
            f"{location} has no episode {', '.join(unknown)}.", fix="`recorder inspect` lists them."
        )
    layout, done = source.layout, Pulled(problems=source.unreadable | source.label_faults)
    ledger = Ledger(paths, layout.id)
    with (
        closing(DatasetWriter(paths.root, Layout.of(layout.header))) as writer,
        ledger.held(location),
        closing(Progress()) as progress,
    ):
        if not writer.n_episodes and layout.header.reference_rotations:
            writer.set_reference_rotations(layout.header.reference_rotations)
        if not belong_together(read_header(paths), layout.header):
            raise DatasetError(f"{paths.root} has another layout than {layout.location}.", fix=_ELSEWHERE)
        have = episode_spans(paths)
        for episode_id in (each for each in have if each in source.facts):
            _follow_label(source, paths, ledger, episode_id, done)
        wanted = list(_chosen(source, {*have, *paths.children(paths.trash)}, options, done))
        if wanted:
            progress.start("Pulling", sum(manifest.record.steps for manifest in wanted))
        for manifest in wanted:
            record, facts = manifest.record, as_pulled(source.facts[manifest.record.id])
            ledger.agree(record.id, facts)
            try:
                writer.take_in(record, label_of(facts), _steps(layout, manifest), layout.log(manifest))
                done.added.append(record.id)
            except Damaged as error:
                done.problems[record.id] = str(error)
            progress.advance(record.steps)
    return done


def _listed(location: str, paths: DatasetPaths) -> ArchivePaths:
    """Of several layouts, a dataset that has episodes takes its own."""
    if os.path.exists(paths.store):
        header = read_header(paths)
        for layout in (layouts := find_layouts(location) or []):
            if belong_together(header, layout.header):
                return ArchivePaths(layout)
        if layouts and episode_spans(paths):
            raise DatasetError(f"{paths.root} has another layout than any in {location}.", fix=_ELSEWHERE)
    elif paths.children(paths.root) and not os.path.isdir(paths.private):
        raise DatasetError(f"{paths.root} is neither empty nor a dataset.", fix="Choose another --out.")
    if (source := open_archive(location)) is None:
        raise DatasetError(
            f"There is no archive at {location}.", fix="Check the path, and that it is mounted."
        )
    return source


def _chosen(source: ArchivePaths, have: set[str], options: ExportOptions, done: Pulled) -> Iterator[Manifest]:
    buffer = buffer_of(source, {})
    devices = buffer.declarations.devices_behind(buffer) if buffer.n_episodes else set()
    options = replace(options, driven_by=options.driven_by or "any")  # a copy is not yet a choice to train on
    for index, episode in enumerate(buffer.episodes):
        if episode.id in have or episode.id in done.problems:
            continue
        if why := why_not(completed(buffer, index, episode), options, devices):
            done.left_out[why] += 1
        else:
            yield source.manifests[episode.id]


def _steps(layout: ArchivedLayout, manifest: Manifest) -> Iterator[dict[str, bytes]]:
    steps = manifest.record.steps
    rows = {array.name: layout.rows(manifest, array) for array in layout.numbers}
    frames = {array.name: layout.frames(manifest, array, 0, steps) for array in layout.framed}
    for step in range(steps):
        numbers = {name: each[step : step + 1].tobytes() for name, each in rows.items()}
        yield numbers | {name: next(each) for name, each in frames.items()}


def _follow_label(
    source: ArchivePaths, paths: DatasetPaths, ledger: Ledger, episode_id: str, done: Pulled
) -> None:
    theirs, known = as_pulled(source.facts[episode_id]), ledger.agreed(episode_id)
    try:
        ours = facts_of(read_label(paths, episode_id))
        if known is None:
            layout, record = source.layout, read_record(paths, episode_id)
            if not (manifest := layout.manifest(episode_id)) or digest_of(manifest.record) != digest_of(
                record
            ):
                raise DatasetError("the archive has other steps under this id.", fix=_ELSEWHERE)
            edits = map(layout.edit, layout.edit_names(episode_id).get(episode_id, []))
            unsent = never_seen([facts_of(manifest.label), *(each.changes for each in edits)], ours)
        agreed = known or ours | {name: NO_FACTS[name] for name in unsent}
        if changes := to_take(agreed, ours, theirs):
            label = label_of(ours | changes)
            update_label(paths.root, episode_id, **{name: getattr(label, name) for name in changes})
            done.relabelled.append(episode_id)
    except Unreachable:
        raise
    except DatasetError as error:
        done.problems[episode_id] = str(error)
        return
    same = {name: value for name, value in (ours | changes).items() if theirs[name] == value}
    if agreed | same != known:
        ledger.agree(episode_id, agreed | same)
