"""Tell systemd that the daemon is ready, alive or stopping: the sd_notify protocol."""

import os
import socket

_PINGS_PER_TIMEOUT = 4
_MAX_STATUS_CHARACTERS = 500


class SystemdNotifier:
    """Never blocks, and does nothing outside systemd. Make it before any child process."""

    def __init__(self) -> None:
        # Removed, so that no child can speak for the daemon or take the watchdog for its own.
        address = os.environ.pop("NOTIFY_SOCKET", "")
        timeout_us = os.environ.pop("WATCHDOG_USEC", "")
        watched = os.environ.pop("WATCHDOG_PID", None) in (None, str(os.getpid()))
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._ping_every_s = (
            int(timeout_us) / 1e6 / _PINGS_PER_TIMEOUT if watched and timeout_us.isdecimal() else 0.0
        )
        self._socket = (
            socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) if address else None
        )
        self._ping_due_s = 0.0
        self._status = ""
        self._unsent: dict[str, str] = {}

    def ready(self) -> None:
        self._send(READY="1")

    def alive(self, status_text: str, now_ns: int) -> None:
        """Call from the working loop, so that a stuck loop starves the watchdog."""
        fields, now_s = {}, now_ns / 1e9
        if self._ping_every_s and now_s >= self._ping_due_s:
            self._ping_due_s = now_s + self._ping_every_s
            fields["WATCHDOG"] = "1"
        if status_text != self._status:
            self._status = status_text
            # A line break would start a field of its own.
            fields["STATUS"] = " ".join(status_text.replace("\0", " ").split())[:_MAX_STATUS_CHARACTERS]
        self._send(**fields)

    def stopping(self) -> None:
        self._send(STOPPING="1", STATUS="Stopping")

    def _send(self, **fields: str) -> None:
        """What a full socket refuses goes with the next call: a lost READY would fail the start."""
        self._unsent.update(fields)
        if self._socket and self._unsent:
            message = "\n".join(f"{key}={value}" for key, value in self._unsent.items())
            try:
                self._socket.sendto(message.encode(errors="replace"), self._address)
            except OSError:
                return
            self._unsent.clear()
