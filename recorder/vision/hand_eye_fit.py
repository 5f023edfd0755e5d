"""The poses of a camera and of the board that best explain some views.

A fixed camera with the board on the tool is the same problem as a wrist camera with the board on the table,
with each pose of the tool inverted. The camera's holder is the tool or the base, and the board's the other.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import msgspec
import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from recorder.pose.forms import as_matrices
from recorder.schema.cameras import Intrinsics
from recorder.vision.coverage import BoardView
from recorder.vision.lens import project, rays

# How far an arm's stated pose is taken to be off. It only weighs one view's corners against another's.
_ARM_NOISE = np.repeat([0.0002, math.radians(0.02)], 3)
_LEAST_NOISE_PX, _NUDGE = 0.03, 1e-6
# The columns of a change to a Setting. The first twelve move the camera and the board.
CAMERA, POSES, SCALE, FOCAL = slice(0, 6), list(range(12)), 12, 13
PINHOLE, RADIAL, WHOLE_LENS = [FOCAL, 14, 15], [17, 18], list(range(FOCAL, 21))
_COLUMNS = 21


@dataclass(frozen=True)
class Setting:
    """All that decides where a corner is seen, apart from the arm's pose."""

    camera: NDArray[Any]  # 4x4, in its holder's frame
    board: NDArray[Any]  # likewise
    square_m: float
    lens: Intrinsics

    def changed(self, by: NDArray[Any]) -> "Setting":
        lens, (focal, across, down, aspect, *coeffs) = self.lens, by[FOCAL:].tolist()
        lens = msgspec.structs.replace(
            lens,
            fx=lens.fx * math.exp(focal),
            fy=lens.fy * math.exp(focal + aspect),
            ppx=lens.ppx + across * lens.fx,
            ppy=lens.ppy + down * lens.fy,
            coeffs=tuple(np.add((*lens.coeffs, 0, 0, 0, 0, 0)[:5], (*coeffs, 0)).tolist()),
        )
        camera, board = as_matrices(by[POSES].reshape(2, 6))
        return Setting(self.camera @ camera, self.board @ board, self.square_m * math.exp(by[SCALE]), lens)


