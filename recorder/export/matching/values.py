"""Whether an array's values can mean what another dataset's do."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.schema.guess import sample_of
from recorder.schema.parts import KINDS
from recorder.store.buffer import ReplayBuffer

_MOST_SCALE = 10  # degrees are 57 times radians, per cent 100 times a share, and millimetres more still
_MOST_LEAD_M, _MOST_LEAD_RAD = 0.15, 0.75  # of the usual target, from where its arm usually is


def sample(buffer: ReplayBuffer, key: str) -> NDArray[np.float64]:
    return np.asarray(sample_of(buffer[key]), np.float64).reshape(-1, buffer.declarations[key].size)


def other_scale(buffer: ReplayBuffer, key: str, usual: NDArray[Any], *, both_ways: bool) -> str:
    """`usual` is a sample of the other dataset's values."""
    declared = buffer.declarations[key]
    if declared.role not in ("action", "state", *KINDS):
        return ""
    own, known = (np.abs(values).max(axis=0, initial=0) for values in (sample(buffer, key), usual))
    for at in np.flatnonzero(own > _MOST_SCALE * np.maximum(known, 1)):
        name, unit = declared.column_names[at], declared.column_units[at]
        size = f"too large for its unit, {unit}" if unit else f"{known[at]:.4g} there"
        return f"column {name} reaches {own[at]:.4g}, which is {size}"
    for unit in ("rad", "m", "") * both_ways:
        chosen = np.array(declared.column_units) == unit
        largest, expected = own[chosen].max(initial=0), known[chosen].max(initial=0)
        if 0 < 2 * _MOST_SCALE * largest < expected:
            return f"its values reach only {largest:.4g}, and those there {expected:.4g}"
    return ""


def other_place(buffer: ReplayBuffer, key: str, usual: NDArray[Any]) -> str:
    """Deltas, velocities and another action space have the right shape, but are far from the arm."""
    declared = buffer.declarations
    if declared[key].role != "action":
        return ""
    for part, span in ((part, span) for part, span in declared.action_space if part.is_place):
        n, most = (part.width, _MOST_LEAD_RAD) if part.role == "joints" else (3, _MOST_LEAD_M)
        state = declared.state_of(part)
        targets = sample(buffer, key)[:, span][:, :n]
        near = sample(buffer, state) if state else usual[:, span]
        if len(targets) and len(near):
            apart = np.abs(np.median(targets, axis=0) - np.median(near[:, :n], axis=0)).max()
            if apart > most * (1 if state else 2):  # another dataset's arm may work a little elsewhere
                return f"its values are {apart:.2g} away from {part.device}, so they are not absolute targets"
    return ""
