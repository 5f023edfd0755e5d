"""A simulated arm that pushes a block. It has no thread: time advances when it is read or commanded."""

import math
import random
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import cycle
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta

from recorder.device import (
    Arm,
    ArmOptions,
    ArmState,
    Context,
    DeviceError,
    Extra,
    Gripper,
    Kinematics,
    Options,
    SetupError,
)
from recorder.pose import Quat, displacement, multiply, to_quat, to_rotvec

from .clock import DeviceClock
from .faults import Faults
from .gripper import SimGripper
from .options import SimOptions
from .world.bodies import BODIES, Body, Stance
from .world.scene import MOST_JOINTS, SceneReader, SceneWriter, Snapshot
from .world.task import Task

_LAG_S = 0.05
_RESTING_SCENE_NS, _MOVING_SCENE_NS = 10_000_000, 3_000_000  # its readers interpolate between snapshots
_STILL = (0.0,) * 6
_TABLE_N_PER_M = 10_000.0
_FAULT_FORCE_N = 200.0
_STOPPED = "protective stop (a simulated fault); it clears when the fault ends"


class ArmSimOptions(SimOptions, kw_only=True, frozen=True):
    fault_kinds: ClassVar[tuple[str, ...]] = (
        *SimOptions.fault_kinds,
        *("clock_jump", "protective_stop", "blocked", "force"),
    )
    scene: bool = False
    board: Literal["table", "tool"] | None = None
    square_mm: Annotated[float, Meta(ge=5, le=200)] = 35.0  # as the board came out of the printer


class SimArmOptions(ArmOptions, kw_only=True, frozen=True):
    model: Literal["ur5e", "fr3", "panda", "so101"] = "ur5e"
    gripper: bool = False
    sim: ArmSimOptions = ArmSimOptions()


def _stance(options: SimArmOptions, context: Context) -> Stance | None:
    if context.robot is None:
        return None
    if options.model != "ur5e":
        raise SetupError("its `urdf` says which arm it is. Remove `model`.")
    if (joints := len(context.robot.joint_names)) > MOST_JOINTS:
        raise SetupError(f"it has {joints} joints, and at most {MOST_JOINTS} are simulated. Check tool_link.")
    from .world.standing import stance_of  # scipy is slow to import

    return stance_of(context.robot)


