"""Where the arms stand that the rig file does not place."""

from collections.abc import Mapping, Set
from typing import cast

from recorder.pose import compose
from recorder.schema.limits import Pose
from recorder.schema.world import NEXT_ARM, ORIGIN


def base_poses(stated: Mapping[str, Pose | None], obedient: Set[str]) -> dict[str, Pose | None]:
    """By arm, in the rig's order. It is None for an arm that stands where nobody has measured.

    An obedient arm is a simulated one that stands wherever it is told. A lone arm of any other kind may be
    put anywhere too, since no other base fixes the world.
    """
    is_free = len(stated.keys() - obedient) < 2 and not any(stated.values())
    poses, vacant = dict[str, Pose | None](), ORIGIN
    for arm, pose in stated.items():
        poses[arm] = pose = pose or (vacant if is_free or arm in obedient else None)
        vacant = cast(Pose, compose(pose or vacant, NEXT_ARM))
    return poses
