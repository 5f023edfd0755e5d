"""A USB foot pedal or button box, through Linux's evdev interface.

The kernel's event record is read directly: the Python binding has to be compiled on the user's machine.
"""

import contextlib
import fcntl
import os
import select
import struct
import time
from typing import Any

from recorder.device import DeviceError, Options, Teleop, TeleopReport

_EVENT = struct.Struct("llHHi")  # seconds, microseconds, type, code, value
_EV_SYN, _EV_KEY, _SYN_DROPPED, _REPEAT = 0, 1, 3, 2
_KEY_BYTES = 96  # one bit for each of the kernel's key codes
_EVIOCGRAB, _EVIOCGKEY = 0x40044590, 0x80004518 | _KEY_BYTES << 16
_KEY_ROWS = {2: "1234567890", 16: "qwertyuiop", 30: "asdfghjkl", 44: "zxcvbnm"}
_NAMES = {first + i: f"key_{letter}" for first, row in _KEY_ROWS.items() for i, letter in enumerate(row)}
_NAMES |= {28: "key_enter", 57: "key_space", 104: "key_pageup", 109: "key_pagedown"}
_NAMES |= {256 + i: f"btn_{i}" for i in range(10)} | {272: "btn_left", 273: "btn_right", 274: "btn_middle"}


def _name(code: int) -> str:
    return _NAMES.get(code, f"code_{code}")


def _keys_down(descriptor: int) -> frozenset[str]:
    """Events tell only of changes, so the kernel has to be asked about a button that is down already."""
    bits = 0
    with contextlib.suppress(OSError):  # an unplugged device is reported by the next read
        bits = int.from_bytes(fcntl.ioctl(descriptor, _EVIOCGKEY, bytes(_KEY_BYTES)), "little")
    return frozenset(_name(code) for code in range(bits.bit_length()) if bits >> code & 1)


class EvdevOptions(Options, kw_only=True, frozen=True):
    path: str

    def __post_init__(self) -> None:
        if self.path.startswith("/dev/input/event"):
            raise ValueError("path changes at a replug; use the device's link in /dev/input/by-id/")


class EvdevButtons(Teleop):
    options_type = EvdevOptions
    has_axes = False
    _descriptor: int | None = None
    _held: frozenset[str] = frozenset()
    _is_untold = False

    def open(self) -> dict[str, Any]:
        path = self.options.path
        try:
            self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        except PermissionError as error:
            raise DeviceError(
                f"No permission to read {path}.", fix="Add a udev rule (docs/service.md, Device access)."
            ) from error
        except OSError as error:
            raise DeviceError(
                f"Cannot open {path} ({error.strerror}).", fix="Check the path and the plug."
            ) from error
        with contextlib.suppress(OSError):  # most pedals are keyboards, and would type into the console too
            fcntl.ioctl(self._descriptor, _EVIOCGRAB, 1)
        self._held = _keys_down(self._descriptor)
        self._is_untold = bool(self._held)
        return {"path": path}

    def read(self, timeout_s: float) -> TeleopReport | None:
        if self._is_untold:
            self._is_untold = False
            return TeleopReport(buttons=self._held)
        descriptor, deadline_s = self._descriptor, time.monotonic() + timeout_s
        while (
            descriptor is not None
            and select.select([descriptor], [], [], max(deadline_s - time.monotonic(), 0))[0]
        ):
            try:
                _, _, kind, code, value = _EVENT.unpack(os.read(descriptor, _EVENT.size))
            except (OSError, struct.error) as error:
                raise DeviceError(f"{self.options.path} was unplugged.", fix="Plug it in again.") from error
            if kind == _EV_KEY and value != _REPEAT:
                name = _name(code)
                self._held = self._held | {name} if value else self._held - {name}
            elif (kind, code) == (_EV_SYN, _SYN_DROPPED):
                self._held = _keys_down(descriptor)  # a press or a release may have been lost
            else:
                continue
            return TeleopReport(buttons=self._held)
        return None

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
