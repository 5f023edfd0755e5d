"""Open one device, listen to it, and judge what it gives. Runs in a job's process, and commands nothing."""

import math
import statistics
import time
from collections import deque
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import msgspec

from recorder.bus.messages import Sample
from recorder.daemon.devices.monitor import LEAST_RATE_SHARE, Monitor
from recorder.device.driver import (
    Actuator,
    Arm,
    Camera,
    Driver,
    Finding,
    InputDriver,
    MovingDriver,
    Sensor,
    Teleop,
    gripper_of,
)
from recorder.device.poses import ToolPoses
from recorder.device.process.camera_loop import CameraReader
from recorder.device.process.priority import run_in_real_time
from recorder.device.process.sensor_loop import SensorReader
from recorder.device.process.values import part_values, state_sizes, state_values
from recorder.device.settings import CameraSettings, Settings, actuator_space
from recorder.motion.sources import input_kinds
from recorder.schema.streams import Stream
from recorder.setup.children import JobResult

WINDOW_S = 2.0
_LEAST_INPUT_HZ = 15  # any slower, and the default input_timeout_s passes between two readings
_RATE_FIX = "Shorten the exposure or add light, give it a USB 3 port of its own, or lower its size or fps."
# It is no failure, since one would keep `doctor --move` from measuring the delay.
UNKNOWN_DELAY = Finding(
    "timing",
    "warn",
    "it does not say when its frames are exposed and has no latency_s, so no episode will start",
    "Measure it with `recorder doctor --move`, or with `recorder calibrate latency --write`.",
)


def probe(driver: Driver, settings: dict[str, Any], stream: Stream, wait_s: float, report: JobResult) -> None:
    facts = driver.open()
    named = (facts.get(key) for key in ("model", "serial", "host", "path"))
    report.findings.append(Finding("device", "ok", " ".join(["opened", *map(str, filter(None, named))])))
    report.findings += driver.diagnose()
    try:
        if isinstance(driver, Camera):
            _camera(driver, settings, stream, report)
        elif isinstance(driver, Arm):
            _arm(driver, settings, stream, report)
        elif isinstance(driver, Actuator):
            _actuator(driver, stream, report)
        elif isinstance(driver, Sensor):
            reader = SensorReader(driver, msgspec.convert(settings, Settings))
            _listen(driver, stream, reader.read, "Check its link, or set rate_hz to what it gives.", report)
        elif isinstance(driver, Teleop):
            _teleop(driver, wait_s, report)
        elif isinstance(driver, InputDriver):
            _steady_input(driver, report)
    finally:
        report.findings += driver.live_findings()


def _await_go(driver: Driver, drain: Callable[[], object]) -> None:
    """Measure with every other device running, since they share the USB bus and the CPU."""
    folder = driver.context.runtime_dir
    (folder / f"{driver.context.name}.ready").touch()
    while not (folder / "go").exists():
        drain()


def _listen(
    driver: Driver, stream: Stream, read: Callable[[float], Any], fix: str, report: JobResult
) -> list[Any]:
    """Judge a stream as the daemon would. Returns the last few messages that fitted it."""
    monitor, window_s, give_up_s = Monitor(stream), max(WINDOW_S, 4 / stream.rate_hz), time.monotonic() + 6
    while read(0.1) is None and time.monotonic() < give_up_s:
        pass
    _await_go(driver, lambda: read(0.02))
    arrivals_s, messages, misfit = [], deque[Any](maxlen=16), None
    end_s, cpu_s, thread_s = time.monotonic() + window_s, time.process_time(), time.thread_time()
    while time.monotonic() < end_s:
        if (message := read(0.1)) and monitor.accept(message):
            arrivals_s.append(message.arrival_ns / 1e9)
            messages.append(message)
        misfit = monitor.misfit or misfit
    if misfit:
        status: Any = "warn" if monitor.malformed < len(arrivals_s) else "fail"
        report.findings.append(
            Finding("shape", status, f"its driver {misfit}", "Correct the driver, or its extras().")
        )
    if not (count := len(arrivals_s)):
        report.findings += [] if misfit else [judge_rate(0, stream, fix)]
        return []
    # Over the whole window if the messages stopped part-way. Of an arm only the newest state is read, so our
    # own pauses lose some, and the median gap is fairer.
    rate_hz = (count - 1) / max(arrivals_s[-1] - arrivals_s[0], window_s - 2 / stream.rate_hz)
    if isinstance(driver, MovingDriver) and count > 1:
        rate_hz = 1 / statistics.median(b - a for a, b in pairwise(arrivals_s))
    report.findings.append(judge_rate(rate_hz, stream, fix))
    # What the full rate would cost, since a starved process uses less than it needs.
    report.figures["cores"] = (time.process_time() - cpu_s) / count * stream.rate_hz
    report.figures["thread_cores"] = (time.thread_time() - thread_s) / count * stream.rate_hz
    return list(messages)


def judge_rate(rate_hz: float, stream: Stream, fix: str) -> Finding:
    text = f"{rate_hz:.1f} Hz delivered, of {stream.rate_hz:g}"
    if rate_hz < stream.rate_hz * LEAST_RATE_SHARE[stream.kind]:
        return Finding("rate", "fail", text, fix)
    slightly_slow = stream.kind == "camera" and rate_hz < stream.rate_hz * 0.97
    return Finding("rate", "warn", text, fix) if slightly_slow else Finding("rate", "ok", text)


