"""Whether the process that started an episode is still alive."""

import contextlib
import os
import select
import weakref


class ClientWatch:
    """A client that holds no arm sends nothing, so only the kernel can tell that it has died."""

    def __init__(self, pid: int, grace_s: float, now_ns: int) -> None:
        """In `grace_s`, an arm that it held is stopped by its gate, and that is still recorded."""
        self._grace_ns, self._alive_ns = round(grace_s * 1e9), now_ns
        self._ended, self._poll = False, select.poll()
        # The id is 0 for a process that is hidden from ours, and kernels before 5.3 have no such call.
        with contextlib.suppress(OSError):
            try:
                fd = os.pidfd_open(pid)
            except ProcessLookupError:
                self._ended = True
                return
            weakref.finalize(self, os.close, fd)
            self._poll.register(fd, select.POLLIN)

    def is_lost(self, now_ns: int) -> bool:
        if not self._ended and not self._poll.poll(0):
            self._alive_ns = now_ns
        return now_ns - self._alive_ns > self._grace_ns
