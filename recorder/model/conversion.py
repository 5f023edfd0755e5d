"""From an arm's pose targets to joint targets and back, by way of what was measured at the same step.

Whatever lies between the model's flange and the measured pose counts as the tool. That takes in the arm's own
calibration, and the measured joints choose the branch.
"""

import math
from collections.abc import Iterable, Sequence

from recorder.model.chain import Chain
from recorder.pose import compose, displacement, invert

Measurement = tuple[Sequence[float], Sequence[float]]  # the joints and the tool's pose at one step
_METRES_A_RADIAN = 0.3
_MOST_MISFIT_M, _LONGEST_TOOL_M = 0.005, 0.7
_OTHER_BRANCH_RAD = 1.0  # the gate never lets a target lead a joint by this much


def _tool(model: Chain, measured: Measurement) -> tuple[float, ...]:
    return compose(invert(model.forward(measured[0])), measured[1])


def to_pose(model: Chain, joint: Sequence[float], measured: Measurement) -> tuple[float, ...]:
    return compose(model.forward(joint), _tool(model, measured))


def to_joints(model: Chain, pose: Sequence[float], measured: Measurement) -> Sequence[float] | None:
    """None if no joints near the measured ones give this pose."""
    joint = model.inverse(compose(pose, invert(_tool(model, measured))), measured[0])
    is_near = joint and all(abs(a - b) <= _OTHER_BRANCH_RAD for a, b in zip(joint, measured[0], strict=True))
    return joint if is_near else None


def best_model(
    episodes: Sequence[Sequence[Measurement]], models: Iterable[Chain]
) -> tuple[Chain, float] | None:
    """The model under which the tool stays put on the flange, and how many metres it strays.

    If the arm hardly moved, several fit, and the one that needs the shortest tool is taken.
    """
    fits = []
    for model in (model for model in models if len(model.joint_names) == len(episodes[0][0][0])):
        tools = [[_tool(model, measured) for measured in episode] for episode in episodes]
        moves = [displacement(episode[0], tool) for episode in tools for tool in episode]
        misfit_m = max(max(math.hypot(*move[:3]), math.hypot(*move[3:]) * _METRES_A_RADIAN) for move in moves)
        length_m = max(math.hypot(*episode[0][:3]) for episode in tools)
        if misfit_m <= _MOST_MISFIT_M and length_m <= _LONGEST_TOOL_M:
            fits.append((misfit_m + length_m / 1000, model, misfit_m))
    return min(fits, key=lambda fit: fit[0])[1:] if fits else None
