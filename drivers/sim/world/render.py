"""Draws the scene as shaded cylinders, far to near, over a cached picture of the room."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any

import cv2
import numpy as np

from recorder.model.ur import UR5E
from recorder.pose import compose, multiply, rotated, to_quat, to_rotvec

from . import sheets, task
from .bodies import BODIES, Body
from .room import bases_in_room
from .scene import Snapshot
from .sheets import TABLE_RGB
from .view import NEAR_M, SUBPIXEL_BITS, View, usual_stand

Colour = tuple[int, ...]
Cylinder = tuple[Any, Any, float, Colour, Colour]  # two ends, radius, colour, the second end's colour

_METAL, _JOINT, _CAP, _DARK = (214, 219, 226), (104, 110, 120), (122, 178, 222), (52, 55, 62)
_BLOCK, _BLOCK_TOP, _GOAL, _REACHED = (214, 72, 48), (240, 104, 72), (72, 160, 108), (96, 214, 128)
_SHADOW = tuple(round(value * 0.87) for value in TABLE_RGB)

_ANGLES = np.linspace(0, math.tau, 20, endpoint=False)
_COS, _SIN = np.cos(_ANGLES)[:, None], np.sin(_ANGLES)[:, None]
_DISC = np.hstack([_COS, _SIN, 0 * _COS])
# Points 0 to 10 of each rim face the camera. A band runs round the far rim and back across the near one.
_BANDS = [
    (np.array([*range(first, last + 1), 20 + last, 20 + first]), light)
    for first, last, light in ((0, 10, 0.66), (2, 8, 0.86), (4, 6, 1.0))
]
_AXES = (1, 0, 0, 0, 1, 0, 0, 0, 1)
_ON_THE_WRIST = (0.0, 0.06, -0.11, 0.15, 0.0, 0.0)
_NOISE_OFFSETS = 65521  # a prime, so that a fixed stride visits every one before it repeats


@dataclass
class Optics:
    """What is true of a camera. With no pose, it has a usual stand, or the usual place on a wrist."""

    pose: Sequence[float] | None = None  # in the first arm's base frame, or in the tool's
    carrier: int | None = None  # which of the arms carries it
    distortion: Sequence[float] = ()
    noise_levels: float | None = None  # the standard deviation, of 255
    knock: Sequence[float] = (0.0,) * 6  # a further move, in its own frame


class Renderer:
    """The images that it returns are overwritten by the next drawing."""

    def __init__(
        self,
        size: tuple[int, int],
        index: int,
        arms: int,
        depth: bool,
        seed: int,
        optics: Optics | None = None,
        base_poses: Sequence[Sequence[float] | None] = (),
    ) -> None:
        self.optics = optics = optics or Optics()
        self._base_poses = base_poses or (None,) * max(arms, 1)
        self._bases: dict[tuple[str, ...], list[tuple[float, ...]]] = {}  # by the arms' models
        self.view, self._stand = View(size, optics.distortion), usual_stand(index, arms)
        self._table, self._board = sheets.table(arms), cache(sheets.board)
        self._rgb, self._room = np.empty((2, *size[::-1], 3), np.uint8)
        self._depth: Any = np.empty(size[::-1], np.uint16) if depth else None
        self._room_depth = np.empty_like(self._depth) if depth else None
        self._room_pose: tuple[float, ...] = ()
        light = np.maximum(1 - 0.22 * np.einsum("...i,...i", self.view.rays, self.view.rays), 0.6)
        self._vignette = cv2.cvtColor(cv2.convertScaleAbs(light, alpha=255), cv2.COLOR_GRAY2RGB)
        draw, count = np.random.default_rng([index, abs(seed)]), self._room.size + _NOISE_OFFSETS
        if optics.noise_levels is None:
            # JPEG would round faint noise away in all the few blocks of a tiny image.
            levels = 4 if size[0] * size[1] >= 64 * 64 else 16
            self._noise = draw.integers(0, levels, count, dtype=np.uint8)
        else:
            self._noise = np.rint(np.clip(draw.normal(3, 1, count), 0, 6) * optics.noise_levels).astype(
                np.uint8
            )
        self._offset = 0

    def draw(self, scenes: Sequence[Snapshot | None]) -> tuple[Any, Any]:
        """RGB and depth (or None). An arm with no scene is left out."""
        if (pose := compose(self._pose(scenes), self.optics.knock)) != self._room_pose:
            self.view.place(pose)
            self._draw_room()
        if self.optics.noise_levels:
            self._rgb[:] = self._room
        else:  # faint noise only has to show that the camera is live, so the room's will do
            cv2.add(self._room, self._next_noise(), self._rgb)
        if self._depth is not None:
            self._depth[:] = self._room_depth
        cylinders: list[Cylinder] = []
        arms = [(self.base_pose(scenes, place), scene) for place, scene in enumerate(scenes) if scene]
        # There is one board. It lies before the first arm that asks for it, or is held by the last enabled.
        for base, scene in [arm for arm in arms if arm[1].board == "table"][:1]:
            self._draw_board(base, scene)
        for base, scene in arms:
            cylinders += self._draw_place(base, scene)
        self._draw_cylinders(cylinders)
        if holders := [arm for arm in arms if arm[1].board == "tool"]:
            self._draw_board(*max(holders, key=lambda arm: arm[1].engaged_ns))
        if levels := self.optics.noise_levels:
            cv2.addWeighted(self._rgb, 1, self._next_noise(), 1, -3 * levels, dst=self._rgb)
        return self._rgb, self._depth

    def base_pose(self, scenes: Sequence[Snapshot | None], place: int) -> tuple[float, ...]:
        """An arm's base in the room."""
        models = tuple(scene.model if scene else "ur5e" for scene in scenes) or ("ur5e",)
        if models not in self._bases:
            self._bases[models] = bases_in_room([BODIES[model] for model in models], self._base_poses)
        return self._bases[models][place]

    def _pose(self, scenes: Sequence[Snapshot | None]) -> Sequence[float]:
        optics = self.optics
        if optics.carrier is None:
            return self._stand if optics.pose is None else compose(self.base_pose(scenes, 0), optics.pose)
        if (scene := scenes[optics.carrier]) is None:
            return self._stand
        tool = compose(self.base_pose(scenes, optics.carrier), BODIES[scene.model].tool_pose(scene.joint))
        return compose(tool, optics.pose or _ON_THE_WRIST)

    def _draw_room(self) -> None:
        sheets.draw_floor(self.view, self._room, self._room_depth)
        self._table.draw(self.view, sheets.TABLE_POSE, self._room, self._room_depth)
        cv2.multiply(self._room, self._vignette, self._room, scale=1 / 255)
        self._room_pose = self.view.pose

    def _draw_board(self, base: Sequence[float], scene: Snapshot) -> None:
        body = BODIES[scene.model]
        pose = (
            compose(body.tool_pose(scene.joint), body.held_board)
            if scene.board == "tool"
            else body.laid_board
        )
        self._board(scene.square_m).draw(self.view, compose(base, pose), self._rgb, self._depth)

    def draw_darkness(self) -> tuple[Any, Any]:
        self._rgb[:] = self._next_noise()
        if self._depth is not None:
            self._depth[:] = 0
        return self._rgb, self._depth

    @staticmethod
    def stamp(rgb: Any, time_ns: int) -> None:
        """Write a time as 64 cells of 8x8 pixels, most significant bit first, white for 1."""
        bits = np.unpackbits(np.frombuffer(time_ns.to_bytes(8, "big"), np.uint8))
        rgb[:8, :512] = np.repeat(bits * np.uint8(255), 8 * 3).reshape(512, 3)

    @staticmethod
    def read_stamp(rgb: Any) -> int:
        return int.from_bytes(np.packbits(rgb[4, 4:512:8].mean(axis=-1) > 127).tobytes(), "big")

    def _next_noise(self) -> Any:
        self._offset = (self._offset + 7919) % _NOISE_OFFSETS
        return self._noise[self._offset : self._offset + self._room.size].reshape(self._room.shape)

    def _fill(self, outline: Any, colour: Colour, *, smooth: bool = True) -> None:
        cv2.fillConvexPoly(self._rgb, outline, colour, cv2.LINE_AA if smooth else cv2.LINE_8, SUBPIXEL_BITS)

    def _draw_place(self, pose: Sequence[float], scene: Snapshot) -> list[Cylinder]:
        """Draw what lies flat round one arm, and return what stands up."""
        body, base = BODIES[scene.model], np.zeros(3)
        arm, shadow = _ur5e(base, scene) if body.kinematics is UR5E else _chain(body, base, scene)
        # All of it is made with the task's axes, and then put where the arm stands.
        axes = np.reshape(rotated(compose(pose, (0, 0, 0, 0, 0, body.task_yaw_rad))[3:], _AXES), (3, 3))
        ends = np.array([cylinder[:2] for cylinder in arm]) @ axes + pose[:3]
        arm = [(start, end, *cylinder[2:]) for (start, end), cylinder in zip(ends, arm, strict=True)]
        block, goal = body.scale * np.array([(*scene.block, 0), (*scene.goal, 0)]) @ axes + pose[:3]
        shadow = shadow @ axes + pose[:3]
        if scene.board:  # the table has been cleared for it
            return arm
        self._draw_marks(shadow, block, goal, scene.at_goal, body.scale)
        top = block + np.array([0, 0, task.BLOCK_HEIGHT_M * body.scale])
        return [(block, top, task.BLOCK_RADIUS_M * body.scale, _BLOCK, _BLOCK_TOP), *arm]

    def _draw_marks(self, shadow: Any, block: Any, goal: Any, at_goal: bool, scale: float) -> None:
        """What lies flat on the table: shadows and the goal."""
        shoulder, elbow, wrist, hand, tip = shadow * (1, 1, 0)
        ring_m = task.BLOCK_RADIUS_M + task.GOAL_TOLERANCE_M
        centres = np.array([shoulder, elbow, wrist, hand, block, goal, goal, tip])
        radii = np.array([0.09, 0.05, 0.04, 0.04, task.BLOCK_RADIUS_M + 0.005, ring_m, ring_m - 0.008, 0.013])
        radii *= scale
        discs, depths = self.view.project(centres[:, None] + radii[:, None, None] * _DISC)
        is_ahead = (depths.min(axis=1) > NEAR_M).tolist()
        for first in range(3):
            if is_ahead[first] and is_ahead[first + 1]:
                self._fill(cv2.convexHull(discs[first : first + 2].reshape(-1, 2)), _SHADOW)
        colours = (_SHADOW, _GOAL, _REACHED if at_goal else (170, 204, 172), _shade(_SHADOW, 0.8))
        for at, colour in enumerate(colours, 4):
            if is_ahead[at]:
                self._fill(discs[at], colour)

    def _ahead(self, cylinder: Cylinder) -> Cylinder | None:
        """The part of it that is in front of the lens. A wrist camera has most of its arm behind it."""
        start, end, radius, *_ = cylinder
        near, far = (self.view.depth_of(point) - NEAR_M - radius for point in (start, end))
        if near > 0 and far > 0:
            return cylinder
        if near <= 0 and far <= 0:
            return None
        cut = start + (end - start) * near / (near - far)
        return (cut if near <= 0 else start, cut if far <= 0 else end, *cylinder[2:])

    def _draw_cylinders(self, cylinders: list[Cylinder]) -> None:
        ends = np.array([cylinder[:2] for cylinder in cylinders])
        if cylinders and self.view.depth_of(ends).min() <= NEAR_M + max(each[2] for each in cylinders):
            cylinders = list(filter(None, map(self._ahead, cylinders)))
            ends = np.array([cylinder[:2] for cylinder in cylinders])
        if not cylinders:
            return
        radii = np.array([cylinder[2] for cylinder in cylinders])
        axis = _unit(ends[:, 1] - ends[:, 0])
        sight = self.view.eye - ends.mean(axis=1)
        along = (sight * axis).sum(axis=1, keepdims=True)
        ends = np.where(along[..., None] > 0, ends, ends[:, ::-1])  # the far end first
        facing = _unit(sight - along * axis)
        across = axis[:, [1, 2, 0]] * facing[:, [2, 0, 1]] - axis[:, [2, 0, 1]] * facing[:, [1, 2, 0]]
        rim = radii[:, None, None] * (across[:, None] * _COS + facing[:, None] * _SIN)
        pixels, depths = self.view.project((ends[:, :, None] + rim[:, None]).reshape(len(ends), -1, 3))
        bands = [(np.ascontiguousarray(pixels[:, points]), light) for points, light in _BANDS]
        distances = depths.mean(axis=1)
        for i in np.argsort(-distances).tolist():
            side, cap = cylinders[i][3:]
            for band, (outlines, light) in enumerate(bands):
                self._fill(outlines[i], _shade(side, light), smooth=not band)  # the first is the outline
            self._fill(pixels[i, 20:], cap if along[i, 0] > 0 else _shade(side, 0.86))
            if self._depth is not None:
                # One depth for a whole part: enough to tell things apart, not to measure their shape.
                millimetres = (round(1000 * (distances[i] - radii[i] / 2)),)
                cv2.fillConvexPoly(self._depth, cv2.convexHull(pixels[i]), millimetres, shift=SUBPIXEL_BITS)


