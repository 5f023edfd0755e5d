import numpy as np
import pytest

from recorder.curate.jumps import first_jump
from recorder.schema.action_space import ActionSpace, arm_space
from recorder.schema.episodes import Episode

REST = np.array([300.0, -20, 400, 0, 0, 0])  # in millimetres


def jump(actions, space=None, gap_s=0.1):
    gaps_s = np.full(len(actions) - 1, gap_s)
    return first_jump(
        np.array(actions, float),
        gaps_s,
        space or ActionSpace(),
        Episode(id="a", status="complete", started_unix_s=0),
    )


def mostly_still(moves, step_mm=2):
    return REST + np.clip(np.arange(200) - 100, 0, moves)[:, None] * [step_mm, 0, 0, 0, 0, 0]


@pytest.mark.parametrize(("moves", "step_mm"), [(0, 0), (1, 2), (10, 2), (10, 40), (99, 2)])
@pytest.mark.parametrize(("zeros", "step"), [([0], 1), ([0, 1, 2], 3), ([50], 50), ([199], 199)])
def test_an_action_of_zeros_far_from_the_rest_is_a_jump(moves, step_mm, zeros, step):
    actions = mostly_still(moves, step_mm)
    assert jump(actions) is None
    actions[zeros] = 0
    found = jump(actions)
    assert found and found[0] == step and "all zeros, which is 500 from" in found[1]


def test_zeros_are_found_in_a_pose_that_a_fast_arm_could_reach_in_a_step():
    actions, space = mostly_still(10) / 1000, arm_space("robot")
    assert jump(actions, space, gap_s=0.2) is None
    actions[0] = 0
    assert jump(actions, space, gap_s=0.2) == (1, "from all zeros, which is 0.5 from any other action")


def test_any_other_jump_is_found_in_an_arm_that_is_mostly_still():
    actions = mostly_still(10)
    actions[20, 0] += 500
    assert jump(actions) == (20, "500 in column 0, where 2 is usual")


@pytest.mark.parametrize(
    "actions",
    [
        [[0, 0, 0]] + [[0, 0, 1]] * 50,
        ([[5, 5, 0]] * 20 + [[5, 5, 1]] * 20) * 4,
        ([[0, 0]] * 3 + [[1, 1]] * 20) * 3,
        np.linspace(0, [1, 2], 50),
        [[0, 0]] * 50,
        [[1, 2]],
    ],
    ids=["a gripper closes", "and opens", "keys give a velocity", "it leaves zero", "all zeros", "one step"],
)
def test_switches_velocities_and_a_start_at_zero_are_no_jump(actions):
    assert jump(actions) is None
