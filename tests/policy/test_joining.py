"""Joining chunks, and the way back from each form of rotation."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from recorder.client.playback import from_rest_to_rest, slowed
from recorder.policy.joining import Course, joined
from recorder.pose.forms import convert_rotations, rotation_vectors
from recorder.schema.action_space import ActionSpace
from recorder.schema.limits import Limits
from recorder.schema.parts import GripperPart, PosePart, VelocityPart, arm_joints

SPACE = ActionSpace((PosePart("left"), GripperPart("left"), arm_joints("right", 3)))
LIMITS = dict.fromkeys(("left", "right"), Limits(workspace_min_m=(-1, -1, -1), workspace_max_m=(1, 1, 1)))
TIMES_S = np.arange(1, 31) / 30


def line(offset_m=0.0):
    return Course(
        SPACE, TIMES_S.tolist(), [[0.05 * t, offset_m, 0, 3, 0, 0, 0, 0.5 * t, 0, 0] for t in TIMES_S]
    )


def test_a_chunk_that_agrees_with_the_plan_is_left_as_it_is():
    later = Course(SPACE, line().times_s[10:], line().rows[10:])
    course, far = joined(line(), later, TIMES_S[9] + 0.01, LIMITS)
    np.testing.assert_allclose(course.rows[1:], later.rows, atol=1e-9)
    assert far == 0


def test_a_chunk_that_disagrees_is_faded_in_within_the_acceleration_limit():
    later = Course(SPACE, line(0.01).times_s[10:], line(0.01).rows[10:])
    course, far = joined(line(), later, TIMES_S[9], LIMITS)
    sideways_m = np.r_[0, np.array(course.rows)[:, 1]]
    assert np.abs(np.diff(sideways_m, 2)).max() * 30**2 < 2 and sideways_m[-1] == 0.01 and far == 0


@pytest.mark.parametrize("seed", range(30))
def test_whatever_is_asked_no_step_is_faster_than_the_limits(seed):
    rng = np.random.default_rng(seed)
    wild = rng.normal(0, rng.choice([0.01, 1, 50]), (20, 10))
    course, far = joined(line(), Course(SPACE, TIMES_S[10:].tolist(), wild.tolist()), TIMES_S[9], LIMITS)
    for at in range(20):
        span_s, (a, b) = course.times_s[at + 1] - course.times_s[at], course.rows[at : at + 2]
        (metres, radians), _, (_, joint_rad) = (arm.distance(a[part], b[part]) for arm, part in SPACE)
        assert max(metres / 0.25, radians / 1.0, joint_rad / 1.5) <= span_s * (1 + 1e-6)
    assert far > 0


@pytest.mark.parametrize("form", ["rotvec", "quat", "6d"])
def test_each_form_of_rotation_comes_back_even_from_a_sloppy_network(form):
    vectors = Rotation.random(200, random_state=0).as_rotvec()
    values = convert_rotations(vectors.copy(), [0], form)
    sloppy = (
        values if form == "rotvec" else 3 * values + np.random.default_rng(0).normal(0, 1e-3, values.shape)
    )
    errors = Rotation.from_rotvec(rotation_vectors(sloppy, form)).inv() * Rotation.from_rotvec(vectors)
    assert errors.magnitude().max() < 0.005


@pytest.mark.parametrize(("form", "values"), [("quat", [0] * 4), ("6d", [1, 0, 0, 2, 0, 0])])
def test_numbers_that_are_no_rotation_are_refused(form, values):
    with pytest.raises(ValueError, match="no direction"):
        rotation_vectors(np.array([values], float), form)


BASE = VelocityPart("base", "velocity", ("x",), ("m/s",))


def test_a_velocity_is_neither_faded_nor_held_and_a_gripper_waits_for_its_arm():
    space = ActionSpace((GripperPart("right"), arm_joints("right", 1), BASE))
    old, new = Course(space, [0], [[0, 0, -0.2]]), Course(space, TIMES_S.tolist(), [[1, 1, 0.2]] * 30)
    course, _ = joined(old, new, 0, LIMITS)
    closed, angles, speeds = np.array(course.rows[1:]).T
    assert (speeds == 0.2).all() and (closed == (angles >= 0.7)).all() and 0 < closed.sum() < 30
    assert course.at(1.01) == pytest.approx([1, 1, 0])


def test_a_slowed_replay_drives_as_far_as_the_episode_did_and_then_stops():
    space, actions = ActionSpace((arm_joints("right", 1), BASE)), np.tile([0.5, 0.2], (30, 1))
    later_s = TIMES_S + np.clip(TIMES_S - 0.5, 0, None) * 2
    times_s, rows = from_rest_to_rest(space, *slowed(space, TIMES_S, actions, later_s))
    way_m = np.diff(times_s) @ (rows[1:, 1] + rows[:-1, 1]) / 2
    assert way_m == pytest.approx(0.2 * 29 / 30, abs=0.005) and times_s[-1] > 2
    assert (rows[:, 0] == 0.5).all() and rows[[0, -1], 1].tolist() == [0, 0]
