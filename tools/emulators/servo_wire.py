"""The packets of Dynamixel's protocol 2.0 and of Feetech's STS servos, from the servos' side."""

from typing import NamedTuple

PING, READ, WRITE, SYNC_READ, SYNC_WRITE = 1, 2, 3, 0x82, 0x83


class Request(NamedTuple):
    servo: int
    instruction: int
    parameters: bytes
    n_bytes: int


class DynamixelWire:
    word = 2  # the bytes of an address or a size
    _HEADER = b"\xff\xff\xfd\x00"

    def __init__(self):
        self._table = [self._shifted(byte << 8) for byte in range(256)]

    @staticmethod
    def _shifted(value):
        for _ in range(8):
            value = (value << 1 ^ 0x8005 * (value >> 15)) & 0xFFFF
        return value

    def crc(self, data):
        value = 0
        for byte in data:
            value = (value << 8 & 0xFFFF) ^ self._table[value >> 8 ^ byte]
        return value.to_bytes(2, "little")

    def take(self, received):
        """Remove one whole packet from the buffer. None if there is none yet, and False if it is bad."""
        start = received.find(self._HEADER)
        if start < 0 or len(received) < start + 7:
            return None
        end = start + 7 + int.from_bytes(received[start + 5 : start + 7], "little")
        if len(received) < end:
            return None
        packet = bytes(received[start:end])
        del received[:end]
        body = packet[7:-2].replace(b"\xff\xff\xfd\xfd", b"\xff\xff\xfd")
        return packet[-2:] == self.crc(packet[:-2]) and Request(packet[4], body[0], body[1:], len(packet))

    def reply(self, servo, error, data):
        body = (bytes([0x55, error]) + data).replace(b"\xff\xff\xfd", b"\xff\xff\xfd\xfd")
        packet = self._HEADER + bytes([servo]) + (len(body) + 2).to_bytes(2, "little") + body
        return packet + self.crc(packet)


class FeetechWire:
    word = 1

    def take(self, received):
        start = received.find(b"\xff\xff")
        if start < 0 or len(received) < start + 4 or len(received) < (end := start + 4 + received[start + 3]):
            return None
        packet = bytes(received[start:end])
        del received[:end]
        is_good = len(packet) > 5 and ~sum(packet[2:-1]) & 0xFF == packet[-1]
        return is_good and Request(packet[2], packet[4], packet[5:-1], len(packet))

    def reply(self, servo, error, data):
        body = bytes([servo, len(data) + 2, error]) + data
        return b"\xff\xff" + body + bytes([~sum(body) & 0xFF])
