"""Play stored actions on the rig, and measure how well they were followed."""

import itertools
import math
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.bus.control import ControlError
from recorder.client.client import ActionRefused, Client
from recorder.client.observations import Observation
from recorder.pose import MAX_ROTATION_RAD
from recorder.schema.action_space import ActionSpace
from recorder.schema.actions import pose_distance
from recorder.schema.arrays import ACTION
from recorder.schema.parts import AnyPart, PosePart
from recorder.schema.targets import long_way

_LEAD_S, _AHEAD_S, _SETTLE_S = 0.3, 1.5, 0.5
_LAG_S, _PACE_SHARE = 0.15, 0.9
_EDGE_S, _ROUNDING = 0.02, 1.001


def play(
    client: Client, times_s: NDArray[Any], actions: NDArray[Any], recorded: Mapping[str, NDArray[Any]]
) -> dict[str, NDArray[Any]]:
    """`times_s` count from 0. `recorded` has, by slot, each arm's poses and other parts' measured values.

    For each of those it returns the errors of every step that was seen: an arm's metres and radians from its
    pose, or else each column's.
    """
    _check_numbers(client, times_s, actions)
    client.take_control(source="replay")
    now, space = client.observe(after_s=time.monotonic()), client.space
    here, least_s = now[ACTION][-1], 0.0
    for part, span in space:
        limits = client.limits[part.slot]
        if fault := long_way(part, here[span], actions[0, span], part.ranges(limits)):
            raise ControlError(
                f"Nothing was moved: to bring {part.device} to the episode's start, {fault}. "
                "Put it on the turn that the episode had, with the pendant."
            )
        if part.is_arm:  # joints alone do not tell the tool's way
            metres = pose_distance(_measured(client, now, _tracked(part)), recorded[part.slot][0])[0]
            least_s = max(least_s, metres / limits.home_speed_m_s)
    times_s, actions = slowed(space, times_s, actions, _paced(client, times_s, recorded))
    approach_s, approach = _approach(client, here, actions[0], least_s)
    try:
        client.rehearse(np.concatenate([approach, actions]))
    except ActionRefused as refusal:
        why = "; ".join(f"{each} [{each.device}]" for each in refusal.problems)
        raise ControlError(f"Nothing was moved, since the arm could not follow the path: {why}") from refusal
    _run(client, approach_s, approach)
    there = client.observe(after_s=time.monotonic() + _SETTLE_S)
    for part, span in space:
        if short := part.shortfall(_measured(client, there, part), actions[0, span]):
            why = "Is that in its box?" if part.is_arm else "Is something in its way?"
            raise ControlError(f"{part.device} stopped {short} short of the episode's start. {why}")
    seen = _run(client, *from_rest_to_rest(space, times_s, actions))
    return {
        part.slot: np.array(
            [_error(_tracked(part), times_s, recorded[part.slot], at_s, now[part.slot]) for at_s, now in seen]
        )
        for part in space.parts
        if part.slot in recorded
    }


