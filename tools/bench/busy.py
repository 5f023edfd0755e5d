"""Takes beside other programs, with none of the priority that the service gives."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from .reading import filmed
from .rigs import daemon_on, memory_mb, rig_text
from .stalls import watch_stalls
from .workload import CACHE

NEIGHBOURS = Path(__file__).with_name("neighbours.py")


@contextlib.contextmanager
def _running(*commands, **options):
    """Each has a session of its own, as it would in another terminal."""
    others = [subprocess.Popen(command, start_new_session=True, **options) for command in commands]
    try:
        yield others
        assert all(other.poll() is None for other in others), "a program ended before the takes did"
    finally:
        for other in others:
            with other, contextlib.suppress(ProcessLookupError):
                os.killpg(other.pid, signal.SIGKILL)


def _take(daemon, seconds):
    """Returns its verdict, the most seconds that were not durable, and the daemon's most MB."""
    at_risk_s = most_mb = 0
    daemon.start()
    while (status := daemon.status())["episode"] and status["episode"]["elapsed_s"] < seconds:
        at_risk_s = max(at_risk_s, status["episode"]["not_durable_s"])
        most_mb = max(most_mb, memory_mb(daemon.process.pid))
        time.sleep(0.25)
    verdict = daemon.call("stop") if status["episode"] else status["last_episode"]
    print(f"  {verdict['status']}, {verdict['steps']} steps: {verdict['reason']}; {verdict['warnings']}")
    return verdict, at_risk_s, most_mb


def _beside(folder, report, what, rig, commands, seconds):
    with daemon_on(folder, rig) as daemon:
        daemon.record()  # so that its encoders have finished starting
        with _running(*commands):
            verdict, at_risk_s, most_mb = _take(daemon, seconds)
    complete_s = verdict["duration_s"] * (verdict["status"] == "complete")
    report(f"{what}: seconds of a complete take", complete_s, least=seconds - 1)
    report(f"{what}: the most seconds not durable", at_risk_s, most=3)
    report(f"{what}: the daemon's most MB", most_mb, most=300)


def busy_disk(folder, report, seconds=60):
    loop = 'while dd if=/dev/zero of="$0" bs=1M count=2000 conv=fsync status=none; do :; done'
    _beside(folder, report, "beside dd", rig_text(3), [["sh", "-c", loop, folder / "zeros"]], seconds)


def busy_cores(folder, report, seconds=60):
    spinners = [[sys.executable, "-c", "while True: pass"]] * 2
    _beside(folder, report, "three h264 cameras beside two spinners", rig_text(3, "h264"), spinners, seconds)


def busy_takes(folder, report, takes=20, seconds=15):
    """Default takes, while two programs start one browser after another and a third trains."""
    jobs = (["browse"], ["browse"], ["train", filmed(folder).path])
    commands = [[sys.executable, NEIGHBOURS, *job] for job in jobs]
    env = {**os.environ, "PYTHONPATH": str(CACHE.parent), "TMPDIR": str(folder)}
    verdicts = []
    with (
        daemon_on(folder, rig_text(3)) as daemon,
        _running(*commands, env=env, stdout=subprocess.PIPE, bufsize=0) as others,
        watch_stalls() as stalls,
    ):
        assert all(other.stdout.read(1) for other in others), "a program failed to start"
        for _ in range(takes):
            daemon.call("reset")  # a latch costs its own take, and not the rest
            verdicts.append(_take(daemon, seconds)[0])
        *browsers, batches = (len(other.stdout.read(65536)) for other in others)
    print(f"  meanwhile {sum(browsers)} browsers started, and {batches} batches were trained on")
    print(f"  stalls of the machine itself (core, seconds): {stalls}")
    complete = sum(verdict["status"] == "complete" for verdict in verdicts)
    report(f"complete takes of {takes} beside browsers and a trainer", complete, least=takes)
