"""An arm's kinematics among each episode's facts, so that any machine can convert its actions."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from recorder.model.bundled import MODELS
from recorder.model.chain import Chain, chain_of
from recorder.model.robot import Robot
from recorder.schema.actions import model_name

_KEY = "kinematics"


def model_facts(robot: Robot) -> dict[str, Any]:
    """Only the links that lead to the tool or to a joint, and no shapes, since every episode has a copy."""
    ends = [robot.tool_link, *(link.name for link in robot.joints)]
    needed = {link.name for end in ends for link in robot.path_to(end)}
    links = tuple(replace(link, capsules=(), is_finger=False) for link in robot.links if link.name in needed)
    return {_KEY: msgspec.to_builtins(Robot(robot.name, links, robot.joint_names, robot.tool_link))}


def model_in(facts: Mapping[str, Any]) -> Chain | None:
    """The stored one, or else the bundled one that the driver named. A driver's facts may hold anything."""
    try:
        return chain_of(msgspec.convert(facts[_KEY], Robot))
    except (LookupError, ValueError, msgspec.ValidationError):
        return MODELS.get(str(model_name(facts)))
