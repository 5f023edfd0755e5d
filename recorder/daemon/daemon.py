"""The daemon's loop: hear the devices, serve requests, advance the episode."""

import gc
import logging
import math
import os
import select
import signal
import time
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from recorder.bus.bell import Bell
from recorder.bus.control import ControlError
from recorder.bus.messages import MOVE_GRIPPER, Event, Input
from recorder.bus.sockets import DAEMON
from recorder.daemon.control.presses import Presses
from recorder.daemon.control.requests import (
    Annotate,
    Discard,
    Enable,
    Jog,
    Mark,
    Open,
    Prune,
    Relabel,
    Request,
    Reward,
    Set,
    Start,
    Stop,
    ToArms,
    Undo,
)
from recorder.daemon.control.server import ControlServer, Reply, claim_runtime_dir
from recorder.daemon.devices.arms import Arms
from recorder.daemon.devices.cautions import Cautions
from recorder.daemon.devices.fleet import Devices
from recorder.daemon.devices.last_moments import LastMoments
from recorder.daemon.devices.unrecorded_driving import UnrecordedDriving
from recorder.daemon.episode.bump_watch import BumpWatch
from recorder.daemon.episode.evaluation_requests import EvaluationRequests
from recorder.daemon.episode.recording import Ending, State
from recorder.daemon.episode.session import Session
from recorder.daemon.notices import Notices
from recorder.daemon.systemd import SystemdNotifier
from recorder.daemon.uploads import Uploads
from recorder.device.process.lifeline import stay_in_memory
from recorder.rig import arrays
from recorder.rig.file import Rig
from recorder.rig.text import RigError
from recorder.store.format.layout import check_layout
from recorder.store.format.paths import DatasetPaths

log = logging.getLogger("recorder")
_TEND_NS = 40_000_000
_SETTLE_NS = 5_000_000_000
_ATTENTIVE_NS = 1_000_000_000  # after a request, whose answer may have to wait for the disk
_STALL_NS, _CATCH_UP_S = 300_000_000, 0.1


