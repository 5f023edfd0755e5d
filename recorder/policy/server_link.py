"""The connection to a policy's server. Whatever goes wrong with it is a ServerFault."""

import contextlib
import ipaddress
import itertools
import json
import os
import re
import socket
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from websockets.exceptions import ConnectionClosed, InvalidURI, WebSocketException
from websockets.sync.client import connect
from websockets.uri import WebSocketURI, parse_uri

from recorder.policy.protocol import pack, reuse_buffers, unpack
from recorder.policy.translation import PolicyError, ServerOptions

API_KEY = "RECORDER_POLICY_API_KEY"
_CONNECT_S, _MAX_REPLY_BYTES, _MAX_KEPT_BYTES, _MAX_QUOTED = 10.0, 16 << 20, 8000, 300


class ServerFault(PolicyError):
    """The server could not be reached, failed, or said something that is no action."""


def address_of(url: str) -> WebSocketURI:
    """A bare HOST:PORT is taken as ws://HOST:PORT."""
    try:
        return parse_uri(url if "://" in url else f"ws://{url}")
    except (InvalidURI, ValueError) as error:
        raise PolicyError("A server's address is ws://HOST:PORT, or wss:// with TLS.") from error


def _own_variable(name: str) -> str:
    return f"{API_KEY}_{re.sub('[^A-Z0-9]', '_', name.upper())}"


def _key_of(name: str | None) -> tuple[str, str]:
    """A policy's own variable if that is set, or else the common one; and the key in it."""
    variable = _own_variable(name) if name and _own_variable(name) in os.environ else API_KEY
    return variable, os.environ.get(variable, "").strip()


def check_keys(servers: Mapping[str, str]) -> None:
    """Two servers may be two parties', and neither may learn the other's key."""
    for (a, a_uri), (b, b_uri) in itertools.combinations(((n, address_of(u)) for n, u in servers.items()), 2):
        variable, key = _key_of(a)
        if key and variable == _key_of(b)[0] and (a_uri.host, a_uri.port) != (b_uri.host, b_uri.port):
            raise PolicyError(
                f"The key in {variable} would go to the servers of both {a} and {b}.",
                fix=f"Unset it, and put each one's own in {_own_variable(a)} and {_own_variable(b)}."
                if variable == API_KEY
                else "Give them names that differ in a letter or a digit.",
            )


def _is_this_machine(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class ServerLink:
    """One connection, which lasts one episode. Any thread may close it, which ends a wait for the server."""

    def __init__(self, url: str, connect_s: float = _CONNECT_S, *, name: str | None = None) -> None:
        uri = address_of(url)
        host = f"[{uri.host}]" if ":" in uri.host else uri.host
        self.address = f"ws{'s' * uri.secure}://{host}:{uri.port}"  # with no password, so it can be stored
        variable, key = _key_of(name)
        if not (key.isascii() and key.isprintable()):
            raise PolicyError(f"{variable} holds characters that no header can carry. Set it again.")
        if key and not (uri.secure or _is_this_machine(uri.host)):
            raise PolicyError(
                f"The key in {variable} would go to {self.address} unencrypted.",
                fix=f"Use wss://, or run `ssh -L {uri.port}:localhost:{uri.port} {uri.host}` and give "
                f"localhost:{uri.port}. If that server needs no key, unset {variable}.",
            )
        with contextlib.ExitStack() as undo:
            try:
                # Given a socket, the library uses no proxy and follows no redirect to another address.
                plain = undo.enter_context(socket.create_connection((uri.host, uri.port), connect_s))
                plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                plain.settimeout(None)  # up to 17.2 the library keeps it, and silence then drops the link
                self._connection = connect(
                    url if "://" in url else f"ws://{url}",
                    sock=plain,
                    additional_headers={"Authorization": f"Api-Key {key}"} if key else None,
                    compression=None,
                    max_size=_MAX_REPLY_BYTES,
                    open_timeout=connect_s,
                    ping_interval=None,  # openpi's server answers no ping while its model compiles
                ).__enter__()
                undo.callback(self.close)
                greeting = self._receive(connect_s)
                self.server_options = msgspec.convert(greeting.get("recorder", {}), ServerOptions)
            except (OSError, ValueError, WebSocketException, msgspec.ValidationError) as error:
                raise ServerFault(
                    f"Cannot use the policy server at {self.address}: {error}.",
                    fix=f"Check that it is running there. If it needs a key, set {variable}.",
                ) from error
            undo.pop_all()
        self.metadata = _storable(greeting)
        reuse_buffers()

    def __enter__(self) -> "ServerLink":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """With no parting words, since a server that has hung would not answer them."""
        with contextlib.suppress(OSError):
            self._connection.socket.shutdown(socket.SHUT_RDWR)

    def infer(self, request: Mapping[str, Any]) -> NDArray[Any]:
        """It waits until the server answers, or the link is closed."""
        with self._losses():
            self._connection.send(pack(request))
        reply = self._receive(None)
        if "actions" not in reply:
            raise ServerFault(f"The policy server's reply has no `actions`, only {_quoted(list(reply))}.")
        try:
            return np.array(reply["actions"], float, ndmin=2)
        except (ValueError, TypeError) as error:
            raise ServerFault("The policy server's `actions` are not an array of numbers.") from error

    def _receive(self, timeout_s: float | None) -> dict[str, Any]:
        with self._losses():
            packet = self._connection.recv(timeout_s)
        if isinstance(packet, str):
            # openpi's server sends a whole traceback, whose frames would bury the cause.
            cause = re.sub(r"\ATraceback .*(\n .*)*", "", packet)
            raise ServerFault(f"The policy server failed: {_quoted(cause)}")
        try:
            return unpack(packet)
        except ValueError as error:
            raise ServerFault(
                f"The policy server does not speak openpi's protocol: {_quoted(error)}"
            ) from error

    @contextlib.contextmanager
    def _losses(self) -> Iterator[None]:
        try:
            yield
        except ConnectionClosed as error:
            raise ServerFault(f"The policy server's connection was lost ({_quoted(error)}).") from error


def _quoted(value: object) -> str:
    """Its end, where a traceback has the cause, on one line and with no terminal codes."""
    return " ".join("".join(c if c.isprintable() else " " for c in str(value)[-_MAX_QUOTED:]).split())


def _storable(greeting: Mapping[str, Any]) -> Any:
    """What the server says of itself, if an episode's record can hold it."""
    try:
        text = json.dumps(greeting, allow_nan=False, default=lambda value: np.asarray(value).tolist())
    except (TypeError, ValueError, RecursionError):
        return "left out, since it is not JSON"
    return json.loads(text) if len(text) <= _MAX_KEPT_BYTES else f"left out, since it is {len(text)} bytes"
