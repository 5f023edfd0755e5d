"""The real daemon in this process, on a clock that moves only when the test says so.

Its sockets, its writer thread and its dataset are real. Each driver's process is played by a `Puppet`, so a
minute of the daemon's time passes in a moment, and a test can stop just short of a limit.
"""

import json
import os
import socket
import subprocess
import threading
from concurrent.futures import wait

import numpy as np

from recorder.bus.control import MAX_MESSAGE_BYTES, ControlError
from recorder.bus.messages import Answer, ArmStatus, Command, Event, Frame, Health, Input, Order, Sample
from recorder.bus.runtime import CONTROL, socket_path
from recorder.bus.sockets import DAEMON, Publisher, Subscriber, device_address
from recorder.daemon.daemon import Daemon
from recorder.media.codecs import encode_frame, frame_codec
from recorder.rig import arrays
from recorder.rig.file import load_rig

TURN_S = 0.02
_BEAT_NS = 100_000_000
_FIRST_PID = 1 << 23  # above any that the kernel gives


def _ns(seconds):
    return round(seconds * 1e9)


class Puppet:
    """One device's driver, through all its restarts. To the daemon it is a `Popen`."""

    def __init__(self, rig, name, streams):
        self._rig, self.name, self._streams = rig, name, streams
        self._out = Publisher(rig.runtime, device_address(name))
        self.pid, self.returncode, self.starts_s = None, 0, []
        self.beats = self.sends = self.answers = self.obeys_sigterm = True
        self.busy = self.frozen = self.clock_fallback = False
        self.gate, self.driven = "disabled", False
        self.orders = []  # as (seconds, name, text)
        self.waited_s = None
        self._sent_ns = {}

    def start(self, pid):
        self.pid, self.returncode, self.gate = pid, None, "disabled"
        self.starts_s.append(self._rig.now_s)
        return self

    def hang(self):
        self.beats = self.sends = self.answers = False

    def poll(self):
        return self.returncode

    def kill(self):
        self.returncode = -9

    def terminate(self):
        self.returncode = 0 if self.obeys_sigterm else self.returncode

    def wait(self, timeout=None):
        if self.returncode is None:
            self.waited_s = timeout
            raise subprocess.TimeoutExpired(self.name, timeout)
        return self.returncode

    def _add(self, kind, stream, /, **fields):
        self._out.add(kind(stream=stream, capture_ns=self._rig.now_ns, arrival_ns=self._rig.now_ns, **fields))

    def become(self, gate):
        self.gate = gate
        self._add(Event, f"{self.name}/event", kind=gate)
        self._beat()

    def obey(self, order):
        self.orders.append((self._rig.now_s, order.name, order.text))
        if self.answers:
            if gate := {"enable": "enabled", "disable": "disabled", "latch": "latched"}.get(order.name):
                self.become(gate)
            self._add(Answer, f"{self.name}/answer", order=order.sequence)

    def _beat(self):
        is_arm = any(stream.kind == "command" for stream in self._streams)
        arm = ArmStatus(gate=self.gate, hears_daemon=True, driven=self.driven) if is_arm else None
        self._add(Health, f"{self.name}/health", pid=self.pid, busy=self.busy, arm=arm)

    def _is_due(self, name, period_ns):
        if is_due := self._rig.now_ns - self._sent_ns.get(name, 0) >= period_ns:
            self._sent_ns[name] = self._rig.now_ns
        return is_due

    def tick(self):
        if self.returncode is not None:
            return
        if self.beats and self._is_due("health", _BEAT_NS):
            self._beat()
        for stream in self._streams if self.sends else ():
            if self._is_due(stream.name, _ns(1 / stream.rate_hz)):
                self._send(stream)

    def _send(self, stream):
        values, now_ns = {name: [0.0] * each.size for name, each in stream.values.items()}, self._rig.now_ns
        if stream.kind == "camera":
            image = encode_frame(np.full(stream.image.shape, 128, "uint8"), frame_codec("jpeg"))
            more = {"values": values, "frozen": self.frozen, "clock_fallback": self.clock_fallback}
            self._add(Frame, stream.name, number=now_ns // _ns(1 / stream.rate_hz), image=image, **more)
        elif stream.kind == "command":
            self._add(Command, stream.name, target=[0.0] * stream.action.width)
        elif stream.kind == "input":
            self._add(Input, stream.name, reading={"axes": [0.0] * 6}, report_ns=now_ns)
        else:
            self._add(Sample, stream.name, values=values)

    def flush(self):
        self._out.flush()

    def close(self):
        self._out.close()


class Caller:
    """One connection to the control socket."""

    def __init__(self, runtime):
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
        self.socket.connect(socket_path(runtime, CONTROL))
        self._reply = None

    def is_answered(self):
        try:
            self._reply = self._reply or json.loads(self.socket.recv(MAX_MESSAGE_BYTES))
        except BlockingIOError:
            return False
        self.socket.close()
        return True

    def result(self):
        assert self.is_answered()
        if "refusal" in self._reply:
            raise ControlError(self._reply["refusal"])
        return self._reply["result"]


class SteppedRig:
    """No timeout in `text` need differ from its default. Rates must divide the 50 turns of a second."""

    def __init__(self, folder, text, monkeypatch):
        self.now_ns = self._origin_ns = _ns(1000)
        self.runtime, self.dataset = folder / "run", folder / "dataset"
        self.heartbeats_s, self.is_closed = [], False
        self._disk_works, self._disk_holds = threading.Event(), threading.Event()
        self._disk_works.set()
        monkeypatch.setattr(os, "fsync", self._fsync)
        monkeypatch.setattr("recorder.daemon.daemon.stay_in_memory", lambda: None)
        (folder / "rig.toml").write_text(text)
        rig = load_rig(folder / "rig.toml", self.dataset)
        streams = arrays.streams(rig)
        self.runtime.mkdir(exist_ok=True)
        # They come first and send directly, so that a message has arrived by the time that it has been sent.
        self.puppets = {n: Puppet(self, n, [s for s in streams if s.device == n]) for n in rig.devices}
        self._daemon = Daemon(rig, self.runtime, lambda: self.now_ns)
        monkeypatch.setattr(self._daemon._devices.inbox, "wait", lambda _: self._flush())
        self._orders = Subscriber(self.runtime, [DAEMON])
        monkeypatch.setattr(subprocess, "Popen", self._start_puppet)

    def _start_puppet(self, command, **_):
        started = sum(len(puppet.starts_s) for puppet in self.puppets.values())
        return self.puppets[command[-1]].start(_FIRST_PID + started)

    def _fsync(self, _):
        if not self._disk_works.is_set():
            self._disk_holds.set()
            self._disk_works.wait()

    def stall_disk(self):
        """Returns once the writer thread is stuck in an fsync."""
        self._disk_works.clear()
        self.until(self._disk_holds.is_set)

    def free_disk(self):
        self._disk_holds.clear()
        self._disk_works.set()

    @property
    def now_s(self):
        return (self.now_ns - self._origin_ns) / 1e9

    def _flush(self):
        for puppet in self.puppets.values():
            puppet.flush()

    def _turn(self):
        self._flush()
        self._daemon.turn()
        self._hear_orders()
        if session := self._daemon._session:  # its writer's work takes no time, unless the disk is stalled
            done = session.disk._submit(lambda: None)
            while not (self._disk_holds.is_set() or wait([done], 0.01).done):
                pass

    def _hear_orders(self):
        for order in (each for each in self._orders.receive() if isinstance(each, Order)):
            if not order.name:
                self.heartbeats_s.append(self.now_s)
            for puppet in self.puppets.values():
                if order.name and order.pid == puppet.pid:
                    puppet.obey(order)

    def run(self, seconds, *, turn_s=TURN_S, stalled=False):
        """While the daemon is `stalled`, only the drivers go on."""
        end_ns = self.now_ns + _ns(seconds)
        while self.now_ns < end_ns:
            self.now_ns = min(self.now_ns + _ns(turn_s), end_ns)
            for puppet in self.puppets.values():
                puppet.tick()
            if not stalled:
                self._turn()

    def until(self, condition, *, turn_s=TURN_S, limit_s=100):
        """The daemon's seconds until this holds."""
        since_ns = self.now_ns
        while not condition():
            assert self.now_ns - since_ns < _ns(limit_s), self.status()
            self.run(turn_s, turn_s=turn_s)
        return (self.now_ns - since_ns) / 1e9

    def connect(self):
        caller = Caller(self.runtime)
        self._turn()
        return caller

    def ask(self, command, **arguments):
        """The daemon takes the request, with no time passing."""
        caller = self.connect()
        caller.socket.send(json.dumps({"command": command, **arguments}).encode())
        self._turn()
        return caller

    def call(self, command, **arguments):
        caller = self.ask(command, **arguments)
        self.until(caller.is_answered)
        return caller.result()

    def status(self):
        return self.ask("status").result()

    def device(self, name):
        return self.status()["devices"][name]

    def notices(self):
        return "\n".join(notice["text"] for notice in self.status()["notices"])

    def start(self, **arguments):
        """Returns the daemon's answer half a second into an episode."""
        self.call("enable")
        started = self.call("start", **arguments)
        self.run(0.5)
        return started

    def close(self):
        if not self.is_closed:
            self.is_closed = True
            self._daemon.close()
            self._hear_orders()
            for each in (self._orders, *self.puppets.values()):
                each.close()
