"""Open the console's port, and run the console beside a daemon. Light to import."""

import contextlib
import errno
import ipaddress
import logging
import os
import secrets
import select
import socket
import stat
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlencode

from recorder import child
from recorder.schema.errors import UserError

log = logging.getLogger("recorder")
DEFAULT_PORT = 8765
_TOKEN_BYTES = 24
_MIN_PAUSE_S, _MAX_PAUSE_S = 0.5, 60.0


class ConsoleError(UserError):
    """The console cannot be served as asked."""


def is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False


def new_token() -> str:
    return secrets.token_hex(_TOKEN_BYTES)


def is_private(file: Path) -> bool:
    about = file.lstat()
    return about.st_uid == os.geteuid() and about.st_mode == stat.S_IFREG | 0o600


def kept_token(runtime_dir: Path) -> str:
    """The one that this user's last daemon here had, so that an open page outlasts a restart."""
    file = runtime_dir / "console.token"
    with contextlib.suppress(OSError, ValueError):
        if is_private(file) and len(token := file.read_text()) == 2 * _TOKEN_BYTES:
            return token
    file.unlink(missing_ok=True)
    with open(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as kept:
        kept.write(token := new_token())
    return token


def is_read_by_others(descriptor: int) -> bool:
    """Whether it leads to the system's journal, which is a socket, or to a file that is not private."""
    mode = os.fstat(descriptor).st_mode
    return stat.S_ISSOCK(mode) or (stat.S_ISREG(mode) and bool(mode & (stat.S_IRGRP | stat.S_IROTH)))


def listen(
    host: str, port: int | None, *, usual_port: int | None = None, whose: str = "console"
) -> socket.socket:
    """With no `port`: the usual one, or any free port if that one is busy."""
    if port is not None and not 0 <= port <= 65535:
        raise ConsoleError(f"The {whose}'s port must be from 0 to 65535, not {port}.")
    try:
        found = socket.getaddrinfo("127.0.0.1" if host == "localhost" else host, 0, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise ConsoleError(f"The {whose}'s host {host!r} is unknown. Use this machine's address.") from error
    family, address = found[0][0], str(found[0][4][0])
    try:
        return socket.create_server(
            (address, (usual_port or DEFAULT_PORT) if port is None else port), family=family
        )
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise ConsoleError(
                f"The {whose} cannot listen on {host}: {error.strerror}. Choose another host or port."
            ) from error
        if port is not None:
            raise ConsoleError(
                f"The {whose}'s port {port} is in use. Stop the program that holds it, or choose another."
            ) from error
    return listen(address, 0, whose=whose)


def url(listener: socket.socket, token: str | None) -> str:
    host, port = listener.getsockname()[:2]
    if ipaddress.ip_address(host).is_unspecified:
        host = socket.gethostname()
    query = "?" + urlencode({"token": token}) if token else ""
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/{query}"


def serve_beside(listener: socket.socket, *, token: str, dataset: Path, runtime_dir: Path) -> None:
    """Returns at once. The console becomes a child process when the first browser connects."""
    settings = [token, dataset, runtime_dir]
    serve_on_demand(f"{__name__}:serve_on", [listener], settings, name="console", place="background")


def serve_on_demand(
    function: str,
    listeners: Sequence[socket.socket],
    settings: Sequence[object],
    *,
    name: str,
    place: child.Place,
) -> None:
    """Whenever a caller waits, start `function` with the listeners' descriptors and the settings."""
    arguments = (function, listeners, settings, name, place)
    threading.Thread(target=_supervise, args=arguments, name=name, daemon=True).start()


def _supervise(
    function: str,
    listeners: Sequence[socket.socket],
    settings: Sequence[object],
    name: str,
    place: child.Place,
) -> None:
    callers, fds = select.poll(), [listener.fileno() for listener in listeners]
    for fd in fds:
        callers.register(fd, select.POLLIN)
    pause_s = _MIN_PAUSE_S
    while callers.poll()[0][1] == select.POLLIN:
        started_s = time.monotonic()
        try:
            server = child.start(function, *fds, *settings, place=place, fds=fds)
            why = child.why_ended("it", server.wait()).what
        except OSError as error:
            why = str(error)
        log.warning("The %s ended (%s); it starts again when a browser connects", name, why)
        if time.monotonic() - started_s > _MAX_PAUSE_S:
            pause_s = _MIN_PAUSE_S
        time.sleep(pause_s)
        pause_s = min(pause_s * 2, _MAX_PAUSE_S)


def serve_on(listener_fd: int, token: str, dataset: Path, runtime_dir: Path) -> None:
    """The console's own process."""
    from recorder.console.server import serve

    serve(socket.socket(fileno=listener_fd), token=token, dataset=dataset, runtime_dir=runtime_dir)
