"""Which LeRobot feature each key becomes, and its values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from recorder.export.actions import stated_model
from recorder.export.clips import Clip
from recorder.export.formats.lerobot.robots import OwnColumn, own_robots
from recorder.export.keys import DEPTH_SCALE, Key
from recorder.export.plan import Plan
from recorder.media.depth import same_scale
from recorder.media.mp4 import video_rate
from recorder.model.bundled import SO101
from recorder.model.chain import Chain
from recorder.schema.arrays import PICTURES, SIGNALS
from recorder.schema.errors import ExportError
from recorder.schema.parts import KINDS
from recorder.schema.policy_contract import Contract, PolicyInput, Units

STATE, CAPTURE_TIME = "observation.state", "capture_time_ns"
NEXT_REWARD, SUBTASKS = "next.reward", "language_persistent"
TASK_ANNOTATION = "annotation.human.action.task_description"
INDEXES = ("frame_index", "episode_index", "index", "task_index")
_MOST_S = 9e9  # a later time does not fit int64 nanoseconds, so it is in another unit
_UNCHANGED = ("action", "reward", "stage")
_SO101 = (
    *[OwnColumn("deg", 180 / math.pi)] * len(SO101.joint_names),
    OwnColumn("0 closed to 100 open", -100, 100),
)


@dataclass(frozen=True)
class LeRobotFeature:
    """One column or video of a LeRobot dataset, and the keys that it is made from."""

    dtype: str  # numpy's name, "video", or "image" for depth
    shape: tuple[int, ...]
    names: list[str] | None = None
    keys: tuple[str, ...] = ()  # the plan's, side by side
    info: dict[str, Any] = field(default_factory=dict)
    units: Units | None = None  # where they are not ours

    def describe(self) -> dict[str, Any]:
        described = {"dtype": self.dtype, "shape": list(self.shape), "names": self.names}
        return {**described, "info": self.info} if self.info else described


def frame_rate(plan: Plan) -> Fraction:
    """As the video writer rounds it, so that rows and frames share one grid."""
    return video_rate(plan.rate_hz)


def fps(plan: Plan) -> float:
    rate = frame_rate(plan)
    return int(rate) if rate.denominator == 1 else float(rate)


def features_of(plan: Plan) -> dict[str, LeRobotFeature]:
    state = _state_keys(plan)
    features = {STATE: _vector(plan, state, "float32")} if state else {}
    for name, key in plan.keys.items():
        if key.role == "image":
            features[f"observation.images.{name}"] = _video(plan, key)
        elif key.role == "depth":
            if plan.options.keys:  # so it was named
                features[f"observation.images.{name}"] = _depth(plan, key)
        elif (
            name == plan.declarations.time_key and abs(plan.read(plan.clips[0], name, 0, 1)).max() <= _MOST_S
        ):
            # LeRobot hands every float out as float32, whose steps in Unix time are 128 s.
            features[CAPTURE_TIME] = LeRobotFeature("int64", (1,), keys=(name,))
        elif key.role in ("clock", "camera_pose"):  # LeRobot offers all under `observation` to a policy
            _add(features, feature_name(key.role, name), _vector(plan, [name], key.dtype.name))
        elif name not in state:
            dtype = {"action": "float32", "sensor": np.promote_types(key.dtype, "float32").name}.get(key.role)
            feature = _vector(plan, [name], dtype if key.dtype.kind == "f" or key.role == "action" else None)
            _add(features, _name_of(key), feature)
    if usual := usual_names(plan):
        for name in features.keys() & {STATE, "action"}:
            features[name] = _renamed(plan, features[name], usual)
    features |= {f"quality.{name}": _vector(plan, [f"quality/{name}"]) for name in plan.quality}
    reward, stage = plan.declarations.key_of("reward"), plan.declarations.key_of("stage")
    if not reward or math.prod(plan.keys[reward].shape) == 1:
        features[NEXT_REWARD] = LeRobotFeature("float32", (1,))
    if stage and any(clip.episode.stages for clip in plan.clips):
        features[SUBTASKS] = LeRobotFeature("language", (1,))
    return (
        features
        | {"timestamp": LeRobotFeature("float32", (1,))}
        | dict.fromkeys(INDEXES, LeRobotFeature("int64", (1,)))
    )


def _name_of(key: Key) -> str:
    """What was imported from outside `observation` goes back there, unless it has been renamed."""
    imported = key.role == "bookkeeping" and key.name == key.declared.key and key.attrs.get("lerobot_feature")
    return key.role if key.role in _UNCHANGED else imported or feature_name("observation", key.name)


def feature_name(group: str, key: str) -> str:
    """LeRobot takes any feature with `image` in its name for a picture, and raises if it is not one."""
    return f"{group}.{key.replace('image', 'img')}"


def _add(features: dict[str, LeRobotFeature], name: str, feature: LeRobotFeature) -> None:
    if name in features:
        raise ExportError(
            f"{features[name].keys[0]} and {feature.keys[0]} would both be {name}.",
            fix="Give one of them another name with --rename.",
        )
    features[name] = feature


def read_feature(plan: Plan, clip: Clip, name: str, feature: LeRobotFeature, steps: range) -> NDArray[Any]:
    """Some steps of a feature that comes from keys and is not a video, as (steps, *shape)."""
    parts = [plan.read(clip, key, steps.start, steps.stop).reshape(len(steps), -1) for key in feature.keys]
    values = (np.concatenate(parts, axis=1) if parts[1:] else parts[0]).reshape(len(steps), *feature.shape)
    dtype = feature.dtype
    if name == CAPTURE_TIME:
        if np.abs(values).max() > _MOST_S:
            raise ExportError(f"timestamp is too large to be in seconds in episode {clip.episode.id}.")
        seconds, fraction = np.divmod(values.astype(np.float64), 1)
        return seconds.astype(np.int64) * 10**9 + np.rint(fraction * 1e9).astype(np.int64)
    if feature.units:
        values = feature.units.theirs(values)
    if dtype == "image":
        if feature.info.get("depth_unit") == "m":
            values = values * plan.keys[feature.keys[0]].scale_m
        dtype = "uint16" if values.dtype == np.uint16 else "float32"
    is_narrowed = dtype == "float32" and values.dtype.kind == "f" and values.itemsize > 4
    if is_narrowed and np.abs(values).max() > np.finfo(np.float32).max:
        raise ExportError(f"{name} is too large for float32 in episode {clip.episode.id}. See --keys.")
    return values.astype(dtype, copy=False)


def subtasks(plan: Plan, clip: Clip) -> list[tuple[float, str]]:
    """The time at which each stage begins, and its name. One with no name is the task itself again."""
    stages, names = plan.read(clip, plan.declarations.key_of("stage") or "").ravel(), clip.episode.stages
    starts = np.flatnonzero(np.diff(stages, prepend=-1)).tolist() if names else []
    named = dict(enumerate(names))
    return [(step / fps(plan), named.get(stages[step]) or clip.episode.task or "") for step in starts]


def for_policies(plan: Plan, contract: Contract) -> dict[str, Any]:
    features, inputs = features_of(plan), {}
    for name, each in features.items():
        if not each.keys or not contract.observed.keys() >= set(each.keys):
            continue
        key, dtype, scale = plan.keys[each.keys[0]], each.dtype, None
        if dtype == "video":
            dtype = "uint8"
        elif dtype == "image":
            # LeRobot gives a policy millimetres, whichever unit is stored.
            scale = key.scale_m * 1000 if key.scale_m and each.info["depth_unit"] == "m" else None
            dtype = "uint16" if key.dtype == np.uint16 and not scale else "float32"
        names = () if key.role in PICTURES else tuple(each.names or ())
        inputs[name] = PolicyInput(each.keys, each.shape, dtype, scale=scale, names=names, units=each.units)
    action, theirs = features.get("action"), lerobot_units(plan)
    parts = tuple(
        msgspec.structs.replace(each, units=_units([theirs.get(label) for label in each.part.labels]))
        for each in contract.parts
    )
    return {"inputs": inputs, "parts": parts, "action_names": tuple(action.names or ()) if action else ()}


def as_written(plan: Plan) -> dict[str, dict[str, Any]]:
    changed: dict[str, dict[str, Any]] = {}
    theirs = lerobot_units(plan)
    for feature in features_of(plan).values():
        if feature.info.get("depth_unit") == "m":
            changed[feature.keys[0]] = {"units": "m; 0 is no reading", DEPTH_SCALE: 1.0}
        for key in map(plan.key, feature.keys if feature.units else ()):
            own = key.attrs.get("units")
            units = own if isinstance(own, list) else key.declared.column_units
            found = [theirs.get(c) or theirs.get(f"{key.declared.device}_{c}") for c in _columns(key)]
            pairs = zip(found, units, strict=False)
            changed[key.name] = {"units": [each.unit if each else ours for each, ours in pairs]}
    return changed


def _state_keys(plan: Plan) -> list[str]:
    """What measures each part, as the action has them. Failing that, any stated state, or every signal."""
    declared = plan.declarations
    rows = [name for name in declared.keys_of(*SIGNALS) if declared[name].role != "sensor"]
    if "state" in rows:
        return ["state"]
    stated = [name for name in declared.keys_of("state") if not declared[name].guessed]
    return declared.state_keys() or stated or rows


def _model(plan: Plan, arm: str) -> Chain | None:
    converted = plan.conversion.models.get(arm) if plan.conversion else None
    return converted or stated_model(arm, [clip.episode for clip in plan.clips])


def usual_names(plan: Plan) -> dict[str, str]:
    """By column, LeRobot's name for each joint and gripper of an arm in joint space, such as `elbow.pos`."""
    space, names, robots = plan.declarations.action_space, dict[str, str](), own_robots(plan)
    for arm in (arm for arm in space.arms if arm.role == "joints"):
        model = _model(plan, arm.device)
        joints = model.robot.joint_names if model and len(model.joint_names) == arm.width else arm.columns
        prefix = f"{arm.device}_" * (len(space.arms) > 1)
        theirs = [f"{name}.pos" for name in (*joints, "gripper")]
        if robot := robots.get(arm.device):
            theirs[: len(robot.columns)] = [column.name for column in robot.columns]
        ours = space.columns[space.devices[arm.device]]
        names |= {column: prefix + name for column, name in zip(ours, theirs, strict=False)}
    return names