def _camera(camera: Camera, settings: dict[str, Any], stream: Stream, report: JobResult) -> None:
    reader = CameraReader(camera, msgspec.convert(settings, CameraSettings))
    if not (frames := _listen(camera, stream, reader.read, _RATE_FIX, report)):
        return
    report.exposures_ns = [frame.capture_ns for frame in frames if not frame.clock_fallback]
    if not reader.timing.is_known:
        report.findings.append(UNKNOWN_DELAY)
    if frames[-1].dark:
        report.findings.append(Finding("picture", "warn", "black", "Uncover the lens, or add light."))
        return
    if sum(frame.frozen for frame in frames) > len(frames) / 2:
        report.findings.append(Finding("picture", "fail", "frozen on one image", "Replug the camera."))
    for declared, encoded in ((stream.image, frames[-1].image), (stream.depth, frames[-1].depth)):
        if declared:  # for the trial of the disk
            (camera.context.runtime_dir / f"{declared.key}.frame").write_bytes(encoded)


def _last_state(
    driver: MovingDriver,
    values_of: Callable[[Any], dict[str, Any]],
    stream: Stream,
    report: JobResult,
    complete: Callable[[Any], Any] = lambda state: state,
) -> Any:
    latest = None

    def read(_: float) -> Sample | None:
        nonlocal latest
        time.sleep(0.5 / stream.rate_hz)
        if (state := driver.read()) is None:
            return None
        latest, now_ns = complete(state), time.monotonic_ns()
        return Sample(stream=stream.name, capture_ns=now_ns, arrival_ns=now_ns, values=values_of(latest))

    run_in_real_time()  # as under the daemon
    _listen(
        driver, stream, read, "Use a wired link straight to the controller, and close other programs.", report
    )
    return latest


def _actuator(actuator: Actuator, stream: Stream, report: JobResult) -> None:
    space, extras = actuator_space(actuator), {extra.name: extra for extra in actuator.extras()}
    if state := _last_state(actuator, lambda state: part_values(state, space, extras), stream, report):
        report.findings.append(_judge_mode(state.stop))


def _judge_mode(stop: str | None) -> Finding:
    if stop:
        return Finding("mode", "fail", stop, "Clear it on the robot.")
    return Finding("mode", "ok", "running, with no safety stop")


def _arm(arm: Arm, settings: dict[str, Any], stream: Stream, report: JobResult) -> None:
    sizes, extras = state_sizes(arm), {extra.name: extra for extra in arm.extras()}
    complete = ToolPoses(arm, math.inf).complete  # nothing is commanded, so no speed applies
    if state := _last_state(arm, lambda state: state_values(state, sizes, extras), stream, report, complete):
        report.findings += judge_arm(state.stop, state.pose, settings["safety"])
        report.state = {key: list(map(float, getattr(state, key))) for key in ("joint", "pose")}
        stated = arm.controller_settings()
        report.state["controller"] = {key: stated.get(key) for key in ("model", "rig_tool")}
    if gripper := gripper_of(arm):
        try:
            gripper.open()
            report.findings.append(Finding("gripper", "ok", f"answers, at {gripper.read():.2f}"))
        finally:
            gripper.close()


def judge_arm(stop: str | None, pose: Any, safety: dict[str, Any]) -> list[Finding]:
    findings = [_judge_mode(stop)]
    if stop or not safety:
        return findings
    walls = zip(safety["workspace_min_m"], pose[:3], safety["workspace_max_m"], strict=True)
    if not all(low <= value <= high for low, value, high in walls):
        text = f"the tool is at {[round(value, 3) for value in pose[:3]]}, outside the rig's box"
        findings.append(Finding("workspace", "warn", text, "Jog it inside, or correct the box."))
    return findings


def _teleop(device: Teleop, wait_s: float, report: JobResult) -> None:
    _await_go(device, lambda: device.read(0.02))
    if device.simulated or not device.has_axes:
        return
    if not wait_s:
        report.findings.append(Finding("input", "skip", "nobody was asked to move it"))
        return
    end_s = time.monotonic() + wait_s
    while time.monotonic() < end_s:
        if (state := device.read(0.1)) and max(map(abs, state.axes)) > 0.1:
            path = device.detail().get("path")
            report.findings.append(Finding("input", "ok", f"it moved, on {path}" if path else "it moved"))
            return
    fix = "Move it when asked. If you did: switch it on, charge it or use its cable, and check `path`."
    report.findings.append(Finding("input", "fail", f"no movement came in {wait_s:g} s", fix))


def _steady_input(device: InputDriver, report: JobResult) -> None:
    _await_go(device, lambda: device.read(0.02))
    if device.headset_hand:
        report.findings.append(Finding("rate", "skip", "a headset is heard only while the daemon runs"))
        return
    start_s, count, source, fault = time.monotonic(), 0, input_kinds()[device.input_kind], ""
    while time.monotonic() - start_s < WINDOW_S:
        if (given := device.read(0.1)) and (reading := source.reading_of(given)) is not None:
            count, fault = count + 1, source.fault_of(reading)
    if fault:
        report.findings.append(
            Finding("reading", "fail", f"it {fault}", "See to the device, or correct its driver.")
        )
    rate_hz = count / (time.monotonic() - start_s)
    status: Any = "fail" if rate_hz < _LEAST_INPUT_HZ else "ok"
    fix = "Check its cables and power, and see to any warning about its bus." * (status == "fail")
    report.findings.append(Finding("rate", status, f"{rate_hz:.0f} good readings a second", fix))
