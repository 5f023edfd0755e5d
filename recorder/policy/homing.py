"""Taking the arms, the grippers and the hands to where a trial begins."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.client import Client, Observation
from recorder.client.playback import go_to
from recorder.policy.attendance import RESUME
from recorder.policy.translation import PolicyError
from recorder.schema.arrays import ACTION
from recorder.schema.parts import AnyPart

_GRIPPER_S, _GRIPPER_NEAR = 5.0, 0.05
_Goals = Mapping[AnyPart, Sequence[float]]


def go_home(client: Client, starts: Mapping[str, Sequence[float]]) -> None:
    """Grippers and hands go first, so that nothing is carried home and dropped from there."""
    goals = {part: starts[part.slot] for part in client.space.parts if part.slot in starts}
    hands = {part: goal for part, goal in goals.items() if part.is_place}
    _move_hands(client, hands)
    client.take_control()  # even with no gripper, since it is refused while a hand is on the puck
    try:
        _move_grippers(client, {part: goal for part, goal in goals.items() if part not in hands})
    finally:
        client.release_control()
    client.home()
    _move_hands(client, hands)  # a hand's own home need not be where the demonstrations began


def _with_goals(client: Client, seen: Observation, goals: _Goals) -> NDArray[Any]:
    action = np.array(client.space.held(seen[ACTION][-1]))
    for part, goal in goals.items():
        action[client.space.span_of(part)] = goal
    return action


def _move_hands(client: Client, goals: _Goals) -> None:
    if goals:
        client.take_control(source="replay")
        try:
            seen = client.observe(after_s=time.monotonic())
            go_to(client, seen[ACTION][-1], _with_goals(client, seen, goals))
        finally:
            client.release_control()


def _move_grippers(client: Client, goals: _Goals) -> None:
    deadline_s, by_key = time.monotonic() + _GRIPPER_S, {part.key: goal[0] for part, goal in goals.items()}
    while True:
        seen = client.observe(after_s=time.monotonic() + 0.1)
        if not (astray := [k for k, goal in by_key.items() if abs(seen[k][-1, 0] - goal) > _GRIPPER_NEAR]):
            return
        if time.monotonic() > deadline_s:
            raise PolicyError(f"{astray[0]} did not get to {by_key[astray[0]]:g}. Free it.", fix=RESUME)
        client.schedule(_with_goals(client, seen, goals), time.monotonic() + 0.09, skip_late=True)
