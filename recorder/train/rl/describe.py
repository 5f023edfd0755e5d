"""What `recorder inspect --spec` reports."""

import json
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from recorder.store import DatasetError, ReplayBuffer
from recorder.train.rl.episodes import RLEpisodes
from recorder.train.rl.structure import Spec, leaves, map_leaves

_SECTIONS = ("observation", "action", "reward", "discount", "extras")
_MAX_FILE_BYTES, _MAX_DEPTH = 2**20, 32
_FIELD = '{"shape": [7], "dtype": "float32"}'


def describe(
    path: str,
    obs_keys: list[str] | None,
    image_size: tuple[int, int] | None,
    expected: Mapping[str, Any] | None,
    roles: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    buffer = ReplayBuffer(path, roles=roles)
    try:
        # The structure is the same with either pairing.
        episodes = RLEpisodes(buffer, obs_keys, image_size=image_size, pairing="previous")
        spec, sources = episodes.spec, Counter(episode.reward_source for episode in episodes)
    except ValueError as error:
        raise DatasetError(str(error)) from error
    longest = max(map(len, episodes), default=2)
    adders = (
        (
            "off-policy (SAC, TD3, D4PG, CQL, BC)",
            "NStepTransitionAdder",
            "transitions(episodes, n_step, gamma)",
        ),
        (
            "recurrent or on-policy (R2D2, IMPALA, PPO)",
            "SequenceAdder",
            "sequences(episodes, length, period)",
        ),
        ("whole returns or relabelled goals", "EpisodeAdder", f"whole_episodes(episodes, {longest})"),
        ("several tables, or stacked frames", "StructuredAdder", "structured(episodes, patterns)"),
    )
    return {
        "path": str(buffer.path),
        "n_episodes": len(episodes),
        "n_left_out": buffer.n_episodes - len(episodes),
        "n_transitions": episodes.n_transitions,
        "n_terminated": sum(episode.terminated for episode in episodes),
        "reward_sources": dict(sources),
        "spec": map_leaves(lambda leaf: {"shape": list(leaf.shape), "dtype": leaf.dtype.name}, spec),
        "adders": [dict(zip(("learner", "adder", "numpy"), row, strict=True)) for row in adders],
        "mismatches": list(_mismatches(spec, expected, buffer)) if expected else [],
    }


def read_expected(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Field by field, the shape and dtype that a file asks for; None where it does not say."""
    try:
        with open(path, "rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise DatasetError(f"Cannot read {path}: {error.strerror}.") from error
    if len(content) > _MAX_FILE_BYTES:
        raise DatasetError(f"{path} is over 1 MiB, too large for a structure.")
    try:
        tree = json.loads(content)  # from bytes it takes a BOM, and UTF-16
    except (ValueError, RecursionError) as error:
        raise DatasetError(f"{path} is not JSON: {error}.") from error
    if isinstance(tree, dict):
        tree = tree.get("spec", tree)
    if not isinstance(tree, dict) or not tree or set(tree) - set(_SECTIONS):
        raise DatasetError(
            f"{path} must be an object with some of {', '.join(_SECTIONS)} and nothing else. "
            "`recorder inspect PATH --spec --json` prints one to start from."
        )
    try:
        return {name: dict(_fields(part, (name,))) for name, part in tree.items()}
    except ValueError as error:
        raise DatasetError(f"{path}: {error}") from error


def _fields(tree: Any, path: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    name = "/".join(path)
    if not isinstance(tree, dict) or len(path) > _MAX_DEPTH:
        raise ValueError(f"{name} must be a field such as {_FIELD}, or an object of fields.")
    if not any(key in tree and not isinstance(tree[key], dict) for key in ("shape", "dtype")):
        for key, part in tree.items():
            yield from _fields(part, (*path, key))
        return
    if unknown := set(tree) - {"shape", "dtype"}:
        raise ValueError(f"{name} has {min(unknown)!r}, but a field has only shape and dtype.")
    shape, dtype = tree.get("shape"), tree.get("dtype")
    if shape is not None and not (
        isinstance(shape, list) and all(n is None or (type(n) is int and n >= 0) for n in shape)
    ):
        raise ValueError(f"the shape of {name} must be a list of sizes, with null for any size.")
    try:
        dtype = None if dtype is None else np.dtype(str(dtype).lower()).name
    except (TypeError, ValueError, SyntaxError):
        raise ValueError(f"{name} has the unknown dtype {dtype!r}. Use a name such as float32.") from None
    yield name, (shape, dtype)


def _mismatches(
    spec: dict[str, Any], expected: Mapping[str, Any], buffer: ReplayBuffer
) -> Iterator[dict[str, str]]:
    for section, wanted in expected.items():
        found: dict[str, Spec] = dict(leaves(spec[section], (section,)))
        for field in {**wanted, **found}:
            if field not in found:
                key = field.partition("/")[2]
                stored = section == "observation" and key in buffer
                problems = [
                    f"expected, but not chosen: add --obs {key}" if stored else "expected, but missing"
                ]
            elif field not in wanted:
                problems = ["in the dataset, but not expected"]
            else:
                problems = list(_differences(found[field], *wanted[field]))
            yield from ({"field": field, "problem": problem} for problem in problems)


def _differences(real: Spec, shape: list[int | None] | None, dtype: str | None) -> Iterator[str]:
    if shape is not None and (
        len(shape) != len(real.shape)
        or any(n not in (None, m) for n, m in zip(shape, real.shape, strict=True))
    ):
        yield f"shape is {list(real.shape)}, expected {json.dumps(shape)}"
    if dtype not in (None, real.dtype.name):
        yield f"dtype is {real.dtype.name}, expected {dtype}"
