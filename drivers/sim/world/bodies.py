"""The arms that `sim-arm` can be, and how each one stands to the task."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from recorder.model.bundled import FR3, PANDA, SO101
from recorder.model.chain import Chain
from recorder.model.ur import UR5E
from recorder.pose import Vec3, compose, invert, rotated
from recorder.pose.jacobians import at_tool, joint_motion

from ...servos.so101 import SAFETY_DEFAULTS
from .task import LANE_Y_M, START_M, TOOL_LENGTH_M

# With a calibration board the tool starts here, from where it can turn and a wrist camera sees it all.
_RAISED_M = (0.0, LANE_Y_M, 0.28)
_HELD_OUT = (0.0, -0.14, 0.0, -0.72 * math.pi, 0.0, 0.0)  # from the tip, facing up and to the table's front


@dataclass(frozen=True)
class Body:
    """The task has its own coordinates, which are a UR5e's. A small arm gets a small copy in front of it."""

    kinematics: Chain
    posture: Sequence[float]  # near the joints that it starts with
    tool_m: float = TOOL_LENGTH_M
    down: Vec3 = (math.pi, 0.0, 0.0)  # the tool's rotation at the start
    scale: float = 1.0  # metres for each metre of the task
    task_yaw_rad: float = 0.0  # of the task's axes, in the arm's base frame
    has_wrench: bool = True
    raised: tuple[float, ...] = ()  # its joints beside a calibration board, if it cannot point down up there
    safety: Mapping[str, Any] = field(default_factory=dict)

    def to_base(self, point: Sequence[float]) -> Vec3:
        """A point or a velocity of the task, in the arm's base frame. With no z, it lies on the table."""
        x, y, z = (*point, 0.0)[:3]
        cos, sin = math.cos(self.task_yaw_rad) * self.scale, math.sin(self.task_yaw_rad) * self.scale
        return cos * x - sin * y, sin * x + cos * y, z * self.scale

    def to_task(self, position: Sequence[float]) -> Vec3:
        cos, sin = math.cos(self.task_yaw_rad) / self.scale, math.sin(self.task_yaw_rad) / self.scale
        x, y, z = position
        return cos * x + sin * y, cos * y - sin * x, z / self.scale

    def _along_tool(self, pose: Sequence[float], length_m: float) -> tuple[float, ...]:
        x, y, z = rotated(pose[3:], (0.0, 0.0, length_m))
        return (pose[0] + x, pose[1] + y, pose[2] + z, *pose[3:])

    def tool_pose(self, joint: Sequence[float]) -> tuple[float, ...]:
        return self._along_tool(self.kinematics.forward(joint), self.tool_m)

    def joints_for(self, pose: Sequence[float], near: Sequence[float]) -> tuple[float, ...] | None:
        joint = self.kinematics.inverse(self._along_tool(pose, -self.tool_m), near)
        return tuple(joint) if joint else None

    def first_joints(self, *, raised: bool = False) -> tuple[float, ...]:
        if raised and self.raised:
            return self.raised
        joint = self.joints_for((*self.to_base(_RAISED_M if raised else START_M), *self.down), self.posture)
        assert joint is not None
        return joint

    @cached_property
    def laid_board(self) -> tuple[float, ...]:
        """The middle of a calibration board on the table, in the base frame. The raised tool points at it."""
        pose = self.tool_pose(self.first_joints(raised=True))
        spot = self._along_tool(pose, -pose[2] / rotated(pose[3:], (0, 0, 1))[2])
        return compose((*spot[:3], 0, 0, self.task_yaw_rad), (0, 0, 0, math.pi, 0, 0))

    @cached_property
    def held_board(self) -> tuple[float, ...]:
        """The middle of a calibration board on the tool, in the tool's frame."""
        turn = self.tool_pose(self.first_joints(raised=True))[3:]
        return compose(invert((0, 0, 0, *turn)), compose((0, 0, 0, 0, 0, self.task_yaw_rad), _HELD_OUT))

    def joint_velocity(self, joint: Sequence[float], twist: Sequence[float]) -> list[float]:
        kinematics = self.kinematics
        jacobian = at_tool(kinematics.jacobian(joint), kinematics.forward(joint), self.tool_pose(joint))
        return joint_motion(jacobian, twist, metres_a_radian=0.1, damping_m=0.002)


BODIES = {
    "ur5e": Body(UR5E, (1.2, -1.4, 2.0, -2.2, -math.pi / 2, 2.8)),
    "fr3": Body(
        FR3,
        (-1.8, 0.5, 0.0, -2.2, 0.0, 2.7, -0.2),
        down=(math.pi / math.sqrt(2), -math.pi / math.sqrt(2), 0.0),
    ),
    "so101": Body(
        SO101,
        (0.3, 0.1, 0.3, 1.1, 0.3),
        tool_m=0.0,
        down=(0.0, math.pi, 0.0),
        scale=0.42,
        task_yaw_rad=math.pi / 2,
        has_wrench=False,
        raised=(0.0, -0.2, -0.2, 1.15, 0.0),
        safety={
            "workspace_min_m": [0.0, -0.35, 0.005],
            "workspace_max_m": [0.45, 0.35, 0.45],
            **SAFETY_DEFAULTS,
        },
    ),
}
BODIES["panda"] = replace(BODIES["fr3"], kinematics=PANDA)
