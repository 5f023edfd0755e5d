"""What an emulated UR controller does, with no I/O. It acts out ur-rtde's script, and runs no URScript."""

import math
import time
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from recorder.pose import compose, invert, turn_between

from .ur_arm import ELBOW_UP, ZERO, Mechanics
from .ur_sensor import ForceSensor

START_POSE = (0.0, -0.5, 0.25, 0.0, math.pi, 0.0)
STOPPED, PLAYING, PAUSED = 1, 2, 4
NORMAL, REDUCED, PROTECTIVE_STOP, SAFEGUARD_STOP, EMERGENCY_STOP = 1, 2, 3, 5, 7
READY, DONE = 1, 2
SERVO_J, SERVO_L, TCP_OFFSET, FORWARD_KINEMATICS, FORWARD_OF_JOINTS, STOP_SCRIPT = 11, 24, 40, 43, 44, 255
# Command id: its name in the log, and how many double registers it takes.
COMMANDS = {
    8: ("zeroFtSensor", 0),
    16: ("servoStop", 1),
    17: ("setPayload", 4),
    29: ("setTcp", 6),
    35: ("setWatchdog", 1),
}
SAFETY_BITS = {1: 1, 2: 2, 3: 1 << 2 | 1 << 10, 5: 1 << 4 | 1 << 10, 7: 1 << 6 | 1 << 7 | 1 << 10}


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


