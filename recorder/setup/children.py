"""Run jobs side by side, each in a process with a deadline: vendor libraries and disks hang and crash."""

import subprocess
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from recorder import child
from recorder.device.driver import Driver, Finding, Found
from recorder.device.process.lifeline import BLOCKING_CALL_S
from recorder.device.settings import driver_names, load_driver
from recorder.schema.problems import Problem


class JobResult(msgspec.Struct, kw_only=True):
    """What one job learnt. A job that fails keeps what it had."""

    error: Problem | None = None
    needs_setup: bool = False  # a library is missing, or the device cannot do what the rig asks
    found: list[Found] = []
    findings: list[Finding] = []
    figures: dict[str, float] = {}
    exposures_ns: list[int] = []  # a camera's last few
    state: dict[str, Any] = {}  # an arm's, by the keys of its status


def run_jobs(
    jobs: Mapping[str, Mapping[str, Any]],
    folder: Path,
    timeout_s: float = BLOCKING_CALL_S,
    on_go: Callable[[], None] = lambda: None,
) -> dict[str, JobResult]:
    """A job may make `<name>.ready`. `go` appears when every job has done so or has ended.

    A job's `python` is the interpreter that runs it.
    """
    deadline_s, quiet = time.monotonic() + timeout_s, subprocess.DEVNULL
    running: dict[str, child.Child] = {}
    try:
        for name, job in jobs.items():
            running[name] = child.start(
                "recorder.setup.job:run_job",
                job,
                folder / f"{name}.json",
                name=name,
                python=job.get("python"),
                stdout=quiet,
                stderr=quiet,
            )
        # One device that hangs as it opens must leave the others time to be measured.
        go_s: float | None = time.monotonic() + min(timeout_s / 2, BLOCKING_CALL_S)
        while (
            alive := [n for n, p in running.items() if p.poll() is None]
        ) and time.monotonic() < deadline_s:
            if go_s and (time.monotonic() > go_s or all((folder / f"{n}.ready").exists() for n in alive)):
                go_s = None
                (folder / "go").touch()
                on_go()
            time.sleep(0.02)
        return {name: _report(folder / f"{name}.json", p.poll(), timeout_s) for name, p in running.items()}
    finally:
        for process in running.values():
            child.stop(process)


def _report(file: Path, code: int | None, timeout_s: float) -> JobResult:
    if file.exists():
        return msgspec.json.decode(file.read_bytes(), type=JobResult)
    if code is None:
        return JobResult(error=Problem("down", f"it hung, and was ended after {timeout_s:g} s"))
    return JobResult(error=child.why_ended("it crashed, and", code))


def discover(folder: Path, host: str | None = None) -> dict[str, JobResult]:
    """By driver. Only those with a `discover` of their own are asked."""
    jobs = {
        f"driver.{index}": {"do": "discover", "driver": name, "host": host}
        for index, name in enumerate(driver_names())
        if _can_discover(name)
    }
    return {str(jobs[name]["driver"]): report for name, report in run_jobs(jobs, folder).items()}


def _can_discover(name: str) -> bool:
    try:
        return next(base for base in load_driver(name).__mro__ if "discover" in vars(base)) is not Driver
    except Exception:
        return True  # its job will say what is wrong with it
