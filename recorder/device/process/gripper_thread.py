"""Gripper I/O, kept off the servo thread. A gripper that fails is retried while the arm stays up."""

import contextlib
import threading
import time
from collections import deque

from recorder.device.driver import Gripper, SetupError
from recorder.schema.problems import Problem

RATE_HZ = 50
_RETRY_S = 0.25


class GripperThread:
    """Moves a gripper to the goal that the servo loop sets, and samples its position."""

    def __init__(self, gripper: Gripper) -> None:
        self.position = 0.0
        self.goal: float | None = None  # None leaves the gripper alone
        self.activating = False  # set by the servo loop, cleared here when done
        self.may_move = False  # to activate; set before `activating`
        self.must_move = False  # the last activation was left undone, since it would have moved the fingers
        self.problem: str | None = None  # from a failure until the next good reading
        self.failed_ns: int | None = None  # set here; nothing is retried until `retry`
        self.fatal: SetupError | None = None
        self.samples: deque[tuple[int, float]] = deque(maxlen=RATE_HZ)
        self._gripper = gripper
        threading.Thread(target=self._run, name="gripper", daemon=True).start()

    def retry(self) -> None:
        """Forget what was asked, so that a gripper that comes back does not move."""
        self.goal, self.activating = None, False
        self.failed_ns = None

    def _run(self) -> None:
        while True:
            try:
                self._gripper.open()
                self._serve()
            except SetupError as error:
                self.fatal = error
                return
            except Exception as error:
                self.problem = f"gripper: {Problem.of(error, 'gripper')}"
                self.failed_ns = time.monotonic_ns()
            with contextlib.suppress(Exception):
                self._gripper.close()
            while self.failed_ns is not None:
                time.sleep(1 / RATE_HZ)
            time.sleep(_RETRY_S)

    def _serve(self) -> None:
        sent = None
        while True:
            activating = self.activating
            if activating:
                self.must_move = self._gripper.moves_to_activate() and not self.may_move
                if not self.must_move:
                    self._gripper.activate()
            goal = self.goal
            if goal is not None and goal != sent:
                self._gripper.move(goal)
            sent = goal
            asked_ns = time.monotonic_ns()
            self.position, self.problem = float(self._gripper.read()), None
            self.samples.append(((asked_ns + time.monotonic_ns()) // 2, self.position))
            if activating:
                self.activating = False
            time.sleep(1 / RATE_HZ)