def lerobot_units(plan: Plan) -> dict[str, OwnColumn]:
    """By column, for each arm that LeRobot records itself, so that its data and ours can be mixed."""
    space = plan.declarations.action_space
    theirs: dict[str, Sequence[OwnColumn]] = {
        arm.device: _SO101
        for arm in space.arms
        if (arm.role, arm.width) == ("joints", len(SO101.joint_names))
        and getattr(_model(plan, arm.device), "model", None) == SO101.model
    }
    theirs |= {arm: robot.columns for arm, robot in own_robots(plan).items()}
    return {
        ours: column
        for arm, columns in theirs.items()
        for ours, column in zip(space.columns[space.devices[arm]], columns, strict=False)
    }


def _units(columns: Sequence[OwnColumn | None]) -> Units | None:
    if not any(columns):
        return None
    return Units(
        tuple(c.scale if c else 1.0 for c in columns), tuple(c.offset if c else 0.0 for c in columns)
    )


def _renamed(plan: Plan, feature: LeRobotFeature, usual: dict[str, str]) -> LeRobotFeature:
    device = plan.key(feature.keys[0]).declared.device  # the columns of a single key do not start with it
    columns = [f"{device}_{name}" if f"{device}_{name}" in usual else name for name in feature.names or ()]
    theirs, names = lerobot_units(plan), [usual.get(column, column) for column in columns]
    return replace(feature, names=names or None, units=_units([theirs.get(column) for column in columns]))


