"""A client's sockets, and the thread that listens to the devices and keeps its hold on the arms alive."""

import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from recorder.bus.bell import ring
from recorder.bus.messages import Answer, ClientRequest, Frame
from recorder.bus.sockets import Publisher, Subscriber, client_address, device_address
from recorder.client.observations import LiveSteps
from recorder.schema.problems import Problem

T = TypeVar("T")
_ALIVE_NS = 40_000_000
_SILENT = Problem("silent", "it did not answer", "see `recorder status`")


class BusConnection:
    """Carries a client's requests to the arms, and feeds it every device's messages."""

    def __init__(self, folder: Path, rig: Mapping[str, Any], name: str) -> None:
        self.changed = threading.Condition()  # also guards all that both threads touch
        self.live = LiveSteps(rig, time.monotonic_ns())
        self.holding = False
        self._name = name
        devices = {stream.device for stream in self.live.streams}
        self._inbox = Subscriber(folder, map(device_address, devices))
        self._arms = {arm: Publisher(folder, client_address(arm), connect=True) for arm in rig["arms"]}
        for arm in self._arms:  # one that rests goes to its full rate once it sees us
            ring(folder, device_address(arm))
        self._answers: dict[str, Answer] = {}  # the latest from each arm
        self._closing = False
        self._thread = threading.Thread(target=self._listen, name="recorder-client", daemon=True)
        self._thread.start()

    def _listen(self) -> None:
        alive_due_ns = 0
        while not self._closing:
            self._inbox.wait(0.02)
            now_ns = time.monotonic_ns()
            messages = self._inbox.receive(max_packets=4096)
            with self.changed:
                news = False
                for message in messages:
                    if not isinstance(message, Answer):
                        self.live.add(message)
                        news |= isinstance(message, Frame)  # a policy's runner starts on it at once
                    elif message.client == self._name:
                        self._answers[message.stream.partition("/")[0]], news = message, True
                if self.live.poll(now_ns) or news:
                    self.changed.notify_all()
                if self.holding and now_ns >= alive_due_ns:
                    alive_due_ns = now_ns + _ALIVE_NS
                    for arm in self._arms:
                        self.send(arm, "alive")

    def wait(self, condition: Callable[[], T], timeout_s: float) -> T:
        with self.changed:
            return self.changed.wait_for(condition, timeout_s)

    def send(self, arm: str, verb: Any, **fields: Any) -> int:
        with self.changed:
            now_ns = time.monotonic_ns()
            plan = ClientRequest(
                stream="client", capture_ns=now_ns, arrival_ns=now_ns, client=self._name, verb=verb, **fields
            )
            self._arms[arm].send(plan)
            return plan.sequence

    def ask(self, verb: str, fields: Mapping[str, Mapping[str, Any]], timeout_s: float) -> list[Problem]:
        """Send each arm its request. Returns the refusal of each that did not agree, or did not answer."""
        numbers = {arm: self.send(arm, verb, **each) for arm, each in fields.items()}

        def refusal(arm: str) -> Problem | None:
            answer = self._answers.get(arm)
            return answer.refusal if answer and answer.order == numbers[arm] else _SILENT

        self.wait(lambda: _SILENT not in map(refusal, numbers), timeout_s)
        return [msgspec.structs.replace(found, device=arm) for arm in numbers if (found := refusal(arm))]

    def answer(self, arm: str) -> Answer:
        """Its latest."""
        return self._answers[arm]

    def close(self) -> None:
        if not self._closing:
            self._closing = True
            self._thread.join()
            self._inbox.close()
            for publisher in self._arms.values():
                publisher.close()
