"""How long the machine itself stood still, which tells a shared host's fault from ours."""

import contextlib
import os
import sys
import threading
import time

_NAP_S, _STALL_S = 0.02, 0.1


def _queued_s(schedstat):
    """All the time that a thread has spent awake, waiting for others to leave its core."""
    return int(os.pread(schedstat.fileno(), 100, 0).split()[1]) / 1e9


@contextlib.contextmanager
def watch_stalls():
    """Yields a growing list of (core, seconds) for each time that a sleeping thread's timer fired late.

    No program on this machine can cause that, however it fills the core.
    """
    stalls, done = [], threading.Event()

    def watch(core, before_s):
        os.sched_setaffinity(0, {core})
        # A stall that began while it waited for the core would be missed, so it waits as little as it may.
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(99))
        with open("/proc/thread-self/schedstat") as schedstat:
            queued_s = next_queued_s = 0.0
            while not done.wait(_NAP_S):
                # It can lose the core between any two readings, so those of the queue enclose the clock's.
                queued_s, next_queued_s = next_queued_s, _queued_s(schedstat)
                now_s = time.monotonic()
                late_s = now_s - before_s - _NAP_S - (_queued_s(schedstat) - queued_s)
                if late_s > _STALL_S:
                    stalls.append((core, round(late_s, 2)))
                before_s = now_s

    for core in os.sched_getaffinity(0):
        threading.Thread(target=watch, args=(core, time.monotonic()), daemon=True).start()
    try:
        yield stalls
    finally:
        done.set()


if __name__ == "__main__":  # answers each line of its input with the number of stalls so far
    with watch_stalls() as seen:
        for _ in sys.stdin:
            print(len(seen), flush=True)
