"""What the numbers of an action mean: a list of parts, for one device or for a whole rig."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import msgspec

from recorder.schema.actions import POSE_COLUMNS, POSE_UNITS, POSITION, ROTATION, Target, on_branch
from recorder.schema.parts import AnyPart, ArmPart, GripperPart, JointsPart, PosePart, arm_joints

LimitsBySlot = Mapping[str, Any]


class ActionSpace(msgspec.Struct, frozen=True, dict=True, forbid_unknown_fields=True):
    """Parts side by side, with those of a device together. Iterating gives each with its slice of a row."""

    parts: tuple[AnyPart, ...] = ()

    @cached_property
    def spans(self) -> tuple[tuple[AnyPart, slice], ...]:
        spans, end = [], 0
        for part in self.parts:
            spans.append((part, slice(end, end := end + part.width)))
        return tuple(spans)

    def __iter__(self) -> Iterator[tuple[AnyPart, slice]]:
        return iter(self.spans)

    @cached_property
    def places(self) -> "ActionSpace":
        """Less its grippers, which are given a position at once and not led there."""
        return ActionSpace(tuple(part for part in self.parts if not isinstance(part, GripperPart)))

    def span_of(self, part: AnyPart) -> slice:
        return self.spans[self.parts.index(part)][1]

    @cached_property
    def width(self) -> int:
        return sum(part.width for part in self.parts)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(label for part in self.parts for label in part.labels)

    @property
    def units(self) -> tuple[str, ...]:
        return tuple(unit for part in self.parts for unit in part.units)

    @property
    def frame(self) -> str:
        return ", or ".join(sorted({part.frame for part in self.parts} - {""}))

    @cached_property
    def devices(self) -> dict[str, slice]:
        """Each device's target, as a slice of a row."""
        devices: dict[str, slice] = {}
        for part, span in self:
            devices[part.device] = slice(devices.get(part.device, span).start, span.stop)
        return devices

    @cached_property
    def arms(self) -> tuple[ArmPart, ...]:
        """The parts that place a tool."""
        return tuple(p for p in self.parts if isinstance(p, PosePart | JointsPart) and p.is_arm)

    @property
    def actuators(self) -> list[str]:
        """The devices that are no arm."""
        return [device for device in self.devices if all(arm.device != device for arm in self.arms)]

    def gripper_of(self, arm: str) -> GripperPart | None:
        return next((p for p in self.parts if isinstance(p, GripperPart) and p.device == arm), None)

    @property
    def rate_columns(self) -> list[int]:
        """Those that must be zero to keep still. Every other column keeps its value."""
        return [at for part, span in self if part.is_rate for at in range(span.start, span.stop)]

    @property
    def rotations(self) -> tuple[int, ...]:
        """The columns at which a rotation vector starts."""
        poses = ((part, span) for part, span in self if isinstance(part, PosePart))
        return tuple(span.start + ROTATION.start for part, span in poses if part.columns == POSE_COLUMNS)

    def with_rotation(self, names: Sequence[str]) -> "ActionSpace":
        """With these columns in place of each rotation vector's."""
        if (columns := (*POSE_COLUMNS[POSITION], *names)) == POSE_COLUMNS:
            return self
        units = (*POSE_UNITS[POSITION], *["1"] * len(names))
        return ActionSpace(
            tuple(
                PosePart(p.device, p.name, columns, units) if p == PosePart(p.device, p.name) else p
                for p in self.parts
            )
        )

    def stored(self) -> list[dict[str, Any]]:
        """As the attribute `parts` of `action` has them."""
        return msgspec.json.decode(msgspec.json.encode(self.parts))

    def limits_from(self, devices: Mapping[str, Any]) -> dict[str, Any]:
        """By slot, from each device's keys. An arm that another program drives has none."""
        return {
            part.slot: part.limits_from(devices[part.device]["safety"])
            for part in self.parts
            if part.device in devices
        }

    def fault(self, row: Target) -> str | None:
        """Why these numbers are no action at all."""
        if len(row) != self.width or not math.isfinite(sum(map(abs, row))):
            return f"an action is {self.width} finite numbers, with no NaN"
        return next(filter(None, (part.fault(row[span]) for part, span in self)), None)

    def held(self, row: Target) -> list[float]:
        """The action that keeps everything still, after this one."""
        return [value for part, span in self for value in part.held(row[span])]

    def between(self, a: Target, b: Target, fraction: float) -> list[float]:
        return [value for part, span in self for value in part.between(a[span], b[span], fraction)]

    def on_branch(self, row: Target, arm: str, rotation: Target) -> list[float]:
        """The same action, with the arm's rotation vector as near as it can be to this one."""
        row = list(row)
        for part, span in self:
            if isinstance(part, PosePart) and part.device == arm:
                row[span] = on_branch(row[span], rotation)
        return row

    @classmethod
    def union(cls, spaces: Sequence["ActionSpace"]) -> "ActionSpace | None":
        """The space with every part of these. None if one is empty, or a device has changed a part."""
        devices: dict[str, list[AnyPart]] = {}
        # The widest comes first, since the rig that has grown is the one that goes on recording.
        for space in sorted(spaces, key=lambda each: -each.width):
            for device in space.devices:
                own = [part for part in space.parts if part.device == device]
                fewer, devices[device] = sorted((own, devices.get(device, [])), key=len)
                if not {*fewer} <= {*devices[device]}:
                    return None
        parts = tuple(part for own in devices.values() for part in own)
        return cls(parts) if spaces and all(space.parts for space in spaces) else None


def arm_space(
    arm: str, joints: int | None = None, *, gripper: bool = False, units: tuple[str, ...] = ()
) -> ActionSpace:
    """An arm's target: so many joints, or else a pose, and then any gripper of its own."""
    place = PosePart(arm) if joints is None else arm_joints(arm, joints, units)
    return ActionSpace((place, GripperPart(arm)) if gripper else (place,))
