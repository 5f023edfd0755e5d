"""The daemon's side of the control socket. It never blocks, whatever a caller does."""

import contextlib
import fcntl
import os
import select
import socket
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from recorder.bus.control import MAX_MESSAGE_BYTES, ControlError
from recorder.bus.runtime import CONTROL, socket_path
from recorder.daemon.control.requests import REQUESTS, BadStop, Request, parse_request
from recorder.schema.problems import Problem

_MAX_SILENT_CALLERS = 64
_SILENT_TIMEOUT_NS = 10_000_000_000
_MAY_MOVE = ("enable", "home", "hand_back", "clutch", "jog", "zero", "trial")


class Reply:
    """The way back to one caller. It may be kept and used later, once."""

    def __init__(
        self,
        connection: socket.socket | None = None,
        *,
        on_refusal: Callable[[str], None] | None = None,
        on_result: Callable[[Any], None] | None = None,
    ) -> None:
        self._connection, self._on_refusal, self._on_result = connection, on_refusal, on_result

    @property
    def caller_pid(self) -> int:
        """0 if it is not known."""
        if self._connection is None:
            return 0
        return self._connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED)  # the first of its fields

    def send(self, result: Any = None) -> None:
        self._finish({"result": result})
        if self._on_result:
            self._on_result(result)

    def refuse(self, why: str, problems: Sequence[Problem] = ()) -> None:
        self._finish({"refusal": why, "problems": problems} if problems else {"refusal": why})
        if self._on_refusal:
            self._on_refusal(why)

    def _finish(self, body: dict[str, Any]) -> None:
        if self._connection:
            with contextlib.suppress(OSError), self._connection:  # the caller may have left
                self._connection.send(msgspec.json.encode(body), socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
            self._connection = None


def claim_runtime_dir(folder: Path) -> None:
    """Make the folder ours until this process ends."""
    try:
        folder.mkdir(mode=0o770, parents=True, exist_ok=True)
        lock = os.open(folder / "daemon.lock", os.O_RDWR | os.O_CREAT | os.O_CLOEXEC, 0o660)
    except OSError as error:
        raise ControlError(
            f"Cannot use the runtime folder {folder} ({error.strerror}). Set RECORDER_RUNTIME_DIR to another."
        ) from error
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError as error:
        raise ControlError(
            f"A daemon (pid {os.read(lock, 20).decode().strip()}) already runs in {folder}. Stop it with "
            "`recorder shutdown`, or set RECORDER_RUNTIME_DIR to another folder."
        ) from error
    os.pwrite(lock, f"{os.getpid():<20}".encode(), 0)


class ControlServer:
    """Accepts callers on the control socket, and gives the daemon each one's request and a way to reply."""

    def __init__(self, folder: Path, poller: "select.poll") -> None:
        self._path = socket_path(folder, CONTROL)
        self._poller = poller
        self._silent: dict[int, tuple[socket.socket, int]] = {}  # connected, request not yet here
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
        Path(self._path).unlink(missing_ok=True)
        self._listener.bind(self._path)
        os.chmod(self._path, 0o660)
        self._listener.listen(64)
        poller.register(self._listener.fileno(), select.POLLIN)

    def requests(self, ready: dict[Any, int], now_ns: int) -> Iterator[tuple[Request, Reply]]:
        if self._listener.fileno() in ready:
            with contextlib.suppress(OSError):
                connection = self._listener.accept()[0]
                self._silent[connection.fileno()] = (connection, now_ns)
                self._poller.register(connection.fileno(), select.POLLIN)
        for descriptor, (connection, since_ns) in list(self._silent.items()):
            crowded = len(self._silent) > _MAX_SILENT_CALLERS
            if descriptor not in ready and not crowded and now_ns - since_ns < _SILENT_TIMEOUT_NS:
                continue
            del self._silent[descriptor]
            self._poller.unregister(descriptor)
            reply = Reply(connection)
            try:
                request = parse_request(connection.recv(MAX_MESSAGE_BYTES, socket.MSG_DONTWAIT))
            except (OSError, ValueError, msgspec.DecodeError, RecursionError) as error:
                if isinstance(error, BadStop):
                    yield REQUESTS["disable"](), Reply()
                reply.refuse(f"Bad request: {error}")
                continue
            # A caller that gave up must not have its `enable` carried out later.
            if request.command in _MAY_MOVE and _hung_up(connection):
                connection.close()
            else:
                yield request, reply

    def close(self) -> None:
        self._listener.close()
        Path(self._path).unlink(missing_ok=True)


def _hung_up(connection: socket.socket) -> bool:
    try:
        return connection.recv(1, socket.MSG_DONTWAIT | socket.MSG_PEEK) == b""
    except OSError as error:
        return not isinstance(error, BlockingIOError)
