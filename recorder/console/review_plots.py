"""An episode's arrays as plots whose size does not grow with its length. No I/O."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.curate.survey import overview, overview_names
from recorder.schema.arrays import Declarations
from recorder.schema.flags import FLAG_NAMES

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


def plots(declared: Declarations, read: Callable[[str], NDArray[Any]]) -> list[dict[str, Any]]:
    """Each column of the action beside the arm's state that measures it, and then each sensor."""
    states: dict[str, NDArray[Any]] = {}
    for each in (declared[key] for key in declared.keys_of("pose", "joints", "gripper")):
        states |= zip(
            (f"{each.device}_{name}" for name in each.columns), overview(read(each.key), each).T, strict=False
        )
    found = []
    for each in map(declared.__getitem__, [*declared.keys_of("action"), *declared.keys_of("sensor")]):
        columns = zip(overview_names(each), each.column_units, overview(read(each.key), each).T, strict=False)
        for name, units, values in list(columns)[:MAX_PLOTS]:
            if each.role == "action":
                state = trace(states[name]) if name in states else None
                found.append({"name": name, "units": units, "action": trace(values), "state": state})
            else:
                name = f"{each.key} {name}" if each.size > 1 else each.key
                found.append({"name": name, "units": units, "action": None, "state": trace(values)})
    return found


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
