"""ZeroMQ publishers and subscribers that number messages, and count those that never arrive."""

import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import zmq

from recorder.bus.messages import AnyMessage, MalformedPacket, Message, decode, encode
from recorder.bus.runtime import socket_path

DAEMON = "daemon"
_NOBLOCK, _EVENTS, _POLLIN = int(zmq.NOBLOCK), int(zmq.EVENTS), int(zmq.POLLIN)
_MAX_PACKET_BYTES = 256 * 2**20


def device_address(name: str) -> str:
    return f"device-{name}"


def client_address(arm: str) -> str:
    """Where an arm listens for clients, which come and go."""
    return f"clients-{arm}"


def neighbour_address(arm: str) -> str:
    """Where an arm tells the other arms where it is."""
    return f"neighbours-{arm}"


def _bind(socket: "zmq.Socket[bytes]", folder: Path, address: str) -> None:
    path = socket_path(folder, address)
    socket.bind(f"ipc://{path}")
    os.chmod(path, 0o660)


class Publisher:
    """Never blocks: past `queue_packets` ZeroMQ drops, and the subscriber sees a gap in the sequence."""

    def __init__(
        self, folder: Path, address: str, *, queue_packets: int = 1000, connect: bool = False
    ) -> None:
        self._socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.PUB)
        self._socket.setsockopt(zmq.SNDHWM, queue_packets)
        self._socket.setsockopt(zmq.LINGER, 200)
        if connect:
            self._socket.setsockopt(zmq.IMMEDIATE, 1)  # nothing waits for an arm that is down
            self._socket.connect(f"ipc://{socket_path(folder, address)}")
        else:
            _bind(self._socket, folder, address)
        self._sequences: Counter[str] = Counter()
        self._batch: list[Message] = []

    def add(self, message: Message) -> None:
        """Number a message and keep it for the next packet."""
        self._sequences[message.stream] = message.sequence = self._sequences[message.stream] + 1
        self._batch.append(message)

    def flush(self) -> None:
        if self._batch:
            batch, self._batch = self._batch, []
            self._socket.send(encode(batch), _NOBLOCK)

    def send(self, message: Message) -> None:
        self.add(message)
        self.flush()

    def close(self) -> None:
        self._socket.close()


class Subscriber:
    """Receives from several publishers without waiting, and counts the messages that never arrived."""

    def __init__(
        self, folder: Path, addresses: Iterable[str], *, queue_packets: int = 128, bind: str = ""
    ) -> None:
        self.socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.SUB)
        self.socket.setsockopt(zmq.RCVHWM, queue_packets)
        self.socket.setsockopt(zmq.MAXMSGSIZE, _MAX_PACKET_BYTES)
        self.socket.setsockopt(zmq.RECONNECT_IVL, 25)
        self.socket.setsockopt(zmq.RECONNECT_IVL_MAX, 200)
        self.socket.setsockopt(zmq.LINGER, 0)
        self.socket.setsockopt(zmq.SUBSCRIBE, b"")
        for address in addresses:
            self.socket.connect(f"ipc://{socket_path(folder, address)}")
        if bind:
            _bind(self.socket, folder, bind)
        self.lost: Counter[str] = Counter()
        self.malformed = 0
        self._sequences: dict[str, int] = {}

    def waiting(self) -> bool:
        return bool(self.socket.getsockopt(_EVENTS) & _POLLIN)  # type: ignore[operator]

    def receive(self, max_packets: int = 256) -> list[AnyMessage]:
        """What has arrived, without waiting."""
        messages: list[AnyMessage] = []
        for _ in range(max_packets):
            if not self.waiting():
                break
            try:
                messages += decode(self.socket.recv(_NOBLOCK))
            except MalformedPacket:
                self.malformed += 1
        for message in messages:
            # A lower number is a restarted publisher, not a loss.
            missing = message.sequence - self._sequences.get(message.stream, message.sequence) - 1
            if missing > 0:
                self.lost[message.stream] += missing
            self._sequences[message.stream] = message.sequence
        return messages

    def close(self) -> None:
        self.socket.close()
