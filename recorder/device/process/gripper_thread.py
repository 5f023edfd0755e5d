"""Gripper I/O, kept off the servo thread. A gripper that fails is retried while the arm stays up."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable

from recorder.device.driver import Gripper, SetupError
from recorder.schema.problems import Problem

RATE_HZ = 50
_RETRY_NS = 250_000_000


class GripperThread:
    """Moves a gripper to the goal that the servo loop sets, and samples its position."""

    def __init__(self, gripper: Gripper, clock_ns: Callable[[], int]) -> None:
        self.position = 0.0
        self.goal: float | None = None  # None leaves the gripper alone
        self.activating = False  # set by the servo loop, cleared here when done
        self.may_move = False  # to activate; set before `activating`
        self.must_move = False  # the last activation was left undone, since it would have moved the fingers
        self.problem: str | None = None  # from a failure until the next good reading
        self.failed_ns: int | None = None  # set here; nothing is retried until `retry`
        self.fatal: SetupError | None = None
        self.samples: deque[tuple[int, float]] = deque(maxlen=max(RATE_HZ, round(gripper.rate_hz)))
        self._gripper, self._clock_ns = gripper, clock_ns
        self._is_open = False
        self._sent: float | None = None
        self._retry_ns = 0

    def start(self) -> None:
        threading.Thread(target=self._run, name="gripper", daemon=True).start()

    def retry(self, now_ns: int) -> None:
        """Forget what was asked, so that a gripper that comes back does not move."""
        self.goal, self.activating, self._retry_ns = None, False, now_ns + _RETRY_NS
        self.failed_ns = None

    def _run(self) -> None:
        while not self.fatal:
            self.turn()
            time.sleep(1 / RATE_HZ)

    def turn(self) -> None:
        """One round of the thread."""
        if self.failed_ns is not None or self._clock_ns() < self._retry_ns:
            return
        try:
            if not self._is_open:
                self._gripper.open()
                self._is_open, self._sent = True, None
            self._serve()
        except SetupError as error:
            self.fatal = error
        except Exception as error:
            self.problem, self._is_open = f"gripper: {Problem.of(error, 'gripper')}", False
            self.failed_ns = self._clock_ns()
            with contextlib.suppress(Exception):
                self._gripper.close()

    def _serve(self) -> None:
        activating = self.activating
        if activating:
            self.must_move = self._gripper.moves_to_activate() and not self.may_move
            if not self.must_move:
                self._gripper.activate()
        goal = self.goal
        if goal is not None and goal != self._sent:
            self._gripper.move(goal)
        self._sent = goal
        asked_ns = self._clock_ns()
        self.position, self.problem = float(self._gripper.read()), None
        polled, own = [((asked_ns + self._clock_ns()) // 2, self.position)], self._gripper.readings()
        self.samples.extend(polled if own is None else own)
        if activating:
            self.activating = False
