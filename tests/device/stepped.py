"""The real servo loop, driver and rig loader, stepped on a clock that passes only when it is told to."""

import contextlib
import itertools
import os
from collections import defaultdict
from types import SimpleNamespace

import msgspec

from recorder.bus.messages import Answer, ClientRequest, Command, Event, Input, Order, decode, encode
from recorder.device.process.servo_loop import ServoLoop
from recorder.rig.file import load_rig
from recorder_drivers.sim import actuators, arm, faults, gripper

MS = 10**6
_BEAT_NS = 40 * MS  # the daemon's


class Stepped:
    """One device of a rig whose timeouts are all as shipped. It stands in for the loop's I/O."""

    def __init__(self, folder, monkeypatch, rig, *, enabled=True, name="robot", beside=None):
        self.folder, self.heard = folder, True
        self._shared = beside._shared if beside else SimpleNamespace(now_ns=10**12, devices=[])
        clock = SimpleNamespace(monotonic_ns=lambda: self.now_ns, monotonic=lambda: self.now_ns / 1e9)
        for module in (actuators, arm, faults, gripper):
            monkeypatch.setattr(module, "time", clock)
        (folder / "rig.toml").write_text(rig)
        self.rig = beside.rig if beside else load_rig(folder / "rig.toml", folder / "dataset")
        launch = self.rig.launch(self.rig.devices[name], folder, self.now_ns)
        launch = msgspec.json.decode(msgspec.json.encode(launch), type=type(launch))
        self.driver, self.publisher = launch.driver(), self
        self.driver.open()
        self.period_ns = round(1e9 / self.driver.options.rate_hz)
        self.inbox, self.sent, self.releases_ns = [], [], []
        self.daemon_lives, self._beat_ns = True, 0
        self._numbers = defaultdict(lambda: itertools.count(1))
        release = self.driver.release
        self.driver.release = lambda: (self.releases_ns.append(self.now_ns), release())
        self.loop = ServoLoop(
            self.driver, launch, self, self, clock.monotonic_ns, self if launch.other_bases else None
        )
        self._shared.devices.append(self)
        self.gate = self.loop.body.gate
        self.run(0.03)
        if enabled:
            assert self.ask("enable") is None

    @property
    def now_ns(self):
        return self._shared.now_ns

    @now_ns.setter
    def now_ns(self, now_ns):
        self._shared.now_ns = now_ns

    def send(self, message):
        """To the other arms, unless this one is not `heard`."""
        for other in self._shared.devices:
            if other is not self and self.heard:
                other.inbox.append(message)

    def push(self, velocity):
        """Ask the gate for this velocity, whatever the sources want. None gives it back to them."""
        pilot = self.loop._pilot

        def steer(now_ns):
            asked = type(pilot).steer(pilot, now_ns)
            return velocity or asked

        pilot.steer = steer

    def receive(self):
        messages, self.inbox = self.inbox, []
        return decode(bytes(encode(messages))) if messages else ()

    def add(self, message):
        self.sent.append(message)

    def flush(self):
        pass

    def beat(self, now_ns, at_once):
        pass

    engaging = contextlib.nullcontext

    def post(self, kind, stream, *, age_ns=0, **fields):
        at_ns, number = self.now_ns - age_ns, next(self._numbers[stream])
        self.inbox.append(kind(stream=stream, capture_ns=at_ns, arrival_ns=at_ns, sequence=number, **fields))
        return number

    def say(self, stream, reading, actions=()):
        self.post(Input, stream, report_ns=self.now_ns, reading=reading, actions=actions)

    def post_beat(self):
        self._beat_ns = self.now_ns + _BEAT_NS
        self.post(Order, "daemon")

    def tick(self, each=None):
        self.now_ns += self.period_ns
        for device in self._shared.devices:
            if device.daemon_lives and self.now_ns >= device._beat_ns:
                device.post_beat()
        if each:
            each()
        for device in self._shared.devices:
            if device.loop.body.gripper:
                device.loop.body.gripper.turn()
            device.loop.tick()

    def run(self, seconds, each=None):
        """`each` is called before every tick. Returns the last target."""
        for _ in range(round(seconds * 1e9 / self.period_ns)):
            self.tick(each)
        return self.target

    def until(self, condition, each=None, most_s=70):
        """The seconds that pass before a condition holds."""
        start_ns = self.now_ns
        while not condition():
            assert self.now_ns - start_ns < most_s * 1e9, "it never happened"
            self.tick(each)
        return (self.now_ns - start_ns) / 1e9

    def _answer(self, number, client, each):
        seen, answers = len(self.sent), []

        def is_answered():
            nonlocal seen
            new, seen = self.sent[seen:], len(self.sent)
            answers.extend(
                m for m in new if isinstance(m, Answer) and (m.order, m.client) == (number, client)
            )
            return answers

        self.until(is_answered, each)
        return answers[0].refusal and str(answers[0].refusal)

    def order(self, name, **fields):
        return self.post(Order, "daemon", name=name, pid=os.getpid(), **fields)

    def request(self, verb, **fields):
        return self.post(ClientRequest, "client", client="a", verb=verb, **fields)

    def ask(self, name, each=None, **fields):
        """Give an order, and return its refusal."""
        return self._answer(self.order(name, **fields), "", each)

    def client(self, verb, each=None, **fields):
        return self._answer(self.request(verb, **fields), "a", each)

    def plan(self, points, each=None):
        """`points` has each target by its seconds from now."""
        times_ns = [self.now_ns + round(at_s * 1e9) for at_s in points]
        return self.client(
            "actions", each, times_ns=times_ns, targets=[list(each) for each in points.values()]
        )

    def alive(self):
        self.request("alive")

    @property
    def command(self):
        return next((m for m in reversed(self.sent) if isinstance(m, Command)), None)

    @property
    def target(self):
        return self.command and list(self.command.target)

    @property
    def events(self):
        return {m.kind: m.text for m in self.sent if isinstance(m, Event)}

    def fault(self, kind, on=True):
        """For a rig whose fault of this kind is `while_file`, by its name in the test's folder."""
        (self.folder / kind).touch() if on else (self.folder / kind).unlink()


def together(folder, monkeypatch, rig, *names):
    """Arms of one rate on one clock, which hear each other. A tick of any is a tick of all."""
    arms = []
    for name in names:
        arms.append(Stepped(folder, monkeypatch, rig, name=name, beside=arms[0] if arms else None))
    return arms
