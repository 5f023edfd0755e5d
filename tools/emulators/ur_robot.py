"""What an emulated UR and its Robotiq do, with no I/O. It runs no URScript, kinematics or dynamics."""

import math
import time
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

from recorder.pose import interpolate_pose, multiply, to_quat, to_rotvec, turn_between

START_POSE = (0.0, -0.5, 0.25, 0.0, math.pi, 0.0)
START_JOINT = (-1.3, -1.6, 1.9, -1.87, -1.57, 0.27)
ZERO = (0.0,) * 6
STOPPED, PLAYING, PAUSED = 1, 2, 4
READY, DONE = 1, 2
SERVO_L, TCP_OFFSET, FORWARD_KINEMATICS, STOP_SCRIPT = 24, 40, 43, 255
# Command id: its name in the log, and how many double registers it takes.
COMMANDS = {16: ("servoStop", 1), 17: ("setPayload", 4), 29: ("setTcp", 6), 35: ("setWatchdog", 1)}
SAFETY_BITS = {1: 1, 3: 1 << 2 | 1 << 10, 5: 1 << 4 | 1 << 10, 7: 1 << 6 | 1 << 7 | 1 << 10}


class Event(NamedTuple):
    time_ns: int
    name: str
    values: Any = ()


class SentState(NamedTuple):
    time_ns: int
    device_s: float
    pose: tuple[float, ...]
    pose_vel: tuple[float, ...]
    joint: tuple[float, ...]
    joint_vel: tuple[float, ...]
    wrench: tuple[float, ...]


def compose(a: Sequence[float], b: Sequence[float]) -> tuple[float, ...]:
    x, y, z, w = turn = to_quat(a[3:])
    shift = multiply(multiply(turn, (b[0], b[1], b[2], 0.0)), (-x, -y, -z, w))
    return (*(a[i] + shift[i] for i in range(3)), *to_rotvec(multiply(turn, to_quat(b[3:]))))


def inverse(pose: Sequence[float]) -> tuple[float, ...]:
    return compose((0, 0, 0, *(-v for v in pose[3:])), (*(-v for v in pose[:3]), 0, 0, 0))