def _ur5e(base: Any, scene: Snapshot) -> tuple[list[Cylinder], Any]:
    """Its parts, and the five points that cast its shadow."""
    points = np.array(UR5E.link_points(scene.joint, task.TOOL_LENGTH_M)) + base
    shoulder, elbow, wrist_1, wrist_2, wrist_3, flange, tip = points
    up = np.array([0, 0, 1.0])
    d4, d5, d6 = UR5E.lengths_m[3:]
    side, drop, out = (wrist_2 - wrist_1) / d4, (wrist_3 - wrist_2) / d5, (flange - wrist_3) / d6
    # Tubes stop at their housings, since parts that overlap cannot be ordered by distance.
    upper, fore = 0.11 * (elbow - shoulder), 0.09 * (wrist_1 - elbow)
    cylinders: list[Cylinder] = [
        (base, base + 0.02 * up, 0.085, _DARK, _JOINT),
        (base + 0.02 * up, base + 0.09 * up, 0.064, _METAL, _METAL),
        (base + 0.09 * up, shoulder + 0.065 * up, 0.06, _JOINT, _CAP),
        (shoulder + 0.055 * side, shoulder + 0.2 * side, 0.058, _JOINT, _CAP),
        (shoulder + 0.135 * side + upper, elbow + 0.135 * side - upper, 0.044, _METAL, _METAL),
        (elbow + 0.07 * side, elbow + 0.195 * side, 0.056, _JOINT, _CAP),
        (elbow + 0.07 * side, elbow - 0.045 * side, 0.052, _JOINT, _CAP),
        (elbow + 1.3 * fore, wrist_1 - fore, 0.036, _METAL, _METAL),
        (wrist_1 + 0.095 * side, wrist_1 - 0.05 * side, 0.04, _JOINT, _CAP),
        (wrist_2 + 0.062 * drop, wrist_2 - 0.05 * drop, 0.04, _JOINT, _CAP),
        (flange - 0.025 * out, wrist_3 - 0.05 * out, 0.04, _JOINT, _CAP),
        (flange - 0.025 * out, flange + 0.015 * out, 0.032, _METAL, _METAL),
        (flange + 0.015 * out, tip, task.TOOL_RADIUS_M, _DARK, _DARK),
    ]
    across = np.array(rotated(UR5E.forward(scene.joint)[3:], (1, 0, 0))) if scene.gripper >= 0 else drop
    return cylinders + _fingers(flange, out, across, scene.gripper, 1.0), points[[0, 1, 2, 4, 6]]


