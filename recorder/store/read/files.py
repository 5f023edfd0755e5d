"""Read-only files by name, from a folder, a zip or an fsspec URL. Picklable and safe across a fork."""

import contextlib
import errno
import io
import os
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from recorder.schema.errors import DatasetError, Unreachable
from recorder.schema.words import without_secrets
from recorder.store.format.documents import parse_json
from recorder.store.format.paths import DatasetPaths, is_clutter, is_url, refuse_importable
from recorder.store.read.local import CACHE_BYTES, ArrayCache, PerProcess


def join(*parts: str) -> str:
    return "/".join(part for part in parts if part)


class Files:
    """The files of a local folder. Its subclasses give the same for a URL and for a zip."""

    def __init__(self, location: str) -> None:
        self.location = location

    def _open(self, name: str) -> IO[bytes]:
        try:
            return open(path := join(self.location, name), "rb")
        except FileNotFoundError:
            if os.path.islink(path):  # as git-annex and DVC leave a file that has not been fetched
                raise DatasetError(f"{path} is a link to a file that is not there. Fetch it.") from None
            raise

    def _list(self, name: str) -> list[str]:
        return os.listdir(join(self.location, name))

    def _read(self, name: str, start: int, size: int | None) -> bytes:
        with self._open(name) as file:
            file.seek(start, os.SEEK_END if start < 0 else os.SEEK_SET)
            return file.read(-1 if size is None else size)

    @contextlib.contextmanager
    def _explained(self, name: str) -> Iterator[None]:
        """Swallows the error of a file that is not there."""
        try:
            yield
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            pass
        except DatasetError:
            raise
        except Exception as error:  # each file system and each zip method has its own
            what = f"Cannot read {join(self.location, name)}: {error}."
            if is_url(self.location):
                raise Unreachable(what) from None  # a traceback would quote the whole address
            raise DatasetError(what) from error

    def open(self, name: str) -> IO[bytes]:
        with self._explained(name):
            return self._open(name)
        raise DatasetError(f"{join(self.location, name)} is missing.")

    def read(self, name: str, start: int = 0, size: int | None = None) -> bytes | None:
        """None if there is no such file. A negative `start` counts from the end."""
        with self._explained(name):
            return self._read(name, start, size)
        return None

    def children(self, name: str) -> list[str]:
        with self._explained(name):
            return sorted({c for c in self._list(name) if not is_clutter(c)})
        return []

    def json(self, name: str) -> dict[str, Any] | None:
        if (data := self.read(name)) is None:
            return None
        with contextlib.suppress(ValueError):
            if isinstance(value := parse_json(data), dict):
                return value
        raise DatasetError(f"{join(self.location, name)} is damaged (not a JSON object). Restore it.")


class UrlFiles(Files):
    """The files under an fsspec URL."""

    def __init__(self, location: str, options: dict[str, Any]) -> None:
        self._url, self._options = location.rstrip("/"), options
        super().__init__(without_secrets(self._url))
        self._connection: PerProcess[tuple[Any, str]] = PerProcess()

    def _connect(self) -> tuple[Any, str]:
        from fsspec.core import url_to_fs

        try:
            fs, root = url_to_fs(self._url, **self._options)
        except (ImportError, ValueError) as error:
            raise DatasetError(f"Cannot open {self.location}: {error}.") from None
        return fs, root

    def _open(self, name: str) -> IO[bytes]:
        fs, root = self._connection.get(self._connect)
        with self._only_if_truly_missing(name):
            return fs.open(join(root, name), "rb")

    @contextlib.contextmanager
    def _only_if_truly_missing(self, name: str) -> Iterator[None]:
        """To ask for a file's size, fsspec takes any failure for "not found". To read it, only a 404."""
        try:
            yield
        except FileNotFoundError as error:
            fs, root = self._connection.get(self._connect)
            fs.cat_file(join(root, name), start=0, end=1)
            raise OSError("its server failed for a moment; try again") from error

    def _read(self, name: str, start: int, size: int | None) -> bytes:
        fs, root = self._connection.get(self._connect)
        if not start and size is None:
            return fs.cat_file(join(root, name))
        if start < 0:
            with self._only_if_truly_missing(name):
                start = max(start + fs.size(join(root, name)), 0)
        data = fs.cat_file(join(root, name), start=start, end=None if size is None else start + size)
        # A plain web server ignores ranges.
        return data[start : start + size] if size is not None and len(data) > size else data

    def _list(self, name: str) -> list[str]:
        fs, root = self._connection.get(self._connect)
        return [path.rstrip("/").rpartition("/")[2] for path in fs.ls(join(root, name), detail=False)]


class ZipFiles(Files):
    """The files in a zip, which may itself be at a URL."""

    def __init__(self, outer: Files) -> None:
        super().__init__(outer.location)
        self._outer = outer
        self._zip: PerProcess[zipfile.ZipFile] = PerProcess()  # a forked child would share the file offset
        self._folders: PerProcess[dict[str, set[str]]] = PerProcess()

    def _connect(self) -> zipfile.ZipFile:
        try:
            return zipfile.ZipFile(self._outer.open("") if is_url(self.location) else self.location)
        except zipfile.BadZipFile as error:
            if (self._outer.read("", 0, 2) or b"PK") == b"PK":
                raise DatasetError(
                    f"{self.location} is a truncated or damaged zip. Copy it again."
                ) from error
            raise DatasetError(f"{self.location} is not a folder or a zip. Give a dataset's path.") from error

    def _open(self, name: str) -> IO[bytes]:
        try:
            return self._zip.get(self._connect).open(name)
        except KeyError:
            raise FileNotFoundError(name) from None

    def _index(self) -> dict[str, set[str]]:
        folders = defaultdict(set)
        for name in self._zip.get(self._connect).namelist():
            while name:
                name, _, child = name.rpartition("/")
                folders[name].add(child)
        return folders

    def _list(self, name: str) -> list[str]:
        return list(self._folders.get(self._index).get(name, ()))


def open_files(location: str, options: dict[str, Any]) -> Files:
    if is_url(location):
        source = UrlFiles(location, options)
        return ZipFiles(source) if source.location.lower().endswith(".zip") else source
    if not os.path.exists(location):
        raise DatasetError(f"{location} does not exist. Give the path of a dataset's folder or zip.")
    if os.path.isdir(location):
        return Files(location)
    refuse_importable(location)
    return ZipFiles(Files(location))


class PackedPaths(DatasetPaths):
    """One of our datasets in a zip or at a URL. With these paths, the folder's reader and verifier serve."""

    is_local = False

    def __init__(self, files: Files, store: str) -> None:
        self.given, self._files = files.location, files
        self._cache: PerProcess[ArrayCache] = PerProcess()
        self._lay_out(join(files.location, store.rpartition("/")[0]), join(files.location, store))
        self.has_records = bool(self.children(self.episodes))

    def _name(self, path: str) -> str:
        return path.removeprefix(self.given).lstrip("/")

    def open(self, path: str) -> IO[bytes]:
        """Each file is fetched whole, since seeking in a zip or over a network costs more than reading."""

        def fetch() -> NDArray[Any]:
            if (data := self._files.read(self._name(path))) is None:
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
            return np.frombuffer(data, np.uint8)

        return io.BytesIO(self._cache.get(lambda: ArrayCache(CACHE_BYTES)).get(path, fetch).base)  # type: ignore[arg-type]

    def exists(self, path: str) -> bool:
        return self._files.read(self._name(path), 0, 1) is not None

    def children(self, folder: str) -> list[str]:
        return self._files.children(self._name(folder))
