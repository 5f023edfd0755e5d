"""The test's handle on an emulated UR controller with a Robotiq gripper.

It is a process of its own because ur-rtde's constructors hold the GIL while they wait for it.
"""

import multiprocessing
import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .ur_arm import CB3_MODELS, ZERO
from .ur_robot import PAUSED, PLAYING, START_POSE, STOPPED, Event, SentState


class UREmulator:
    def __init__(
        self,
        pose: Sequence[float] = START_POSE,  # of the pendant's tool
        pendant_tcp: Sequence[float] = ZERO,  # active except while a program has set another
        model: str = "ur5e",
        joint: Sequence[float] | None = None,  # in place of `pose`
        version: tuple[int, int, int, int] | None = None,  # by default, one that suits the model
        gripper_active: bool = True,
    ) -> None:
        self._lock = threading.Lock()
        self._pipe, theirs = multiprocessing.Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-m", f"{__package__}.ur_server", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
                cwd=Path(__file__).resolve().parents[2],
            )
        robot = {"pose": pose, "pendant_tcp": pendant_tcp, "model": model, "joint": joint}
        version = version or ((3, 15, 0, 0) if model in CB3_MODELS else (5, 11, 0, 0))
        self.host: str = self._ask(robot | {"version": version, "gripper_active": gripper_active})

    def _ask(self, message: Any) -> Any:
        with self._lock:
            self._pipe.send(message)
            if not self._pipe.poll(30):
                raise TimeoutError("the emulated controller does not answer")
            return self._pipe.recv()

    def _call(self, method: str, *arguments: Any) -> Any:
        return self._ask((method, arguments))

    def close(self) -> None:
        self._pipe.close()
        self._process.kill()
        self._process.wait()

    def events(self, *names: str, since_ns: int = 0) -> list[Event]:
        """What the controller received and did. Fetching thousands pauses its stream for milliseconds.

        servoL (pose, speed, acceleration, time, lookahead, gain), servoJ (the same with joints), servoStop,
        setTcp, setPayload, setWatchdog, zeroFtSensor, watchdog (it tripped), protective_stop (one that the
        controller raised itself, and why), script (an upload), program_stopped (why), dashboard (the line),
        robot_api (the method and path), connect and bad_request (the port), and gripper (the registers
        set).
        """
        return self._call("events", names, since_ns)

    def states(self, since_ns: int = 0) -> list[SentState]:
        """The state packets that were sent."""
        return self._call("states", since_ns)

    def pose(self) -> tuple[float, ...]:
        """Of the active tool."""
        return self._call("get", "state").pose

    def flange(self) -> tuple[float, ...]:
        """Where the arm physically is, whichever tool is active."""
        return self._call("get", "flange")

    def joint(self) -> tuple[float, ...]:
        return self._call("get", "state").joint

    def velocity(self) -> tuple[float, ...]:
        return self._call("get", "state").pose_vel

    def program_paused(self) -> bool:
        return self._call("get", "runtime_state") == PAUSED

    def program_running(self) -> bool:
        return self._call("get", "runtime_state") == PLAYING

    def protective_stop(self, program: str = "paused") -> None:
        """Whether a real robot's program is then "paused", "stopped" or "playing" is not known."""
        self._halt(3, {"paused": PAUSED, "stopped": STOPPED, "playing": PLAYING}[program])

    def safeguard_stop(self) -> None:
        self._halt(5, PAUSED)

    def emergency_stop(self) -> None:
        self._halt(7, PAUSED)

    def _halt(self, safety_mode: int, runtime_state: int) -> None:
        changes = {"safety_mode": safety_mode}
        if self.program_running() and runtime_state != STOPPED:
            changes["runtime_state"] = runtime_state
        self._call("set", "robot", changes)
        if runtime_state == STOPPED:
            self._call("tell_robot", "stop_program", "safety")

    def clear_stop(self) -> None:
        """The operator clears the stop on the pendant."""
        self._call("set", "robot", {"safety_mode": 1})

    def run_program(self) -> None:
        """The operator presses Play on the pendant."""
        self._call("tell_robot", "play")

    def stop_program(self) -> None:
        """The operator presses Stop on the pendant."""
        self._call("tell_robot", "stop_program", "pendant")

    def power(self, on: bool) -> None:
        self._call("set", "robot", {"robot_mode": 7 if on else 3})
        if not on:
            self._call("tell_robot", "stop_program", "power")

    def move_by_hand(self, flange: Sequence[float]) -> None:
        self._call("tell_robot", "move_by_hand", flange)

    def miscalibrate(self, base_m: Sequence[float] = ZERO[:3], joint_rad: Sequence[float] = ZERO) -> None:
        """How far the arm's factory calibration, which its controller uses, is from the published one."""
        self._call("tell_robot", "miscalibrate", base_m, joint_rad)

    def let_api_stop(self, *programs: str) -> None:
        """Whether PolyScope X's Robot API ends a script that is "playing", or "paused", is not known."""
        states = {"playing": PLAYING, "paused": PAUSED}
        self._call("set", "server", {"api_stops": [states[program] for program in programs]})

    def move_api_stop(self, path: str) -> None:
        """The Robot API then redirects its stop to this path."""
        self._call("set", "server", {"stop_path": path})

    def leave_tool(self, tcp: Sequence[float]) -> None:
        """Make another tool active until the next program starts, as an earlier program may have."""
        self._call("set", "robot", {"tcp": tuple(tcp)})

    def block(self, blocked: bool = True) -> None:
        """The arm stops following its targets."""
        self._call("set", "arm", {"blocked": blocked})

    def set_wrench(self, wrench: Sequence[float]) -> None:
        """What truly acts on the flange."""
        self._call("set", "sensor", {"contact": tuple(wrench)})

    def drift_sensor(self, bias: Sequence[float]) -> None:
        """An error with the flange's axes."""
        self._call("set", "sensor", {"bias": tuple(bias)})

    def mount_payload(self, true_kg: float, pendant: Sequence[float]) -> None:
        """`pendant` is the mass and the centre of gravity that the controller is told of."""
        self._call("set", "sensor", {"carried_kg": true_kg, "payload": tuple(pendant)})

    def set_pendant_tool(self, tcp: Sequence[float]) -> None:
        self._call("set", "robot", {"tcp": tuple(tcp), "pendant_tcp": tuple(tcp)})

    def set_slider(self, fraction: float) -> None:
        self._call("set", "robot", {"slider": fraction})

    def reduced_mode(self) -> None:
        """It halves the arm's speed, until `clear_stop`."""
        self._call("set", "robot", {"safety_mode": 2})

    def switch_service(self, port: int, on: bool) -> None:
        """As under Settings > Security > Services."""
        self._call("switch_service", port, on)

    def jump_clock(self, seconds: float) -> None:
        self._call("set", "robot", {"clock_s": self._call("get", "clock_s") + seconds})

    def drop_link(self, stay_down: bool = False) -> None:
        """Close every connection. With `stay_down`, refuse new ones until `restore_link`."""
        self._call("drop_link", stay_down)

    def go_silent(self) -> None:
        """Neither read nor send, like a pulled cable. The watchdog still runs."""
        self._call("set", "server", {"silent": True})

    def freeze_stream(self) -> None:
        """Send no state, but go on obeying."""
        self._call("set", "server", {"frozen": True})

    def slow_stream(self, factor: int) -> None:
        self._call("set", "server", {"slowdown": factor})

    def delay_stream(self, seconds: float) -> None:
        """Deliver state late, while the control connection stays prompt."""
        self._call("set", "server", {"delay_ns": round(seconds * 1e9)})

    def restore_link(self) -> None:
        """End a drop, silence, freeze, slowdown or delay."""
        self._call("restore_link")

    def hold_registers(self, held: bool = True) -> None:
        """As an enabled fieldbus does."""
        self._call("set", "server", {"registers_in_use": held})

    def local_mode(self, local: bool = True) -> None:
        self._call("set", "server", {"local_mode": local})

    def power_gripper(self, on: bool) -> None:
        """Without power it reports nothing, and it comes back inactive."""
        self.set_gripper(powered=on, ACT=0, STA=0, GTO=0)

    def set_gripper(self, **registers: int | str) -> None:
        """Force what the gripper reports, such as FLT=14 or POS="?"."""
        self._call("set", "gripper", registers)
