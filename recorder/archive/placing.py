"""Open an archive for writing, and find the layout in it that a dataset's episodes belong to."""

import hashlib
import os
from pathlib import Path

import msgspec

from recorder.pose.turns import is_on_branch
from recorder.schema.errors import Unreachable
from recorder.store import (
    LAYOUT_PREFIX,
    MARKER,
    STORE_NAME,
    ArchivedLayout,
    DatasetError,
    DatasetPaths,
    Header,
    Marker,
    Objects,
    open_objects,
    read_marker,
)

_MAX_BRANCHES = 64


def fingerprint(header: Header) -> str:
    """Of all that a step means. Chunk lengths and JPEG quality are only how it was stored."""
    specs = sorted((array.spec for array in header.layout), key=lambda spec: (spec.group, spec.key))
    meaning = [(s.group, s.key, s.shape, s.dtype, s.codec, s.attrs) for s in specs]
    return hashlib.sha256(msgspec.json.encode([header.rate_hz, meaning], order="sorted")).hexdigest()[:8]


def belong_together(ours: Header, theirs: Header) -> bool:
    """One rotation has several vectors, and a policy cannot learn from episodes that use different ones."""
    arms = ours.reference_rotations.keys() & theirs.reference_rotations.keys()
    return fingerprint(ours) == fingerprint(theirs) and all(
        is_on_branch(ours.reference_rotations[arm], theirs.reference_rotations[arm]) for arm in arms
    )


def _marked(objects: Objects, header: Header | None) -> Marker:
    """Of several rigs that come at once, one makes it and the others read that."""
    if (marker := read_marker(objects)) is None:
        objects.put(MARKER, [msgspec.json.encode(Marker(id=os.urandom(8).hex(), header=header))])
    if (marker := marker or read_marker(objects)) is None:
        fix = "Give another folder for the archive."
        raise DatasetError(f"{objects.location}/{MARKER} is another program's file.", fix=fix)
    return marker


def _check_folder(folder: Path, paths: DatasetPaths) -> None:
    if folder.resolve().is_relative_to(Path(paths.root).resolve()) or os.path.exists(folder / STORE_NAME):
        raise DatasetError(
            f"{folder} is a dataset, or inside one.", fix="Give the archive a folder of its own."
        )
    if not os.path.isdir(folder.parent):
        raise Unreachable(f"There is no folder {folder.parent}.", fix="Mount its disk, or create it.")


def open_for_writing(location: str, paths: DatasetPaths, *, may_create: bool) -> Objects:
    if (marker := read_marker(objects := open_objects(location))) is None:
        if not may_create:
            raise Unreachable(
                f"The archive {location} is no longer there.",
                fix="Mount or connect its disk. To begin another in its place, run `recorder sync --new`.",
            )
        if "://" not in location:
            _check_folder(Path(location), paths)
        marker = _marked(objects, None)
    if marker.header:
        fix = f"Give the archive itself, {location.rpartition('/')[0]}."
        raise DatasetError(f"{location} is one layout of an archive.", fix=fix)
    return objects


def layout_for(archive: Objects, header: Header) -> ArchivedLayout:
    for number in range(1, _MAX_BRANCHES + 1):
        objects = archive.inside(LAYOUT_PREFIX + fingerprint(header) + f"-{number}" * (number > 1))
        marker = _marked(objects, msgspec.structs.replace(header, generation=0))
        if marker.header and belong_together(header, marker.header):
            return ArchivedLayout(objects, marker.id, marker.header)
    raise DatasetError(f"{archive.location} has no room for another layout like this.", fix="Begin another.")
