"""A Robotiq gripper, through the socket that its URCap opens on a UR controller."""

import socket
import time

from recorder.device import DeviceError, Gripper

PORT = 63352
REPLY_TIMEOUT_S = 1.0
ACTIVATION_TIMEOUT_S = 10.0
ACTIVE = 3
TOO_HOT, NO_COMMUNICATION, NEEDS_RESET = 8, 9, 10  # fault codes; lower ones pass by themselves


def _byte(fraction: float) -> int:
    return round(255 * min(1.0, max(0.0, fraction)))


class RobotiqGripper(Gripper):
    def __init__(self, host: str, speed: float, force: float) -> None:
        self._host, self._speed, self._force = host, speed, force
        self._link: socket.socket | None = None

    def open(self) -> None:
        self.close()
        try:
            self._link = socket.create_connection((self._host, PORT), REPLY_TIMEOUT_S)
        except OSError as error:
            raise DeviceError(
                f"No Robotiq gripper answers at {self._host}:{PORT} ({error}).",
                fix="Check that the robot is on and has the Robotiq Grippers URCap.",
            ) from error
        self._link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def moves_to_activate(self) -> bool:
        """Activation runs the fingers through their stroke, and would drop whatever they hold."""
        return self._get("STA") != ACTIVE or self._get("FLT") >= NEEDS_RESET

    def activate(self) -> None:
        if not self.moves_to_activate():
            return
        self._set("ACT 0")
        self._set("ATR 0")
        self._wait_for(ACT=0, STA=0)
        self._set("ACT 1")
        self._wait_for(STA=ACTIVE)

    def read(self) -> float:
        return self._get("POS") / 255

    def move(self, position: float) -> None:
        if not 0 <= position <= 1:
            raise DeviceError(f"A gripper position must be from 0 to 1, not {position}.")
        fault = self._get("FLT")
        if fault >= TOO_HOT:
            fixes = {TOO_HOT: "Let it cool.", NO_COMMUNICATION: "Check its cable."}
            fix = fixes.get(fault, "Clear its fingers and enable again, which resets it.")
            raise DeviceError(f"The Robotiq gripper reports fault {fault}.", fix=fix)
        self._set(f"POS {_byte(position)} SPE {_byte(self._speed)} FOR {_byte(self._force)} GTO 1")

    def close(self) -> None:
        link, self._link = self._link, None
        if link is not None:
            link.close()

    def _wait_for(self, **wanted: int) -> None:
        deadline = time.monotonic() + ACTIVATION_TIMEOUT_S
        while any(self._get(name) != value for name, value in wanted.items()):
            if time.monotonic() > deadline:
                raise DeviceError(
                    "The Robotiq gripper did not activate.", fix="Clear its fingers and enable again."
                )
            time.sleep(0.02)

    def _get(self, name: str) -> int:
        reply = self._ask(f"GET {name}", b"\n")
        words = reply.split()
        if len(words) != 2 or words[0] != name or not words[1].isdecimal():
            raise DeviceError(
                f"The Robotiq gripper cannot report {name} (it says {reply!r}).",
                fix="Check its power and cable.",
            )
        return int(words[1])

    def _set(self, settings: str) -> None:
        reply = self._ask(f"SET {settings}", b"ack")  # no newline follows
        if reply != "ack":
            raise DeviceError(f"The Robotiq gripper refused {settings} (it says {reply!r}).")

    def _ask(self, request: str, ending: bytes) -> str:
        link, reply = self._link, b""
        if link is None:
            raise DeviceError("The Robotiq gripper is not connected.")
        try:
            link.sendall(request.encode() + b"\n")
            while not reply.endswith((ending, b"\n")) and len(reply) < 256:
                data = link.recv(256)
                if not data:
                    raise ConnectionError("closed by the robot")
                reply = (reply + data).lstrip()
        except OSError as error:
            self.close()  # a late reply would be taken for the next one
            raise DeviceError(f"Lost the Robotiq gripper at {self._host} ({error}).") from error
        return reply.decode(errors="replace").strip()
