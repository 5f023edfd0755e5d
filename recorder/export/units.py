"""Bring every episode of an export to one unit of depth, and to one turn of each joint."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from recorder.export.actions import stated_model
from recorder.export.clips import Clip
from recorder.export.plan import Plan
from recorder.pose.turns import can_wind, turns_to_agree
from recorder.schema.errors import ExportError


def in_one_unit(plans: Sequence[Plan]) -> list[Plan]:
    """Each source's plan, with what it must convert so that its numbers mean the same as the others'."""
    depths = dict.fromkeys(name for plan in plans for name in plan.declarations.keys_of("depth"))
    scales_m = {name: _scale_m(plans, name) for name in depths}
    turns: list[dict[str, dict[str, tuple[int, ...]]]] = [{} for _ in plans]
    for arm in dict.fromkeys(arm for plan in plans for arm in arms_with_angles(plan)):
        if moved := _turns(plans, arm):
            plans[0].notes.append(
                f"In {len(moved)} episodes, joints of {arm} were moved by whole turns to match the rest."
            )
        for (at, episode_id), whole in moved.items():
            turns[at].setdefault(episode_id, {})[arm] = whole
    return [
        replace(
            plan, keys={n: replace(key, scale_m=scales_m.get(n)) for n, key in plan.keys.items()}, turns=own
        )
        for plan, own in zip(plans, turns, strict=True)
    ]


def _scale_m(plans: Sequence[Plan], name: str) -> float | None:
    """The coarsest, since a finer unit could not count as far as the other camera saw."""
    episodes = {
        plan.depth_scale_m(clip, name): clip.episode.id
        for plan in plans
        for clip in plan.clips
        if name in plan.keys and not plan.declarations.devices_behind([name]) & {*clip.episode.absent}
    }
    known_m = [scale_m for scale_m in episodes if scale_m]
    if known_m and None in episodes:
        raise ExportError(
            f"{name} counts {known_m[0]:g} m in episode {episodes[known_m[0]]}, "
            f"and an unknown unit in episode {episodes[None]}.",
            fix="Leave that array out with --keys, or export those episodes apart.",
        )
    if len(known_m) > 1:
        plans[0].notes.append(
            f"{name} was recorded in several units. All of it now counts {max(known_m):g} m."
        )
    return max(known_m, default=None)


def arms_with_angles(plan: Plan) -> list[str]:
    """Only an arm's joints can wind."""
    exported, source = plan.declarations, plan.source.declarations
    arms = [exported[name].device for name in exported.keys_of("joints")]
    arms += [arm.device for arm in exported.action_space.arms if arm.role == "joints"]
    others = source.stored_space.actuators
    return [arm for arm in arms if arm not in others and len(source.keys_of("joints", device=arm)) < 2]


def stored_start(plan: Plan, clip: Clip, arm: str) -> list[float] | None:
    """The joints as the source's episode began, if they are known to be in radians."""
    declared = plan.source.declarations
    key = declared.key_of("joints", arm)
    if not key or arm in clip.episode.absent or {*declared[key].column_units} != {"rad"}:
        return None
    start = plan.source.array(key)[clip.span.start].ravel().tolist()
    return start if math.isfinite(sum(start)) else None


def _turns(plans: Sequence[Plan], arm: str) -> dict[tuple[int, str], tuple[int, ...]]:
    """By the source's number and the episode's id, for those that need any."""
    starts = {
        (at, clip.episode.id): start
        for at, plan in enumerate(plans)
        for clip in plan.clips
        if (start := stored_start(plan, clip, arm))
    }
    if len({len(start) for start in starts.values()}) != 1:
        return {}  # sources with other numbers of joints are refused when they are joined
    columns = np.transpose(list(starts.values())).tolist()
    model = stated_model(arm, [clip.episode for plan in plans for clip in plan.clips])
    limits = dict(enumerate(model.joint_limits_rad if model else ()))
    by_joint = [
        turns_to_agree(angles) if at not in limits or can_wind(*limits[at]) else [0] * len(angles)
        for at, angles in enumerate(columns)
    ]
    return {
        take: whole for take, whole in zip(starts, zip(*by_joint, strict=True), strict=True) if any(whole)
    }
