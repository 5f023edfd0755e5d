"""The real daemon on workload W, and what its process tree costs."""

import contextlib
import os
import re
import time
from pathlib import Path

from tests.rig import Daemon

from .workload import CACHE, clip_path

ARM = '[devices.robot]\ndriver = "sim-arm"\nrate_hz = 500\n[devices.teleop]\ndriver = "sim-teleop"\n'


def rig_text(cameras, codec="jpeg", width=640, height=480, depth=False):
    """With every limit at its default."""
    text = ""
    for index in range(cameras):
        for is_depth in {False, depth}:
            clip_path(index, width, height, depth=is_depth)
        text += f'[devices.camera_{index}]\ndriver = "workload"\ncodec = "{codec}"\n'
        text += f"width = {width}\nheight = {height}\ndepth = {str(depth).lower()}\n"
        text += "check_view = false\n"  # its picture pans
    return text + ARM


def plugin_path():
    info = CACHE / "plugin" / "workload-0.dist-info"
    info.mkdir(parents=True, exist_ok=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: workload\nVersion: 0\n")
    (info / "entry_points.txt").write_text(
        "[recorder.drivers]\nworkload = tools.bench.camera:WorkloadCamera\n"
        "unchecked-ur = tools.bench.unchecked_arm:UncheckedArm\n"
    )
    return info.parent


def daemon_on(folder, rig, env=None, **options):
    os.sync()  # so that an earlier run's writing is not this one's trouble
    return Daemon(
        folder, rig, env={"PYTHONPATH": f"{plugin_path()}:{CACHE.parent}", **(env or {})}, **options
    )


def tree(pid):
    children = [
        int(c) for file in Path(f"/proc/{pid}/task").glob("*/children") for c in file.read_text().split()
    ]
    return [pid, *(descendant for child in children for descendant in tree(child))]


def names(daemon):
    known = {device["pid"]: name for name, device in daemon.status()["devices"].items()}
    return {pid: known.get(pid, f"encoder {pid}") for pid in tree(daemon.process.pid)} | {
        daemon.process.pid: "daemon"
    }


def cpu_s(pid):
    """User and system time of every thread."""
    return time.clock_gettime(~pid << 3 | 2)  # the id that clock_getcpuclockid gives


def memory_mb(pid):
    """Resident memory, without the workload's own frames."""
    total_kb, counted = 0, True
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{pid}/smaps").read_text().splitlines():
            if re.match(r"[0-9a-f]+-", line):
                counted = not line.endswith(".raw")
            elif line.startswith("Rss:") and counted:
                total_kb += int(line.split()[1])
    return total_kb / 1000


def record(daemon, seconds):
    """One episode. Returns each process's share of a core, its memory over time, and the verdict."""
    daemon.start()
    processes = names(daemon)
    start_s, before_s = time.monotonic(), {pid: cpu_s(pid) for pid in processes}
    memory = {name: [] for name in processes.values()}
    for tenth in range(1, 11):
        time.sleep(max(start_s + seconds * tenth / 10 - time.monotonic(), 0))
        for pid, name in processes.items():
            memory[name].append(memory_mb(pid))
        if not (status := daemon.status())["episode"]:
            break
    verdict = daemon.call("stop") if status["episode"] else status["last_episode"]
    elapsed_s = time.monotonic() - start_s
    return (
        {name: (cpu_s(pid) - before_s[pid]) / elapsed_s for pid, name in processes.items()},
        memory,
        verdict,
    )
