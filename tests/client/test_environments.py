import unittest

import numpy as np
import pytest

from tests.rig import SMALL_RIG, Daemon

RIG = SMALL_RIG.replace("rate_hz = 125", "rate_hz = 125\ngripper = true")


@pytest.fixture
def daemon(tmp_path, request):
    with Daemon(
        tmp_path, RIG.replace("[dataset]", f"[dataset]\nrate_hz = {getattr(request, 'param', 30)}")
    ) as daemon:
        daemon.when_ready("enable")
        yield daemon


def until_ready(daemon):
    """As a `reset_fn`: a busy machine can leave a camera below its rate for a moment."""
    return lambda client: daemon.wait_status(lambda status: not status["refusals"])


def test_gymnasiums_checker_passes(daemon):
    check_env = pytest.importorskip("gymnasium.utils.env_checker").check_env
    from recorder.client.gymnasium import RobotEnv

    for action in ("absolute", "delta"):
        with RobotEnv(daemon.runtime, action=action, record=False) as env:
            check_env(env)


@pytest.mark.slow
def test_dm_envs_own_tests_pass(daemon):
    mixin = pytest.importorskip("dm_env.test_utils").EnvironmentTestMixin
    from recorder.client.dm_env import RobotEnvironment

    class Checks(mixin, unittest.TestCase):
        def make_object_under_test(self):
            options = {"action": "delta", "max_steps": 4, "reward_fn": lambda observation: 1.0}
            return RobotEnvironment(daemon.runtime, reset_fn=until_ready(daemon), **options)

    result = unittest.defaultTestLoader.loadTestsFromTestCase(Checks).run(unittest.TestResult())
    assert result.testsRun >= 4 and result.wasSuccessful(), result.errors + result.failures


@pytest.mark.parametrize("daemon", [5], indirect=True)
def test_each_transitions_action_is_the_one_that_led_to_its_next_observation(daemon):
    pytest.importorskip("gymnasium")
    from recorder.client.gymnasium import RobotEnv

    outcomes = iter([None] * 6 + ["success"])
    options = {
        "obs_keys": ["robot_eef_pose"],
        "outcome_fn": lambda _: next(outcomes),
        "reset_fn": until_ready(daemon),
    }
    with RobotEnv(daemon.runtime, **options) as env:
        _, info = env.reset()
        assert "far" in env.step(info["action"] + np.eye(7)[0])[4]["refused"]
        target, steps = env.client.observe()["action"][-1], []
        for index, sign in enumerate([1, -1, -1, 1, -1, 1]):
            target = np.r_[target[0] + sign * 0.006, target[1:6], index % 2]
            steps.append((target, sign, *env.step(target)))
    stored = daemon.buffer().get_episode(0)
    assert [(reward, terminated) for _, _, _, reward, terminated, *_ in steps] == [(0, False)] * 5 + [
        (1, True)
    ]
    assert (
        stored["reward"][-1] == stored["reward"].sum() == 1
        and daemon.buffer().episodes[0].ending == "terminated"
    )
    for target, sign, observation, *_, info in steps:
        row = len(stored["action"]) - 1 - round((steps[-1][-1]["time_s"] - info["time_s"]) * 5)
        np.testing.assert_array_equal(stored["action"][row], info["action"])
        np.testing.assert_array_equal(
            stored["robot_eef_pose"][row].astype(np.float32), observation["robot_eef_pose"]
        )
        # Row t+1 holds the action given after seeing row t, and the arm had moved that way by then.
        assert stored["action"][row, :6] == pytest.approx(target[:6], abs=0.0025)
        assert sign * (stored["robot_eef_pose"][row, 0] - stored["robot_eef_pose"][row - 1, 0]) > 0
    # A gripper switches in one tick, so a servo loop that stalls on a busy machine can miss the odd step.
    assert sum(info["action"][6] == target[6] for target, *_, info in steps) >= len(steps) - 1
