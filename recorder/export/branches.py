"""Move an episode's rotation vectors to the branch of another dataset. No I/O."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.pose import nearest_branch


def is_on_branch(rotation: Sequence[float], reference: Sequence[float]) -> bool:
    return bool(np.allclose(nearest_branch(rotation, reference), rotation, atol=1e-6))


def continued_from(reference: Sequence[float], rotations: NDArray[Any]) -> NDArray[Any]:
    """The same rotations as the recorder would have stored them, had it begun from `reference`."""
    moved = []
    for rotation in rotations.tolist():
        moved.append(reference := nearest_branch(rotation, reference))
    return np.array(moved)
