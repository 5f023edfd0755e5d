"""The task: push a round block across the table to a goal. Metres, as they are for a UR5e."""

import math
import random
from collections.abc import Sequence

TOOL_LENGTH_M = 0.12
TOOL_RADIUS_M = 0.01
BLOCK_RADIUS_M = 0.035
BLOCK_HEIGHT_M = 0.05
CONTACT_M = TOOL_RADIUS_M + BLOCK_RADIUS_M
GOAL_TOLERANCE_M = 0.025
PUSH_HEIGHT_M = 0.03
GOAL_X_M, LANE_Y_M = 0.17, -0.52
START_M = (-0.13, LANE_Y_M, PUSH_HEIGHT_M)

_PAUSE_NS = 1_000_000_000
_FRICTION_CONE_RAD = math.radians(15)
_SLIDING_FORCE_N = 3.0


class Task:
    """The goal is at the end of the table that is farther from the tool, and the block lies between.

    So each task starts where the last one ended, and the arm never needs resetting.
    """

    def __init__(self, seed: str) -> None:
        self._seed = seed
        self.block: tuple[float, ...] = (0.0, LANE_Y_M)
        self.goal: tuple[float, ...] = (GOAL_X_M, LANE_Y_M)
        self.placed = 0
        self.solved = 0
        self.at_goal = False
        self._reached_ns = 0

    def place(self, tool: Sequence[float]) -> None:
        self.placed += 1
        draw = random.Random(f"{self._seed} {self.placed}")
        side = -1 if tool[0] > 0 else 1
        along = max(draw.uniform(-0.04, 0.02), side * tool[0] + CONTACT_M + 0.02)
        self.block = (side * along, LANE_Y_M + draw.uniform(-0.07, 0.07))
        self.goal = (side * GOAL_X_M, LANE_Y_M)
        self.at_goal = False

    def push(self, start: Sequence[float], end: Sequence[float]) -> tuple[float, float]:
        """Move the tool from `start` to `end`. Return the block's force on it."""
        force = (0.0, 0.0)
        dx, dy = end[0] - start[0], end[1] - start[1]
        if end[2] >= BLOCK_HEIGHT_M or math.dist(self.block, end[:2]) > CONTACT_M + math.hypot(dx, dy):
            return force
        pieces = 1 + int(math.hypot(dx, dy) / 0.002)  # so that a long step cannot pass through the block
        for piece in range(1, pieces + 1):
            x, y = self.block
            nx, ny = x - start[0] - dx * piece / pieces, y - start[1] - dy * piece / pieces
            overlap = CONTACT_M - math.hypot(nx, ny)
            if overlap > 1e-7:
                # The block follows the tool within the friction cone, and slips along its edge beyond.
                slant = math.atan2(nx * dy - ny * dx, nx * dx + ny * dy)
                slant = max(-_FRICTION_CONE_RAD, min(_FRICTION_CONE_RAD, slant))
                heading = math.atan2(ny, nx) + slant
                distance = min(overlap / math.cos(slant), 0.003)
                self.block = (x + distance * math.cos(heading), y + distance * math.sin(heading))
                force = (-_SLIDING_FORCE_N * math.cos(heading), -_SLIDING_FORCE_N * math.sin(heading))
        return force

    def judge(self, tool: Sequence[float], now_ns: int) -> None:
        if self.at_goal:
            if now_ns - self._reached_ns >= _PAUSE_NS:
                self.place(tool)
        elif math.dist(self.block, self.goal) <= GOAL_TOLERANCE_M:
            self.at_goal = True
            self.solved += 1
            self._reached_ns = now_ns


def expert_velocity(tool: Sequence[float], block: Sequence[float], goal: Sequence[float]) -> list[float]:
    """The tool velocity, in m/s, that does the task. It has no memory, so that it can be cloned."""
    heading = math.atan2(goal[1] - block[1], goal[0] - block[0])
    ux, uy = math.cos(heading), math.sin(heading)
    rx, ry = tool[0] - block[0], tool[1] - block[1]
    ahead, left = rx * ux + ry * uy, ry * ux - rx * uy
    distance = max(math.hypot(rx, ry), 1e-6)
    if ahead < -0.5 * CONTACT_M:
        # Get in line behind the block, and lean on it more the better the line is.
        forward = 2.5 * (0.033 - CONTACT_M - min(1.3 * abs(left), 0.053) - ahead)
        sideways = -6.0 * left
    else:
        circling = math.copysign(0.1, left) / distance
        outward = 4.0 * (CONTACT_M + 0.025 - distance) / distance
        forward, sideways = outward * ahead - circling * left, outward * left + circling * ahead
    over_block = distance < CONTACT_M and tool[2] >= BLOCK_HEIGHT_M
    down = 0.0 if over_block else 3.0 * (tool[2] - PUSH_HEIGHT_M)
    if tool[2] >= BLOCK_HEIGHT_M and ahead < -0.5 * CONTACT_M:
        forward = 3.0 * (-0.02 - CONTACT_M - ahead)  # wait behind it until low enough to push
    velocity = [forward * ux - sideways * uy, forward * uy + sideways * ux, -down]
    scale = 0.11 / max(math.hypot(*velocity), 0.11)
    return [part * scale for part in velocity]
