"""What an HDF5 episode's attributes say of it, under the names that the programs which write them use."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

_MOST_CHARACTERS = 8192  # a simulator's whole scene is longer, and does not belong in a record
_TASKS = ("task", "lang", "language_instruction", "language_raw", "instruction", "prompt", "task_description")
_RATES = ("control_freq", "fps", "frame_rate", "rate_hz")


def plain(value: Any) -> Any:
    """An attribute as JSON has it, with JSON text unpacked. None if it is large, or of no such kind."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.item() if value.size == 1 else value.tolist() if value.size <= 64 else None
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    with contextlib.suppress(TypeError, ValueError):
        value = json.loads(value) if isinstance(value, str) and value.startswith("{") else value
    try:
        return value if len(json.dumps(value, allow_nan=False)) <= _MOST_CHARACTERS else None
    except (TypeError, ValueError):
        return None


def _found(facts: Mapping[str, Any], names: tuple[str, ...]) -> Iterator[Any]:
    """The values of these names, at any depth, with the shallowest first."""
    yield from (facts[name] for name in names if name in facts)
    for inner in (value for value in facts.values() if isinstance(value, dict)):
        yield from _found(inner, names)


def _text(facts: Mapping[str, Any], names: tuple[str, ...]) -> str:
    return next((text.strip('" ') for text in _found(facts, names) if text and isinstance(text, str)), "")


def task_in(facts: Mapping[str, Any]) -> str:
    return _text(facts, _TASKS)


def environment_in(facts: Mapping[str, Any]) -> str:
    return _text(facts, ("env_name", "env"))


def robot_in(facts: Mapping[str, Any]) -> str:
    """With the kind of robosuite's controller, which decides what an action means."""
    robots = next(_found(facts, ("robots", "robot_type")), None)
    controllers = (each for each in _found(facts, ("controller_configs",)) if isinstance(each, dict))
    kinds = [kind for each in controllers for kind in _found(each, ("type",))]
    return " ".join(map(str, [*(robots if isinstance(robots, list) else [robots]), *kinds])) if robots else ""


def rate_hz_in(facts: Mapping[str, Any]) -> float | None:
    return next((float(hz) for hz in _found(facts, _RATES) if type(hz) in (int, float) and hz > 0), None)


def outcome_in(facts: Mapping[str, Any]) -> str | None:
    said = (value for value in _found(facts, ("success", "is_success")) if value in (False, True))
    return next(("success" if value else "failure" for value in said), None)


def has_sparse_rewards(facts: Mapping[str, Any]) -> bool:
    """robosuite then rewards nothing but success."""
    return next(_found(facts, ("reward_shaping",)), None) is False


def has_deltas(facts: Mapping[str, Any]) -> bool:
    return any(value in (True, "delta") for value in _found(facts, ("control_delta", "input_type")))