class Robot:
    def __init__(self, pose: Sequence[float], pendant_tcp: Sequence[float], lag_s: float) -> None:
        self.pendant_tcp = self.tcp = tuple(pendant_tcp)
        self.flange = self.first_flange = compose(pose, inverse(pendant_tcp))
        self.lag_s = lag_s
        self.events: deque[Event] = deque(maxlen=500_000)
        self.states: deque[SentState] = deque(maxlen=500_000)
        self.target: tuple[float, ...] | None = None  # of the flange
        self.runtime_state, self.safety_mode, self.robot_mode = STOPPED, 1, 7
        self.blocked, self.wrench, self.clock_s = False, ZERO, 1000.0
        self.inputs: dict[str, float] = {}  # as on a controller, they outlive programs and connections
        self.handshake, self.answer = 0, ZERO
        self.watchdog_s: float | None = None
        self.fed_ns = self.started_ns = time.monotonic_ns()

    def log(self, name: str, values: Any = ()) -> None:
        self.events.append(Event(time.monotonic_ns(), name, values))

    def start_program(self) -> None:
        self.log("script")
        if self.safety_mode == 1 and self.robot_mode == 7:
            self.stop_program("replaced")
            self.runtime_state, self.handshake = PLAYING, READY

    def stop_program(self, reason: str) -> None:
        if self.runtime_state != STOPPED:
            self.log("program_stopped", reason)
        self.runtime_state, self.target, self.watchdog_s, self.handshake = STOPPED, None, None, 0
        self.tcp = self.pendant_tcp

    def receive(self, inputs: dict[str, float]) -> None:
        self.inputs.update(inputs)
        if "input_int_register_0" in inputs:
            self.fed_ns = time.monotonic_ns()
            if inputs["input_int_register_0"] == SERVO_L:
                self.log("servoL", self._doubles(11))

    def _doubles(self, count: int) -> tuple[float, ...]:
        return tuple(self.inputs.get(f"input_double_register_{i}", 0.0) for i in range(count))

    def _run_script(self) -> None:
        """The control script reads the registers once a tick, so the last write wins."""
        command = int(self.inputs.get("input_int_register_0", 0))
        if command == 0:
            self.handshake = READY
        elif command == STOP_SCRIPT:
            self.stop_program("stopScript")
        elif command == SERVO_L:
            self.target = compose(self._doubles(6), inverse(self.tcp))
        elif self.handshake == READY:
            self.handshake = DONE
            if command in (TCP_OFFSET, FORWARD_KINEMATICS):
                self.answer = self.tcp if command == TCP_OFFSET else compose(self.flange, self.tcp)
                return
            name, count = COMMANDS.get(command, (f"command {command}", 8))
            values = self._doubles(count)
            self.log(name, values)
            if name == "servoStop":
                self.target = None
            elif name == "setTcp":
                self.tcp = values
            elif name == "setWatchdog":
                self.watchdog_s = 1 / values[0]

    def tick(self, now_ns: int, step_s: float) -> dict[str, Any]:
        """Advance, and return the RTDE outputs."""
        if self.runtime_state == PLAYING and self.watchdog_s and now_ns - self.fed_ns > self.watchdog_s * 1e9:
            self.log("watchdog")
            self.stop_program("watchdog")
        running = self.runtime_state == PLAYING and self.safety_mode == 1
        if running:
            self._run_script()
        before = self.flange
        if running and self.target and not self.blocked:
            self.flange = interpolate_pose(before, self.target, 1 - math.exp(-step_s / self.lag_s))
        old, pose = compose(before, self.tcp), compose(self.flange, self.tcp)
        change = (*(pose[i] - old[i] for i in range(3)), *turn_between(old[3:], pose[3:]))
        velocity = tuple(v / step_s for v in change)
        # Three joints follow the flange's position, so that they differ from packet to packet.
        joint = (
            *(START_JOINT[i] + self.flange[i] - self.first_flange[i] for i in range(3)),
            *START_JOINT[3:],
        )
        joint_vel = (*((self.flange[i] - before[i]) / step_s for i in range(3)), 0.0, 0.0, 0.0)
        device_s = self.clock_s + (now_ns - self.started_ns) / 1e9
        self.state = SentState(now_ns, device_s, pose, velocity, joint, joint_vel, tuple(self.wrench))
        return {
            "timestamp": device_s,
            "actual_TCP_pose": pose,
            "actual_TCP_speed": velocity,
            "actual_q": joint,
            "actual_qd": joint_vel,
            "actual_TCP_force": self.wrench,
            "robot_mode": self.robot_mode,
            "safety_mode": self.safety_mode,
            "runtime_state": self.runtime_state,
            "robot_status_bits": (self.robot_mode >= 4) | (self.runtime_state == PLAYING) << 1,
            "safety_status_bits": SAFETY_BITS[self.safety_mode],
            "output_int_register_0": self.handshake,
        } | {f"output_double_register_{i}": v for i, v in enumerate(self.answer)}


class Robotiq:
    def __init__(self, robot: Robot, active: bool) -> None:
        self.log = robot.log
        self.position = 0.0
        self.activating_s = 0.0
        self.registers: dict[str, Any] = {"ACT": int(active), "STA": 3 * active, "FLT": 0, "PRE": 0, "GTO": 0}
        self.registers["powered"] = True

    def tick(self, step_s: float) -> None:
        registers = self.registers
        if registers["STA"] == 1:
            self.activating_s += step_s
            registers["STA"] = 3 if self.activating_s > 0.05 else 1
        elif registers["STA"] == 3 and registers["GTO"]:
            reach = 1000 * step_s
            self.position += max(-reach, min(reach, registers["PRE"] - self.position))

    def answer(self, line: str) -> bytes:
        verb, *words = line.split()
        if verb == "GET":
            values = {"POS": round(self.position)} | self.registers
            return f"{words[0]} {values.get(words[0], '?') if values['powered'] else '?'}\n".encode()
        settings = dict(zip(words[::2], map(int, words[1::2]), strict=True))
        self.log("gripper", settings)
        if settings.get("ACT") == 0:
            self.registers.update(ACT=0, STA=0, FLT=0, GTO=0)
        elif settings.get("ACT") == 1 and not self.registers["ACT"]:
            self.registers.update(ACT=1, STA=1)
            self.activating_s = 0.0
        self.registers["PRE"] = settings.get("POS", self.registers["PRE"])
        self.registers["GTO"] = settings.get("GTO", self.registers["GTO"])
        return b"ack"  # with no newline
