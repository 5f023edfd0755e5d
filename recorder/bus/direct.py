"""Packets written straight into each reader's Unix socket, so that neither end has a thread to wake.

ZeroMQ passes every packet through a thread at each end, which costs more than a small packet does.
"""

import contextlib
import os
import select
import socket
import struct
from dataclasses import dataclass, field
from pathlib import Path

MAX_PACKET_BYTES = 256 * 2**20
_LENGTH = struct.Struct("<I")  # stands before each packet, which may span several pieces or share one
_PIECE_BYTES = 64 * 1024
_KERNEL_BYTES = 2**20  # asked for; the system may allow less
_KIND = socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK
_QUIETLY = int(socket.MSG_NOSIGNAL)
_MAX_READERS = 64


@dataclass(slots=True)
class _Reader:
    connection: socket.socket
    backlog: bytearray = field(default_factory=bytearray)  # what the kernel had no room for
    packets: int = 0  # since the backlog was last empty

    def fill(self) -> bool:
        """Give the kernel as much of the backlog as it takes. False if it took nothing."""
        backlog, sent = self.backlog, 0
        try:
            while sent < len(backlog):
                sent += self.connection.send(memoryview(backlog)[sent : sent + _PIECE_BYTES], _QUIETLY)
            self.packets = 0
        except BlockingIOError:
            pass
        del backlog[:sent]
        return sent > 0

    def await_room(self, timeout_s: float) -> None:
        room = select.poll()
        room.register(self.connection, select.POLLOUT)
        room.poll(timeout_s * 1e3)


class DirectOutlet:
    """A reader gets every packet sent after it connected, unless it falls too far behind.

    It waits only for a reader that is seen to be catching up, and then `patience_s` for each refill.
    """

    def __init__(self, path: str, queue_packets: int, patience_s: float = 0) -> None:
        self._queue_packets, self._patience_s, self._readers = queue_packets, patience_s, list[_Reader]()
        self._listener, self._callers = socket.socket(socket.AF_UNIX, _KIND), select.poll()
        Path(path).unlink(missing_ok=True)
        self._listener.bind(path)
        os.chmod(path, 0o660)
        self._listener.listen(_MAX_READERS)
        self._callers.register(self._listener, select.POLLIN)

    @property
    def readers(self) -> int:
        """As of the last packet."""
        return len(self._readers)

    def send(self, packet: bytes | bytearray) -> None:
        """An empty one only passes on the backlog."""
        if packet and self._callers.poll(0):
            self._accept()
        for reader in self._readers:
            is_awaited = self._patience_s and reader.packets
            if packet and reader.packets < self._queue_packets:
                reader.backlog += _LENGTH.pack(len(packet))
                reader.backlog += packet
                reader.packets += 1
            try:
                while reader.fill() and is_awaited and reader.backlog:
                    reader.await_room(self._patience_s)
            except OSError:
                reader.connection.close()
                self._readers = [each for each in self._readers if each is not reader]

    def _accept(self) -> None:
        with contextlib.suppress(OSError):  # until nobody else is waiting
            while len(self._readers) < _MAX_READERS:
                connection = self._listener.accept()[0]
                connection.setblocking(False)
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _KERNEL_BYTES)
                self._readers.append(_Reader(connection))

    def close(self) -> None:
        """What the kernel already holds can still be read."""
        self._listener.close()
        for reader in self._readers:
            reader.connection.close()


class DirectInlet:
    """One connection to a `DirectOutlet`. Making it raises OSError if there is none at that path."""

    def __init__(self, path: str) -> None:
        self._socket, self._partial = socket.socket(socket.AF_UNIX, _KIND), bytearray()
        self.fd, self.has_ended = self._socket.fileno(), False
        try:
            self._socket.connect(path)
        except OSError:
            self._socket.close()
            raise

    def read(self, max_pieces: int) -> list[bytearray]:
        """The whole packets that have arrived, without waiting."""
        data, packets = self._partial, list[bytearray]()
        try:
            for _ in range(max_pieces):
                if not (piece := self._socket.recv(_PIECE_BYTES)):
                    self.has_ended = True
                    break
                data += piece
        except BlockingIOError:
            pass
        except OSError:  # the outlet closed before it had accepted us
            self.has_ended = True
        while len(data) >= _LENGTH.size:
            if (end := _LENGTH.size + _LENGTH.unpack_from(data)[0]) > MAX_PACKET_BYTES:
                self.has_ended = True
                return [*packets, bytearray()]  # which is counted as malformed
            if len(data) < end:
                break
            packets.append(data[_LENGTH.size : end])
            del data[:end]
        return packets

    def close(self) -> None:
        self._socket.close()
