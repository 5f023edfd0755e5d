"""The reset-and-step loop behind both environments."""

import math
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from recorder.bus.control import ControlError
from recorder.client.client import ActionRefused, Client, send_in_time
from recorder.client.observations import Observation
from recorder.schema.arrays import ACTION
from recorder.schema.episodes.labels import Outcome

Observed = dict[str, NDArray[Any]]


@dataclass
class StepResult:
    observation: Observed
    info: dict[str, Any]
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False


class Rollout:
    """Steps a running rig as an environment, and records each episode. docs/policies.md has the arguments."""

    def __init__(
        self,
        runtime_dir: str | os.PathLike[str] | None = None,
        *,
        obs_keys: Sequence[str] | None = None,
        action: Literal["absolute", "delta"] = "absolute",
        reward_fn: Callable[[Observed], float] | None = None,
        outcome_fn: Callable[[Observed], Outcome | None] | None = None,
        reset_fn: Callable[[Client], None] | None = None,
        max_steps: int = 1000,
        record: bool = True,
        task: str | None = None,
    ) -> None:
        if action not in ("absolute", "delta") or max_steps < 1:
            raise ValueError('action is "absolute" or "delta", and max_steps is 1 or more.')
        self.client = client = Client(runtime_dir)
        observed = [key for key in client.arrays if key != ACTION]
        self.keys = list(observed if obs_keys is None else obs_keys)
        if not client.arms or set(self.keys) - set(client.arrays):
            client.close()
            raise ValueError(
                f"An environment needs an arm or an actuator, and obs_keys from: {', '.join(observed)}."
            )
        self._delta, self._max_steps, self._record, self._task = action == "delta", max_steps, record, task
        self._reward_fn, self._outcome_fn, self._reset_fn = reward_fn, outcome_fn, reset_fn
        # An action is due this long before its step, so that even the slowest servo loop has applied it.
        self._margin_s = 1.5 / min(arm["rate_hz"] for arm in client.arms.values())
        self._last: Observation | None = None  # None between episodes
        self._steps = 0

    @property
    def running(self) -> bool:
        return self._last is not None

    def observation_specs(self) -> dict[str, tuple[tuple[int, ...], np.dtype[Any]]]:
        """Numbers are float32; images keep their type."""
        arrays = {key: self.client.arrays[key] for key in self.keys}
        return {
            key: (tuple(a["shape"]), np.dtype(a["dtype"] if a["codec"] != "rows" else np.float32))
            for key, a in arrays.items()
        }

    def action_bounds(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        parts, limits = self.client.space.parts, self.client.limits
        low, high = np.array([ends for p in parts for ends in p.bounds(limits[p.slot])], np.float32).T
        return (-np.ones_like(low), np.ones_like(low)) if self._delta else (low, high)

    def reset(self) -> StepResult:
        self._finish(None)
        client = self.client
        if self._reset_fn:
            self._reset_fn(client)
        client.take_control()
        if self._record:
            client.start_episode(self._task, rewards=bool(self._reward_fn or self._outcome_fn))
        self._last, self._steps = client.observe(after_s=0 if self._record else time.monotonic()), 0
        return self._result(self._last, "")

    def step(self, action: ArrayLike) -> StepResult:
        if self._last is None:
            raise RuntimeError("The episode has ended or not begun. Call reset().")
        step_s, refused = self._send(self._target(np.asarray(action, float), self._last), self._last)
        self._last = observation = self.client.observe(after_s=step_s - 0.5 / self.client.rate_hz)
        self._steps += 1
        result = self._result(observation, refused)
        outcome = self._outcome_fn(result.observation) if self._outcome_fn else None
        result.reward = float(
            self._reward_fn(result.observation) if self._reward_fn else outcome == "success"
        )
        result.terminated = outcome is not None
        result.truncated = not result.terminated and self._steps >= self._max_steps
        if self._record and (self._reward_fn or self._outcome_fn):
            self.client.reward(result.reward, observation.time_s[-1])
        if result.terminated or result.truncated:
            self._finish(outcome)
        return result

    def _target(self, action: NDArray[Any], last: Observation) -> NDArray[Any]:
        target = last[ACTION][-1]
        if action.shape != target.shape:
            raise ValueError(f"An action has shape {target.shape}, not {action.shape}.")
        if not self._delta or not np.isfinite(action).all():
            return action
        client, shares = self.client, action.clip(-1, 1)
        span_s = 0.5 / client.rate_hz  # half the speed limit, so that a diagonal step stays within it
        return np.concatenate(
            [
                part.moved(target[span], shares[span], span_s, client.limits[part.slot])
                for part, span in client.space
            ]
        )

    def _send(self, target: NDArray[Any], last: Observation) -> tuple[float, str]:
        """Aim at the first step that is at least half a period away. Returns its time, and any refusal."""
        period_s, last_s = 1 / self.client.rate_hz, last.time_s[-1]
        step_s = last_s

        def send(margin_s: float) -> None:
            nonlocal step_s
            step_s = last_s + math.ceil((time.monotonic() + margin_s - last_s) / period_s) * period_s
            self.client.schedule(target, step_s - self._margin_s)

        try:
            send_in_time(send, self._margin_s + period_s / 2)
        except ActionRefused as refusal:
            if refusal.kind == "no control":
                raise
            return step_s, str(refusal)
        return step_s, ""

    def _result(self, observation: Observation, refused: str) -> StepResult:
        values = {
            key: observation[key][-1].astype(dtype) for key, (_, dtype) in self.observation_specs().items()
        }
        info = {
            "action": observation[ACTION][-1],
            "time_s": float(observation.time_s[-1]),
            # Nobody drives an arm that has been taken over until it has met its leader.
            "taken_over": not {"teleop", "none"}.isdisjoint(observation.control.values()),
            "refused": refused,
        }
        return StepResult(values, info)

    def _finish(self, outcome: Outcome | None) -> None:
        last, self._last = self._last, None
        if last is not None and self.client.space.rate_columns:
            self.client.drop_plans()  # or the last velocity would stand, waiting for the next step
        if last is not None and self._record:
            try:
                # A collector resets once more than it steps, and that stub is nothing to learn from.
                verdict = self.client.stop_episode(
                    outcome, last_step_s=last.time_s[-1], interrupted=not self._steps
                )
            except ControlError:
                if outcome is not None:
                    raise
                return  # it had ended already, and the daemon has stored why
            if verdict["status"] == "faulted" or (self._steps and verdict["status"] != "complete"):
                raise ControlError(f"Episode {verdict['id']} ended {verdict['status']}: {verdict['reason']}")

    def close(self) -> None:
        try:
            self._finish(None)
        finally:
            self.client.close()
