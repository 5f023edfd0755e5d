"""The connection to a Franka's control interface (FCI), and the threads that it needs."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from recorder.device import DeviceError, SetupError, import_library


def library() -> Any:
    return import_library("franky", extra="franka")


@contextlib.contextmanager
def explained(host: str) -> Iterator[None]:
    """Turn the library's errors, which share no base class, into ours."""
    franky = library()
    try:
        yield
    except franky.RealtimeException as error:
        fix = "Use a PREEMPT_RT kernel and an rtprio limit of 99, or set realtime = false at your own risk."
        raise SetupError(f"A Franka needs real-time scheduling ({error}).", fix=fix) from error
    except franky.IncompatibleVersionException as error:
        fix = "Install the franky wheel that is built for its server version, or update an FR3 to system 5.9."
        raise SetupError(f"The robot speaks another protocol ({error}).", fix=fix) from error
    except (franky.NetworkException, franky.ProtocolException) as error:
        fix = "Check its cable, activate FCI in Desk, and close any other program that uses it."
        raise DeviceError(f"No link to the robot at {host} ({error}).", fix=fix) from error
    except (franky.CommandException, franky.ControlException, franky.InvalidOperationException) as error:
        raise DeviceError(f"The robot refused ({error}).", fix="See Desk for the cause.") from error


def _on_a_new_thread(call: Callable[[], Any]) -> Any:
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(call).result()


class Link:
    """Keeps the newest state at hand, since asking for one blocks while no motion is running.

    libfranka raises the thread that connects to the highest priority, and franky's 1 kHz loop takes the
    priority of the thread that starts it. Both happen on passing threads, so that only that loop keeps it.
    """

    def __init__(self, host: str, period_s: float, **settings: Any) -> None:
        def connect() -> Any:
            with explained(host):
                return library().Robot(host, **settings), os.sched_getscheduler(0), os.sched_getparam(0)

        self.robot, *self._scheduling = _on_a_new_thread(connect)
        self._host, self._period_s, self._closing = host, period_s, False
        self._failure: Exception | None = None
        with explained(host):
            self._state = self.robot.state
        self._thread = threading.Thread(target=self._poll, name="franka-state", daemon=True)
        self._thread.start()

    def _poll(self) -> None:
        try:
            with explained(self._host):
                while not self._closing:
                    self._state = self.robot.state
                    time.sleep(self._period_s / 2)
        except Exception as error:
            self._failure = error

    def state(self) -> Any:
        if self._failure:
            raise self._failure
        return self._state

    def start(self, motion: Any) -> None:
        def move() -> None:
            with contextlib.suppress(OSError):
                os.sched_setscheduler(0, *self._scheduling)
            self.robot.move(motion, asynchronous=True)

        with explained(self._host):
            _on_a_new_thread(move)

    def close(self) -> None:
        self._closing = True
        self._thread.join(2.0)
        self.robot = None
