"""The Hydra task config of a `diffusion-policy` export."""

import json
import math
from collections.abc import Mapping

from recorder.export.plan import Plan

_STOCK = "diffusion_policy.dataset.real_pusht_image_dataset.RealPushTImageDataset"
_SHIPPED = "recorded_dataset.RecordedDataset"


def observed_rows(plan: Plan) -> list[str]:
    """The default observations that are vectors, and every sensor. Diffusion Policy gets those flattened."""
    keys = [plan.keys[name] for name in plan.declarations.observation_keys(images=False)]
    return [key.name for key in keys if len(key.shape) == 1 or key.role == "sensor"]


def stock_loader_fits(plan: Plan) -> bool:
    limited = ["action", *(name for name in observed_rows(plan) if "pose" in name)]
    are_vectors = all(len(plan.keys[name].shape) == 1 for name in observed_rows(plan))
    # It pads a window with the last action, which would teach a velocity to go on after the end.
    return (
        are_vectors
        and not plan.rate_columns
        and all(plan.keys[name].shape in ((2,), (6,)) for name in limited)
    )


def task_config(plan: Plan, cameras: Mapping[str, int]) -> str:
    obs: dict[str, object] = {}
    for name, number in cameras.items():
        height, width, _ = plan.keys[name].shape
        obs[f"camera_{number}"] = {"shape": [3, height, width], "type": "rgb"}
    for name in observed_rows(plan):
        obs[name] = {"shape": [math.prod(plan.keys[name].shape)], "type": "low_dim"}
    stock = stock_loader_fits(plan)
    # JSON is YAML, and its quotes keep a key such as `on` a string.
    lines = [
        "name: recorded",
        "dataset_path: ???  # this export's folder",
        f"rate_hz: {plan.rate_hz!r}",
        f"source_cameras: {json.dumps({f'camera_{number}': name for name, number in cameras.items()})}",
        "",
        "shape_meta:",
        "  obs:" if obs else "  obs: {}",
        *(f"    {json.dumps(name)}: {json.dumps(entry)}" for name, entry in obs.items()),
        f"  action: {json.dumps({'shape': plan.keys['action'].shape})}",
        "",
        "env_runner:  # runs nothing; a real robot is evaluated apart from training",
        "  _target_: diffusion_policy.env_runner.real_pusht_image_runner.RealPushTImageRunner",
        "",
        "dataset:",
        f"  _target_: {_STOCK if stock else _SHIPPED}",
        "  dataset_path: ${task.dataset_path}",
        "  shape_meta: ${task.shape_meta}",
        "  horizon: ${horizon}",
        "  n_obs_steps: ${dataset_obs_steps}",
        "  n_latency_steps: ${n_latency_steps}",
        "  pad_before: ${eval:'${n_obs_steps} + ${n_latency_steps} - 1'}",
        "  pad_after: ${eval:'${n_action_steps} - 1'}",
        "  val_ratio: 0.0",
        "  max_train_episodes: null",
        "  seed: 42",
        *(["  use_cache: true  # safe, as an export never changes"] if stock else []),
        *([f"  velocity_columns: {plan.rate_columns}  # zero in the padding"] if plan.rate_columns else []),
    ]
    return "\n".join(lines) + "\n"
