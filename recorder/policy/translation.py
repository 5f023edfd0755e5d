"""From a rig's steps to what a policy was trained on, and from its actions to the rig's. No I/O."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from recorder.media.depth import rescaled
from recorder.model.chain import Chain
from recorder.model.conversion import Measurement, to_joints, to_pose
from recorder.policy.handheld import bases_from_start, unlike_starts
from recorder.pose import compose, interpolate_pose, invert
from recorder.pose.forms import COLUMNS, composed, convert_rotations, rotation_vectors
from recorder.pose.relative import to_absolute
from recorder.pose.turns import can_wind, turns_into
from recorder.schema.action_space import ActionSpace, LimitsBySlot
from recorder.schema.actions import POSITION, ROTATION
from recorder.schema.arrays import Declarations
from recorder.schema.errors import UserError
from recorder.schema.parts import AnyPart
from recorder.schema.policy_contract import Contract, PartOutput
from recorder.schema.targets import impossible, long_way, unlike_shown

_Count = Annotated[int, msgspec.Meta(ge=1, le=64)]
_HALVINGS = 8
_FAR_FROM_ZERO_RAD = 0.5
# A network overshoots, above all on a gripper that never moved in training. Past this, it has another unit.
_GRIPPER_RANGE, _COUNTED_OVERSHOOT = (-2, 3), 0.02


class PolicyError(UserError):
    """A policy cannot be run as asked."""


class BadActions(PolicyError):
    """A policy's answer is no action for this rig."""


