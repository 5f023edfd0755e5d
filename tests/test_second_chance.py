import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from recorder.setup.doctor.machine import may_run_in_real_time

TESTS = """
import pytest, signal, threading, time
from tests.rig import wait_for

def stall(request):
    watch = request.config.pluginmanager.get_plugin("stall-watch")
    watch.process.send_signal(signal.SIGSTOP)
    threading.Event().wait(0.3)
    watch.process.send_signal(signal.SIGCONT)
    while not watch.stalled():
        pass

@pytest.fixture
def waiter():
    return wait_for

def test_fails_in_a_stall(request, waiter):
    if request.node.execution_count == 1:
        stall(request)
        assert False

@pytest.mark.real_time
def test_fails_in_every_stall(request):
    stall(request)
    assert False

def test_fails_with_no_clock(request):
    stall(request)
    assert False

def test_fails_once_by_itself(request):
    assert time.monotonic() and request.node.execution_count > 1
"""


@pytest.mark.real_time
def test_only_a_real_time_failure_in_a_stall_is_run_again_and_only_once(tmp_path):
    (tmp_path / "test_them.py").write_text(TESTS)
    plugins = ["-p", "tests.second_chance", "-p", "pytest_rerunfailures", "--disable-plugin-autoload"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-v", *plugins],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])},
        capture_output=True,
        text=True,
    )
    assert re.findall(r"::test_fails_(\w+) (PASSED|FAILED|RERUN)", done.stdout) == [
        ("in_a_stall", "RERUN"),
        ("in_a_stall", "PASSED"),
        ("in_every_stall", "RERUN"),
        ("in_every_stall", "FAILED"),
        ("with_no_clock", "FAILED"),
        ("once_by_itself", "FAILED"),
    ], done.stdout + done.stderr


# The watcher is denied its priority, and a real-time program then takes its core for 0.15 s.
CROWDED_OUT = """
import os, subprocess, sys, time
from tools.bench import stalls

os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
os.sched_setscheduler = lambda *_: None
spin = "import time\\nwhile time.process_time() < 0.15: pass"
with stalls.watch_stalls() as seen:
    subprocess.run(["chrt", "--fifo", "1", sys.executable, "-S", "-c", spin], check=True)
    time.sleep(0.05)
print(seen)
"""


@pytest.mark.skipif(not may_run_in_real_time(), reason="needs an rtprio limit")
def test_a_core_that_our_own_load_has_filled_is_no_stall():
    root = Path(__file__).parents[1]
    assert subprocess.check_output([sys.executable, "-c", CROWDED_OUT], cwd=root, text=True) == "[]\n"
