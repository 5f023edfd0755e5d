"""The process that serves a headset: its page, the recorder's state and cameras, and the poses' way in."""

import contextlib
import gc
import socket
import threading
from pathlib import Path

import msgspec
from starlette.routing import WebSocketRoute

from recorder.bus.headset import Hand
from recorder.console import record, server
from recorder.console.headset.invitation import Code, Invitation, reachable_at
from recorder.console.headset.relay import Relay
from recorder.console.link import DaemonCalls


def serve_on(
    listener_fd: int,
    invitations_fd: int,
    token: str,
    runtime_dir: Path,
    hands: dict[str, Hand],
    certificate: Path | None,
) -> None:
    listener, code, page = socket.socket(fileno=listener_fd), Code(), server.STATIC / "vr.html"
    inviting = (socket.socket(fileno=invitations_fd), code, *listener.getsockname()[:2], certificate)
    threading.Thread(target=_invite, args=inviting, name="invitations", daemon=True).start()
    routes = [
        *record.routes(DaemonCalls(runtime_dir), runtime_dir, page=page),
        WebSocketRoute("/api/xr", Relay(runtime_dir, hands).serve),
    ]
    gc.freeze()  # a full collection of all that is imported would hold a pose up
    server.run(listener, routes, token=token, redeem=code.redeem, certificate=certificate)


def _invite(callers: socket.socket, code: Code, address: str, port: int, certificate: Path | None) -> None:
    known = None
    if certificate:
        from recorder.console.headset.certificate import fingerprint

        known = fingerprint(certificate)
    while True:
        with callers.accept()[0] as caller, contextlib.suppress(OSError):
            scheme, digits = "https" if certificate else "http", code.renew()
            urls = {
                name: f"{scheme}://{host}:{port}/{digits}" for name, host in reachable_at(address).items()
            }
            caller.sendall(msgspec.json.encode(Invitation(port, urls, known)))
