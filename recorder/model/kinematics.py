"""What the motion gate needs to know about an arm's geometry."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from recorder.pose import displacement
from recorder.pose.jacobians import Jacobian, joint_motion

_NUDGE_RAD = 1e-7
_MAX_ROUNDS, _MAX_ROUND_RAD = 30, 0.3
_EXACT = 1e-13  # the gate compares solutions that are a microsecond of motion apart
_REACHED = 1e-4  # in metres and radians; fewer than six joints can only come near to most poses


class Kinematics(ABC):
    """An arm's nominal geometry, up to its flange. The gate works out the tool from the measured pose.

    It only predicts what the joints will do, so it may be a few millimetres off. The servo loop calls it
    several times a period.
    """

    joint_names: Sequence[str]  # as the operator knows them, for messages

    @abstractmethod
    def forward(self, joint: Sequence[float]) -> Sequence[float]:
        """The flange's position and rotation vector."""

    def jacobian(self, joint: Sequence[float]) -> Jacobian:
        """For each joint, the flange's velocity and spin in the base frame while it turns at 1 rad/s."""
        flange, columns = self.forward(joint), []
        for at in range(len(joint)):
            nudged = [angle + _NUDGE_RAD * (index == at) for index, angle in enumerate(joint)]
            columns.append([value / _NUDGE_RAD for value in displacement(flange, self.forward(nudged))])
        return columns

    def inverse(self, pose: Sequence[float], near: Sequence[float]) -> Sequence[float] | None:
        """The joints for a flange pose, on the same branch and turn as `near`. None if there are none.

        By default it goes there from `near` by Newton's method, which turns the joints as little as it can.
        """
        joint = tuple(near)
        for _ in range(_MAX_ROUNDS):
            error = displacement(self.forward(joint), pose)
            if math.hypot(*error) < _EXACT:
                break
            change = joint_motion(self.jacobian(joint), error)
            if (most_rad := max(map(abs, change))) < _EXACT:
                break
            share = min(_MAX_ROUND_RAD / most_rad, 1.0)
            joint = tuple(angle + turn * share for angle, turn in zip(joint, change, strict=True))
        return joint if math.hypot(*error) < _REACHED else None

    def singularities(self, joint: Sequence[float]) -> Mapping[str, float]:
        """The angle in radians to each singularity, by the name of the part. Full stretch is "reach"."""
        return {}

    def speed_ranges_rad_s(self, joint: Sequence[float]) -> Sequence[tuple[float, float]]:
        """Each joint's least and greatest velocity at these angles, if its controller has such limits."""
        return ()
