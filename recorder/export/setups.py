"""Refuse episodes whose arrays have the same names and units, and yet measure different things. No I/O."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from operator import ne
from typing import Any

from recorder.export.plan import Plan
from recorder.schema.actions import is_other_tool, model_name, tool_of
from recorder.schema.cameras import mount_of
from recorder.schema.episodes import Episode
from recorder.schema.errors import ExportError
from recorder.schema.world import WORLD, has_moved, stated_bases

Serials = dict[str, set[str]]  # by camera
_ANYWAY = "If one policy should learn from both as they are, add --mixed-setups."


def check_setups(plans: Sequence[Plan]) -> None:
    """What an episode does not state is taken to be the same."""
    for what, fix in itertools.chain(
        _arm_differences(plans), _base_differences(plans), _camera_differences(plans)
    ):
        raise ExportError(what, fix=f"{fix} {_ANYWAY}")


def _two_ways(
    stated: Sequence[tuple[Any, Episode]], differ: Callable[[Any, Any], bool] = ne
) -> Iterator[str]:
    ways = {value: episode.id for value, episode in reversed(stated) if value is not None}
    for a, b in itertools.combinations(reversed(ways), 2):
        if differ(a, b):
            yield f"{a} in episode {ways[a]}, and {b} in episode {ways[b]}"


def _arm_differences(plans: Sequence[Plan]) -> Iterator[tuple[str, str]]:
    declared = plans[0].declarations
    episodes = [clip.episode for plan in plans for clip in plan.clips]
    measures: dict[Any, tuple[str, Callable[[Mapping[str, Any]], Any], Callable[[Any, Any], bool]]] = {
        "joints": ("model", model_name, ne),
        "pose": ("tool", tool_of, is_other_tool),
        "wrench": ("point of measuring forces", lambda facts: facts.get("wrench_at"), ne),
    }
    for role, (noun, read, differ) in measures.items():
        driven = [part.device for part in declared.action_space.parts if part.role == role]
        for arm in dict.fromkeys([*driven, *(declared[name].device for name in declared.keys_of(role))]):
            stated = [(read(e.devices.get(arm, {})), e) for e in episodes if arm not in e.absent]
            names = ["action"] * (arm in driven) + declared.keys_of(role, device=arm)
            fix = "Export them apart" + (
                f", or leave {names[0]} out of --keys." if arm not in driven else "."
            )
            for ways in _two_ways(stated, differ):
                yield f"{' and '.join(names)} would have two meanings: the {noun} of {arm} is {ways}.", fix


def _base_differences(plans: Sequence[Plan]) -> Iterator[tuple[str, str]]:
    """A cloud is in the world, and the actions that a policy learns from it are in each base's frame."""
    if not (cloud := plans[0].cloud) or cloud.frame != WORLD:
        return
    episodes = [clip.episode for plan in plans for clip in plan.clips]
    bases = [(stated_bases(each.settings), each) for each in episodes]
    for arm in plans[0].source.declarations.arms():
        for ways in _two_ways([(tuple(own[arm]), each) for own, each in bases if arm in own], has_moved):
            what = f"One point of the cloud would be two places for {arm}: its base_pose is {ways}."
            yield what, "Export them apart."


def _camera_differences(plans: Sequence[Plan]) -> Iterator[tuple[str, str]]:
    names_of: dict[str, list[tuple[str, Episode]]] = {}  # by serial
    serials_of: dict[str, set[str]] = {}
    mounts: dict[str, list[tuple[str | None, Episode]]] = {}
    for plan in plans:
        for name, clip in itertools.product(plan.images, plan.clips):
            camera, episode = plan.keys[name].declared.device or name, clip.episode
            if camera in episode.absent:
                continue
            mounts.setdefault(name, []).append((_place(episode.settings, camera), episode))
            for serial in camera_serials([episode], [camera]).get(camera, ()):
                names_of.setdefault(serial, []).append((name, episode))
                serials_of.setdefault(name, set()).add(serial)
    fix = "Export them apart, or match the names of two datasets with --rename."
    for name, stated in mounts.items():
        yield from ((f"{name} would show two views: it is {ways}.", fix) for ways in _two_ways(stated))
    for serial, named in names_of.items():
        # Two names that have never had another device are two streams of one camera.
        for ways in _two_ways(named, lambda a, b: len(serials_of[a] | serials_of[b]) > 1):
            yield f"Two views seem to have changed places: camera serial {serial} is {ways}.", fix


def _place(devices: Mapping[str, Any], camera: str) -> str | None:
    """Only a fixed camera's calibration keeps a `view`. With neither that nor a mount, nothing is known."""
    if mount := mount_of(devices, camera):
        return f"on {mount}"
    return "fixed" if (devices.get(camera, {}).get("extrinsics") or {}).get("view") else None


def camera_serials(episodes: Iterable[Episode], cameras: Iterable[str]) -> Serials:
    serials, cameras = defaultdict(set), list(cameras)
    for episode in episodes:
        for camera in cameras:
            for facts in (episode.devices.get(camera), episode.settings.get(camera)):
                if isinstance(facts, Mapping) and facts.get("serial"):
                    serials[camera].add(str(facts["serial"]))
                    break
    return dict(serials)


def renamed_cameras(first: Serials, second: Serials) -> Iterator[str]:
    """One device under two names most likely means that two views have changed places."""
    for name, serials in first.items():
        for other, others in second.items():
            for serial in sorted(serials & others - second.get(name, set())):
                yield f"camera serial {serial} is {name} in the first, {other} in the second"
