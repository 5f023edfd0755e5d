import cv2
import numpy as np
import pytest

from recorder.device.framing import Framing
from recorder.schema.cameras import Intrinsics
from recorder.vision.lens import project, rays

POINTS = np.random.default_rng(0).uniform([-0.5, -0.35, 0.9], [0.5, 0.35, 1.2], (200, 3))
PINHOLE = dict(width=640, height=480, fx=610.0, fy=605.0, ppx=322.5, ppy=236.0)
BENT = (-0.15, 0.06, 0.004, -0.003, -0.02)
MODELS = {"none": (0,) * 5, "ftheta": (0.9, 0, 0, 0, 0), "kannala_brandt4": (0.02, -0.03, 0.01, 0.002, 0)}
MODELS |= dict.fromkeys(("brown_conrady", "inverse_brown_conrady", "modified_brown_conrady"), BENT)


@pytest.mark.parametrize("model", MODELS)
def test_each_model_projects_as_librealsense_does_and_comes_back(model):
    rs = pytest.importorskip("pyrealsense2")
    theirs, ours = rs.intrinsics(), Intrinsics(**PINHOLE, model=model, coeffs=MODELS[model])
    for name, value in (
        PINHOLE | {"model": getattr(rs.distortion, model), "coeffs": list(MODELS[model])}
    ).items():
        setattr(theirs, name, value)
    pixels = np.array([rs.rs2_project_point_to_pixel(theirs, point) for point in POINTS.tolist()])
    assert np.abs(project(ours, POINTS) - pixels).max() < 1e-3
    assert np.abs(rays(ours, pixels) * POINTS[:, 2:] - POINTS).max() < 1e-5


def test_a_webcams_model_is_opencvs():
    matrix = np.array([[610, 0, 322.5], [0, 605, 236], [0, 0, 1]])
    pixels = cv2.projectPoints(POINTS, np.zeros(3), np.zeros(3), matrix, np.array(BENT))[0].reshape(-1, 2)
    assert np.abs(project(Intrinsics(**PINHOLE, coeffs=BENT), POINTS) - pixels).max() < 1e-9


def test_a_lens_that_was_measured_in_a_cropped_picture_is_kept_for_the_whole():
    whole = Intrinsics(**PINHOLE, coeffs=BENT)
    framing = Framing((640, 480), (100, 40, 400, 300), (200, 150), whole)
    stored = Intrinsics.stated(framing.describe({}), framing.size)
    assert (stored.fx, stored.width) == (305, 200) and framing.as_captured(stored) == whole


@pytest.mark.parametrize("facts", [{}, {"intrinsics": None}, {"intrinsics": PINHOLE | {"model": "mirror"}}])
def test_a_lens_that_we_do_not_know_is_not_taken_for_a_pinhole(facts):
    assert Intrinsics.stated(facts, (640, 480)) is None
