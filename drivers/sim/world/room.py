"""Where the simulated room is, round arms that stand as the rig file says."""

import math
from collections.abc import Sequence

from recorder.pose import compose, invert

from .bodies import Body
from .task import LANE_Y_M
from .view import ARM_SPACING_M


def bases_in_room(
    bodies: Sequence[Body], in_world: Sequence[Sequence[float] | None]
) -> list[tuple[float, ...]]:
    """The table is level with the first base and runs towards the last, with the tasks in its middle."""
    stated = [pose or (place * ARM_SPACING_M, 0, 0, 0, 0, 0) for place, pose in enumerate(in_world)]
    bases = [compose(invert(stated[0]), pose) for pose in stated]
    x, y = bases[-1][:2]
    turn = (0, 0, 0, 0, 0, -(math.atan2(y, x) if math.hypot(x, y) > 0.01 else bodies[0].task_yaw_rad))
    bases = [compose(turn, base) for base in bases]
    tasks = [
        compose(base, (*body.to_base((0, LANE_Y_M)), 0, 0, 0))
        for base, body in zip(bases, bodies, strict=False)
    ]
    x, y = (sum(task[axis] for task in tasks) / len(tasks) for axis in (0, 1))
    return [compose((-x, LANE_Y_M - y, 0, 0, 0, 0), base) for base in bases]