class CornerTable:
    """Some views as one table of corners, which a Setting can be fitted to."""

    def __init__(self, views: Sequence[BoardView], is_mounted: bool) -> None:
        self._views, self._is_mounted = views, is_mounted
        self._tools = as_matrices(np.array([view.tool for view in views]))
        self._view_of = np.repeat(np.arange(len(views)), [len(view.corners) for view in views])
        self._corners = np.concatenate([view.corners for view in views])
        self._pixels = np.concatenate([view.pixels for view in views])
        self._rows = np.split(np.arange(self._pixels.size), 2 * np.flatnonzero(np.diff(self._view_of)) + 2)

    def _holders(self, tools: NDArray[Any]) -> NDArray[Any]:
        """The camera's holder in the frame of the board's."""
        return tools if self._is_mounted else np.linalg.inv(tools)

    def points(self, setting: Setting, tools: NDArray[Any] | None = None) -> NDArray[Any]:
        holders = self._holders(self._tools if tools is None else tools)
        boards = (np.linalg.inv(holders @ setting.camera) @ setting.board)[self._view_of]
        return np.einsum("nij,nj->ni", boards[:, :3, :3], self._corners * setting.square_m) + boards[:, :3, 3]

    def misses_px(self, setting: Setting, tools: NDArray[Any] | None = None) -> NDArray[Any]:
        return (project(setting.lens, self.points(setting, tools)) - self._pixels).ravel()

    def boards_seen(self, square_m: float, lens: Intrinsics) -> tuple[NDArray[Any], float]:
        """The board's pose in the camera by each view alone, and the noise of a corner that this leaves."""
        boards, misses_px = [], []
        for view in self._views:
            corners, flat = view.corners * square_m, rays(lens, view.pixels)[:, :2].copy()
            _, turn, shift = cv2.solvePnP(corners, flat, np.eye(3), np.zeros(5), flags=cv2.SOLVEPNP_SQPNP)
            turn, shift = cv2.solvePnPRefineLM(corners, flat, np.eye(3), np.zeros(5), turn, shift)
            boards.append(board := as_matrices(np.r_[shift.ravel(), turn.ravel()]))
            misses_px.append(np.std(project(lens, corners @ board[:3, :3].T + board[:3, 3]) - view.pixels))
        return np.array(boards), max(float(np.median(misses_px)), _LEAST_NOISE_PX)

    def first_guess(self, square_m: float, lens: Intrinsics) -> Setting | None:
        """By Park's method. OpenCV's default, Tsai's, is far off when the turns are small."""
        holders, boards = self._holders(self._tools), self.boards_seen(square_m, lens)[0]
        parts = [list(each) for m in (holders, boards) for each in (m[:, :3, :3].copy(), m[:, :3, 3].copy())]
        camera, board = np.eye(4), np.eye(4)
        camera[:3, :3], camera[:3, 3:] = cv2.calibrateHandEye(*parts, method=cv2.CALIB_HAND_EYE_PARK)
        if not np.isfinite(camera).all() or np.linalg.det(camera) < 0.5:
            return None
        placed = holders @ camera @ boards
        board[:3, :3] = Rotation.from_matrix(placed[:, :3, :3]).mean().as_matrix()
        board[:3, 3] = np.median(placed[:, :3, 3], axis=0)
        return Setting(camera, board, square_m, lens)

    def _whiteners(self, setting: Setting) -> list[NDArray[Any]]:
        """An error of the arm moves all of a view's corners together, so they do not count as independent."""
        noise_px, here = self.boards_seen(setting.square_m, setting.lens)[1], self.misses_px(setting)
        nudged = (self._tools @ step for step in as_matrices(np.eye(6) * _NUDGE))
        slopes = (
            np.transpose([self.misses_px(setting, tools) - here for tools in nudged]) * _ARM_NOISE / _NUDGE
        )
        spreads = (slopes[rows] @ slopes[rows].T + np.eye(len(rows)) * noise_px**2 for rows in self._rows)
        return [np.linalg.inv(np.linalg.cholesky(spread)) for spread in spreads]

    def fit(self, start: Setting, free: Sequence[int]) -> tuple[Setting, NDArray[Any]]:
        """The best Setting with these columns free, and changes whose squares add up to its variance."""
        whiteners, spread_out = self._whiteners(start), np.eye(_COLUMNS)[list(free)]

        def misses(values: NDArray[Any]) -> NDArray[Any]:
            raw = self.misses_px(start.changed(values @ spread_out))
            return np.concatenate([w @ raw[rows] for w, rows in zip(whiteners, self._rows, strict=True)])

        best = least_squares(misses, np.zeros(len(free)), x_scale="jac", bounds=(-3, 3), max_nfev=40)
        # The jackknife, with one Gauss-Newton step for each view that is left out.
        rest = [(np.delete(best.jac, rows, axis=0), np.delete(best.fun, rows)) for rows in self._rows]
        steps = [np.linalg.lstsq(slopes, left, rcond=None)[0] for slopes, left in rest]
        changes = (steps - np.mean(steps, axis=0)) * math.sqrt(1 - 1 / len(steps))
        return start.changed(best.x @ spread_out), changes @ spread_out

    def rough_lens(self, square_m: float, size: Sequence[int]) -> Intrinsics:
        corners = [(view.corners * square_m).astype(np.float32) for view in self._views]
        pixels = [view.pixels.astype(np.float32) for view in self._views]
        flags = (
            cv2.CALIB_FIX_K2 | cv2.CALIB_FIX_K3 | cv2.CALIB_ZERO_TANGENT_DIST | cv2.CALIB_FIX_PRINCIPAL_POINT
        )
        _, matrix, coeffs, _, _ = cv2.calibrateCamera(corners, pixels, tuple(size), None, None, flags=flags)
        (fx, _, ppx), (_, fy, ppy), _ = matrix.tolist()
        coeffs = tuple(coeffs.ravel().tolist())
        return Intrinsics(width=size[0], height=size[1], fx=fx, fy=fy, ppx=ppx, ppy=ppy, coeffs=coeffs)
