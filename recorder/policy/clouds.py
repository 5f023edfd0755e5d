"""A running rig's point clouds, made as `export --points` made those that a policy was trained on."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.client import Client, Observation
from recorder.policy.translation import PolicyError
from recorder.schema.cameras import Intrinsics, Placement
from recorder.schema.policy_contract import CloudRecipe
from recorder.schema.world import WORLD, arm_behind, in_world, stated_bases
from recorder.vision.clouds import DepthShot, filled, fuse


class LiveClouds:
    """It uses today's calibration, so a camera that has been moved and calibrated again still serves."""

    def __init__(self, client: Client, recipe: CloudRecipe, facts: Mapping[str, Any]) -> None:
        self._client, self._recipe, self._cameras = client, recipe, {}
        self.misfits: list[str] = []
        for name, _, depth in recipe.cameras:
            placement = Placement.stated(client.settings, name, facts)
            arm = placement and arm_behind(placement, client.settings)
            if placement and recipe.frame == WORLD and (base := stated_bases(client.settings).get(arm or "")):
                placement = in_world(placement, base)
            size = client.arrays[depth]["shape"][::-1] if depth in client.arrays else None
            lens = size and Intrinsics.stated(facts[name], size)
            scale_m = facts.get(name, {}).get("depth_scale_m")
            if lens and scale_m and placement and placement.frame == recipe.frame:
                self._cameras[name] = scale_m, lens, placement
            else:
                self.misfits.append(
                    f"the clouds need {name} running, with depth and extrinsics in {recipe.frame}"
                )

    def of(self, seen: Observation) -> NDArray[Any]:
        count = self._recipe.count
        clouds = [
            fuse(list(self._shots(seen, at)), self._recipe.box_m, count) for at in range(len(seen.time_s))
        ]
        if not all(map(len, clouds)):
            raise PolicyError(
                "No camera has any depth inside the box that the policy's clouds are cropped to."
            )
        return np.array([filled(cloud, count) for cloud in clouds])

    def _shots(self, seen: Observation, at: int) -> Iterator[DepthShot]:
        step = seen.steps[at]
        for name, image, depth in self._recipe.cameras:
            scale_m, lens, placement = self._cameras[name]
            pose = placement.pose
            if mount := placement.mount:
                with self._client.live() as live:
                    pose = placement.carried(live.tool_at(mount, step.time_ns + step.offsets_ns[name]))
            yield DepthShot(seen[image][at], seen[depth][at], scale_m, lens, pose)
