"""A few capsules that contain a surface. A search makes them tight, and a proof then makes them enough."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.cluster.vq import vq
from scipy.optimize import minimize

from recorder.model.robot import Capsule

_MOST = 5
_WORTHWHILE = 0.75  # one more capsule must leave no more than this share of the misfit
_HARMLESS_M = 0.0015  # a misfit that is not worth another capsule
_CELLS = 30_000  # of the grid that tells a solid from the air round it
_SLACK_M = 0.0005
_DIGITS = 4


def fit_capsules(triangles: Any) -> tuple[Capsule, ...]:
    """Every point of every triangle lies in one of them. The triangles have the shape (n, 3, 3)."""
    corners = triangles.reshape(-1, 3)
    low, sides_m = corners.min(axis=0), np.ptp(corners, axis=0)
    cell_m = float(np.prod(sides_m + sides_m.max() / 50 + _SLACK_M) / _CELLS) ** (1 / 3)
    corners, skin = (corners - low) / cell_m, (scatter(triangles, 2 * _CELLS) - low) / cell_m
    solid, air = _solid_and_air(skin)
    points = np.vstack([_thinned(corners, 5), skin[:300]])
    harmless, least = len(air) * (_HARMLESS_M / cell_m) ** 2, np.inf
    for count in range(1, _MOST + 1):
        if harmless / _WORTHWHILE**count > least:
            break
        tried, misfit = _tighten(_clusters(solid, count), points, air, (1, 30))
        if (cost := (misfit + harmless) / _WORTHWHILE ** len(tried)) < least:
            rows, least = tried, cost
    corners = np.vstack([_thinned(corners, 0.3), skin[:10_000]])
    for weight in (100, 1000, 3000):
        gaps = gaps_to(rows, corners).min(axis=0)
        outside = np.argsort(-gaps)[: np.count_nonzero(gaps > 0)]
        points = np.vstack([points, _thinned(corners[outside], 1.5)])
        rows, _ = _tighten(rows, points, air, (weight,))
    rows = rows[np.unique(gaps_to(rows, points).argmin(axis=0))]
    rows = np.round(rows * cell_m + (*low, *low, 0), _DIGITS)
    return tuple(Capsule(tuple(row[:3]), tuple(row[3:6]), row[6]) for row in _cover(rows, triangles).tolist())


def scatter(triangles: Any, count: int) -> Any:
    """Points spread evenly over a surface, and the same ones each time."""
    draw = np.random.default_rng(0)
    sides = triangles[:, 1:] - triangles[:, :1]
    areas = np.linalg.norm(np.cross(sides[:, 0], sides[:, 1]), axis=1) + 1e-18
    chosen = triangles[draw.choice(len(triangles), count, p=areas / areas.sum())]
    return np.einsum("nc,ncx->nx", draw.dirichlet((1, 1, 1), count), chosen)


def rows_of(capsules: Iterable[Capsule]) -> Any:
    return np.array([(*each.start_m, *each.end_m, each.radius_m) for each in capsules])


def gaps_to(rows: Any, points: Any) -> Any:
    """How far each point is outside each capsule. A row is a capsule's start, end and radius."""
    return _offsets(rows, points)[2] - rows[:, 6:]


def _offsets(rows: Any, points: Any) -> tuple[Any, Any, Any]:
    """By capsule and point: the share of the axis at which it is nearest, the way out, and its length."""
    axes, out = rows[:, 3:6] - rows[:, :3], points.T - rows[:, :3, None]
    shares = np.clip((axes[:, None] @ out)[:, 0] / ((axes * axes).sum(axis=1)[:, None] + 1e-18), 0, 1)
    out -= axes[:, :, None] * shares[:, None]
    return shares, out, np.sqrt(np.einsum("kxn,kxn->kn", out, out) + 1e-18)


def _thinned(points: Any, cell: float) -> Any:
    """The first point in each cell of a grid."""
    return points[np.unique(np.floor(points / cell) @ (1, 1e3, 1e6), return_index=True)[1]]


