"""The collision shapes of the bundled arms and grippers, which `tools/measure_shapes.py` fitted.

The meshes are those of Universal Robots' ur_description, Franka Robotics' franka_description,
TheRobotStudio's SO-ARM100 and PickNik's robotiq_description.
"""

from functools import cache
from pathlib import Path

import msgspec

from recorder.model.robot import Link

FILE = Path(__file__).with_name("measured.json")
FRANKA_HAND, ROBOTIQ_85, ROBOTIQ_140 = "Franka Hand", "Robotiq 2F-85", "Robotiq 2F-140"


@cache
def measured() -> dict[str, tuple[Link, ...]]:
    """By an arm's or a gripper's name, what `with_links` takes. A gripper hangs on the flange."""
    return msgspec.json.decode(FILE.read_bytes(), type=dict[str, tuple[Link, ...]])
