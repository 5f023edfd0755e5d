"""Collect from running rigs with Tianshou, while their daemons record. Enable each arm first.

python examples/collect_with_tianshou.py RUNTIME_DIR [RUNTIME_DIR ...]
"""

import sys
from functools import partial

import numpy as np
from gymnasium.wrappers import FlattenObservation
from tianshou.algorithm.algorithm_base import Policy
from tianshou.data import AsyncCollector, Batch, Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv, SubprocVectorEnv

from recorder.client.gymnasium import RobotEnv

STEPS = 5


def height_m(observation):
    return float(observation["robot_eef_pose"][2])


def make_env(runtime_dir, **options):
    options = {"obs_keys": ["robot_eef_pose"], "reward_fn": height_m, "max_steps": STEPS, **options}
    return FlattenObservation(RobotEnv(runtime_dir, action="delta", **options))


class Lift(Policy):
    """Stands in for a learner: it raises the tool a little each step."""

    def forward(self, batch, state=None):
        actions = np.zeros((len(batch.obs), *self.action_space.shape), np.float32)
        actions[:, 2] = 0.5
        return Batch(act=actions, state=np.zeros((len(actions), 1)))  # AsyncCollector fails without a state


def one_rig(runtime_dir, env_options=None, **hooks):
    envs = DummyVectorEnv([partial(make_env, runtime_dir, **env_options or {})])
    collector = Collector(Lift(envs.action_space[0]), envs, VectorReplayBuffer(1000, 1), **hooks)
    collector.reset()
    return collector


def several_rigs(runtime_dirs, env_options=None):
    makers = [partial(make_env, folder, **env_options or {}) for folder in runtime_dirs]
    envs = SubprocVectorEnv(makers, wait_num=1, context="spawn")
    space = envs.action_space[0]
    collector = AsyncCollector(Lift(space), envs, VectorReplayBuffer(1000 * len(envs), len(envs)))
    collector.reset()
    # It keeps pending actions in an array of one number an environment. Replace it after every reset().
    collector._current_action_in_all_envs_EA = np.zeros((len(envs), *space.shape), space.dtype)
    return collector


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    collector = several_rigs(sys.argv[1:]) if len(sys.argv) > 2 else one_rig(sys.argv[1])
    try:
        stats = collector.collect(n_episode=4)
        print(
            f"{stats.n_collected_episodes} episodes, {stats.n_collected_steps} steps, returns {stats.returns}"
        )
    finally:
        collector.env.close()
