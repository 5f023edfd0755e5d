"""Questions for a UR controller that change nothing on it.

They use plain sockets with timeouts: ur-rtde waits for ever, holding the GIL, on a host that never answers.
"""

import socket
import struct

from recorder.device import DeviceError, Finding

from .ur_control import DASHBOARD_PORT

RTDE_PORT = 30004
TIMEOUT_S = 2.0
REGISTERS = ["input_int_register_0", *(f"input_double_register_{index}" for index in range(11))]


def _ask_rtde(host: str, kind: bytes, payload: bytes = b"") -> bytes:
    with socket.create_connection((host, RTDE_PORT), TIMEOUT_S) as link, link.makefile("rb") as replies:
        for asked, body in ((b"V", b"\0\2"), (kind, payload)):
            link.sendall(struct.pack(">Hc", len(body) + 3, asked) + body)
            answered = None
            while answered != asked:  # the controller may put in a text message
                length, answered = struct.unpack(">Hc", replies.read(3))
                reply = replies.read(max(0, length - 3))
        return reply


def controller_version(host: str) -> tuple[int, ...]:
    try:
        return struct.unpack(">4I", _ask_rtde(host, b"v"))
    except (OSError, UnicodeError, struct.error) as error:
        raise DeviceError(
            f"No UR controller answers at {host}:{RTDE_PORT} ({error}). "
            "Check `host`, the cable, that the robot is on, and that its RTDE service is enabled."
        ) from error


def check_registers(host: str) -> Finding:
    """Name servoL's registers in a recipe and hang up. That holds them for a moment, and writes nothing."""
    try:
        types = _ask_rtde(host, b"I", ",".join(REGISTERS).encode())[1:].split(b",")
    except (OSError, struct.error) as error:
        return Finding("registers", "fail", f"the controller did not answer ({error})", "Check its cable.")
    if set(types) <= {b"INT32", b"DOUBLE"}:
        return Finding("registers", "ok", "the RTDE input registers are free")
    fix = (
        "Disable EtherNet/IP, PROFINET and Modbus under Installation > Fieldbus, "
        "and close any other program that controls the robot."
    )
    return Finding("registers", "fail", "the RTDE input registers are in use", fix)


def check_remote_control(host: str, version: tuple[int, ...]) -> Finding:
    if not (5, 6) <= version[:2] < (10, 0):
        return Finding("remote_control", "skip", "only PolyScope 5, from 5.6 on, can be asked")
    try:
        with (
            socket.create_connection((host, DASHBOARD_PORT), TIMEOUT_S) as link,
            link.makefile("rb") as lines,
        ):
            lines.readline(256)  # the greeting
            link.sendall(b"is in remote control\n")
            answer = lines.readline(256).strip().lower()
    except OSError as error:
        fix = "Enable the Dashboard Server under Settings > Security > Services."
        return Finding("remote_control", "fail", f"the dashboard does not answer ({error})", fix)
    if answer == b"true":
        return Finding("remote_control", "ok", "the pendant is in Remote Control")
    fix = "Switch the pendant to Remote Control, at the top right of its screen."
    return Finding("remote_control", "fail", "the robot is in local mode", fix)