def _chain(body: Body, base: Any, scene: Snapshot) -> tuple[list[Cylinder], Any]:
    """As `_ur5e`, for any chain: a housing on each joint's axis, and a tube from each joint to the next."""
    yaw, size, chain = to_quat((0, 0, -body.task_yaw_rad)), body.scale, body.kinematics
    frames = chain.frames(scene.joint)
    places = [
        (rotated((0, 0, -body.task_yaw_rad), frames[at][0]), to_rotvec(multiply(yaw, frames[at][1])))
        for at, _ in body.path
    ]
    points = base + np.array([position for position, _ in places])
    axes = np.array([rotated(turn, axis) for (_, turn), (_, axis) in zip(places, body.path, strict=True)])
    out, foot = axes[-1], points[0] * (1, 1, 0)
    across = np.array(rotated(places[-1][1], np.roll(body.ahead, 1).tolist()))
    tip = points[-1] + body.tool_m * out
    flange = tip - min(task.TOOL_LENGTH_M * size, max((tip - points[-2]) @ out, 0.02 * size)) * out
    cylinders: list[Cylinder] = [(foot, foot + np.array([0, 0, 0.03 * size]), 0.1 * size, _DARK, _JOINT)]
    for index, (start, end) in enumerate(pairwise([foot, *points[:-1], flange])):
        radius_m = max(0.058 - 0.004 * index, 0.03) * size
        if math.dist(start, end) > radius_m:
            cylinders.append((start, end, radius_m, _METAL, _METAL))
        if index < len(points) - 1:
            half = axes[index] * radius_m * 1.3
            cylinders.append((end - half, end + half, radius_m * 1.05, _JOINT, _CAP))
    cylinders.append((flange, tip, task.TOOL_RADIUS_M * size, _DARK, _DARK))
    shadow = np.array([points[0], points[(len(points) - 1) // 2], points[-3:][0], flange, tip])
    return cylinders + _fingers(flange, out, across, scene.gripper, size), shadow


def _fingers(flange: Any, out: Any, across: Any, gripper: float, size: float) -> list[Cylinder]:
    reach = (0.045 - 0.028 * gripper) * size * across
    roots = (flange + reach, flange - reach) if gripper >= 0 else ()
    return [(at + 0.015 * size * out, at + 0.085 * size * out, 0.007 * size, _JOINT, _DARK) for at in roots]


def _unit(vectors: Any) -> Any:
    return vectors / np.sqrt((vectors * vectors).sum(axis=1, keepdims=True) + 1e-18)


@cache
def _shade(colour: Colour, light: float) -> Colour:
    return tuple(round(value * light) for value in colour)
