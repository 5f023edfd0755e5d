"""A driver process's ties to its daemon: heartbeats, and ending when the daemon does."""

import contextlib
import ctypes
import os
import signal
import time
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from recorder.bus.messages import ArmStatus, Health
from recorder.bus.sockets import Publisher
from recorder.child import on_parent_death
from recorder.device.driver import Driver, Finding
from recorder.device.process.priority import at_normal_priority
from recorder.schema.problems import Problem

BLOCKING_CALL_S = 25  # the longest that opening or engaging may take; RealSense alone can block for 15 s
FAILED, MISCONFIGURED = 3, 4  # exit codes
FATAL_ERROR = b"recorder-driver-error: "  # starts a line of output with the Problem that ends a process
# The service's FinalKillSignal. It ends every process outright, except a driver, which closes its device.
LAST_SIGNAL = signal.SIGUSR2
_HEARTBEAT_NS = 200_000_000
_MCL_CURRENT, _MCL_ONFAULT = 1, 4
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def stay_in_memory() -> None:
    """Avoid page faults, each of which can wait on a busy disk or host. The lock needs a memlock limit."""
    libc = ctypes.CDLL(None)
    libc.mlockall(_MCL_CURRENT | _MCL_ONFAULT)
    if hasattr(libc, "mallopt"):  # reuse frames' buffers, instead of giving each back to the kernel
        libc.mallopt(_M_MMAP_THRESHOLD, 16 * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 32 * 2**20)


def as_problem(finding: Finding, device: str) -> Problem:
    return Problem(finding.check, f"{finding.text}." if finding.fix else finding.text, finding.fix, device)


def say_last_words(error: Exception) -> None:
    """They go by pipe, since a process that fails at once is gone before anyone listens on the bus."""
    with contextlib.suppress(OSError):
        os.write(2, b"\n%s%s\n" % (FATAL_ERROR, msgspec.json.encode(Problem.of(error, "down"))))


class Lifeline:
    """Sends a driver's heartbeats, and tells its loop when to stop."""

    def __init__(self, driver: Driver, publisher: Publisher) -> None:
        self.name, self._driver = driver.context.name, driver
        self.detail: Callable[[], dict[str, Any]] = driver.detail
        self.arm_status: Callable[[], ArmStatus | None] = lambda: None
        self.publisher = publisher
        self.info: dict[str, Any] = {}
        self.stopping = False
        self.due_ns = 0  # of the next heartbeat

    def stop_on_signals(self) -> None:
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, LAST_SIGNAL):
            signal.signal(number, lambda *_: setattr(self, "stopping", True))
        daemon_pid = os.getppid()

        def stop_if_orphaned(*_: object) -> None:
            self.stopping |= os.getppid() != daemon_pid

        signal.signal(signal.SIGCONT, stop_if_orphaned)

    def beat(self, now_ns: int, *, at_once: bool = False) -> None:
        """Add a heartbeat, if one is due, to the packet that the caller is about to flush."""
        if at_once or now_ns >= self.due_ns:
            if not self.due_ns:  # by the first beat, a loop has loaded all that it needs
                stay_in_memory()
            self.announce()
            self.due_ns = now_ns + _HEARTBEAT_NS

    @contextlib.contextmanager
    def engaging(self) -> Iterator[None]:
        """Round the call that takes control of a device, which may block for seconds."""
        self.announce(busy=True)
        self.publisher.flush()
        try:
            with at_normal_priority():
                yield
        finally:
            # A chance to stop it ourselves, ahead of its watchdog. SIGCONT wakes a stopped process too.
            on_parent_death(signal.SIGCONT)

    def announce(self, *, busy: bool = False) -> None:
        # SIGALRM's default action ends even a process that is stuck in a library with the GIL held.
        signal.alarm(BLOCKING_CALL_S + 5 if busy else 10)
        now_ns = time.monotonic_ns()
        self.due_ns = now_ns
        self.publisher.add(
            Health(
                stream=f"{self.name}/health",
                capture_ns=now_ns,
                arrival_ns=now_ns,
                pid=os.getpid(),
                busy=busy,
                info=self.info,
                detail=self.detail(),
                arm=self.arm_status(),
                warnings=[as_problem(f, self.name) for f in self._driver.live_findings() if f.status != "ok"],
            )
        )
