"""Room set aside, so that a disk which has filled still lets an episode be closed, or others be pruned."""

import contextlib
import errno
import os

from recorder.store.format.fs import FileSystem
from recorder.store.format.header import Header
from recorder.store.format.paths import DatasetPaths

_SMALL_FILES_BYTES = 128 * 1024  # the record, the label, the shapes and the raw log's ending


def hold_reserve(fs: FileSystem, paths: DatasetPaths, header: Header) -> None:
    chunks = (array.chunk_steps * array.step_bytes for array in header.step_arrays if not array.is_frames)
    size = _SMALL_FILES_BYTES + max(chunks)  # recovery rewrites one chunk at a time
    if os.path.exists(paths.reserve) and os.path.getsize(paths.reserve) >= size:
        return
    try:
        fs.write_file(paths.reserve, os.urandom(size))  # zeros take no room on a disk that compresses
    except OSError as error:
        free_reserve(fs, paths)
        if error.errno != errno.EFBIG:  # a limit on each file's size leaves room for small ones
            raise


def free_reserve(fs: FileSystem, paths: DatasetPaths) -> None:
    with contextlib.suppress(OSError):
        fs.unlink(paths.reserve)
