"""One spell of control over a UR, from `enable` to `disable`.

Each spell has a connection of its own. The controller keeps its input registers between programs, so a
script uploaded over an old connection could start by obeying the last servoL; connecting clears them.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from recorder.device import DeviceError

from .queries import FREE_THE_REGISTERS

FIRST_SERVO_GRACE_S = 2.0
STOP_DECELERATION = 10.0  # for servoStop, in m/s^2 and rad/s^2 alike
# How long servoStop may take: at most, and of the watchdog's period.
MAX_STOP_S, STOP_WATCHDOG_SHARE = 0.03, 0.3
SETTLE_LOOKAHEADS = 4  # after this many, an arm that is held at one target has lost 98% of its speed
DASHBOARD_WAIT_S = 1.0
PROGRAM_START_S, PROGRAM_STOP_S = 5.0, 2.0
NO_REALTIME = -1  # else ur-rtde makes the calling thread SCHED_FIFO, and it busy-waits


def _explained(error: Exception) -> DeviceError:
    """ur-rtde raises one type of error for everything, so only its text tells the causes apart."""
    text = str(error).strip()
    if "in use" in text.lower():
        return DeviceError("The robot's RTDE input registers are in use.", fix=FREE_THE_REGISTERS)
    if "remote control" in text.lower():
        return DeviceError("The robot is in local mode.", fix="Switch the pendant to Remote Control.")
    return DeviceError(
        f"Cannot take control of the robot ({text}).", fix="Run `recorder doctor` to find the cause."
    )


class Control:
    def __init__(self, library: Any, host: str, rate_hz: int, stop_program: Callable[[], None]) -> None:
        """Connect, and end any program that is running."""
        self._host, self._period_s, self._stop_program = host, 1 / rate_hz, stop_program
        self._lock = threading.Lock()
        self._feeding = False
        self._stop_s = MAX_STOP_S
        self._last: tuple[str, list[float], float, float] | None = None  # the arguments of the last `servo`
        self._stopped = threading.Event()
        self._stopper: threading.Thread | None = None
        interface = library.RTDEControlInterface
        # Left to upload its script itself, ur-rtde does so again after a broken link, with no watchdog.
        flags = int(interface.FLAG_NO_WAIT)
        try:
            self._rtde = interface(host, float(rate_hz), flags, rt_priority=NO_REALTIME)
        except (RuntimeError, ValueError) as error:
            raise _explained(error) from error
        if not self.end_program():
            self._disconnect()
            raise DeviceError(
                "The robot is running a program, and did not stop it when asked.",
                fix="Press Stop on the pendant, and switch it to Remote Control.",
            )

    def upload_script(self) -> None:
        self.call("reuploadScript")
        if not self._comes_to(running=True, within_s=PROGRAM_START_S):
            raise DeviceError(
                "The robot did not start our control script.",
                fix="Switch the pendant to Remote Control, and read its log.",
            )

    def end_program(self) -> bool:
        """Ask from outside the script, and say whether the robot's state then showed the end."""
        if self._rtde.isProgramRunning():
            self._stop_program()
        return self._comes_to(running=False, within_s=PROGRAM_STOP_S)

    def _comes_to(self, *, running: bool, within_s: float) -> bool:
        deadline = time.monotonic() + within_s
        while self._rtde.isProgramRunning() != running:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.005)
        return True

    def call(self, method: str, *arguments: Any) -> Any:
        try:
            result = getattr(self._rtde, method)(*arguments)
        except (RuntimeError, ValueError) as error:
            raise DeviceError(f"The robot failed {method} ({error}).") from error
        if not result:
            raise DeviceError(f"The robot refused {method}.", fix="Look at the pendant, then enable again.")
        return result

    def arm_watchdog(self, watchdog_hz: float) -> None:
        """Arm it, and feed it until the first servo, for a short while only."""
        self.call("setWatchdog", watchdog_hz)
        self.call("kickWatchdog")  # waits until the script is ready, which the first servo would spin for
        self._feeding, self._stop_s = True, min(MAX_STOP_S, STOP_WATCHDOG_SHARE / watchdog_hz)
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

    def servo(self, method: str, target: Sequence[float], lookahead_s: float, gain: float) -> bool:
        """`method` is servoL or servoJ. False if the script that we set up may no longer be running."""
        self._stop_feeding()
        if not self._rtde.isConnected():
            raise DeviceError(f"Lost the control link to the robot at {self._host}.")
        try:
            sent = getattr(self._rtde, method)(list(target), 0.0, 0.0, self._period_s, lookahead_s, gain)
        except RuntimeError as error:
            raise DeviceError(f"Lost the control link to the robot at {self._host} ({error}).") from error
        self._last = (method, list(target), lookahead_s, gain) if sent else None
        return bool(sent)

    def stop(self, speed: Callable[[], float] | None) -> None:
        """Stop the arm and the script, and disconnect. That takes time, so it runs in a thread.

        `speed` gives the larger of the tool's speeds in m/s and rad/s. It is None if the state is stale.
        """
        self._stopper = threading.Thread(target=self._stop, args=(speed,), daemon=True)
        self._stopper.start()

    def _hold(self, while_true: Callable[[], bool], at_most_s: float) -> None:
        """Repeat the last target, which lets the arm slow down and feeds the watchdog."""
        deadline = time.monotonic() + at_most_s
        with contextlib.suppress(DeviceError):  # `read` reports a lost link
            while self._last and while_true() and time.monotonic() < deadline:
                self.servo(*self._last)
                time.sleep(self._period_s)

    def _stop_through_script(self) -> bool:
        rtde = self._rtde
        # A send on a dead link makes ur-rtde reconnect, which can crash it.
        with contextlib.suppress(RuntimeError):
            if rtde.isConnected() and rtde.isProgramRunning() and rtde.servoStop(STOP_DECELERATION):
                rtde.stopScript()
                return not rtde.isProgramRunning()
        return False

    def _stop(self, speed: Callable[[], float] | None) -> None:
        self._stop_feeding()
        # Nothing feeds the watchdog while servoStop brakes, and its trip is a protective stop. So the arm
        # first slows down until that would be quick.
        settle_s = SETTLE_LOOKAHEADS * self._last[2] if self._last else 0.0
        self._hold(lambda: speed is None or speed() > STOP_DECELERATION * self._stop_s, settle_s)
        if speed is None:  # with no state, servoStop would wait in vain for its answer
            asking = threading.Thread(target=self._stop_program, daemon=True)
            asking.start()
            self._hold(asking.is_alive, DASHBOARD_WAIT_S)
            asking.join(DASHBOARD_WAIT_S)
        elif not self._stop_through_script():
            # A paused script takes no commands, and would head for its last target at Play.
            self._stop_program()
        self._stopped.set()
        self._disconnect()

    def _disconnect(self) -> None:
        if self._rtde.isConnected():  # else disconnecting can segfault
            with contextlib.suppress(RuntimeError):
                self._rtde.disconnect()

    def wait_stopped(self, timeout_s: float) -> bool:
        return self._stopped.wait(timeout_s)

    def wait_disconnected(self, timeout_s: float) -> bool:
        assert self._stopper is not None
        self._stopper.join(timeout_s)
        return not self._stopper.is_alive()
