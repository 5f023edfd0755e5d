"""Where a camera was at each of its exposures in an episode."""

from collections.abc import Container
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.pose import nearest_branch
from recorder.pose.paths import pose_on_path
from recorder.schema.actions import POSITION, ROTATION
from recorder.schema.cameras import Placement
from recorder.schema.episodes import Episode
from recorder.schema.errors import DatasetError
from recorder.schema.streams import pose_field
from recorder.schema.world import arm_behind, base_in, in_world
from recorder.store.format.paths import DatasetPaths
from recorder.store.format.rawlog import read_messages, read_streams


def placement_in(episode: Episode, camera: str, moved: Container[str]) -> Placement:
    """In the world. `moved` has the ids of the episodes in which the camera had left its place."""
    if episode.id in moved:
        raise DatasetError(
            f"{camera} had moved since its calibration in episode {episode.id}, so its pose is not known.",
            fix="Put it back, or run `recorder calibrate cameras --write`, before recording more.",
        )
    devices = episode.settings
    if not (placement := Placement.stated(devices, camera, episode.devices)):
        raise DatasetError(
            f"{camera} had no extrinsics in episode {episode.id}, so its pose is not known.",
            fix="Run `recorder calibrate cameras --write` before recording.",
        )
    if absent := {camera, placement.mount} & set(episode.absent):
        raise DatasetError(f"{absent.pop()} was absent from episode {episode.id}, so {camera} has no pose.")
    arm = arm_behind(placement, devices)
    return in_world(placement, base_in(devices, arm, episode.id)) if arm else placement


def carried_poses(
    paths: DatasetPaths, episode: Episode, placement: Placement, exposures_s: NDArray[Any]
) -> NDArray[np.float64]:
    """At these Unix times. A step's own pose will not do, as an exposure is up to half a period from it."""
    field = pose_field(read_streams(paths, episode.id), placement.mount or "")
    start_ns, times_ns, tools = None, list[int](), []
    for message in read_messages(paths, episode.id, topics=("daemon/event", placement.mount or "")):
        if message.value.get("kind") == "start":
            start_ns = message.capture_ns
        elif (
            field and message.topic == placement.mount and (not times_ns or message.capture_ns > times_ns[-1])
        ):
            times_ns.append(message.capture_ns)
            tools.append(message.value["values"][field])
    if start_ns is None or not tools:
        raise DatasetError(f"The raw log of episode {episode.id} has no poses of {placement.mount}.")
    poses: list[tuple[float, ...]] = []
    for at_ns in np.rint((exposures_s - episode.started_unix_s) * 1e9).astype(np.int64).tolist():
        pose = placement.carried(pose_on_path(times_ns, tools, start_ns + at_ns))
        poses.append((*pose[POSITION], *nearest_branch(pose[ROTATION], (poses or [pose])[-1][ROTATION])))
    return np.array(poses).reshape(-1, 6)
