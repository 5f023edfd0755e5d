"""The one frame in which every arm's base stands. `devices` is always the rig keys of every device."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from recorder.pose import compose
from recorder.schema.actions import POSITION, pose_distance
from recorder.schema.cameras import Placement, boxes_of
from recorder.schema.errors import DatasetError
from recorder.schema.limits import Pose

WORLD = "world"
ORIGIN: Pose = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
NEXT_ARM: Pose = (1.0, 0.0, 0.0, 0.0, 0.0, 0.0)  # a simulated arm's usual place, from the one before it
_MOVED_M, _MOVED_RAD = 0.02, math.radians(2)  # two calibrations of one base differ by less
GIVE_BASES = (
    "Give the export --bases RIG, a rig file with each arm's base_pose as it was then. "
    "`recorder calibrate bases --write` finds them, if the arms have not been moved."
)


def stated_bases(devices: Mapping[str, Any]) -> dict[str, Sequence[float]]:
    return {arm: keys["base_pose"] for arm, keys in devices.items() if keys.get("base_pose")}


def has_moved(then: Sequence[float], now: Sequence[float]) -> bool:
    metres, radians = pose_distance(then, now)
    return metres > _MOVED_M or radians > _MOVED_RAD


def base_is_world(devices: Mapping[str, Any]) -> bool:
    """A lone arm that has not been put elsewhere is at the origin, and the world goes by its base's name."""
    return len(boxes_of(devices)) == 1 and not any(map(any, stated_bases(devices).values()))


def base_in(devices: Mapping[str, Any], arm: str, episode_id: str) -> Sequence[float]:
    """Raises DatasetError if the episode does not say."""
    if not (base := stated_bases(devices).get(arm)):
        raise DatasetError(
            f"Episode {episode_id} does not say where the base of {arm} stood.", fix=GIVE_BASES
        )
    return base


def arm_behind(placement: Placement, devices: Mapping[str, Any]) -> str | None:
    """The arm whose base_pose takes a camera into the world, if it needs one."""
    arms = () if base_is_world(devices) else boxes_of(devices)
    return next((arm for arm in arms if placement.frame == f"{arm} base"), None)


def in_world(placement: Placement, base: Sequence[float]) -> Placement:
    if placement.mount:
        return placement._replace(frame=WORLD, base=tuple(base))
    return placement._replace(frame=WORLD, pose=compose(base, placement.pose))


def workspace_in(frame: str, devices: Mapping[str, Any]) -> tuple[float, ...] | None:
    """The low corner and then the high one. In the world, it is the box round every placed arm's."""
    boxes, bases = boxes_of(devices), stated_bases(devices)
    if frame != WORLD or base_is_world(devices):
        return next((box for arm, box in boxes.items() if frame == f"{arm} base"), None)
    corners = [
        compose(bases[arm], (*corner, 0, 0, 0))[POSITION]
        for arm in boxes.keys() & bases.keys()
        for corner in itertools.product(*zip(boxes[arm][POSITION], boxes[arm][POSITION.stop :], strict=True))
    ]
    return tuple(round(end(axis), 3) for end in (min, max) for axis in zip(*corners, strict=True)) or None
