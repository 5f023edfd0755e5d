"""A test that fails while the machine itself stands still is run once more. Any other failure stands.

A shared host can pause a whole core for a second, and other tests' real-time threads can fill it. An arm is
then right to latch, and a motion is no longer the one that the test asked for.
"""

import subprocess
import sys

import pytest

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
        item.add_marker(pytest.mark.flaky(reruns=1, condition=self.stalled))

    def pytest_runtest_logstart(self):
        self._before = self._count()

    def pytest_unconfigure(self):
        self.process.kill()
        self.process.communicate()


def pytest_configure(config):
    config.pluginmanager.register(StallWatch(), "stall-watch")
