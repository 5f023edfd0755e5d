"""A short address that is traded once for the console's token, which is too long to type in a headset."""

import hmac
import ipaddress
import secrets
import socket
import time
from collections.abc import Callable
from pathlib import Path

import ifaddr
import msgspec

from recorder.bus.runtime import socket_path
from recorder.console.launch import ConsoleError

INVITATIONS = "headset-invitations"  # the socket that gives one to each caller
DIGITS, LIFE_S, _GUESSES = 8, 300, 5
_START_S = 60  # the first caller starts the server


class Invitation(msgspec.Struct, frozen=True):
    port: int
    urls: dict[str, str]  # by the network's interface; each holds the same code
    fingerprint: str | None  # of the certificate; None over USB


class Code:
    """The newest code. It works once, for five minutes, and not after five wrong guesses."""

    def __init__(self, clock_s: Callable[[], float] = time.monotonic) -> None:
        self._clock_s = clock_s
        self._digits, self._ends_s, self._guesses = "", 0.0, 0

    def renew(self) -> str:
        self._digits = f"{secrets.randbelow(10**DIGITS):0{DIGITS}}"
        self._ends_s, self._guesses = self._clock_s() + LIFE_S, _GUESSES
        return self._digits

    def redeem(self, given: str) -> bool:
        is_open = self._guesses > 0 and self._clock_s() < self._ends_s
        is_right = is_open and hmac.compare_digest(given.encode(), self._digits.encode())
        self._guesses = 0 if is_right else self._guesses - 1
        return is_right


def reachable_at(address: str) -> dict[str, str]:
    """The hosts that lead to a listener on this address, by interface."""
    if not ipaddress.ip_address(address).is_unspecified:
        return {"": f"[{address}]" if ":" in address else address}
    found = ((each.name, str(ip.ip)) for each in ifaddr.get_adapters() for ip in each.ips if ip.is_IPv4)
    return {name: ip for name, ip in found if not ipaddress.ip_address(ip).is_loopback}


def invite(runtime_dir: Path) -> Invitation:
    """Whoever may ask here may also use the control socket, and so has the token anyway."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(_START_S)
        try:
            connection.connect(socket_path(runtime_dir, INVITATIONS))
            return msgspec.json.decode(connection.makefile("rb").read(), type=Invitation)
        except (FileNotFoundError, ConnectionRefusedError) as error:
            fix = 'Give it a device with driver = "webxr", and restart the daemon.'
            raise ConsoleError("The running rig has no headset.", fix=fix) from error
        except (OSError, msgspec.DecodeError) as error:
            fix = "Check the daemon's log."
            raise ConsoleError(f"The headset's server did not answer ({error}).", fix=fix) from error