class ServerOptions(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What training chose and the export cannot know. A server says it under `recorder` in its metadata."""

    keys: tuple[str, ...] | None = None  # only these inputs
    history: _Count | None = None  # each input then has a first axis of this many steps, oldest first
    history_stride: _Count = 1  # the export's steps from each of those to the next
    action_stride: _Count = 1
    action_offset: Annotated[int, msgspec.Meta(ge=0, le=1000)] = 0  # from the newest step to the first action
    relative_actions: bool = False  # poses and joints are offsets from those at the newest step


class Translator:
    """Serves one episode, since it keeps the first step's values, turns of joints and branches."""

    def __init__(
        self,
        contract: Contract,
        declared: Declarations,
        space: ActionSpace,
        models: Mapping[str, Chain],
        limits: LimitsBySlot,
        depth_scales_m: Mapping[str, float] | None = None,
        base_poses: Mapping[str, Sequence[float]] | None = None,
        openings: Mapping[str, float] | None = None,
    ) -> None:
        """All but the contract are the rig's. `models` has each arm whose actions must be converted.

        `openings` has, by arm, its open gripper's width as a share of that which the policy knows.
        """
        self._contract, self._declared, self._space, self._models = contract, declared, space, models
        self._limits, self._depth_scales_m = limits, depth_scales_m or {}
        self._base_poses, self._openings = base_poses or {}, openings or {}
        self._bases = self._base_poses if contract.in_world else {}  # in the frame that the policy works in
        self._arms = {arm.device for arm in space.arms}
        self._turns: dict[str, NDArray[Any]] = {}
        self._branches = {name: each.branch for name, each in contract.observed.items()}
        self._at_start: dict[str, NDArray[Any]] = {}

    def begin(self, first: Mapping[str, NDArray[Any]]) -> None:
        """Keep the inputs for which the episode's first step stands throughout."""
        if self._contract.handheld:
            self._bases = bases_from_start(self._contract, self._tools(first), self._base_poses)
        for name, each in self._contract.inputs.items():
            if each.at_start:
                self._at_start[name] = each.value(lambda key: self._exported(key, first), 1)

    def _tools(self, steps: Mapping[str, NDArray[Any]]) -> dict[str, Sequence[float]]:
        return {arm: steps[key][0].tolist() for arm, key in self._declared.arms().items()}

    def unlike_starts(self, steps: Mapping[str, NDArray[Any]]) -> list[str]:
        """How the arms stand otherwise than the handheld grippers did as their takes began."""
        return list(unlike_starts(self._contract, self._tools(steps), self._base_poses))

    def inputs(self, steps: Mapping[str, NDArray[Any]], count: int) -> dict[str, NDArray[Any]]:
        """By name, `count` steps of each input. `steps` has the rig's keys, and resized pictures."""
        inputs, names = {}, dict.fromkeys(key for each in self._contract.inputs.values() for key in each.keys)
        exported = {name: self._exported(name, steps) for name in names}
        for name, each in self._contract.inputs.items():
            kept = self._at_start.get(name)
            inputs[name] = each.value(exported.__getitem__, count) if kept is None else kept[[0] * count]
        return inputs

    def _exported(self, name: str, steps: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
        """As `Plan.read` gives it to an export."""
        seen = self._contract.observed[name]
        values = steps[seen.key]
        if seen.depth_scale_m:
            values = rescaled(values, self._depth_scales_m[seen.key], seen.depth_scale_m)
        if seen.role == "joints" and (device := self._declared[seen.key].device) in self._arms:
            values = values + self._turns_rad(device, steps)
        if seen.role == "gripper" and (share := self._openings.get(self._declared[seen.key].device)):
            values = np.maximum(1 - (1 - values) * share, 0)
        base = self._bases.get(self._declared[seen.key].device) if seen.role == "pose" else None
        if base and self._contract.handheld:  # the recording itself was in that frame, branches and all
            values, base = composed(base, values), None
        if seen.rotations:
            values = convert_rotations(values, seen.rotations, "rotvec", self._branches[name])
            branch, self._branches[name] = values[0, ROTATION].tolist(), tuple(values[-1, ROTATION])
            values = convert_rotations(values, seen.rotations, seen.rotation, branch)
        return composed(base, values) if base else values

    def _turns_rad(self, arm: str, steps: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
        """What takes each joint from the turn on which it began here to that of the export."""
        if arm not in self._turns:
            here = steps[self._declared.key_of("joints", arm) or ""][0].tolist()
            starts = next((each.start_joints for each in self._contract.parts if each.part.slot == arm), ())
            self._turns[arm] = np.zeros(len(here))
            for at, (angle, own, shown) in enumerate(
                zip(here, self._own_ranges(arm, here), starts, strict=False)
            ):
                self._turns[arm][at] = can_wind(*own) and math.tau * turns_into((angle, angle), *shown)
        return self._turns[arm]

    def _own_ranges(self, arm: str, joint: Sequence[float]) -> list[tuple[float, float]]:
        return self._limits[arm].joint_ranges([(-np.inf, np.inf)] * len(joint))

    def _on_own_turn(
        self, arm: PartOutput, targets: NDArray[Any], steps: Mapping[str, NDArray[Any]]
    ) -> tuple[PartOutput, NDArray[Any]]:
        """A joint with no room on this turn for all that was shown keeps its targets, to be refused."""
        if arm.part.role != "joints" or not (arm.start_joints and arm.ranges):
            return arm, targets
        turns = self._turns_rad(arm.part.device, steps)
        own = np.array(self._own_ranges(arm.part.device, turns.tolist()))
        moved = np.array(arm.ranges) - turns[:, None]
        turns = turns * ((own[:, 0] <= moved[:, 0]) & (moved[:, 1] <= own[:, 1]))
        ranges = tuple(map(tuple, (np.array(arm.ranges) - turns[:, None]).tolist()))
        return msgspec.structs.replace(arm, ranges=ranges), targets - turns

    def actions(
        self, rows: NDArray[Any], steps: Mapping[str, NDArray[Any]], *, are_relative: bool = False
    ) -> tuple[NDArray[Any], Counter[str]]:
        """The rig's actions, and counts of the targets that were changed. Raises ValueError for nonsense."""
        widths = [each.part.width + len(COLUMNS[each.rotation]) - 3 for each in self._contract.parts]
        if rows.ndim != 2 or not len(rows) or rows.shape[1] != sum(widths):
            raise ValueError(f"they are {rows.shape}, and must be (steps, {sum(widths)})")
        if not np.isfinite(rows).all():
            raise ValueError("they hold NaN or infinity")
        pieces = zip(self._contract.parts, np.hsplit(rows, np.cumsum(widths)[:-1]), strict=True)
        given = {
            each.part.slot: (each, self._absolute(each, piece, steps) if are_relative else piece)
            for each, piece in pieces
        }
        columns, changed = [], Counter[str]()
        for ours in self._space.parts:
            output, values = given[ours.slot]
            if output.units:
                if ours.is_arm:
                    own = [piece for each, piece in given.values() if each.part.device == ours.device]
                    self._check_units(ours.device, np.hstack(own), steps)
                values = output.units.ours(values)
            if ours.role == "gripper":
                asked = _closed(output, values)
                if share := self._openings.get(ours.device):
                    asked = 1 - (1 - asked) / share
                columns.append(targets := np.clip(asked, 0, 1))
                changed["gripper_overshoots"] += int((np.abs(targets - asked) > _COUNTED_OVERSHOOT).sum())
                continue
            output, targets = self._on_own_turn(output, _with_rotation_vectors(output, values), steps)
            self._check(output, targets.tolist(), steps)
            if base := self._bases.get(ours.slot):
                targets = composed(invert(base), targets)
            if ours.slot in self._models:
                joint, pose = (self._declared.key_of(role, ours.device) or "" for role in ("joints", "pose"))
                measured = steps[joint][-1].tolist(), steps[pose][-1].tolist()
                targets, short = _converted(self._models[ours.slot], ours, targets, measured)
                changed["approached"] += short
            columns.append(targets)
        return np.hstack(columns), changed

    def _absolute(
        self, output: PartOutput, offsets: NDArray[Any], steps: Mapping[str, NDArray[Any]]
    ) -> NDArray[Any]:
        """Targets as the export has them, from the newest state as the export would have it."""
        if not (part := output.part).is_place:
            return offsets
        state = steps[self._declared.state_of(part) or part.key][-1:]
        if part.role == "pose":
            state = composed(base, state) if (base := self._bases.get(part.slot)) else state
            state = convert_rotations(state, (ROTATION.start,), output.rotation)
        elif output.start_joints and output.ranges:
            state = state + self._turns_rad(part.device, steps)
        state = output.units.theirs(state) if output.units else state
        return to_absolute(offsets, state[0], is_pose=part.role == "pose")

    def _check_units(self, arm: str, rows: NDArray[Any], steps: Mapping[str, NDArray[Any]]) -> None:
        """Radians that are read as degrees are all within the limits, and would pull every joint to zero."""
        here = steps[self._declared.key_of("joints", arm) or ""][-1]
        if np.abs(rows).max() <= math.pi and np.abs(here).max() > _FAR_FROM_ZERO_RAD:
            raise ValueError(
                f"for {arm}, this export has degrees and a gripper from 0 to 100, "
                "but the numbers look like radians, or as if they were still normalised; "
                "give the export that it was trained on"
            )

    def _check(
        self, output: PartOutput, targets: list[list[float]], steps: Mapping[str, NDArray[Any]]
    ) -> None:
        """A far target is approached in small steps, so the gate would never see that it is nonsense."""
        part = output.part
        here = steps[self._declared.state_of(part) or part.key][-1].tolist()
        ranges = part.ranges(self._limits[part.slot])
        base = self._bases.get(part.slot)  # the limits are in its frame, and the demonstrations in the world
        shown_here = compose(base, here) if base else here
        for before, target in pairwise([here, *targets]):
            fault = part.fault(target) or impossible(
                part, compose(invert(base), target) if base else target, here, ranges
            )
            # Joints that become poses have no turns.
            if (
                not fault
                and part.slot not in self._models
                and (fault := long_way(part, before, target, ranges))
            ):
                fault += "; put it on the turn that the demonstrations had, with the pendant"
            if fault := fault or unlike_shown(part, target, shown_here, output.ranges):
                raise ValueError(f"for {part.device}, {fault}")


def _closed(output: PartOutput, asked: NDArray[Any]) -> NDArray[Any]:
    """The share that a gripper is to be closed."""
    device, wildest = output.part.device, asked.flat[np.abs(asked - 0.5).argmax()]
    if not _GRIPPER_RANGE[0] <= wildest <= _GRIPPER_RANGE[1]:
        if output.units:
            raise ValueError(f"for {device}, the gripper is far outside 0 to 100")
        unit, likely = (
            ("is a width in metres", "millimetres")
            if output.open_width_m
            else ("runs from 0 to 1", "percent")
        )
        raise ValueError(f"for {device}, the gripper {unit}, but {wildest:.4g} looks like {likely}")
    return 1 - asked / output.open_width_m if output.open_width_m else asked


def _with_rotation_vectors(output: PartOutput, rows: NDArray[Any]) -> NDArray[Any]:
    if output.part.role != "pose":
        return rows
    return np.hstack([rows[:, POSITION], rotation_vectors(rows[:, ROTATION.start :], output.rotation)])


def _converted(
    model: Chain, ours: AnyPart, targets: NDArray[Any], measured: Measurement
) -> tuple[NDArray[Any], int]:
    """The reverse of `export --action`. Each solution starts from the last, so the branch never changes."""
    if ours.role == "pose":
        return np.array([to_pose(model, target, measured) for target in targets.tolist()]), 0
    rows, short = list[Sequence[float]](), 0
    for target in targets.tolist():
        tries = (interpolate_pose(measured[1], target, 0.5**n) for n in range(_HALVINGS))
        solutions = ((n, to_joints(model, pose, measured)) for n, pose in enumerate(tries))
        halvings, joint = next(((n, joint) for n, joint in solutions if joint), (_HALVINGS, measured[0]))
        measured, short = (joint, to_pose(model, joint, measured)), short + bool(halvings)
        rows.append(joint)
    return np.array(rows), short
