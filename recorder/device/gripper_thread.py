"""Gripper I/O, kept off the servo thread."""

import threading
import time
from collections import deque

from recorder.device.driver import Gripper

RATE_HZ = 50


class GripperThread:
    def __init__(self, gripper: Gripper) -> None:
        self.position = 0.0
        self.goal: float | None = None  # None leaves the gripper alone
        self.activating = False  # set by the servo loop, cleared here when done
        self.error: Exception | None = None
        self.samples: deque[tuple[int, float]] = deque(maxlen=RATE_HZ)
        self._gripper = gripper
        gripper.open()
        threading.Thread(target=self._run, name="gripper", daemon=True).start()

    def _run(self) -> None:
        sent = None
        try:
            while True:
                activating = self.activating
                if activating:
                    self._gripper.activate()
                goal = self.goal
                if goal is not None and goal != sent:
                    self._gripper.move(goal)
                sent = goal
                asked_ns = time.monotonic_ns()
                self.position = float(self._gripper.read())
                self.samples.append(((asked_ns + time.monotonic_ns()) // 2, self.position))
                if activating:
                    self.activating = False
                time.sleep(1 / RATE_HZ)
        except Exception as error:
            self.error = error
