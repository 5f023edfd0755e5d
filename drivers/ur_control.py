"""One spell of control over a UR, from `enable` to `disable`.

Each spell has a connection of its own. The controller keeps its input registers between programs, so a
script uploaded over an old connection could start by obeying the last servoL; connecting clears them.
"""

import contextlib
import socket
import threading
import time
from collections.abc import Sequence
from typing import Any

from recorder.device import DeviceError

DASHBOARD_PORT = 29999
FIRST_SERVO_GRACE_S = 2.0
RELEASE_WAIT_S = 0.1
RECONNECT_S = 0.1  # ur-rtde pauses at least this long when it replaces a running script
NO_REALTIME = -1  # else ur-rtde makes the calling thread SCHED_FIFO, and it busy-waits


def _explain(error: Exception) -> str:
    text = str(error).strip()
    if "in use" in text.lower():
        return (
            "The robot's RTDE input registers are in use. Disable EtherNet/IP, PROFINET and Modbus under "
            "Installation > Fieldbus, and close any other program that controls the robot."
        )
    if "remote control" in text.lower():
        return "The robot is in local mode. Switch the pendant to Remote Control."
    return f"Cannot take control of the robot ({text}). Check Remote Control and the dashboard service."


def stop_program(host: str) -> None:
    with contextlib.suppress(OSError), socket.create_connection((host, DASHBOARD_PORT), 0.5) as link:
        link.recv(256)
        link.sendall(b"stop\n")
        link.recv(256)


class Control:
    def __init__(self, library: Any, host: str, rate_hz: int) -> None:
        self._host, self._period_s = host, 1 / rate_hz
        self._lock = threading.Lock()
        self._feeding = False
        self._stopper: threading.Thread | None = None
        try:
            self._rtde = library.RTDEControlInterface(host, float(rate_hz), rt_priority=NO_REALTIME)
        except (RuntimeError, ValueError) as error:
            raise DeviceError(_explain(error)) from error

    def call(self, method: str, *arguments: Any) -> Any:
        try:
            result = getattr(self._rtde, method)(*arguments)
        except (RuntimeError, ValueError) as error:
            raise DeviceError(f"The robot failed {method} ({error}).") from error
        if not result:
            raise DeviceError(f"The robot refused {method}. Look at the pendant, then enable again.")
        return result

    def arm_watchdog(self, watchdog_hz: float) -> None:
        """Arm it, and feed it until the first servo, for a short while only."""
        self.call("setWatchdog", watchdog_hz)
        self.call("kickWatchdog")  # waits until the script is ready, which the first servoL would spin for
        self._feeding = True
        threading.Thread(target=self._feed, args=(0.2 / watchdog_hz,), daemon=True).start()

    def _feed(self, interval_s: float) -> None:
        deadline = time.monotonic() + FIRST_SERVO_GRACE_S
        while time.monotonic() < deadline:
            with self._lock, contextlib.suppress(RuntimeError):  # `read` reports a lost link
                if not self._feeding or not self._rtde.isConnected():
                    return
                self._rtde.kickWatchdog()
            time.sleep(interval_s)

    def _stop_feeding(self) -> None:
        with self._lock:  # a kick after another command would erase it
            self._feeding = False

    def servo(self, pose: Sequence[float], lookahead_s: float, gain: float) -> bool:
        """False if the script that we set up may no longer be the one running."""
        self._stop_feeding()
        if not self._rtde.isConnected():
            raise DeviceError(f"Lost the control link to the robot at {self._host}.")
        started = time.monotonic()
        try:
            sent = self._rtde.servoL(list(pose), 0.0, 0.0, self._period_s, lookahead_s, gain)
        except RuntimeError as error:
            raise DeviceError(f"Lost the control link to the robot at {self._host} ({error}).") from error
        # The only sign that ur-rtde reconnected by itself, to a script without our payload or watchdog.
        return sent and time.monotonic() - started < RECONNECT_S

    def stop(self) -> None:
        """Stop the arm and the script, and disconnect. On a silent link that blocks, hence the thread."""
        stopped = threading.Event()
        self._stopper = threading.Thread(target=self._stop, args=(stopped,), daemon=True)
        self._stopper.start()
        stopped.wait(RELEASE_WAIT_S)

    def _stop(self, stopped: threading.Event) -> None:
        self._stop_feeding()
        ended = False
        # A send on a dead link makes ur-rtde reconnect and upload its script again.
        with contextlib.suppress(RuntimeError):
            if self._rtde.isConnected() and self._rtde.isProgramRunning() and self._rtde.servoStop():
                self._rtde.stopScript()
                ended = not self._rtde.isProgramRunning()
        if not ended:
            # A paused script takes no commands, and would head for its last target at Play.
            stop_program(self._host)
        stopped.set()
        if self._rtde.isConnected():  # else disconnecting can segfault
            with contextlib.suppress(RuntimeError):
                self._rtde.disconnect()

    def wait_stopped(self, timeout_s: float) -> bool:
        assert self._stopper is not None
        self._stopper.join(timeout_s)
        return not self._stopper.is_alive()
