"""The arms whose geometry we know."""

import math

from recorder.pose.chain import Chain, Link
from recorder.pose.kinematics import Model
from recorder.pose.ur import LENGTHS_M, URKinematics

_QUARTER = math.pi / 2


class FR3Chain(Chain):
    """From Franka Robotics' description of the FR3. The limits are its data sheet's, which are narrower."""

    model = "FR3"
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
    joint_limits_rad = (
        *((-2.7437, 2.7437), (-1.7837, 1.7837), (-2.9007, 2.9007), (-3.0421, -0.1518)),
        *((-2.8065, 2.8065), (0.5445, 4.5169), (-3.0159, 3.0159)),
    )
    straight_elbow = (3, -math.atan2(0.0825, 0.316) - math.atan2(0.0825, 0.384))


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


FR3, SO101 = FR3Chain(), SO101Chain()
MODELS: dict[str, Model] = {each.model: each for each in (*map(URKinematics, LENGTHS_M), FR3, SO101)}
