"""Find an archive's layouts, and gather what they hold of each episode."""

import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from recorder.archive.bucket_faults import Forbidden
from recorder.archive.format import ARCHIVE_FORMAT, ARCHIVE_VERSION, MARKER, Marker
from recorder.archive.objects import Objects, archive_location, open_objects
from recorder.archive.read.entries import Entry
from recorder.archive.read.layouts import ArchivedLayout
from recorder.pose.turns import is_on_branch
from recorder.schema.errors import DatasetError, NewerFormat
from recorder.store.format.documents import MAX_JSON_BYTES, converted, parse_json
from recorder.store.format.header import Header
from recorder.store.format.layout import meaning_of
from recorder.store.format.records import is_unique

LAYOUT_PREFIX = "layout-"


def read_marker(objects: Objects) -> Marker | None:
    """None if this is not an archive."""
    if (data := objects.get(MARKER, 0, MAX_JSON_BYTES + 1)) is None:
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
        return converted(found, Marker, needs_checksum=version != 1)
    except ValueError as error:
        raise DatasetError(f"{where} is damaged ({error}).", fix="Restore it from a backup.") from error


def belong_together(ours: Header, theirs: Header) -> bool:
    """One rotation has several vectors, and a policy cannot learn from episodes that use different ones."""
    arms = ours.reference_rotations.keys() & theirs.reference_rotations.keys()
    return meaning_of(ours) == meaning_of(theirs) and all(
        is_on_branch(ours.reference_rotations[arm], theirs.reference_rotations[arm]) for arm in arms
    )


@dataclass
class Catalog:
    """Every layout folder of an archive. Format 1 made several for one layout, and those read as one."""

    layouts: list[ArchivedLayout]
    given: ArchivedLayout | None = None  # if the path was that of one folder

    @classmethod
    def of(cls, objects: Objects) -> "Catalog":
        found = []
        for each in (objects.inside(name) for name in objects.folders() if name.startswith(LAYOUT_PREFIX)):
            if (marker := read_marker(each)) and marker.header:
                found.append(ArchivedLayout(each, marker))
            elif each.names("episodes") and not read_marker(each):  # else it is only just being made
                raise DatasetError(f"{each.location}/{MARKER} is missing.", fix="Restore it from a backup.")
        return cls(found)

    def groups(self) -> list[list[ArchivedLayout]]:
        """The folders that are read as one dataset, for each that the path stands for."""
        groups: list[list[ArchivedLayout]] = []
        for layout in self.layouts:
            if group := next(
                (each for each in groups if belong_together(each[0].header, layout.header)), None
            ):
                group.append(layout)
            else:
                groups.append([layout])
        return [each for each in groups if self.given in (None, *each)]

    def group_for(self, header: Header) -> list[ArchivedLayout]:
        return next((each for each in self.groups() if belong_together(header, each[0].header)), [])

    def listing(self, own: Sequence[ArchivedLayout], among: Collection[str] = ()) -> dict[str, list[Entry]]:
        """By id. An episode that is in other layouts too, as after a `merge --keys`, has one label in all."""
        found = defaultdict(list)
        for layout in (*own, *(each for each in self.layouts if each not in own)):
            for episode_id, names in layout.listing(among).items():
                if layout in own or is_unique(episode_id):
                    found[episode_id].append(Entry(layout, episode_id, names))
        return dict(found)


def find_archive(path: str | os.PathLike[str], options: dict[str, Any] | None = None) -> Catalog | None:
    """`path` is an archive or one of its layouts. None for anything else."""
    text = os.fspath(path)
    if text.startswith("s3://") and "?" not in text and not text.lower().endswith(".zip"):
        location = archive_location(text)
    elif not os.path.isfile(f"{(location := os.path.abspath(os.path.expanduser(text)))}/{MARKER}"):
        return None
    try:
        marker = read_marker(objects := open_objects(location, options))
    except Forbidden as refusal:
        try:
            objects.get(".zgroup", 0, 1)
        except Forbidden:  # so it cannot be read as a plain store either
            raise refusal from refusal.__cause__
        return None  # a public bucket of plain stores refuses any name that it lacks
    if not marker:
        return None
    if not marker.header:
        return Catalog.of(objects)
    parent, layouts = location.rpartition("/")[0], []
    if parent.removeprefix("s3:/") and _marker_if_allowed(top := open_objects(parent, options)):
        layouts = Catalog.of(top).layouts
    given = next((each for each in layouts if each.location == location), ArchivedLayout(objects, marker))
    return Catalog(layouts if given in layouts else [given], given)


def _marker_if_allowed(objects: Objects) -> Marker | None:
    try:
        return read_marker(objects)
    except Forbidden:  # the keys may be for one layout alone
        return None


def each_layout(path: str | os.PathLike[str]) -> list[str]:
    """The path of each layout of an archive that has several. Any other path stands for itself."""
    groups = catalog.groups() if (catalog := find_archive(path)) else []
    return [group[0].location for group in groups] if len(groups) > 1 else [os.fspath(path)]
