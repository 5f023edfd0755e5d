"""A servo bus behind a USB adapter, as a pseudo-terminal. Every byte takes its time on the wire."""

import contextlib
import fcntl
import math
import os
import select
import struct
import termios
import threading
import time
import tty
from collections import deque
from typing import NamedTuple

from .servo_wire import PING, READ, SYNC_READ, SYNC_WRITE, WRITE, DynamixelWire, FeetechWire
from .servos import STS3215, XL330

TICKS_A_RAD = 4096 / math.tau
_TCGETS2 = 0x802C542A  # gives the baud rate as a number, whichever way it was set


class Write(NamedTuple):
    time_ns: int
    servo: int
    address: int
    data: bytes


class Sample(NamedTuple):
    time_ns: int  # when the last reply had left the wire
    encoders: tuple[float, ...]


class ServoBus:
    """Change its public attributes, and those of its `servos`, at any time. Hold `lock` to change several."""

    def __init__(self, link, wire, servos, baud):
        self.port, self.servos, self.baud = str(link), servos, baud
        self.adapter_s, self.reply_delay_s = 0.0, 0.0  # an FTDI's latency_timer, and each servo's own delay
        self.powered = True
        self.garbled = self.lost = 0  # this many of the coming replies are spoilt or never sent
        self.hand = None  # called with the time before each request, to move the shafts
        self.writes, self.samples = deque(maxlen=1_000_000), deque(maxlen=1_000_000)
        self.lock, self._link, self._wire = threading.RLock(), link, wire
        self._thread, self._advanced_s = None, time.monotonic()
        self.replug()

    def replug(self):
        self._master, self._slave = os.openpty()
        tty.setraw(self._slave)
        os.set_blocking(self._master, False)
        self._link.symlink_to(os.ttyname(self._slave))
        self._plugged = True
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def unplug(self):
        if self._plugged:
            self._plugged = False
            self._thread.join()
            self._link.unlink()
            os.close(self._master), os.close(self._slave)

    close = unplug

    def share(self):
        """Undo an opener's claim to be alone, which a real port forgets when that process is killed."""
        fcntl.ioctl(self._slave, termios.TIOCNXCL)

    def power(self, on):
        with self.lock:
            self.powered = on
            for servo in self.servos:
                servo.power_on()

    def advance(self):
        with self.lock:
            now_s = time.monotonic()
            step_s, self._advanced_s = now_s - self._advanced_s, now_s
            if self.hand:
                self.hand(now_s)
            for servo in self.servos if step_s else ():
                servo.advance(step_s)

    def encoders_rad(self):
        self.advance()
        return [servo.encoder / TICKS_A_RAD for servo in self.servos]

    def _serve(self):
        with contextlib.suppress(OSError):  # real servos answer however busy this computer is
            os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(30))
        received = bytearray()
        while self._plugged:
            if not select.select([self._master], [], [], 0.02)[0]:
                received.clear()
                continue
            received += os.read(self._master, 4096)
            if struct.unpack_from("I", fcntl.ioctl(self._slave, _TCGETS2, bytes(44)), 40)[0] != self.baud:
                received.clear()
            while (request := self._wire.take(received)) is not None:
                if request and self.powered:
                    self._answer(request)

    def _answer(self, request):
        start_s = time.monotonic()
        with self.lock:
            self.advance()
            replies = [spoilt for reply in self._obey(request) if (spoilt := self._spoil(reply))]
            encoders = tuple(servo.encoder for servo in self.servos)
        if replies:
            wire_s = (request.n_bytes + sum(map(len, replies))) * 10 / self.baud
            time.sleep(max(start_s + wire_s + self.reply_delay_s * len(replies) - time.monotonic(), 0))
            if len(replies) == len(self.servos):
                self.samples.append(Sample(time.monotonic_ns(), encoders))
            if self.adapter_s:
                time.sleep(self.adapter_s)
            with contextlib.suppress(BlockingIOError):  # an adapter drops what nobody has made room for
                os.write(self._master, b"".join(replies))

    def _spoil(self, reply):
        if self.lost:
            self.lost -= 1
            return None
        if self.garbled:  # a bit of its data flips, so its checksum is wrong
            self.garbled -= 1
            at = len(reply) - self._wire.word - 1
            return reply[:at] + bytes([reply[at] ^ 4]) + reply[at + 1 :]
        return reply

    def _obey(self, request):
        wire, word, parameters = self._wire, self._wire.word, request.parameters
        live = {servo.number: servo for servo in self.servos if not servo.silent}
        address, size = (int.from_bytes(parameters[at : at + word], "little") for at in (0, word))
        rest, servo = parameters[2 * word :], live.get(request.servo)
        if request.instruction == SYNC_READ:
            return [wire.reply(n, live[n].error, live[n].read(address, size)) for n in rest if n in live]
        if request.instruction == SYNC_WRITE:
            for at in range(0, len(rest), size + 1):
                self._write(live.get(rest[at]), address, rest[at + 1 : at + 1 + size])
        elif servo and request.instruction == PING:
            return [wire.reply(servo.number, servo.error, servo.ping_data())]
        elif servo and request.instruction == READ:
            return [wire.reply(servo.number, servo.error, servo.read(address, size))]
        elif servo and request.instruction == WRITE:
            self._write(servo, address, parameters[word:])
            return [wire.reply(servo.number, servo.error, b"")]
        return []

    def _write(self, servo, address, data):
        if servo:
            self.writes.append(Write(time.monotonic_ns(), servo.number, address, data))
            servo.write(address, data)


