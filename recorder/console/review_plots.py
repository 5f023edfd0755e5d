"""An episode's arrays as plots whose size does not grow with its length. No I/O."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.store.quality import FLAG_NAMES

MAX_BUCKETS = 400
MAX_PLOTS = 32


def _edges(steps: int) -> NDArray[Any]:
    return np.linspace(0, steps, min(steps, MAX_BUCKETS) + 1).astype(int)


def trace(values: NDArray[Any]) -> dict[str, list[Any]]:
    """Keeps each bucket's lowest and highest point, so that a spike of one step still shows."""
    kept = {0, len(values) - 1}
    for start, stop in pairwise(_edges(len(values)).tolist()):
        part = values[start:stop]
        kept.update((start + int(part.argmin()), start + int(part.argmax())))
    steps = sorted(kept)
    return {"steps": steps, "values": values[steps].astype(float).round(6).tolist()}


def clock(timestamps: NDArray[Any]) -> dict[str, list[Any]]:
    """Seconds from the start, at steps to interpolate between."""
    return trace(timestamps - timestamps[0])


def columns(attrs: Mapping[str, Any], width: int) -> list[str]:
    names = attrs.get("columns", ())
    return [str(name) for name in names] if len(names) == width else [str(n) for n in range(width)]


def state_columns(attrs_by_key: Mapping[str, Mapping[str, Any]]) -> dict[str, tuple[str, int]]:
    """By column of `action`: the array and column that measure it."""
    found = {}
    for key, attrs in attrs_by_key.items():
        for suffix in ("_eef_pose", "_gripper"):
            if key.endswith(suffix):
                for at, column in enumerate(attrs.get("columns", ())):
                    found[f"{key.removesuffix(suffix)}_{column}"] = key, at
    return found


def plots(
    action: NDArray[Any], attrs: Mapping[str, Any], states: Mapping[str, NDArray[Any]]
) -> list[dict[str, Any]]:
    names, units = columns(attrs, action.shape[1]), attrs.get("units", "")
    if isinstance(units, str) or len(units) != len(names):
        units = [units if isinstance(units, str) else ""] * len(names)
    return [
        {
            "name": name,
            "units": units[at],
            "action": trace(action[:, at]),
            "state": trace(states[name]) if name in states else None,
        }
        for at, name in enumerate(names[:MAX_PLOTS])
    ]


def flag_lanes(flags: NDArray[Any], streams: Sequence[str]) -> list[dict[str, Any]]:
    """For each stream and flag that occurs: how many steps, and the [start, stop) spans that cover them."""
    edges, lanes = _edges(len(flags)), []
    for bit, name in FLAG_NAMES.items():
        for at, stream in enumerate(streams):
            flagged = (flags[:, at] & bit) != 0
            if flagged.any():
                buckets = np.logical_or.reduceat(flagged, edges[:-1])
                spans = edges[np.flatnonzero(np.diff(buckets, prepend=False, append=False))].reshape(-1, 2)
                lanes.append(
                    {"stream": stream, "flag": name, "steps": int(flagged.sum()), "spans": spans.tolist()}
                )
    return lanes


def stage_marks(stage: NDArray[Any]) -> list[dict[str, int]]:
    """The steps where the stage changes; the first of each bucket."""
    steps = np.flatnonzero(np.diff(stage, prepend=0))
    _, first = np.unique(np.searchsorted(_edges(len(stage)), steps, side="right"), return_index=True)
    return [{"step": step, "stage": int(stage[step])} for step in steps[first].tolist()]
