"""The daemon's view of the running rig: processes, streams, and what is wrong with them."""

import math
from pathlib import Path
from typing import Any

import msgspec

from recorder.align.trigger import gap_s, offsets_ns
from recorder.bus.messages import Answer, AnyMessage, ClientRequest, Event, Health, Input
from recorder.bus.sockets import Subscriber, device_address
from recorder.daemon.devices.lateness import Lateness
from recorder.daemon.devices.monitor import Monitor
from recorder.daemon.devices.supervisor import DriverProcess, stop_all
from recorder.rig import arrays
from recorder.rig.file import Device, Rig
from recorder.schema.problems import Problem

# Cautious guesses, for a camera that is down, and for h264, whose frames travel raw.
_BYTES_A_PIXEL = {"jpeg": 0.25, "lossless": 3, "h264": 0.04}
_LOG_BYTES_A_SAMPLE = 60  # its times and its entry in the index, compressed
_WAKE_HEADSET = "enter VR on the page that `recorder headset` opens, and pick up the controller"


def _body(device: Device) -> dict[str, Any]:
    """What a front end needs in order to offer only the controls that this arm or actuator has."""
    parts = device.description.parts.parts if device.kind == "actuator" else ()
    return {
        "has_home": device.has_home,
        "takes_keyboard": device.takes_keyboard,
        "parts": [{"name": p.name, "kind": p.__struct_config__.tag, "units": p.units} for p in parts],
    }


