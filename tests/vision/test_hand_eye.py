"""Calibration from drawn pictures with noise, JPEG and distortion, against where the camera truly is."""

import math
from dataclasses import replace
from functools import cache

import cv2
import msgspec
import numpy as np
import pytest

from recorder.pose import compose, turned
from recorder.setup.cameras.results import described
from recorder.vision.hand_eye import NotCalibrated, calibrate
from tests.marks import quick_only
from tests.vision.support import SIZE, START, errors, views_of

both_kinds = pytest.mark.parametrize("is_mounted", [True, False], ids=["wrist", "fixed"])
toured = cache(views_of)


def assert_true_to_its_word(fit, true, within_m):
    metres, degrees = errors(fit.pose, true)
    assert metres < min(within_m, 3 * fit.error_m) and degrees < 3 * math.degrees(fit.error_rad)


def poses(turns_deg, travel_m):
    rng = np.random.default_rng(1)
    shifts, turns = rng.uniform(-1, 1, (2, 20, 3))
    return [
        (*(START[:3] + shift * travel_m), *turned(START[3:], np.radians(turn * turns_deg)))
        for shift, turn in zip(shifts, turns, strict=True)
    ]


@pytest.mark.slow
@both_kinds
@pytest.mark.parametrize("seed", quick_only(range(2), 0))
def test_the_pose_is_found_within_a_millimetre(seed, is_mounted):
    views, lens, true = toured(seed, is_mounted=is_mounted)
    fit = calibrate(views, 0.035, lens, SIZE, is_mounted=is_mounted)
    assert_true_to_its_word(fit, true, 0.001)
    assert errors(fit.pose, true)[1] < 0.15 and fit.error_m < 0.004


@pytest.mark.slow
@both_kinds
def test_a_webcams_lens_is_found_too(is_mounted):
    views, lens, true = toured(1, is_mounted=is_mounted)
    fit = calibrate(views, 0.035, None, SIZE, is_mounted=is_mounted)
    assert_true_to_its_word(fit, true, 0.003)
    assert fit.lens.fx == pytest.approx(lens.fx, rel=0.004)
    assert fit.lens.coeffs[0] == pytest.approx(lens.coeffs[0], abs=0.02)


@both_kinds
@pytest.mark.parametrize("seed", quick_only(range(4), 0))
def test_the_error_allows_for_an_arm_that_is_not_where_it_says(is_mounted, seed):
    views, lens, true = toured(0, is_mounted=is_mounted)
    slips = np.random.default_rng(seed).normal(size=(len(views), 6)) * np.repeat([0.0004, 0.001], 3)
    views = [replace(view, tool=compose(view.tool, slip)) for view, slip in zip(views, slips, strict=True)]
    assert_true_to_its_word(calibrate(views, 0.035, lens, SIZE, is_mounted=is_mounted), true, 0.006)


LIGHT = {"glare": np.full(640, 1.8), "shadows": 0.65 + 0.35 * np.sin(np.arange(640) / 15)}


@pytest.mark.slow
@pytest.mark.parametrize("light", LIGHT)
def test_a_soft_picture_in_bad_light_serves(light):
    def spoil(rgb):
        return np.clip(cv2.GaussianBlur(rgb, (0, 0), 0.8) * LIGHT[light][:, None], 0, 255).astype(np.uint8)

    views, lens, true = views_of(2, is_mounted=True, spoil=spoil)
    assert_true_to_its_word(calibrate(views, 0.035, lens, SIZE, is_mounted=True), true, 0.001)


DEGENERATE = {
    "one axis": (poses((0, 0, 30), 0.04), "a second axis: the base's x or y"),
    "one axis, and a stray": ([*poses((0, 0, 30), 0.04), poses((40, 0, 0), 0)[0]], "a second axis"),
    "no turns": (poses(0, 0.05), "turns of the tool"),
    "small turns": (poses(5, 0.05), "turns of the tool"),
    "no travel": (poses(16, 0), "moves of the tool"),
    "few": (poses(16, 0.04)[:6], "more views"),
}


@pytest.mark.slow
@both_kinds
@pytest.mark.parametrize("case", DEGENERATE)
def test_a_set_that_cannot_determine_the_pose_is_refused_with_what_it_lacks(case, is_mounted):
    views, lens, _ = views_of(0, is_mounted=is_mounted, poses=DEGENERATE[case][0])
    with pytest.raises(NotCalibrated, match=DEGENERATE[case][1]):
        calibrate(views, 0.035, lens, SIZE, is_mounted=is_mounted)


@pytest.mark.slow
@both_kinds
def test_a_scaled_print_is_measured_and_a_slight_one_is_in_the_error(is_mounted):
    views, lens, true = toured(0, is_mounted=is_mounted, square_m=0.03465)
    with pytest.raises(NotCalibrated, match=r"a square of the board is 34\.[67]\d mm.*--square-mm"):
        calibrate(views, 0.035, lens, SIZE, is_mounted=is_mounted)
    assert_true_to_its_word(calibrate(views, 0.03465, lens, SIZE, is_mounted=is_mounted), true, 0.001)
    assert_true_to_its_word(calibrate(views, 0.03474, lens, SIZE, is_mounted=is_mounted), true, 0.004)


@both_kinds
def test_an_arm_that_overstates_its_travel_is_allowed_for_and_reported(is_mounted):
    views, lens, true = toured(0, is_mounted=is_mounted)
    middle = np.mean([view.tool[:3] for view in views], axis=0)
    views = [replace(v, tool=(*(middle + (v.tool[:3] - middle) * 1.006), *v.tool[3:])) for v in views]
    fit = calibrate(views, 0.035, lens, SIZE, is_mounted=is_mounted)
    assert_true_to_its_word(fit, true, 0.004)
    assert fit.scale_error == pytest.approx(0.006, abs=0.0015)
    assert f"{fit.scale_error:.2%} larger" in described(fit, "base")


@both_kinds
def test_a_wrong_focal_length_is_noticed_and_a_slight_one_is_in_the_error(is_mounted):
    views, lens, true = toured(0, is_mounted=is_mounted)

    def with_focal(ratio):
        wrong = msgspec.structs.replace(lens, fx=lens.fx * ratio, fy=lens.fy * ratio)
        return calibrate(views, 0.035, wrong, SIZE, is_mounted=is_mounted)

    with pytest.raises(NotCalibrated, match="--intrinsics"):
        with_focal(1.015)
    assert_true_to_its_word(with_focal(1.004), true, 0.005)


@both_kinds
def test_a_distortion_that_the_camera_does_not_state_is_in_the_error(is_mounted):
    views, lens, true = toured(0, is_mounted=is_mounted)
    wrong = msgspec.structs.replace(lens, coeffs=(lens.coeffs[0] + 0.03, *lens.coeffs[1:]))
    assert_true_to_its_word(calibrate(views, 0.035, wrong, SIZE, is_mounted=is_mounted), true, 0.005)


@both_kinds
def test_a_board_that_slipped_or_a_wrong_mount_is_refused(is_mounted):
    views, lens, _ = toured(0, is_mounted=is_mounted)
    slipped = [
        replace(v, corners=v.corners + np.array([0.6 * (at > 10), 0, 0])) for at, v in enumerate(views)
    ]
    with pytest.raises(NotCalibrated, match=r"held out|uncertain"):
        calibrate(slipped, 0.035, lens, SIZE, is_mounted=is_mounted)
    with pytest.raises(NotCalibrated, match="`mount`"):
        calibrate(views, 0.035, lens, SIZE, is_mounted=not is_mounted)
