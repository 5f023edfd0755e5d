import logging
import os
import re
import subprocess
import sys

import pytest

from recorder.daemon.logs import Throttle

HOUR_S = 3600


def record(text, level=logging.WARNING, name="recorder", module="supervisor"):
    return logging.LogRecord(name, level, f"{module}.py", 1, "%s", (text,), None)


def chatter(text):
    return record(text, logging.INFO, "recorder.drivers")


def test_a_driver_that_crashes_for_hours_settles_at_one_report_an_hour():
    throttle, shown = Throttle(), []
    for now_s in range(0, 6 * HOUR_S, 5):
        records = [
            record(f"camera_0 is up (pid {now_s})", logging.INFO),
            *(chatter(f"camera_0 says:   File x.py, line {now_s}, in step_{n}") for n in range(8)),
            record(f"camera_0 is down: no frame for {now_s / 7:.2f} s at 0x{now_s * 977:x}"),
        ]
        shown += [(now_s, line) for each in records for line in throttle.lines(each, now_s)]
    assert len([line for now_s, line in shown if now_s == 0]) == 10
    assert len([line for now_s, line in shown if now_s >= 5 * HOUR_S]) == 10
    assert shown[-1][1].endswith("(and 719 more like it)")


def test_a_library_that_never_repeats_itself_is_rationed_and_hides_nothing_else():
    throttle = Throttle()
    lines = [
        line for n in range(HOUR_S * 5) for line in throttle.lines(chatter(f"robot says: a{n:x}"), n / 5)
    ]
    assert 100 <= sum("says" in line for line in lines) <= 160 and len(lines) <= 220
    assert throttle.lines(chatter("camera_0 says: hello"), HOUR_S)[-1] == "camera_0 says: hello"
    assert throttle.lines(record("robot is down"), HOUR_S)[-1] == "robot is down"


def test_another_device_or_a_fault_that_returns_is_shown_at_once():
    throttle = Throttle()
    for now_s in range(50):
        throttle.lines(record("camera_0 is down"), now_s)
    assert throttle.lines(record("camera_1 is down"), 50) == ["camera_1 is down"]
    assert throttle.lines(record("camera_0 is down"), 200) == [
        "(45 earlier lines were left out)",
        "camera_0 is down",
    ]


def test_every_episode_is_logged():
    throttle = Throttle()
    assert all(throttle.lines(record(f"Saved {n}", logging.INFO, module="notices"), n) for n in range(200))


@pytest.mark.real_time  # a process that ends waits only a moment for its log
def test_each_line_of_a_traceback_carries_its_journal_priority():
    script = (
        "import logging; from recorder.daemon.logs import start_logging; start_logging()\n"
        "try: 1 / 0\n"
        "except Exception: logging.getLogger('recorder').exception('broken')"
    )
    env = {**os.environ, "JOURNAL_STREAM": "1:2"}
    text = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True).stderr
    assert re.fullmatch(r"<3>broken\n(<3>.*\n)+<3>ZeroDivisionError.*\n", text)
