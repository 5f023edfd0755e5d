"""The rig keys that map topics to devices. See docs/ros2.md."""

from typing import Annotated

import msgspec
from msgspec.structs import force_setattr

from recorder.device.driver import ArmOptions, CameraOptions, Extra, SensorOptions
from recorder.model.robot import Robot
from recorder.ros.fields import columns_of, single_paths

CAMERA, ARM, SENSOR = "ros2-camera", "ros2-arm", "ros2-sensor"
_Rate = Annotated[int, msgspec.Meta(ge=1, le=2000)]
_GRIPPER_SLACK = 0.5  # a gripper may pass its ends a little, but further out the ends must be wrong


class RosCameraOptions(CameraOptions, kw_only=True, frozen=True):
    topic: str
    depth_topic: str | None = None
    info_topic: str | None = None
    has_noise: bool = True  # a simulator's pictures have none, so two that are alike are not frozen

    def __post_init__(self) -> None:
        if self.depth and not self.depth_topic:
            raise ValueError("depth needs a depth_topic")
        force_setattr(self, "depth", bool(self.depth_topic))


class RosSensorOptions(SensorOptions, kw_only=True, frozen=True):
    topic: str
    fields: dict[str, list[str]]  # by array, the paths of its numbers in a message
    units: dict[str, str] = msgspec.field(default_factory=dict)
    hold: tuple[str, ...] = ()  # the arrays that must not be interpolated

    def __post_init__(self) -> None:
        if not self.fields or not all(name.isidentifier() and paths for name, paths in self.fields.items()):
            raise ValueError('fields needs a name and paths, as in fields.force = ["wrench.force.x"]')
        if stray := {*self.units, *self.hold} - self.fields.keys():
            raise ValueError(f"units and hold name arrays of `fields`, and {min(stray)} is none")
        self.extras()

    def extras(self) -> list[Extra]:
        columns = {name: columns_of(single_paths(paths)) for name, paths in self.fields.items()}
        return [
            Extra(
                name,
                (len(own),),
                units=self.units.get(name, ""),
                interpolation="hold" if name in self.hold else None,
                columns=own,
            )
            for name, own in columns.items()
        ]


class RosArmOptions(ArmOptions, kw_only=True, frozen=True):
    """An arm's joint states, and the topics that hold its targets."""

    topic: str
    rate_hz: _Rate = 500
    joints: tuple[str, ...] = ()
    velocity: bool = True
    effort: bool = False
    command_topic: str | None = None
    action_topic: str | None = None
    action_joints: tuple[str, ...] = ()  # their names in the actions, and then the gripper's
    target_order: tuple[str, ...] = ()  # of targets that have no names, if it is not that of `joints`
    sag_rad: Annotated[float, msgspec.Meta(ge=0, le=0.2)] = 0.0
    gripper_joint: str | None = None
    gripper_open: float | None = None  # in that joint's own unit
    gripper_closed: float | None = None
    gripper_topic: str | None = None
    gripper_rate_hz: _Rate | None = None
    gripper_action_topic: str | None = None
    gripper_command_topic: str | None = None  # or the name of an action
    gripper_max_effort: Annotated[float, msgspec.Meta(gt=0)] | None = None

    def __post_init__(self) -> None:
        ends = self.gripper_open, self.gripper_closed
        if self.gripper_joint and (None in ends or ends[0] == ends[1]):
            raise ValueError(f"give gripper_open and gripper_closed, two positions of {self.gripper_joint}")
        keys = (key for key in self.__struct_fields__ if key.startswith("gripper_"))
        if not self.gripper_joint and (stray := [key for key in keys if getattr(self, key) is not None]):
            raise ValueError(f"{stray[0]} needs a gripper_joint")
        if len({*self.joints, self.gripper_joint}) <= len(self.joints):
            raise ValueError("joints must name each joint once, and leave out the gripper_joint")
        if self.gripper_action_topic and not self.targets_topic:
            raise ValueError("gripper_action_topic needs an action_topic for the joints")

    @property
    def targets_topic(self) -> str | None:
        return self.action_topic or self.command_topic

    @property
    def gripper_targets_topic(self) -> str | None:
        own = self.gripper_action_topic or self.gripper_command_topic
        return self.gripper_joint and self.targets_topic and (own or self.targets_topic)

    def joint_names(self, robot: Robot | None) -> tuple[str, ...]:
        """Raises ValueError. The names may differ from a URDF's, as with a prefix, but not their order."""
        own = robot.joint_names if robot else self.joints
        names = self.joints or own
        if not names:
            raise ValueError("needs `joints`, which are their names from the base outwards, or a `urdf`")
        if len(names) != len(own) or (names != own and {*names} == {*own}):
            raise ValueError(f"joints must follow its urdf, which has {', '.join(own)}")
        if len(self.action_joints) not in (0, len(names), len(names) + bool(self.gripper_joint)):
            raise ValueError(f"action_joints needs a name for each of the {len(names)} joints")
        if self.target_order and sorted(self.target_order) not in (
            sorted(names),
            sorted([*names, self.gripper_joint or ""]),
        ):
            raise ValueError("target_order must name each of the joints once, and may name the gripper_joint")
        return names

    def closedness(self, position: float) -> float:
        """From 0, which is open, to 1. Raises ValueError."""
        assert self.gripper_open is not None and self.gripper_closed is not None
        share = (position - self.gripper_open) / (self.gripper_closed - self.gripper_open)
        if not -_GRIPPER_SLACK <= share <= 1 + _GRIPPER_SLACK:
            raise ValueError(f"the gripper is at {position:g}, far outside gripper_open and gripper_closed")
        return min(max(share, 0.0), 1.0)
