"""Play stored actions on the arms, and measure how well they were followed."""

import itertools
import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.bus.control import ControlError
from recorder.client.client import ActionRefused, Client
from recorder.client.observations import Observation
from recorder.pose import MAX_ROTATION_RAD, interpolate_pose
from recorder.schema.actions import homing_s, pose_distance
from recorder.schema.arrays import ACTION, Role
from recorder.schema.targets import long_way

_LEAD_S, _AHEAD_S, _SETTLE_S = 0.3, 1.5, 0.5
_LAG_S, _PACE_SHARE = 0.15, 0.9


@dataclass(frozen=True)
class Tracking:
    """An arm's distance from its recorded pose, at each step."""

    metres: NDArray[Any]
    radians: NDArray[Any]


def play(
    client: Client, times_s: NDArray[Any], actions: NDArray[Any], poses: dict[str, Any]
) -> dict[str, Tracking]:
    """`times_s` count from 0, and `poses` has each arm's recorded poses."""
    _check_numbers(client, times_s, actions)
    client.take_control(source="replay")
    now = client.observe(after_s=time.monotonic())
    here, times_s, least_s = now[ACTION][-1], _paced(client, times_s, poses), 0.0
    for space, part in client.space:
        limits = client.limits[space.arm]
        ranges = limits.joint_ranges([(-math.inf, math.inf)] * len(limits.joint_min_rad or ()))
        if fault := long_way(space, here[part], actions[0, part], ranges):
            raise ControlError(
                f"Nothing was moved: to bring {space.arm} to the episode's start, {fault}. "
                "Put it on the turn that the episode had, with the pendant."
            )
        metres = pose_distance(_measured(client, now, "pose")[space.arm], poses[space.arm][0])[0]
        least_s = max(least_s, metres / limits.home_speed_m_s)  # joints alone do not tell the tool's way
    approach_s, approach = _approach(client, here, actions[0], least_s)
    try:
        client.rehearse(np.concatenate([approach, actions]))
    except ActionRefused as refusal:
        why = "; ".join(f"{each} [{each.device}]" for each in refusal.problems)
        raise ControlError(f"Nothing was moved, since the arm could not follow the path: {why}") from refusal
    _run(client, approach_s, approach)
    there = client.observe(after_s=time.monotonic() + _SETTLE_S)
    for space, part in client.space:
        if short := space.shortfall(_measured(client, there, space.role)[space.arm], actions[0, part]):
            raise ControlError(
                f"{space.arm} stopped {short} short of the episode's start. Is that in its box?"
            )
    seen, tracking = _run(client, times_s, actions), {}
    for space in client.space.arms:
        errors = [
            pose_distance(_pose_at(times_s, poses[space.arm], at_s), now[space.arm]) for at_s, now in seen
        ]
        tracking[space.arm] = Tracking(*np.transpose(errors))
    return tracking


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


def _measured(client: Client, observation: Observation, role: Role) -> dict[str, Any]:
    """By arm, the newest step of its array with this role."""
    return {
        client.declarations[key].device: observation[key][-1] for key in client.declarations.keys_of(role)
    }


def _check_numbers(client: Client, times_s: NDArray[Any], actions: NDArray[Any]) -> None:
    """Refuse now what the gate would refuse half-way, or would follow too slowly to keep to the path."""
    if not (np.abs(actions) <= MAX_ROTATION_RAD).all():
        raise ControlError("Nothing was moved: the episode has actions that are not finite targets.")
    if not (np.isfinite(times_s).all() and (np.diff(times_s) >= 0.001).all()):
        raise ControlError("Nothing was moved: the episode's timestamps do not rise from step to step.")
    for (space, part), stride in itertools.product(client.space, (1, math.ceil(client.rate_hz))):
        targets = actions[:, part].tolist()
        for step, (a, b) in enumerate(zip(targets, targets[stride:], strict=False)):
            if space.too_far(a, b, times_s[step + stride] - times_s[step], client.limits[space.arm]):
                raise ControlError(
                    f"Nothing was moved: from step {step}, the episode is faster than the "
                    f"{space.speed_keys} of {space.arm}. Replay it with the rig that recorded it."
                )


def _paced(client: Client, times_s: NDArray[Any], poses: dict[str, Any]) -> NDArray[Any]:
    """Slowed wherever a hand moved the tool faster than a program may, or the arm would cut the corners."""
    spans_s = np.diff(times_s)
    for space in (space for space in client.space.arms if space.role == "joints"):
        speeds = client.limits[space.arm].tool_speeds(by_hand=False)
        ways = [pose_distance(a, b) for a, b in itertools.pairwise(poses[space.arm].tolist())]
        needs_s = np.max(np.reshape(ways, (-1, 2)) / speeds, axis=1) / _PACE_SHARE
        # The arm lagged its targets, so each of those must be slowed for the steps that followed it too.
        for lag in range(min(math.ceil(_LAG_S * client.rate_hz), len(needs_s))):
            spans_s = np.maximum(spans_s, np.pad(needs_s[lag:], (0, lag)))
    return np.r_[0, np.cumsum(spans_s)]


def _approach(
    client: Client, here: Any, there: Any, least_s: float = 0.0
) -> tuple[NDArray[Any], NDArray[Any]]:
    """A straight line at homing speed. The gripper moves only on arrival."""
    legs = [(space, here[part], there[part]) for space, part in client.space]
    duration_s = max(0.1, least_s, *(homing_s(space, a, b, client.limits[space.arm]) for space, a, b in legs))
    fractions = np.linspace(0, 1, math.ceil(duration_s * 10) + 1)
    rows = np.hstack([[space.between(a, b, fraction) for fraction in fractions] for space, a, b in legs])
    rows[-1] = there
    return fractions * duration_s, rows


def _run(client: Client, times_s: NDArray[Any], actions: NDArray[Any]) -> list[tuple[float, dict[str, Any]]]:
    """Keep the plan a little ahead of the clock. Returns the time and the poses of each step seen."""
    start_s, sent, seen = time.monotonic() + _LEAD_S, 0, []
    last_s = start_s - 1 / client.rate_hz
    while last_s < start_s + times_s[-1]:
        due = min(int(np.searchsorted(times_s, time.monotonic() + _AHEAD_S - start_s)), sent + 200)
        if due > sent:
            sent += client.schedule(actions[sent:due], start_s + times_s[sent:due])
        observation = client.observe(after_s=last_s)
        last_s = observation.time_s[-1]
        require_replay(observation)
        seen.append((last_s - start_s, _measured(client, observation, "pose")))
    return seen


def _pose_at(times_s: NDArray[Any], poses: NDArray[Any], at_s: float) -> Any:
    place = float(np.interp(at_s, times_s, np.arange(len(times_s))))
    return interpolate_pose(poses[math.floor(place)], poses[math.ceil(place)], place % 1)
