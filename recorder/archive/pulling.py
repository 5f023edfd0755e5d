"""`recorder pull`: make an ordinary dataset from an archive, or bring one up to date."""

import os
from collections import Counter
from collections.abc import Collection, Container, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial

from recorder.archive.format import Manifest, has_same_steps
from recorder.archive.objects import archive_location, open_objects
from recorder.archive.read.catalog import belong_together, find_archive, read_marker
from recorder.archive.read.paths import ArchivePaths, only_group
from recorder.archive.read.view import ArchiveView
from recorder.schema.episodes import Episode
from recorder.schema.episodes.labels import Edits, label_of, new_disputes, union
from recorder.schema.episodes.selection import Selection, why_not
from recorder.schema.errors import DatasetError
from recorder.store.buffer import buffer_of
from recorder.store.format.fs import FileSystem
from recorder.store.format.header import read_header
from recorder.store.format.index import episode_spans
from recorder.store.format.layout import Layout
from recorder.store.format.paths import DatasetPaths
from recorder.store.format.records import is_unique, read_record
from recorder.store.labels.editing import history_and_steps, take_edits
from recorder.store.labels.files import labelled_ids
from recorder.store.places import remember_place
from recorder.store.read.provenance import completed
from recorder.store.write.intake import Arrival
from recorder.store.write.writer import DatasetWriter
from recorder.work.progress import Progress

_ELSEWHERE = "Pull into a new folder. `recorder merge` can then join the two."
_EPISODES_A_COMMIT, _STEPS_A_COMMIT = 250, 20_000  # which is the most that a kill costs


@dataclass
class Pulled:
    """What one pull did. The lists hold ids."""

    added: list[str] = field(default_factory=list)
    relabelled: list[str] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)  # by reason
    problems: dict[str, str] = field(default_factory=dict)  # by id
    notes: list[str] = field(default_factory=list)


def pull_dataset(
    archive: str | os.PathLike[str], out: str | os.PathLike[str], selection: Selection | None = None
) -> Pulled:
    """Nothing is ever taken out of `out`. An episode that is named comes even if it was discarded."""
    paths, selection, location = DatasetPaths(out), selection or Selection(), archive_location(archive)
    source = _listed(location, paths, selection.episodes or ())
    if unknown := sorted(set(selection.episodes or ()) - source.edits.keys()):
        raise DatasetError(
            f"{location} has no episode {', '.join(unknown)}.", fix="`recorder inspect` lists them."
        )
    remember_place(location)
    header, done = source.header, Pulled(problems=source.unreadable | source.label_faults)
    with closing(DatasetWriter(paths.root, Layout.of(header))) as writer, closing(Progress()) as progress:
        if not writer.n_episodes and header.reference_rotations:
            writer.set_reference_rotations(header.reference_rotations)
        if not belong_together(read_header(paths), header):
            raise DatasetError(f"{paths.root} has another layout than {source.root}.", fix=_ELSEWHERE)
        source.other_edits = _take_edits(source, paths, done)
        wanted, trashed = [], set(paths.children(paths.trash))
        for episode in _chosen(source, episode_spans(paths), selection, done):
            if episode.id not in trashed:
                wanted.append(source.manifests[episode.id])
            elif not label_of(episode.edits, episode.steps).discarded:  # somebody has restored it since
                done.added.append(writer.undo(episode.id).id)
        if wanted:
            progress.start("Pulling", sum(manifest.record.steps for manifest in wanted))
        for batch in _batches(wanted):
            done.problems |= writer.take_in([_arrival(source, manifest) for manifest in batch])
            done.added += [each.record.id for each in batch if each.record.id not in done.problems]
            progress.advance(sum(manifest.record.steps for manifest in batch))
    return done


def _listed(location: str, paths: DatasetPaths, named: Collection[str]) -> ArchivePaths:
    """Of several layouts, a dataset that has episodes takes its own."""
    if (catalog := find_archive(location)) is None:
        read_marker(open_objects(location))  # a refusal names its own cause
        raise DatasetError(
            f"There is no archive at {location}.", fix="Check the path, and that it is mounted."
        )
    group = catalog.group_for(read_header(paths)) if os.path.exists(paths.store) else None
    if group == [] and catalog.layouts and episode_spans(paths):
        raise DatasetError(f"{paths.root} has another layout than any in {location}.", fix=_ELSEWHERE)
    return ArchivePaths(catalog, group or only_group(catalog, location), named)


def _take_edits(source: ArchivePaths, paths: DatasetPaths, done: Pulled) -> dict[str, Edits]:
    """Returns the dataset's own edits of the episodes that both know."""
    ours, theirs, manifests = {}, {}, source.manifests | source.discarded
    for episode_id in sorted(labelled_ids(paths) & source.edits.keys()):
        history, steps = history_and_steps(paths, episode_id)
        edits, manifest = union(history.edits, source.edits[episode_id]), manifests.get(episode_id)
        if history.faults:
            done.problems[episode_id] = history.damage
        elif (
            manifest
            and steps
            and not is_unique(episode_id)
            and not has_same_steps(read_record(paths, episode_id), manifest.record, edits)
        ):
            done.problems[episode_id] = f"the archive has other steps under this id. {_ELSEWHERE}"
        else:
            ours[episode_id] = history.edits
            if len(edits) > len(history.edits):
                theirs[episode_id] = edits
                done.notes += new_disputes(episode_id, steps, edits, history.edits)
    done.relabelled = take_edits(FileSystem(), paths, theirs)
    return ours


def _chosen(
    source: ArchivePaths, have: Container[str], selection: Selection, done: Pulled
) -> Iterator[Episode]:
    buffer = buffer_of(ArchiveView(source, {}))
    devices = buffer.declarations.devices_behind(buffer) if buffer.n_episodes else set()
    selection = replace(selection, driven_by=selection.driven_by or "any")  # a copy is no choice to train on
    for index, episode in enumerate(buffer.episodes):
        if episode.id in have or episode.id in done.problems:
            continue
        if why := why_not(completed(buffer, index, episode), selection, devices):
            done.left_out[why] += 1
        else:
            yield episode


def _batches(manifests: Iterable[Manifest]) -> list[list[Manifest]]:
    batches, steps = list[list[Manifest]](), 0
    for manifest in manifests:
        if not batches or len(batches[-1]) >= _EPISODES_A_COMMIT or steps >= _STEPS_A_COMMIT:
            batches.append([])
            steps = 0
        batches[-1].append(manifest)
        steps += manifest.record.steps
    return batches


def _arrival(source: ArchivePaths, manifest: Manifest) -> Arrival:
    record, home = manifest.record, source.homes[manifest.record.id]
    return Arrival(
        record,
        source.edits[record.id],
        partial(home.rows, manifest),
        lambda array: home.frames(manifest, array, 0, record.steps),
        partial(home.log, manifest),
    )
