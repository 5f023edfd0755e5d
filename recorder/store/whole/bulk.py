"""Writing a whole zarr format 2 store at once, so that it appears whole or not at all."""

import contextlib
import fcntl
import itertools
import json
import math
import os
import shutil
import threading
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.media.codecs import encode_frame
from recorder.schema.errors import DatasetError, ExportError
from recorder.store.format.fs import FileSystem
from recorder.store.format.header import StoredArray, ascii_json
from recorder.store.format.owners import make_like

Put = Callable[[str, bytes], None]  # takes a path inside the store and its bytes, from any thread


def folder_put(folder: str | os.PathLike[str]) -> Put:
    fs, made = FileSystem(), set()

    def put(name: str, data: bytes) -> None:
        if (parent := os.path.dirname(path := f"{folder}/{name}")) not in made:
            fs.ensure_dir(parent)
            made.add(parent)
        fs.write_file(path, data, sync=False)

    return put


def zip_put(archive: zipfile.ZipFile) -> Put:
    lock = threading.Lock()

    def put(name: str, data: bytes) -> None:
        with lock:
            archive.writestr(name, data)

    return put


def put_groups(put: Put, groups: Iterable[str], root_attrs: Any) -> None:
    for prefix in ("", *(f"{group}/" for group in sorted(groups))):
        put(f"{prefix}.zgroup", b'{"zarr_format": 2}')
    put(".zattrs", ascii_json(root_attrs))


class ArrayWriter:
    """Writes one array, whose length is known. `add` takes its steps in order, in blocks of any length."""

    def __init__(
        self,
        put: Put,
        name: str,
        zarray: Mapping[str, Any],
        attrs: Any,
        encode: Callable[[NDArray[Any]], bytes],
        *,
        describe: bool = True,
    ) -> None:
        """Without `describe`, it adds chunks to an array that another writer has begun."""
        self._put, self._name, self._encode, self._dtype = put, name, encode, np.dtype(zarray["dtype"])
        self._shape, self._chunks = tuple(zarray["shape"]) or (1,), tuple(zarray["chunks"]) or (1,)
        self._index, self._waiting = 0, np.zeros((0, *self._shape[1:]), self._dtype)
        if describe:
            put(f"{name}/.zarray", json.dumps(zarray).encode())
            put(f"{name}/.zattrs", json.dumps(attrs).encode())

    @classmethod
    def of(cls, put: Put, array: StoredArray, length: int, *, describe: bool = True) -> "ArrayWriter":
        """For an array in the chunks and the codec that our own datasets use."""

        def encode(chunk: NDArray[Any]) -> bytes:
            spec = array.spec
            return (
                encode_frame(chunk[0], spec.codec, spec.jpeg_quality) if array.is_frames else chunk.tobytes()
            )

        return cls(put, array.name, array.zarray(length), array.spec.attrs, encode, describe=describe)

    def add(self, steps: NDArray[Any]) -> None:
        waiting = np.concatenate([self._waiting, steps]) if len(self._waiting) else steps
        size = self._chunks[0]
        while len(waiting) >= size or 0 < len(waiting) == self._shape[0] - self._index * size:
            self.put_band(self._index, waiting[:size])
            self._index, waiting = self._index + 1, waiting[size:]
        self._waiting = waiting

    def put_band(self, index: int, steps: NDArray[Any]) -> bytes:
        """Write the chunks that hold one run of steps, in any order of runs. Returns the last one's bytes."""
        sides, data = list(zip(self._shape[1:], self._chunks[1:], strict=True)), b""
        for at in itertools.product(*(range(math.ceil(side / chunk)) for side, chunk in sides)):
            part = steps[
                (slice(None), *(slice(i * c, (i + 1) * c) for i, (_, c) in zip(at, sides, strict=True)))
            ]
            chunk = np.ascontiguousarray(part, self._dtype)
            if part.shape != self._chunks:  # zarr pads the chunks at an edge
                chunk = (
                    np.full(self._chunks, "", object)
                    if self._dtype.hasobject
                    else np.zeros(self._chunks, self._dtype)
                )
                chunk[tuple(map(slice, part.shape))] = part
            self._put(f"{self._name}/{'.'.join(map(str, (index, *at)))}", data := self._encode(chunk))
        return data


def check_out(out: Path, *, is_file: bool = False) -> None:
    if os.path.lexists(out) and (is_file or not out.is_dir() or any(out.iterdir())):
        raise ExportError(f"{out} already exists, and it is never overwritten. Choose a new --out.")
    if os.path.ismount(out) or (out.is_dir() and out.samefile(".")):
        raise ExportError(f"{out} is in use and cannot be replaced. Give a new folder inside it as --out.")
    nearest = next(parent for parent in out.parents if os.path.lexists(parent))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise ExportError(f"{nearest} is not a folder that you can write to. Choose another --out.")


@contextlib.contextmanager
def staged(out: Path, check: Callable[[], None], *, only: str | None = None) -> Iterator[Path]:
    """An empty folder beside `out`. On success it becomes `out`, or its entry `only` does.

    `check` is called just before that, and refuses an `out` that has appeared meanwhile.
    """
    fs, folder = FileSystem(), out.with_name(f".{out.name}.partial")
    new_parents = [parent for parent in out.parents if not parent.exists()]
    fs.ensure_dir(str(folder))
    lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise DatasetError(f"Another command is writing {out}. Wait, or choose another --out.") from None
        except OSError:
            pass  # some network disks cannot lock a folder
        try:
            for left in folder.iterdir():  # by a run that was killed
                fs.remove(str(left))
            if out.is_dir():  # an empty one that the user has prepared, perhaps to keep it private
                make_like(lock, out.stat())
            yield folder
            fs.sync_tree(str(folder))
            check()
            os.rename(folder / only if only else folder, out)
            fs.sync_dir(str(out.parent))
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            for parent in new_parents:
                with contextlib.suppress(OSError):  # not empty after a success
                    parent.rmdir()
    finally:
        os.close(lock)


@contextlib.contextmanager
def replacing(path: Path, *, like: Path | None = None) -> Iterator[Path]:
    """A draft to write beside `path`. On success it is synced, and takes the place of `path` in one step.

    It gets the owner and the mode of the file that it replaces, or of `like`.
    """
    draft, like = path.with_name(f".recorder-{os.getpid()}.partial"), like or path
    old = like.stat() if like.is_file() else None
    try:
        draft.unlink(missing_ok=True)
        with open(
            os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if old else 0o666), "wb"
        ) as file:
            yield draft
            if old:
                make_like(file.fileno(), old)
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
