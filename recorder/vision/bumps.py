"""Whether a fixed camera has moved, from two of its pictures.

Things on a table move one by one, and a camera's move shifts them all. So a camera is still if features in
several parts of its picture are where they were, however many others have gone.
"""

import math
from collections.abc import Iterator
from itertools import starmap
from typing import Any, Literal, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

_NARROWEST_PX, _WIDTH_PX = 160, 640  # a narrower picture shows too little, and a wider one is shrunk
_STILL_PX, _LEAST_SHIFT_PX, _PARALLAX_PX = 0.45, 0.7, 2.0
_WINDOW_PX, _VOTE_PX, _LEAST_LIKENESS = 15, 8, 0.85
_LEAST_CORNER = 4e-5  # OpenCV's smaller eigenvalue, above what a sensor's noise makes
_CELLS, _FEWEST_STILL, _FEWEST_MOVED, _GUESSES = 12, 5, 10, 3
_STILL_SHARE, _MOVED_SHARE = 0.2, 0.25  # of the area that the features span
_LEAST_BREADTH = 0.01  # that of features all over an eighth of the picture, for each of its pixels
_TILES, _LEAST_DETAIL = 16, 9.0  # a tile's mean square in the evened picture, above what noise makes
_FIT, _BETTER = 0.1, 0.25  # the most that a tile may differ, as shares of its detail and of the other misfit


class ViewChange(NamedTuple):
    state: Literal["still", "moved", "unknown"]
    shift_px: float = 0.0  # of the typical feature, in the given picture's pixels


