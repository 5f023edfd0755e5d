"""Stands in for libhidapi under easyhid, reading the bench's pucks. Runs in the driver's process."""

import json
import select
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any

from easyhid import easyhid

from .spacemouse import RECORD_BYTES

ffi = easyhid.ffi


class HidApi:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._memory: list[Any] = []
        self._nonblocking: set[socket.socket] = set()

    def hid_enumerate(self, vendor: int, product: int) -> Any:
        head = ffi.NULL
        for listing in self._folder.glob("puck*/hid.json"):
            puck = json.loads(listing.read_text())
            for interface, path in reversed(list(enumerate(puck["paths"]))):
                entry, name = ffi.new("struct hid_device_info*"), ffi.new("char[]", path.encode())
                entry.path, entry.vendor_id, entry.product_id = name, 0x256F, puck["product"]
                entry.interface_number, entry.next = interface, head
                self._memory += entry, name
                head = entry
        return head

    def hid_free_enumeration(self, head: Any) -> None:
        self._memory.clear()

    def hid_open_path(self, path: bytes) -> socket.socket | None:
        link = socket.socket(socket.AF_UNIX)
        if link.connect_ex(path):
            link.close()
            return None
        return link

    def hid_set_nonblocking(self, link: socket.socket, nonblocking: bool) -> None:
        (self._nonblocking.add if nonblocking else self._nonblocking.discard)(link)

    def hid_read(self, link: socket.socket, buffer: Any, size: int) -> int:
        return self.hid_read_timeout(link, buffer, size, 0 if link in self._nonblocking else -1)

    def hid_read_timeout(self, link: socket.socket, buffer: Any, size: int, timeout_ms: int) -> int:
        if not select.select([link], [], [], timeout_ms / 1000 if timeout_ms >= 0 else None)[0]:
            return 0
        try:
            record = link.recv(RECORD_BYTES, socket.MSG_WAITALL)
        except OSError:
            return -1
        if not record:
            return -1
        length = min(record[0], size)
        ffi.memmove(buffer, record[1:], length)
        return length

    def hid_close(self, link: socket.socket) -> None:
        self._nonblocking.discard(link)
        link.close()


def attach(folder: Path) -> Callable[[], None]:
    """Returns the way to undo it."""
    real, easyhid.hidapi = easyhid.hidapi, HidApi(folder)
    return lambda: setattr(easyhid, "hidapi", real)
