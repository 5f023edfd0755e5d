"""Every change that the store makes to a disk, so that a test can stop at each and drop unsynced data."""

import contextlib
import errno
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

from recorder.store.format.anchor import Anchor
from recorder.store.format.owners import share_like
from recorder.store.format.paths import DatasetPaths

_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_NO_LINKS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS, errno.EXDEV, errno.EMLINK)
_COPY_BYTES = 1 << 20
_FILES_A_PROOF = 256  # a proof costs as much as several links, and a long episode has tens of thousands

_T = TypeVar("_T")


class FileSystem:
    """Makes every change to a dataset's files. The primitive operations come first.

    With an `anchor`, each that takes a path first proves that the dataset is the one that was opened,
    unless it is within `one_proof`.
    """

    anchor: Anchor | None = None
    lacks_links = False  # known once a file has had to be copied instead
    _host: os.stat_result | None = None  # a folder of the dataset, if that is another account's
    _is_proven = False

    def keep_owner_of(self, paths: DatasetPaths) -> "FileSystem":
        """From now on, what is made stays open to this dataset's owner, if that is another account."""
        folders = (paths.private, paths.store)  # the store is away for a moment in a prune or a repair
        if found := next((os.stat(folder) for folder in folders if os.path.isdir(folder)), None):
            self._host = None if found.st_uid == os.geteuid() else found
        return self

    def _handed_over(self, fd: int) -> int:
        if self._host:
            share_like(fd, self._host)
        return fd

    def _at(self, path: str) -> tuple[str, int | None]:
        """The path to use, and the open folder that it counts from."""
        if self.anchor is None:
            return path, None
        if not self._is_proven:
            self.anchor.prove()
        return self.anchor.relative(path), self.anchor.root_fd

    def _prove(self) -> None:
        if self.anchor:
            self.anchor.prove()

    @contextlib.contextmanager
    def one_proof(self) -> Iterator[None]:
        """For changes that follow each other with no wait between. A proof costs more than most of them."""
        self._prove()
        self._is_proven = True
        try:
            yield
        finally:
            self._is_proven = False

    def _open_fd(self, path: str, flags: int) -> int:
        name, folder = self._at(path)
        return os.open(name, flags, 0o666, dir_fd=folder)

    @contextlib.contextmanager
    def _opened(self, folder: str) -> Iterator[int]:
        """An open folder stays the same folder, wherever the dataset is moved to meanwhile."""
        fd = self._open_fd(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            yield fd
        finally:
            os.close(fd)

    def create(self, path: str) -> int:
        """Open a new file. One already there is unlinked, never truncated: it may have hard links."""
        try:
            fd = self._open_fd(path, _CREATE)
        except FileExistsError:
            self._prove()  # even within `one_proof`, since the file may be that of a restore which has begun
            self.unlink(path)
            fd = self._open_fd(path, _CREATE)
        return self._handed_over(fd)

    def reopen(self, path: str, size: int) -> int:
        """Cut a file that has no other link to `size`, and open it for appending."""
        fd = self._open_fd(path, os.O_WRONLY | os.O_APPEND)
        try:
            os.ftruncate(fd, size)
        except OSError:
            os.close(fd)
            raise
        return fd

    def open_lock(self, path: str) -> int:
        try:  # only a file that is certainly new may be given away, since an old name could be a link
            return self._handed_over(self._open_fd(path, os.O_RDWR | os.O_CREAT | os.O_EXCL))
        except FileExistsError:
            return self._open_fd(path, os.O_RDWR | os.O_CREAT)

    def write(self, fd: int, data: bytes) -> None:
        done = os.write(fd, data)
        while done < len(data):
            done += os.write(fd, memoryview(data)[done:])

    def start_sync(self, fd: int) -> None:
        """A hint that promises nothing: files already being written back share one journal commit."""
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)

    def sync(self, fd: int) -> None:
        os.fsync(fd)

    def close(self, fd: int) -> None:
        os.close(fd)

    def sync_dir(self, path: str) -> None:
        with self._opened(path) as fd:
            os.fsync(fd)

    def rename(self, source: str, target: str) -> None:
        old, folder = self._at(source)
        new = self.anchor.relative(target) if self.anchor else target
        os.replace(old, new, src_dir_fd=folder, dst_dir_fd=folder)
        if self.anchor:
            self.anchor.changed(target)

    def link(self, source: str, target: str) -> None:
        old, folder = self._at(source)
        new = self.anchor.relative(target) if self.anchor else target
        os.link(old, new, src_dir_fd=folder, dst_dir_fd=folder)

    def unlink(self, path: str) -> None:
        name, folder = self._at(path)
        os.unlink(name, dir_fd=folder)
        if self.anchor:
            self.anchor.changed(path)

    def _link_batch(self, source: str, target: str, names: Iterable[tuple[str, str]]) -> None:
        with self._opened(source) as source_fd, self._opened(target) as target_fd:
            for old, new in names:
                try:
                    os.link(old, new, src_dir_fd=source_fd, dst_dir_fd=target_fd)
                except OSError:  # the slow way replaces a leftover, copies, or raises with the whole path
                    self.link_or_copy(f"{source}/{old}", f"{target}/{new}")

    def _unlink_batch(self, folder: str, names: Iterable[str]) -> None:
        with self._opened(folder) as fd:
            for name in names:
                try:
                    os.unlink(name, dir_fd=fd)
                except FileNotFoundError:
                    continue
                if self.anchor:
                    self.anchor.changed(f"{folder}/{name}")

    def mkdir(self, path: str) -> None:
        name, folder = self._at(path)
        os.mkdir(name, dir_fd=folder)
        if self._host:
            os.close(self._handed_over(self._open_fd(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)))

    def rmdir(self, path: str) -> None:
        name, folder = self._at(path)
        os.rmdir(name, dir_fd=folder)

    def cut(self, path: str, size: int) -> int:
        """Cut a file to `size` and open it for appending. One that a snapshot shares is copied first."""
        if os.stat(path).st_nlink > 1:
            draft = f"{os.path.dirname(path)}/.copy"
            self._copy(path, draft, size)
            self.rename(draft, path)
            self.sync_dir(os.path.dirname(path))
        return self.reopen(path, size)

    def _copy(self, source: str, target: str, size: int) -> None:
        with open(source, "rb") as file:
            fd = self.create(target)
            try:
                while block := file.read(min(_COPY_BYTES, size - file.tell())):
                    self.write(fd, block)
                self.sync(fd)
            finally:
                self.close(fd)

    def ensure_dir(self, path: str) -> None:
        """Make a folder and its parents, durably."""
        if not os.path.isdir(path):
            parent = os.path.dirname(path)
            self.ensure_dir(parent)
            with contextlib.suppress(FileExistsError):
                self.mkdir(path)
            self.sync_dir(parent)

    def remove_tree(self, path: str) -> None:
        if not os.path.isdir(path):
            return
        files = []
        for entry in list(os.scandir(path)):
            if entry.is_dir(follow_symlinks=False):
                self.remove_tree(entry.path)
            else:
                files.append(entry.name)
        self.unlink_all(path, files)
        self.rmdir(path)

    def remove(self, path: str) -> None:
        """Make sure that a file or folder is gone, durably."""
        if os.path.isdir(path):
            self.remove_tree(path)
        elif os.path.lexists(path):
            self.unlink(path)
        if os.path.isdir(parent := os.path.dirname(path)):
            self.sync_dir(parent)

    def link_or_copy(self, source: str, target: str) -> None:
        """Give a synced file a second name. It is copied only where there are no hard links, as on exFAT."""
        if os.path.lexists(target):
            if os.path.samefile(source, target):
                return
            self.unlink(target)
        try:
            self.link(source, target)
        except OSError as error:
            if error.errno not in _NO_LINKS:
                raise
            self.lacks_links = True
            self._copy(source, target, os.path.getsize(source))

    def link_all(self, source: str, target: str, names: Iterable[tuple[str, str]]) -> None:
        """`link_or_copy` for many files. Each pair is a name in the folder `source` and one in `target`."""
        for batch in _batches(names):
            self._link_batch(source, target, batch)

    def unlink_all(self, folder: str, names: Iterable[str]) -> None:
        """Remove those of these files that the folder has."""
        for batch in _batches(names):
            self._unlink_batch(folder, batch)

    def write_file(self, path: str, data: bytes, *, sync: bool = True) -> None:
        """Write a file that no reader looks at yet."""
        fd = self.create(path)
        try:
            self.write(fd, data)
            if sync:
                self.sync(fd)
        finally:
            self.close(fd)

    def sync_tree(self, folder: str) -> None:
        """Make a new folder and all that is in it durable. A file with another link is durable already."""
        for parent, _, names in os.walk(folder, topdown=False):
            with contextlib.closing(SyncBatch(self)) as batch:
                for name in names:
                    if os.stat(path := f"{parent}/{name}").st_nlink == 1:
                        batch.hold(os.open(path, os.O_RDONLY))
                batch.sync()
            self.sync_dir(parent)

    def publish(self, path: str, data: bytes, *, via: str) -> None:
        """Replace a file whole or not at all, durably."""
        self.write_file(via, data)
        self.rename(via, path)
        self.sync_dir(os.path.dirname(path))

    def publish_all(self, files: Mapping[str, bytes], *, via: str) -> None:
        """`publish` for many files, by path, with shared syncs. Their drafts are in the folder `via`."""
        folders, drafts = (
            dict.fromkeys(map(os.path.dirname, files)),
            [f"{via}/.{n}.new" for n in range(len(files))],
        )
        for folder in (via, *folders) if files else ():
            self.ensure_dir(folder)
        with contextlib.closing(SyncBatch(self)) as batch:
            for draft, data in zip(drafts, files.values(), strict=True):
                batch.add(draft, data)
            batch.sync()
        for draft, path in zip(drafts, files, strict=True):
            self.rename(draft, path)
        for folder in folders:
            self.sync_dir(folder)


