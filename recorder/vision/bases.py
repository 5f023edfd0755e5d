"""Where one arm's base stands from another's, by places that both have found, and how far to believe it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation
from scipy.special import stdtrit

from recorder.pose import compose, invert
from recorder.schema.actions import POSITION, ROTATION, pose_distance
from recorder.vision.hand_eye import Landmark, NotCalibrated

FEWEST_POINTS = 5  # fewer say too little about their own noise
_WORST_M, _WORST_RAD = 0.01, math.radians(1)
_LEAST_NOISE_M = 0.0003  # along each axis, between two touches; a few points can agree better by luck
_LEAST_ERRORS = 0.0005, math.radians(0.04)  # from a board, since no print is flatter or truer
_LEAST_SPREAD_M, _SAME_POINT_M = 0.03, 0.01
_SLIP = 2.5  # a point that makes the noise this many times what the others have was touched wrongly


@dataclass(frozen=True)
class BaseFit:
    pose: tuple[float, ...]  # in the first arm's base frame
    error_m: float
    error_rad: float
    evidence: str


def check_layout(points: NDArray[Any]) -> None:
    """One arm's points are enough to tell this. Raises NotCalibrated."""
    if len(points) < FEWEST_POINTS:
        raise NotCalibrated(f"{len(points)} points are too few.", fix=f"Touch at least {FEWEST_POINTS}.")
    centred = points - points.mean(axis=0)
    _, spreads, axes = np.linalg.svd(centred)
    if spreads[1] < _LEAST_SPREAD_M * math.sqrt(len(points)):
        raise NotCalibrated(
            "The points lie nearly on one line, about which the base could be turned any way.",
            fix="Add one far from that line.",
        )
    for flipped in (2 * np.outer(centred @ axis, axis) - centred for axis in axes):
        if cdist(flipped, centred).min(axis=1).max() < _SAME_POINT_M:
            raise NotCalibrated(
                "The points are symmetrical, so touching them from the other end would fit just as well.",
                fix="Add one that breaks the pattern.",
            )


def from_points(first: NDArray[Any], own: NDArray[Any]) -> BaseFit:
    """The same points, as (n, 3) in the first arm's base frame and in this one's. Raises NotCalibrated."""
    check_layout(first)
    check_layout(own)
    kept = _without_slips(first, own)
    slips = [str(at + 1) for at in range(len(own)) if at not in kept]
    first, own = first[kept], own[kept]
    check_layout(own)
    pose, noise_m = _aligned(first, own)
    # How each point would move with a shift of the base, and with a turn about it.
    slopes = np.vstack([np.hstack([np.eye(3), np.cross(np.eye(3), point).T]) for point in own])
    variances = np.diag(np.linalg.inv(slopes.T @ slopes)).reshape(2, 3).sum(axis=1)
    error_m, error_rad = (stdtrit(own.size - 6, 0.975) * noise_m * np.sqrt(variances)).tolist()
    misses_m = np.linalg.norm(
        Rotation.from_rotvec(pose[ROTATION]).apply(own) + pose[POSITION] - first, axis=1
    )
    evidence = f"{len(own)} points, on which the arms agree within {misses_m.max() * 1e3:.1f} mm"
    evidence += f", without the slip at point {' and '.join(slips)}" * bool(slips)
    fix = "Touch more points, further apart, and the same ones in the same order. Each tool must be the tip."
    return _believed(BaseFit(pose, error_m, error_rad, evidence), fix)


def _aligned(first: NDArray[Any], own: NDArray[Any]) -> tuple[tuple[float, ...], float]:
    """The best pose, and the noise along one axis that it leaves."""
    ours, theirs = own - own.mean(axis=0), first - first.mean(axis=0)
    turn = Rotation.align_vectors(theirs, ours)[0]
    noise_m = math.sqrt(np.square(turn.apply(ours) - theirs).sum() / (own.size - 6))
    shift = first.mean(axis=0) - turn.apply(own.mean(axis=0))
    return (*shift.tolist(), *turn.as_rotvec().tolist()), max(noise_m, _LEAST_NOISE_M)


def _without_slips(first: NDArray[Any], own: NDArray[Any]) -> list[int]:
    def noise_m(chosen: list[int]) -> float:
        return _aligned(first[chosen], own[chosen])[1]

    kept = list(range(len(own)))
    while len(kept) > max(FEWEST_POINTS, 0.8 * len(own)):
        fewer = min(([at for at in kept if at != out] for out in kept), key=noise_m)
        if noise_m(kept) < _SLIP * noise_m(fewer):
            break
        kept = fewer
    return kept


def from_landmarks(first: Mapping[str, Landmark], own: Mapping[str, Landmark]) -> BaseFit:
    """By name, what the first arm and this one have each found. Raises NotCalibrated."""
    fits = sorted(
        (_from_landmark(name, first[name], own[name]) for name in first if name in own),
        key=lambda fit: fit.error_m,
    )
    if not fits:
        raise NotCalibrated(
            f"One arm found {', '.join(first)} and the other {', '.join(own)}, so nothing relates them.",
            fix="Show the board to one fixed camera from both tools, or leave out --board and touch points.",
        )
    best = fits[0]
    for other in fits[1:]:
        metres, radians = pose_distance(best.pose, other.pose)
        if metres > best.error_m + other.error_m or radians > best.error_rad + other.error_rad:
            raise NotCalibrated(
                f"{best.evidence} and {other.evidence} disagree by {metres * 1e3:.1f} mm and "
                f"{math.degrees(radians):.2f}°.",
                fix="One of them has moved between the two arms' turns. Fix it firmly, and run this again.",
            )
    return _believed(best, "Bring the board nearer to the camera, and turn and move each tool further.")


def _from_landmark(name: str, first: Landmark, own: Landmark) -> BaseFit:
    pose = compose(first.pose, invert(own.pose))
    pairs = [*((rival, own.pose) for rival in first.rivals), *((first.pose, rival) for rival in own.rivals)]
    misses = [_LEAST_ERRORS, *(pose_distance(compose(theirs, invert(ours)), pose) for theirs, ours in pairs)]
    error_m, error_rad = np.linalg.norm(misses, axis=0).tolist()
    return BaseFit(pose, error_m, error_rad, name)


def _believed(fit: BaseFit, fix: str) -> BaseFit:
    if not (fit.error_m <= _WORST_M and fit.error_rad <= _WORST_RAD):
        raise NotCalibrated(
            f"It would be uncertain by {fit.error_m * 1e3:.0f} mm and {math.degrees(fit.error_rad):.1f}°, "
            f"from {fit.evidence}.",
            fix=fix,
        )
    return fit
