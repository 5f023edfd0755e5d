"""The targets that another node gives an arm."""

import importlib
import time
from collections.abc import Mapping
from typing import Any

from recorder.device.driver import DeviceError
from recorder.device.targets import PartOrder
from recorder.ros.arm import TARGETS_TO_JUDGE, ArmMessages
from recorder.ros.controllers import NUMBERS
from recorder.ros.options import RosArmOptions
from recorder_drivers.ros2.graph import Graph
from recorder_drivers.ros2.node import Node
from recorder_drivers.ros2.subscription import DISCOVERY_S, MOST_DEPTH, Subscription

_LOOK_NS, _PATIENCE_NS = 50_000_000, 2_000_000_000
_MOST_PAIRS = 20 * TARGETS_TO_JUDGE


class Listening:
    """It raises DeviceError rather than let a take go on with actions that cannot be right."""

    def __init__(self, node: Node, graph: Graph, options: RosArmOptions, messages: ArmMessages) -> None:
        self._node, self._graph, self._messages = node, graph, messages
        self._unnamed: list[float] | None = None
        self._streams = [node.subscribe(str(options.action_topic), self._target, is_order=True)]
        if topic := options.gripper_targets_topic:
            self._streams.append(node.subscribe(topic, messages.gripper_target, is_order=True))
        for stream in self._streams:  # a teleop may say nothing until it is touched
            end_s = time.monotonic() + DISCOVERY_S
            while not stream.publishers:
                if time.monotonic() > end_s:
                    raise stream.why_silent()
                stream.read(0.05)
        self._unheard_ns: dict[Subscription, int] = dict.fromkeys(self._streams, 0)  # since it first failed
        self._pairs: list[tuple[list[float], Mapping[str, Any]]] = []
        self._look_ns = 0
        topic, is_unnamed = self._streams[0].topic, self._streams[0].type == NUMBERS
        self._controller = graph.until(lambda: graph.controller(topic)) if is_unnamed else None
        if controller := self._controller:
            if fault := controller.fault(messages.joints, options.gripper_joint):
                raise DeviceError(fault.what, fix=fault.fix)
            messages.order = controller.joints
            self._readers = graph.readers(topic, controller.node)
        else:
            importlib.import_module("scipy.optimize")  # or `misorder` would stall a take to do so

    def _target(self, message: Any) -> PartOrder:
        self._unnamed = self._messages.unnamed_target(message)
        return self._messages.target(message)

    def orders(self, state: Mapping[str, Any], stamp_to_host_ns: int) -> list[PartOrder]:
        """`state` is the arm's newest. A trajectory's start is on the clock of that state's stamp."""
        orders = []
        for stream in self._streams:
            for _ in range(MOST_DEPTH):
                if not (got := stream.take()):
                    break
                self._unheard_ns.pop(stream, None)
                orders.append(order := got.value)
                order.capture_ns = got.host_ns or got.sent_ns
                order.start_ns += stamp_to_host_ns * bool(order.start_ns)
        if (now_ns := time.monotonic_ns()) >= self._look_ns:
            self._look_ns = now_ns + _LOOK_NS
            self._check_publishers(now_ns)
            self._check_order(state)
        return orders

    def _check_publishers(self, now_ns: int) -> None:
        for stream in self._streams:
            if not stream.publishers:
                raise stream.why_silent()
            if stream in self._unheard_ns and stream.arrivals.why_unusable:
                self._unheard_ns[stream] = since_ns = self._unheard_ns[stream] or now_ns
                if now_ns - since_ns > _PATIENCE_NS:
                    raise stream.why_silent()

    def _check_order(self, state: Mapping[str, Any]) -> None:
        """Where no controller names the joints of unnamed numbers, the arm's motion must bear them out."""
        topic, target, self._unnamed = self._streams[0].topic, self._unnamed, None
        if self._controller:
            if self._graph.readers(topic, self._controller.node) - self._readers:
                raise DeviceError(f"{self._controller.node} has restarted, perhaps with other joints.")
        elif target and len(self._pairs) < _MOST_PAIRS:
            self._pairs.append((target, state))
            is_due = len(self._pairs) % TARGETS_TO_JUDGE == 0
            if is_due and (why := self._messages.misorder(*zip(*self._pairs, strict=True))):
                raise DeviceError(f"{topic} cannot be used, as {why}.")
