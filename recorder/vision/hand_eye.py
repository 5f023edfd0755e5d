"""A camera's pose from views of the board, with the tests that it must pass to be believed.

A small residual proves nothing: views about one axis fit perfectly, and can be half a metre off.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import msgspec
import numpy as np

from recorder.pose.forms import as_poses
from recorder.schema.actions import pose_distance
from recorder.schema.cameras import Intrinsics
from recorder.schema.errors import UserError
from recorder.vision.coverage import BoardView, missing, stood_still
from recorder.vision.hand_eye_fit import (
    CAMERA,
    FOCAL,
    PINHOLE,
    POSES,
    RADIAL,
    SCALE,
    WHOLE_LENS,
    CornerTable,
    Setting,
)

_HELD_OUT_EVERY = 4
_WORST_M = 0.01
_LEAST_ERROR_M, _LEAST_ERROR_RAD = 0.0003, math.radians(0.03)  # no print is flatter or truer than this
# The arm is no perfect ruler: a millimetre in 25 cm of travel is as much again as a good print is off.
_PRINT_SCALE_ERROR, _ARM_SCALE_ERROR = 0.004, 0.004
_WRONG_FOCAL, _STANDARD_ERRORS = 0.006, 3.0


class NotCalibrated(UserError):
    """These views give no pose that can be believed."""


class Landmark(NamedTuple):
    """What stood still through a calibration, in the base's frame: a fixed camera, or else the board."""

    pose: tuple[float, ...]
    rivals: Sequence[Sequence[float]] = ()  # as it might be; their distances add up in squares to its error


@dataclass(frozen=True)
class CameraFit:
    pose: tuple[float, ...]  # in the base's frame, or in the tool's
    error_m: float
    error_rad: float
    held_out_m: float  # how far the corners of views that were not fitted lie from where they should
    lens: Intrinsics
    views: int
    scale_error: float  # the share by which the arm's travel finds a square larger than stated
    landmark: Landmark


def calibrate(
    views: Sequence[BoardView],
    square_m: float,
    lens: Intrinsics | None,
    size: Sequence[int],
    *,
    is_mounted: bool,
) -> CameraFit:
    """With no `lens`, one is found for the image's (width, height). Raises NotCalibrated."""
    where = "lie still on the table" if is_mounted else "be fixed to the tool"
    if not views:
        raise NotCalibrated(
            "It never saw the board.",
            fix=f"The board must {where}, near it, facing it, in focus and free of glare.",
        )
    if stood_still(views):
        fix = f"The board must {where}. Check the camera's `mount` too."
        raise NotCalibrated("The board did not move in its picture.", fix=fix)
    if lacking := list(missing(views, None if lens else size)):
        raise NotCalibrated(
            f"Its {len(views)} views cannot determine its pose.", fix=f"Add {'; '.join(lacking)}."
        )
    if lens and lens.model == "none":  # so that a distortion which it does have can be looked for
        lens = msgspec.structs.replace(lens, model="brown_conrady", coeffs=())
    every, free = CornerTable(views, is_mounted), POSES + ([] if lens else WHOLE_LENS)
    unrigid = f"The board must {where} and not bend, and the camera must not slip. Check its `mount` too."
    try:
        start = every.first_guess(square_m, lens or every.rough_lens(square_m, size))
        if start is None:
            raise NotCalibrated("No pose agrees with both the arm and the pictures.", fix=unrigid)
        best, changes = every.fit(start, free)
        # What is taken on trust is also left free, and the pose may be off by as much as that moves it.
        doubting, doubted = every.fit(best, [*free, SCALE, *_doubted(lens)])
        errors, doubts = np.linalg.norm([changes, doubted], axis=1)
        if _miss_m(every, doubting) < _WORST_M / 4:
            _check_what_was_given(best, doubting, doubts.tolist())
        held_out_m = _held_out_m(views, is_mounted, best, free)
    except (cv2.error, np.linalg.LinAlgError, ValueError) as error:
        raise NotCalibrated("No pose agrees with both the arm and the pictures.", fix=unrigid) from error
    if not held_out_m <= _WORST_M / 2:
        raise NotCalibrated(f"Views that were held out miss by {held_out_m * 1e3:.1f} mm.", fix=unrigid)
    pose = tuple(as_poses(best.camera).tolist())
    moved_m, moved_rad = pose_distance(pose, as_poses(doubting.camera).tolist())
    noise_m, noise_rad = np.linalg.norm(np.maximum(2 * errors, doubts)[CAMERA].reshape(2, 3), axis=1).tolist()
    error_m = max(math.hypot(noise_m, moved_m), held_out_m, _LEAST_ERROR_M)
    if error_m > _WORST_M:
        fix = "Bring the board nearer, and turn and move the tool further."
        raise NotCalibrated(f"Its pose would be uncertain by {error_m * 1e3:.0f} mm.", fix=fix)
    error_rad = max(math.hypot(noise_rad, moved_rad), _LEAST_ERROR_RAD)
    scale_error = doubting.square_m / square_m - 1
    settings = best, doubting, *(best.changed(2 * change) for change in changes)
    place, *rivals = as_poses(np.array([s.board if is_mounted else s.camera for s in settings])).tolist()
    landmark = Landmark(tuple(place), rivals)
    return CameraFit(pose, error_m, error_rad, held_out_m, best.lens, len(views), scale_error, landmark)


def _doubted(lens: Intrinsics | None) -> list[int]:
    return [] if lens is None else PINHOLE if lens.model == "ftheta" else PINHOLE + RADIAL


def _check_what_was_given(given: Setting, measured: Setting, errors: Sequence[float]) -> None:
    """The arm's own travel is the ruler for both the print and the lens."""
    scale, focal = measured.square_m / given.square_m - 1, measured.lens.fx / given.lens.fx - 1
    if abs(scale) > max(_PRINT_SCALE_ERROR + _ARM_SCALE_ERROR, _STANDARD_ERRORS * errors[SCALE]):
        raise NotCalibrated(
            f"By the arm's motion, a square of the board is {measured.square_m * 1e3:.2f} mm, and not "
            f"{given.square_m * 1e3:g}. The print was probably scaled.",
            fix="Measure the line on it, and give --square-mm as it says. If that was right already, "
            "the arm's poses are off: calibrate the arm.",
        )
    if abs(focal) > max(_WRONG_FOCAL, _STANDARD_ERRORS * errors[FOCAL]):
        raise NotCalibrated(
            f"Its focal length measures {measured.lens.fx:.1f} pixels, not {given.lens.fx:.1f} as stated.",
            fix="Add --intrinsics, to measure the lens too.",
        )


def _held_out_m(views: Sequence[BoardView], is_mounted: bool, start: Setting, free: Sequence[int]) -> float:
    fitted = [view for at, view in enumerate(views) if at % _HELD_OUT_EVERY]
    setting = CornerTable(fitted, is_mounted).fit(start, free)[0]
    return _miss_m(CornerTable(views[::_HELD_OUT_EVERY], is_mounted), setting)


def _miss_m(sightings: CornerTable, setting: Setting) -> float:
    """The root mean square, across the line of sight and at the board's distance."""
    misses = sightings.misses_px(setting).reshape(-1, 2) / setting.lens.fx * sightings.points(setting)[:, 2:]
    return float(np.sqrt((misses**2).sum(axis=1).mean()))
