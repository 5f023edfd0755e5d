"""When the steps of another program's store were taken, and which frame of a video each one shows."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

_UNITS_S = (1.0, 1e-3, 1e-6, 1e-9)
_EPOCH_S = (1e9, 4e9)  # from 2001 to 2096
_PLAUSIBLE_PERIOD_S = (1e-4, 10.0)
_FEW_FRAMES = 3  # a recorder that writes a frame a step may stop its video this much earlier or later


class Unplaced(ValueError):
    """Why a video does not give each step its frame. The text follows the file's name."""


def usual_gap(times: NDArray[Any], ends: NDArray[Any]) -> float | None:
    """From one step to the next, in the timestamps' own unit. Pauses and episodes' ends do not count."""
    gaps = np.delete(np.diff(times), ends[ends < len(times)] - 1).astype(np.float64)
    if not gaps.size or not (median := float(np.median(gaps))) > 0:
        return None
    usual = gaps[np.abs(gaps - median) <= median / 2]
    return float(usual.mean()) if usual.size else None


def unit_s(first: float, gap: float, *, is_float: bool, gap_by_video_s: float | None) -> float | None:
    """Seconds in one unit of the timestamps, if their size or a video's length shows it."""
    plausible = [unit for unit in _UNITS_S if _PLAUSIBLE_PERIOD_S[0] <= gap * unit < _PLAUSIBLE_PERIOD_S[1]]
    for unit in plausible:
        if _EPOCH_S[0] <= first * unit <= _EPOCH_S[1]:
            return unit
    for unit in plausible if gap_by_video_s else ():
        if 2 / 3 <= gap * unit / (gap_by_video_s or 1) <= 3 / 2:
            return unit
    return 1.0 if is_float and 1.0 in plausible else None  # whole numbers could be a mere count


def is_frame_a_step(frames: int, steps: int, fps: float | None) -> bool:
    """Whether a video is so close to its episode in length that no rate is needed to place it."""
    return frames - steps <= max(_FEW_FRAMES, min(steps / 10, fps or 0))


def frames_of_steps(frames_s: NDArray[Any], steps: int, steps_s: NDArray[Any] | None) -> NDArray[np.int64]:
    """The frame of each step. Both kinds of time count from the episode's start."""
    count = len(frames_s)
    frame_s = float(np.median(np.diff(frames_s))) if count > 1 else 0.0
    if steps_s is None and not is_frame_a_step(count, steps, frame_s and 1 / frame_s):
        raise Unplaced(
            f"has {count} frames for {steps} steps, and the store does not say when its steps were taken. "
            "Give their rate: --source-rate-hz in a command, or rate_hz= to ReplayBuffer."
        )
    # A writer of one frame a step may have put any rate in the file, so the counts are believed first.
    by_time = math.inf if steps_s is None or not frame_s else steps_s[-1] / frame_s + 1
    off = abs(count - steps)
    if steps_s is None or not frame_s or not off or (off <= _FEW_FRAMES and off < abs(count - by_time)):
        chosen, needed = np.arange(steps), steps
    else:
        chosen = _by_time(frames_s, frame_s, steps_s)
        needed = max(int(chosen[-1]) + 1, round(by_time)) if chosen[-1] >= count else 0
    if needed > count:
        raise Unplaced(
            f"has {count} frames, and the episode's {steps} steps need {needed}. A short video is not "
            "padded: leave this episode or camera out."
        )
    return chosen


def _by_time(frames_s: NDArray[Any], frame_s: float, steps_s: NDArray[Any]) -> NDArray[np.int64]:
    """A step past the video's end gets the number of the frame after its last."""
    gaps_s = np.diff(steps_s)
    step_s = float(np.median(gaps_s)) if gaps_s.size else frame_s
    shown_s = np.append(frames_s, frames_s[-1] + frame_s)
    if step_s < 0.95 * frame_s:  # a slower video: the frame that is on show
        chosen = np.searchsorted(shown_s, steps_s + frame_s / 20, "right") - 1
    else:
        # On an exact grid, the first frame from the step on, as Diffusion Policy's loader takes. Measured
        # times jitter to either side of their frame, so there it is the nearest.
        exact = bool(np.all(np.abs(gaps_s - step_s) < frame_s / 100))
        chosen = np.searchsorted(frames_s, steps_s - frame_s / (20 if exact else 2))
    far = np.flatnonzero(np.abs(shown_s[chosen] - steps_s) > max(2 * frame_s, step_s))
    if far.size and chosen[far[0]] < len(frames_s):
        raise Unplaced(f"has no frame near {steps_s[far[0]]:.2f} s. Leave this episode or camera out.")
    return chosen.astype(np.int64)
