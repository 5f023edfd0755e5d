"""`recorder doctor`: which checks run, and in what order. See docs/setup.md."""

import shlex
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from recorder.align.trigger import gap_s, offsets_ns, out_of_step
from recorder.bus.control import ControlError, call
from recorder.daemon.episode.record_gate import unknown_delay
from recorder.device.driver import Finding
from recorder.device.process.lifeline import BLOCKING_CALL_S
from recorder.rig import arrays
from recorder.rig.file import DatasetSettings, Rig, load_rig
from recorder.rig.text import RigError
from recorder.schema.errors import UserError
from recorder.schema.problems import Problem
from recorder.setup.children import JobResult, discover, run_jobs
from recorder.setup.doctor import disk, machine, world
from recorder.setup.doctor.probe import UNKNOWN_DELAY
from recorder.setup.headset import judge_link
from recorder.store import DatasetError
from recorder.store.format.layout import LayoutMismatch, check_layout

Result = tuple[str, Finding]  # the subject is a device, a driver, "machine", "daemon", "headset" or "rig"
Loads = dict[str, dict[str, float]]
STATUS_TIMEOUT_S = 5.0
_REPLUG = "Check its cable and power, replug it, and try again."


def examine(
    config: Path | None, *, wait_s: float, say: Callable[[str], None], drawing: Path | None = None
) -> list[Result]:
    with tempfile.TemporaryDirectory(prefix="recorder-doctor-") as folder:
        return list(_examine(config, Path(folder), wait_s, say, drawing))


def _examine(
    config: Path | None, folder: Path, wait_s: float, say: Callable[[str], None], drawing: Path | None
) -> Iterator[Result]:
    yield "machine", machine.user()
    rig, status, devices_free = None, None, False
    if config is None:
        yield "rig", Finding("file", "skip", "there is no rig.toml here; `recorder init` writes one")
    else:
        try:
            loaded = load_rig(config)
            arrays.layout(loaded)
            rig = loaded
            yield "rig", Finding("file", "ok", f"{config} loads")
        except (RigError, DatasetError) as error:
            yield "rig", _failure("file", error, "Correct the file, or write one with `recorder init`.")
    try:
        status = call("status", timeout_s=STATUS_TIMEOUT_S)
    except ControlError as error:
        devices_free = shows_no_daemon(error)
        if not devices_free:
            yield (
                "daemon",
                Finding(
                    "status", "fail", f"No device was opened. {error.what}", error.fix or "Check its log."
                ),
            )

    loads: Loads = {}
    states = status["devices"] if status and rig and _runs(status, rig) else {}
    if status:
        yield from _from_daemon(status, rig)
        pids = [status["pid"], *filter(None, (device["pid"] for device in status["devices"].values()))]
        if (used := machine.cores_used(pids)) is not None:
            loads["the daemon and its drivers"] = {"cores": used}
    elif devices_free:
        yield from _from_devices(rig, folder, wait_s, say, loads, states) if rig else _from_drivers(folder)
    granted = [
        d["realtime"] for d in (status or {}).get("devices", {}).values() if d.get("realtime") is not None
    ]
    weight = machine.cpu_weight(status["pid"]) if status else None
    is_granted = all(granted) if granted else machine.may_run_in_real_time()
    yield "machine", machine.judge_realtime(is_granted, is_weighted=bool(granted and weight and weight > 1))
    yield "machine", machine.judge_priority(weight)
    if rig is None:
        yield "machine", disk.judge_space(str(Path.cwd()), DatasetSettings().min_free_gb, None)
        return
    if rig.hands:
        yield "headset", judge_link(rig, is_served=not devices_free)
    if any(arm.moves for arm in rig.of_kind("arm")):
        yield "rig", world.drawing(rig, states, drawing)
    busy = bool(status["episode"] if status and "episode" in status else not status and not devices_free)
    yield from _from_dataset(rig, folder, busy, loads)
    parts = (
        ["the daemon and its drivers"]
        if status
        else [d.name for d in (*rig.of_kind("camera"), *rig.of_kind("sensor"))]
    )
    missing = [name for name in parts + ["the writer"] * (not busy) if name not in loads]
    yield "machine", machine.judge_cpu(loads, machine.cores(), missing)


def shows_no_daemon(error: ControlError) -> bool:
    """One that is hung, or another user's, still holds the devices and may be driving the arm."""
    return isinstance(error.__cause__, (FileNotFoundError, ConnectionRefusedError))


def _failure(check: str, trouble: Problem | UserError, fallback_fix: str, *, fatal: bool = True) -> Finding:
    return Finding(check, "fail" if fatal else "warn", trouble.what, trouble.fix or fallback_fix)


def _from_drivers(folder: Path) -> Iterator[Result]:
    for driver, report in discover(folder).items():
        if report.error and report.needs_setup:  # with no rig, nothing says that it is needed
            yield driver, _failure("library", report.error, "Reinstall it.", fatal=False)
        elif report.error:
            yield driver, _failure("device", report.error, _REPLUG)
        else:
            yield driver, Finding("library", "ok", "loads")
        for found in report.found:
            if found.problem:
                yield (
                    driver,
                    Finding("device", "fail", f"{found.description}: {found.problem}", found.fix or _REPLUG),
                )
            else:
                yield driver, Finding("device", "ok", f"found {found.description}")


