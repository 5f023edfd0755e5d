"""An episode's arrays as plots whose size does not grow with its length. No I/O."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from recorder.console.review_pictures import grid_cells
from recorder.curate.survey import overview, overview_names
from recorder.schema.arrays import SIGNALS, Declaration, Declarations
from recorder.schema.flags import FLAG_NAMES
from recorder.schema.parts import KINDS

MAX_BUCKETS = 400
MAX_PLOTS = 32


def _edges(steps: int) -> NDArray[Any]:
    return np.linspace(0, steps, min(steps, MAX_BUCKETS) + 1).astype(int)


def trace(values: NDArray[Any], first_step: int = 0) -> dict[str, list[Any]]:
    """Keeps each bucket's lowest and highest point, so that a spike of one step still shows."""
    kept = {0, len(values) - 1}
    for start, stop in pairwise(_edges(len(values)).tolist()):
        part = values[start:stop]
        kept.update((start + int(part.argmin()), start + int(part.argmax())))
    steps = sorted(kept)
    return {
        "steps": [first_step + step for step in steps],
        "values": values[steps].astype(float).round(6).tolist(),
    }


def clock(timestamps: NDArray[Any]) -> dict[str, list[Any]]:
    """Seconds from the start, at steps to interpolate between."""
    return trace(timestamps - timestamps[0])


class Column(NamedTuple):
    """What one plot shows: an "action", a "state", or both."""

    name: str
    units: str
    traces: dict[str, NDArray[Any]]
    is_whole: bool  # whether its values are integers


def other_arrays(declared: Declarations) -> list[str]:
    """The keys that can be plotted in place of the action and the sensors."""
    return [key for key in declared.keys_of(*SIGNALS, "reward") if declared[key].size]


def _shown(declared: Declarations, array: str | None) -> list[Declaration]:
    others, usual = other_arrays(declared), declared.keys_of("action") + declared.keys_of("state", "sensor")
    return [
        declared[key]
        for key in ([array] if array in others else usual or others[:1])
        if key and declared[key].size
    ]


def _names(each: Declaration) -> tuple[str, ...]:
    return overview_names(each)[: None if each.parts else MAX_PLOTS]


def _is_whole(each: Declaration) -> bool:
    return np.dtype(each.dtype).kind in "iub"


def columns(
    declared: Declarations, read: Callable[[str], NDArray[Any]], array: str | None = None
) -> list[Column]:
    """Each column of the action beside the state that measures it, and then each sensor.

    Another program's `state` is paired with nothing, so it has plots of its own.
    """
    states: dict[str, NDArray[Any]] = {}
    for each in (
        declared[key] for key in declared.keys_of(*(kind.role for kind in KINDS.values())) if not array
    ):
        states |= zip(
            (f"{each.device}_{name}" for name in each.columns), overview(read(each.key), each).T, strict=False
        )
    found = []
    for each in _shown(declared, array):
        own = zip(_names(each), each.column_units, overview(read(each.key), each).T, strict=False)
        for name, units, values in own:
            is_whole = _is_whole(each) and (name != "mean" or name in each.columns)
            if each.role != "action":
                title = f"{each.key} {name}" if each.size > 1 else each.key
                found.append(Column(title, units, {"state": values}, is_whole))
                continue
            state = states.get(name, states.get(f"{each.device}_{name}"))
            traces = {"action": values} | ({} if state is None else {"state": state})
            title = name if each.columns else f"{each.key} {name}"
            found.append(Column(title, units, traces, is_whole and state is None))
    return found


def plots(
    declared: Declarations, read: Callable[[str], NDArray[Any]], array: str | None = None, first_step: int = 0
) -> list[dict[str, Any]]:
    return [
        {"name": each.name, "units": each.units, "whole": each.is_whole, "action": None, "state": None}
        | {name: trace(values, first_step) for name, values in each.traces.items()}
        for each in columns(declared, read, array)
    ]


def _gridded(declared: Declarations, array: str | None) -> list[Declaration]:
    return [each for each in _shown(declared, array) if len(_names(each)) < each.size]


def grids(
    declared: Declarations, read: Callable[[str], NDArray[Any]], array: str | None = None
) -> list[dict[str, Any]]:
    """A heat map for each array that has more numbers than plots. Its scale covers all the steps read."""
    found = []
    for each in _gridded(declared, array):
        steps = read(each.key)
        finite = steps[np.isfinite(steps)]
        low, high = (float(finite.min()), float(finite.max())) if finite.size else (0, 0)
        units = each.units if isinstance(each.units, str) else ""
        about = {"name": each.key, "units": units, "whole": _is_whole(each), "shape": each.shape}
        found.append(about | {"cells": grid_cells(each.shape).tolist(), "low": low, "high": high})
    return found


def at_step(
    declared: Declarations, read: Callable[[str], NDArray[Any]], array: str | None = None
) -> dict[str, Any]:
    """Of the plots and the heat maps, where `read` gives one step."""
    found = columns(declared, read, array)
    return {
        "plots": [{name: step.item() for name, step in each.traces.items()} for each in found],
        "grids": [
            read(each.key).ravel()[grid_cells(each.shape)].astype(float).tolist()
            for each in _gridded(declared, array)
        ],
    }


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