class ServoArm(ServoBus):
    """An arm whose joints and gripper a test can place by hand, with the calibration that describes it."""

    def __init__(self, link, wire, servos, baud, offsets_rad, signs, gripper_rad):
        self.offsets_rad, self.signs, self.gripper_rad = offsets_rad, signs, gripper_rad
        super().__init__(link, wire, servos, baud)

    def place(self, joint=None, gripper=None):
        with self.lock:
            for servo, angle, offset, sign in zip(
                self.servos, joint if joint is not None else (), self.offsets_rad, self.signs, strict=False
            ):
                servo.encoder = (offset + sign * angle) * TICKS_A_RAD
            if gripper is not None:
                opened, closed = self.gripper_rad
                self.servos[-1].encoder = (opened + (closed - opened) * gripper) * TICKS_A_RAD

    def angles(self, encoders_rad):
        """The joints and then the gripper, for any encoders."""
        joints = zip(encoders_rad, self.offsets_rad, self.signs, strict=False)
        opened, closed = self.gripper_rad
        return [
            *(sign * (at - offset) for at, offset, sign in joints),
            (encoders_rad[-1] - opened) / (closed - opened),
        ]

    def joint(self):
        return self.angles(self.encoders_rad())[:-1]

    def gripper(self):
        return self.angles(self.encoders_rad())[-1]

    def move(self, joint=None, gripper=None, *, seconds):
        """Start a smooth motion by hand. Returns when it is under way."""
        start, start_s = self.angles(self.encoders_rad()), time.monotonic()
        end = [*(start[:-1] if joint is None else joint), start[-1] if gripper is None else gripper]

        def hand(now_s):
            share = (1 - math.cos(math.pi * min(max(now_s - start_s, 0) / seconds, 1))) / 2
            *joints, trigger = (a + (b - a) * share for a, b in zip(start, end, strict=True))
            self.place(joints, trigger)
            self.hand = hand if share < 1 else None

        self.hand = hand

    def rig_keys(self, calibrated=True):
        keys = f'port = "{self.port}"\nbaud = {self.baud}\n'
        lists = {"offsets_rad": self.offsets_rad, "signs": self.signs, "gripper_rad": self.gripper_rad}
        return keys + "".join(f"{key} = {list(values)}\n" for key, values in lists.items()) * calibrated


def gello(link, joint, baud=57_600):
    """The offsets and signs are of the kind that GELLO's own configuration lists."""
    count = len(joint)
    offsets = [quarters * math.pi / 2 for quarters in (0, 3, 1, 1, 0, 3, 2)[:count]]
    signs = (1, 1, -1, 1, 1, 1) if count == 6 else (1, 1, 1, 1, 1, -1, 1)
    servos = [XL330(number, 0) for number in range(1, count + 2)]
    arm = ServoArm(link, DynamixelWire(), servos, baud, offsets, signs, (math.radians(20), math.radians(-22)))
    arm.reply_delay_s = 0.0005  # the Return Delay Time with which they leave the factory
    arm.place(joint, 0.0)
    arm.power(True)
    return arm


SO101_RANGES_RAD = ((-1.92, 1.92), (-1.745, 1.745), (-1.69, 1.69), (-1.658, 1.658), (-2.74, 2.84))


def so101(link, joint, *, volts=7.4, lerobot_calibrated=True):
    """LeRobot's calibration centres each count and sets its limits. A new arm has neither."""
    zeros = (
        [1000, 3500, 2500, 200, 3000, 2047] if lerobot_calibrated else [2100, 2000, 1900, 2200, 2047, 2047]
    )
    servos = [STS3215(number, 0, volts=volts) for number in range(1, 7)]
    halves = [round(high * TICKS_A_RAD) for _, high in SO101_RANGES_RAD[:4]]
    for servo, zero, half in (
        zip(servos, zeros, [*halves, None, 700], strict=True) if lerobot_calibrated else ()
    ):
        servo.homing, servo.limits = zero - 2047, (2047 - half, 2047 + half) if half else (0, 4095)
    offsets, jaw = [zero / TICKS_A_RAD for zero in zeros[:5]], (2747 / TICKS_A_RAD, 1347 / TICKS_A_RAD)
    arm = ServoArm(link, FeetechWire(), servos, 1_000_000, offsets, (1,) * 5, jaw)
    arm.place(joint, 0.0)
    return arm
