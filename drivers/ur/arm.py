"""A Universal Robots arm, through ur-rtde.

The control interface reports success on a dead link, so health is judged from the state stream alone.
"""

import math
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from recorder.device import (
    Arm,
    ArmState,
    Context,
    DeviceError,
    Finding,
    Found,
    Gripper,
    Kinematics,
    SetupError,
    import_library,
)
from recorder.model.measured import ROBOTIQ_85, ROBOTIQ_140, measured
from recorder.model.ur import UR5E, URKinematics
from recorder.pose import turn_between
from recorder_drivers.ur.control import NO_REALTIME, PROGRAM_STOP_S, Control
from recorder_drivers.ur.model import UNLISTED, find_model
from recorder_drivers.ur.options import UROptions
from recorder_drivers.ur.payload import LostReading
from recorder_drivers.ur.queries import (
    POLYSCOPE_X,
    check_registers,
    check_remote_control,
    check_services,
    controller_version,
    stop_program,
)
from recorder_drivers.ur.robotiq import RobotiqGripper
from recorder_drivers.ur.script import STILL_LOADED, ScriptWatch
from recorder_drivers.ur.tool import Tool

SILENT_LINK_S = 1.0  # well before ur-rtde starts to reconnect by itself, at 2.5 s
CAUSE_WAIT_S = 0.1
_LONGEST_85_M = 0.21  # from the flange, a 2F-85's fingertips are 0.17 m out, and a 2F-140's 0.24 m
SAME_POSE_M, SAME_POSE_RAD = 0.001, 0.005
FRESH_S, FORCE_SAMPLES = 0.05, 20
ROBOT_RUNNING, PROGRAM_STOPPED, PROGRAM_PLAYING, REDUCED_MODE = 7, 1, 2, 2
VARIABLES = [
    *("timestamp", "actual_TCP_pose", "actual_TCP_speed", "actual_q", "actual_qd", "actual_TCP_force"),
    *("robot_mode", "safety_mode", "runtime_state", "speed_scaling", "target_speed_fraction"),
]
EMERGENCY = "emergency stop: release it, and start the robot on the pendant"
SAFETY_STOPS = {
    3: "protective stop: remove the cause, and clear it on the pendant",
    4: "recovery mode: bring the arm back within its limits on the pendant",
    5: "safeguard stop: clear the safeguard",
    6: EMERGENCY,
    7: EMERGENCY,
}


def _rounded(values: Sequence[float]) -> list[float]:
    return [round(value, 4) + 0.0 for value in values]  # adding zero turns -0.0 into 0.0


