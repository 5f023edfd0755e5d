"""Single servos, as their control tables show them. `encoder` is where the shaft truly is, in ticks."""

import math
import struct


class Servo:
    eeprom_bytes = 0

    def __init__(self, number, encoder):
        self.number, self.encoder = number, float(encoder)
        self.memory = bytearray(256)
        self.error, self.silent = 0, False
        self.wild_ticks = []  # each is added to one reading

    def advance(self, step_s):
        pass

    def write(self, address, data):
        self.memory[address : address + len(data)] = data

    def _glitch(self):
        return self.wild_ticks.pop(0) if self.wild_ticks else 0


class XL330(Servo):
    """With its torque off it counts on through whole turns, and it forgets them at power-off."""

    eeprom_bytes = 64

    def __init__(self, number, encoder):
        super().__init__(number, encoder)
        struct.pack_into("<H", self.memory, 0, 1200)
        self.power_on()

    def power_on(self):
        self._forgotten = round(self.encoder) // 4096 * 4096

    def ping_data(self):
        return bytes(self.memory[:2]) + b"\x34"

    def read(self, address, size):
        struct.pack_into("<i", self.memory, 132, round(self.encoder) - self._forgotten + self._glitch())
        return bytes(self.memory[address : address + size])


def _with_sign(value, bit):
    return abs(value) | (value < 0) << bit


class STS3215(Servo):
    """It never crosses the wrap of its count, sags under `weight_ticks`, and falls if it loses its torque.

    A new goal switches the torque on, which is the less safe of the two things that it might do.
    With bit 4 of register 18 set, its count does not wrap: it goes on below 0 and above 4095.
    """

    eeprom_bytes = 40
    _LAG_S, _MOST_TICKS_S, _FALL_TICKS_S = 0.04, 3000, 1500

    def __init__(self, number, encoder, *, homing=0, limits=(0, 4095), volts=7.4):
        super().__init__(number, encoder)
        self.homing, self.limits = homing, limits
        self.weight_ticks, self.blocked, self.falling, self._ticks_s = 0, False, False, 0.0
        struct.pack_into("<H", self.memory, 3, 777)
        self.memory[62] = round(volts * 10)
        self.power_on()

    def power_on(self):
        self.memory[40:50] = bytes(8) + struct.pack("<H", 1000)

    def ping_data(self):
        return b""

    @property
    def stiff(self):
        return bool(self.memory[40])

    @property
    def ticks(self):
        return self._wrapped(self.encoder - self.homing)

    def _wrapped(self, ticks):
        return ticks if self.memory[18] & 0x10 else ticks % 4096

    @property
    def goal(self):
        return struct.unpack_from("<H", self.memory, 42)[0]

    def write(self, address, data):
        was_stiff = self.stiff
        super().write(address, data)
        self.memory[40] |= address <= 42 < address + len(data)
        self.falling = not self.stiff and (was_stiff or self.falling)

    def advance(self, step_s):
        change = -self._FALL_TICKS_S * step_s * (self.falling and self.weight_ticks > 0)
        if self.stiff:
            rest = min(max(self.goal, self.limits[0]), self.limits[1]) - self.weight_ticks
            change = (rest - self.ticks) * (1 - math.exp(-step_s / self._LAG_S))
            change = math.copysign(min(abs(change), self._MOST_TICKS_S * step_s), change)
        self._ticks_s = 0.0 if self.blocked else change / step_s
        self.encoder += self._ticks_s * step_s

    def read(self, address, size):
        struct.pack_into("<HH", self.memory, 9, *self.limits)
        struct.pack_into("<H", self.memory, 31, _with_sign(self.homing, 11))
        most = struct.unpack_from("<H", self.memory, 48)[0]
        load = min(max(round((self.goal - self.ticks) * 4), -most), most) * self.stiff
        ticks = _with_sign(self._wrapped(round(self.ticks) + self._glitch()), 15)
        struct.pack_into(
            "<HHH", self.memory, 56, ticks, _with_sign(round(self._ticks_s), 15), _with_sign(load, 10)
        )
        return bytes(self.memory[address : address + size])
