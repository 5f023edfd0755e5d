"""Find out what a path holds, and open a view of it.

`ReplayBuffer` opens archives and other programs' stores too, and those packages build on this one. So this
is the one module that imports upwards, and it does so only for a path that is not one of our datasets.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from recorder.schema.words import without_secrets
from recorder.store.format.header import FORMAT, read_json
from recorder.store.format.paths import STORE_NAME, DatasetPaths, is_url
from recorder.store.read.files import PackedPaths, join, open_files
from recorder.store.read.views import RecordedView, View


def is_native(path: str | os.PathLike[str]) -> bool:
    """Whether `path` is the folder of one of our datasets, or its store, even with damaged attributes."""
    if is_url(path):
        return False
    paths = DatasetPaths(path)
    if os.path.isdir(paths.private) and (
        any(map(os.path.exists, (f"{paths.store}/checksums", paths.rebuilt, paths.pruning)))
    ):
        return True
    return os.path.isfile(paths.attrs) and read_json(paths.attrs).get("format") == FORMAT


def open_view(
    path: str | os.PathLike[str],
    options: dict[str, Any],
    rate_hz: float | None = None,
    roles: Mapping[str, str] | None = None,
) -> View:
    if is_native(path):
        return RecordedView(DatasetPaths(path), roles or {})
    from recorder.archive.read.paths import open_archive
    from recorder.archive.read.view import ArchiveView
    from recorder.foreign.contents import Contents, find_store
    from recorder.foreign.view import StoreView

    if archive := open_archive(path, options):
        return ArchiveView(archive, roles or {})
    location = str(path) if is_url(path) else os.path.abspath(os.path.expanduser(path))
    parent, _, name = location.rstrip("/").rpartition("/")
    # Videos and records lie beside it.
    files = open_files(parent if name == STORE_NAME else location, options)
    store = find_store(files)
    view: View
    if (files.json(join(store, ".zattrs")) or {}).get("format") == FORMAT:
        view = RecordedView(PackedPaths(files, store), roles or {})
    else:
        view = StoreView(Contents(files, store, rate_hz, roles or {}), roles or {})
    view.path = without_secrets(location) if is_url(location) else Path(location)
    return view
