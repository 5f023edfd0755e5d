"""A running rig as a dm_env environment, as Acme takes. Needs the `dm-env` extra."""

import os
from typing import Any

import dm_env
import numpy as np
from dm_env import specs

from recorder.client.rollout import Rollout

__all__ = ["RobotEnvironment"]


class RobotEnvironment(dm_env.Environment):
    """docs/policies.md describes the options. A TimeStep has no info, so the latest is kept in `info`."""

    def __init__(self, runtime_dir: str | os.PathLike[str] | None = None, **options: Any) -> None:
        self._rollout = Rollout(runtime_dir, **options)
        self.client = self._rollout.client
        self.info: dict[str, Any] = {}

    def reset(self) -> dm_env.TimeStep:
        result = self._rollout.reset()
        self.info = result.info
        return dm_env.restart(result.observation)

    def step(self, action: Any) -> dm_env.TimeStep:
        if not self._rollout.running:
            return self.reset()
        result = self._rollout.step(action)
        self.info = result.info
        kind = dm_env.StepType.MID if self._rollout.running else dm_env.StepType.LAST
        return dm_env.TimeStep(
            kind, np.float32(result.reward), np.float32(not result.terminated), result.observation
        )

    def observation_spec(self) -> dict[str, specs.Array]:
        return {key: specs.Array(*spec, name=key) for key, spec in self._rollout.observation_specs().items()}

    def action_spec(self) -> specs.BoundedArray:
        low, high = self._rollout.action_bounds()
        return specs.BoundedArray(low.shape, np.float32, low, high, name="action")

    def reward_spec(self) -> specs.Array:
        return specs.Array((), np.float32, name="reward")

    def discount_spec(self) -> specs.BoundedArray:
        return specs.BoundedArray((), np.float32, 0, 1, name="discount")

    def close(self) -> None:
        self._rollout.close()
