"""A real-time test that fails while the machine itself stands still is run once more. No other test is.

A shared host can pause a whole core for a second. An arm is then right to latch, and a motion is no longer
the one that the test asked for. A core that the tests themselves have filled is no such excuse.
"""

import subprocess
import sys

import pytest

from tests.real_time import runs_in_real_time
from tools.bench import stalls


class StallWatch:
    """It watches from a process of its own, so that nothing a test does to this one counts as a stall."""

    def __init__(self):
        self.process = subprocess.Popen(
            [sys.executable, "-I", stalls.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        self._before = 0

    def _count(self):
        self.process.stdin.write(b"\n")
        return int(self.process.stdout.readline())

    def stalled(self):
        """Whether the machine has stood still since the running test began."""
        return self._count() > self._before

    def pytest_itemcollected(self, item):
        if item.get_closest_marker("real_time") or runs_in_real_time(item):
            item.add_marker(pytest.mark.real_time)
            item.add_marker(pytest.mark.flaky(reruns=1, condition=self.stalled))

    def pytest_runtest_logstart(self):
        self._before = self._count()

    def pytest_unconfigure(self):
        self.process.kill()
        self.process.communicate()


def pytest_configure(config):
    config.addinivalue_line("markers", "real_time: depends on the real clock; given by tests/real_time.py")
    config.pluginmanager.register(StallWatch(), "stall-watch")
