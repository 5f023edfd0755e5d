"""The thread that makes a LeRobot device's calls, any of which may block, so that no loop waits for them."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from recorder.device import DeviceError

FAILING_S, BLOCKED_S = 1.0, 5.0
_TRIES = 3
_FIX = "Check its cable and power."


class Reading(NamedTuple):
    time_ns: int  # the middle of the call, since LeRobot gives no time
    values: list[float]


def in_words(error: BaseException) -> str:
    return " ".join(str(error).split()).rstrip(".")[:300] or type(error).__name__


class Link:
    """Reads once a period. A read that fails gives no reading, and is counted."""

    def __init__(
        self,
        read: Callable[[], list[float]],
        period_s: float,
        clock_ns: Callable[[], int] = time.monotonic_ns,
    ) -> None:
        self.failed_reads = 0
        self._read, self._period_s, self._clock_ns = read, period_s, clock_ns
        self._lock = threading.Lock()  # whoever holds it has the device
        self._jobs = deque[Callable[[], None]](maxlen=1)
        self._wake, self._fresh, self._closing = threading.Event(), threading.Event(), False
        self._failure: DeviceError | None = None
        self._busy_ns: int | None = None  # since when the thread has been in a call
        self._taken: Reading | None = None
        self._thread = threading.Thread(target=self._run, name="lerobot", daemon=True)
        self.read_now()

    def start(self) -> None:
        self._thread.start()

    def _read_once(self) -> Reading:
        asked_ns = self._clock_ns()
        try:
            values = self._read()
        except Exception as error:
            self.failed_reads += 1
            raise DeviceError(f"It cannot be read: {in_words(error)}.", fix=_FIX) from error
        self.latest = Reading((asked_ns + self._clock_ns()) // 2, values)
        self._fresh.set()
        return self.latest

    def read_now(self) -> Reading:
        """For a job, or inside `alone`."""
        for _ in range(_TRIES - 1):
            with contextlib.suppress(DeviceError):
                return self._read_once()
        return self._read_once()

    def take(self, timeout_s: float = 0.0) -> Reading | None:
        """The newest reading, once. Raises if the device has gone."""
        if self._failure:
            raise self._failure
        if (busy_ns := self._busy_ns) is not None and self._clock_ns() - busy_ns > BLOCKED_S * 1e9:
            raise DeviceError(f"A call to it has not returned in {BLOCKED_S:g} s.", fix=_FIX)
        if timeout_s:
            self._fresh.wait(timeout_s)
            self._fresh.clear()
        if (reading := self.latest) is self._taken:
            return None
        self._taken = reading
        return reading

    def post(self, job: Callable[[], None]) -> None:
        """It runs before the next read, unless a newer one has taken its place by then."""
        self._jobs.append(job)
        self._wake.set()

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """For calls from another thread. A job that has not begun is dropped."""
        if not self._lock.acquire(timeout=BLOCKED_S):
            raise DeviceError(f"A call to it has not returned in {BLOCKED_S:g} s.", fix=_FIX)
        try:
            self._jobs.clear()
            yield
        finally:
            self._lock.release()

    def turn(self) -> None:
        """One round of the thread."""
        with self._lock:
            self._busy_ns = self._clock_ns()
            try:
                if self._jobs:
                    self._jobs.pop()()
                self._read_once()
            except DeviceError as error:
                if self._clock_ns() - self.latest.time_ns > FAILING_S * 1e9:
                    self._failure = error
            except Exception as error:
                self._failure = DeviceError(f"A call to it failed: {in_words(error)}.")
            finally:
                self._busy_ns = None

    def _run(self) -> None:
        due_s = time.monotonic()
        while not self._failure and (self._jobs or not self._closing):
            is_led = self._wake.wait(max(due_s - time.monotonic(), 0))
            self._wake.clear()
            # While targets are coming, each starts a round, which keeps us in step with their sender.
            now_s = time.monotonic()
            due_s = now_s + 2 * self._period_s if is_led else max(due_s + self._period_s, now_s)
            self.turn()

    def close(self) -> bool:
        """Any last job still runs. False if the device is stuck in a call."""
        self._closing = True
        self._wake.set()
        if self._thread.is_alive():
            self._thread.join(1.0)
        return not self._thread.is_alive()
