"""A sensor's rotations, between samples whose signs flip, against scipy's Slerp."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation, Slerp

from recorder.align.aligner import Aligner
from recorder.bus.messages import Sample
from recorder.device import Extra, SetupError
from recorder.device.process.values import pack
from recorder.schema.arrays import Declaration
from recorder.schema.streams import Stream

POSE, QUATERNION = ("x", "y", "z", "rx", "ry", "rz"), ("qx", "qy", "qz", "qw")
TIMES_S = np.arange(101) / 100
RNG = np.random.default_rng(0)
# It points down, and turns by tens of degrees a sample, so a normalised average would be found out too.
TRUTH = Rotation.from_rotvec(RNG.normal(0, 0.3, (101, 3))) * Rotation.from_rotvec([np.pi, 0, 0])
POSITIONS = RNG.normal(size=(101, 3))
POSES, QUATS = np.c_[POSITIONS, TRUTH.as_rotvec()], TRUTH.as_quat() * RNG.choice([-1, 1], (101, 1))


def aligned(extra, samples):
    declared = Declaration(
        "t_v", extra.shape, extra.dtype, "sensor", "t", extra.columns, interpolation=extra.interpolation
    )
    stream = Stream(name="t", kind="state", rate_hz=100, max_age_s=1, values={"v": declared})
    aligner = Aligner([stream], rate_hz=37, reference=None, start_ns=1)
    for n, sample in enumerate(samples):
        values = pack({"v": sample}, {"v": extra})
        aligner.add(Sample(stream="t", capture_ns=n * 10**7, arrival_ns=n * 10**7, values=values))
    steps = aligner.poll(10**9)
    return np.array([step.time_ns for step in steps]) / 1e9, np.array([step.values["t_v"] for step in steps])


@pytest.mark.parametrize(
    ("extra", "samples", "places"),
    [
        (Extra("v", (6,), interpolation="pose"), POSES, [3, 4, 5]),
        (Extra("v", (6,), columns=POSE), POSES, [3, 4, 5]),
        (Extra("v", (4,), interpolation="quaternion"), QUATS, [0, 1, 2, 3]),
        (Extra("v", (4,), columns=("qw", "qx", "qy", "qz")), QUATS[:, [3, 0, 1, 2]], [1, 2, 3, 0]),
        (Extra("v", (7,), columns=POSE[:3] + QUATERNION), np.c_[POSITIONS, QUATS], [3, 4, 5, 6]),
        (
            Extra("v", (10,), columns=(*(f"left_{c}" for c in POSE), *(f"right_{c}" for c in QUATERNION))),
            np.c_[POSES, QUATS],
            [6, 7, 8, 9],
        ),
        (Extra("v", (99, 6), "float32", interpolation="pose"), POSES[:, None].repeat(99, 1), [-3, -2, -1]),
    ],
)
def test_a_rotation_agrees_with_slerp_and_a_position_is_linear(extra, samples, places):
    times_s, steps = aligned(extra, samples)
    found = (Rotation.from_quat if len(places) == 4 else Rotation.from_rotvec)(steps[:, places])
    assert len(steps) == 38 and (found * Slerp(TIMES_S, TRUTH)(times_s).inv()).magnitude().max() < 1e-6
    if len(places) == 4:
        np.testing.assert_allclose(np.linalg.norm(steps[:, places], axis=1), 1)
    if extra.shape != (4,):
        np.testing.assert_allclose(steps[:, 0], np.interp(times_s, TIMES_S, POSITIONS[:, 0]), atol=1e-6)


def test_no_rotation_is_made_up_beside_a_quaternion_of_zeros():
    samples = np.array([[0, 0, 0.6, 0.8], [0, 0, 0.6, 0.8], [0, 0, 0, 0]] * 34)
    steps = aligned(Extra("v", (4,), columns=QUATERNION), samples)[1]
    assert np.unique(steps.round(9), axis=0).tolist() == [[0, 0, 0, 0], [0, 0, 0.6, 0.8]]


@pytest.mark.parametrize(
    ("columns", "keys", "wanted"),
    [
        (POSE, {"interpolation": "linear"}, "linear"),
        (POSE, {"units": "m/s and rad/s"}, "linear"),
        (POSE, {"units": "mm and degrees"}, "hold"),
        (POSE, {"dtype": "int16"}, "hold"),
        (POSE[3:], {}, "linear"),
        (("roll", "pitch", "yaw"), {}, "hold"),
        (("roll", "pitch", "yaw"), {"units": "rad/s"}, "linear"),
        (("left_qx", "left_qy", "right_qz", "right_qw"), {}, "linear"),
    ],
)
def test_what_only_looks_like_a_rotation_is_not_turned(columns, keys, wanted):
    assert Extra("v", (len(columns),), columns=columns, **keys).interpolation == wanted


@pytest.mark.parametrize(
    ("shape", "how", "columns"),
    [((7,), "pose", ()), ((3,), "quaternion", ()), ((6,), "pose", ("x", "y", "z", "roll", "pitch", "yaw"))],
)
def test_an_array_whose_rotation_cannot_be_found_is_refused(shape, how, columns):
    with pytest.raises(SetupError, match="name the columns"):
        Extra("v", shape, interpolation=how, columns=columns)
