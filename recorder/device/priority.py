"""Real-time priority for an arm's process."""

import contextlib
import os
import threading
from collections.abc import Iterator

SERVO_PRIORITY = 40


def run_in_real_time() -> None:
    """Raise this thread, and just below it all that exist now. Without an rtprio limit, nothing changes.

    The servo loop is only as prompt as the threads that feed it. At normal priority on a busy machine,
    ur-rtde's receiver delivers under half of the robot's states.
    """
    for thread in map(int, os.listdir("/proc/self/task")):
        priority = SERVO_PRIORITY if thread == threading.get_native_id() else SERVO_PRIORITY - 1
        with contextlib.suppress(OSError):
            os.sched_setscheduler(thread, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, os.sched_param(priority))


@contextlib.contextmanager
def at_normal_priority() -> Iterator[None]:
    """For a call that may spin on a thread of its own, which a real-time caller would keep from running."""
    policy, priority = os.sched_getscheduler(0), os.sched_getparam(0)
    sticky = policy & os.SCHED_RESET_ON_FORK  # only a privileged thread may clear it
    with contextlib.suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_OTHER | sticky, os.sched_param(0))
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, policy, priority)
