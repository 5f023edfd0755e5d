"""The one place that guesses: it declares the arrays that do not say what they are.

Those are the arrays of other programs' stores, and of our own datasets from before arrays were declared.
"""

import contextlib
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec.structs import replace

from recorder.schema.action_space import ActionSpace, arm_space
from recorder.schema.actions import POSE_COLUMNS, POSE_UNITS
from recorder.schema.arrays import ACTION, REWARD, ROLES, STAGE, TIME, Declaration, Declarations, Role
from recorder.schema.errors import DatasetError
from recorder.schema.parts import AnyPart, GripperPart, JointsPart, PosePart
from recorder.schema.streams import Stream

_BY_KEY: dict[str, Role] = {ACTION: "action", REWARD: "reward", STAGE: "stage"}
_BY_KEY |= dict.fromkeys(("state", "agent_pos"), "state")
_BY_KEY |= dict.fromkeys(("done", "terminated", "truncated", "discount"), "bookkeeping")
_BY_ENDING: dict[str, Role] = {"_eef_pose": "pose", "_gripper": "gripper", "_wrench": "wrench"}
_BY_ENDING |= {"_joint": "joints", "eef_pose": "state", "eef_pos": "state", "gripper": "state"}
_CLOCK_NAME = re.compile(r"(^|[_/.])(time|timestamp|stamp|clock|ts)s?(_[mnu]?s)?$", re.I)
_PICTURE_NAME = re.compile(r"img|image|rgb|cam|colou?r|pixel", re.I)
_UNIX_TIMES = [(1e9 * unit, 4e9 * unit) for unit in (1, 1e3, 1e6, 1e9)]  # 2001 to 2096, in s, ms, µs and ns
_MIN_SIDE = 8  # smaller arrays are matrices or key points
_HDF5_STATE = re.compile(r"qpos|states?|robot\d+_(eef_pos|eef_quat|gripper_qpos)|(ee|gripper)_states")
_DIFFUSION_POLICY_ARM = "robot"
_ARM_COLUMN = re.compile(r"(.*?)_(joint_\d+|[^_]+)")  # an arm's name, and the column's own
_JOINT_COLUMN = re.compile(r"(^|_)joint_\d+$")


def declarations_of(arrays: Any) -> Declarations:
    """For a ReplayBuffer, or for any other mapping of arrays."""
    return arrays.declarations if hasattr(arrays, "declarations") else declare(arrays)


def declare(
    arrays: Mapping[str, Any], roles: Mapping[str, str] | None = None, recorded: Iterable[str] = ()
) -> Declarations:
    """`roles` are the user's, and overrule all else. `recorded` names the streams of one of our datasets."""
    roles, devices = roles or {}, sorted(recorded, key=len)
    if unknown := sorted(set(roles) - set(arrays)):
        raise DatasetError(f"A role was given for {unknown[0]}, but the keys are: {', '.join(arrays)}.")
    found, step_clock = Declarations(), time_key(arrays, roles)
    for key, array in arrays.items():
        attrs = dict(getattr(array, "attrs", {}))
        each = Declaration(key, tuple(array.shape[1:]), np.dtype(array.dtype).name)
        for name in ("columns", "units", "frame", "role", "device", "interpolation"):
            with contextlib.suppress(KeyError, msgspec.ValidationError):  # another program's may be anything
                each = msgspec.convert(msgspec.structs.asdict(each) | {name: attrs[name]}, Declaration)
        if attrs.get("role") != each.role or not _can_be(each.role, array):
            each = replace(_guessed(each, array, devices), guessed=not devices)
        if key in roles or key == step_clock:
            each = _overruled(each, array, roles.get(key, "clock"), guessed=each.guessed and key not in roles)
        if each.role == "clock":
            each = replace(each, device="" if key == step_clock else each.device or key)
        found[key] = each
    for role in ("action", "reward", "stage"):
        if len(keys := found.keys_of(role)) > 1:
            raise DatasetError(f"{' and '.join(keys)} both have the role {role}. Give one of them another.")
    _name_diffusion_policy_action(found)
    if action := found.key_of("action"):
        each, stated = found[action], dict(getattr(arrays[action], "attrs", {})).get("parts")
        space = stated_space(stated, each.columns, each.device)
        found[action] = replace(each, parts=space.parts if each.shape == (space.width,) else ())
    return found


