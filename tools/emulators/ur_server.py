"""The ports of an emulated UR controller, served by one thread in a process of its own."""

import contextlib
import gc
import json
import os
import random
import re
import select
import socket
import struct
import sys
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

from .robotiq import Robotiq
from .ur_robot import PAUSED, PLAYING, Robot

RTDE, SCRIPT, DASHBOARD, GRIPPER, ROBOT_API = PORTS = 30004, 30003, 29999, 63352, 80
API_ROOT = "/universal-robots/robot-api"
FORMATS = {"DOUBLE": "d", "INT32": "i", "UINT32": "I", "VECTOR3D": "3d", "VECTOR6D": "6d"}


def wire_type(name: str) -> str:
    if "int_register" in name or name in ("robot_mode", "safety_mode"):
        return "INT32"
    if name in ("runtime_state", "robot_status_bits", "safety_status_bits"):
        return "UINT32"
    if "double_register" in name or name in (
        "timestamp",
        "payload",
        "speed_scaling",
        "target_speed_fraction",
    ):
        return "DOUBLE"
    if name == "payload_cog":
        return "VECTOR3D"
    return "VECTOR6D" if name.startswith(("actual_", "external_force")) else "NOT_FOUND"


def layout(names: list[str]) -> struct.Struct:
    return struct.Struct(">" + "".join(FORMATS.get(wire_type(name), "") for name in names))


@dataclass
class Client:
    link: socket.socket
    port: int
    unread: bytes = b""
    outputs: list[str] = field(default_factory=list)
    packet: struct.Struct = field(default_factory=lambda: layout([]))
    recipes: list[tuple[list[str], struct.Struct]] = field(default_factory=list)
    delayed: deque[tuple[int, bytes]] = field(default_factory=deque)
    period_ns: int = 0
    due_ns: int | None = None  # None until the stream is started

    def send(self, data: bytes) -> None:
        with contextlib.suppress(OSError):  # a dead peer shows at the next read
            self.link.send(data)

    def send_frame(self, kind: bytes, payload: bytes) -> None:
        self.send(struct.pack(">H", len(payload) + 3) + kind + payload)


