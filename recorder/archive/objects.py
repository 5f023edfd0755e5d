"""The objects of an archive, by name, in a folder or in a bucket. Each appears whole or not at all."""

import contextlib
import errno
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from recorder.archive.format import MARKER
from recorder.schema.errors import DatasetError, Unreachable
from recorder.store.format.fs import FileSystem
from recorder.store.format.paths import is_clutter

_WRITE_BYTES, _WRITE_BACK_BYTES = 1 << 20, 8 << 20
_NO_LINKS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS)


def unmetered(size_bytes: int) -> None:
    pass


class Objects:
    """A failure of the storage itself raises Unreachable. It can be pickled, and used from any thread."""

    location: str
    readers = 1  # how many small objects are best read at once

    def inside(self, folder: str) -> "Objects":
        raise NotImplementedError

    def get(self, name: str, start: int = 0, size: int | None = None) -> bytes | None:
        """With one request. None if there is no such object, and fewer bytes if it is too short."""
        raise NotImplementedError

    def folders(self) -> list[str]:
        raise NotImplementedError

    def names(self, folder: str, first: str = "", last: str | None = None) -> dict[str, str]:
        """Those under a folder, at any depth, from the folder and in order.

        Each has a stamp, which begins with its size and a space, and differs once it has been replaced.
        """
        raise NotImplementedError

    def put(
        self,
        name: str,
        blocks: Iterable[bytes],
        *,
        replace: bool = False,
        on_bytes: Callable[[int], None] = unmetered,
    ) -> bool:
        """False if the name was taken. If `blocks` raises, nothing appears.

        `blocks` may be gone through several times. `on_bytes` is called before bytes go, and it may wait.
        """
        raise NotImplementedError

    def clear_drafts(self, folder: str) -> None:
        """Remove what killed uploads have left in a folder whose objects are all there."""
        raise NotImplementedError


