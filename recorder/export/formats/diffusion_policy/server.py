"""Serves a checkpoint of Diffusion Policy, 3D Diffusion Policy or UMI to `recorder policy run`.

In the trainer's checkout and environment (Python 3.8 or later), after `pip install msgspec 'websockets>=13'`:

    python EXPORT/serve_policy.py CHECKPOINT [--host HOST] [--port PORT]

A checkpoint is a pickle, which can run any code, so load only your own.
"""

from __future__ import annotations

import argparse
import os
import sys
from typing import Any

import numpy as np


def load(path: str, device: str, inference_steps: int | None) -> tuple[Any, Any]:
    """The policy and its config. The workspace is left alone, as it would make an optimizer and a log."""
    import dill
    import hydra
    import torch
    from omegaconf import OmegaConf

    OmegaConf.register_new_resolver("eval", eval, replace=True)  # their configs use it
    with open(path, "rb") as file:
        payload = torch.load(file, map_location="cpu", pickle_module=dill)
    config, weights = payload["cfg"], payload["state_dicts"]
    policy = hydra.utils.instantiate(config.policy)
    policy.load_state_dict(weights["ema_model" if config.training.get("use_ema") else "model"])
    if inference_steps:
        policy.num_inference_steps = inference_steps
    return policy.eval().to(device), config


class DiffusionPolicy:
    """Its dataset gives each key's last steps as they are, with images as floats."""

    def __init__(self, policy: Any, config: Any) -> None:
        self.policy, self.config, self.shape_meta = policy, config, config.task.shape_meta
        self.server_options = self.prepare()

    def prepare(self) -> dict[str, Any]:
        policy, config = self.policy, self.config
        if config.task.dataset.get("delta_action"):
            sys.exit("This checkpoint learned delta_action, which an export's contract does not cover.")
        if hasattr(policy, "horizon") and hasattr(policy, "num_inference_steps"):
            # The runner chooses how many to use.
            policy.n_action_steps = policy.horizon - policy.n_obs_steps + 1
        offset = config.get("n_latency_steps", 0)
        return {"keys": list(self.shape_meta.obs), "history": config.n_obs_steps, "action_offset": offset}

    def inputs(self, request: dict[str, Any]) -> dict[str, Any]:
        from diffusion_policy.real_world.real_inference_util import get_real_obs_dict

        flat = {key: _as_loaded(request[key]) for key in self.shape_meta.obs}
        return get_real_obs_dict(flat, self.shape_meta)

    def actions(self, predicted: dict[str, Any], request: dict[str, Any]) -> Any:
        return predicted["action"]

    def __call__(self, request: dict[str, Any]) -> Any:
        import torch

        inputs = self.inputs(request)
        batch = {
            k: torch.from_numpy(np.array(v, np.float32))[None].to(self.policy.device)
            for k, v in inputs.items()
        }
        with torch.no_grad():
            predicted = self.policy.predict_action(batch)
        return self.actions({name: value[0].cpu().numpy() for name, value in predicted.items()}, request)


class DiffusionPolicy3D(DiffusionPolicy):
    """Its dataset gives `state` as `agent_pos`, and whole clouds, from which the policy drops the colours."""

    def prepare(self) -> dict[str, Any]:
        self.sources = {key: "state" if key == "agent_pos" else key for key in self.shape_meta.obs}
        # Its configs have n_latency_steps, but its datasets shift no action by that.
        return {**super().prepare(), "keys": list(self.sources.values()), "action_offset": 0}

    def inputs(self, request: dict[str, Any]) -> dict[str, Any]:
        return {key: request[source] for key, source in self.sources.items()}


class Umi(DiffusionPolicy):
    """Its dataset makes poses relative. UMI's own functions do the same here, and undo it for the actions."""

    def prepare(self) -> dict[str, Any]:
        entries, action = self.shape_meta.obs, self.shape_meta.action
        if any(entry.latency_steps for entry in entries.values()):
            sys.exit(
                "This checkpoint shifts its inputs by latency_steps. An export is aligned: train with 0."
            )
        self.robots = [key.partition("_")[0] for key in entries if key.endswith("_eef_pos")]
        parts = ("eef_pos", "eef_rot_axis_angle", "gripper_width", "demo_start_pose")
        keys = [key for key in entries if "_wrt" not in key] + [
            f"{r}_{p}" for r in self.robots for p in parts
        ]
        self.stride = int(np.gcd.reduce([entry.down_sample_steps for entry in entries.values()]))
        reach = max((entry.horizon - 1) * entry.down_sample_steps for entry in entries.values())
        return {
            "keys": list(dict.fromkeys(keys)),
            "history": reach // self.stride + 1,
            "history_stride": self.stride,
            "action_stride": action.down_sample_steps,
        }

    def inputs(self, request: dict[str, Any]) -> dict[str, Any]:
        from umi.real_world.real_inference_util import get_real_umi_obs_dict

        inputs = get_real_umi_obs_dict(
            {key: np.array(request[key]) for key in self.server_options["keys"]},
            self.shape_meta,
            self.config.task.pose_repr.obs_pose_repr,
            np.eye(4),  # the runner gives both arms' poses in the export's frame, as training had them
            [np.array(request[f"{robot}_demo_start_pose"][-1]) for robot in self.robots],
        )
        return {
            key: inputs[key][:: -entry.down_sample_steps // self.stride][: entry.horizon][::-1]
            for key, entry in self.shape_meta.obs.items()
        }

    def actions(self, predicted: dict[str, Any], request: dict[str, Any]) -> Any:
        from umi.real_world.real_inference_util import get_real_umi_action

        poses = {key: np.array(value) for key, value in request.items() if "_eef_" in key}
        return get_real_umi_action(predicted["action"], poses, self.config.task.pose_repr.action_pose_repr)


def kind_of(config: Any) -> type[DiffusionPolicy]:
    if "pose_repr" in config.task:
        return Umi
    return DiffusionPolicy3D if "point_cloud" in config.task.shape_meta.obs else DiffusionPolicy


def _as_loaded(steps: Any) -> Any:
    """A sensor's grid is flattened, as in the dataset class."""
    is_image = steps.ndim == 4 and steps.dtype == np.uint8 and steps.shape[-1] == 3
    return np.array(steps) if is_image else steps.reshape(len(steps), -1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkpoint")
    parser.add_argument(
        "--host", default="127.0.0.1", help="0.0.0.0 lets other machines connect, with no key"
    )
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--device", help="the GPU, if there is one")
    parser.add_argument("--inference-steps", type=int, help="fewer than in training are quicker, with DDIM")
    arguments = parser.parse_args()
    if not os.path.isfile(arguments.checkpoint):
        parser.error(f"there is no file {arguments.checkpoint}")

    import torch
    from policy_protocol import serve

    sys.path.append(os.getcwd())  # the trainers are run from their checkouts, and not installed
    device = arguments.device or ("cuda" if torch.cuda.is_available() else "cpu")
    policy, config = load(arguments.checkpoint, device, arguments.inference_steps)
    served = kind_of(config)(policy, config)
    about = {"recorder": served.server_options, "checkpoint": os.path.abspath(arguments.checkpoint)}
    serve(served, arguments.host, arguments.port, about)


if __name__ == "__main__":
    main()
