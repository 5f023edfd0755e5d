"""`calibrate bases` on seeded placements with noise, against the truth as scipy composes it."""

import math

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from recorder.schema.cameras import Intrinsics
from recorder.setup.cameras import tour
from recorder.vision.bases import from_landmarks, from_points
from recorder.vision.coverage import BoardView
from recorder.vision.hand_eye import Landmark, NotCalibrated, calibrate
from tests.vision.support import BOX, SIZE, START, UR, errors, matrix, placement

# Standard deviations along each axis: of a touch, of an arm's stated pose, and of a corner in a picture.
TOUCH_M, ARM_M, ARM_RAD, CORNER_PX = 0.0003, 0.0002, math.radians(0.02), 0.2
MIDDLE = np.array([0, -0.52, 0])
LENS = Intrinsics(width=640, height=480, fx=600, fy=600, ppx=319.5, ppy=239.5)
CORNERS = np.array([(x, y, 0) for x in range(1, 7) for y in range(1, 5)], float)


def pose_of(transform):
    return [*transform[:3, 3], *Rotation.from_matrix(transform[:3, :3]).as_rotvec()]


def second_base(rng):
    """Beside the first or opposite it, on a plate that is not quite level, and facing what they share."""
    yaw, reach_m = rng.uniform(0.4, 1.6) * math.pi, rng.uniform(0.45, 0.65)
    turn = Rotation.from_rotvec([0, 0, yaw]) * Rotation.from_rotvec([*rng.normal(0, 0.01, 2), 0])
    return [*(MIDDLE + turn.apply([0, reach_m, rng.uniform(0, 0.05)])), *turn.as_rotvec()]


def touches(seed, count=12, size_m=(0.6, 0.5), noise_m=TOUCH_M):
    """A rough grid on the table, as each arm reports it, and the second arm's true base."""
    rng = np.random.default_rng(seed)
    grid = np.array([(x, y) for x in np.linspace(-0.5, 0.5, 4) for y in np.linspace(-0.5, 0.5, 3)])[:count]
    marks = MIDDLE + np.pad((grid + rng.uniform(-0.05, 0.05, grid.shape)) * size_m, ((0, 0), (0, 1)))
    true = second_base(rng)
    own = Rotation.from_rotvec(true[3:]).inv().apply(marks - true[:3])
    return *(each + rng.normal(0, noise_m, each.shape) for each in (marks, own)), true


def by_points(seed):
    *points, true = touches(seed)
    return from_points(*points), true


def by_board(seed, *, is_mounted):
    """Each arm makes the tour twice, from two places, as the command asks."""
    rng, found = np.random.default_rng([seed, is_mounted]), []
    true = second_base(rng)
    ways = [(0,) * 6, (0, 0, 0, 0, 0, math.pi / 2)] if is_mounted else np.outer([-0.1, 0.1], np.eye(6)[0])
    starts = [pose_of(matrix(START) @ matrix(way)) for way in ways]
    to_corner = matrix((-0.14, -0.105, 0, 0, 0, 0))
    for number, base in enumerate((np.eye(4), matrix(true))):
        camera = matrix(placement(seed + 100 * number * is_mounted, is_mounted=is_mounted)[0])
        views = []
        for stop in (s for start in starts for s in tour.stops(start, BOX, carries_camera=is_mounted)):
            tool = matrix(stop)
            if is_mounted:
                board = np.linalg.inv(tool @ camera) @ matrix(UR.laid_board) @ to_corner
            else:
                board = np.linalg.inv(camera) @ tool @ matrix(UR.held_board) @ to_corner
            turn, lens = (
                cv2.Rodrigues(board[:3, :3])[0],
                np.array([[600, 0, 319.5], [0, 600, 239.5], [0, 0, 1]]),
            )
            pixels = cv2.projectPoints(CORNERS * 0.035, turn, board[:3, 3], lens, None)[0][:, 0]
            stated = np.linalg.inv(base) @ tool @ matrix(rng.normal(0, np.repeat([ARM_M, ARM_RAD], 3)))
            pixels += rng.normal(0, CORNER_PX, pixels.shape)
            if (seen := ((pixels > 0) & (pixels < SIZE)).all(axis=1)).sum() >= 12:
                views.append(BoardView(pose_of(stated), CORNERS[seen], pixels[seen]))
        fit = calibrate(views, 0.035, LENS, SIZE, is_mounted=is_mounted)
        found.append({"it": fit.landmark})
    return from_landmarks(*found), true


def assert_found(fit, true):
    metres, degrees = errors(fit.pose, true)
    assert metres < min(0.002, 1.5 * fit.error_m) and degrees < min(0.2, 1.5 * math.degrees(fit.error_rad))


def test_twenty_placements_are_found_from_touched_points():
    for seed in range(20):
        assert_found(*by_points(seed))


@pytest.mark.parametrize("is_mounted", [True, False], ids=["wrist", "fixed"])
def test_a_placement_is_found_from_the_board(is_mounted):
    assert_found(*by_board(0, is_mounted=is_mounted))


def test_the_stated_error_grows_with_the_noise_and_covers_the_true_one():
    shares = []
    for seed in range(40):
        *points, true = touches(seed, count=8, noise_m=0.0007)
        fit = from_points(*points)
        shares.append(errors(fit.pose, true)[0] / fit.error_m)
    assert np.mean(np.less(shares, 1)) >= 0.9 and np.median(shares) > 0.25


def test_one_slip_is_left_out_and_named():
    first, own, true = touches(0)
    own[6] += 0.01
    assert_found(fit := from_points(first, own), true)
    assert "slip at point 7" in fit.evidence


@pytest.mark.parametrize(
    ("how", "why"),
    [
        ({"count": 4}, "too few"),
        ({"size_m": (0.6, 0.02)}, "one line"),
        ({"size_m": (0.03, 0.03)}, "one line"),
        ({"size_m": (0.1, 0.1), "noise_m": 0.001}, "uncertain by"),
        ({"noise_m": 0.005}, "uncertain by"),
    ],
)
def test_points_that_cannot_determine_a_base_are_refused(how, why):
    with pytest.raises(NotCalibrated, match=why):
        from_points(*touches(0, **how)[:2])


@pytest.mark.parametrize("order", [np.s_[::-1], np.roll(range(12), 1), [1, 0, *range(2, 12)]])
def test_points_in_another_order_never_give_a_wrong_base(order):
    first, own, _ = touches(0)
    with pytest.raises(NotCalibrated, match="same order"):
        from_points(first, own[order])


def test_a_neat_grid_is_refused_since_it_fits_in_reverse_too():
    grid = np.array([(x, y, 0) for x in (-0.3, -0.1, 0.1, 0.3) for y in (-0.7, -0.5, -0.3)])
    with pytest.raises(NotCalibrated, match="symmetrical"):
        from_points(grid, grid[::-1])
    odd = [0.2, -0.4, 0]
    with pytest.raises(NotCalibrated):
        from_points(np.vstack([grid, odd]), np.vstack([grid[::-1], odd]))


def test_landmarks_that_are_not_shared_or_that_disagree_are_refused():
    here, bumped = (Landmark((x_m, 0, 1, 0, 0, 0)) for x_m in (0.5, 0.51))
    with pytest.raises(NotCalibrated, match="nothing relates them"):
        from_landmarks({"front": here}, {"side": here})
    with pytest.raises(NotCalibrated, match=r"disagree by 10\.0 mm"):
        from_landmarks({"front": here, "side": here}, {"front": here, "side": bumped})
