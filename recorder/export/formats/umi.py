"""The `umi` format: one zip with the key names of the Universal Manipulation Interface."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from recorder.export.clips import Clip
from recorder.export.formats.diffusion_policy.store import Output, check_store, unchanged, write_store
from recorder.export.formats.diffusion_policy.videos import camera_numbers, ship_server
from recorder.export.formats.wrists import carrier_of
from recorder.export.geometry import world_poses
from recorder.export.plan import Plan
from recorder.schema.actions import (
    GRIPPER_UNITS,
    POSE,
    POSE_COLUMNS,
    POSE_UNITS,
    POSITION,
    ROTATION,
)
from recorder.schema.errors import ExportError
from recorder.schema.parts import GripperPart, PosePart
from recorder.schema.policy_contract import (
    Contract,
    PartOutput,
    PolicyInput,
    gripper_width_m,
    open_width_of,
)
from recorder.schema.world import WORLD
from recorder.store.format.header import ArraySpec
from recorder.work import Progress

FILE_NAME = "dataset.zarr.zip"
IMAGE_SIDE = 224
JPEG_QUALITY = 95
_FILLER_WIDTH_M = 1.0  # an arm with no gripper counts as closed, so any width gives 0
_POSE, _POSE_UNITS = list(POSE_COLUMNS), list(POSE_UNITS)
_UNITS = dict(zip(_POSE, _POSE_UNITS, strict=True)) | {"width": "m"}


def validate(plan: Plan) -> None:
    if plan.options.rotation not in (None, "rotvec"):
        raise ExportError("UMI reads rotation vectors and converts them itself. Leave out --rotation.")
    space = plan.declarations.stored_space
    if others := [
        f"`{part.name}` of {part.device}" for part in space.parts if part.device in space.actuators
    ]:
        raise ExportError(
            f"UMI's action holds only each arm's pose and gripper, and has no place for {', '.join(others)}.",
            fix="Use --format lerobot, diffusion-policy or zarr, which hold every part.",
        )
    _outputs(plan)
    if len(cameras := _cameras(plan)) > 1 and _wrist_of(plan, cameras[0]) is None:
        raise ExportError(
            f"UMI learns from the wrist camera, and none of {', '.join(cameras)} has a mount or such a name.",
            fix="Say which camera it is to learn from with --rename NAME=wrist.",
        )
    for arm, clip in product(_arms(plan), plan.clips):
        _open_width_m(plan, arm, clip)
        _framed(plan, arm, clip, np.zeros((1, 6)))


def write(plan: Plan, folder: Path, progress: Progress) -> None:
    write_store(folder / FILE_NAME, plan, _outputs(plan), progress)
    ship_server(folder)
    plan.notes.extend(_notes(plan))


def check(plan: Plan, folder: Path) -> None:
    check_store(folder / FILE_NAME, plan, _outputs(plan))


def for_policies(plan: Plan, contract: Contract) -> dict[str, Any]:
    inputs = {name: contract.inputs[name] for name in plan.declarations.keys_of("sensor")}
    observed, parts = dict(contract.observed), []
    for n, (arm, pose_key) in enumerate(_arms(plan).items()):
        inputs |= _arm_inputs(plan, arm, pose_key, f"robot{n}", plan.clips[0])
        model = next((each.model for each in contract.parts if each.part.slot == arm), None)
        gripper, width_m = _gripper(plan, arm), _open_width_m(plan, arm, plan.clips[0])
        is_own = width_m == _own_width_m(arm, plan.clips[0])
        parts += [
            PartOutput(PosePart(arm), model=model),
            PartOutput(
                gripper or GripperPart(arm), open_width_m=width_m, is_own_width=is_own, is_filler=not gripper
            ),
        ]
    for n, name in enumerate(_cameras(plan)):
        shape, is_reduced = _image_shape(plan, name), any(_sized(p, name).reduces(name) for p in plan.parts)
        observed[name] = msgspec.structs.replace(observed[name], shape=shape, reduced_decode=is_reduced)
        inputs[f"camera{n}_rgb"] = PolicyInput((name,), observed[name].shape, "uint8")
    return {"observed": observed, "inputs": inputs, "parts": tuple(parts), "in_world": _is_in_world(plan)}


def as_written(plan: Plan) -> dict[str, dict[str, Any]]:
    changed: dict[str, dict[str, Any]] = {name: {"shape": _image_shape(plan, name)} for name in plan.images}
    changed |= {name: {"units": ["m"]} for name in plan.declarations.keys_of("gripper")}
    if "action" in plan.keys:
        spec = _action(plan, list(_arms(plan))).spec
        changed["action"] = {"shape": spec.shape, "units": spec.attrs["units"]}
    return changed


def _is_in_world(plan: Plan) -> bool:
    """UMI's loader relates each tool's pose to the other's as they stand. A camera's must agree with them."""
    cameras = (plan.keys[name].declared for name in plan.declarations.keys_of("camera_pose"))
    return len(_arms(plan)) > 1 or any(each.frame == WORLD for each in cameras)


def _framed(plan: Plan, arm: str, clip: Clip, poses: NDArray[Any]) -> NDArray[Any]:
    return world_poses(clip.episode, arm, poses) if _is_in_world(plan) else poses


def _gripper(plan: Plan, arm: str) -> GripperPart | None:
    return GripperPart(arm) if plan.source.declarations.key_of("gripper", arm) else None


def _own_width_m(arm: str, clip: Clip) -> float | None:
    episode = clip.episode
    return open_width_of(episode.settings.get(arm, {}), episode.devices.get(arm, {}))


def _open_width_m(plan: Plan, arm: str, clip: Clip) -> float:
    """The option is for every gripper, unless this episode has one of a known width beside one of none."""
    with_gripper = [each for each in _arms(plan) if _gripper(plan, each)]
    if arm not in with_gripper or arm in clip.episode.absent:
        return _FILLER_WIDTH_M
    own_m, given_m = _own_width_m(arm, clip), plan.options.gripper_width_m
    are_known = all(_own_width_m(each, clip) for each in with_gripper)
    if width_m := (given_m or own_m) if are_known else (own_m or given_m):
        return width_m
    raise ExportError(
        f"UMI needs metres, and episode {clip.episode.id} does not say how wide the gripper of {arm} opens.",
        fix="Give --gripper-width-m. Robotiq's 2F-85 has 0.085, its 2F-140 0.14, and its Hand-E 0.05.",
    )


def _notes(plan: Plan) -> Iterator[str]:
    arms, cameras, declared = _arms(plan), _cameras(plan), plan.declarations
    names = [f"{arm} is robot{n}" for n, arm in enumerate(arms)]
    names += [f"{camera} is camera{n}_rgb" for n, camera in enumerate(cameras)]
    yield f"In UMI's names, {', '.join(names)}."
    if plan.source.declarations.are_handheld:
        yield f"Poses and actions count from where {next(iter(arms))} began each take."
    elif _is_in_world(plan):
        yield "Poses and actions are in the world frame."
    if cameras and not plan.options.image_size:
        yield f"Images are the middle square of each frame, at {IMAGE_SIDE}x{IMAGE_SIDE}."
    for n, arm in enumerate(arms):
        if _gripper(plan, arm):
            widths_m = " or ".join(map(str, sorted({_open_width_m(plan, arm, clip) for clip in plan.clips})))
            yield f"robot{n}_gripper_width takes an open gripper to be {widths_m} m wide."
        else:
            yield f"{arm} has no gripper and UMI needs one, so robot{n}_gripper_width is 0 throughout."
    used = {*_kept(plan), *cameras, *arms.values(), *declared.keys_of("action")}
    if unused := [
        name for name in plan.keys if name not in used | {declared.key_of("gripper", a) for a in arms}
    ]:
        yield f"Left out, as UMI has no name for them: {', '.join(unused)}."


def _wrist_of(plan: Plan, camera: str) -> int | None:
    """The number of the arm that carries it. An arm that is not exported counts as after the last."""
    arms, carrier = list(_arms(plan)), carrier_of(plan, camera)
    return None if carrier is None else [*arms, carrier].index(carrier)


def _cameras(plan: Plan) -> list[str]:
    """UMI pairs camera n with robot n, so those on a wrist come first, in the order of their arms."""
    wrists = {camera: _wrist_of(plan, camera) for camera in camera_numbers(plan)}
    return sorted(wrists, key=lambda camera: (wrists[camera] is None, wrists[camera] or 0))


def _arms(plan: Plan) -> dict[str, str]:
    """By arm, the key of its pose."""
    poses = plan.source.declarations.arms().items()
    if not (arms := {arm: key for arm, key in poses if key in plan.keys and plan.keys[key].shape == (6,)}):
        raise ExportError(
            "UMI needs an arm's pose, a key such as robot_eef_pose that is 6 wide. Add it to --keys, "
            "or use --format zip for a store that has none."
        )
    return arms


def _kept(plan: Plan) -> list[str]:
    """These keep their own names. UMI's loader takes any further key that a task's `shape_meta` lists."""
    return plan.declarations.keys_of("clock", "sensor", "camera_pose")


def _outputs(plan: Plan) -> list[Output]:
    arms = _arms(plan)
    outputs = [output for n, arm in enumerate(arms) for output in _arm(plan, arm, arms[arm], f"robot{n}")]
    outputs += [_camera(plan, name, f"camera{n}_rgb") for n, name in enumerate(_cameras(plan))]
    if "action" in plan.keys:
        outputs.append(_action(plan, list(arms)))
    return outputs + [unchanged(plan, name) for name in _kept(plan)]


def _rows(name: str, columns: list[str], units: list[str], read: Callable[[Clip], NDArray[Any]]) -> Output:
    spec = ArraySpec(name, (len(columns),), "float32", attrs={"columns": columns, "units": units})
    return Output(spec, lambda clip: [read(clip)])


def _arm_inputs(plan: Plan, arm: str, pose_key: str, robot: str, clip: Clip) -> dict[str, PolicyInput]:
    """The export's arrays are made from these, and so are a running policy's."""
    gripper = plan.source.declarations.key_of("gripper", arm)
    if gripper and gripper not in plan.keys:
        raise ExportError(f"UMI needs the gripper's width. Add {gripper} to --keys.")
    if gripper and plan.keys[gripper].declared.units != (GRIPPER_UNITS,):
        raise ExportError(f"{gripper} does not state our units, so its width is unknown. Use --format zip.")

    def of_pose(part: slice, **more: Any) -> PolicyInput:
        names = tuple(_POSE[part])
        return PolicyInput((pose_key,), (len(names),), "float32", part.indices(6)[:2], names=names, **more)

    width = PolicyInput((), (1,), "float32", names=("width",))
    if gripper:
        width = msgspec.structs.replace(width, keys=(gripper,), open_width_m=_open_width_m(plan, arm, clip))
    return {
        f"{robot}_eef_pos": of_pose(POSITION),
        f"{robot}_eef_rot_axis_angle": of_pose(ROTATION),
        f"{robot}_gripper_width": width,
        f"{robot}_demo_start_pose": of_pose(POSE, at_start=True),
    }


def _arm(plan: Plan, arm: str, pose_key: str, robot: str) -> list[Output]:
    def output(name: str, each: PolicyInput) -> Output:
        units = [_UNITS[column] for column in each.names]
        return _rows(name, list(each.names), units, partial(read, name))

    def read_key(clip: Clip, key: str) -> NDArray[Any]:
        values = plan.read(clip, key)
        return _framed(plan, arm, clip, values) if key == pose_key else values

    def read(name: str, clip: Clip) -> NDArray[Any]:
        return _arm_inputs(plan, arm, pose_key, robot, clip)[name].value(partial(read_key, clip), len(clip))

    def last_pose(clip: Clip) -> NDArray[Any]:
        return read_key(clip, pose_key)[[-1] * len(clip)]

    outputs = [output(*item) for item in _arm_inputs(plan, arm, pose_key, robot, plan.clips[0]).items()]
    return [*outputs, _rows(f"{robot}_demo_end_pose", _POSE, _POSE_UNITS, last_pose)]


def _action(plan: Plan, arms: list[str]) -> Output:
    """Seven columns an arm, as UMI slices it."""
    space = plan.declarations.action_space
    grippers = {arm: gripper for arm in arms if (gripper := _gripper(plan, arm))}
    if not {*map(PosePart, arms), *grippers.values()} <= {*space.parts}:
        raise ExportError(
            "`action` does not name a target pose for each arm. Convert joints with --action pose. "
            "Or leave it out with --keys, and UMI will learn from the measured poses."
        )

    def read(clip: Clip) -> NDArray[Any]:
        values, columns = plan.read(clip, "action").T, []
        for arm in arms:
            closed = values[space.span_of(grippers[arm])] if arm in grippers else np.ones((1, len(clip)))
            width_m = gripper_width_m(closed, _open_width_m(plan, arm, clip))
            columns += [*_framed(plan, arm, clip, values[space.span_of(PosePart(arm))].T).T, *width_m]
        return np.transpose(columns)

    names = [f"robot{n}_{column}" for n in range(len(arms)) for column in [*_POSE, "gripper_width"]]
    return _rows("action", names, [*_POSE_UNITS, "m"] * len(arms), read)


def _image_shape(plan: Plan, name: str) -> tuple[int, ...]:
    return plan.keys[name].shape if plan.options.image_size else (IMAGE_SIDE, IMAGE_SIDE, 3)


def _sized(part: Plan, name: str) -> Plan:
    """One source's plan, with this camera at the size that UMI gets."""
    return replace(part, keys=part.keys | {name: replace(part.keys[name], shape=_image_shape(part, name))})


def _camera(plan: Plan, name: str, new_name: str) -> Output:
    shape = _image_shape(plan, name)
    spec = ArraySpec(new_name, shape, "uint8", "jpeg", {"source_key": name}, jpeg_quality=JPEG_QUALITY)

    # The middle square is what UMI shows a policy when it runs one.
    return Output(spec, lambda clip: _sized(plan.owner(clip), name).blocks(clip, name))