def _columns(key: Key) -> list[str]:
    size, columns = math.prod(key.shape), key.attrs.get("columns")
    stated = isinstance(columns, list) and len(columns) == size
    return [str(column) for column in (key.attrs["columns"] if stated else range(size))]


def _vector(plan: Plan, names: list[str], dtype: str | None = None) -> LeRobotFeature:
    columns = []
    for key in map(plan.key, names):
        if not (own := _columns(key)):
            raise ExportError(f"{key.name} has no columns. Name the other keys with --keys.")
        if key.role in KINDS and key.declared.device in plan.source.declarations.stored_space.actuators:
            own = [f"{key.declared.device}_{column}" for column in own]
        elif len(names) > 1:  # robot_x and robot_gripper, as in `action`
            prefix = key.declared.device if key.role in ("pose", "joints") else key.name
            own = [key.name] if len(own) == 1 else [f"{prefix}_{column}" for column in own]
        columns += own
    stored = plan.key(names[0]).dtype
    dtype = dtype or ("float32" if stored.kind == "f" else stored.name)
    return LeRobotFeature(dtype, (len(columns),), None if columns == ["0"] else columns, tuple(names))


def _video(plan: Plan, key: Key) -> LeRobotFeature:
    info = {
        "video.height": key.shape[0],
        "video.width": key.shape[1],
        "video.codec": "h264",
        "video.pix_fmt": "yuv420p",
        "video.fps": fps(plan),
        "video.channels": 3,
        "has_audio": False,
        "is_depth_map": False,
    }
    return LeRobotFeature("video", key.shape, ["height", "width", "channels"], (key.name,), info)


def _depth(plan: Plan, key: Key) -> LeRobotFeature:
    info: dict[str, Any] = {"is_depth_map": True}
    if key.scale_m:
        info["depth_unit"] = "mm" if same_scale(key.scale_m, 0.001) else "m"
    return LeRobotFeature("image", (*key.shape[:2], 1), ["height", "width", "channels"], (key.name,), info)
