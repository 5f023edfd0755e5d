"""A plug-in arm that is the simulated one, and says how much CPU its physics has taken."""

import time

from recorder_drivers.sim.arm import SimArm


class TimedArm(SimArm):
    _physics_ns = 0

    def _advance(self, now_ns):
        start_ns = time.thread_time_ns()
        super()._advance(now_ns)
        self._physics_ns += time.thread_time_ns() - start_ns

    def detail(self):
        return super().detail() | {"physics_s": self._physics_ns / 1e9}
