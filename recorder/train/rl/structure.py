"""The items that replay is made of, and walking their nested fields."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np


class Step(NamedTuple):
    """An observation, the action that followed it and what that earned. The fields are Acme's.

    An episode's last step has only its observation: everything else in it is zero.
    """

    observation: Any
    action: Any
    reward: Any
    discount: Any
    start_of_episode: Any
    extras: Any = ()


class Transition(NamedTuple):
    """The fields are Acme's. A learner's target is `reward + gamma * discount * value(next_observation)`."""

    observation: Any
    action: Any
    reward: Any
    discount: Any
    next_observation: Any
    extras: Any = ()


@dataclass(frozen=True)
class Spec:
    """One field of one step."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]


def map_leaves(function: Callable[..., Any], *trees: Any) -> Any:
    """Apply `function` across dicts and tuples of one structure."""
    first = trees[0]
    if isinstance(first, Mapping):
        return {key: map_leaves(function, *(tree[key] for tree in trees)) for key in first}
    if isinstance(first, tuple):
        parts = [map_leaves(function, *part) for part in zip(*trees, strict=True)]
        return type(first)(*parts) if hasattr(first, "_fields") else tuple(parts)
    return function(*trees)


def leaves(tree: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Each leaf, with a name such as "observation/camera_0"."""
    if isinstance(tree, Mapping | tuple):
        names = tree if isinstance(tree, Mapping) else getattr(tree, "_fields", range(len(tree)))
        for name, part in zip(names, tree.values() if isinstance(tree, Mapping) else tree, strict=True):
            yield from leaves(part, (*path, str(name)))
    else:
        yield "/".join(path), tree


def stack(items: Sequence[Any]) -> Any:
    return map_leaves(lambda *values: np.stack(values), *items)