class KnownView:
    """A picture from when the camera was in its place."""

    def __init__(self, rgb: NDArray[Any]) -> None:
        self.shape, self._grey = rgb.shape, _prepared(rgb)
        self._features = _spread_features(self._grey)

    def compare(self, rgb: NDArray[Any]) -> ViewChange:
        if rgb.shape != self.shape or max(rgb.shape) < _NARROWEST_PX or len(self._features) < _FEWEST_MOVED:
            return ViewChange("unknown")
        grey = _prepared(rgb)
        # Each feature is first looked for on the spot, as what moved beside it misleads a wide search.
        then, now = self._matches(grey, np.eye(3), levels=0)
        still = then[np.linalg.norm(now - then, axis=1) < _STILL_PX]
        if len(still) >= _FEWEST_STILL and _breadth(still) >= _STILL_SHARE * _breadth(then):
            return ViewChange("still")
        found = [(then, now), *(self._matches(grey, guess, levels=2) for guess in self._guesses(grey))]
        least = max(_MOVED_SHARE * _breadth(self._features), _LEAST_BREADTH * grey.size)
        agreeing = [pair for pair in starmap(_agreeing, found) if len(pair[0]) >= _FEWEST_MOVED]
        if not (wide := [pair for pair in agreeing if _breadth(pair[0]) >= least]):
            return ViewChange("unknown")
        then, now = max(wide, key=lambda pair: len(pair[0]))
        shift_px = float(np.median(np.linalg.norm(now - then, axis=1)))
        if shift_px < _LEAST_SHIFT_PX or _is_contradicted(self._grey, grey, then, now):
            return ViewChange("unknown")
        return ViewChange("moved", round(shift_px * rgb.shape[1] / grey.shape[1], 1))

    def _guesses(self, grey: NDArray[Any]) -> Iterator[NDArray[Any]]:
        """Homographies to search from, since a hard knock takes a feature too far for it to be followed."""
        yield np.eye(3)
        # The commonest steps from an old feature to a new one, which suits a plain or a repeating scene.
        steps = np.rint((_spread_features(grey)[:, None] - self._features).reshape(-1, 2) / _VOTE_PX)
        _, firsts, votes = np.unique(steps @ (1, _WIDTH_PX), return_index=True, return_counts=True)
        for across, down in steps[firsts[np.argsort(-votes, kind="stable")[:_GUESSES]]] * _VOTE_PX:
            yield np.array([[1, 0, across], [0, 1, down], [0, 0, 1]], float)
        detector = cv2.ORB.create(1500, nlevels=2, edgeThreshold=16, fastThreshold=5)
        (old, old_looks), (new, new_looks) = (detector.detectAndCompute(g, None) for g in (self._grey, grey))
        pairs = cv2.BFMatcher(cv2.NORM_HAMMING, True).match(old_looks, new_looks) if old and new else ()
        places = np.array([(old[pair.queryIdx].pt, new[pair.trainIdx].pt) for pair in pairs])
        for _ in range(_GUESSES):  # the first few may be things that were moved
            if len(places) < _FEWEST_MOVED:
                return
            guess, agree = cv2.findHomography(places[:, 0], places[:, 1], cv2.USAC_FAST, 2 * _PARALLAX_PX)
            if guess is None:
                return
            yield guess
            places = places[agree.ravel() == 0]

    def _matches(
        self, grey: NDArray[Any], guess: NDArray[Any], levels: int
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        then, size = self._features, (_WINDOW_PX, _WINDOW_PX)
        grey = cv2.warpPerspective(
            grey, guess, grey.shape[::-1], flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        )
        now, is_found, _ = cv2.calcOpticalFlowPyrLK(
            _evened(self._grey),
            _evened(grey),
            then,
            None,
            winSize=size,
            maxLevel=levels,
            minEigThreshold=1e-5,
        )
        alike = np.flatnonzero(is_found).tolist()
        for at in alike.copy():
            a, b = (cv2.getRectSubPix(g, size, p[at].tolist()) for g, p in ((self._grey, then), (grey, now)))
            if not cv2.matchTemplate(b, a, cv2.TM_CCOEFF_NORMED).item() >= _LEAST_LIKENESS:
                alike.remove(at)
        return then[alike], cv2.perspectiveTransform(now[None], guess)[0][alike]


def _prepared(rgb: NDArray[Any]) -> NDArray[Any]:
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    if (zoom := _WIDTH_PX / max(grey.shape)) < 1:
        grey = cv2.resize(grey, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
    return cv2.GaussianBlur(grey, (0, 0), 1.0)


def _evened(grey: NDArray[Any]) -> NDArray[Any]:
    """Each pixel over the mean round it, which a change of light or of exposure leaves as it was."""
    return cv2.divide(grey, cv2.blur(grey, (_WINDOW_PX, _WINDOW_PX)), scale=128)


def _spread_features(grey: NDArray[Any]) -> NDArray[Any]:
    """The best two in each cell of a grid, so that one busy object cannot outvote the room."""
    strength, edge = cv2.cornerMinEigenVal(grey, 7), _WINDOW_PX // 2 + 1
    is_peak = (strength == cv2.dilate(strength, np.ones((9, 9)))) & (strength > _LEAST_CORNER)
    peaks = np.argwhere(is_peak[edge:-edge, edge:-edge]) + edge
    cells: dict[tuple[int, ...], list[Any]] = {}
    for peak in peaks[np.argsort(-strength[tuple(peaks.T)])]:
        cells.setdefault(tuple(peak * _CELLS // grey.shape), []).append(peak[::-1])
    return np.array([peak for cell in cells.values() for peak in cell[:2]], np.float32).reshape(-1, 2)


def _agreeing(then: NDArray[Any], now: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The matches that one move of the camera explains."""
    if len(then) < _FEWEST_MOVED:
        return then[:0], now[:0]
    agree = np.flatnonzero(cv2.findHomography(then, now, cv2.RANSAC, _PARALLAX_PX)[1])
    return then[agree], now[agree]


def _is_contradicted(old: NDArray[Any], new: NDArray[Any], then: NDArray[Any], now: NDArray[Any]) -> bool:
    """Whether more of the picture has stayed put than has followed this move of the camera.

    In a small picture of a plain room nearly every feature is on the arms, and two arms can move alike. A
    table's edge is no feature, as it cannot be followed along its length, but it does show a move across it.
    """
    if (move := cv2.findHomography(then, now)[0]) is None:
        return True
    old, new = (_evened(grey).astype(np.float32) - 128 for grey in (old, new))
    flags, size = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, old.shape[::-1]
    back = cv2.warpPerspective(new, move, size, flags=flags, borderValue=math.nan)
    detail, if_still, if_moved = (
        cv2.resize(each**2, (_TILES, _TILES), interpolation=cv2.INTER_AREA)
        for each in (old, old - new, old - back)
    )
    stayed, went = (
        np.count_nonzero((detail > _LEAST_DETAIL) & (fit < _FIT * detail) & (fit < _BETTER * other))
        for fit, other in ((if_still, if_moved), (if_moved, if_still))
    )
    return bool(stayed > went)


def _breadth(points: NDArray[Any]) -> float:
    """The area that they are spread over. It is near nothing for a cluster or a line, with a stray or two."""
    core = points[np.argsort(np.linalg.norm(points - np.median(points, axis=0), axis=1))]
    core = core[: len(core) - max(1, len(core) // 10)]
    return math.sqrt(max(np.linalg.det(np.cov(core.T)), 0))