class Robot:
    def __init__(
        self,
        model: str,
        cb3: bool,
        pose: Sequence[float],
        joint: Sequence[float] | None,
        pendant_tcp: Sequence[float],
    ) -> None:
        self.pendant_tcp = self.tcp = tuple(pendant_tcp)
        self.arm, self.sensor = Mechanics(model, joint or ELBOW_UP), ForceSensor(cb3)
        if joint is None:
            self.move_by_hand(compose(pose, invert(pendant_tcp)))
        self.events: deque[Event] = deque(maxlen=500_000)
        self.states: deque[SentState] = deque(maxlen=500_000)
        self.runtime_state, self.safety_mode, self.robot_mode = STOPPED, NORMAL, 7
        self.clock_s, self.lookahead_s, self.slider = 1000.0, 0.1, 1.0
        self.inputs: dict[str, float] = {}  # as on a controller, they outlive programs and connections
        self.handshake, self.answer, self.in_servo_stop = 0, ZERO, False
        self.watchdog_s: float | None = None
        self.fed_ns = self.started_ns = time.monotonic_ns()

    @property
    def flange(self) -> tuple[float, ...]:
        return self.arm.flange

    def move_by_hand(self, flange: Sequence[float]) -> None:
        if (joint := self.arm.solve(flange)) is None:
            raise ValueError(f"this model cannot reach {flange}")
        self.arm.place(joint)

    def miscalibrate(self, base_m: Sequence[float], joint_rad: Sequence[float]) -> None:
        self.arm.base_error_m, self.arm.joint_error_rad = np.array(base_m), np.array(joint_rad)
        self.arm.place(self.arm.joint)

    def log(self, name: str, values: Any = ()) -> None:
        self.events.append(Event(time.monotonic_ns(), name, values))

    def start_program(self) -> None:
        self.log("script")
        if self.safety_mode in (NORMAL, REDUCED) and self.robot_mode == 7:
            self.stop_program("replaced")
            self.runtime_state, self.handshake = PLAYING, READY

    def play(self) -> None:
        """A paused script goes on from where it was, and so heads for its last target."""
        self.runtime_state, self.fed_ns = PLAYING, time.monotonic_ns()

    def stop_program(self, reason: str) -> None:
        if self.runtime_state != STOPPED:
            self.log("program_stopped", reason)
        self.runtime_state, self.watchdog_s, self.handshake, self.in_servo_stop = STOPPED, None, 0, False
        self.tcp = self.pendant_tcp
        self.arm.halt()

    def _stop_protectively(self, cause: str) -> None:
        self.log("protective_stop", cause)
        self.safety_mode, self.runtime_state = PROTECTIVE_STOP, PAUSED

    def receive(self, inputs: dict[str, float]) -> None:
        self.inputs.update(inputs)
        if "input_int_register_0" in inputs:
            self.fed_ns = time.monotonic_ns()
            if name := {SERVO_J: "servoJ", SERVO_L: "servoL"}.get(inputs["input_int_register_0"]):
                self.log(name, self._doubles(11))

    def _doubles(self, count: int) -> tuple[float, ...]:
        return tuple(self.inputs.get(f"input_double_register_{i}", 0.0) for i in range(count))

    def _run_script(self) -> None:
        """The control script reads the registers once a tick, so the last write wins."""
        command = int(self.inputs.get("input_int_register_0", 0))
        if self.in_servo_stop:  # stopl blocks the script until the arm is still
            if not self.arm.stopping_s:
                self.handshake, self.in_servo_stop = DONE, False
        elif command == 0:
            self.handshake = READY
        elif command == STOP_SCRIPT:
            self.stop_program("stopScript")
        elif command == SERVO_J:
            self.arm.target, self.lookahead_s = np.array(self._doubles(6)), self._doubles(10)[9]
        elif command == SERVO_L:
            self.arm.target = self.arm.solve(compose(self._doubles(6), invert(self.tcp)))
            self.lookahead_s = self._doubles(10)[9]
            if self.arm.target is None:
                self.stop_program("unreachable")
        elif self.handshake == READY:
            self.handshake = DONE
            self._run_command(command)

    def _run_command(self, command: int) -> None:
        if command in (TCP_OFFSET, FORWARD_KINEMATICS):
            self.answer = self.tcp if command == TCP_OFFSET else compose(self.flange, self.tcp)
            return
        if command == FORWARD_OF_JOINTS:
            self.answer = compose(self.arm.forward(self._doubles(6)), self._doubles(12)[6:])
            return
        name, count = COMMANDS.get(command, (f"command {command}", 8))
        values = self._doubles(count)
        self.log(name, values)
        if name == "servoStop":
            velocity = self.state.pose_vel
            self.arm.begin_stop(max(math.hypot(*velocity[:3]), math.hypot(*velocity[3:])) / values[0])
            self.handshake, self.in_servo_stop = READY, True
        elif name == "setTcp":
            self.tcp = values
        elif name == "setPayload":
            self.sensor.set_payload(values, self.flange)
        elif name == "zeroFtSensor":
            self.sensor.zero(self.flange)
        elif name == "setWatchdog":
            self.watchdog_s = 1 / values[0]

    @property
    def running(self) -> bool:
        return self.runtime_state == PLAYING and self.safety_mode in (NORMAL, REDUCED)

    def tick(self, now_ns: int, step_s: float) -> dict[str, Any]:
        """Advance, and return the RTDE outputs."""
        if self.runtime_state == PLAYING and self.watchdog_s and now_ns - self.fed_ns > self.watchdog_s * 1e9:
            self.log("watchdog")
            self._stop_protectively("watchdog")
            self.stop_program("watchdog")
        if self.running:
            self._run_script()
        before, scaling = self.flange, 0.5 if self.safety_mode == REDUCED else 1.0
        if self.running and (cause := self.arm.advance(step_s, self.lookahead_s / self.slider / scaling)):
            self._stop_protectively(cause)
        old, pose = compose(before, self.tcp), compose(self.flange, self.tcp)
        change = (*(pose[i] - old[i] for i in range(3)), *turn_between(old[3:], pose[3:]))
        velocity = tuple(v / step_s for v in change)
        joint = tuple(self.arm.joint.tolist())
        joint_vel = tuple(self.arm.joint_vel.tolist()) if self.running else ZERO
        device_s, wrench = self.clock_s + (now_ns - self.started_ns) / 1e9, self.sensor.read(self.flange)
        self.state = SentState(now_ns, device_s, pose, velocity, joint, joint_vel, wrench)
        return {
            "timestamp": device_s,
            "actual_TCP_pose": pose,
            "actual_TCP_speed": velocity,
            "actual_q": joint,
            "actual_qd": joint_vel,
            "actual_TCP_force": wrench,
            "payload": self.sensor.payload[0],
            "payload_cog": self.sensor.payload[1:],
            "speed_scaling": scaling * self.running,
            "target_speed_fraction": self.slider,
            "robot_mode": self.robot_mode,
            "safety_mode": self.safety_mode,
            "runtime_state": self.runtime_state,
            "robot_status_bits": (self.robot_mode >= 4) | (self.runtime_state == PLAYING) << 1,
            "safety_status_bits": SAFETY_BITS[self.safety_mode],
            "output_int_register_0": self.handshake,
        } | {f"output_double_register_{i}": v for i, v in enumerate(self.answer)}
