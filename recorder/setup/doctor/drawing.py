"""A picture of the rig's world from four sides, in which a wrong pose, box or obstacle can be seen."""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations, product
from typing import Any, NamedTuple

import cv2
import numpy as np

from recorder.model.chain import chain_of
from recorder.model.robot import Robot
from recorder.model.surfaces import placed
from recorder.pose import to_quat
from recorder.schema.limits import Limits, Obstacle

Colour = tuple[int, ...]  # blue, green and red, as OpenCV has them
_SIZE_PX, _MARGIN_PX = np.array([800, 560]), 50
_INK, _FAINT, _FLOOR, _OBSTACLE = (40, 40, 40), (228, 228, 228), (110, 150, 170), (60, 60, 210)
_ARMS = ((200, 130, 50), (70, 160, 60), (170, 80, 160), (30, 150, 220))
_AXES = ((0, 0, 230), (0, 170, 0), (230, 0, 0))
_EDGES = [(a, b) for a, b in combinations(range(8), 2) if (a ^ b).bit_count() == 1]
_VIEWS = {  # the world's directions to the right and up
    "From above: x to the right, y up": ((1, 0, 0), (0, 1, 0)),
    "From a corner": ((0.8, 0.6, 0), (-0.3, 0.4, math.sqrt(0.75))),
    "From the front: x to the right, z up": ((1, 0, 0), (0, 0, 1)),
    "From the side: y to the right, z up": ((0, 1, 0), (0, 0, 1)),
}
_KEY = (
    "Workspace: the arm's colour. Floor: brown. Obstacle: red. Tool: a cross. Base x, y, z: red, green, blue."
)


class PlacedArm(NamedTuple):
    label: str
    base_pose: Sequence[float]
    limits: Limits
    robot: Robot | None  # None if there is no posture to draw it in
    joint: Sequence[float]  # empty if it was not read, like the tool's pose
    pose: Sequence[float]

    def in_world(self, points: Any) -> Any:
        x, y, z, *turn = self.base_pose
        return placed(np.array(points, float), ((x, y, z), to_quat(turn)))

    def capsules(self) -> list[tuple[Any, float]]:
        """Each one's two ends in the world, and its radius."""
        if not self.robot:
            return []
        return [
            (self.in_world(placed(np.array([each.start_m, each.end_m]), frame)), each.radius_m)
            for link, frame in zip(self.robot.links, chain_of(self.robot).frames(self.joint), strict=True)
            for each in link.capsules
        ]

    def box(self) -> Any:
        return self.in_world(list(product(*self.limits.box)))

    def floor(self) -> Any:
        """It has no edge, so the part under the base and the box stands for it."""
        spans = [(min(low, -0.2), max(high, 0.2)) for low, high in self.limits.box[:2]]
        return self.in_world(list(product(*spans, [self.limits.floor] * 2)))


def draw_rig(arms: Sequence[PlacedArm], obstacles: Mapping[str, Obstacle]) -> bytes:
    """As a PNG file."""
    corners = {
        name: np.array(list(product(*zip(each.min_m, each.max_m, strict=True))))
        for name, each in obstacles.items()
    }
    colours = [_ARMS[at % len(_ARMS)] for at in range(len(arms))]
    capsules = [(*each, tint) for arm, tint in zip(arms, colours, strict=True) for each in arm.capsules()]
    boxes = [each for arm in arms for each in (arm.box(), arm.floor())]
    own = np.vstack([*boxes, *(ends for ends, _, _ in capsules)])
    # A wall may be given as far larger than the rig, which must not shrink to nothing beside it.
    seen = np.vstack([own, *(each.clip(own.min(0) - 1, own.max(0) + 1) for each in corners.values())])
    panels = []
    for title, axes in _VIEWS.items():
        panel = _Panel(np.array(axes), seen)
        for arm in arms:
            panel.box(arm.floor(), _FLOOR, 0.15)
        for each in corners.values():
            panel.box(each, _OBSTACLE, 0.3)
        panel.capsules(capsules)
        for line, (arm, colour) in enumerate(zip(arms, colours, strict=True)):
            panel.marks(arm, colour, line)
        for name, each in corners.items():
            panel.text(name, panel.pixels(each.mean(axis=0)).clip(30, _SIZE_PX - 30), _INK)
        panel.text(title, (10, 20), _INK)
        panels.append(cv2.rectangle(panel.image, (0, 0), _SIZE_PX.tolist(), _INK))
    key = np.full((30, 2 * _SIZE_PX[0], 3), 255, np.uint8)
    cv2.putText(key, _KEY, (10, 20), cv2.FONT_HERSHEY_SIMPLEX, 0.5, _INK, 1, cv2.LINE_AA)
    return bytes(cv2.imencode(".png", np.vstack([np.hstack(panels[:2]), np.hstack(panels[2:]), key]))[1])