class UnsyncedFileSystem(FileSystem):
    """For a folder that nobody sees until all of it has been synced at once."""

    def start_sync(self, fd: int) -> None:
        pass

    def sync(self, fd: int) -> None:
        pass

    def sync_dir(self, path: str) -> None:
        pass


class SyncBatch:
    """New files that are made durable together."""

    MAX_OPEN = 256  # well under the usual limit of 1024 descriptors

    def __init__(self, fs: FileSystem) -> None:
        self._fs = fs
        self._fds: list[int] = []

    def add(self, path: str, data: bytes) -> None:
        self._fs.write(self.create(path), data)

    def create(self, path: str) -> int:
        """The file is to be written before the next is added."""
        self._make_room()
        self._fds.append(fd := self._fs.create(path))
        return fd

    def hold(self, fd: int) -> None:
        """Take over a file that is already written."""
        self._fds.append(fd)
        self._make_room()

    def _make_room(self) -> None:
        if len(self._fds) >= self.MAX_OPEN:
            self.sync()

    def sync(self) -> None:
        try:
            for fd in self._fds:
                self._fs.start_sync(fd)
            for fd in self._fds:
                self._fs.sync(fd)
        finally:
            self.close()

    def close(self) -> None:
        while self._fds:
            with contextlib.suppress(OSError):  # only a sync decides whether data is safe
                self._fs.close(self._fds.pop())


def _batches(items: Iterable[_T]) -> Iterator[list[_T]]:
    rest = iter(items)
    while batch := list(itertools.islice(rest, _FILES_A_PROOF)):
        yield batch