def stated_space(stated: Any, columns: Sequence[str], only_arm: str = "") -> ActionSpace:
    """The parts that an action states, or else the arms that have exactly its columns, or else none.

    Bare names are those of `only_arm`.
    """
    with contextlib.suppress(msgspec.ValidationError):  # another program's attribute may be anything
        if (space := ActionSpace(msgspec.convert(stated, tuple[AnyPart, ...]))).columns == tuple(columns):
            return space
    return _arms_named(tuple(c if "_" in c else f"{only_arm}_{c}" for c in columns))


@lru_cache(64)
def _arms_named(columns: tuple[str, ...]) -> ActionSpace:
    by_arm: dict[str, list[str]] = {}
    for match in filter(None, map(_ARM_COLUMN.fullmatch, columns)):
        by_arm.setdefault(match[1], []).append(match[2])
    parts: list[AnyPart] = []
    for arm, own in by_arm.items():
        joints = sum(bool(_JOINT_COLUMN.search(column)) for column in own)
        parts += arm_space(arm, joints or None, gripper="gripper" in own).parts
    space = ActionSpace(tuple(parts))
    return space if space.columns == columns else ActionSpace()


def space_of_old_arm(stored: Mapping[str, Any]) -> ActionSpace:
    """Before actions had parts, raw logs and exports described each arm in this way."""
    old = msgspec.convert(stored, _OldArm)
    return arm_space(old.arm, old.joints if old.action == "joint" else None, gripper=old.has_gripper)


class _OldArm(msgspec.Struct):
    action: Literal["pose", "joint"]
    arm: str = ""
    has_gripper: bool = False
    joints: Annotated[int, msgspec.Meta(ge=1, le=1024)] = 6


def streams_of_log(text: str) -> list[Stream]:
    entries = msgspec.json.decode(text, type=list[dict[str, Any]])
    for entry in entries:
        if isinstance(action := entry.get("action"), dict) and "parts" not in action:
            entry["action"] = msgspec.to_builtins(space_of_old_arm(action))
    return msgspec.convert(entries, list[Stream])


def noise_of_column(column: str) -> float | None:
    """The change that is no motion yet, for a column that only its name describes."""
    if _JOINT_COLUMN.search(column):
        return JointsPart.noise["rad"]
    known = {name: PosePart.noise[unit] for name, unit in zip(POSE_COLUMNS, POSE_UNITS, strict=True)}
    return (known | {"gripper": max(GripperPart.noise.values())}).get(column.rpartition("_")[2])


def time_key(arrays: Mapping[str, Any], roles: Mapping[str, str]) -> str | None:
    """The clock of the steps themselves. This reads no values, so it can be asked while a store opens."""
    keys = (TIME, "timestamps", *(key for key in roles if roles[key] == "clock"))
    usable = (key for key in keys if key in arrays and _can_be("clock", arrays[key]))
    return next((key for key in usable if roles.get(key, "clock") == "clock"), None)


def what_was_guessed(declarations: Declarations) -> list[str]:
    """A note for the user, unless nothing was guessed."""
    guesses = [f"{key}={each.role}" for key, each in declarations.items() if each.guessed]
    note = f"These roles were guessed: {', '.join(guesses)}. Correct any that is wrong with --role KEY=ROLE."
    return [note] if guesses else []


def _can_be(role: str, array: Any) -> bool:
    shape, dtype = array.shape[1:], np.dtype(array.dtype)
    if role == "image":
        has_channels = len(shape) == 3 and bool({shape[0], shape[2]} & {1, 3, 4})
        return has_channels and (dtype == np.uint8 or dtype.kind == "f")
    fits = {
        "depth": len(shape) >= 2 and shape[2:] in ((), (1,)),
        "clock": shape in ((), (1,)) and dtype.kind != "b",
    }
    return role == "bookkeeping" or (dtype.kind in "biuf" and fits.get(role, True))


