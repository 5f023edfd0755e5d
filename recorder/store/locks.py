"""File locks. The kernel drops them when their process dies, so none is ever stale."""

import fcntl
import os
import time

from .errors import DatasetError
from .fs import FileSystem

_PID_WIDTH = 12  # fixed, so that each holder overwrites all of the last one's


class FileLock:
    def __init__(self, fs: FileSystem, path: str, *, what: str, wait_s: float) -> None:
        self._fs = fs
        self._fd = fs.open_lock(path)
        try:
            self._acquire(what, time.monotonic() + wait_s)
            fs.write(self._fd, str(os.getpid()).ljust(_PID_WIDTH).encode())
        except BaseException:
            self.release()
            raise

    def _acquire(self, what: str, deadline: float) -> None:
        while True:
            try:
                fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    pid = os.pread(self._fd, _PID_WIDTH, 0).decode("ascii", "replace").strip()
                    raise DatasetError(
                        f"Another process (pid {pid or 'unknown'}) is writing {what}. "
                        "Stop it, or wait for it to finish."
                    ) from None
                time.sleep(0.005)

    def release(self) -> None:
        fcntl.flock(self._fd, fcntl.LOCK_UN)  # closing would leave it held by a forked child
        self._fs.close(self._fd)


def is_locked(path: str) -> bool:
    """Whether a process holds the lock now. Looking takes it for an instant, so holders wait a little."""
    try:
        with open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