class Server:
    def __init__(self, version: tuple[int, ...], gripper_active: bool, **robot: Any) -> None:
        self.version = version
        self.robot = Robot(cb3=version[0] == 3, **robot)
        self.closed_ports = {DASHBOARD} if version[0] >= 10 else set()  # PolyScope X has no dashboard
        self.closed_ports |= {ROBOT_API} if version < (10, 11) else set()
        self.api_stops, self.stop_path = [PLAYING, PAUSED], f"{API_ROOT}/program/v1/state"
        self.gripper = Robotiq(self.robot, gripper_active)
        self.silent = self.frozen = self.registers_in_use = self.local_mode = False
        self.slowdown, self.delay_ns = 1, 0
        self.clients: dict[socket.socket, Client] = {}
        self.listeners: dict[socket.socket, int] = {}
        self._claim = socket.socket(socket.AF_UNIX)
        for _ in range(100):
            self.host = f"127.0.0.{random.randint(2, 254)}"
            with contextlib.suppress(OSError):
                self._claim.bind(f"\0emulated-ur-{self.host}")  # held even while the ports are closed
                break
        else:
            raise RuntimeError("no loopback address is free")
        self.restore_link()

    def restore_link(self) -> None:
        self.silent, self.frozen, self.slowdown, self.delay_ns = False, False, 1, 0
        for port in set(PORTS) - self.closed_ports - set(self.listeners.values()):
            self.listeners[socket.create_server((self.host, port))] = port

    def switch_service(self, port: int, on: bool) -> None:
        (self.closed_ports.discard if on else self.closed_ports.add)(port)
        for link in [link for link, served in self.listeners.items() if served in self.closed_ports]:
            link.close()
            del self.listeners[link]
        self.restore_link()

    def drop_link(self, stay_down: bool) -> None:
        for link in [*self.clients, *(self.listeners if stay_down else ())]:
            link.close()
        self.clients = {}
        self.listeners = {} if stay_down else self.listeners

    def set(self, part: str, values: dict[str, Any]) -> None:
        parts = {"server": self, "robot": self.robot, "arm": self.robot.arm, "sensor": self.robot.sensor}
        (self.gripper.registers if part == "gripper" else vars(parts[part])).update(values)

    def get(self, name: str) -> Any:
        return getattr(self.robot, name)

    def events(self, names: tuple[str, ...], since_ns: int) -> list:
        return [e for e in self.robot.events if e.time_ns >= since_ns and (not names or e.name in names)]

    def states(self, since_ns: int) -> list:
        return [state for state in self.robot.states if state.time_ns >= since_ns]

    def tell_robot(self, method: str, *arguments: Any) -> None:
        getattr(self.robot, method)(*arguments)

    def serve(self, commands: Connection) -> None:
        period_ns = 8_000_000 if self.version[0] == 3 else 2_000_000
        last_ns = due_ns = time.monotonic_ns()
        self.robot.tick(last_ns, period_ns / 1e9)
        due_ns += period_ns
        while True:
            links: list[Any] = [commands, *(() if self.silent else (*self.listeners, *self.clients))]
            ready = select.select(links, [], [], max(0, due_ns - time.monotonic_ns()) / 1e9)[0]
            # Read before the input is, so that a stall of this process cannot trip the watchdog.
            now_ns = time.monotonic_ns()
            for link in ready:
                if link is commands:
                    method, arguments = commands.recv()
                    commands.send(getattr(self, method)(*arguments))
                elif link in self.listeners:
                    self._accept(link)
                elif link in self.clients:
                    self._read(self.clients[link])
            if now_ns >= due_ns:
                self._tick(now_ns, (now_ns - last_ns) / 1e9)
                last_ns, due_ns = now_ns, due_ns + ((now_ns - due_ns) // period_ns + 1) * period_ns

    def _tick(self, now_ns: int, step_s: float) -> None:
        outputs = self.robot.tick(now_ns, step_s)
        self.gripper.tick(step_s)
        for client in self.clients.values():
            if client.due_ns is None or now_ns < client.due_ns - 1_000_000 or self.silent or self.frozen:
                continue
            client.due_ns = max(now_ns, client.due_ns + client.period_ns * self.slowdown)
            values: list[float] = []
            for name in client.outputs:
                value = outputs.get(name, 0)
                values += value if isinstance(value, tuple) else [value]
            is_state = "actual_TCP_pose" in client.outputs
            if is_state:
                self.robot.states.append(self.robot.state)
            client.delayed.append((now_ns, b"\1" + client.packet.pack(*values)))
            while client.delayed and client.delayed[0][0] <= now_ns - self.delay_ns * is_state:
                client.send_frame(b"U", client.delayed.popleft()[1])

    def _accept(self, listener: socket.socket) -> None:
        link = listener.accept()[0]
        link.setblocking(False)
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client = self.clients[link] = Client(link, self.listeners[listener])
        self.robot.log("connect", client.port)
        if client.port == DASHBOARD:
            client.send(b"Connected: Universal Robots Dashboard Server\n")

    def _read(self, client: Client) -> None:
        try:
            data = client.link.recv(1 << 16)
        except OSError:
            data = b""
        client.unread += data
        try:
            self._answer(client)
        except (LookupError, ValueError, ZeroDivisionError, struct.error):
            # Two of ur-rtde's threads can reconnect at once, and then send out of turn.
            self.robot.log("bad_request", client.port)
            data = b""
        if not data:
            self.clients.pop(client.link).link.close()

    def _answer(self, client: Client) -> None:
        if client.port == RTDE:
            while len(client.unread) >= max(3, length := int.from_bytes(client.unread[:2], "big")):
                if length < 3:
                    raise ValueError("a frame is shorter than its header")
                frame, client.unread = client.unread[:length], client.unread[length:]
                self._rtde(client, frame[2:3], frame[3:])
            return
        if client.port == ROBOT_API:
            self._http(client)
            return
        *lines, client.unread = client.unread.split(b"\n")
        for line in lines:
            if client.port != SCRIPT:
                answer: Callable = self._dashboard if client.port == DASHBOARD else self.gripper.answer
                client.send(answer(line.decode()))
            elif line.rstrip() == b"end" and not self.local_mode:
                self.robot.start_program()

    def _http(self, client: Client) -> None:
        head, ended, body = client.unread.partition(b"\r\n\r\n")
        length = re.search(rb"(?i)content-length: *(\d+)", head)
        if not ended or len(body) < (int(length[1]) if length else 0):
            return
        client.unread = b""
        method, path = head.decode().split()[:2]
        status, answer = self._robot_api(method, path, body)
        text = json.dumps(answer)
        moved = f"Location: http://{self.host}{self.stop_path}\r\n" if status == 307 else ""
        client.send(f"HTTP/1.1 {status} -\r\n{moved}Content-Length: {len(text)}\r\n\r\n{text}".encode())

    def _robot_api(self, method: str, path: str, body: bytes) -> tuple[int, dict[str, str]]:
        """The calls are those of UR's client library, which also expects redirects between versions."""
        self.robot.log("robot_api", (method, path))
        if (method, path) == ("GET", f"{API_ROOT}/system/v1/controlmode") and self.version >= (10, 12):
            return 200, {"mode": "LOCAL" if self.local_mode else "REMOTE"}
        if (method, path) == ("PUT", self.stop_path) and json.loads(body) == {"action": "stop"}:
            if not self.local_mode and self.robot.runtime_state in self.api_stops:
                self.robot.stop_program("robot_api")
            return 403 if self.local_mode else 200, {}
        return 307 if path == f"{API_ROOT}/program/v1/state" else 404, {}

    def _dashboard(self, line: str) -> bytes:
        self.robot.log("dashboard", line)
        if line == "stop":
            if self.local_mode:
                return (
                    b"Command is not allowed due to safety reasons, please switch robot to Remote Control\n"
                )
            self.robot.stop_program("dashboard")
        answers = {
            "PolyscopeVersion": "URSoftware " + ".".join(map(str, self.version)),
            "get serial number": "20235500001",
            "is in remote control": "false" if self.local_mode else "true",
            "stop": "Stopped",
        }
        return answers.get(line, "could not understand").encode() + b"\n"

    def _rtde(self, client: Client, kind: bytes, payload: bytes) -> None:
        if kind == b"U":
            names, packet = client.recipes[payload[0] - 1]
            values = packet.unpack_from(payload.ljust(packet.size + 1, b"\0"), 1)
            self.robot.receive(dict(zip(names, values, strict=False)))
        elif kind == b"v":
            client.send_frame(kind, struct.pack(">4I", *self.version))
        elif kind == b"O":
            client.period_ns = round(1e9 / struct.unpack_from(">d", payload)[0])
            client.outputs = payload[8:].decode().rstrip(",").split(",")
            client.packet = layout(client.outputs)
            old = self.version < ((3, 11) if self.version[0] == 3 else (5, 5, 1))
            types = ["NOT_FOUND" if old and "payload" in name else wire_type(name) for name in client.outputs]
            client.send_frame(kind, b"\1" + ",".join(types).encode())
        elif kind == b"I":
            names = payload.decode().rstrip(",").split(",")
            held = any(other.recipes for other in self.clients.values() if other is not client)
            types = ["IN_USE" if held or self.registers_in_use else wire_type(name) for name in names]
            if "IN_USE" not in types:
                client.recipes.append((names, layout(names)))
            client.send_frame(kind, bytes([len(client.recipes)]) + ",".join(types).encode())
        else:
            client.send_frame(kind, b"\1")
            if kind in b"SP":
                client.due_ns = time.monotonic_ns() if kind == b"S" else None


if __name__ == "__main__":
    gc.disable()  # the logs hold no cycles, and scanning them would stall the stream
    with contextlib.suppress(OSError):  # a real controller does not wait for this machine's load
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(30))
    pipe = Connection(int(sys.argv[1]))
    with contextlib.suppress(EOFError, ConnectionError, KeyboardInterrupt):  # the owner has gone
        server = Server(**pipe.recv())
        pipe.send(server.host)
        server.serve(pipe)