class Daemon:
    """Runs one rig on one thread, which never waits for a disk, a device or a caller.

    Its timeouts all go by `clock_ns`, which must be the clock that the drivers stamp their messages with.
    """

    def __init__(self, rig: Rig, folder: Path, clock_ns: Callable[[], int] = time.monotonic_ns) -> None:
        self.console_url: str | None = None
        self._rig, self._clock_ns = rig, clock_ns
        self._systemd = SystemdNotifier()
        self._layout = arrays.layout(rig)
        check_layout(rig.dataset.path, self._layout)
        claim_runtime_dir(folder)
        self._notices = Notices()
        self._devices, self._bumps = Devices(rig, folder, clock_ns()), BumpWatch(rig)
        self._evaluations: EvaluationRequests | None = None
        # An existing dataset is locked before any device is touched. A new one is made only after the
        # devices have accepted the rig, so that a wrong rig writes nothing.
        self._session = self._open_session() if os.path.exists(DatasetPaths(rig.dataset.path).store) else None
        self._arms = Arms(self._devices, folder, clock_ns)
        self._poller, self._bell = select.poll(), Bell(folder, DAEMON)
        self._poller.register(self._bell.fd, select.POLLIN)
        self._control = ControlServer(folder, self._poller)
        self._presses = Presses()
        self._cautions = Cautions(rig, self._devices, self._notices, self._bumps.troubles)
        self._last_moments = LastMoments(self._devices.streams)
        self._latch_log: Future[str] | None = None
        self._driving = UnrecordedDriving()
        self._uploads = Uploads(rig.sync) if rig.sync else None
        self._turned_ns = self._tend_due_ns = self._asked_ns = clock_ns()
        self._starting = True
        self._settled_by_ns: int | None = None
        self._stopping = False
        self._shutdown_replies: list[Reply] = []

    def _open_session(self) -> Session:
        session = Session(self._rig, self._layout, self._devices, self._notices, self._bumps, self._clock_ns)
        self._evaluations = EvaluationRequests(session, self._notices)
        return session

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: setattr(self, "_stopping", True))
        try:
            while not self._stopping:
                self.turn(self._nap_ms())
        finally:
            self.close()

    def turn(self, nap_ms: int = 0) -> None:
        """One pass of the loop, after waiting up to `nap_ms` to be woken."""
        if self._bell.fd in (ready := dict(self._poller.poll(nap_ms))):
            self._bell.silence()
        now_ns = self._clock_ns()  # before receiving: whatever had arrived by now is then known
        since_ns, self._turned_ns = now_ns - self._turned_ns, now_ns
        if since_ns > _STALL_NS:
            self._catch_up(now_ns, since_ns)
        self._receive()
        for request, reply in self._control.requests(ready, now_ns):
            self._serve(request, reply)
        if now_ns >= self._tend_due_ns:
            self._tend_due_ns = now_ns + _TEND_NS
            self._tend(now_ns)
        if self._session:
            self._session.advance(now_ns)
        if self._evaluations:
            self._evaluations.advance(now_ns)

    def _nap_ms(self) -> int:
        """Requests, buttons, and arms' events and answers wake the loop. Streams do not, and cost less so."""
        session, now_ns = self._session, self._clock_ns()
        if session and session.is_in(State.STOPPING, State.SAVING):
            return 2
        nap_ms = max(math.ceil((self._tend_due_ns - now_ns) / 1e6), 0)
        is_in_doubt = session and session.episode and self._devices.any_silent(now_ns)
        return min(nap_ms, 20) if is_in_doubt or now_ns < self._asked_ns + _ATTENTIVE_NS else nap_ms

    def _catch_up(self, now_ns: int, stall_ns: int) -> None:
        """After a stall of our own, hear the backlog before judging any device silent or hung."""
        log.warning("The daemon stalled for %.1f s", stall_ns / 1e9)
        for process in self._devices.processes.values():
            process.excuse(now_ns)
        if self._session:
            self._session.disk.excused_s = now_ns / 1e9  # the writer stalled too, so the disk is not to blame
        deadline_s = time.monotonic() + _CATCH_UP_S  # the drivers hand their backlog over in real time
        self._receive()
        # No longer than it takes, since the arms have gone without a heartbeat for as long as the stall.
        while self._devices.any_silent(now_ns) and time.monotonic() < deadline_s:
            self._devices.inbox.wait(0.01)
            self._receive()

    def _receive(self) -> None:
        logged, news = self._devices.receive()
        self._last_moments.add(logged)
        if self._session:
            self._session.hear(logged)
        for message in news:
            if isinstance(message, Input):
                self._press(message)
            elif isinstance(message, Event):
                self._gate_event(message.stream.partition("/")[0], message)
            elif not message.client:
                self._arms.hear(message)

    def _press(self, message: Input) -> None:
        evaluations = self._evaluations
        recording = bool((self._session and self._session.episode) or (evaluations and evaluations.has_trial))
        for pressed in self._presses.requests(message, self._clock_ns(), recording=recording):
            request = evaluations.pressed(pressed) if evaluations else pressed
            self._serve(request, Reply(on_refusal=lambda why: self._notices.post("warning", why)))

    def _watch_for_unrecorded_driving(self, now_ns: int) -> None:
        driven = any(process.arm.driven for process in self._devices.processes.values())
        recording = bool(self._session and self._session.is_in(State.RECORDING, State.STOPPING))
        driven &= not (self._evaluations and self._evaluations.is_running)  # it is to set the scene
        if self._driving.update(now_ns, _TEND_NS, driven=driven, recording=recording):
            self._notices.post("warning", "The arm is being driven, but nothing is being recorded")

    def _gate_event(self, arm: str, event: Event) -> None:
        text = f"{arm} {event.kind}: {event.text}"
        if event.kind == "latched":
            self._arms.tell("latch", f"{arm} latched")
            self._notices.post("fault", text)
            self._last_moments.latch(event.capture_ns)
        elif event.kind in ("input_lost", "client_lost", "limited", "left_behind"):
            self._notices.post("warning", f"{arm} stopped: {event.text}")
        elif event.kind == "near":
            self._notices.post("warning", f"{arm} was held back: {event.text}")
        elif event.kind == "force_at_rest":
            self._notices.post("warning", f"{arm}: {event.text}")
        elif event.kind in ("enabled", "disabled"):
            self._notices.post("info", f"{arm} is {event.kind}")
        elif event.kind in ("claimed", "taken_over", "handed_back", "leader"):
            self._notices.post("info", f"{arm}: {event.text}")
        if event.kind == "taken_over":
            self._arms.tell("take_over", arm)
        elif event.kind in ("client_lost", "plan_dropped", "disabled") and len(self._rig.movers) > 1:
            self._arms.tell("drop_plan")  # the others must not carry out their half of it alone
        if self._session and (episode := self._session.episode):
            if event.kind == "client_lost" and self._session.client:
                episode.end(Ending("interrupted", f"{arm} lost its {event.text}"), event.capture_ns)
            elif event.kind in ("latched", "disabled") and event.capture_ns > episode.start_ns:
                episode.end(Ending("faulted", text, cause=event.kind), event.capture_ns)

    def _tend(self, now_ns: int) -> None:
        for process in self._devices.tend(now_ns):
            name = process.device.name
            if process.misconfigured and self._starting:
                raise RigError(f"{self._rig.file}: devices.{name}: {process.error}")
            if process.device.moves and process.was_up:
                self._arms.tell("latch", f"{name} is down")
            if process.was_enabled:
                self._last_moments.latch(now_ns)
            if self._session:
                self._session.lose(name, f"{name} is down: {process.error}", now_ns)
        self._arms.tend(now_ns)
        self._watch_for_unrecorded_driving(now_ns)
        self._cautions.update(self._session.disk.tally.settings if self._session else {})
        if self._session:
            self._cautions.tell_of_bumps(self._session.views)
            self._session.caution(now_ns, self._cautions.of_devices)
        self._keep_latch_log(now_ns)
        if self._uploads and self._session and not self._starting:
            self._uploads.follow(str(self._session.disk.path))
        if self._starting:
            self._finish_starting(now_ns)
        self._systemd.alive(self._headline(), now_ns)

    def _keep_latch_log(self, now_ns: int) -> None:
        """One at a time, so that a stalled disk cannot make them pile up."""
        if self._latch_log and self._latch_log.done():
            if error := self._latch_log.exception():
                self._notices.post("warning", f"The moments before the latch could not be kept: {error}")
            else:
                self._notices.post("info", f"The moments before the latch are in {self._latch_log.result()}")
            self._latch_log = None
        if self._session and not self._latch_log and (messages := self._last_moments.collect(now_ns)):
            self._latch_log = self._session.disk.write_latch_log(messages)

    def _headline(self) -> str:
        state = "recording" if self._session and self._session.recording else "idle"
        problems = filter(None, (process.problem() for process in self._devices.processes.values()))
        return "; ".join(["starting" if self._starting else state, *map(str, problems)])

    def _finish_starting(self, now_ns: int) -> None:
        """Start-up ends when every device is healthy, has failed once, or has had its time to settle."""
        processes = self._devices.processes
        if not all(process.health or process.restarts for process in processes.values()):
            return
        self._settled_by_ns = self._settled_by_ns or now_ns + _SETTLE_NS
        problems = {name: problem for name in processes if (problem := self._devices.problem(name, now_ns))}
        if now_ns > self._settled_by_ns or all(processes[name].restarts for name in problems):
            self._session = self._session or self._open_session()
            self._starting = False
            stay_in_memory()
            gc.freeze()  # or each full collection would go through all that is imported
            self._systemd.ready()
            log.info("Recording into %s", self._session.disk.path)
            for problem in problems.values():
                log.warning("Not ready: %s", problem)

    def _serve(self, request: Request, reply: Reply) -> None:
        command, now_ns = request.command, self._clock_ns()
        self._asked_ns = self._asked_ns if command in ("status", "start") else now_ns
        try:
            if command != "disable" and now_ns > (request.expires_ns or now_ns):
                raise ControlError(f"Cannot {command}: the request came late, so nothing was done.")
            if command == "status":
                reply.send(self._status(now_ns))
            elif command == "shutdown":
                self._stopping = True
                self._shutdown_replies.append(reply)
            elif command == "disable" and isinstance(request, ToArms):
                self._arms.ask(command, reply, request.arm)
            elif command == "reset":
                self._arms.ask(command, reply)
            elif self._starting or self._session is None:
                waiting = filter(None, (self._devices.problem(name, now_ns) for name in self._rig.devices))
                raise ControlError(
                    f"Cannot {command}: the daemon is still starting. {'; '.join(map(str, waiting))}"
                )
            elif not (self._evaluations and self._evaluations.serve(request, reply, now_ns)):
                self._serve_ready(request, reply, self._session, now_ns)
        except ControlError as error:
            reply.refuse(str(error), error.problems)

    def _serve_ready(self, request: Request, reply: Reply, session: Session, now_ns: int) -> None:
        command = request.command
        if command == "home" and session.is_in(State.RECORDING):
            raise ControlError("Cannot home: homing is not recorded. Stop the episode first.")
        if command == "zero" and session.is_in(State.RECORDING):
            raise ControlError("Cannot zero: an episode has one offset throughout. Stop the episode first.")
        match request:
            case Enable() if held := self._presses.stopping:
                is_down = self._devices.problem(held[0], now_ns)
                fix = f"{held[0]} has been lost since, so plug it in" if is_down else "let go of it"
                raise ControlError(f"Cannot enable: the stop button of {held[0]} is held; {fix}.")
            case Enable():
                self._arms.ask(command, reply, request.arm, MOVE_GRIPPER * request.move_gripper)
            case ToArms(command="clutch"):
                self._arms.clutch(reply, request.arm)
            case ToArms():
                self._arms.ask(command, reply, request.arm)
            case Start() if self._arms.under_way("home"):
                raise ControlError("Cannot start: the arm is on its way home; wait for it.")
            case Start() if self._arms.under_way("zero"):
                raise ControlError("Cannot start: a force sensor is being zeroed; wait for it.")
            case Start():
                reply.send(session.start(now_ns, request, reply.caller_pid))
            case Set() | Relabel() | Discard() | Undo() | Open() | Prune():
                session.edit(now_ns, request, reply)
            case Stop():
                session.stop(now_ns, request, reply)
            case Annotate():
                reply.send(session.annotate(request))
            case Reward():
                reply.send(session.reward(now_ns, request))
            case Mark():
                reply.send(session.mark(now_ns, request))
            case Jog():
                session.hear([self._arms.jog(request.axes, request.actions, now_ns)])
                reply.send({})
            case Request(command="hand_back"):
                self._arms.ask(command, reply)
            case Request(command="describe"):
                reply.send(
                    arrays.description(self._rig, self._layout) | {"rotations": session.disk.rotations}
                )
            case Request(command="facts"):
                reply.send({name: process.facts() for name, process in self._devices.processes.items()})

    def _status(self, now_ns: int) -> dict[str, Any]:
        devices = {name: self._devices.status(name, now_ns) for name in self._rig.devices}
        session = None if self._starting else self._session
        return {
            "state": "starting" if session is None else "recording" if session.recording else "idle",
            "ready": bool(session and not session.disk.trouble)
            and all(d["healthy"] or d["optional"] for d in devices.values()),
            "pid": os.getpid(),
            "console_url": self.console_url,
            "rig_file": str(self._rig.file.absolute()),
            "keyboard": self._arms.keyboard,
            "unrecorded_driving": self._driving.warning,
            "dataset": self._rig.dataset.path,
            "rate_hz": self._rig.dataset.rate_hz,
            "devices": devices,
            "malformed_messages": sum(self._devices.losses()["malformed_messages"].values()),
            "sync": self._uploads.status() if self._uploads else None,
            "refusals": [],
            "problems": [],
            "warnings": [*(session.warnings() if session else ()), *self._cautions.current],
            "notices": list(self._notices.recent),
            **(session.status(now_ns) if session else {}),
            **(self._evaluations.status(now_ns) if self._evaluations else {"evaluation": None}),
        }

    def close(self) -> None:
        """The arm first, then the episode. A failure in one step does not skip the next."""
        try:
            self._arms.tell("disable")
            self._systemd.stopping()
            if self._session:
                self._session.abort(Ending("interrupted", "the daemon shut down"), self._clock_ns())
                if messages := self._last_moments.collect(self._clock_ns(), at_once=True):
                    self._session.disk.write_latch_log(messages)
        finally:
            try:
                self._devices.close()
            finally:
                if self._session and not self._session.close(self._rig.dataset.max_writer_lag_s + 0.5):
                    log.error("The disk did not finish in time; the next start will recover the episode")
                if self._uploads:
                    self._uploads.close()
                self._control.close()
                self._bell.close()
                self._arms.close()
                for reply in self._shutdown_replies:
                    reply.send({"pid": os.getpid()})
