"""Our closed-form kinematics, against the ur-analytic-ik package and the rank of a numerical Jacobian."""

import math

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from recorder.model.ur import CB3_LENGTHS_M, LENGTHS_M, UR5E, URKinematics, measure_lengths_m, model_with

theirs = pytest.importorskip("ur_analytic_ik")
JOINTS = np.random.default_rng(0).uniform(-math.tau, math.tau, (100, 6))
CLEAR = (1.3, -1.5, 1.9, -1.97, -1.57, 0.0)


def their_flange(model, joint):
    return getattr(theirs, model.lower().replace(" ", "")).forward_kinematics(*joint)


@pytest.mark.parametrize("model", LENGTHS_M)
def test_forward_and_inverse_agree_with_an_independent_library(model):
    ours, solved = URKinematics(model), 0
    for joint in JOINTS:
        flange, pose = their_flange(model, joint), ours.forward(joint, 0.1)
        assert np.allclose(pose[:3], flange[:3, 3] + 0.1 * flange[:3, 2], atol=1e-9)
        assert np.allclose(Rotation.from_rotvec(pose[3:]).as_matrix(), flange[:3, :3], atol=1e-9)
        assert np.allclose(ours.link_points(joint)[5], flange[:3, 3], atol=1e-9)
        if min(ours.singularities(joint).values()) > 0.15:
            solved += 1
            assert np.allclose(ours.inverse(pose, joint + 0.003, 0.1), joint, atol=1e-8)
    assert solved > 50


@pytest.mark.parametrize(
    ("model", "named"), [*zip(LENGTHS_M, LENGTHS_M, strict=True), ("UR7e", "UR5e"), ("UR12e", "UR10e")]
)
def test_the_lengths_and_so_the_model_are_told_despite_a_calibration_error(model, named):
    exact = measure_lengths_m(lambda joint: their_flange(model, joint)[:3, 3])
    assert exact == pytest.approx(LENGTHS_M[named], abs=1e-9)
    measured = measure_lengths_m(lambda joint: their_flange(model, np.add(joint, 0.005))[:3, 3] + 0.001)
    assert model_with(measured, cb3=model in CB3_LENGTHS_M).model == named


@pytest.mark.parametrize("position", [(0, -1.5, 0.2), (0, 0, 0.4), (math.nan, -0.5, 0.2)])
def test_inverse_gives_nothing_out_of_reach(position):
    assert UR5E.inverse((*position, math.pi, 0, 0), CLEAR) is None


@pytest.mark.parametrize("model", LENGTHS_M)
def test_each_singularity_is_where_that_models_jacobian_loses_rank(model):
    ours = URKinematics(model)
    upright = math.atan2(*(-length for length in ours.lengths_m[1:3]))
    places = {
        "wrist 2": (1.3, -1.5, 1.9, -1.97, 0, 0),
        "reach": (1.3, -1.0, 0, -1.97, -1.57, 0),
        "the elbow": (1.3, -1.0, math.pi, -1.97, -1.57, 0),
        "the shoulder": (0, upright - math.pi, math.pi / 2, math.pi / 2 - upright, 1, 0),
        None: CLEAR,
    }
    for part, joint in places.items():
        steps = np.eye(6) * 1e-6
        jacobian = [
            (their_flange(model, joint + step) - their_flange(model, joint - step)).ravel() for step in steps
        ]
        singular = bool(np.linalg.svd(np.array(jacobian) / 2e-6, compute_uv=False)[-1] < 1e-7)
        assert singular == bool(part)
        assert [name for name, angle in ours.singularities(joint).items() if angle < 1e-9] == [
            part
        ] * singular
