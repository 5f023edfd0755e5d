"""File locks. The kernel drops them when their process dies, so none is ever stale."""

import contextlib
import errno
import fcntl
import os
import time

from recorder.schema.errors import DatasetError
from recorder.store.format.fs import FileSystem

# The holder writes its pid and its folder's identity, each to a fixed width to cover the last holder's.
_PID_WIDTH, _FOLDER_WIDTH = 12, 44
_NO_LOCKS = (errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOSYS, errno.EINVAL)


def _folder_of(path: str) -> bytes:
    found = os.stat(os.path.dirname(path))
    return f"{found.st_dev}:{found.st_ino}".ljust(_FOLDER_WIDTH).encode()


def _is_a_snapshots(fd: int, path: str) -> bool:
    """`cp -al` links the lock too, so whoever holds it may be writing another folder altogether."""
    holder = os.pread(fd, _FOLDER_WIDTH, _PID_WIDTH)
    return os.fstat(fd).st_nlink > 1 and len(holder) == _FOLDER_WIDTH and holder != _folder_of(path)


class FileLock:
    """An exclusive lock on a folder, held through a file in it that names the holder."""

    def __init__(self, fs: FileSystem, path: str, *, what: str, wait_s: float) -> None:
        self._fs = fs
        self.fd = fs.open_lock(path)
        try:
            self._acquire(path, what, time.monotonic() + wait_s)
            with contextlib.suppress(OSError):  # a full disk must not keep a prune from freeing it
                fs.write(self.fd, str(os.getpid()).ljust(_PID_WIDTH).encode() + _folder_of(path))
        except BaseException:
            self.release()
            raise

    def _acquire(self, path: str, what: str, deadline: float) -> None:
        while True:
            held = self._try(what)
            linked = os.fstat(self.fd).st_nlink > 1
            is_current = os.path.exists(path) and os.path.samestat(os.fstat(self.fd), os.stat(path))
            if held and is_current and not linked:
                return
            if is_current and (held or _is_a_snapshots(self.fd, path)):
                self._fs.unlink(path)  # this folder gets a lock of its own
            elif time.monotonic() >= deadline:
                pid = os.pread(self.fd, _PID_WIDTH, 0).decode("ascii", "replace").strip()
                raise DatasetError(
                    f"Another process (pid {pid or 'unknown'}) is writing {what}. "
                    "Stop it, or wait for it to finish."
                )
            else:
                time.sleep(0.005)
            fresh = self._fs.open_lock(path)
            self.release()
            self.fd = fresh

    def _try(self, what: str) -> bool:
        try:
            fcntl.flock(self.fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            raise DatasetError(
                f"Cannot lock {what}: its file system has no file locks ({error.strerror}), so two writers "
                "could destroy it. Use a local disk and copy it afterwards, or mount the share with locking."
            ) from error
        return True

    def release(self) -> None:
        with contextlib.suppress(OSError):  # closing would leave it held by a forked child
            fcntl.flock(self.fd, fcntl.LOCK_UN)
        self._fs.close(self.fd)


def is_locked(path: str) -> bool:
    """Whether a process holds the lock now. Looking takes it for an instant, so holders wait a little."""
    with contextlib.suppress(OSError), open(path, "rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return not _is_a_snapshots(file.fileno(), path)
    return False