def _solid_and_air(skin: Any) -> tuple[Any, Any]:
    """Points within a surface, and points just outside it, in units of a cell."""
    draw, border = np.random.default_rng(0), 12
    filled: Any = np.zeros(np.ceil(skin.max(axis=0)).astype(int) + 2 * border, bool)
    filled[tuple((skin + border).astype(int).T)] = True
    # Meshes often have holes, so a cell is solid if it has the surface on both sides along two of the axes.
    ever = np.logical_or.accumulate
    sides = (ever(filled, axis) & np.flip(ever(np.flip(filled, axis), axis), axis) for axis in range(3))
    filled = sum(each.astype(np.int8) for each in sides) >= 2
    near = skin[:2500] + draw.normal(0, 4, (2500, 3)).clip(1 - border, border - 1)
    air = near[~filled[tuple((near + border).astype(int).T)]][:1000]
    return draw.choice(np.argwhere(filled), 600) + 0.5 - border, air


def _clusters(solid: Any, count: int) -> Any:
    """A first guess: a capsule along each of some clusters, which start as slices across the longest way."""
    parts = np.array_split(solid[np.argsort(solid @ _longest_way(solid))], count)
    for _ in range(5):
        nearest = vq(solid, np.array([part.mean(axis=0) for part in parts]))[0]
        parts = [solid[nearest == at] for at in np.flatnonzero(np.bincount(nearest) > 3)]
    rows = []
    for part in parts:
        middle, axis = part.mean(axis=0), _longest_way(part)
        along = (part - middle) @ axis
        radius = 1.5 * np.linalg.norm(part - middle - along[:, None] * axis, axis=1).mean()
        rows.append([*(middle - along.std() * axis), *(middle + along.std() * axis), radius])
    return np.array(rows)


def _longest_way(points: Any) -> Any:
    return np.linalg.eigh(np.cov(points.T))[1][:, -1]


def _tighten(rows: Any, inside: Any, air: Any, weights: tuple[float, ...]) -> tuple[Any, float]:
    """Take in as little air as can be, at a rising price on each point left out. Gives the misfit too."""
    points, is_air = np.vstack([inside, air]), np.arange(len(inside) + len(air)) >= len(inside)

    def misfit(flat: Any, prices: Any) -> tuple[float, Any]:
        rows = flat.reshape(-1, 7)
        shares, out, distances = _offsets(rows, points)
        gaps = distances - rows[:, 6:]
        least = gaps.min(axis=0)
        force = np.where((least > 0) != is_air, prices * least, 0.0)
        forces = (gaps == least) * force
        pull = forces / distances
        on_end = pull * shares
        slope = [(out @ each[..., None])[..., 0] for each in (pull - on_end, on_end)]
        return float(force @ least), -2 * np.column_stack([*slope, forces.sum(axis=1)]).ravel()

    bounds = [*[(None, None)] * 6, (0.1, None)] * len(rows)
    for weight in weights:
        prices = np.where(is_air, 1.0, weight)
        found = minimize(
            misfit, rows.ravel(), prices, "L-BFGS-B", True, bounds=bounds, options={"maxfun": 50}
        )
        rows = found.x.reshape(-1, 7)
    return rows, found.fun


def _cover(rows: Any, triangles: Any) -> Any:
    """Widen the capsules until they contain the triangles.

    A capsule is convex, so it contains a triangle whose corners it contains. Any other triangle is halved.
    That ends, since each corner is brought into some capsule, and every radius then gains the slack.
    """
    rows = rows.copy()
    while len(triangles):
        gaps = gaps_to(rows, triangles.reshape(-1, 3))
        growth = np.where(gaps == gaps.min(axis=0), gaps, 0.0).max(axis=1).clip(0)
        rows[:, 6] += growth
        worst = (gaps - growth[:, None]).reshape(len(rows), -1, 3).max(axis=2)
        triangles = _halved(triangles[worst.min(axis=0) > _SLACK_M])
    rows[:, 6] = np.ceil((rows[:, 6] + _SLACK_M) * 10**_DIGITS) / 10**_DIGITS
    return rows


def _halved(triangles: Any) -> Any:
    """Each is cut across its longest side."""
    longest = np.linalg.norm(triangles - np.roll(triangles, -1, axis=1), axis=2).argmax(axis=1)
    a, b, c = (triangles[np.arange(len(triangles)), (longest + turn) % 3] for turn in range(3))
    return np.concatenate([np.stack([a, (a + b) / 2, c], axis=1), np.stack([(a + b) / 2, b, c], axis=1)])
