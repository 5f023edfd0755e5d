"""Open an archive for writing, and find the layout in it that a dataset's episodes belong to."""

import hashlib
import os
from pathlib import Path

import msgspec

from recorder.archive.format import ARCHIVE_VERSION, MARKER, Marker
from recorder.archive.objects import Objects, open_objects
from recorder.archive.read.catalog import LAYOUT_PREFIX, Catalog, belong_together, read_marker
from recorder.schema.errors import DatasetError, Unreachable
from recorder.store.format.documents import encoded
from recorder.store.format.header import Header
from recorder.store.format.layout import check_not_nested, meaning_of
from recorder.store.format.paths import STORE_NAME, is_url
from recorder.store.places import check_mounted, is_known, remember_place

_MAX_BRANCHES = 64
_BEGIN = "Mount or connect its disk. To begin a new archive there all the same, run `recorder sync --new`."


def _marked(objects: Objects, header: Header | None) -> Marker:
    """Of several rigs that come at once, one makes it and the others read that."""
    if (marker := read_marker(objects)) is None:
        objects.put(MARKER, [encoded(Marker(id=os.urandom(8).hex(), header=header))])
    if (marker := marker or read_marker(objects)) is None:
        fix = "Give another folder for the archive."
        raise DatasetError(f"{objects.location}/{MARKER} is another program's file.", fix=fix)
    return marker


def _raise_version(objects: Objects, marker: Marker) -> None:
    """That is the whole upgrade. It keeps out an older release, which would not see the new edits."""
    if marker.format_version < ARCHIVE_VERSION:
        raised = msgspec.structs.replace(marker, format_version=ARCHIVE_VERSION)
        objects.put(MARKER, [encoded(raised)], replace=True)


def _check_folder(folder: Path) -> None:
    if os.path.exists(folder / STORE_NAME):
        raise DatasetError(f"{folder} is a dataset.", fix="Give the archive a folder of its own.")
    check_not_nested(folder)
    if not os.path.isdir(folder.parent):
        raise Unreachable(f"There is no folder {folder.parent}.", fix="Mount its disk, or create it.")


def open_for_writing(location: str, *, new: bool, was_used: bool) -> tuple[Objects, Marker, Catalog]:
    """`was_used` is for a dataset that remembers an archive here, whichever user sent it."""
    if (marker := read_marker(objects := open_objects(location))) is None:
        if not new and (was_used or is_known(location)):
            raise Unreachable(f"The archive {location} is no longer there.", fix=_BEGIN)
        if not is_url(location):
            if not new:
                check_mounted(location, _BEGIN)
            _check_folder(Path(location))
        marker = _marked(objects, None)
    if marker.header:
        fix = f"Give the archive itself, {location.rpartition('/')[0]}."
        raise DatasetError(f"{location} is one layout of an archive.", fix=fix)
    remember_place(location)
    _raise_version(objects, marker)
    for layout in (catalog := Catalog.of(objects)).layouts:
        _raise_version(layout.objects, layout.marker)
    return objects, marker, catalog


def add_layout(archive: Objects, header: Header) -> None:
    fingerprint = hashlib.sha256(meaning_of(header)).hexdigest()[:8]
    for number in range(1, _MAX_BRANCHES + 1):
        objects = archive.inside(LAYOUT_PREFIX + fingerprint + f"-{number}" * (number > 1))
        marker = _marked(objects, msgspec.structs.replace(header, generation=0))
        if marker.header and belong_together(header, marker.header):
            return
    raise DatasetError(f"{archive.location} has no room for another layout like this.", fix="Begin another.")
