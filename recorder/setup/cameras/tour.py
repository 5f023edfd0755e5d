"""The poses that `calibrate cameras --move` visits. No I/O."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from recorder.model.kinematics import Kinematics
from recorder.pose import compose, displacement, invert, rotated, turned
from recorder.pose.jacobians import at_tool, joint_motion
from recorder.schema.actions import POSITION, ROTATION, pose_distance
from recorder.schema.limits import Limits

STOPS, REACH_M, TURN_RAD = 24, 0.12, math.radians(25)
_TILT_RAD, _ROLL_RAD = math.radians(17), math.radians(18)
_AIM_M = 0.2  # a tool that carries a camera keeps pointing near the spot this far ahead of it
_SLACK_M = 0.001


def stops(start: Sequence[float], limits: Limits, *, carries_camera: bool) -> Iterator[tuple[float, ...]]:
    """Twice round a cone, so that each is near the last. All are in the box, and none is below the start."""
    ahead = np.array(rotated(start[ROTATION], (0, 0, _AIM_M)))
    for phase in np.linspace(0, math.tau, STOPS, endpoint=False).tolist():
        tilt = _TILT_RAD * (0.85 + 0.15 * math.cos(phase))
        own = (tilt * math.cos(2 * phase), tilt * math.sin(2 * phase), _ROLL_RAD * math.sin(3 * phase))
        turn = rotated(start[ROTATION], own)
        shift = np.array([0.08 * math.sin(3 * phase + 1), 0.08 * math.sin(phase), 0])
        if carries_camera:
            shift = 0.3 * shift + ahead - rotated(turn, ahead.tolist())
        shift[2] = max(shift[2], 0) + 0.04 * (1 - math.cos(2 * phase + 1))
        shift *= min(1, REACH_M / float(np.linalg.norm(shift)))
        position = np.clip(start[POSITION] + shift, limits.workspace_min_m, limits.workspace_max_m)
        yield (*position.tolist(), *turned(start[ROTATION], turn))


class JointTour:
    """The tour for an arm that takes joint angles, whose tool does not go straight between two stops."""

    def __init__(
        self, kinematics: Kinematics, joint: Sequence[float], start: Sequence[float], ranges_rad: Any
    ) -> None:
        """`joint` and `start` are the arm's joints and its tool's pose as the tour begins."""
        self._kinematics, self._joint, self._start = kinematics, joint, start
        self._tool = compose(invert(kinematics.forward(joint)), start)
        self._low, self._high = np.minimum(ranges_rad[:, 0], joint), np.maximum(ranges_rad[:, 1], joint)

    def places(self, here: Sequence[float], stop: Sequence[float]) -> list[list[float]]:
        """Joints for a stop and for lesser versions of it, that are safe to go to and to come back from."""
        ways = np.linspace(self._towards(stop), self._joint, 6)[:4].tolist()
        return [way for way in ways if self._keeps_near(here, way) and self._keeps_near(way, self._joint)]

    def _towards(self, stop: Sequence[float]) -> list[float]:
        """The position counts most, since five joints cannot reach every pose."""
        now = list(self._joint)
        for _ in range(12):
            pose = compose(flange := self._kinematics.forward(now), self._tool)
            jacobian = at_tool(self._kinematics.jacobian(now), flange, pose)
            turns = joint_motion(jacobian, displacement(pose, stop), metres_a_radian=0.05, damping_m=0.003)
            now = np.clip(now + np.clip(turns, -0.1, 0.1), self._low, self._high).tolist()
        return now

    def _keeps_near(self, first: Sequence[float], last: Sequence[float]) -> bool:
        """Whether the tool keeps to what the operator was promised, all along this leg."""
        for between in np.linspace(first, last, 9).tolist():
            pose = compose(self._kinematics.forward(between), self._tool)
            metres, radians = pose_distance(pose, self._start)
            if metres > REACH_M + _SLACK_M or radians > TURN_RAD or pose[2] < self._start[2] - _SLACK_M:
                return False
        return True
