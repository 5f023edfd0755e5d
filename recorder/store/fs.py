"""Every change that the store makes to a disk, so that a test can stop at each and drop unsynced data."""

import contextlib
import errno
import os

_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_NO_LINKS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS, errno.EXDEV, errno.EMLINK)


class FileSystem:
    """The primitive operations come first; the rest are made only of those."""

    def create(self, path: str) -> int:
        """Open a new file. One already there is unlinked, never truncated: it may have hard links."""
        try:
            fd = os.open(path, _CREATE, 0o664)
        except FileExistsError:
            self.unlink(path)
            fd = os.open(path, _CREATE, 0o664)
        _share(fd, 0o664)
        return fd

    def reopen(self, path: str, size: int) -> int:
        """Cut an unfinished file to `size` and open it for appending."""
        os.truncate(path, size)
        return os.open(path, os.O_WRONLY | os.O_APPEND)

    def open_lock(self, path: str) -> int:
        fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o664)
        _share(fd, 0o664)
        return fd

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
        fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            os.fsync(fd)
        finally:
            os.close(fd)

    def rename(self, source: str, target: str) -> None:
        os.replace(source, target)

    def link(self, source: str, target: str) -> None:
        os.link(source, target)

    def unlink(self, path: str) -> None:
        os.unlink(path)

    def mkdir(self, path: str) -> None:
        os.mkdir(path)
        _share(path, os.stat(path).st_mode & 0o7777 | 0o070)

    def rmdir(self, path: str) -> None:
        os.rmdir(path)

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
        for entry in list(os.scandir(path)):
            if entry.is_dir(follow_symlinks=False):
                self.remove_tree(entry.path)
            else:
                self.unlink(entry.path)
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
            with open(source, "rb") as file:
                self.write_file(target, file.read())

    def write_file(self, path: str, data: bytes) -> None:
        """Write and sync a file that no reader looks at yet."""
        fd = self.create(path)
        try:
            self.write(fd, data)
            self.sync(fd)
        finally:
            self.close(fd)

    def publish(self, path: str, data: bytes, *, via: str) -> None:
        """Replace a file whole or not at all, durably."""
        self.write_file(via, data)
        self.rename(via, path)
        self.sync_dir(os.path.dirname(path))


class SyncBatch:
    """New files that are made durable together."""

    MAX_OPEN = 256  # well under the usual limit of 1024 descriptors

    def __init__(self, fs: FileSystem) -> None:
        self._fs = fs
        self._fds: list[int] = []

    def add(self, path: str, data: bytes) -> None:
        if len(self._fds) >= self.MAX_OPEN:
            self.sync()
        fd = self._fs.create(path)
        self._fds.append(fd)
        self._fs.write(fd, data)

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


def _share(target: int | str, mode: int) -> None:
    # Linux lets a colleague hard-link only a file they may write. FAT and some mounts have no modes.
    with contextlib.suppress(OSError):
        os.chmod(target, mode)
