"""openpi's WebSocket protocol, and a server for any policy.

Exports carry a copy of this file, so it imports nothing of robot-recorder's and runs on Python 3.8.
It needs `pip install numpy msgspec 'websockets>=13'`.
"""

from __future__ import annotations

import contextlib
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from typing import Any, Dict  # noqa: UP035

import msgspec
import numpy as np

_MAX_REQUEST_BYTES, _READ_BYTES = 1 << 29, 1 << 20
_MESSAGE = Dict[str, Any]  # noqa: UP006  # Python 3.8 cannot subscript dict


def reuse_buffers() -> None:
    """Have the process keep the memory of one request for the next, whose page faults would double its time.

    glibc gives large blocks back to the kernel, but only those beyond the largest that it has seen freed.
    """
    bytes(16 << 20)


def pack(message: Mapping[str, Any]) -> bytes:
    return msgspec.msgpack.encode(message, enc_hook=_packed)


def _packed(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf":
        raise TypeError(f"Only numpy arrays of numbers can be sent, not {type(value).__name__}.")
    data = value.ravel().data  # with no copy, as a rule
    return {b"__ndarray__": True, b"data": data, b"dtype": value.dtype.str, b"shape": value.shape}


def unpack(packet: bytes) -> dict[str, Any]:
    """Raises ValueError unless it is a map, and every array in it is whole."""
    try:
        return _unpacked(msgspec.msgpack.decode(packet, type=_MESSAGE))
    except (msgspec.DecodeError, TypeError, KeyError, RecursionError) as error:
        raise ValueError(str(error)) from error


def _unpacked(value: Any) -> Any:
    if isinstance(value, list):
        return [_unpacked(each) for each in value]
    if not isinstance(value, dict):
        return value
    if b"__ndarray__" in value:
        return np.frombuffer(value[b"data"], np.dtype(value[b"dtype"])).reshape(value[b"shape"])
    if b"__npgeneric__" in value:
        return value[b"data"]
    return {name: _unpacked(each) for name, each in value.items()}


def serve(
    policy: Callable[[dict[str, Any]], Any],
    host: str = "127.0.0.1",
    port: int = 8000,
    metadata: Mapping[str, Any] | None = None,
) -> None:
    """Answer each request with `policy(request)`, an array of (steps, width), until the process ends.

    It prints its address once it listens. With port 0, it takes any that is free.
    """
    from websockets.exceptions import ConnectionClosed
    from websockets.sync.server import serve as listen

    one_at_a_time = threading.Lock()
    reuse_buffers()

    def answer(connection: Any) -> None:
        connection.recv_bufsize = _READ_BYTES
        with contextlib.suppress(ConnectionClosed):
            connection.send(pack(metadata or {}))
            for packet in connection:
                start_s = time.monotonic()
                try:
                    with one_at_a_time:
                        actions = np.asarray(policy(unpack(packet)))
                    timing = {"infer_ms": (time.monotonic() - start_s) * 1e3}
                    reply = pack({"actions": actions, "server_timing": timing})
                except Exception:
                    traceback.print_exc()
                    connection.send(traceback.format_exc())  # text is how the protocol reports an error
                    return
                connection.send(reply)

    # With origins=[None] a web page cannot connect, since a browser always names one.
    options: dict[str, Any] = {"compression": None, "max_size": _MAX_REQUEST_BYTES, "origins": [None]}
    with listen(answer, host, port, **options) as server:
        print(f"Serving on ws://{host}:{server.socket.getsockname()[1]}", flush=True)
        server.serve_forever()
