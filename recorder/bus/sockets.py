"""Publishers and subscribers that number messages, and count those that never arrive.

Each publisher is a ZeroMQ PUB socket. Most write straight into their readers' sockets. Streams that could
outrun a socket's buffer go through libzmq, whose threads move them while Python is busy.
"""

import os
import select
import time
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import zmq

from recorder.bus.direct import MAX_PACKET_BYTES, DirectInlet, DirectOutlet, OtherOutlet
from recorder.bus.messages import AnyMessage, MalformedPacket, Message, decode, encode
from recorder.bus.runtime import socket_path

DAEMON = "daemon"
_NOBLOCK, _EVENTS, _POLLIN = int(zmq.NOBLOCK), int(zmq.EVENTS), int(zmq.POLLIN)
_RETRY_MS = 25


def device_address(name: str) -> str:
    return f"device-{name}"


def client_address(arm: str) -> str:
    """Where an arm listens for clients, which come and go."""
    return f"clients-{arm}"


def neighbour_address(arm: str) -> str:
    """Where an arm tells the other arms where it is."""
    return f"neighbours-{arm}"


def _bind(socket: "zmq.Socket[bytes]", path: str) -> None:
    socket.bind(f"ipc://{path}")
    os.chmod(path, 0o660)


class _ThreadedOutlet:
    def __init__(self, path: str, queue_packets: int, *, connect: bool) -> None:
        self._socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.PUB)
        self._socket.setsockopt(zmq.SNDHWM, queue_packets)
        self._socket.setsockopt(zmq.LINGER, 200)
        if connect:
            self._socket.setsockopt(zmq.IMMEDIATE, 1)  # nothing waits for an arm that is down
            self._socket.connect(f"ipc://{path}")
        else:
            _bind(self._socket, path)

    def send(self, packet: bytes | bytearray) -> None:
        if packet:
            self._socket.send(packet, _NOBLOCK)

    def close(self) -> None:
        self._socket.close()


class Publisher:
    """Waits for no stalled subscriber: past `queue_packets` it drops, and the sequence shows a gap.

    Unless it is `bulky` or connects, what a subscriber had no room for goes out only with a later `flush`.
    With `patience_s`, that one hands over the whole backlog to a subscriber that keeps reading.
    """

    def __init__(
        self,
        folder: Path,
        address: str,
        *,
        queue_packets: int = 1000,
        bulky: bool = False,
        connect: bool = False,
        patience_s: float = 0,
    ) -> None:
        path = socket_path(folder, address)
        self._outlet = (
            _ThreadedOutlet(path, queue_packets, connect=connect)
            if bulky or connect
            else DirectOutlet(path, queue_packets, patience_s)
        )
        self._sequences: dict[str, int] = {}
        self._batch: list[Message] = []

    @property
    def subscribers(self) -> int:
        """As of the last packet. Only small packets' are known."""
        assert isinstance(self._outlet, DirectOutlet)
        return self._outlet.readers

    def add(self, message: Message) -> None:
        """Number a message and keep it for the next packet."""
        self._sequences[message.stream] = message.sequence = self._sequences.get(message.stream, 0) + 1
        self._batch.append(message)

    def flush(self) -> None:
        batch, self._batch = self._batch, []
        self._outlet.send(encode(batch) if batch else b"")

    def send(self, message: Message) -> None:
        self.add(message)
        self.flush()

    def close(self) -> None:
        self._outlet.close()


class Subscriber:
    """Receives from several publishers without waiting, and counts the messages that never arrived.

    It finds a publisher that has started, or started again, only within `receive`.
    """

    def __init__(
        self, folder: Path, addresses: Iterable[str], *, queue_packets: int = 128, bind: str = ""
    ) -> None:
        self.lost: Counter[str] = Counter()
        self.malformed = 0
        self._folder, self._queue_packets = folder, queue_packets
        self._sequences: dict[str, int] = {}
        self._inlets: dict[str, DirectInlet | None] = dict.fromkeys(addresses)
        self._poll = select.poll()
        self._retry_s: float | None = None  # None while every publisher is connected
        self._threaded: zmq.Socket[bytes] | None = None
        # libzmq's descriptor tells only of news since it was last found to hold nothing.
        self._threaded_fd, self._may_hold_more = -1, False
        if bind:
            _bind(self._threaded_socket(), socket_path(folder, bind))
        self._connect()

    def _threaded_socket(self) -> "zmq.Socket[bytes]":
        if self._threaded is None:
            socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.SUB)
            socket.setsockopt(zmq.RCVHWM, self._queue_packets)
            socket.setsockopt(zmq.MAXMSGSIZE, MAX_PACKET_BYTES)
            socket.setsockopt(zmq.RECONNECT_IVL, _RETRY_MS)
            socket.setsockopt(zmq.RECONNECT_IVL_MAX, 200)
            socket.setsockopt(zmq.LINGER, 0)
            socket.setsockopt(zmq.SUBSCRIBE, b"")
            self._threaded, self._threaded_fd = socket, socket.fileno()
            self._poll.register(self._threaded_fd, select.POLLIN)
        self._may_hold_more = True
        return self._threaded

    def _connect(self) -> None:
        self._retry_s = None
        for address in [address for address, inlet in self._inlets.items() if inlet is None]:
            try:
                self._inlets[address] = inlet = DirectInlet(socket_path(self._folder, address))
                self._poll.register(inlet.fd, select.POLLIN)
            except OtherOutlet:  # libzmq reconnects by itself
                self._threaded_socket().connect(f"ipc://{socket_path(self._folder, address)}")
                del self._inlets[address]
            except OSError:
                self._retry_s = time.monotonic() + _RETRY_MS / 1e3

    def wait(self, timeout_s: float) -> None:
        """Until there may be something to receive."""
        if not self._may_hold_more:
            self._poll.poll(timeout_s * 1e3 if self._retry_s is None else min(timeout_s * 1e3, _RETRY_MS))

    def receive(self, max_packets: int = 256) -> list[AnyMessage]:
        """What has arrived, without waiting. Small packets come last, in the order of their addresses."""
        if self._retry_s is not None and time.monotonic() >= self._retry_s:
            self._connect()
        messages: list[AnyMessage] = []
        if not (ready := self._poll.poll(0)) and not self._may_hold_more:
            return messages
        for packet in self._packets(dict(ready), max_packets):
            try:
                messages += decode(packet)
            except MalformedPacket:
                self.malformed += 1
        sequences = self._sequences
        for message in messages:
            stream, sequence = message.stream, message.sequence
            # A lower number is a restarted publisher, not a loss.
            if (missing := sequence - sequences.get(stream, sequence) - 1) > 0:
                self.lost[stream] += missing
            sequences[stream] = sequence
        return messages

    def _packets(self, ready: dict[int, int], max_packets: int) -> list[bytes | bytearray]:
        packets: list[bytes | bytearray] = []
        if (socket := self._threaded) and (self._may_hold_more or self._threaded_fd in ready):
            while len(packets) < max_packets and socket.getsockopt(_EVENTS) & _POLLIN:  # type: ignore[operator]
                packets.append(socket.recv(_NOBLOCK))
            self._may_hold_more = len(packets) == max_packets
        for address, inlet in self._inlets.items():
            if inlet and inlet.fd in ready:
                packets += inlet.read(max_packets)
                if inlet.has_ended:
                    self._poll.unregister(inlet.fd)
                    inlet.close()
                    self._inlets[address], self._retry_s = None, 0.0
        return packets

    def close(self) -> None:
        for each in filter(None, (self._threaded, *self._inlets.values())):
            each.close()
