"""Where each episode's arms stood: as it was stored, or as `--bases` says. No I/O."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
from numpy.typing import NDArray

from recorder.pose.forms import composed
from recorder.schema.cameras import boxes_of
from recorder.schema.episodes import Episode
from recorder.schema.errors import DatasetError, ExportError
from recorder.schema.world import base_in, base_is_world, stated_bases


def with_bases(episode: Episode, given: Mapping[str, Sequence[float]], arms: Iterable[str]) -> Episode:
    """One that has its own keeps them, since the arms may have been moved since. No two worlds are mixed."""
    devices = episode.rig.get("devices", {})
    arms = list(boxes_of(devices) or arms)
    if not given or (stated_bases(devices).keys() >= {*arms} and not base_is_world(devices)):
        return episode
    if lacking := [arm for arm in arms if arm not in given]:
        raise ExportError(
            f"The file of --bases has no base_pose for {', '.join(lacking)}.",
            fix=f"Add one under [devices.{lacking[0]}]. An arm at the origin has [0, 0, 0, 0, 0, 0].",
        )
    placed = {arm: devices.get(arm, {}) | {"base_pose": list(given[arm])} for arm in arms}
    return msgspec.structs.replace(episode, rig=episode.rig | {"devices": devices | placed})


def world_poses(episode: Episode, arm: str, poses: NDArray[Any]) -> NDArray[Any]:
    """From the arm's base frame. An absent arm's zeros stay zeros."""
    if arm in episode.absent:
        return poses
    try:
        return composed(base_in(episode.rig.get("devices", {}), arm, episode.id), poses)
    except DatasetError as error:
        raise ExportError(f"The arms' poses must be in one frame. {error.what}", fix=error.fix) from error
