"""Between the velocities of an arm's joints and the velocity of its tool, on plain floats."""

from collections.abc import Sequence
from operator import mul

Jacobian = Sequence[Sequence[float]]  # for each joint: a velocity, and then a spin


def at_tool(jacobian: Jacobian, flange: Sequence[float], tool: Sequence[float]) -> Jacobian:
    """The Jacobian of a point that the flange carries. Both are positions in the base frame."""
    x, y, z = tool[0] - flange[0], tool[1] - flange[1], tool[2] - flange[2]
    return [
        (vx + wy * z - wz * y, vy + wz * x - wx * z, vz + wx * y - wy * x, wx, wy, wz)
        for vx, vy, vz, wx, wy, wz in jacobian
    ]


def tool_motion(jacobian: Jacobian, joint_velocity: Sequence[float]) -> list[float]:
    return [sum(map(mul, row, joint_velocity)) for row in zip(*jacobian, strict=True)]


def joint_motion(
    jacobian: Jacobian, twist: Sequence[float], *, metres_a_radian: float = 1.0, damping_m: float = 1e-5
) -> list[float]:
    """The least motion of the joints that comes nearest to this motion of the tool.

    `metres_a_radian` weighs a missed turn against a missed distance. The damping keeps the answer finite
    at a singularity.
    """
    rows = list(zip(*jacobian, strict=True))
    matrix = [[sum(map(mul, a, b)) for b in rows] for a in rows]
    for at, row in enumerate(matrix):
        row[at] += (damping_m if at < 3 else damping_m / metres_a_radian) ** 2
        row.append(twist[at])
    # Gauss-Jordan elimination. The matrix is positive definite, so no pivot is ever zero.
    for at in range(len(matrix)):
        pivot = matrix[at] = [value / matrix[at][at] for value in matrix[at]]
        for index, row in enumerate(matrix):
            if index != at and (factor := row[at]):
                matrix[index] = [a - factor * b for a, b in zip(row, pivot, strict=True)]
    solution = [row[-1] for row in matrix]
    return [sum(map(mul, column, solution)) for column in jacobian]
