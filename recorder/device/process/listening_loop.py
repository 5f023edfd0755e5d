"""The process of an arm that another program drives. It has no gate, since it commands nothing."""

import heapq
import itertools
import math
import time
from collections.abc import Callable

import msgspec

from recorder.bus.messages import Message
from recorder.bus.sockets import Publisher
from recorder.device.driver import Arm
from recorder.device.poses import ToolPoses
from recorder.device.process.lifeline import Lifeline
from recorder.device.process.values import state_sizes, state_values
from recorder.device.settings import HeardArmSettings, Launch, action_space
from recorder.device.state_clock import StateClock, gripper_sample
from recorder.device.targets import TargetsInForce

_PACKET_NS, _TICK_S = 15_000_000, 0.002
_REORDER_NS = 60_000_000  # a target may arrive this long after a state that is younger than it


def run_listener(arm: Arm, launch: Launch, lifeline: Lifeline) -> None:
    loop = ListeningLoop(arm, launch, lifeline.publisher, time.monotonic_ns)
    while not lifeline.stopping:
        end_ns = time.monotonic_ns() + _PACKET_NS
        while time.monotonic_ns() < end_ns:
            loop.tick()
            time.sleep(_TICK_S)
        lifeline.beat(time.monotonic_ns())
        lifeline.publisher.flush()


class ListeningLoop:
    """Publishes each state at once, and the target that was then in force a moment later."""

    def __init__(self, arm: Arm, launch: Launch, publisher: Publisher, clock_ns: Callable[[], int]) -> None:
        settings = msgspec.convert(launch.settings, HeardArmSettings)
        self._arm, self._name, self._out, self._clock_ns = arm, launch.name, publisher, clock_ns
        self._clock, self._poses = StateClock(launch.name, settings.latency_s), ToolPoses(arm, math.inf)
        self._sizes, self._extras = state_sizes(arm), {extra.name: extra for extra in arm.extras()}
        self._gripper, self._targets = (
            arm.gripper(),
            TargetsInForce(launch.name, action_space(arm, settings.action)),
        )
        self._waiting: list[tuple[int, int, Message]] = []
        self._numbers, self._done_ns = itertools.count(), 0
        self._wait_ns = _REORDER_NS + max(round(settings.latency_s * 1e9), 0)
        arm.listen(settings.action, settings.base_link)

    def tick(self) -> None:
        samples = []
        for state in self._arm.read_all():
            samples.append(sample := self._clock.sample(state, self._clock_ns()))
            sample.values = state_values(self._poses.complete(state), self._sizes, self._extras)
        for reading in (self._gripper and self._gripper.readings()) or ():
            samples.append(gripper_sample(self._name, *reading))
        for sample in samples:
            self._out.add(sample)
        usable = (s for s in samples if math.isfinite(sum(s.values.get("joint", ()))))
        for message in (*usable, *self._arm.orders()):
            heapq.heappush(self._waiting, (message.capture_ns, next(self._numbers), message))
        self._tell_targets(self._clock_ns() - self._wait_ns)

    def _tell_targets(self, until_ns: int) -> None:
        waiting = self._waiting
        while waiting and (at_ns := waiting[0][0]) <= until_ns:
            while waiting and waiting[0][0] == at_ns:
                self._targets.add(heapq.heappop(waiting)[2])
            self._done_ns = max(at_ns, self._done_ns + 1)
            if command := self._targets.command(self._done_ns):
                self._out.add(command)
