"""Checks of the computer itself: the user, priorities and the CPU."""

import contextlib
import grp
import os
import pwd
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from recorder.device.driver import Finding
from recorder.device.process.priority import SERVO_PRIORITY

_CPU_FAIL, _CPU_WARN = 0.85, 0.6  # shares of the cores; the rest is for the servo loop, daemon and console
_USUAL_WEIGHTS = {"": ("cpu.weight", 100), "cpu": ("cpu.shares", 1024)}  # in cgroup versions 2 and 1
_CPU_FIX = "Lower the cameras' size or fps, turn off depth, use the jpeg codec, or use a faster computer."


def user() -> Finding:
    name, groups = str(os.geteuid()), []
    with contextlib.suppress(KeyError):
        name = pwd.getpwuid(os.geteuid()).pw_name
    for gid in sorted({os.getegid(), *os.getgroups()}):
        with contextlib.suppress(KeyError):
            groups.append(grp.getgrgid(gid).gr_name)
    text = f"every check runs as {name} (groups: {', '.join(groups)}); a service's account may differ"
    if os.geteuid() == 0:
        return Finding("user", "warn", text, "Root may open anything. Check as the user who will record.")
    return Finding("user", "ok", text)


def may_run_in_real_time() -> bool:
    granted = []

    def attempt() -> None:  # the policy is the thread's own, and ends with it
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(SERVO_PRIORITY))
            granted.append(True)

    thread = threading.Thread(target=attempt)
    thread.start()
    thread.join()
    return bool(granted)


def judge_realtime(granted: bool, *, is_weighted: bool = False) -> Finding:
    if granted:
        return Finding("realtime", "ok", "the servo loop gets real-time priority")
    fix = (
        f"Use `recorder install-service`, or put `USER - rtprio {SERVO_PRIORITY}`, with your user name, "
        "in /etc/security/limits.d/recorder.conf and log in again."
    )
    if is_weighted:
        fix = (
            "A kernel with CONFIG_RT_GROUP_SCHED refuses it to a service that has a weight. Put `CPUWeight=` "
            "under [Service] with `sudo systemctl edit robot-recorder`, and restart the service."
        )
    return Finding("realtime", "warn", "no real-time priority, so load can delay the servo loop", fix)


def cpu_weight(pid: int, root: Path = Path("/")) -> float:
    """How many times the usual weight its control group has, at the top, where all programs compete."""
    with contextlib.suppress(OSError):
        for line in (root / f"proc/{pid}/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            for hierarchy in _USUAL_WEIGHTS.keys() & controllers.split(","):
                name, usual = _USUAL_WEIGHTS[hierarchy]
                if (file := root / "sys/fs/cgroup" / hierarchy / group.split("/")[1] / name).exists():
                    return int(file.read_text()) / usual
    return 1.0


def judge_priority(weight: float | None) -> Finding:
    """`weight` is the running daemon's."""
    if weight is None:
        return Finding("priority", "skip", "no daemon runs; only the system service goes ahead of other work")
    if weight > 1:
        return Finding("priority", "ok", f"recording has {weight:.3g} times the weight of other work")
    text = "recording does not get the processor and the disk ahead of all other work, so load can end a take"
    return Finding("priority", "warn", text, "Run the rig as a system service: `recorder install-service`.")


def cores() -> float:
    count: float = len(os.sched_getaffinity(0))
    with contextlib.suppress(OSError, ValueError):  # a container's quota; "max" is none
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        count = min(count, int(quota) / int(period))
    return count


def cores_used(pids: Sequence[int], window_s: float = 1.0) -> float | None:
    """By those of these processes that last the window. None if all are hidden from this user."""

    def ticks() -> dict[int, int]:
        used = {}
        for pid in pids:
            with contextlib.suppress(OSError):
                row = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
                used[pid] = int(row[11]) + int(row[12])
        return used

    start_s, before = time.monotonic(), ticks()
    time.sleep(window_s)
    spent = [count - before[pid] for pid, count in ticks().items() if pid in before]
    return sum(spent) / os.sysconf("SC_CLK_TCK") / (time.monotonic() - start_s) if spent else None


def judge_cpu(loads: Mapping[str, Mapping[str, float]], available: float, missing: Iterable[str]) -> Finding:
    """`loads` gives each part's `cores`, and for a camera the `thread_cores` that cannot be shared out."""
    if not loads:
        return Finding("cpu", "skip", "nothing could be measured")
    total = sum(load["cores"] for load in loads.values())
    parts = ", ".join(f"{name} {load['cores']:.2f}" for name, load in loads.items())
    text = f"needs {total:.2f} of {available:g} cores ({parts})"
    if slow := [name for name, load in loads.items() if load.get("thread_cores", 0) > 1]:
        return Finding("cpu", "fail", f"{text}; a frame of {slow[0]} takes longer than its period", _CPU_FIX)
    if total > available * _CPU_WARN:
        return Finding("cpu", "fail" if total > available * _CPU_FAIL else "warn", text, _CPU_FIX)
    if names := ", ".join(missing):
        return Finding("cpu", "skip", f"{text}, but {names} could not be measured")
    return Finding("cpu", "ok", text)
