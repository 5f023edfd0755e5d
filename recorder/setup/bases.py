"""One run of `recorder calibrate bases`. The arms take turns, so only one need ever be enabled."""

import math
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.bus.control import ControlError, call
from recorder.pose import compose
from recorder.schema.actions import POSITION
from recorder.setup.cameras.command import CameraCalibration
from recorder.vision.bases import BaseFit, check_layout
from recorder.vision.hand_eye import Landmark, NotCalibrated

Say = Callable[[str], None]
_READINGS, _READING_S = 4, 0.1  # the status is renewed this often
_STILL_M, _NEW_M = 0.002, 0.01  # the encoders of a servo arm flicker by about a millimetre at rest
_BOARD = "the board"
FIRST_ROUND = "Run {}. Drive it to where a camera sees the board, and press Enter."
# One round's motions are small, so they leave too much of a turn open for a base that is far away.
SECOND_ROUND = (
    "For a second round, move {} by 20 cm, or turn its wrist camera by 90°. Keep it enabled and the board "
    "in view, and press Enter."
)


def typed(prompt: str, say: Say) -> str:
    say(prompt)
    if not (line := sys.stdin.readline()):
        raise ControlError("The input has ended, so nothing was written.", fix="Run this at a terminal.")
    return line.strip().lower()


def how_to_enable(arm: str) -> str:
    return f"`recorder disable`, and then `recorder enable --arm {arm}`"


def touched(arm: str, count: int, say: Say, *, may_add: bool = False) -> NDArray[Any]:
    """Where the tool's tip was at each Enter. With `may_add`, it asks for more until they would serve."""
    say(f"It is the turn of {arm}. To drive it, run {how_to_enable(arm)}.")
    points: list[NDArray[Any]] = []
    while len(points) < count:
        prompt = f"Touch point {len(points) + 1} of {count} with {arm}, and press Enter. `u` takes one back."
        if typed(prompt, say) == "u":
            del points[-1:]
            continue
        try:
            points.append(_tip(arm, points))
            if may_add and len(points) == count:
                check_layout(np.array(points))
        except NotCalibrated as why:
            say(f"{why}" if len(points) == count else f"Not taken: {why}")
            count += len(points) == count
    return np.array(points)


def _tip(arm: str, earlier: Sequence[NDArray[Any]]) -> NDArray[Any]:
    tips = []
    for _ in range(_READINGS):
        time.sleep(_READING_S)
        if problem := (status := call("status")["devices"][arm])["problem"]:
            raise NotCalibrated(f"{problem}.")
        if "gate" not in status:
            raise ControlError(f"Another program drives {arm}. Use `recorder calibrate bases --board`.")
        if not (status["was_enabled"] and status["pose"]):
            fix = f"Run {how_to_enable(arm)}."
            raise NotCalibrated(f"{arm} may report another tool's pose until it has been enabled.", fix=fix)
        tips.append(status["pose"][POSITION])
    if np.ptp(tips, axis=0).max() > _STILL_M:
        raise NotCalibrated(f"{arm} is moving.", fix="Keep it still for half a second after Enter.")
    tip = np.mean(tips, axis=0)
    for number, point in enumerate(earlier, 1):
        if math.dist(tip, point) < _NEW_M:
            raise NotCalibrated(f"{arm} is at point {number}.", fix="Move it to the next.")
    return tip


def landmarks(run: CameraCalibration) -> dict[str, Landmark]:
    """A fixed camera is one itself. A camera on the wrist has found the board on the table."""
    if not run.fits:
        raise NotCalibrated("\n".join([f"No camera could be calibrated against {run.arm}.", *run.failures]))
    best_last = sorted(run.fits.items(), key=lambda item: -item[1].error_m)
    return {_BOARD if run.cameras[name].arm else name: fit.landmark for name, fit in best_last}


def rig_values(
    first: str, anchor: Sequence[float], fits: Mapping[str, BaseFit], say: Say
) -> dict[tuple[str, ...], Any]:
    """The first arm keeps its place, `anchor`, so the world and its obstacles stay where they were."""
    poses = {first: list(anchor)}
    say(f"{first}: base_pose = {poses[first]}, which fixes the world.")
    for arm, fit in fits.items():
        poses[arm] = [round(value, 5) + 0.0 for value in compose(anchor, fit.pose)]
        say(
            f"{arm}: base_pose = {poses[arm]}, within {fit.error_m * 1e3:.1f} mm and "
            f"{math.degrees(fit.error_rad):.2f}°, from {fit.evidence}."
        )
    return {("devices", arm, "base_pose"): pose for arm, pose in poses.items()}