class URArm(Arm):
    options_type = UROptions
    options: UROptions
    action_spaces = ("pose", "joint")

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
        self._script = ScriptWatch(context)
        self._stop_proven = False
        self._lost_reading = LostReading(context)
        # The model and the controller's tool are learnt at each enable, from the control script.
        self._kinematics = URKinematics(UNLISTED, options.lengths_m) if options.lengths_m else UR5E
        self.knows_model = bool(options.lengths_m or context.robot)
        self._active_tool: Sequence[float] | None = None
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
        findings = [*check_services(host, self._version), check_remote_control(host, self._version)]
        if self._modes["runtime_state"] == PROGRAM_STOPPED:
            return [*findings, check_registers(host)]
        text = "not probed, as the robot has a program under way; `recorder enable` would stop it"
        return [*findings, Finding("registers", "warn", text, "Stop it on the pendant, and check again.")]

    def open(self) -> dict[str, Any]:
        options = self.options
        library = import_library("rtde_receive", extra="ur")
        self._control_library = import_library("rtde_control", extra="ur")
        # Only the first try asks: after a long outage, a running program could be someone else's.
        died_in_control = self._script.take_mark()
        version = self._version = controller_version(options.host)
        # Not a method: in a cycle, ur-rtde's slow destructor would run whenever the collector does.
        self._stop_program = partial(stop_program, options.host, version)
        name = ".".join(map(str, version))
        if (5, 0) <= version[:2] < (5, 4):
            raise SetupError(f"ur-rtde crashes on PolyScope {name}.", fix="Update the robot to 5.4 or later.")
        if version[0] >= POLYSCOPE_X and version < (10, 11):
            raise SetupError(
                f"PolyScope X {name} cannot be asked to stop a script, so one that a safety stop had paused "
                "would move the arm at Play.",
                fix="Update the robot to 10.11 or later.",
            )
        if version[0] < 5 and options.rate_hz > 125:
            raise SetupError(f"This CB3 controller ({name}) runs at 125 Hz.", fix="Set rate_hz = 125.")
        self._reports_payload = version >= ((3, 11) if version[0] < 5 else (5, 5, 1))
        variables = VARIABLES + ["payload", "payload_cog"] * self._reports_payload
        self._lost_reading.load()
        try:
            self._receive = library.RTDEReceiveInterface(
                options.host, float(options.rate_hz), variables, rt_priority=NO_REALTIME
            )
        except RuntimeError as error:
            raise DeviceError(f"Cannot read the robot at {options.host} ({error}).") from error
        self._lost, self._stamp_s, self._heard_s = None, 0.0, time.monotonic()
        self._next_state()
        if died_in_control and self._modes["runtime_state"] != PROGRAM_STOPPED:
            # Our script is paused, or its watchdog was not yet armed.
            self._script.uploaded()
            self._script.released(self._stop_program)
            self._stop_program()
        return {
            "host": options.host,
            "controller_version": name,
            "tcp_offset": options.tcp_offset and list(options.tcp_offset),
            "payload_kg": options.payload_kg,
            "payload_cog_m": options.payload_cog_m and list(options.payload_cog_m),
            "expected_lag_s": options.lookahead_s,
            "wrench_at": "the flange" if version[0] >= 5 else "estimated from motor currents, with no sensor",
        }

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
                self._script.observe(stopped=modes["runtime_state"] == PROGRAM_STOPPED)
                state.stop = self._why_stopped(**modes)
                if self._script.overdue:
                    state.stop = f"{state.stop}. Also, {STILL_LOADED}" if state.stop else STILL_LOADED
                state.wrench = self._lost_reading.restore(state.wrench, state.joint)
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
        return "the robot's control program stopped: read the pendant's log, then reset and enable"

    def _next_state(self) -> ArmState:
        while (state := self.read()) is None:  # which raises if the link stays silent
            time.sleep(0.001)
        return state

    def engage(self) -> None:
        self.release()
        if self._released is not None and not self._released.wait_disconnected(3.0):
            self._lost = f"The control link to the robot at {self.options.host} is stuck."
            raise DeviceError(self._lost)
        self._released = None
        self.read()  # pass over an old packet: ur-rtde never returns if it connects to a silent robot
        if stop := self._next_state().stop:
            raise DeviceError(stop)
        options = self.options
        for finding in check_services(options.host, self._version):
            if finding.status == "fail":
                raise DeviceError(f"The robot's {finding.text}.", fix=f"{finding.fix}")
        is_x = self._version[0] >= POLYSCOPE_X
        if is_x and (mode := check_remote_control(options.host, self._version)).status == "fail":
            raise DeviceError("The robot is in local mode.", fix=f"{mode.fix}")  # elsewhere, ur-rtde asks
        control = Control(self._control_library, options.host, options.rate_hz, self._stop_program)
        self._control = control
        self._script.uploaded()
        try:
            self._tool = None
            control.upload_script()
            if is_x and not self._stop_proven:
                self._prove_stop(control)
            self._wait_for_tool_frame(control)
            self._active_tool = tool = control.call("getTCPOffset")
            self._kinematics = find_model(control, options.lengths_m, cb3=self._version[0] < 5)
            self.joint_limits_rad, self.knows_model = self._kinematics.joint_limits_rad, True
            if options.tcp_offset is not None:
                self._tool = Tool(tool, options.tcp_offset)
            self._set_payload(control)
            control.arm_watchdog(options.watchdog_hz)
        except DeviceError:
            self.release()
            raise
        self._engaged, self._program_lost_s = True, None
        self._stamp_s = math.nan  # so that the next read gives a state, even if no packet came since

    def _prove_stop(self, control: Control) -> None:
        """Only the Robot API can end a paused script, and UR does not say that it ends ours. So try it."""
        self._wait_for_tool_frame(control)  # so that the stream's next "stopped" is the answer
        self._stop_program()
        deadline = time.monotonic() + PROGRAM_STOP_S
        while self._modes["runtime_state"] != PROGRAM_STOPPED and time.monotonic() < deadline:
            self._next_state()
        if self._modes["runtime_state"] != PROGRAM_STOPPED:
            raise DeviceError(
                "The Robot API did not stop our script, so one that a safety stop had paused could move the "
                "arm at Play.",
                fix="Switch the pendant to Remote Control. If it is already, update PolyScope X.",
            )
        self._stop_proven = True
        control.end_program()  # ur-rtde has a stream of its own, and crashes here if that shows a program
        control.upload_script()

    def _payload(self) -> list[float] | None:
        """The controller's mass and centre of gravity, if it reports them."""
        rtde = self._receive
        return _rounded([rtde.getPayload(), *rtde.getPayloadCog()]) if self._reports_payload else None

    def _set_payload(self, control: Control) -> None:
        """Give the controller the rig's payload, unless it has it, and keep the wrench as it was."""
        mass_kg, centre_m = self.options.payload_kg, self.options.payload_cog_m
        if (
            mass_kg is None
            or centre_m is None
            or self._payload() == (wanted := _rounded([mass_kg, *centre_m]))
        ):
            return
        before = self._mean_wrench()
        # ur-rtde's script takes a centre of exactly zero to mean the one that the controller already has.
        control.call("setPayload", mass_kg, list(centre_m) if any(centre_m) else [0.0, 0.0, 1e-9])
        deadline = time.monotonic() + 0.5  # the state stream may lag
        while self._payload() != wanted and time.monotonic() < deadline:
            self._next_state()
        if self._version[0] >= 5:
            jump = [a - b for a, b in zip(before, self._mean_wrench(), strict=True)]
            self._lost_reading.add(jump, self._next_state().joint)

    def _mean_wrench(self) -> list[float]:
        wrenches = [self._next_state().wrench for _ in range(FORCE_SAMPLES)]
        return [sum(column) / FORCE_SAMPLES for column in zip(*wrenches, strict=True)]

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
        raise DeviceError(
            "The robot's reported pose did not settle.", fix="Let the arm come to rest, then enable."
        )

    def servo(self, pose: Sequence[float]) -> None:
        self._check_target(pose)
        self._send("servoL", self._tool.target(pose) if self._tool else pose)

    def servo_joint(self, joint: Sequence[float]) -> None:
        self._check_target(joint)
        self._send("servoJ", joint)

    def _check_target(self, target: Sequence[float]) -> None:
        if len(target) != 6 or not all(map(math.isfinite, target)):  # ur-rtde would send it
            raise DeviceError(f"Refused the target {list(target)}: it must be six finite numbers.")

    def _send(self, method: str, target: Sequence[float]) -> None:
        if self._control is None or self._lost:
            raise DeviceError(self._lost or "The arm was sent a target while not enabled.")
        options = self.options
        if self._program_lost_s is None and not self._control.servo(
            method, target, options.lookahead_s, options.gain
        ):
            self._program_lost_s = self._stamp_s

    def release(self) -> None:
        control, self._control, self._engaged = self._control, None, False
        if control is not None:
            self._released = control
            self._script.released(self._stop_program)
            # A packet that has not been read yet counts too, in case it was this process that stalled.
            unread = not self._lost and self._receive.getTimestamp() != self._stamp_s
            fresh = unread or (not self._lost and time.monotonic() - self._heard_s < FRESH_S)
            control.stop(self._speed if fresh else None)

    def _speed(self) -> float:
        velocity = self._receive.getActualTCPSpeed()
        return max(math.hypot(*velocity[:3]), math.hypot(*velocity[3:]))

    def close(self) -> None:
        self.release()
        if self._released is not None:
            self._released.wait_stopped(1.0)
        if self._lost:
            return  # ur-rtde blocks or crashes when let go of now, and the process is about to end
        if self._receive is not None and self._receive.isConnected():
            self._receive.disconnect()
        if self._released is not None:
            self._released.wait_disconnected(1.0)

    def detail(self) -> dict[str, Any]:
        return {**self._modes, "tool": "tcp_offset" if self._tool else "the controller's active TCP"}

    def kinematic_model(self) -> Kinematics:
        if not self._gripper:
            return self._kinematics
        # The gripper does not say its size, but its tool's point does.
        tool = self.options.tcp_offset or self._active_tool or (0.0,)
        size = ROBOTIQ_140 if math.hypot(*tool[:3]) > _LONGEST_85_M else ROBOTIQ_85
        return self._kinematics.carrying(measured()[size])

    def controller_settings(self) -> dict[str, Any]:
        rtde = self._receive
        settings: dict[str, Any] = {
            "speed_slider": round(rtde.getTargetSpeedFraction(), 2),
            "reduced_mode": self._modes["safety_mode"] == REDUCED_MODE,
        }
        if (
            self._engaged
            and self._modes["runtime_state"] == PROGRAM_PLAYING
            and not self._why_stopped(**self._modes)
        ):
            settings["speed_scaling"] = round(rtde.getSpeedScaling(), 2)  # it is 0 while no program runs
        if self._active_tool is not None:
            settings["model"], settings["tool"] = self._kinematics.model, _rounded(self._active_tool)
            if self.options.lengths_m:
                settings["lengths_m"] = list(self._kinematics.lengths_m)
            settings["rig_tool"] = self.options.tcp_offset and list(self.options.tcp_offset)
        if payload := self._payload():
            settings["payload_kg"], settings["payload_cog_m"] = payload[0], payload[1:]
        return settings

    def live_findings(self) -> list[Finding]:
        settings, found = self.controller_settings(), []
        trails = "so the arm trails its actions"
        if (slider := settings["speed_slider"]) < 1:
            text = f"the pendant's speed slider is at {slider:.0%}, {trails}"
            found.append(
                Finding("speed_slider", "warn", text, "Set it to 100%, and lower max_speed_m_s instead.")
            )
        if settings["reduced_mode"]:
            text = "the robot is in reduced mode, which may slow it"
            found.append(Finding("reduced_mode", "warn", text, "See its safety planes and inputs."))
        if (scaling := settings.get("speed_scaling", 1)) < 0.95:
            text = f"the controller has slowed the arm to {scaling:.0%}, {trails}"
            found.append(
                Finding("speed_scaling", "warn", text, "Keep max_speed_m_s under its safety limits.")
            )
        if self._script.overdue:
            found.append(Finding("script", "warn", STILL_LOADED))
        return found

    def gripper(self) -> Gripper | None:
        return self._gripper