class FolderObjects(Objects):
    """On a disk or a network share."""

    def __init__(self, location: str, top: str | None = None) -> None:
        self.location, self._top = location, top or location

    def inside(self, folder: str) -> "FolderObjects":
        return FolderObjects(f"{self.location}/{folder}", self._top)

    @contextlib.contextmanager
    def _reaching(self, doing: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            fix = "Check that its disk is mounted, has room, and allows that."
            raise Unreachable(f"Cannot {doing} {self.location}: {error.strerror}.", fix=fix) from error

    def _require_mounted(self) -> None:
        """Without this, the objects of an unplugged disk would look deleted, or go to the disk below it."""
        if not os.path.exists(f"{self._top}/{MARKER}"):
            raise Unreachable(f"The archive {self._top} is not there.", fix="Mount or connect its disk.")

    def get(self, name: str, start: int = 0, size: int | None = None) -> bytes | None:
        with self._reaching("read"):
            try:
                with open(f"{self.location}/{name}", "rb") as file:
                    left = max(os.fstat(file.fileno()).st_size - start, 0)  # a size may be a mere claim
                    file.seek(start if left else 0)
                    return file.read(left if size is None else min(size, left))
            except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
                if not name.endswith(MARKER):
                    self._require_mounted()
                return None

    def folders(self) -> list[str]:
        with self._reaching("list"):
            return sorted(entry.name for entry in os.scandir(self.location) if entry.is_dir())

    def names(self, folder: str, first: str = "", last: str | None = None) -> dict[str, str]:
        with self._reaching("list"):
            stamps = dict(sorted(_files_under(f"{self.location}/{folder}", first, last)))
        self._require_mounted()
        return stamps

    def put(
        self,
        name: str,
        blocks: Iterable[bytes],
        *,
        replace: bool = False,
        on_bytes: Callable[[int], None] = unmetered,
    ) -> bool:
        fs, path = FileSystem(), f"{self.location}/{name}"
        draft = f"{(folder := os.path.dirname(path))}/.{os.urandom(8).hex()}.partial"
        with self._reaching("write to"):
            if path != f"{self._top}/{MARKER}":
                self._require_mounted()
            fs.ensure_dir(folder)
            try:
                _write(fs, draft, blocks, on_bytes)
                is_new = _name(draft, path, replace)
            finally:
                with contextlib.suppress(OSError):
                    os.unlink(draft)
            fs.sync_dir(folder)
        return is_new

    def clear_drafts(self, folder: str) -> None:
        with contextlib.suppress(OSError):
            for entry in os.scandir(f"{self.location}/{folder}"):
                if entry.name.endswith(".partial"):
                    os.unlink(entry.path)


def _files_under(folder: str, first: str = "", last: str | None = None) -> Iterator[tuple[str, str]]:
    with contextlib.suppress(FileNotFoundError):
        for entry in os.scandir(folder):
            if is_clutter(name := entry.name) or name < first or (last is not None and name > last):
                continue
            if entry.is_dir():
                yield from ((f"{name}/{inner}", stamp) for inner, stamp in _files_under(entry.path))
                continue
            with contextlib.suppress(FileNotFoundError):
                yield name, f"{(found := entry.stat()).st_size} {found.st_mtime_ns}"


def _joined(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """A few large writes cost the kernel much less than one for each frame."""
    held, held_bytes = [], 0
    for block in blocks:
        held.append(block)
        if (held_bytes := held_bytes + len(block)) >= _WRITE_BYTES:
            yield b"".join(held)
            held, held_bytes = [], 0
    yield b"".join(held)


def _write(fs: FileSystem, path: str, blocks: Iterable[bytes], on_bytes: Callable[[int], None]) -> None:
    """It is written back as it grows, since one long sync would hold up a recorder on the same disk."""
    fd, unsent_bytes = fs.create(path), 0
    try:
        for block in _joined(blocks):
            on_bytes(len(block))
            fs.write(fd, block)
            if (unsent_bytes := unsent_bytes + len(block)) >= _WRITE_BACK_BYTES:
                fs.start_sync(fd)
                unsent_bytes = 0
        fs.sync(fd)
    finally:
        fs.close(fd)


def _name(draft: str, path: str, replace: bool) -> bool:
    if not replace:
        try:
            os.link(draft, path)
            return True
        except OSError as error:
            # Another writer of this name has finished, and may have cleared our draft.
            if error.errno not in (errno.EEXIST, errno.ENOENT, *_NO_LINKS):
                raise
        if os.path.lexists(path):  # exFAT has no links, so there the look and the rename are two steps
            return False
    os.replace(draft, path)
    return True


def archive_location(given: str | os.PathLike[str]) -> str:
    """A folder's absolute path, or `s3://bucket/prefix`. No refusal repeats it, as it may hold a key."""
    scheme, is_url, rest = (text := os.fspath(given)).strip().partition("://")
    if not is_url:
        if not text.strip() or "\0" in text:
            raise DatasetError("An archive is a folder, or s3://bucket/prefix.")
        return os.path.abspath(os.path.expanduser(text))
    if scheme.lower() != "s3" or not (parts := [part for part in rest.split("/") if part]):
        raise DatasetError(
            "An archive is a folder, or s3://bucket/prefix.",
            fix="For a server other than Amazon's, set AWS_ENDPOINT_URL, or endpoint_url in ~/.aws/config.",
        )
    if "?" in rest or {":", "@"} & set(parts[0]):
        raise DatasetError(
            "An archive's address holds no keys, port or options.",
            fix="Put keys in ~/.aws/credentials, and the server's address in AWS_ENDPOINT_URL.",
        )
    return f"s3://{'/'.join(parts)}"


def open_objects(location: str, options: dict[str, Any] | None = None) -> Objects:
    from recorder.archive.bucket import BucketObjects

    return BucketObjects(location, options or {}) if location.startswith("s3://") else FolderObjects(location)
