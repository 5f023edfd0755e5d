"""One topic, read with no executor and no thread. The middleware's history is the only queue."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from recorder.device.driver import DeviceError, Finding
from recorder.ros import advice
from recorder.ros.arrivals import Arrivals, Received

if TYPE_CHECKING:
    from recorder_drivers.ros2.node import Node

DISCOVERY_S = 5.0
MOST_DEPTH = 400  # Fast DDS keeps no more of one topic unless it is configured to
_QUIET_NS = 250_000_000


class Subscription:
    """It follows the topic's publishers, which may come later, or come back with another quality of service.

    Use it from one thread. Past `depth` unread messages the oldest is lost, and is counted.
    """

    def __init__(
        self,
        node: "Node",
        topic: str,
        convert: Callable[[Any], Any],
        *,
        depth: int = MOST_DEPTH,
        least_age_ns: int = 0,  # a stamp that is younger when it is sent is not that of a measurement
        is_order: bool = False,  # it need only speak when its target changes, and may repeat a stamp
        is_latched: bool = False,  # what was published before we came is wanted too
    ) -> None:
        self.topic, self.type, self.is_reliable = topic, "", False
        self.arrivals = Arrivals(convert, least_age_ns=least_age_ns, is_order=is_order)
        self.publishers: list[Any] = []  # as last seen
        self.reader: Any = None  # rclpy's subscription, once the topic has a publisher
        self._node, self._depth, self._is_latched, self._is_order = node, depth, is_latched, is_order
        self._matched: tuple[str, bool, bool] | None = None
        self._look_ns = 0
        self._match()

    def take(self) -> Received | None:
        """The oldest unread message that can be used. It does not wait."""
        now_ns = time.monotonic_ns()
        for _ in range(self._depth if self.reader else 0):
            with self.reader.handle:
                taken = self.reader.handle.take_message(self.reader.msg_type, False)
            if taken is None:
                break
            if received := self.arrivals.add(taken[0], taken[1], now_ns):
                self._look_ns = now_ns + _QUIET_NS
                return received
            now_ns = time.monotonic_ns()
        if now_ns >= self._look_ns:
            self._match()
        return None

    def newest(self) -> Received | None:
        """The same, but it passes over all that have a successor."""
        newest = None
        for _ in range(self._depth):
            if not (received := self.take()):
                break
            newest = received
        return newest

    def read(self, timeout_s: float) -> Received | None:
        """As `take`, but it waits."""
        end_s = time.monotonic() + timeout_s
        while not (received := self.take()) and (left_s := end_s - time.monotonic()) > 0:
            self._node.wait([self], left_s)
        return received

    def first(self, timeout_s: float = DISCOVERY_S) -> Received:
        """For a driver's `open`. Raises a DeviceError that says why nothing came."""
        if received := self.read(timeout_s):
            self._match()
            return received
        raise self.why_silent()

    def why_silent(self) -> DeviceError:
        if not self.publishers:
            return self._node.absence(self.topic)
        return advice.silence(self.topic, self.arrivals, is_reliable=self.is_reliable)

    def facts(self) -> dict[str, Any]:
        return {"type": self.type, "reliable": self.is_reliable}

    def findings(self) -> list[Finding]:
        now_ns = time.monotonic_ns()
        found = list(advice.troubles(self.topic, self.arrivals, now_ns, is_reliable=self.is_reliable))
        if not (self.publishers or self._is_order):
            text = f"nobody publishes {self.topic}"
            found.append(Finding(f"absent {self.topic}", "warn", text, "Start its node."))
        return found

    def _match(self) -> None:
        """A reliable reader hears nothing from a best-effort writer, and a best-effort one loses pictures."""
        self._look_ns = time.monotonic_ns() + _QUIET_NS
        self.publishers = self._node.publishers(self.topic)
        self.arrivals.has_one_publisher = len(self.publishers) <= 1
        if not self.publishers:
            return
        qos, offers = self._node.qos, [each.qos_profile for each in self.publishers]
        reliability, durability = qos.ReliabilityPolicy, qos.DurabilityPolicy
        types = sorted(each.topic_type for each in self.publishers)
        self.type = self.type if self.type in types else types[0]
        self.is_reliable = all(each.reliability == reliability.RELIABLE for each in offers)
        wants_old = self._is_latched and all(each.durability == durability.TRANSIENT_LOCAL for each in offers)
        if self._matched == (wanted := (self.type, self.is_reliable, wants_old)):
            return
        profile = qos.QoSProfile(
            depth=self._depth,
            reliability=reliability.RELIABLE if self.is_reliable else reliability.BEST_EFFORT,
            durability=durability.TRANSIENT_LOCAL if wants_old else durability.VOLATILE,
        )
        kind = self._node.message_type(self.type)
        self.close()
        self.reader = self._node.rclpy_node.create_subscription(kind, self.topic, lambda _: None, profile)
        self._matched = wanted

    def close(self) -> None:
        if self.reader:
            self._node.rclpy_node.destroy_subscription(self.reader)
        self.reader = self._matched = None
