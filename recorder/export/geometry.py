"""What an export makes from its rig's calibration: poses in the world, cameras' poses, and point clouds."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from recorder.export.clips import Clip
from recorder.export.keys import Key
from recorder.export.plan import Maker, Plan
from recorder.media.resizing import resize
from recorder.pose import compose, invert
from recorder.pose.forms import composed
from recorder.pose.turns import continued_from
from recorder.schema.actions import POSE_COLUMNS, POSE_UNITS, ROTATION
from recorder.schema.arrays import PICTURES, POINT_CLOUD, Declaration, pose_key_of
from recorder.schema.cameras import Intrinsics, boxes_of, mount_of, moved_in
from recorder.schema.episodes import Episode
from recorder.schema.episodes.handheld import is_handheld, starts_in
from recorder.schema.errors import ExportError, Unreachable
from recorder.schema.policy_contract import CloudRecipe
from recorder.schema.world import GIVE_BASES, WORLD, base_in, base_is_world, stated_bases, workspace_in
from recorder.store import DatasetError
from recorder.store.format.rawlog import has_whole_log
from recorder.store.read.camera_poses import carried_poses, placement_in
from recorder.vision.clouds import DepthShot, filled, fuse

# 3D Diffusion Policy's loader reads these beside the cloud and the action, though it never uses the picture.
STATE, THUMBNAIL, _THUMBNAIL_SIZE = "state", "img", (84, 84)
_EPISODES_KEPT = 16


def with_bases(episode: Episode, given: Mapping[str, Sequence[float]], arms: Iterable[str]) -> Episode:
    """One that has its own keeps them, since the arms may have been moved since. No two worlds are mixed."""
    devices = episode.settings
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
    """From the arm's base frame. An absent arm's zeros stay zeros.

    The world of handheld grippers is where the first of them began.
    """
    if arm in episode.absent:
        return poses
    if any(map(is_handheld, episode.settings.values())):
        return composed(start_beside_first(episode, arm), poses)
    try:
        return composed(base_in(episode.settings, arm, episode.id), poses)
    except DatasetError as error:
        raise ExportError(f"The arms' poses must be in one frame. {error.what}", fix=error.fix) from error


def start_beside_first(episode: Episode, gripper: str) -> tuple[float, ...]:
    """Where a handheld gripper began, as seen from where the rig's first one did."""
    drivers = {name: keys["driver"] for name, keys in episode.settings.items() if is_handheld(keys)}
    first, starts = next(iter(drivers)), starts_in(episode.metadata)
    if len({*drivers.values()}) > 1 or not starts.keys() >= {first, gripper}:
        raise ExportError(
            f"The grippers' poses must be in one frame. Episode {episode.id} does not say where each began, "
            "or its trackers have different drivers, and so a frame each.",
            fix="Leave it out with --episodes, or use --format lerobot, in which each has its own frame.",
        )
    return compose(invert(starts[first]), starts[gripper])


def with_geometry(plan: Plan) -> Plan:
    """The plan of one source, with the arrays that its options and its wrist cameras call for."""
    if not plan.clips:
        return plan
    declared, episodes = plan.source.declarations, plan.source.buffer.episodes  # those left out tell too
    cameras = {declared[name].device for name in declared.keys_of(*PICTURES)}
    plan = replace(plan, moved={camera: moved_in(episodes, camera) for camera in cameras})
    poses = _CameraPoses(plan)
    for name in plan.images:
        plan = _with_pose(plan, name, poses)
    return _with_cloud(plan, poses) if plan.options.points else plan


def with_poses_as_in(plan: Plan, first: Plan) -> Plan:
    """With each camera's rotation vectors on the branch that the first source's have."""

    def read(name: str, near: Sequence[float], _: Plan, clip: Clip, steps: range) -> NDArray[Any]:
        poses = plan.rows(clip, name, range(steps[-1] + 1)).copy()
        poses[:, ROTATION] = continued_from(near, poses[:, ROTATION])
        return poses[steps.start :: steps.step]

    made = {
        name: partial(read, name, first.rows(first.clips[0], name, range(1))[0, ROTATION].tolist())
        for name in plan.declarations.keys_of("camera_pose")
        if name in plan.made
    }
    return replace(plan, made={**plan.made, **made})


def _adding(plan: Plan, declared: Declaration, read: Maker) -> Plan:
    key = Key(declared.key, declared.shape, np.dtype(declared.dtype), declared.attrs(), declared)
    return replace(plan, keys=plan.keys | {key.name: key}, made={**plan.made, key.name: read})


