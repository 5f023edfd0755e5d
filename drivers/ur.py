"""A Universal Robots arm, through ur-rtde.

The control interface reports success on a dead link, so health is judged from the state stream alone.
"""

import contextlib
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from recorder.device import (
    Arm,
    ArmOptions,
    ArmState,
    Context,
    DeviceError,
    Finding,
    Found,
    Gripper,
    SetupError,
    import_library,
)
from recorder.pose import turn_between

from .robotiq import RobotiqGripper
from .ur_control import NO_REALTIME, Control, stop_program
from .ur_kinematics import singularity_margin
from .ur_queries import check_registers, check_remote_control, controller_version
from .ur_tool import Tool

SILENT_LINK_S = 1.0  # well before ur-rtde starts to reconnect by itself, at 2.5 s
CAUSE_WAIT_S = 0.1
SAME_POSE_M, SAME_POSE_RAD = 0.001, 0.005
ROBOT_RUNNING, PROGRAM_STOPPED, PROGRAM_PLAYING = 7, 1, 2
VARIABLES = [
    *("timestamp", "actual_TCP_pose", "actual_TCP_speed", "actual_q", "actual_qd", "actual_TCP_force"),
    *("robot_mode", "safety_mode", "runtime_state"),
]
EMERGENCY = "emergency stop: release it, and start the robot on the pendant"
SAFETY_STOPS = {
    3: "protective stop: remove the cause, and clear it on the pendant",
    4: "recovery mode: bring the arm back within its limits on the pendant",
    5: "safeguard stop: clear the safeguard",
    6: EMERGENCY,
    7: EMERGENCY,
}


class UROptions(ArmOptions, kw_only=True, frozen=True):
    host: Annotated[str, Meta(min_length=1)]
    tcp_offset: tuple[float, float, float, float, float, float] | None = None  # None keeps the pendant's
    payload_kg: Annotated[float, Meta(ge=0, le=35)] | None = None
    payload_cog_m: tuple[float, float, float] | None = None
    gripper: Literal["robotiq"] | None = None
    gripper_speed: Annotated[float, Meta(ge=0, le=1)] = 1.0
    gripper_force: Annotated[float, Meta(ge=0, le=1)] = 0.2
    lookahead_s: Annotated[float, Meta(ge=0.03, le=0.2)] = 0.1
    gain: Annotated[float, Meta(ge=100, le=2000)] = 300.0
    watchdog_hz: Annotated[float, Meta(ge=1, le=50)] = 10.0

    def __post_init__(self) -> None:
        if self.rate_hz not in (125, 500):
            raise ValueError("rate_hz must be 125 or 500 for a UR (125 on a CB3)")
        if (self.payload_kg is None) != (self.payload_cog_m is None):
            raise ValueError("give payload_kg and payload_cog_m together, or neither to keep the pendant's")
        for key in ("tcp_offset", "payload_cog_m"):
            values = getattr(self, key) or ()
            if not all(map(math.isfinite, values)) or math.hypot(*values[:3]) > 2:
                raise ValueError(f"{key} must be finite, and within 2 m of the flange (it is in metres)")


