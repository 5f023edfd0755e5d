"""One job's process. `children.run_jobs` starts it."""

import contextlib
import os
import pickle
import signal
from pathlib import Path
from typing import Any

import msgspec

from recorder.device.driver import Arm, SetupError
from recorder.device.settings import Launch, load_driver
from recorder.schema.problems import Problem
from recorder.schema.streams import Stream
from recorder.setup.children import JobResult


def _work(job: dict[str, Any], folder: Path, report: JobResult, cleanup: contextlib.ExitStack) -> None:
    if job["do"] == "disk":
        from recorder.setup.doctor.disk import rehearse

        rig = pickle.loads(Path(job["rig"]).read_bytes())
        report.figures = rehearse(rig, Path(job["scratch"]), folder)
        return
    if job["do"] == "discover":
        driver_type = load_driver(job["driver"])
        report.found = list(driver_type.discover(job["host"] if issubclass(driver_type, Arm) else None))
        return
    from recorder.setup.doctor.probe import probe

    driver = (launch := msgspec.convert(job["launch"], Launch)).driver()
    cleanup.callback(driver.close)
    probe(driver, launch.settings, msgspec.convert(job["stream"], Stream), job["wait_s"], report)


def run_job(job: dict[str, Any], result: Path) -> None:
    folder, report, cleanup = result.parent, JobResult(), contextlib.ExitStack()
    try:
        _work(job, folder, report, cleanup)
    except Exception as error:
        report.error, report.needs_setup = Problem.of(error, "down"), isinstance(error, SetupError)
    draft = result.with_suffix(".draft")
    draft.write_bytes(msgspec.json.encode(report))
    draft.replace(result)
    signal.alarm(2)
    with contextlib.suppress(Exception):
        cleanup.close()
    os._exit(0)  # vendor destructors hang or crash