def slowed(
    space: ActionSpace, times_s: NDArray[Any], actions: NDArray[Any], later_s: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The same path at later times. A velocity that lasts longer must be lower, or it would go further."""
    actions = actions.astype(float)
    if len(times_s) > 1:
        actions[:, space.rate_columns] *= (np.gradient(times_s) / np.gradient(later_s))[:, None]
    return later_s, actions


def from_rest_to_rest(
    space: ActionSpace, times_s: NDArray[Any], actions: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """An episode may begin or end at speed, which must not last beyond it."""
    if not space.rate_columns:
        return times_s, actions
    rows = np.vstack([space.held(actions[0]), actions, space.held(actions[-1])])
    return np.r_[times_s[0] - _EDGE_S, times_s, times_s[-1] + _EDGE_S], rows


def can_follow(client: Client, *actions: NDArray[Any]) -> bool:
    """Whether the gates would let the arms go straight from each of these to the next. Nothing moves."""
    try:
        client.rehearse(np.vstack([_approach(client, *leg)[1] for leg in itertools.pairwise(actions)]))
    except ActionRefused as refusal:
        if refusal.kind != "far":
            raise
        return False
    return True


def go_to(client: Client, here: NDArray[Any], there: NDArray[Any]) -> None:
    """Straight, at homing speed."""
    _run(client, *_approach(client, here, there))


def require_replay(observation: Observation) -> None:
    if set(observation.control.values()) != {"replay"}:
        raise ControlError("The motion was interrupted: the arm was taken over or stopped.")


def _tracked(part: AnyPart) -> AnyPart:
    """An arm is judged by its tool, whichever targets it takes."""
    return PosePart(part.device) if part.is_arm else part


def _measured(client: Client, observation: Observation, part: AnyPart) -> NDArray[Any]:
    return observation[client.declarations.state_of(part) or part.key][-1]


def _check_numbers(client: Client, times_s: NDArray[Any], actions: NDArray[Any]) -> None:
    """Refuse now what the gate would refuse half-way, or would follow too slowly to keep to the path."""
    if not (np.abs(actions) <= MAX_ROTATION_RAD).all():
        raise ControlError("Nothing was moved: the episode has actions that are not finite targets.")
    if not (np.isfinite(times_s).all() and (np.diff(times_s) >= 0.001).all()):
        raise ControlError("Nothing was moved: the episode's timestamps do not rise from step to step.")
    for (part, span), stride in itertools.product(client.space, (1, math.ceil(client.rate_hz))):
        targets, limits = actions[:, span].tolist(), client.limits[part.slot]
        tops = [top * _ROUNDING for _, top in part.ranges(limits)] if part.is_rate else math.inf
        too_fast = np.flatnonzero((np.abs(actions[:, span]) > tops).any(axis=1)).tolist() or [
            step
            for step, (a, b) in enumerate(zip(targets, targets[stride:], strict=False))
            if part.too_far(a, b, times_s[step + stride] - times_s[step], limits)
        ]
        if too_fast:
            raise ControlError(
                f"Nothing was moved: from step {too_fast[0]}, the episode is faster than the "
                f"{part.speed_keys} of {part.device}. Replay it with the rig that recorded it."
            )


def _paced(client: Client, times_s: NDArray[Any], poses: Mapping[str, Any]) -> NDArray[Any]:
    """Slowed wherever a hand moved the tool faster than a program may, or the arm would cut the corners."""
    spans_s = np.diff(times_s)
    for arm in (arm.slot for arm in client.space.arms if arm.role == "joints"):
        speeds = client.limits[arm].tool_speeds(by_hand=False)
        ways = [pose_distance(a, b) for a, b in itertools.pairwise(poses[arm].tolist())]
        needs_s = np.max(np.reshape(ways, (-1, 2)) / speeds, axis=1) / _PACE_SHARE
        # The arm lagged its targets, so each of those must be slowed for the steps that followed it too.
        for lag in range(min(math.ceil(_LAG_S * client.rate_hz), len(needs_s))):
            spans_s = np.maximum(spans_s, np.pad(needs_s[lag:], (0, lag)))
    return np.r_[0, np.cumsum(spans_s)]


def _approach(
    client: Client, here: Any, there: Any, least_s: float = 0.0
) -> tuple[NDArray[Any], NDArray[Any]]:
    """A straight line at homing speed. A gripper moves only on arrival, and a velocity stays zero."""
    space = client.space
    here, there = space.held(here), space.held(there)
    ways_s = (part.homing_s(here[span], there[span], client.limits[part.slot]) for part, span in space)
    duration_s = max(0.1, least_s, *ways_s)
    fractions = np.linspace(0, 1, math.ceil(duration_s * 10) + 1)
    rows = np.array([*(space.between(here, there, fraction) for fraction in fractions[:-1]), there])
    return fractions * duration_s, rows


def _run(client: Client, times_s: NDArray[Any], actions: NDArray[Any]) -> list[tuple[float, dict[str, Any]]]:
    """Keep the plan a little ahead of the clock. Returns the time and the measurements of each step."""
    start_s, sent, seen = time.monotonic() + _LEAD_S, 0, []
    last_s = start_s - 1 / client.rate_hz
    while last_s < start_s + times_s[-1]:
        due = min(int(np.searchsorted(times_s, time.monotonic() + _AHEAD_S - start_s)), sent + 200)
        if due > sent:
            sent += client.schedule(actions[sent:due], start_s + times_s[sent:due])
        observation = client.observe(after_s=last_s)
        last_s = observation.time_s[-1]
        require_replay(observation)
        measured = {part.slot: _measured(client, observation, _tracked(part)) for part in client.space.parts}
        seen.append((last_s - start_s, measured))
    return seen


def _error(part: AnyPart, times_s: NDArray[Any], recorded: NDArray[Any], at_s: float, now: Any) -> Any:
    place = float(np.interp(at_s, times_s, np.arange(len(times_s))))
    then = part.between(recorded[math.floor(place)], recorded[math.ceil(place)], place % 1)
    return pose_distance(then, now) if part.is_arm else np.abs(now - then)
