"""The Franka Hand. It takes whole commands one at a time, and cannot be servoed or reliably stopped.

A move that meets an object stalls for minutes, and only a grasp keeps up a force. So the Hand has two
states: it closes by a grasp, and a move only ever opens it all the way.
"""

import threading
import time
from collections.abc import Callable
from typing import Any

from recorder.device import DeviceError, Gripper

from .link import explained, library

_FULL_WIDTH_M, _SPEED_M_S = 0.08, 0.1
_OPEN_TO, _GRASP_FROM = 0.4, 0.6
_MARGIN = 0.1  # a goal this near to the fingers asks them to stay
_OVERDUE_S, _HOMING_S = 4.0, 12.0  # a whole stroke takes about one second


class _Command(threading.Thread):
    """One blocking call. franky's own futures will not do: dropping one waits for it, and holds the GIL."""

    def __init__(self, verb: str, call: Callable[[], bool]) -> None:
        super().__init__(name="franka-hand", daemon=True)
        self.verb, self.started_s, self._call = verb, time.monotonic(), call
        self._failure: str | None = None
        self.start()

    def run(self) -> None:
        try:
            self._failure = None if self._call() else "it gave no reason"
        except Exception as error:
            self._failure = str(error)
        del self._call  # it keeps the connection open

    def check(self) -> None:
        """Raise unless it has ended well."""
        if self.is_alive():
            fix = "Take away what blocks its fingers, or wait until it gives up, which can take minutes."
            raise DeviceError(f"The Hand is still trying to {self.verb}.", fix=fix)
        if self._failure:
            fix = "Check that its fingers are free. If it fails again, home it in Desk."
            raise DeviceError(f"The Hand failed to {self.verb} ({self._failure}).", fix=fix)


class FrankaHand(Gripper):
    """Acts on the newest goal whenever the command before has finished."""

    rate_hz = 5  # reading waits for the hand's next packet, and those are far apart

    def __init__(self, host: str, force_n: float) -> None:
        self._host, self._force_n = host, force_n
        self._hand: Any = None
        self._state: Any = None
        self._command: _Command | None = None  # until its result has been read
        self._goal: float | None = None
        self._is_squeezed = False  # whether a goal has asked for a grasp since it was last opened or enabled

    def open(self) -> None:
        if self._command and self._command.is_alive():
            self._command.check()
        self._command = None
        with explained(self._host):
            self._hand = library().Gripper(self._host)
        self._refresh()

    def _refresh(self) -> None:
        command = self._command
        if command and (not command.is_alive() or time.monotonic() - command.started_s > _OVERDUE_S):
            command.check()
            self._command = None
        with explained(self._host):
            self._state = self._hand.state  # after the result, so that it shows what the command did

    def moves_to_activate(self) -> bool:
        """It has no `max_width` until it is homed, and homing would drop what it holds."""
        state = self._state
        return state is not None and not (state.max_width or state.is_grasped or self._command)

    def activate(self) -> None:
        self._goal, self._is_squeezed = None, False
        was_announced = self.moves_to_activate()
        self._refresh()
        if was_announced and self.moves_to_activate():
            self._command = _Command("home", self._hand.homing)
            self._command.join(_HOMING_S)
            self._refresh()

    def read(self) -> float:
        self._refresh()
        full_m = self._state.max_width or _FULL_WIDTH_M
        position: float = min(max(1 - self._state.width / full_m, 0.0), 1.0)
        if self._goal is not None and self._command is None:
            goal, self._goal = self._goal, None
            self._send(goal, position, full_m)
        return position

    def _send(self, goal: float, position: float, full_m: float) -> None:
        hand, is_grasped = self._hand, self._state.is_grasped
        # Near either end there is no room for the whole margin, and half of what is left stands for it.
        closes = goal >= max(_GRASP_FROM, min(position + _MARGIN, (1 + position) / 2))
        opens = goal <= min(_OPEN_TO, max(position - _MARGIN, position / 2, _MARGIN * self._is_squeezed))
        if closes:
            if not (is_grasped or self._is_squeezed):  # a second grasp hangs or fails
                # With these tolerances an object of any width counts as grasped, and so stays held.
                grasp = (0.0, _SPEED_M_S, self._force_n, full_m, full_m)
                self._command = _Command("grasp", lambda: hand.grasp(*grasp))
            self._is_squeezed = True
        elif opens:
            if is_grasped or position > _MARGIN / 2:
                self._command = _Command("open", lambda: hand.move(full_m, _SPEED_M_S))
            self._is_squeezed = False

    def move(self, position: float) -> None:
        self._goal = position

    def close(self) -> None:
        """A command that is still running is kept, since the Hand takes no other until it has ended."""
        self._hand = self._state = self._goal = None