def _overruled(each: Declaration, array: Any, role: Any, *, guessed: bool) -> Declaration:
    if role not in ROLES:
        raise DatasetError(f"{each.key} was given the role {role!r}. The roles are: {', '.join(ROLES)}.")
    if not _can_be(role, array):
        raise DatasetError(
            f"{each.key} has steps of {each.shape} {each.dtype}, so its role cannot be {role}."
        )
    each = replace(each, role=role, guessed=guessed)
    return _as_pose(replace(each, device=each.device or each.key)) if role == "pose" else each


def _guessed(each: Declaration, array: Any, devices: list[str]) -> Declaration:
    key = each.key
    ending = next((ending for ending in _BY_ENDING if key.endswith(ending)), "")
    # The longest name wins, since `camera` is also a prefix of `camera_1_depth`.
    owner = next((name for name in reversed(devices) if f"{key}_".startswith(f"{name}_")), "")
    role: Role
    if not _can_be("numbers", array):
        role = "bookkeeping"
    elif "depth" in key and _can_be("depth", array):
        role, owner = "depth", owner or camera_of(key)
    elif _is_picture(key, array):
        role, owner = "image", owner or key
    elif not devices and _is_clock(key, array):
        role = "clock"
    else:
        role = _BY_KEY.get(key) or _BY_ENDING.get(ending, "numbers")
        owner = key.removesuffix(ending).replace("/", "_") if ending.startswith("_") else owner
    each = replace(each, role=role, device="" if key in _BY_KEY else owner)
    if not each.columns and key.endswith(("eef_pos", "gripper")):
        each = replace(each, columns={3: POSE_COLUMNS[:3], 1: ("gripper",)}.get(each.size, ()))
    if key.endswith("eef_pose"):
        return _as_pose(each)
    return replace(each, interpolation="pose") if key.endswith("pose") else each


def _as_pose(each: Declaration) -> Declaration:
    return replace(each, interpolation="pose", columns=each.columns or POSE_COLUMNS * (each.shape == (6,)))


def _name_diffusion_policy_action(found: Declarations) -> None:
    """Diffusion Policy's real robot stores a target pose as its action, and names no columns."""
    key, poses = found.key_of("action"), found.keys_of("pose", device=_DIFFUSION_POLICY_ARM)
    if key and poses and found[key].shape == found[poses[0]].shape == (6,):
        found[key] = replace(
            found[key], columns=found[key].columns or POSE_COLUMNS, device=_DIFFUSION_POLICY_ARM
        )


def known_shift(declared: Declarations) -> int | None:
    """The pairing of the stores that Diffusion Policy's own scripts write. That of any other is unknown.

    Push-T stores an action before it steps. The real robot stores each at the time when it is to be reached.
    """
    if declared.keys() >= {"state", "keypoint", "n_contacts"}:
        return 1
    return 0 if declared.keys() >= {TIME, STAGE, "robot_eef_pose", "robot_eef_pose_vel"} else None


def hdf5_role(key: str, *, is_observed: bool) -> Role:
    """For an array of numbers in robomimic's or ALOHA's files."""
    if key in (ACTION, REWARD):
        return _BY_KEY[key]
    if not is_observed or key == "dones":
        return "bookkeeping"
    return "state" if _HDF5_STATE.fullmatch(key) else "numbers"


def sample_of(array: Any, steps: Any = None) -> Any:
    """Some steps, by default from all through it. If they cannot be read, whoever reads them is told why."""
    with contextlib.suppress(DatasetError):
        if length := array.shape[0]:
            return np.stack(
                [array[int(n)] for n in steps or np.unique(np.linspace(0, length - 1, 8).astype(int))]
            )
    return np.zeros(0)


