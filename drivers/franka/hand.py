"""The Franka Hand. It takes whole commands one at a time, and cannot be servoed."""

from typing import Any

from recorder.device import Gripper

from .link import explained, library

_FULL_WIDTH_M, _SPEED_M_S = 0.08, 0.1
_GRASP_FROM = 0.8  # only a grasp keeps up a force, and it closes all the way
_LEAST_CHANGE = 0.05


class FrankaHand(Gripper):
    """Goes to the newest goal whenever the command before has finished."""

    rate_hz = 5  # reading waits for the hand's next packet, and those are far apart

    def __init__(self, host: str, force_n: float) -> None:
        self._host, self._force_n = host, force_n
        self._hand: Any = None
        self._command: Any = None  # the one that is running
        self._goal: float | None = None
        self._sent: float | None = None

    def open(self) -> None:
        with explained(self._host):
            self._hand = library().Gripper(self._host)

    def activate(self) -> None:
        self._goal = self._sent = None
        with explained(self._host):
            if not self._hand.state.max_width:  # it has not been homed since it was switched on
                self._hand.homing()

    def read(self) -> float:
        with explained(self._host):
            state = self._hand.state
            full_m = state.max_width or _FULL_WIDTH_M
            position = min(max(1 - state.width / full_m, 0.0), 1.0)
            if self._goal is not None and (self._command is None or self._command.wait(0)):
                self._send(self._goal, position, full_m)
        return position

    def _send(self, goal: float, position: float, full_m: float) -> None:
        goal, self._goal = 1.0 if goal >= _GRASP_FROM else goal, None
        # A move that an object is in the way of would fail, and end the grip.
        is_held = self._sent == 1.0 and goal > position - _LEAST_CHANGE
        if is_held or (self._sent is not None and abs(goal - self._sent) < _LEAST_CHANGE):
            return
        if goal == 1.0:
            self._command = self._hand.grasp_async(0.0, _SPEED_M_S, self._force_n, full_m, full_m)
        else:
            self._command = self._hand.move_async((1 - goal) * full_m, _SPEED_M_S)
        self._sent = goal

    def move(self, position: float) -> None:
        self._goal = position

    def close(self) -> None:
        self._hand = self._command = self._goal = self._sent = None