def probe_jobs(rig: Rig, names: Iterable[str], folder: Path, wait_s: float) -> dict[str, dict[str, Any]]:
    """Each opens one of these devices and listens to it. A puck has `wait_s` to be moved."""
    started_ns, streams = time.monotonic_ns(), {stream.name: stream for stream in arrays.streams(rig)}
    return {
        name: {
            "do": "probe",
            "python": rig.devices[name].python,
            "launch": rig.launch(rig.devices[name], folder, started_ns),
            "stream": streams[name],
            "wait_s": wait_s,
        }
        for name in names
    }


def _from_devices(
    rig: Rig, folder: Path, wait_s: float, say: Callable[[str], None], loads: Loads, states: dict[str, Any]
) -> Iterator[Result]:
    def ask() -> None:
        for puck in rig.of_kind("teleop"):
            real = puck.steers and not puck.description.simulated
            if wait_s and real and (folder / f"{puck.name}.ready").exists():
                say(f"Move the puck ({puck.name}) within {wait_s:g} s, unless another program obeys it.")

    reports = run_jobs(
        probe_jobs(rig, rig.devices, folder, wait_s), folder, BLOCKING_CALL_S + 5 + wait_s, ask
    )
    for name, report in reports.items():
        optional, states[name] = rig.devices[name].settings.optional, report.state
        if master := rig.masters.get(name):
            offsets = offsets_ns(report.exposures_ns, reports[master].exposures_ns)
            report.findings.append(_judge_sync(name, master, gap_s(offsets, rig.devices[name].options.fps)))
        for finding in _device_findings(report):
            if finding.check == "timing" and not any(each.has_tool for each in rig.devices.values()):
                continue
            # The daemon records without an optional device, but does not start with a misconfigured one.
            if finding.status == "fail" and optional and not report.needs_setup:
                finding = Finding(finding.check, "warn", f"{finding.text} (it is optional)", finding.fix)
            yield name, finding
        if "cores" in report.figures:
            loads[name] = report.figures


def _judge_sync(follower: str, master: str, gap: float | None) -> Finding:
    if gap is None:
        return Finding("sync", "skip", f"it or {master} gave too few frames")
    if problem := out_of_step(follower, master, gap):
        return _failure("sync", problem, "", fatal=False)
    return Finding(
        "sync", "ok", f"its exposures coincide with those of {master}, within {abs(gap) * 1e3:.2f} ms"
    )


def _device_findings(report: JobResult) -> list[Finding]:
    if not report.error:
        return report.findings
    others = [finding for finding in report.findings if finding.check != "device"]
    return [_failure("device", report.error, _REPLUG), *others]


def _runs(status: dict[str, Any], rig: Rig) -> bool:
    running = {name: device["driver"] for name, device in status["devices"].items()}
    return running == {name: device.settings.driver for name, device in rig.devices.items()}


def _from_daemon(status: dict[str, Any], rig: Rig | None) -> Iterator[Result]:
    """Nobody is asked to move the puck here: it might drive the arm."""
    yield "daemon", Finding("status", "ok", f"pid {status['pid']} holds the devices, so its status is used")
    text = "USB speed, the puck's movement, remote control and registers are checked only with no daemon"
    yield "daemon", Finding("probes", "skip", text)
    if rig and not _runs(status, rig):
        text = f"it runs other devices than those of {rig.file}, which were not checked"
        yield "daemon", Finding("rig", "fail", text, "Run `recorder shutdown`, and check again.")
    for name, device in status["devices"].items():
        if device["problem"]:
            yield name, _failure("device", Problem(**device["cause"]), _REPLUG, fatal=not device["optional"])
        else:
            yield name, Finding("device", "ok", f"healthy, at {device['rate_hz']:g} Hz")
        if str(unknown_delay(name)) in status["refusals"]:
            yield name, UNKNOWN_DELAY
        if "sync_s" in device:
            yield name, _judge_sync(name, device["master"], device["sync_s"])
        for warning in device["warnings"]:
            yield name, Finding(warning["code"], "warn", warning["what"], warning["fix"])
        if device.get("gate") == "latched":
            fix = "Remove the cause, then run `recorder reset`."
            yield name, Finding("gate", "fail", f"latched: {device['gate_reason']}", fix)


def _from_dataset(rig: Rig, folder: Path, busy: bool, loads: Loads) -> Iterator[Result]:
    path, bytes_s = rig.dataset.path, None
    try:
        check_layout(path, arrays.layout(rig))
        yield "rig", Finding("dataset", "ok", f"{path} can take this rig's episodes")
    except DatasetError as error:
        if isinstance(error, LayoutMismatch):
            error.advise(shlex.join(["recorder", "run", "--config", str(rig.file), "--dataset"]))
        yield "rig", _failure("dataset", error, "Change dataset.path.")
    space, files_s = disk.judge_space(path, rig.dataset.min_free_gb, None), 0.0
    if busy or space.status == "fail":
        why = "an episode may be under way" if busy else "the disk is too full"
        yield "machine", Finding("disk_speed", "skip", f"not tried, as {why}")
    else:
        report = disk.measure(rig, folder)
        yield "machine", disk.judge_speed(rig, report)
        if not report.error:
            loads["the writer"], bytes_s = report.figures, report.figures["bytes_s"]
            files_s = report.figures["files_s"]
    yield "machine", disk.judge_space(path, rig.dataset.min_free_gb, bytes_s, files_s)
