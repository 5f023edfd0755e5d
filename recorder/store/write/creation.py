"""A new, empty store."""

import os

from recorder.store.format.fs import FileSystem
from recorder.store.format.header import ENDS, GROUPS, IDS, Header, header_json
from recorder.store.format.paths import DatasetPaths


def create_store(fs: FileSystem, paths: DatasetPaths, header: Header) -> None:
    """Built aside and renamed, so that the store appears whole or not at all."""
    new = f"{paths.staging}/store"
    fs.remove_tree(new)
    files = {f"{group}/.zgroup": b'{"zarr_format": 2}' for group in (".", *GROUPS)}
    files |= {f"{array.name}/.zarray": array.zarray_bytes(0) for array in (ENDS, IDS)}
    files[".zattrs"] = header_json(header)
    for name, data in files.items():
        path = os.path.normpath(f"{new}/{name}")
        fs.ensure_dir(os.path.dirname(path))
        fs.write_file(path, data)
        fs.sync_dir(os.path.dirname(path))
    fs.rename(new, paths.store)
    fs.sync_dir(paths.root)
    fs.sync_dir(paths.staging)