class SimArm(Arm):
    options_type = SimArmOptions
    simulated = True
    stands_where_told = True
    options: SimArmOptions

    def __init__(self, options: SimArmOptions, context: Context) -> None:
        super().__init__(options, context)
        self._stance = _stance(options, context)
        self._body = body = Body.of(self._stance) if self._stance else BODIES[options.model]
        self._kinematics = body.with_tool(gripper=options.gripper)
        self.joint_limits_rad, self.has_wrench = body.kinematics.joint_limits_rad, body.has_wrench
        self.action_spaces = ("pose", "joint") if len(self.joint_limits_rad) >= 6 else ("joint",)
        self._gripper = SimGripper(Options(), context) if options.gripper else None
        self._task = Task(f"task {context.name} {options.sim.seed}")
        self._faults = Faults(options.sim.faults, context)
        self._scene: SceneWriter | None = None
        self._engaged_ns = 0
        self._target: tuple[float, ...] | None = None
        self._target_is_joints = False

    def open(self) -> dict[str, Any]:
        self._faults.poll(time.monotonic_ns())
        reader = SceneReader(self.context, self.context.name)
        last = reader.latest()
        reader.close()
        body = self._body
        self._joint = last.joint if last else body.first_joints(raised=bool(self.options.sim.board))
        pose = body.tool_pose(self._joint)
        self._tool = pose[:3]
        if last:
            task = self._task
            task.block, task.goal, task.at_goal = last.block, last.goal, last.at_goal
            task.placed, task.solved = last.placed, last.solved
            if self._gripper:
                self._gripper.rest_at(max(last.gripper, 0.0))
        draw = random.Random(f"noise {self.context.name} {self.options.sim.seed}")
        self._noise = cycle([draw.uniform(-1, 1) for _ in range(1009)])
        self._clock = DeviceClock(self.options.sim, self.context, self.options.rate_hz, time.monotonic_ns())
        self._tick = -1
        self._scene_due_ns, self._was_moving = 0, False
        self._shown_tool, self._push_n = body.to_task(self._tool), (0.0, 0.0)
        self._faced: Sequence[float] | None = None  # a commanded rotation that has been reached
        self._set_rotation(to_quat(pose[3:]))
        self._in_flight: deque[tuple[int, ArmState]] = deque(maxlen=4096)
        self._sent: ArmState | None = None
        self._scene = SceneWriter(self.context)
        self._model = self._scene.introduce(self._stance) if self._stance else self.options.model
        facts = {"model": f"simulated {body.kinematics.model}", "tool_length_m": body.tool_m}
        return facts | {"wrench_at": "the tool's tip"} if self.has_wrench else facts

    def close(self) -> None:
        self.release()
        if self._scene is not None:
            self._scene.close()
            self._scene = None

    def extras(self) -> Sequence[Extra]:
        extras = [Extra("true_time", units="s", is_clock=True)] if self.options.sim.truth else []
        if self.options.sim.scene:
            extras += [Extra("block_xy", (2,), units="m"), Extra("goal_xy", (2,), units="m")]
        return extras

    def true_time_key(self) -> str | None:
        """The array that holds each state's true time. `recorder demo` asks for it."""
        return f"{self.context.name}_true_time" if self.options.sim.truth else None

    def detail(self) -> dict[str, Any]:
        return {"solved": self._task.solved, "at_goal": self._task.at_goal}

    def gripper(self) -> Gripper | None:
        return self._gripper

    def kinematic_model(self) -> Kinematics:
        return self._kinematics

    def safety_defaults(self) -> Mapping[str, Any]:
        return self._body.safety

    def controller_settings(self) -> dict[str, Any]:
        return {"model": self._body.kinematics.model}

    def read(self) -> ArmState | None:
        self._faults.poll(time.monotonic_ns())
        now_ns = time.monotonic_ns()
        if not self._engaged_ns:
            for missed_ns in self._clock.missed_ns(self._tick, now_ns, is_faulty=bool(self._faults.active)):
                self._advance(missed_ns)
        self._advance(now_ns)
        state = None
        while self._in_flight and self._in_flight[0][0] <= now_ns:
            state = self._in_flight.popleft()[1]
        return state

    def engage(self) -> None:
        if "protective_stop" in self._faults.active:
            raise DeviceError(_STOPPED)
        self._target = None
        self._task.place(self._body.to_task(self._tool))
        self._engaged_ns = time.monotonic_ns()

    def servo(self, pose: Sequence[float]) -> None:
        self._aim(pose, is_joints=False)

    def servo_joint(self, joint: Sequence[float]) -> None:
        self._aim(joint, is_joints=True)

    def _aim(self, target: Sequence[float], *, is_joints: bool) -> None:
        self._advance(time.monotonic_ns())  # a command must not act on ticks that came before it
        if self._engaged_ns:
            self._target, self._target_is_joints = tuple(target), is_joints

    def release(self) -> None:
        self._engaged_ns = 0
        self._target = None

    def _advance(self, now_ns: int) -> None:
        tick = self._clock.last_tick(now_ns)
        if tick <= self._tick or self._scene is None:
            return
        dt_s = (tick - self._tick) * self._clock.period_ns / 1e9
        self._tick, time_ns = tick, self._clock.tick_ns(tick)
        faults, task, target = self._faults.active, self._task, self._target
        stop = _STOPPED if "protective_stop" in faults else None
        if stop:
            self.release()
        velocities = None
        if target and not stop and "blocked" not in faults:
            velocities = (self._follow_joints if self._target_is_joints else self._follow)(target, dt_s)
        pose_vel, joint_vel = velocities or (_STILL, (0.0,) * len(self._joint))
        if bool(velocities) != self._was_moving or time_ns >= self._scene_due_ns:
            self._advance_scene(self._scene, time_ns, is_moving=bool(velocities))
        body, (fx, fy) = self._body, self._push_n
        fz = _FAULT_FORCE_N if "force" in faults else 0.0
        if target and self._tool[2] < 1e-4:
            fz -= min((body.tool_pose(target) if self._target_is_joints else target)[2], 0.0) * _TABLE_N_PER_M
        if faults and self._faults.loses(tick):
            return

        extras: dict[str, Sequence[float]] = {}
        if self.options.sim.truth:
            extras["true_time"] = (time_ns / 1e9,)
        if self.options.sim.scene:
            extras["block_xy"], extras["goal_xy"] = body.to_base(task.block)[:2], body.to_base(task.goal)[:2]
        device_ns = self._clock.device_ns(time_ns) + self._faults.jump_ns
        if "freeze" in faults and self._sent:
            self._sent = replace(self._sent, device_ns=device_ns)
        else:
            noise = self._noise
            pose = self._tool + self._noisy_rotvecs[next(noise) > 0]
            wrench = (fx + 0.1 * next(noise), fy + 0.1 * next(noise), fz + 0.1 * next(noise), 0.0, 0.0, 0.0)
            self._sent = ArmState(
                pose, pose_vel, self._joint, joint_vel, wrench * self.has_wrench, device_ns, stop, extras
            )
        self._in_flight.append((self._clock.arrival_ns(time_ns), self._sent))

    def _advance_scene(self, scene: SceneWriter, time_ns: int, *, is_moving: bool) -> None:
        """Let the tool push the block, and show both to those who watch."""
        self._scene_due_ns = time_ns + (_MOVING_SCENE_NS if is_moving else _RESTING_SCENE_NS)
        task, start, tool = self._task, self._shown_tool, self._body.to_task(self._tool)
        self._push_n = task.push(start, tool) if tool != start else (0.0, 0.0)
        self._shown_tool, self._was_moving = tool, is_moving
        task.judge(tool, time_ns)
        grip = self._gripper.read() if self._gripper else -1.0
        progress = (self._engaged_ns, task.placed, task.solved, task.at_goal)
        props = (self.options.sim.square_mm / 1000, self._model, self.options.sim.board or "")
        scene.write(Snapshot(time_ns, self._joint, tool, task.block, task.goal, grip, *progress, *props))

    def _set_rotation(self, quat: Quat) -> None:
        self._quat, self._rotvec = quat, to_rotvec(quat)
        # At half a turn w is zero, so noise in it flips the rotation vector's sign, as on a UR.
        x, y, z, w = quat
        self._noisy_rotvecs = (to_rotvec((x, y, z, w - 5e-6)), to_rotvec((x, y, z, w + 5e-6)))

    def _follow(self, target: Sequence[float], dt_s: float) -> tuple[Sequence[float], Sequence[float]] | None:
        """Close on the target with a first-order lag. Return the tool and joint velocities, if it moved."""
        x, y, z = self._tool
        dx, dy, dz = target[0] - x, target[1] - y, max(target[2], 0.0) - z
        turning = target[3:] != self._faced
        if turning:
            a, b, c, w = self._quat
            rx, ry, rz = to_rotvec(multiply(to_quat(target[3:]), (-a, -b, -c, w)))
            # The dead band exceeds the noise: holding a measured pose must not count as a move.
            turning = math.hypot(rx, ry, rz) > 3e-5
            self._faced = None if turning else target[3:]
        if not turning and math.hypot(dx, dy, dz) < 1e-7:
            return None
        share = 1 - math.exp(-dt_s / _LAG_S)
        tool = (x + dx * share, y + dy * share, z + dz * share)
        if turning:
            quat = multiply(to_quat((rx * share, ry * share, rz * share)), self._quat)
        else:
            rx = ry = rz = 0.0
        joint = self._body.joints_for(tool + (to_rotvec(quat) if turning else self._rotvec), self._joint)
        if joint is None:  # at full stretch
            return None
        joint_vel = [(new - old) / dt_s for new, old in zip(joint, self._joint, strict=True)]
        self._tool, self._joint = tool, joint
        if turning:
            self._set_rotation(quat)
        rate = share / dt_s
        return (dx * rate, dy * rate, dz * rate, rx * rate, ry * rate, rz * rate), joint_vel

    def _follow_joints(
        self, target: Sequence[float], dt_s: float
    ) -> tuple[Sequence[float], Sequence[float]] | None:
        """As `_follow`, but each joint lags by itself, and the table stops them all."""
        way = [end - angle for end, angle in zip(target, self._joint, strict=True)]
        if max(map(abs, way)) < 1e-7:
            return None
        share = 1 - math.exp(-dt_s / _LAG_S)
        joint = tuple(angle + rad * share for angle, rad in zip(self._joint, way, strict=True))
        pose = self._body.tool_pose(joint)
        if pose[2] < self._tool[2] < 1e-4:
            return None
        moved = displacement(self._tool + self._rotvec, pose)
        self._tool, self._joint, self._faced = pose[:3], joint, None
        self._set_rotation(to_quat(pose[3:]))
        return [value / dt_s for value in moved], [rad * share / dt_s for rad in way]
