"""What a servo loop publishes about its gate: events, commands and answers."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from recorder.bus.messages import Answer, ClientRequest, Command, Event, Order
from recorder.bus.sockets import Publisher
from recorder.motion.pilot import Pilot
from recorder.schema.problems import Problem

_PACKET_NS = 19_000_000  # messages travel in batches, since a packet costs more than a message


class ArmReport:
    """Collects one tick's messages from a servo loop, and decides when a packet goes out."""

    def __init__(self, name: str, publisher: Publisher, pilot: Pilot, clock_ns: Callable[[], int]) -> None:
        self.urgent = True  # this tick's packet goes out at once, with the arm's health in it
        self.has_news = False  # for the daemon, which must be woken once they have gone out
        self._name, self._out, self._pilot, self._clock_ns = name, publisher, pilot, clock_ns
        self._announced = (pilot.gate.state, pilot.gate.reason)
        self._command: tuple[Any, ...] = ()
        self._commands, self._flush_ns = f"{name}/command", 0

    def _header(self, part: str, now_ns: int) -> dict[str, Any]:
        return {"stream": f"{self._name}/{part}", "capture_ns": now_ns, "arrival_ns": now_ns}

    def answer(
        self,
        request: Order | ClientRequest,
        refusal: Problem | str | None = None,
        joints: Sequence[Sequence[float]] = (),
    ) -> None:
        if isinstance(refusal, str):  # the daemon only passes on why an order failed, so one code serves
            refusal = Problem("refused", refusal) if refusal else None
        client = request.client if isinstance(request, ClientRequest) else ""
        header = self._header("answer", self._clock_ns())
        self._out.add(Answer(order=request.sequence, refusal=refusal, client=client, joints=joints, **header))
        self.urgent, self.has_news = True, self.has_news or not client

    def echo(self, plan: ClientRequest, refusal: Problem | None, now_ns: int) -> None:
        """Pass on what a client asked for, so that the raw log has it."""
        self._out.add(msgspec.structs.replace(plan, stream=f"{self._name}/plan", arrival_ns=now_ns))
        if refusal:
            self._pilot.events.append(("refused", f"{refusal.code}: {refusal}"))

    def events(self, now_ns: int) -> list[tuple[str, str]]:
        gate, events = self._pilot.gate, self._pilot.events.copy()
        self._pilot.events.clear()
        if (gate.state, gate.reason) != self._announced:
            self._announced = (gate.state, gate.reason)
            events.insert(0, self._announced)
        for kind, text in events:
            self._out.add(Event(kind=kind, text=text, **self._header("event", now_ns)))
            self.urgent = self.has_news = True
        return events

    def command(self, now_ns: int, target: Sequence[float] | None, asked: Sequence[float]) -> None:
        """Each change goes out, and an unchanged command once a packet, to show that it still stands."""
        pilot, gate = self._pilot, self._pilot.gate
        command = _, gripper, source, clamps = (target, pilot.gripper, pilot.commander, pilot.clamps)
        if (command == self._command or target is None) and now_ns < self._flush_ns and not self.urgent:
            return
        self._command = command
        # A disabled device's target is where it is, which keeps a client's observations flowing.
        if target is None and gate.measured:
            target = gate.place_of(gate.measured)
        if target is not None:
            self._out.add(
                Command(
                    target=(*target, gripper) if gate.has_gripper else target,
                    asked=asked if any(asked) else (),
                    source=source,
                    clamps=tuple(clamps),
                    near=gate.near or "" if "collision" in clamps else "",
                    stream=self._commands,
                    capture_ns=now_ns,
                    arrival_ns=now_ns,
                )
            )

    def flush(self, now_ns: int) -> None:
        if self.urgent or now_ns >= self._flush_ns:
            self._out.flush()
            # A policy cannot see a step until the arm's part of it has come, so it is not kept waiting.
            self._flush_ns, self.urgent = now_ns + _PACKET_NS * (self._pilot.source != "policy"), False
