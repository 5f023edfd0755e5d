"""ZeroMQ's PUB and SUB with no thread at either end, so that a packet wakes nothing but its reader.

libzmq passes every packet through a thread at each end, which costs more than a small packet does. The bytes
here are those of its protocol (https://rfc.zeromq.org/spec/23/), so any ZeroMQ SUB socket can read an outlet.
"""

import contextlib
import select
import socket
import struct
from dataclasses import dataclass, field
from pathlib import Path

MAX_PACKET_BYTES = 256 * 2**20
_HEADER, _LONG_FRAME = struct.Struct(">BQ"), 2  # before each packet: its kind of frame, and its length
# The greeting of version 3.0 with no security, and the command READY. Each names its own kind of socket last.
_HELLO = b"\xff" + bytes(8) + b"\x7f\3\0" + b"NULL".ljust(52, b"\0") + b"\4\x19\5READY\x0bSocket-Type\0\0\0\3"
_OUTLET_HELLO, _INLET_HELLO = _HELLO + b"PUB", _HELLO + b"SUB"
# A reader's kernel keeps the name that an outlet was bound under, which tells it from one of libzmq's.
_BOUND_AS = ".bind"
_PIECE_BYTES = 64 * 1024
_KERNEL_BYTES = 2**20  # asked for; the system may allow less
_KIND = socket.SOCK_STREAM | socket.SOCK_NONBLOCK
_QUIETLY = int(socket.MSG_NOSIGNAL)
_MAX_READERS = 64


@dataclass(slots=True)
class _Reader:
    connection: socket.socket
    backlog: bytearray = field(default_factory=bytearray)  # what the kernel had no room for
    packets: int = 0  # since the backlog was last empty
    unheard: int = len(_INLET_HELLO)  # libzmq takes a packet that comes before its own hello for an error

    def hear_hello(self) -> None:
        with contextlib.suppress(BlockingIOError):
            if not (piece := self.connection.recv(self.unheard)):
                raise ConnectionResetError
            self.unheard -= len(piece)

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
        (bound := Path(path).with_suffix(_BOUND_AS)).unlink(missing_ok=True)
        self._listener.bind(str(bound))
        bound.chmod(0o660)
        self._listener.listen(_MAX_READERS)
        bound.replace(path)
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
            try:
                if reader.unheard:
                    reader.hear_hello()
                if packet and not reader.unheard and reader.packets < self._queue_packets:
                    reader.backlog += _HEADER.pack(_LONG_FRAME, len(packet))
                    reader.backlog += packet
                    reader.packets += 1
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
                self._readers.append(_Reader(connection, bytearray(_OUTLET_HELLO)))

    def close(self) -> None:
        """What the kernel already holds can still be read."""
        self._listener.close()
        for reader in self._readers:
            reader.connection.close()


class OtherOutlet(OSError):
    """The publisher is one of libzmq's."""


class DirectInlet:
    """One connection to a `DirectOutlet`. Making it raises OSError if there is none at that path."""

    def __init__(self, path: str) -> None:
        self._socket, self._partial = socket.socket(socket.AF_UNIX, _KIND), bytearray()
        self.fd, self.has_ended = self._socket.fileno(), False
        self._unskipped = len(_OUTLET_HELLO)
        try:
            self._socket.connect(path)
            if not self._socket.getpeername().endswith(_BOUND_AS):
                raise OtherOutlet
            self._socket.send(_INLET_HELLO, _QUIETLY)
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
                if len(piece) < _PIECE_BYTES:
                    break
        except BlockingIOError:
            pass
        except OSError:  # the outlet closed before it had read our hello
            self.has_ended = True
        if skipped := min(self._unskipped, len(data)):
            del data[:skipped]
            self._unskipped -= skipped
        while len(data) >= _HEADER.size:
            if (end := _HEADER.size + _HEADER.unpack_from(data)[1]) > MAX_PACKET_BYTES:
                self.has_ended = True
                return [*packets, bytearray()]  # which is counted as malformed
            if len(data) < end:
                break
            packets.append(data[_HEADER.size : end])
            del data[:end]
        return packets

    def close(self) -> None:
        self._socket.close()
