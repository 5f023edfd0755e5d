import os
import re
import subprocess
import sys
from pathlib import Path

TESTS = """
import signal, time
from tests.rig import wait_for

def stall(request):
    watch = request.config.pluginmanager.get_plugin("stall-watch")
    watch.process.send_signal(signal.SIGSTOP)
    time.sleep(0.3)
    watch.process.send_signal(signal.SIGCONT)
    wait_for(watch.stalled)

def test_fails_in_a_stall(request):
    if request.node.execution_count == 1:
        stall(request)
        assert False

def test_fails_in_every_stall(request):
    stall(request)
    assert False

def test_fails_once_by_itself(request):
    assert request.node.execution_count > 1
"""


def test_only_a_failure_in_a_stall_is_run_again_and_only_once(tmp_path):
    (tmp_path / "test_them.py").write_text(TESTS)
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-v", "-p", "tests.second_chance"],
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
        ("once_by_itself", "FAILED"),
    ], done.stdout + done.stderr
