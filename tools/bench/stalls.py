"""How long the machine itself stood still, which tells a shared host's fault from ours."""

import contextlib
import os
import sys
import threading
import time

_NAP_S, _STALL_S = 0.02, 0.1


@contextlib.contextmanager
def watch_stalls(real_time=True):
    """Yields a growing list of (core, seconds) for each time that a sleeping thread could not wake.

    Without `real_time`, or without the right to it, a core that other programs have filled counts too.
    """
    stalls, done = [], threading.Event()

    def watch(core, before_s):
        os.sched_setaffinity(0, {core})
        if real_time:
            with contextlib.suppress(OSError):
                os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(50))
        while not done.wait(_NAP_S):
            now_s = time.monotonic()
            if (late_s := now_s - before_s - _NAP_S) > _STALL_S:
                stalls.append((core, round(late_s, 2)))
            before_s = now_s

    for core in os.sched_getaffinity(0):
        threading.Thread(target=watch, args=(core, time.monotonic()), daemon=True).start()
    try:
        yield stalls
    finally:
        done.set()


if __name__ == "__main__":  # answers each line of its input with the number of stalls so far
    with watch_stalls(real_time=False) as seen:
        for _ in sys.stdin:
            print(len(seen), flush=True)
