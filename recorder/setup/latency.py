"""A camera's delay against the arm, from how image motion follows arm motion. No I/O.

Over a fraction of a second, a blurred image changes in proportion to how far the tool moves. So each start or
stop seen in the image gives one estimate: the shift in time at which the tool's motion has the same shape.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from recorder.pose.forms import as_matrices
from recorder.schema.actions import POSITION
from recorder.schema.errors import UserError

_DELAYS_S = np.arange(-0.15, 0.3, 0.0005)
_HALF_WINDOW_FRAMES = 4
_MIN_SPEED_M_S = 0.02
_MAX_MISFIT = 0.02  # the share of a window's motion that the tool may leave unexplained
_MIN_EDGES = 4
_MAX_UNCERTAINTY_S = 0.004
_SCENE_M = 0.3  # about how far ahead a wrist camera looks


class TooLittleMotion(UserError):
    pass


@dataclass(frozen=True)
class Delay:
    delay_s: float
    uncertainty_s: float  # one standard error


def path_seen(poses: Any, *, is_mounted: bool) -> Any:
    """Columns whose change is in proportion to the picture's. A wrist camera sees the tool turn, too."""
    if not is_mounted:
        return poses[:, POSITION]
    return np.hstack(
        [poses[:, POSITION], as_matrices(poses)[:, :3, :3].reshape(-1, 9) * _SCENE_M / math.sqrt(2)]
    )


def estimate_delay(frame_s: Any, changes: Any, arm_s: Any, positions_m: Any, *, before_s: float = 0) -> Delay:
    """`changes[i]` is the mean squared difference between frames i and i + 1.

    `before_s` is the latency that is already off the frames' times, and only a refusal's words use it.
    """
    found, edges = [], []
    if len(changes) > 2 * _HALF_WINDOW_FRAMES and len(arm_s) > 1:
        seen = np.sqrt(np.maximum(changes - np.percentile(changes, 5), 0))  # less the sensor's noise
        # A lone spike is something else in the scene, or a dropped frame.
        neighbours = np.maximum(np.roll(seen, 1), np.roll(seen, -1))
        usable = seen < 1.2 * neighbours + 0.1 * np.percentile(seen, 90)
        for edge in (edges := _edges(np.where(usable, seen, neighbours))):
            frames = np.arange(edge - _HALF_WINDOW_FRAMES, edge + _HALF_WINDOW_FRAMES + 1)
            frames = frames[usable[frames]]
            found += _match(frame_s[frames], frame_s[frames + 1], seen[frames], arm_s, positions_m)
    if len(found) < 2:
        raise _too_few(
            len(found), len(edges), frame_s, np.ptp(positions_m, axis=0).max() if len(arm_s) else 0
        )
    delay_s = float(np.median(found))
    uncertainty_s = float(1.86 * np.median(np.abs(np.subtract(found, delay_s))) / np.sqrt(len(found)))
    if len(found) >= _MIN_EDGES and uncertainty_s <= _MAX_UNCERTAINTY_S:
        return Delay(delay_s, uncertainty_s)
    needed = max(_MIN_EDGES, math.ceil(len(found) * (uncertainty_s / _MAX_UNCERTAINTY_S) ** 2))
    seconds, fps = math.ceil(1.3 * np.ptp(frame_s) * needed / len(found)), 1 / np.median(np.diff(frame_s))
    fixes = [f"Move in the same way for --seconds {seconds}"] if seconds <= 600 else []
    fixes += [f"Pause for {_pause_s(frame_s):.1f} s between moves, and stop more sharply"]
    if fps < 25:
        fixes.append(f"Measure at 30 fps, since at {fps:.0f} a start falls anywhere in {1e3 / fps:.0f} ms")
    raise TooLittleMotion(
        f"latency_s is about {before_s + delay_s:.3f} (± {uncertainty_s * 1e3:.1f} ms), "
        f"from {len(found)} starts and stops. To be kept, it needs ± {_MAX_UNCERTAINTY_S * 1e3:g} ms, "
        f"which will take about {needed} of them.",
        fix=f"Do any of these. {'. '.join(fixes)}.",
    )


def _pause_s(frame_s: Any) -> float:
    """Long enough that a start and the stop before it are not in one window."""
    return max((_HALF_WINDOW_FRAMES + 1) * float(np.median(np.diff(frame_s))), 0.3)


def _too_few(matched: int, seen: int, frame_s: Any, travel_m: float) -> TooLittleMotion:
    if len(frame_s) <= 2 * _HALF_WINDOW_FRAMES + 1:
        why, fix = f"only {len(frame_s)} frames came", "Check the camera, or give more --seconds."
    elif travel_m < 0.01:
        why, fix = f"the tool moved {travel_m * 1e3:.0f} mm", "Move it briskly, with many stops."
    else:
        why = f"the picture showed {seen} starts and stops, and {matched} matched the arm's"
        fix = f"Pause for {_pause_s(frame_s):.1f} s between moves, and keep all else still. "
        fix += "A fixed camera must see the arm, and a wrist camera needs to be 30 cm from what it sees."
    return TooLittleMotion(
        f"there was too little motion to tell: {why}. It takes {_MIN_EDGES} starts and stops.", fix=fix
    )


def _edges(seen: Any) -> list[int]:
    """Where image motion sets in or dies away, steepest first."""
    slopes = np.abs(np.roll(seen, -1) - np.roll(seen, 1))
    edges: list[int] = []
    for index in np.argsort(-slopes).tolist():
        if slopes[index] <= 0.25 * np.percentile(seen, 90):
            break
        if _HALF_WINDOW_FRAMES <= index < len(seen) - _HALF_WINDOW_FRAMES:
            window = seen[index - _HALF_WINDOW_FRAMES : index + _HALF_WINDOW_FRAMES + 1]
            if window.min() < 0.35 * window.max() and all(
                abs(index - e) > _HALF_WINDOW_FRAMES for e in edges
            ):
                edges.append(index)
    return edges


def _match(begin_s: Any, end_s: Any, seen: Any, arm_s: Any, positions_m: Any) -> list[float]:
    """The delay that fits one window, if any does."""
    if len(seen) < 5 or begin_s[0] - _DELAYS_S[-1] < arm_s[0] or end_s[-1] - _DELAYS_S[0] > arm_s[-1]:
        return []
    before, after = (
        np.array([np.interp(times_s - _DELAYS_S[:, None], arm_s, axis) for axis in positions_m.T])
        for times_s in (begin_s, end_s)
    )
    moved_m = np.linalg.norm(after - before, axis=0)
    misfit = 1 - (moved_m @ seen) ** 2 / ((moved_m**2).sum(axis=1) * (seen @ seen) + 1e-30)
    best = int(misfit.argmin())
    brisk = (moved_m[best] / (end_s - begin_s)).max() >= _MIN_SPEED_M_S
    return [float(_DELAYS_S[best])] if brisk and misfit[best] < _MAX_MISFIT else []
