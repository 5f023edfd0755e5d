"""The arms whose descriptions we ship."""

import math
from collections.abc import Sequence

from recorder.model.chain import Chain
from recorder.model.measured import measured
from recorder.model.robot import FLANGE, Robot, SingularAngle, origin_of, serial_links, with_links
from recorder.model.ur import LENGTHS_M, URKinematics

_QUARTER = math.pi / 2
_TOLERANCE_RAD_S = 0.001  # libfranka stays this far inside a speed limit


def _franka(
    name: str, limits_rad: Sequence[tuple[float, float]], speeds_rad_s: Sequence[float] = ()
) -> Robot:
    """From Franka Robotics' descriptions, in which the FR3 and the Panda differ only in their limits."""
    origins = (
        origin_of((0, 0, 0.333)),
        origin_of((0, 0, 0), (-_QUARTER, 0, 0)),
        origin_of((0, -0.316, 0), (_QUARTER, 0, 0)),
        origin_of((0.0825, 0, 0), (_QUARTER, 0, 0)),
        origin_of((-0.0825, 0.384, 0), (-_QUARTER, 0, 0)),
        origin_of((0, 0, 0), (_QUARTER, 0, 0)),
        origin_of((0.088, 0, 0), (_QUARTER, 0, 0)),
        origin_of((0, 0, 0.107)),
    )
    joints = tuple(f"joint_{number}" for number in range(1, 8))
    links = serial_links([f"link{number}" for number in range(8)], origins, joints, limits_rad, speeds_rad_s)
    straight = SingularAngle("reach", 3, -math.atan2(0.0825, 0.316) - math.atan2(0.0825, 0.384))
    return with_links(Robot(name, links, joints, FLANGE, singular_angles=(straight,)), measured()[name])


class _FrankaChain(Chain):
    def __init__(self, robot: Robot) -> None:
        super().__init__(robot)
        self.joint_names = tuple(f"joint {number}" for number in range(1, 8))


class _FR3Chain(_FrankaChain):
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


def _so101() -> Robot:
    """From TheRobotStudio's description of the SO-101, in which zero is the middle of each joint's range.

    What is called its flange here is the tip of its fixed jaw.
    """
    names = ("base_link", "shoulder_link", "upper_arm_link", "lower_arm_link", "wrist_link", "gripper_link")
    origins = (
        origin_of((0.0388353, 0, 0.0624), (math.pi, 0, math.pi)),
        origin_of((-0.0303992, -0.0182778, -0.0542), (-_QUARTER, -_QUARTER, 0)),
        origin_of((-0.11257, -0.028, 0), (0, 0, _QUARTER)),
        origin_of((-0.1349, 0.0052, 0), (0, 0, -_QUARTER)),
        origin_of((0, -0.0611, 0.0181), (_QUARTER, 0.0486795, math.pi)),
        origin_of((-0.0079, -0.000218, -0.0981274), (0, math.pi, 0)),
    )
    joints = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll")
    limits_rad = ((-1.92, 1.92), (-1.745, 1.745), (-1.69, 1.69), (-1.658, 1.658), (-2.744, 2.841))
    straight = SingularAngle("reach", 2, math.atan2(0.028, 0.11257) + math.atan2(0.0052, 0.1349) - _QUARTER)
    links = serial_links(names, origins, joints, limits_rad)
    robot = Robot("SO-101", links, joints, FLANGE, singular_angles=(straight,))
    return with_links(robot, measured()[robot.name])


# These are its data sheet's, which are narrower than its description's.
_FR3_LIMITS_RAD = (
    *((-2.7437, 2.7437), (-1.7837, 1.7837), (-2.9007, 2.9007), (-3.0421, -0.1518)),
    *((-2.8065, 2.8065), (0.5445, 4.5169), (-3.0159, 3.0159)),
)
# The limits are from franka_ros, and the speeds from libfranka 0.9, its last for the Panda. Each speed is
# the rated one, less the tolerance and what the joint can gain while three packets are lost.
_PANDA_LIMITS_RAD = (
    *((-2.8973, 2.8973), (-1.7628, 1.7628), (-2.8973, 2.8973), (-3.0718, -0.0698)),
    *((-2.8973, 2.8973), (-0.0175, 3.7525), (-2.8973, 2.8973)),
)
_PANDA_SPEEDS_RAD_S = (2.129, 2.1515, 2.144, 2.1365, 2.564, 2.549, 2.549)

FR3: Chain = _FR3Chain(_franka("FR3", _FR3_LIMITS_RAD))
PANDA: Chain = _FrankaChain(_franka("Panda", _PANDA_LIMITS_RAD, _PANDA_SPEEDS_RAD_S))
SO101 = Chain(_so101())
MODELS: dict[str, Chain] = {each.model: each for each in (*map(URKinematics, LENGTHS_M), FR3, PANDA, SO101)}
