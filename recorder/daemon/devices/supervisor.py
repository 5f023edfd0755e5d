"""One driver's process: start it, notice that it has died or hung, and restart it with back-off."""

import contextlib
import logging
import os
import select
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from recorder import child
from recorder.bus.messages import ArmStatus, Health
from recorder.device.process.lifeline import BLOCKING_CALL_S, FATAL_ERROR, MISCONFIGURED
from recorder.model.stored import model_facts
from recorder.rig.file import Device, Rig
from recorder.schema.problems import Problem

log = logging.getLogger("recorder")
_HUNG_S = 3.0
_FIRST_BACKOFF_S, _MAX_BACKOFF_S, _STABLE_S = 0.25, 5.0, 10.0
_MAX_LINE_BYTES = 4096
_NO_ARM = ArmStatus()


class DriverProcess:
    """Keeps one driver's process running, and holds the latest heartbeat that it sent."""

    def __init__(self, rig: Rig, device: Device, folder: Path, started_ns: int) -> None:
        self.device = device
        self.health: Health | None = None  # from the present process only
        self.error: Problem | None = None  # why the last one ended
        self.misconfigured = False
        self.was_up = False  # whether the last one ever opened its device
        self.was_enabled = False  # whether it was an arm that could move when it ended
        self.restarts = 0
        self._launch = rig.launch(device, folder, started_ns)
        self._process: child.Child | None = None
        # A full pipe must lose a library's chatter, never block its servo loop.
        self._output, self._output_end = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._partial_line, self._has_output = b"", select.poll()
        self._has_output.register(self._output, select.POLLIN)
        self._fatal_error: Problem | None = None
        self._spawned_ns = self._spawn_due_ns = self._excused_ns = 0
        self._backoff_s = _FIRST_BACKOFF_S

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    @property
    def arm(self) -> ArmStatus:
        """An arm's latest status. With no process, or for any other device, it is that of a disabled arm."""
        return (self.health and self.health.arm) or _NO_ARM

    def problem(self) -> Problem | None:
        name = self.device.name
        if self.error:
            return Problem("down", f"{name} is down: {self.error.what}", self.error.fix, name)
        if self.health is None or (self.device.moves and not self.arm.hears_daemon):
            return Problem("starting", f"{name} is starting", device=name)
        trouble = self.arm.robot_stop or self.arm.gripper_problem
        return Problem("stopped", f"{name}: {trouble}", device=name) if trouble else None

    def facts(self) -> dict[str, Any]:
        """What an episode stores about the device."""
        facts = self.health.info if self.health else {}
        if self.health and (robot := self.device.description.own_robot):
            facts = facts | model_facts(robot)
        if self.health and (arm := self.health.arm):
            offset = {"wrench_offset": arm.wrench_offset} if self.device.kind == "arm" else {}
            return facts | {"controller": arm.controller} | offset
        return facts

    def hear(self, health: Health) -> None:
        if health.pid == self.pid:
            if self.health is None:
                log.info("%s is up (pid %d)", self.device.name, health.pid)
            self.health, self.error = health, None
            self._launch.wrench_offset = self.arm.wrench_offset

    def excuse(self, now_ns: int) -> None:
        """The daemon was not listening, so silence up to now is not this driver's fault."""
        self._excused_ns = now_ns

    def tend(self, now_ns: int) -> bool:
        """True if the process was found dead just now."""
        if self._process is None:
            if now_ns >= self._spawn_due_ns:
                self._spawn(now_ns)
            return False
        code = self._process.poll()
        self._read_output()
        if code is None:
            heard_ns = self.health.capture_ns if self.health else self._spawned_ns
            limit_s = _HUNG_S if self.health and not self.health.busy else BLOCKING_CALL_S
            if now_ns - max(heard_ns, self._excused_ns) > max(limit_s, self.device.settings.max_age_s) * 1e9:
                self._fatal_error = Problem("down", f"its driver hung for {limit_s:g} s and was killed")
                self._process.kill()
            return False
        self._ended(now_ns, code)
        return True

    def _spawn(self, now_ns: int) -> None:
        self._spawned_ns, self._fatal_error = now_ns, None
        try:
            self._process = child.start(
                "recorder.device.process.main:run_driver",
                self._launch,
                name=self.device.name,
                python=self.device.python,
                env={"PYTHONUNBUFFERED": "1"},  # or `print` would raise once the pipe is full
                stdout=self._output_end,
                stderr=self._output_end,
            )
        except OSError as error:
            what = f"{self.device.python or 'its process'} could not start ({error.strerror})"
            self._fatal_error = Problem("down", what)
            self._ended(now_ns, 1)

    def _ended(self, now_ns: int, code: int) -> None:
        error = self._fatal_error or child.why_ended("its driver", code, self.device.python)
        if error != self.error:
            log.warning("%s is down: %s", self.device.name, error)
        if self.health and now_ns - self._spawned_ns > _STABLE_S * 1e9:
            self._backoff_s = _FIRST_BACKOFF_S
        self.error, self.misconfigured, self.was_up = error, code == MISCONFIGURED, self.health is not None
        self.was_enabled = self.arm.gate == "enabled"
        self._process = self.health = None
        self._spawn_due_ns = now_ns + round(self._backoff_s * 1e9)
        self._backoff_s = min(self._backoff_s * 2, _MAX_BACKOFF_S)
        self.restarts += 1

    def _read_output(self) -> None:
        if not self._has_output.poll(0):
            return
        *lines, rest = (self._partial_line + os.read(self._output, 65536)).split(b"\n")
        self._partial_line = rest[:_MAX_LINE_BYTES]
        for line in lines:
            if line.startswith(FATAL_ERROR):
                with contextlib.suppress(msgspec.DecodeError):  # a full pipe can cut the line
                    self._fatal_error = msgspec.json.decode(line.removeprefix(FATAL_ERROR), type=Problem)
            elif text := line[:_MAX_LINE_BYTES].decode(errors="replace").rstrip():
                log.getChild("drivers").info("%s says: %s", self.device.name, text)

    def terminate(self) -> None:
        if self._process:
            self._process.terminate()

    def reap(self, deadline_s: float) -> None:
        if self._process:
            child.stop(self._process, deadline_s - time.monotonic())


def stop_all(processes: Iterable[DriverProcess], timeout_s: float = 1.5) -> None:
    """Signal every process, arms first, and only then wait for them."""
    ordered = sorted(processes, key=lambda process: not process.device.moves)
    for process in ordered:
        process.terminate()
    deadline_s = time.monotonic() + timeout_s
    for process in ordered:
        process.reap(deadline_s)