@dataclass
class _CameraPoses:
    """Reading a raw log is slow, and an export asks for each episode several times."""

    plan: Plan
    _known: dict[tuple[str, str], NDArray[Any]] = field(default_factory=dict)

    def frame(self, camera: str) -> str:
        """The one frame that its poses are in. Raises DatasetError if they cannot be had for every clip."""
        source, frames = self.plan.source, set()
        for episode in (clip.episode for clip in self.plan.clips):
            frames.add((placement := placement_in(episode, camera, self.plan.moved.get(camera, ()))).frame)
            has_times = source.declarations.time_key and "offset_s" in source.buffer.quality
            if placement.mount and not (
                source.header and has_times and has_whole_log(source.paths, episode.id)
            ):
                raise DatasetError(f"The pose of {camera} needs the whole raw log of episode {episode.id}.")
        if len(frames) > 1:
            what = f"The poses of {camera} are in several frames: {', '.join(sorted(frames))}."
            raise DatasetError(what, fix=GIVE_BASES * (WORLD in frames))
        return frames.pop()

    def read(self, camera: str, clip: Clip, steps: range) -> NDArray[Any]:
        if (poses := self._known.get((camera, clip.episode.id))) is None:
            self._known = {} if len(self._known) > _EPISODES_KEPT else self._known
            self._known[camera, clip.episode.id] = poses = self._whole(camera, clip)
        return poses[steps.start : steps.stop : steps.step]

    def _whole(self, camera: str, clip: Clip) -> NDArray[Any]:
        source = self.plan.source
        placement = placement_in(clip.episode, camera, self.plan.moved.get(camera, ()))
        steps = range(source.length(clip.episode, clip.span))
        if not placement.mount:
            return np.tile(placement.pose, (len(steps), 1))
        column = source.array("quality/offset_s").attrs["columns"].index(camera)
        names = (source.declarations.time_key or "", "quality/offset_s")
        times_s, offsets_s = (source.read(clip.episode, clip.span, name, steps) for name in names)
        poses = carried_poses(
            source.paths, clip.episode, placement, times_s + offsets_s[:, column].astype(float)
        )
        # A camera that looks down is at half a turn, where each episode could start on either branch.
        first = self.plan.clips[0]
        near = poses[0] if clip.episode.id == first.episode.id else self.read(camera, first, range(1))[0]
        poses[:, ROTATION] = continued_from(near[ROTATION].tolist(), poses[:, ROTATION])
        return poses


def _with_pose(plan: Plan, name: str, poses: _CameraPoses) -> Plan:
    camera, is_asked = plan.keys[name].declared.device, plan.options.camera_poses
    rigs = (clip.episode.settings for clip in plan.clips)
    is_on_arm = any(mount_of(devices, camera) in boxes_of(devices) for devices in rigs)
    is_usual = is_on_arm and not plan.options.keys
    if plan.declarations.key_of("camera_pose", camera) or not (is_asked or is_usual):
        return plan
    try:
        if (key := pose_key_of(name)) in plan.keys:
            raise DatasetError(f"Another array is called {key}.", fix="Give it another name with --rename.")
        frame = poses.frame(camera)
    except Unreachable:
        raise
    except DatasetError as error:
        if is_asked:
            raise ExportError(f"{error} Or leave that camera or episode out.") from error
        plan.notes.append(f"{name} is on a wrist, but its pose is left out. {error}")
        return plan
    declared = Declaration(key, (6,), "float64", "camera_pose", camera, POSE_COLUMNS, POSE_UNITS, frame)
    return _adding(plan, declared, lambda _, clip, steps: poses.read(camera, clip, steps))


