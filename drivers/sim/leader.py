"""A scripted operator who watches the simulated arm and does the task through a leader arm."""

import math
import time
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta

from recorder.device import Context, Leader, LeaderReport, Options
from recorder.pose import displacement

from .actuators import FINGERS
from .clock import DeviceClock, Reports
from .faults import Faults
from .options import SimOptions
from .teleop import Hand
from .world.bodies import BODIES
from .world.scene import SceneReader, Snapshot

_REPORT_HZ = 200
_MATCHING_NS = 1_000_000_000  # the operator holds still while the follower closes the gap
_GIVE_UP_RAD = 0.2  # ahead of a follower that does not come, the operator goes back to it
_MATCHING_PER_S, _UPRIGHT_PER_S, _SQUEEZE_PER_S = 10.0, 2.0, 1.5
_WILD_EVERY, _WILD_RAD = 20, 0.5
_CURL_RAD, _CURLING_RAD_S = 0.25, 0.8  # so little and so slow that a hand can meet it at any time


class LeaderSimOptions(SimOptions, kw_only=True, frozen=True):
    fault_kinds: ClassVar[tuple[str, ...]] = (*SimOptions.fault_kinds, "wild", "lost_turn")

    script: bool = True
    gap_rad: Annotated[float, Meta(ge=-3, le=3)] = 0.02


class SimLeaderOptions(Options, kw_only=True, frozen=True):
    model: Literal["arm", "hand"] = "arm"
    sim: LeaderSimOptions = LeaderSimOptions()


class LeaderOperator:
    """Moves the leader's joints and trigger by what the operator sees. No I/O."""

    def __init__(self, seed: str, options: LeaderSimOptions) -> None:
        self._hand, self._options = Hand(seed), options
        self.joint: Sequence[float] = ()
        self.trigger = 0.0
        self._resume_ns = 0

    def move(self, scene: Snapshot, now_ns: int, dt_s: float) -> None:
        if not self.joint or not scene.engaged_ns:
            self.joint = (scene.joint[0] + self._options.gap_rad, *scene.joint[1:])
            self.trigger, self._resume_ns = max(scene.gripper, 0.0), 0
        if not scene.engaged_ns or not self._options.script or now_ns < scene.engaged_ns + _MATCHING_NS:
            return
        way = [follower - angle for follower, angle in zip(scene.joint, self.joint, strict=True)]
        if max(map(abs, way)) > _GIVE_UP_RAD:
            self._resume_ns = now_ns + _MATCHING_NS
        if now_ns < self._resume_ns:
            velocity = [rad * _MATCHING_PER_S for rad in way]
        elif scene.at_goal:
            velocity = [0.0] * len(way)
        else:
            body = BODIES[scene.model]
            tilt = displacement(body.tool_pose(self.joint), (0, 0, 0, *body.down))[3:]
            twist = (*self._hand.velocity(scene, now_ns), *(rad * _UPRIGHT_PER_S for rad in tilt))
            velocity = body.joint_velocity(self.joint, twist)
        self.joint = [angle + rad_s * dt_s for angle, rad_s in zip(self.joint, velocity, strict=True)]
        # The task needs no gripper, so the operator squeezes the trigger while pushing, and lets go after.
        squeeze = -1 if scene.at_goal else 1
        self.trigger = min(max(self.trigger + squeeze * _SQUEEZE_PER_S * dt_s, 0.0), 1.0)


class SimLeader(Leader):
    options_type = SimLeaderOptions
    simulated = True
    options: SimLeaderOptions

    def __init__(self, options: SimLeaderOptions, context: Context) -> None:
        super().__init__(options, context)
        arm = context.arm or next(iter(context.arms), None)
        self._scene = SceneReader(context, arm) if arm else None
        self._faults = Faults(options.sim.faults, context)

    def open(self) -> dict[str, Any]:
        self._faults.poll(time.monotonic_ns())
        self._operator = LeaderOperator(
            f"operator {self.context.name} {self.options.sim.seed}", self.options.sim
        )
        if self._scene is None and self.options.model == "arm":
            self._operator.joint = BODIES["ur5e"].first_joints()
        self._clock = DeviceClock(self.options.sim, self.context, _REPORT_HZ, time.monotonic_ns())
        self._reports = Reports(self._clock, self._faults, self._report)
        return {"model": "scripted operator with a leader arm"}

    def close(self) -> None:
        if self._scene is not None:
            self._scene.close()

    def read(self, timeout_s: float) -> LeaderReport | None:
        return self._reports.read(timeout_s)

    def _report(self, now_ns: int, tick: int, ticks_since: int) -> LeaderReport | None:
        operator, faults = self._operator, self._faults.active
        if self.options.model == "hand":
            if not operator.joint or (self.options.sim.script and "freeze" not in faults):
                phase = (now_ns - self.context.started_ns) / 1e9 * _CURLING_RAD_S * self.options.sim.script
                operator.joint = [_CURL_RAD * (1 - math.cos(phase)) / 2] * len(FINGERS)
        elif self._scene and (scene := self._scene.latest()) and "freeze" not in faults:
            operator.move(scene, now_ns, min(ticks_since, 4) / _REPORT_HZ)
        if not operator.joint or self._faults.loses(tick):
            return None
        error_rad = math.tau * ("lost_turn" in faults)
        error_rad += _WILD_RAD * ("wild" in faults and tick % _WILD_EVERY == 0)
        joint = [angle + error_rad for angle in operator.joint]
        return LeaderReport(joint, operator.trigger, device_ns=self._clock.device_ns(now_ns))
