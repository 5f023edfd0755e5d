import os
import re
import subprocess
import sys

import pytest

START = "import logging; from recorder.daemon.logs import start_logging; start_logging()\n"


def journal(script):
    env = {**os.environ, "JOURNAL_STREAM": "1:2"}
    return subprocess.run(
        [sys.executable, "-c", START + script], env=env, capture_output=True, text=True
    ).stderr


@pytest.mark.real_time  # a process that ends waits only a moment for its log
def test_each_line_of_a_traceback_carries_its_journal_priority():
    text = journal("try: 1 / 0\nexcept Exception: logging.getLogger('recorder').exception('broken')")
    assert re.fullmatch(r"<3>broken\n(<3>.*\n)+<3>ZeroDivisionError.*\n", text)


def test_a_library_that_floods_a_stalled_log_hides_no_notice():
    lines = journal("""
import os, threading
free, write = threading.Event(), os.write
os.write = lambda *given: free.wait() and write(*given)
for n in range(3000):
    logging.getLogger("recorder.drivers").info("robot says: %d", n)
logging.getLogger("recorder").info("Saved")
free.set()
logging.getLogger("recorder").handlers[0]._lines.join()
""").splitlines()
    assert (lines[0], lines[-1]) == ("<7>robot says: 0", "<6>Saved")
