"""A way to wake a resting process, which would otherwise read its messages only at its next turn."""

import contextlib
import os
import select
import socket
from pathlib import Path

from recorder.bus.runtime import socket_path

_KIND = socket.SOCK_DGRAM | socket.SOCK_NONBLOCK


def ring(folder: Path, name: str) -> None:
    """Never blocks. A ring that is not heard costs only time, since it carries nothing."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, _KIND) as caller:
        caller.sendto(b"\0", socket_path(folder, f"bell-{name}"))


class Bell:
    def __init__(self, folder: Path, name: str) -> None:
        self._socket, self._poll = socket.socket(socket.AF_UNIX, _KIND), select.poll()
        Path(path := socket_path(folder, f"bell-{name}")).unlink(missing_ok=True)
        self._socket.bind(path)
        os.chmod(path, 0o660)
        self.fd = self._socket.fileno()
        self._poll.register(self.fd, select.POLLIN)

    def wait(self, timeout_s: float) -> None:
        """Returns at once if it has rung since the last wait."""
        if self._poll.poll(max(timeout_s, 0) * 1e3):
            self.silence()

    def silence(self) -> None:
        with contextlib.suppress(BlockingIOError):
            for _ in range(1024):
                self._socket.recv(1)

    def close(self) -> None:
        self._socket.close()
