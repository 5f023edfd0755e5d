"""What each array is. All other code asks a declaration, and never judges by a name or a shape."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, Literal, get_args

import msgspec

from recorder.schema.action_space import ActionSpace
from recorder.schema.actions import POSE_COLUMNS
from recorder.schema.episodes.handheld import START_FRAME
from recorder.schema.parts import AnyPart

# docs/dataset.md describes each role.
Role = Literal[
    "image", "depth", "pose", "joints", "gripper", "velocity", "wrench", "state", "sensor", "numbers",
    "action", "clock", "reward", "stage", "bookkeeping", "camera_pose", "points",
]  # fmt: skip
# "pose" and "quaternion" are spherical in their rotations, and linear in the rest. "frame" is taken with a
# camera's nearest frame.
Interpolation = Literal["hold", "linear", "pose", "quaternion", "frame"]
ROLES: tuple[Role, ...] = get_args(Role)
PICTURES: tuple[Role, ...] = ("image", "depth")
SIGNALS: tuple[Role, ...] = ("pose", "joints", "gripper", "velocity", "wrench", "state", "sensor", "numbers")
# The keys that our own format gives to the arrays which belong to no one device.
TIME, STAGE, REWARD, ACTION = "timestamp", "stage", "reward", "action"
POINT_CLOUD = "point_cloud"


def pose_key_of(camera: str) -> str:
    """The key under which an export holds a camera's pose."""
    return f"{camera}_pose"


class Declaration(msgspec.Struct, frozen=True, omit_defaults=True):
    """One array: whose it is, what it means, and how its samples are brought to a step's instant."""

    key: str
    shape: tuple[int, ...]  # of one step
    dtype: str
    role: Role = "numbers"
    device: str = ""
    columns: tuple[str, ...] = ()
    units: str | tuple[str, ...] = ""  # for the whole array, or for each column
    frame: str = ""
    interpolation: Interpolation = "hold"
    guessed: bool = False
    parts: tuple[AnyPart, ...] = ()  # of an action, where they are known

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def n_bytes(self) -> int:
        import numpy as np

        return self.size * np.dtype(self.dtype).itemsize

    @property
    def column_names(self) -> tuple[str, ...]:
        """A name for each number of a step. Those that have none are numbered."""
        return self.columns if len(self.columns) == self.size else tuple(map(str, range(self.size)))

    @property
    def column_units(self) -> tuple[str, ...]:
        if isinstance(self.units, str):
            return (self.units,) * self.size
        return self.units if len(self.units) == self.size else ("",) * self.size

    @property
    def holds_poses(self) -> bool:
        """A driver's own array does not count, so trainers and policies get it as the device gave it."""
        is_pose = self.interpolation == "pose" and (self.guessed or self.role not in ("sensor", "numbers"))
        return len(self.shape) == 1 and (self.role == "action" or is_pose)

    @property
    def rotations(self) -> tuple[int, ...]:
        """The columns at which a rotation vector starts."""
        if self.parts:
            return ActionSpace(self.parts).rotations
        tails = tuple(column.rpartition("_")[2] for column in self.columns if self.holds_poses)
        return tuple(at for at in range(len(tails)) if tails[at : at + 3] == POSE_COLUMNS[3:])

    def with_parts(self, space: ActionSpace) -> "Declaration":
        return msgspec.structs.replace(
            self,
            shape=(space.width,),
            columns=space.columns,
            units=space.units,
            frame=space.frame,
            parts=space.parts,
        )

    def attrs(self) -> dict[str, Any]:
        """What is stored with the array, so that the dataset itself says what the array is."""
        names = ("columns", "units", "frame", "role", "device", "interpolation")
        attrs = {name: value for name in names if (value := getattr(self, name))}
        attrs = {name: list(value) if isinstance(value, tuple) else value for name, value in attrs.items()}
        if self.parts and (space := ActionSpace(self.parts)).columns == self.columns:
            attrs["parts"] = space.stored()
        return attrs | {"absolute": True} if self.role == "action" else attrs


class Declarations(dict[str, Declaration]):
    """A dataset's declarations by key, in the dataset's order."""

    def keys_of(self, *roles: Role, device: str | None = None) -> list[str]:
        return [key for key, each in self.items() if each.role in roles and device in (None, each.device)]

    def key_of(self, role: Role, device: str | None = None) -> str | None:
        return next(iter(self.keys_of(role, device=device)), None)

    @property
    def time_key(self) -> str | None:
        """The clock of the steps themselves. Any other clock belongs to a device."""
        return self.key_of("clock", "")

    @property
    def are_handheld(self) -> bool:
        """Whether the poses are those of handheld grippers, each of which counts from where it began."""
        return any(each.frame == START_FRAME for each in self.values())

    @property
    def stored_space(self) -> ActionSpace:
        """The action's parts, in whatever form their rotations are. It is empty if they are not known."""
        key = self.key_of("action")
        return ActionSpace(self[key].parts if key else ())

    @property
    def action_space(self) -> ActionSpace:
        """The same, but empty if an export has converted the rotations, since those are no rig's targets."""
        space = self.stored_space
        return space if len(space.rotations) == sum(p.role == "pose" for p in space.parts) else ActionSpace()

    def state_of(self, part: AnyPart) -> str | None:
        """The key that measures a part in its own numbers, whatever an export has renamed it to."""
        keys = self.keys_of(part.role, device=part.device)
        return next((key for key in keys if part.is_arm or self[key].columns in ((), part.columns)), None)

    def observation_keys(self, *, images: bool = True) -> list[str]:
        """What a policy sees by default: cameras, all that `state_keys` has, grippers and sensors.

        In a store with none of those but cameras and sensors, every signal stands in for them.
        """
        wanted = {*self.keys_of("pose", "gripper")} - {*self.arms().values()} | {*self.state_keys()}
        signals = [key for key in self if key in wanted] or self.keys_of(*SIGNALS)
        return list(dict.fromkeys([*self.keys_of("image") * images, *signals, *self.keys_of("sensor")]))

    def arms(self) -> Mapping[str, str]:
        """By arm, the key of its tool pose, in the order of the action's columns."""
        poses = {self[key].device: key for key in self.keys_of("pose")}
        in_order = [arm.device for arm in self.stored_space.arms if arm.device in poses]
        return {arm: poses[arm] for arm in (*in_order, *poses)}

    def state_keys(self) -> list[str]:
        """What measures each part, in the action's order. An arm's pose stands in for missing joints."""
        space, poses, keys = self.stored_space, self.arms(), list[str | None]()
        places = {arm.device: self.state_of(arm) for arm in space.arms}
        for device in dict.fromkeys([*space.devices, *poses]):
            if device in space.actuators:
                keys += [self.state_of(part) for part in space.parts if part.device == device]
            elif place := places.get(device) or poses.get(device):
                keys += [place, *self.keys_of("gripper", device=device)]
        if keys and not space.parts:  # with no action to go by, what has no pose is an actuator
            others = self.keys_of("joints", "gripper", "velocity")
            keys += [key for key in others if self[key].device not in poses and not self[key].guessed]
        return [key for key in keys if key]

    def devices_behind(self, keys: Iterable[str]) -> set[str]:
        """What an episode's `absent` must not name, or these arrays hold only zeros in it.

        It names a device, or an array that a device did not yet have, such as a camera's depth.
        """
        chosen = [self[key] for key in keys if key in self]
        space = self.stored_space if any(each.role == "action" for each in chosen) else ActionSpace()
        chosen += [self[key] for part in space.parts if not part.is_arm and (key := self.state_of(part))]
        return {name for each in chosen for name in (each.device, each.key)} | {*space.devices}