def _with_cloud(plan: Plan, poses: _CameraPoses) -> Plan:
    declared, count = plan.source.declarations, plan.options.points or 0
    cameras = [declared[key].device for key in declared.keys_of("depth")]
    if chosen := {key.declared.device for key in plan.keys.values()} & set(cameras):
        cameras = [camera for camera in cameras if camera in chosen]
    if not cameras or POINT_CLOUD in plan.keys:
        what = f"has a {POINT_CLOUD} already" if cameras else "has no depth"
        raise ExportError(
            f"{plan.source.path} {what}.", fix="--points needs cameras recorded with depth = true."
        )
    try:
        frames = {poses.frame(camera) for camera in cameras}
    except DatasetError as error:
        raise ExportError(
            f"{error} Or name only the other cameras in --keys, or other --episodes."
        ) from error
    if len(frames) > 1:
        fix = "Name only the cameras of one frame in --keys."
        raise ExportError(f"The depth cameras are in several frames: {', '.join(sorted(frames))}.", fix=fix)
    frame = frames.pop()
    if not (box_m := plan.options.points_box_m or workspace_in(frame, plan.clips[0].episode.settings)):
        raise ExportError(f"No arm has a workspace in the frame `{frame}`.", fix="Give --points-box.")
    pictures = {c: tuple(declared.key_of(role, c) or "" for role in ("image", "depth")) for c in cameras}
    clouds = _Clouds(plan, poses, pictures, box_m, count)
    for clip in plan.clips:
        list(clouds.lenses(clip))
    in_rig = tuple((c, declared[rgb].key, declared[depth].key) for c, (rgb, depth) in pictures.items())
    plan = replace(plan, cloud=CloudRecipe(count, tuple(box_m), frame, in_rig))
    plan.notes.append(
        f"{POINT_CLOUD} is fused from {', '.join(cameras)}, inside the box {list(box_m)} of {frame}."
    )
    units = "x, y and z in m, then r, g and b from 0 to 255"
    plan = _adding(
        plan, Declaration(POINT_CLOUD, (count, 6), "float32", "points", units=units, frame=frame), clouds.read
    )
    if THUMBNAIL not in plan.keys:
        thumbnail = Declaration(THUMBNAIL, (*_THUMBNAIL_SIZE, 3), "uint8", "bookkeeping")
        plan = _adding(plan, thumbnail, partial(_thumbnails, pictures[cameras[0]][0]))
    if (names := plan.declarations.state_keys()) and STATE not in plan.keys:
        state = Declaration(STATE, (sum(plan.keys[name].shape[0] for name in names),), "float32", "state")
        plan = _adding(plan, state, partial(_side_by_side, names))
    return plan


def _side_by_side(names: Sequence[str], plan: Plan, clip: Clip, steps: range) -> NDArray[Any]:
    return np.hstack([plan.rows(clip, name, steps) for name in names])


def _thumbnails(name: str, plan: Plan, clip: Clip, steps: range) -> NDArray[Any]:
    frames = (plan.source.read(clip.episode, clip.span, name, range(at, at + 1)) for at in steps)
    return np.concatenate([resize(frame, _THUMBNAIL_SIZE) for frame in frames])


@dataclass
class _Clouds:
    """Fuses one source's depth cameras, a step at a time."""

    plan: Plan
    poses: _CameraPoses
    pictures: dict[str, tuple[str, ...]]  # by camera, the names of its image and its depth
    box_m: Sequence[float]
    count: int

    def lenses(self, clip: Clip) -> Iterator[tuple[float, Intrinsics]]:
        for camera, (_, depth) in self.pictures.items():
            facts = clip.episode.devices.get(camera, {})
            size = self.plan.source.declarations[depth].shape[1::-1]
            lens, scale_m = Intrinsics.stated(facts, size), facts.get("depth_scale_m")
            if not (lens and scale_m and (lens.width, lens.height) == size):
                raise ExportError(
                    f"Episode {clip.episode.id} lacks the depth_scale_m or intrinsics of {camera}.",
                    fix="Export from the recorded dataset, or name only the other cameras in --keys.",
                )
            yield scale_m, lens

    def read(self, plan: Plan, clip: Clip, steps: range) -> NDArray[Any]:
        lenses, clouds = list(self.lenses(clip)), []
        for step in (range(at, at + 1) for at in steps):
            shots = []
            for (camera, names), (scale_m, lens) in zip(self.pictures.items(), lenses, strict=True):
                rgb, depth = (self.plan.source.read(clip.episode, clip.span, name, step)[0] for name in names)
                shots.append(DepthShot(rgb, depth, scale_m, lens, self.poses.read(camera, clip, step)[0]))
            if not len(points := fuse(shots, self.box_m, self.count)):
                raise ExportError(
                    f"At step {step[0]} of episode {clip.episode.id}, no depth falls in {list(self.box_m)}.",
                    fix="Give a larger --points-box, or leave that episode out.",
                )
            note = (
                f"In episode {clip.episode.id}, some steps had under {self.count} points, so points repeat."
            )
            if len(points) < self.count and note not in plan.notes:
                plan.notes.append(note)
            clouds.append(filled(points, self.count))
        return np.array(clouds)
