"""The surfaces of a URDF's solids, as triangles of the shape (n, 3, 3)."""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from recorder.model.chain import Frame
from recorder.model.robot import Solid
from recorder.pose import to_quat
from recorder.schema.errors import UserError

_ANGLES = np.linspace(0, math.tau, 24, endpoint=False)
_RING = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)]) / math.cos(math.pi / 24)  # round a unit circle
_LARGEST_M = 10.0


def link_surfaces(solids: Mapping[str, Sequence[Solid]]) -> dict[str, Any]:
    """Each in its link's frame. A round solid's flat faces lie just outside it."""
    return {name: np.concatenate([_triangles(each) for each in own]) for name, own in solids.items() if own}


def placed(points: Any, frame: Frame) -> Any:
    return points @ Rotation.from_quat(frame[1]).as_matrix().T + frame[0]


def hull_of(points: Any) -> Any:
    return points[ConvexHull(points, qhull_options="QJ").simplices]  # with that option, flat ones will do


def _triangles(solid: Solid) -> Any:
    size, (x, y, z, *turn) = solid.size, solid.origin
    if solid.kind == "mesh":
        triangles = _read_mesh(solid)
    elif solid.kind == "box":
        triangles = hull_of(np.array(list(product((-0.5, 0.5), repeat=3)))) * size
    elif solid.kind == "cylinder":
        triangles = hull_of(np.array([(*at, end) for at in _RING for end in (-0.5, 0.5)])) * (size[0], *size)
    else:
        triangles = hull_of(np.array([(*at * out, up) for at in _RING for out, up in _RING])) * size[0]
    return placed(triangles, ((x, y, z), to_quat(turn)))


def _read_mesh(solid: Solid) -> Any:
    import trimesh

    fix = "Export it again as STL, and name that file in the URDF."
    try:
        scene = trimesh.load_scene(solid.file, process=False, skip_materials=True)
        # Of the usual formats only COLLADA says its unit, and other readers of URDF honour that.
        is_scaled = solid.file.lower().endswith(".dae") and scene.units
        triangles = (scene.convert_units("meters") if is_scaled else scene).triangles * solid.size
    except Exception as error:  # each format's reader has errors of its own
        raise UserError(f"The mesh {solid.file} cannot be read: {error}.", fix=fix) from error
    if not len(triangles) or not np.isfinite(triangles).all():
        raise UserError(f"The mesh {solid.file} has no surface.", fix=fix)
    if (size_m := np.ptp(triangles.reshape(-1, 3), axis=0).max()) > _LARGEST_M:
        raise UserError(
            f"The mesh {solid.file} is {size_m:.0f} m long.",
            fix='If it is in millimetres, add scale="0.001 0.001 0.001" to its <mesh> in the URDF.',
        )
    return np.asarray(triangles)
