"""A serial port for the servo makers' SDKs, which waits for bytes where their own ports spin."""

import contextlib
import errno
import os
import select
import termios
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from recorder.device import DeviceError, SetupError, import_library

BY_ID = Path("/dev/serial/by-id")
_BITS_A_BYTE = 10
_PATIENCE_S = 0.025  # beyond a reply's time on the wire; an FTDI adapter holds bytes back for up to 16 ms
_BUSY_WAIT_S = 3.0  # `recorder init` has several drivers look at one port in turn


def adapters(*prefixes: str) -> list[str]:
    """The ports whose USB names start so. Others are left alone, since opening some boards resets them."""
    return sorted(str(path) for prefix in prefixes for path in BY_ID.glob(f"{prefix}*"))


class Port:
    """The methods with capitals in their names are those that both SDKs call."""

    def __init__(self, path: str, baud: int, extra: str) -> None:
        self.path, self.is_using = path, False
        self._received, self._deadline_s = bytearray(), 0.0
        serial, give_up_s = import_library("serial", extra=extra), time.monotonic() + _BUSY_WAIT_S
        while True:
            try:
                self._serial = serial.Serial(path, baud, timeout=0, exclusive=True)
                break
            except (OSError, termios.error) as error:
                if getattr(error, "errno", None) != errno.EAGAIN or time.monotonic() > give_up_s:
                    raise self._explained(error) from error
                time.sleep(0.02)
        with contextlib.suppress(ValueError, OSError):  # only some adapters have this setting
            self._serial.set_low_latency_mode(True)

    def _explained(self, error: Exception) -> DeviceError:
        number = getattr(error, "errno", None)
        if number == errno.ENOENT:
            return DeviceError(
                f"There is no port {self.path}.", fix=f"Plug it in, and see {BY_ID} for its name."
            )
        if number == errno.EACCES:
            fix = "Install the udev rules (docs/service.md) and join the plugdev group."
            return DeviceError(f"You may not open {self.path}.", fix=fix)
        if number == errno.EPERM:
            fix = "With it plugged in, run `recorder install-service` again, and restart the service."
            return DeviceError(f"The service's sandbox does not admit {self.path}.", fix=fix)
        if number == errno.EAGAIN:
            return DeviceError(
                f"{self.path} is in use.", fix="Give each device its own port, and stop any daemon."
            )
        kind = DeviceError if Path(self.path).is_char_device() else SetupError
        return kind(f"{self.path} cannot be opened as a serial port ({error}).", fix="Correct `port`.")

    @contextlib.contextmanager
    def _plugged_in(self) -> Iterator[None]:
        try:
            yield
        except (OSError, termios.error) as error:
            raise DeviceError(
                f"The adapter at {self.path} was unplugged.", fix="Plug it in again."
            ) from error

    @property
    def baud(self) -> int:
        return self._serial.baudrate

    def set_baud(self, baud: int) -> None:
        with self._plugged_in():
            self._serial.baudrate = baud

    def wire_s(self, n_bytes: int) -> float:
        return n_bytes * _BITS_A_BYTE / self.baud

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._serial.close()

    def clearPort(self) -> None:
        self._received.clear()
        with self._plugged_in():
            self._serial.reset_input_buffer()

    def writePort(self, packet: Sequence[int]) -> int:
        """It never blocks. The SDK takes a short count for a failure."""
        with self._plugged_in(), contextlib.suppress(BlockingIOError):
            return os.write(self._serial.fileno(), bytes(packet))
        return 0

    def readPort(self, length: int) -> bytes:
        if len(self._received) < length:
            wait_s = max(self._deadline_s - time.monotonic(), 0)
            with self._plugged_in():
                if select.select([self._serial], [], [], wait_s)[0]:
                    # A port that is ready and gives nothing has been hung up.
                    if not (data := os.read(self._serial.fileno(), 4096)):
                        raise ConnectionResetError
                    self._received += data
        data, self._received = bytes(self._received[:length]), self._received[length:]
        return data

    def wait_no_longer_than(self, seconds: float) -> None:
        """For the replies to the last request. It never waits less than an adapter may hold them back."""
        self._deadline_s = min(self._deadline_s, time.monotonic() + max(seconds, _PATIENCE_S))

    def setPacketTimeout(self, length: int) -> None:
        self._deadline_s = time.monotonic() + self.wire_s(length) + _PATIENCE_S

    def isPacketTimeout(self) -> bool:
        return not self._received and time.monotonic() > self._deadline_s
