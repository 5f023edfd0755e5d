"""Dynamixel and Feetech buses behind one interface, through their SDKs.

The SDKs' group readers are not used. After a failed read one gives zeros and the other the old values.
"""

import math
import statistics
import time
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from recorder.device import DeviceError, Finding, SetupError, import_library

from .port import Port

RAD_A_TICK = math.tau / 4096
FAST_BAUD = 1_000_000
_SUCCESS = 0  # in both SDKs
_PINGS = 3
READ_TRIES = 10  # where nothing can go on without the reading; each takes about 30 ms to fail
_SLOW_ADAPTER_S = 0.005
_OVERDUE_S = 0.005  # beyond the time that a reading usually takes


class Reply(NamedTuple):
    data: bytes
    error: int  # the servo's own error byte


class Bus(ABC):
    """The servos on one port. It is used from one thread at a time."""

    extra: ClassVar[str]  # of this package, which installs the SDK
    bauds: ClassVar[tuple[int, ...]]  # the likeliest first
    position: ClassVar[tuple[int, int]]  # the address and size of a servo's measured position
    torque: ClassVar[int]  # the address of its switch
    framing_bytes: ClassVar[int]  # of a reply, beside its data
    speed_up: ClassVar[str]  # how to raise the servos' baud rate

    def __init__(self, path: str, baud: int) -> None:
        library = self.library()
        self.port = Port(path, baud, self.extra)
        self.failed_reads, self._failed_last = 0, False
        self._unanswered: tuple[int, int] | None = None  # the address and size of the last failed read
        # How long the latest good reads took, by the number of servos and the size.
        self._trips_s: dict[tuple[int, int], deque[float]] = defaultdict(lambda: deque(maxlen=9))
        self._sdk = self._handler(library)

    @classmethod
    @abstractmethod
    def library(cls) -> Any:
        """Raises SetupError if the SDK is not installed."""

    @abstractmethod
    def _handler(self, library: Any) -> Any: ...

    def _call(self, method: str, *arguments: Any) -> Any:
        """One of the methods that both SDKs have."""
        return getattr(self._sdk, method)(self.port, *arguments)

    @abstractmethod
    def _ask_all(self, address: int, size: int, ids: Sequence[int]) -> int: ...

    @abstractmethod
    def ticks(self, reply: Reply) -> int | None:
        """The position in a reply, or None if the servo says that it is not to be believed."""

    @abstractmethod
    def complaint(self, error: int) -> str:
        """A servo's error byte in words."""

    def model(self, servo: int) -> int | None:
        """Its model number, or None if it does not answer."""
        number, result, _ = self._call("ping", servo)
        return number if result == _SUCCESS else None

    def read(self, ids: Sequence[int], address: int, size: int) -> list[Reply] | None:
        """Every servo's reply, or None if any one of them was lost or garbled."""
        if self._unanswered not in (None, (address, size)):
            # A reply does not say what it answers, so a late one would be taken for this register.
            self._unanswered = None
            self.port.setPacketTimeout(0)
            self._let_the_rest_pass()
        replies, trips_s, start_s = [], self._trips_s[len(ids), size], time.monotonic()
        if self._ask_all(address, size, ids) == _SUCCESS:
            self.port.setPacketTimeout((size + self.framing_bytes + 2) * (len(ids) + 1))
            # On a slow wire, full patience for one bad reply would be a silence that brakes the follower.
            if trips_s and not self._failed_last:
                self.port.wait_no_longer_than(statistics.median(trips_s) + _OVERDUE_S)
            for servo in ids:
                data, result, error = self._call("readRx", servo, size)
                if result != _SUCCESS or len(data) != size:
                    break
                replies.append(Reply(bytes(data), error))
        if len(replies) == len(ids):
            self._failed_last = False
            trips_s.append(time.monotonic() - start_s)
            return replies
        self.failed_reads += 1
        self._unanswered, self._failed_last = (address, size), True
        self._let_the_rest_pass()
        return None

    def _let_the_rest_pass(self) -> None:
        """The wire carries one talker at a time, and the other servos may still be answering."""
        self.port.is_using = False
        while not self.port.isPacketTimeout():
            self.port.readPort(4096)

    def insist(self, ids: Sequence[int], address: int, size: int) -> list[Reply]:
        for _ in range(READ_TRIES):
            if replies := self.read(ids, address, size):
                return replies
        raise self.silence(ids)

    def write(self, address: int, data: Mapping[int, bytes]) -> None:
        """To several servos at once, by id. None of them answers, so only a read can confirm it."""
        values = [byte for servo, own in data.items() for byte in (servo, *own)]
        self._call("syncWriteTxOnly", address, len(values) // len(data) - 1, values, len(values))

    def stiff(self, ids: Sequence[int]) -> list[int]:
        """Those whose torque is on."""
        return [
            servo for servo, reply in zip(ids, self.insist(ids, self.torque, 1), strict=True) if reply.data[0]
        ]

    def switch_off(self, ids: Sequence[int]) -> None:
        """The arm falls, so warn the operator first."""
        for _ in range(READ_TRIES):
            self.write(self.torque, dict.fromkeys(ids, b"\x00"))
            if not self.stiff(ids):
                return
        raise DeviceError("A servo did not go limp.", fix="Hold the arm, and switch its power off and on.")

    def present(self, ids: Sequence[int]) -> list[int]:
        return [servo for servo in ids if any(self.model(servo) is not None for _ in range(_PINGS))]

    def find_baud(self) -> int | None:
        """Leaves the port at the rate at which the first servo answers, if there is one."""
        for baud in self.bauds:
            self.port.set_baud(baud)
            if self.model(1) is not None or self.model(1) is not None:
                return baud
        return None

    def silence(self, ids: Sequence[int]) -> DeviceError:
        """Why these servos cannot all be read."""
        path, baud, present = self.port.path, self.port.baud, self.present(ids)
        if missing := [servo for servo in ids if servo not in present] if present else []:
            fix = "Check the cable to it, and that the servos are numbered from 1 at the base."
            return DeviceError(f"Servo {missing[0]} does not answer on {path}.", fix=fix)
        if present:
            return DeviceError(
                f"The servos' replies on {path} are garbled.", fix="Check the cables and power."
            )
        found = self.find_baud()
        self.port.set_baud(baud)
        if found not in (None, baud):
            return SetupError(
                f"The servos on {path} talk at {found} baud, not {baud}.", fix=f"Set baud = {found}."
            )
        return DeviceError(f"No servo answers on {path}.", fix="Check the arm's power supply and its cable.")

    def findings(self, ids: Sequence[int]) -> list[Finding]:
        """For `recorder doctor`: whether the wire or the adapter holds each reading up."""
        baud, size = self.port.baud, self.position[1]
        wire_ms = self.port.wire_s((size + self.framing_bytes + 1) * (len(ids) + 1)) * 1e3
        text = f"{baud:,} baud, so a reading takes {wire_ms:.1f} ms on the wire"
        speed = (
            Finding("baud", "ok", text) if baud >= FAST_BAUD else Finding("baud", "warn", text, self.speed_up)
        )
        trips_s = []
        for _ in range(20):
            start_s = time.monotonic()
            if self.read(ids[:1], *self.position):
                trips_s.append(time.monotonic() - start_s - self.port.wire_s(2 * (size + self.framing_bytes)))
        if not trips_s:
            raise self.silence(ids)
        # A busy machine slows many trips. A few look too quick, as a late reply answers the next request.
        trip_s = max(sorted(trips_s)[len(trips_s) // 3], 0)
        text = f"the adapter and a servo add {trip_s * 1e3:.1f} ms to a reading"
        if trip_s < _SLOW_ADAPTER_S:
            return [speed, Finding("adapter_latency", "ok", text)]
        fix = "Install the udev rules (docs/service.md), which set its latency_timer to 1, and replug it."
        return [speed, Finding("adapter_latency", "warn", text, fix)]


class DynamixelBus(Bus):
    """ROBOTIS' X series, with protocol 2.0."""

    extra = "gello"
    bauds = (57_600, FAST_BAUD, 115_200, 2_000_000, 3_000_000, 4_000_000)
    position, torque, framing_bytes = (132, 4), 64, 11
    speed_up = f"Set each servo to 1 Mbps with DYNAMIXEL Wizard, and then baud = {FAST_BAUD}."
    _ALERT = 0x80  # a fault of the hardware; the other bits say that the request itself failed

    @classmethod
    def library(cls) -> Any:
        return import_library("dynamixel_sdk", extra=cls.extra)

    def _handler(self, library: Any) -> Any:
        return library.Protocol2PacketHandler()

    def _ask_all(self, address: int, size: int, ids: Sequence[int]) -> int:
        return self._call("syncReadTx", address, size, list(ids), len(ids), False)

    def ticks(self, reply: Reply) -> int | None:
        return None if reply.error & ~self._ALERT else int.from_bytes(reply.data, "little", signed=True)

    def complaint(self, error: int) -> str:
        return "reports a hardware error, such as a wrong voltage or an overload"


class FeetechBus(Bus):
    """Feetech's STS series."""

    extra = "so101"
    bauds = (FAST_BAUD, 500_000, 250_000, 115_200, 57_600)
    position, torque, framing_bytes = (56, 2), 40, 6
    speed_up = f"Set each servo to 1 Mbps, as `lerobot-setup-motors` does, and then baud = {FAST_BAUD}."
    _BAD_ANGLE = 2
    _ERRORS: ClassVar[dict[int, str]] = {
        32: "is overloaded",
        8: "draws too much current",
        4: "is too hot",
        _BAD_ANGLE: "cannot read its angle",
        1: "has the wrong voltage",
    }

    @classmethod
    def library(cls) -> Any:
        library = import_library("scservo_sdk", extra=cls.extra)
        if not hasattr(library, "PacketHandler"):
            raise SetupError(
                "The installed scservo_sdk is ftservo-python-sdk's, not that of feetech-servo-sdk.",
                fix="Run: pip uninstall ftservo-python-sdk feetech-servo-sdk && pip install '.[so101]'",
            )
        return library

    def _handler(self, library: Any) -> Any:
        return library.PacketHandler(0)  # which is the STS series' order of bytes

    def _ask_all(self, address: int, size: int, ids: Sequence[int]) -> int:
        return self._call("syncReadTx", address, size, list(ids), len(ids))

    def number(self, data: bytes, sign_bit: int = 15) -> int:
        value, sign = int.from_bytes(data, "little"), 1 << sign_bit
        return -(value ^ sign) if value & sign else value

    def ticks(self, reply: Reply) -> int | None:
        return None if reply.error & self._BAD_ANGLE else self.number(reply.data)

    def complaint(self, error: int) -> str:
        return next((text for bit, text in self._ERRORS.items() if error & bit), f"reports error {error}")
