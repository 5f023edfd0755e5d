"""What an arm that was driven through LeRobot said of LeRobot's own names and units."""

from typing import Annotated

import msgspec

from recorder.export.plan import Plan

_Finite = Annotated[float, msgspec.Meta(ge=-1e12, le=1e12)]


class OwnColumn(msgspec.Struct, frozen=True):
    """LeRobot's value is ours times the scale, plus the offset."""

    unit: str
    scale: _Finite
    offset: _Finite = 0.0
    name: str = ""


class OwnRobot(msgspec.Struct, frozen=True):
    robot_type: str
    columns: tuple[OwnColumn, ...]  # the joints, and then its own gripper if it has one


def own_robots(plan: Plan) -> dict[str, OwnRobot]:
    """By arm. A calibration can change the size of a unit, and a policy meets the newest."""
    robots, space = {}, plan.declarations.action_space
    episodes = sorted((clip.episode for clip in plan.clips), key=lambda each: -each.started_unix_s)
    for arm in (arm for arm in space.arms if arm.role == "joints"):
        for facts in filter(None, (each.devices.get(arm.device, {}).get("lerobot") for each in episodes)):
            try:
                robot = msgspec.convert(facts, OwnRobot)
            except msgspec.ValidationError:  # any driver's facts may have this name
                continue
            if len(robot.columns) - arm.width in (0, 1) and all(each.scale for each in robot.columns):
                robots[arm.device] = robot
                break
    return robots


def robot_type(plan: Plan) -> str | None:
    """LeRobot compares it before it adds to a dataset, or merges two."""
    robots = own_robots(plan)
    is_alone = len(robots) == len(plan.declarations.action_space.devices) == 1
    return robots.popitem()[1].robot_type if is_alone else None
