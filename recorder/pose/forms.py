"""Rotation vectors to the forms that networks learn more easily."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.pose.turns import continued_from

COLUMNS = {
    "rotvec": ("rx", "ry", "rz"),
    "quat": ("qx", "qy", "qz", "qw"),
    "6d": ("r00", "r01", "r02", "r10", "r11", "r12"),  # the matrix's first two rows, as in Diffusion Policy
}


def converted_attrs(attrs: Mapping[str, Any], starts: Sequence[int], form: str) -> dict[str, Any]:
    columns, units = list(attrs["columns"]), attrs.get("units")
    for at in reversed(starts):
        columns[at : at + 3] = [columns[at].removesuffix("rx") + name for name in COLUMNS[form]]
        if isinstance(units, list) and form != "rotvec":
            units = [*units[:at], *["1"] * len(COLUMNS[form]), *units[at + 3 :]]
    return {**attrs, "columns": columns} | ({"units": units} if units else {})


def convert_rotations(
    rows: NDArray[Any], starts: Sequence[int], form: str, branch: Sequence[float] | None = None
) -> NDArray[Any]:
    """One episode's rows, with no jump between steps in any form."""
    from scipy.spatial.transform import Rotation

    for at in reversed(starts):
        values = _continuous(rows[:, at : at + 3].astype(np.float64), branch)
        if form == "quat":  # scipy keeps the sign that the vector's branch implies
            values = Rotation.from_rotvec(values).as_quat()
        elif form == "6d":
            values = Rotation.from_rotvec(values).as_matrix()[:, :2].reshape(-1, 6)
        rows = np.concatenate([rows[:, :at], values, rows[:, at + 3 :]], axis=1)
    return rows


def _continuous(vectors: NDArray[Any], branch: Sequence[float] | None) -> NDArray[Any]:
    near = vectors[0] if branch is None else np.asarray(branch)
    if (np.linalg.norm(np.diff(vectors, axis=0, prepend=near[None]), axis=1) > np.pi).any():
        return continued_from(near.tolist(), vectors)
    return vectors


def rotation_vectors(values: NDArray[Any], form: str) -> NDArray[Any]:
    """The way back, also from a network's output, which is not quite a rotation. Zeros raise ValueError."""
    from scipy.spatial.transform import Rotation

    if form == "rotvec":
        return values
    if form == "quat":
        quats = _unit(values)
        # Through atan2, and not scipy, so that the quaternion's sign chooses the branch.
        angles = 2 * np.arctan2(sines := np.linalg.norm(quats[:, :3], axis=1, keepdims=True), quats[:, 3:])
        return quats[:, :3] * angles / np.maximum(sines, 1e-12)
    first = _unit(values[:, :3])
    second = _unit(values[:, 3:] - first * np.sum(first * values[:, 3:], axis=1, keepdims=True))
    return Rotation.from_matrix(np.stack([first, second, np.cross(first, second)], axis=1)).as_rotvec()


def _unit(rows: NDArray[Any]) -> NDArray[Any]:
    if not ((lengths := np.linalg.norm(rows, axis=1, keepdims=True)) > 1e-6).all():
        raise ValueError("a rotation has no direction")
    return rows / lengths


def as_matrices(poses: NDArray[Any]) -> NDArray[Any]:
    """(..., 6) poses as (..., 4, 4) transforms."""
    from scipy.spatial.transform import Rotation

    rows = np.array(poses, float).reshape(-1, 6)
    matrices = np.tile(np.eye(4), (len(rows), 1, 1))
    matrices[:, :3, :3], matrices[:, :3, 3] = Rotation.from_rotvec(rows[:, 3:]).as_matrix(), rows[:, :3]
    return matrices.reshape(*np.shape(poses)[:-1], 4, 4)


def as_poses(matrices: NDArray[Any]) -> NDArray[Any]:
    from scipy.spatial.transform import Rotation

    return np.concatenate([matrices[..., :3, 3], Rotation.from_matrix(matrices[..., :3, :3]).as_rotvec()], -1)


def composed(frame: Sequence[float], poses: NDArray[Any]) -> NDArray[Any]:
    """As `compose`, for (n, 6) poses. Rotation vectors that had no jump between steps still have none."""
    from scipy.spatial.transform import Rotation

    turn, poses = Rotation.from_rotvec(np.array(frame[3:], float)), np.array(poses, float)
    quats = (turn * Rotation.from_rotvec(poses[:, 3:])).as_quat()
    return np.hstack([turn.apply(poses[:, :3]) + frame[:3], rotation_vectors(quats, "quat")])
