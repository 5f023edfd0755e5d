"""`recorder doctor --move`: a trial on a daemon, and the report of it. See docs/setup.md."""

import contextlib
import dataclasses
import math
import platform
import tempfile
from collections.abc import Callable, Iterator
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import msgspec

from recorder import __version__
from recorder.bus.control import ControlError, NoDaemon, call
from recorder.bus.messages import Health
from recorder.bus.runtime import runtime_dir
from recorder.device.driver import Finding
from recorder.rig.file import Rig
from recorder.setup.doctor.assumptions import judge
from recorder.setup.doctor.checks import Result
from recorder.setup.doctor.trial import RUN_UP_M, RUN_UP_M_S, TURN_RAD, run_trial
from recorder.setup.own_daemon import running_daemon


def question(rig: Rig) -> str:
    arms = " and ".join(each.name for each in rig.movers)
    gripper = any(arm.has_gripper for arm in rig.of_kind("arm"))
    return (
        f"This enables {arms}, which stops any program on the robot"
        + " and may open and close the gripper" * gripper
        + f". The tool then moves sideways and up by at most {RUN_UP_M * 1e3:g} mm, at "
        f"{RUN_UP_M_S * 1e3:g} mm/s or less, and turns by {math.degrees(TURN_RAD):.0f} degrees. "
        "Is it free, and is your hand on the emergency stop?"
    )


@contextlib.contextmanager
def _daemon(rig: Rig) -> Iterator[Path]:
    """The one that is running, or else one of our own where `recorder disable` will find it."""
    folder = runtime_dir()
    try:
        status = call("status", folder)
    except NoDaemon:
        with (
            tempfile.TemporaryDirectory(prefix="recorder-") as scratch,
            running_daemon(rig.file, Path(scratch), folder),
        ):
            yield folder
        return
    if status.get("episode") or any(
        d.get("control") in ("policy", "replay", "home") for d in status["devices"].values()
    ):
        raise ControlError("The rig is in use. Stop the episode or the policy, and try again.")
    yield folder


def prove(rig: Rig, wait_s: float, say: Callable[[str], None]) -> tuple[list[Result], dict[str, Any]]:
    """The findings, and the evidence for the report."""
    try:
        with _daemon(rig) as folder:
            trace = run_trial(rig, folder, wait_s, say)
    except ControlError as error:
        return [("rig", Finding("move", "fail", str(error), "See docs/troubleshooting.md."))], {}
    assumptions = judge(rig, trace)
    results = [(name, assumption.finding()) for name, assumption in assumptions]
    for name, device in trace.status["devices"].items():
        results += [(name, Finding(w["code"], "warn", w["what"], w["fix"])) for w in device["warnings"]]
    if trace.error:
        results.insert(0, ("rig", Finding("move", "fail", trace.error, "See docs/troubleshooting.md.")))
    return results, {
        "assumptions": [{"subject": name, **dataclasses.asdict(each)} for name, each in assumptions],
        "devices": trace.facts,
        "notices": trace.status["notices"],
        "phases_ns": trace.phases,
        "messages": [message for message in trace.messages if not isinstance(message, Health)],
    }


def measured_keys(evidence: dict[str, Any]) -> dict[tuple[str, ...], Any]:
    """What the trial found that the rig file should say, as `set_values` takes it."""
    return {
        ("devices", assumption["subject"], key): value
        for assumption in evidence.get("assumptions", ())
        for key, value in assumption["figures"].get("rig_keys", {}).items()
    }


def write_report(file: Path, rig: Rig, checks: list[dict[str, Any]], evidence: dict[str, Any]) -> None:
    """One JSON file. It has no pictures, and the rig is without its console's token."""
    report = {
        "recorder": __version__,
        "system": f"{platform.platform()}, Python {platform.python_version()}",
        "packages": {package.name: package.version for package in distributions()},
        "rig": rig.resolved(),
        "checks": checks,
        **evidence,
    }
    file.write_bytes(msgspec.json.encode(report))