class _Panel:
    """One view with no perspective, at a scale that shows some points."""

    def __init__(self, axes: Any, seen: Any) -> None:
        self._axes, flat = axes, seen @ axes.T
        self._middle = (flat.min(axis=0) + flat.max(axis=0)) / 2
        self._px_per_m = float(((_SIZE_PX - 2 * _MARGIN_PX) / (np.ptp(flat, axis=0) + 0.1)).min())
        self.image = np.full((*_SIZE_PX[::-1], 3), 255, np.uint8)
        if np.count_nonzero(axes) == 2:
            self._grid()

    def pixels(self, points: Any) -> Any:
        flat = (points @ self._axes.T - self._middle) * self._px_per_m
        return np.rint(flat * (1, -1) + _SIZE_PX / 2).clip(-1e6, 1e6).astype(np.int32)

    def text(self, text: str, at: Any, colour: Colour) -> None:
        cv2.putText(
            self.image, text, tuple(map(int, at)), cv2.FONT_HERSHEY_SIMPLEX, 0.5, colour, 1, cv2.LINE_AA
        )

    def _line(self, ends: Any, colour: Colour, width_px: float = 1) -> None:
        cv2.line(self.image, *self.pixels(ends).tolist(), colour, max(round(width_px), 1), cv2.LINE_AA)

    def _grid(self) -> None:
        step_m = 2.0 ** math.ceil(math.log2(70 / self._px_per_m))
        for (axis, across), middle_m in zip((self._axes, self._axes[::-1]), self._middle, strict=True):
            for at_m in (round(middle_m / step_m) + np.arange(-6, 7)) * step_m:
                self._line(at_m * axis + np.outer((-100, 100), across), _FAINT)
                x, y = self.pixels(at_m * axis)
                if axis @ self._axes[0]:
                    self.text(f"{at_m:g} m", (x + 3, _SIZE_PX[1] - 6), _INK)
                elif 40 < y < _SIZE_PX[1] - 25:
                    self.text(f"{at_m:g}", (4, y - 3), _INK)

    def box(self, corners: Any, colour: Colour, opacity: float = 0.0) -> None:
        filled = cv2.fillConvexPoly(self.image.copy(), cv2.convexHull(self.pixels(corners)), colour)
        self.image = cv2.addWeighted(filled, opacity, self.image, 1 - opacity, 0)
        for edge in _EDGES:
            self._line(corners[list(edge)], colour)

    def capsules(self, painted: Sequence[tuple[Any, float, Colour]]) -> None:
        nearer = np.cross(*self._axes)
        for ends, radius_m, colour in sorted(painted, key=lambda each: each[0].mean(axis=0) @ nearer):
            width_px = 2 * radius_m * self._px_per_m
            self._line(ends, colour, width_px)
            self._line(ends, tuple((value + 255) // 2 for value in colour), width_px - 4)

    def marks(self, arm: PlacedArm, colour: Colour, line: int) -> None:
        self.box(arm.box(), colour)
        for axis, tint in zip(np.eye(3) * 45 / self._px_per_m, _AXES, strict=True):
            self._line(arm.in_world([(0, 0, 0), axis]), tint, 2)
        if arm.pose:
            tool = self.pixels(arm.in_world(arm.pose[:3])).tolist()
            cv2.drawMarker(self.image, tool, _INK, cv2.MARKER_TILTED_CROSS, 12, 2)
        self.text(arm.label, self.pixels(np.array(arm.base_pose[:3])) + np.array([-30, 32 + 18 * line]), _INK)
