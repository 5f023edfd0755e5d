"""The arms whose geometry we know."""

import math
from collections.abc import Sequence

from recorder.pose import displacement
from recorder.pose.chain import Chain, Link
from recorder.pose.jacobians import joint_motion, tool_motion
from recorder.pose.kinematics import Model
from recorder.pose.ur import LENGTHS_M, URKinematics

_QUARTER = math.pi / 2
_TOLERANCE_RAD_S = 0.001  # libfranka stays this far inside a speed limit
# For each radian that the joints turn for the tool's sake, the elbow swings back by this many times its
# distance from its posture, and by no more than the second figure.
_RETURN_PER_RAD, _MOST_RETURN = 4.0, 0.3


class FrankaChain(Chain):
    """From Franka Robotics' descriptions, in which the FR3 and the Panda differ only in their limits."""

    joint_names = tuple(f"joint {number}" for number in range(1, 8))
    usual_names = tuple(f"joint_{number}" for number in range(1, 8))
    links = (
        Link((0, 0, 0.333), (0, 0, 0)),
        Link((0, 0, 0), (-_QUARTER, 0, 0)),
        Link((0, -0.316, 0), (_QUARTER, 0, 0)),
        Link((0.0825, 0, 0), (_QUARTER, 0, 0)),
        Link((-0.0825, 0.384, 0), (-_QUARTER, 0, 0)),
        Link((0, 0, 0), (_QUARTER, 0, 0)),
        Link((0.088, 0, 0), (_QUARTER, 0, 0)),
        Link((0, 0, 0.107), (0, 0, 0)),
    )
    straight_elbow = (3, -math.atan2(0.0825, 0.316) - math.atan2(0.0825, 0.384))

    def __init__(self, posture: Sequence[float] = ()) -> None:
        """With a posture, `inverse` keeps the elbow near to where those joints have it."""
        super().__init__()
        self._posture = posture

    def inverse(self, pose: Sequence[float], near: Sequence[float]) -> Sequence[float] | None:
        """Turning seven joints as little as possible walks the elbow away with each lap of the tool.

        So it is drawn back, in step with the tool's motion: while the tool rests, so does the elbow.
        """
        if self._posture:
            jacobian = self.jacobian(near)
            step_rad = math.hypot(*joint_motion(jacobian, displacement(self.forward(near), pose)))
            back = [goal - angle for goal, angle in zip(self._posture, near, strict=True)]
            moves_tool = joint_motion(jacobian, tool_motion(jacobian, back))
            swing = [whole - part for whole, part in zip(back, moves_tool, strict=True)]
            rate = _MOST_RETURN / max(math.hypot(*swing), _MOST_RETURN / _RETURN_PER_RAD)
            near = [angle + turn * min(rate * step_rad, 1.0) for angle, turn in zip(near, swing, strict=True)]
        return super().inverse(pose, near)


class FR3Chain(FrankaChain):
    """The joint limits are its data sheet's, which are narrower than its description's."""

    model = "FR3"
    joint_limits_rad = (
        *((-2.7437, 2.7437), (-1.7837, 1.7837), (-2.9007, 2.9007), (-3.0421, -0.1518)),
        *((-2.8065, 2.8065), (0.5445, 4.5169), (-3.0159, 3.0159)),
    )
    # For each joint, from libfranka's rate_limiting.h: its top speed, an offset in rad/s, twice the rate at
    # which it brakes in rad/s², and the two angles that it brakes for.
    _BRAKING = (
        (2.62, 0.30, 12.0, -2.7501, 2.7501),
        (2.62, 0.20, 5.17, -1.7918, 1.7918),
        (2.62, 0.20, 7.00, -2.9065, 2.9065),
        (2.62, 0.30, 8.00, -3.0481, -0.1458),
        (5.26, 0.35, 34.0, -2.8101, 2.8101),
        (4.18, 0.35, 11.0, 0.54092, 4.5205),
        (5.26, 0.35, 34.0, -3.0196, 3.0196),
    )

    def speed_ranges_rad_s(self, joint: Sequence[float]) -> list[tuple[float, float]]:
        """The speed towards a stop shrinks to nothing just short of it."""
        ranges = []
        for angle, (top, offset, braking, low, high) in zip(joint, self._BRAKING, strict=True):
            down, up = (
                max(min(top, math.sqrt(braking * max(room, 0.0)) - offset) - _TOLERANCE_RAD_S, 0.0)
                for room in (angle - low, high - angle)
            )
            ranges.append((-down, up))
        return ranges


class PandaChain(FrankaChain):
    """The joint limits are from franka_ros, and the speeds from libfranka 0.9, its last for the Panda."""

    model = "Panda"
    joint_limits_rad = (
        *((-2.8973, 2.8973), (-1.7628, 1.7628), (-2.8973, 2.8973), (-3.0718, -0.0698)),
        *((-2.8973, 2.8973), (-0.0175, 3.7525), (-2.8973, 2.8973)),
    )
    # Each is the rated speed, less the tolerance and what the joint can gain while three packets are lost.
    _SPEEDS_RAD_S = (2.129, 2.1515, 2.144, 2.1365, 2.564, 2.549, 2.549)

    def speed_ranges_rad_s(self, joint: Sequence[float]) -> list[tuple[float, float]]:
        return [(-speed, speed) for speed in self._SPEEDS_RAD_S]


class SO101Chain(Chain):
    """From TheRobotStudio's description of the SO-101, in which zero is the middle of each joint's range.

    What is called its flange here is the tip of its fixed jaw.
    """

    model = "SO-101"
    joint_names = usual_names = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll")
    links = (
        Link((0.0388353, 0, 0.0624), (math.pi, 0, math.pi)),
        Link((-0.0303992, -0.0182778, -0.0542), (-_QUARTER, -_QUARTER, 0)),
        Link((-0.11257, -0.028, 0), (0, 0, _QUARTER)),
        Link((-0.1349, 0.0052, 0), (0, 0, -_QUARTER)),
        Link((0, -0.0611, 0.0181), (_QUARTER, 0.0486795, math.pi)),
        Link((-0.0079, -0.000218, -0.0981274), (0, math.pi, 0)),
    )
    joint_limits_rad = ((-1.92, 1.92), (-1.745, 1.745), (-1.69, 1.69), (-1.658, 1.658), (-2.744, 2.841))
    straight_elbow = (2, math.atan2(0.028, 0.11257) + math.atan2(0.0052, 0.1349) - _QUARTER)


FR3, PANDA, SO101 = FR3Chain(), PandaChain(), SO101Chain()
MODELS: dict[str, Model] = {each.model: each for each in (*map(URKinematics, LENGTHS_M), FR3, PANDA, SO101)}