def _is_picture(key: str, array: Any) -> bool:
    if not _can_be("image", array):
        return False
    shape, is_float = array.shape[1:], array.dtype != np.uint8
    counts = (3,) if is_float else (1, 3, 4)
    last, first = (shape[2], min(shape[:2])), (shape[0], min(shape[1:]))
    if not any(channels in counts and side >= _MIN_SIDE for channels, side in (last, first)):
        return False
    if not is_float or _PICTURE_NAME.search(key):
        return True
    # A tactile grid or a point map has the same shape, but only a picture keeps to 256 levels.
    frames = sample_of(array)
    return len(np.unique(frames)) > 2 and becomes_rgb_whole(frames)


def becomes_rgb_whole(frames: Any) -> bool:
    """Whether a stack of frames becomes uint8 RGB with no loss beyond the rounding of its own type."""
    if frames.dtype.kind != "f":
        fourth = frames[..., 3:4] if frames.shape[-1] <= 4 else frames[:, 3:4]
        return len(np.unique(fourth)) <= 1
    slack, values = 255 * max(float(np.finfo(frames.dtype).eps), 1e-6), frames.astype(np.float64)
    return any((np.abs(x - np.clip(np.rint(x), 0, 255)) <= slack).all() for x in (values, values * 255))


def _is_clock(key: str, array: Any) -> bool:
    if not _can_be("clock", array) or _CLOCK_NAME.search(key):
        return _can_be("clock", array)
    times = sample_of(array, range(min(array.shape[0], 3))).ravel()
    rises = len(times) > 1 and times[0] < times[-1]
    return bool(rises and any(low <= times[0] <= high for low, high in _UNIX_TIMES))


def may_be_image(arrays: Any, key: str) -> bool:
    return declarations_of(arrays)[key].guessed and _can_be("image", arrays[key])


def camera_of(key: str) -> str:
    return key.removesuffix("_depth")


def depth_of(camera: str) -> str:
    return f"{camera}_depth"


def seems_on_the_wrist(camera: str) -> bool:
    """The short words must stand alone, since `stool` and `handover` name no wrist."""
    word = r"(?<![a-z])(left|right)?(hand|eef|tool)(eye|cam|camera)?(?![a-z])"
    return bool(re.search(f"wrist|gripper|{word}", camera.lower()))


def row_axis(key: str, value: Any) -> int | None:
    """For a bare array in a training item: the axis of an image's rows, from the end, or else None."""
    if key.endswith("depth") and value.ndim >= 2:
        return -2
    if value.ndim >= 3 and value.dtype == np.uint8:  # floats could be a sequence of 3D points
        for axis, channels in ((-3, -1), (-2, -3)):
            if value.shape[channels] in (1, 3, 4) and min(value.shape[axis:][:2]) >= _MIN_SIDE:
                return axis
    return None


def presumed_rotations(each: Declaration) -> tuple[int, ...]:
    """For a caller who has asked for rotations: with no columns, Diffusion Policy's layout is taken."""
    return each.rotations or ((3,) if each.holds_poses and not each.columns and each.size in (6, 7) else ())


def keeps_x_and_y(key: str, shape: Iterable[int]) -> bool:
    """In Diffusion Policy's `shape_meta`, a pose or an action of shape [2] stands for its x and y."""
    return list(shape) == [2] and (key == ACTION or "pose" in key)


def streams_of_old_log(text: str, declarations: Declarations) -> list[Stream]:
    """The first release listed its streams in the raw log's first message, with only each array's size."""
    streams = []
    for entry in msgspec.json.decode(text):
        stream, sizes = msgspec.convert(entry, Stream), entry.get("sizes", {})
        device, values = stream.device, {}
        for name, size in sizes.items() if stream.kind != "command" else ():
            how: Any = "pose" if name == "eef_pose" else "linear"
            role: Role = "pose" if how == "pose" else "numbers"
            values[name] = Declaration(
                f"{device}_{name}", (size,), "float64", role, device, interpolation=how
            )
        keys = (device, f"{device}_depth") if stream.kind == "camera" else ("", "")
        image, depth = (declarations.get(key) for key in keys)
        action = arm_space(device, gripper=sizes["target"] > 6) if stream.kind == "command" else None
        streams.append(replace(stream, values=values, image=image, depth=depth, action=action))
    return streams