class Devices:
    """Every device of the rig: its process, its streams' monitors, and the socket that they all arrive on."""

    def __init__(self, rig: Rig, folder: Path, started_ns: int) -> None:
        self._rate_hz, self._masters = rig.dataset.rate_hz, rig.masters
        self.streams = arrays.streams(rig)
        whole = {name for name, device in rig.devices.items() if device.description.gives_every_state}
        self.monitors = {s.name: Monitor(s, gives_every_state=s.name in whole) for s in self.streams}
        self.processes = {name: DriverProcess(rig, d, folder, started_ns) for name, d in rig.devices.items()}
        self._bodies = {device.name: _body(device) for device in rig.movers}
        # An arm's commands and an input's state are made by their loops, so a pause there is a true gap.
        queued = (s for s in self.streams if rig.devices[s.device].kind in ("camera", "sensor"))
        self._lateness = {stream.name: Lateness(stream.rate_hz) for stream in queued}
        self.inbox = Subscriber(folder, map(device_address, rig.devices))

    def receive(self) -> tuple[list[AnyMessage], list[Event | Input | Answer]]:
        """What has arrived for the raw log, and what the daemon must act on.

        Health is kept here, and misfits are counted and dropped.
        """
        logged, news = list[AnyMessage](), list[Event | Input | Answer]()
        for message in self.inbox.receive(max_packets=4096):
            if monitor := self.monitors.get(message.stream):
                if monitor.accept(message):
                    logged.append(message)
                    if type(message) is Input:
                        news.append(message)
                continue
            process = self.processes.get(message.stream.partition("/")[0])
            match message:
                case Health() if process:
                    process.hear(message)
                case Answer() if process:
                    news.append(message)
                case Event() if process:
                    logged.append(message)
                    news.append(message)
                case ClientRequest() if process:
                    logged.append(message)
                case _:
                    self.inbox.malformed += 1
        return logged, news

    def tend(self, now_ns: int) -> list[DriverProcess]:
        """Restart what needs it, and return the processes that have just died."""
        due = [process for name, process in self.processes.items() if not self._awaits_master(name)]
        died = [process for process in due if process.tend(now_ns)]
        for process in died:
            for monitor in self._monitors_of(process.device.name):
                monitor.restart()
        return died

    def _awaits_master(self, name: str) -> bool:
        """A follower starts once the pulses have. Later it runs freely while its master is down."""
        if name not in self._masters or self.processes[name].pid:
            return False
        master = self.processes[self._masters[name]]
        return not (master.health or master.restarts)

    def _sync(self, name: str) -> dict[str, Any]:
        if not (master := self._masters.get(name)):
            return {}
        own, theirs = (list(self.monitors[each].times_ns) for each in (name, master))
        return {
            "master": master,
            "sync_s": gap_s(offsets_ns(own, theirs), self.monitors[name].stream.rate_hz),
        }

    def _monitors_of(self, name: str) -> list[Monitor]:
        """Commands are left out, since they stand or fall with the arm's state."""
        return [m for m in self.monitors.values() if m.stream.device == name and m.stream.kind != "command"]

    def problem(self, name: str, now_ns: int) -> Problem | None:
        problems = (monitor.problem(now_ns) for monitor in self._monitors_of(name))
        problem = self.processes[name].problem() or next(filter(None, problems), None)
        if problem and problem.code == "silent" and self.processes[name].device.description.headset_hand:
            return msgspec.structs.replace(problem, fix=_WAKE_HEADSET)
        return problem

    def any_silent(self, now_ns: int) -> bool:
        """Whether a stream is past its `max_age_s`, and so may be about to end an episode."""
        return any((each.age_s(now_ns) or 0) > each.stream.max_age_s for each in self.monitors.values())

    def late(self, now_ns: int) -> list[str]:
        """The streams whose silence would not yet show that anything was lost."""
        return [
            name
            for name, lateness in self._lateness.items()
            if (recent := self.monitors[name].recent)
            and (health := self.processes[name].health)
            and lateness.is_late(recent[-1], health.capture_ns, now_ns)
        ]

    def losses(self) -> dict[str, dict[str, int]]:
        """Running totals, by stream."""
        monitors = self.monitors.items()
        return {
            "lost_messages": dict(self.inbox.lost),
            "dropped_frames": {name: monitor.dropped_frames for name, monitor in monitors},
            "lost_samples": {name: monitor.lost_samples.total for name, monitor in monitors},
            "malformed_messages": {"bus": self.inbox.malformed} | {name: m.malformed for name, m in monitors},
        }

    def status(self, name: str, now_ns: int) -> dict[str, Any]:
        process, monitor, problem = self.processes[name], self.monitors[name], self.problem(name, now_ns)
        health, size = process.health, monitor.stream.image and monitor.stream.image.shape
        return {
            **(health.detail if health else {}),
            **(msgspec.structs.asdict(process.arm) | self._bodies[name] if process.device.moves else {}),
            **({"width": size[1], "height": size[0], "codec": process.device.settings.codec} if size else {}),
            **self._sync(name),
            "latency_s": process.device.settings.latency_s,
            "kind": process.device.kind,
            "driver": process.device.settings.driver,
            "optional": process.device.settings.optional,
            "pid": process.pid,
            "healthy": problem is None,
            "problem": problem and str(problem),
            "cause": problem,
            "warnings": health.warnings if health else [],
            "restarts": process.restarts,
            "rate_hz": round(monitor.rate_hz(), 1),
            "age_s": monitor.age_s(now_ns),
            "lost_messages": sum(n for s, n in self.inbox.lost.items() if s.partition("/")[0] == name),
        }

    def step_bytes(self) -> tuple[list[float], list[float]]:
        """Estimates of a step's frames that are files of their own, and of its parts of shared files."""
        files: list[float] = []
        shared: list[float] = []
        for camera in (p.device for p in self.processes.values() if p.device.kind == "camera"):
            recent, codec = self.monitors[camera.name].recent, camera.settings.codec
            pixels = math.prod(camera.stored_size)
            image = len(recent[-1].image) if recent and codec != "h264" else pixels * _BYTES_A_PIXEL[codec]
            (shared if codec == "h264" else files).append(image)
            if depth := len(recent[-1].depth) if recent else pixels * camera.options.depth:
                files.append(depth)
        for sensor in (p.device for p in self.processes.values() if p.device.kind == "sensor"):
            stream = self.monitors[sensor.name].stream
            sample = sum(each.n_bytes for each in stream.arrays)
            shared.append(sample + (sample + _LOG_BYTES_A_SAMPLE) * stream.rate_hz / self._rate_hz)
        return files, shared

    def close(self) -> None:
        stop_all(self.processes.values())
        self.inbox.close()