class URArm(Arm):
    options_type = UROptions
    options: UROptions

    def __init__(self, options: UROptions, context: Context) -> None:
        super().__init__(options, context)
        self._receive: Any = None
        self._control: Control | None = None
        self._released: Control | None = None  # kept, since destroying it holds the GIL for 0.5 s
        self._tool: Tool | None = None  # known from the first enable on
        self._engaged = False
        self._program_lost_s: float | None = None  # on the controller's clock
        self._lost: str | None = None
        self._stamp_s, self._heard_s = 0.0, 0.0
        self._modes: dict[str, int] = {}
        self._marked = False
        self._mark = context.runtime_dir / f"script-{context.name}.tmp"  # there while our script may run
        self._gripper = None
        if options.gripper:
            self._gripper = RobotiqGripper(options.host, options.gripper_speed, options.gripper_force)

    @classmethod
    def discover(cls, host: str | None) -> list[Found]:
        import_library("rtde_receive", extra="ur")
        if host is None:
            return []
        arm = cls(UROptions(host=host, rate_hz=125), Context("robot", Path()))
        try:
            version = arm.open()["controller_version"]
            state = arm._next_state()
        finally:
            arm.close()
        options = {"host": host} | ({"rate_hz": 125} if arm._version[0] < 5 else {})
        # Until it has been started, a controller's pose need not be where the arm is.
        if arm._modes["robot_mode"] != ROBOT_RUNNING:
            raise DeviceError(f"Cannot tell where the tool is at {host}: {state.stop}.")
        return [Found(f"Universal Robots, controller {version}", options, position_m=tuple(state.pose[:3]))]

    def diagnose(self) -> list[Finding]:
        host = self.options.host
        self._next_state()
        findings = [check_remote_control(host, self._version)]
        if self._modes["runtime_state"] == PROGRAM_STOPPED:
            return [*findings, check_registers(host)]
        text = "not probed, as the robot has a program under way; `recorder enable` would stop it"
        return [*findings, Finding("registers", "warn", text, "Stop it on the pendant, and check again.")]

    def open(self) -> dict[str, Any]:
        options = self.options
        library = import_library("rtde_receive", extra="ur")
        self._control_library = import_library("rtde_control", extra="ur")
        # Only the first try asks: after a long outage, a running program could be someone else's.
        died_in_control = self._take_mark()
        version = self._version = controller_version(options.host)
        name = ".".join(map(str, version))
        if (5, 0) <= version[:2] < (5, 4):
            raise SetupError(f"ur-rtde crashes on PolyScope {name}. Update the robot to 5.4 or later.")
        if version[0] < 5 and options.rate_hz > 125:
            raise SetupError(f"This CB3 controller ({name}) runs at 125 Hz. Set rate_hz = 125.")
        try:
            self._receive = library.RTDEReceiveInterface(
                options.host, float(options.rate_hz), VARIABLES, rt_priority=NO_REALTIME
            )
        except RuntimeError as error:
            raise DeviceError(f"Cannot read the robot at {options.host} ({error}).") from error
        self._lost, self._stamp_s, self._heard_s = None, 0.0, time.monotonic()
        self._next_state()
        if died_in_control and self._modes["runtime_state"] == PROGRAM_PLAYING:
            stop_program(options.host)  # ur-rtde uploaded it again as it died, and it has no watchdog
        return {
            "host": options.host,
            "controller_version": name,
            "tcp_offset": options.tcp_offset and list(options.tcp_offset),
            "payload_kg": options.payload_kg,
            "payload_cog_m": options.payload_cog_m and list(options.payload_cog_m),
        }

    def _take_mark(self) -> bool:
        """Remove the mark, and say whether a process of this daemon had left it."""
        with contextlib.suppress(OSError):
            started_ns = self._mark.read_text()
            self._mark.unlink()
            return started_ns == str(self.context.started_ns)
        return False

    def read(self) -> ArmState | None:
        rtde = self._receive
        if not self._lost and not rtde.isConnected():  # the getters would go on giving old values
            self._lost = f"Lost the link to the robot at {self.options.host}. Check its cable and power."
        if self._lost:
            raise DeviceError(self._lost)
        for _ in range(3):
            now_s, stamp_s = time.monotonic(), rtde.getTimestamp()
            if stamp_s == self._stamp_s:
                if now_s - self._heard_s > SILENT_LINK_S:
                    self._lost = f"The robot at {self.options.host} went silent. Check its cable and power."
                    raise DeviceError(self._lost)
                return None
            state = ArmState(
                pose=rtde.getActualTCPPose(),
                pose_vel=rtde.getActualTCPSpeed(),
                joint=rtde.getActualQ(),
                joint_vel=rtde.getActualQd(),
                wrench=rtde.getActualTCPForce(),
                device_ns=round(stamp_s * 1e9),
            )
            modes = {
                "robot_mode": rtde.getRobotMode(),
                "safety_mode": rtde.getSafetyMode(),
                "runtime_state": rtde.getRuntimeState(),
            }
            if rtde.getTimestamp() == stamp_s:  # else the values are from two packets
                self._stamp_s, self._heard_s, self._modes = stamp_s, now_s, modes
                state.stop = self._why_stopped(**modes)
                if self._marked and self._control is None and modes["runtime_state"] != PROGRAM_PLAYING:
                    self._marked = False
                    self._take_mark()
                if self._tool:
                    state.pose, state.pose_vel = self._tool.measured(state.pose, state.pose_vel)
                return state
        return None

    def _why_stopped(self, robot_mode: int, safety_mode: int, runtime_state: int) -> str | None:
        if safety_mode not in (1, 2):
            return SAFETY_STOPS.get(safety_mode, f"safety fault (mode {safety_mode}): see the pendant")
        if robot_mode != ROBOT_RUNNING:
            return f"the robot is not running (mode {robot_mode}): power it on and release the brakes"
        if self._engaged and runtime_state != PROGRAM_PLAYING:
            self._program_lost_s = -math.inf
        if not self._engaged or (lost_s := self._program_lost_s) is None:
            return None
        # The control link can learn of a safety stop before this stream, which alone can name it.
        if abs(self._stamp_s - lost_s) < CAUSE_WAIT_S:
            return None
        return "the robot's control program stopped (its watchdog, or the pendant): reset and enable"

    def _next_state(self) -> ArmState:
        while (state := self.read()) is None:  # which raises if the link stays silent
            time.sleep(0.001)
        return state

    def engage(self) -> None:
        self.release()
        if self._released is not None and not self._released.wait_stopped(3.0):
            self._lost = f"The control link to the robot at {self.options.host} is stuck."
            raise DeviceError(self._lost)
        self._released = None
        self.read()  # pass over an old packet: ur-rtde never returns if it connects to a silent robot
        if stop := self._next_state().stop:
            raise DeviceError(stop)
        options = self.options
        self._control = control = Control(self._control_library, options.host, options.rate_hz)
        with contextlib.suppress(OSError):
            self._mark.write_text(str(self.context.started_ns))
            self._marked = True
        try:
            if options.payload_cog_m is not None:
                control.call("setPayload", options.payload_kg, list(options.payload_cog_m))
            self._tool = None
            self._wait_for_tool_frame(control)
            if options.tcp_offset is not None:
                self._tool = Tool(control.call("getTCPOffset"), options.tcp_offset)
            control.arm_watchdog(options.watchdog_hz)
        except DeviceError:
            self.release()
            raise
        self._engaged, self._program_lost_s = True, None
        self._stamp_s = math.nan  # so that the next read gives a state, even if no packet came since

    def _wait_for_tool_frame(self, control: Control) -> None:
        """Wait until the state stream shows the tool pose that the control script sees.

        Starting a script can change the active tool, and the stream is another connection that may lag.
        A pose of the old tool, sent back as a target for the new one, would make the arm jump.
        """
        deadline = time.monotonic() + 2.0
        while time.monotonic() < deadline:
            expected = control.call("getForwardKinematics")
            self.read()
            state = self._next_state()
            if state.stop:
                raise DeviceError(state.stop)
            if (
                self._modes["runtime_state"] == PROGRAM_PLAYING
                and math.dist(state.pose[:3], expected[:3]) < SAME_POSE_M
                and math.hypot(*turn_between(state.pose[3:], expected[3:])) < SAME_POSE_RAD
            ):
                return
        raise DeviceError("The robot's reported pose did not settle. Let the arm come to rest, then enable.")

    def servo(self, pose: Sequence[float]) -> None:
        if self._control is None or self._lost:
            raise DeviceError(self._lost or "The arm was sent a target while not enabled.")
        if len(pose) != 6 or not all(map(math.isfinite, pose)):  # ur-rtde would send it
            raise DeviceError(f"Refused the target {list(pose)}: a pose is six finite numbers.")
        if self._program_lost_s is None:
            pose = self._tool.target(pose) if self._tool else pose
            if not self._control.servo(pose, self.options.lookahead_s, self.options.gain):
                self._program_lost_s = self._stamp_s

    def release(self) -> None:
        control, self._control, self._engaged = self._control, None, False
        if control is not None:
            self._released = control
            control.stop()

    def close(self) -> None:
        self.release()
        if self._lost:
            return  # ur-rtde blocks or crashes when let go of now, and the process is about to end
        if self._receive is not None and self._receive.isConnected():
            self._receive.disconnect()
        if self._released is not None:
            self._released.wait_stopped(1.0)

    def detail(self) -> dict[str, Any]:
        return {**self._modes, "tool": "tcp_offset" if self._tool else "the controller's active TCP"}

    def singularity_margin(self, joint: Sequence[float]) -> float:
        return singularity_margin(joint)

    def gripper(self) -> Gripper | None:
        return self._gripper
