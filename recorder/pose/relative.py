"""Targets as offsets from the present state, and back. Training makes them here, and the runner undoes them.

`targets` is (..., steps, width) and `state` is (..., width), in the same columns. A pose's offset is a shift
and a turn along the axes of the frame that it is in, and its width tells the form of its rotation. Trained
policies depend on this rule.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.pose.forms import COLUMNS, rotation_vectors

_FORMS = {len(columns): form for form, columns in COLUMNS.items()}


def to_relative(targets: NDArray[Any], state: NDArray[Any], *, is_pose: bool) -> NDArray[Any]:
    return _moved(targets, state, -1, is_pose)


def to_absolute(offsets: NDArray[Any], state: NDArray[Any], *, is_pose: bool) -> NDArray[Any]:
    """A rotation comes out on the state's branch. One with no direction raises ValueError."""
    return _moved(offsets, state, 1, is_pose)


def _moved(rows: NDArray[Any], state: NDArray[Any], sign: int, is_pose: bool) -> NDArray[Any]:
    state = np.broadcast_to(np.asarray(state, float)[..., None, :], rows.shape)
    moved = rows + sign * state
    if is_pose:
        from scipy.spatial.transform import Rotation

        form = _FORMS[width := rows.shape[-1] - 3]
        own, present = (
            Rotation.from_rotvec(rotation_vectors(each[..., 3:].astype(float).reshape(-1, width), form))
            for each in (rows, state)
        )
        if sign < 0:
            quats = _short_way((own * present.inv()).as_quat())
        else:
            quats = (Rotation.from_quat(_short_way(own.as_quat())) * present).as_quat()
        moved[..., 3:] = _in_form(quats, form).reshape(*rows.shape[:-1], width)
    return moved


def _short_way(quats: NDArray[Any]) -> NDArray[Any]:
    return np.where(quats[:, 3:] < 0, -quats, quats)


def _in_form(quats: NDArray[Any], form: str) -> NDArray[Any]:
    from scipy.spatial.transform import Rotation

    if form == "6d":
        return Rotation.from_quat(quats).as_matrix()[:, :2]
    return quats if form == "quat" else rotation_vectors(quats, "quat")
