"""Questions for a UR controller that change nothing on it, and the request to stop its program.

They use plain sockets with timeouts: ur-rtde waits for ever, holding the GIL, on a host that never answers.
"""

import contextlib
import http.client
import json
import socket
import struct
from urllib.parse import urlsplit

from recorder.device import DeviceError, Finding

RTDE_PORT, SCRIPT_PORT, DASHBOARD_PORT, API_PORT = 30004, 30003, 29999, 80
POLYSCOPE_X = 10  # from this major version on, the Robot API takes the dashboard's place
_API_ROOT, _MAX_REDIRECTS = "/universal-robots/robot-api", 3
TIMEOUT_S = 2.0
REGISTERS = ["input_int_register_0", *(f"input_double_register_{index}" for index in range(11))]
FREE_THE_REGISTERS = (
    "Disable EtherNet/IP, PROFINET and Modbus under Installation > Fieldbus, "
    "and close any other program that controls the robot."
)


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
            f"No UR controller answers at {host}:{RTDE_PORT} ({error}).",
            fix="Check `host`, the cable, that the robot is on, and that its RTDE service is enabled.",
        ) from error


def check_registers(host: str) -> Finding:
    """Name servoL's registers in a recipe and hang up. That holds them for a moment, and writes nothing."""
    try:
        types = _ask_rtde(host, b"I", ",".join(REGISTERS).encode())[1:].split(b",")
    except (OSError, struct.error) as error:
        return Finding("registers", "fail", f"the controller did not answer ({error})", "Check its cable.")
    if set(types) <= {b"INT32", b"DOUBLE"}:
        return Finding("registers", "ok", "the RTDE input registers are free")
    return Finding("registers", "fail", "the RTDE input registers are in use", FREE_THE_REGISTERS)


def _ask_dashboard(host: str, question: bytes, timeout_s: float = TIMEOUT_S) -> bytes:
    with socket.create_connection((host, DASHBOARD_PORT), timeout_s) as link, link.makefile("rb") as lines:
        lines.readline(256)  # the greeting
        link.sendall(question + b"\n")
        return lines.readline(256).strip().lower()


def _ask_api(host: str, method: str, path: str, body: str | None) -> bytes:
    """Calls move between versions, so a redirect is followed, but only on this host."""
    path = _API_ROOT + path
    for _ in range(_MAX_REDIRECTS):
        with contextlib.closing(http.client.HTTPConnection(host, API_PORT, timeout=TIMEOUT_S)) as link:
            try:
                link.request(method, path, body, {"Content-Type": "application/json"})
                reply = link.getresponse()
                if reply.status == http.client.OK:
                    return reply.read(4096)
                path = urlsplit(reply.getheader("Location", "")).path
            except (http.client.HTTPException, ValueError) as error:
                raise OSError(f"a broken reply: {error!r}") from error
        if not path:
            break
    raise OSError(f"HTTP status {reply.status}")


def stop_program(host: str, version: tuple[int, ...]) -> None:
    """Ask for a stop. The controller may refuse, so the caller must watch the state stream for the result."""
    with contextlib.suppress(OSError):
        if version[0] >= POLYSCOPE_X:
            _ask_api(host, "PUT", "/program/v1/state", '{"action": "stop"}')
        else:
            _ask_dashboard(host, b"stop", 0.5)


def check_services(host: str, version: tuple[int, ...]) -> list[Finding]:
    """Each port has a switch of its own on the pendant. Connecting and hanging up sends nothing."""
    findings = []
    for check, port, service in (
        ("script_port", SCRIPT_PORT, "Real-Time Client Interface"),
        ("robot_api", API_PORT, "Robot API")
        if version[0] >= POLYSCOPE_X
        else ("dashboard", DASHBOARD_PORT, "Dashboard Server"),
    ):
        try:
            socket.create_connection((host, port), TIMEOUT_S).close()
            findings.append(Finding(check, "ok", f"the {service} answers on port {port}"))
        except OSError as error:
            fix = f"Enable the {service} under Settings > Security > Services."
            findings.append(Finding(check, "fail", f"port {port} does not answer ({error})", fix))
    return findings


def check_remote_control(host: str, version: tuple[int, ...]) -> Finding:
    is_x = version[0] >= POLYSCOPE_X
    if version < ((10, 12) if is_x else (5, 6)):
        return Finding("remote_control", "skip", "only PolyScope 5 from 5.6, and X from 10.12, can be asked")
    try:
        if is_x:
            remote = json.loads(_ask_api(host, "GET", "/system/v1/controlmode", None))["mode"] == "REMOTE"
        else:
            remote = _ask_dashboard(host, b"is in remote control") == b"true"
    except (OSError, ValueError, LookupError, TypeError) as error:
        return Finding("remote_control", "skip", f"the controller does not say ({error})")
    if remote:
        return Finding("remote_control", "ok", "the pendant is in Remote Control")
    fix = "Switch the pendant to Remote Control, at the top right of its screen."
    return Finding("remote_control", "fail", "the robot is in local mode", fix)
