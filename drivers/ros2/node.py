"""The node of one driver, and what all the ROS 2 drivers do with it."""

import importlib
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from recorder.device.driver import DeviceError, Driver, Finding, SetupError
from recorder.ros import advice
from recorder_drivers.ros2.subscription import DISCOVERY_S, Subscription

_LONGEST_WAIT_S = 0.05  # a wait does not see a publisher that is new


def import_ros(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except (ImportError, OSError) as error:
        raise SetupError(
            f"{sys.executable} cannot import {module} ({error}).",
            fix="Source ROS 2 and your workspace, and use a Python of the version that ROS was built for. "
            "For a device, do both in the script that its `python` names, as `recorder init --ros2` does.",
        ) from error


class Node:
    """It has no signal handler, log file, service or publisher, and nothing spins it."""

    def __init__(self, name: str) -> None:
        self.qos = import_ros("rclpy.qos")
        self._library = import_ros("rclpy.impl.implementation_singleton").rclpy_implementation
        self.subscriptions: list[Subscription] = []
        self._context = import_ros("rclpy.context").Context()
        try:
            self._context.init([], initialize_logging=False)
            self.rclpy_node = self.new_rclpy_node(f"recorder_{name.replace('-', '_')}_{os.getpid()}")
        except RuntimeError as error:
            fix = "Check ROS_DOMAIN_ID, RMW_IMPLEMENTATION and the middleware's configuration."
            raise DeviceError(f"ROS 2 cannot start ({error}).", fix=fix) from error
        self.domain: int = self._context.get_domain_id()
        self.middleware: str = import_ros("rclpy.utilities").get_rmw_implementation_identifier()
        self._discovered_s = time.monotonic() + DISCOVERY_S
        self._wait_sets: dict[int, Any] = {}  # by their size

    def new_rclpy_node(self, name: str) -> Any:
        no_service = import_ros("rclpy.parameter").Parameter("start_type_description_service", value=False)
        node = import_ros("rclpy.node").Node(
            name,
            context=self._context,
            enable_rosout=False,
            start_parameter_services=False,
            parameter_overrides=[no_service],
        )
        for publisher in list(node.publishers):  # that of /parameter_events
            node.destroy_publisher(publisher)
        return node

    def subscribe(self, topic: str, convert: Callable[[Any], Any], **how: Any) -> Subscription:
        try:
            topic = self.rclpy_node.resolve_topic_name(topic)
        except (RuntimeError, ValueError) as error:
            raise SetupError(f"{topic!r} is no topic's name.", fix="See `ros2 topic list`.") from error
        self.subscriptions.append(subscription := Subscription(self, topic, convert, **how))
        return subscription

    def wait(self, subscriptions: Sequence[Subscription], timeout_s: float) -> None:
        """Until one of them has a message, or sooner. An executor would cost more than the message does."""
        readers, timeout_s = [s.reader for s in subscriptions if s.reader], min(timeout_s, _LONGEST_WAIT_S)
        if not (count := len(readers)):
            time.sleep(timeout_s)
            return
        if count not in self._wait_sets:
            self._wait_sets[count] = self._library.WaitSet(count, 0, 0, 0, 0, 0, self._context.handle)
        (wait_set := self._wait_sets[count]).clear_entities()
        for reader in readers:
            wait_set.add_subscription(reader.handle)
        wait_set.wait(round(timeout_s * 1e9))

    def await_discovery(self) -> None:
        """Nothing tells when every other node is known. Reading meanwhile keeps the queues from filling."""
        while time.monotonic() < self._discovered_s:
            if not any([each.take() for each in self.subscriptions]):
                self.wait(self.subscriptions, _LONGEST_WAIT_S)

    def publishers(self, topic: str) -> list[Any]:
        return list(self.rclpy_node.get_publishers_info_by_topic(topic))

    def topics(self) -> list[str]:
        """Those that have a publisher, less those that every node has."""
        names = {name for name, _ in self.rclpy_node.get_topic_names_and_types()}
        return sorted(filter(self.rclpy_node.count_publishers, names - {"/rosout", "/parameter_events"}))

    @staticmethod
    def message_type(name: str) -> Any:
        """From a name such as sensor_msgs/msg/Image."""
        found = re.fullmatch(r"(\w+)/msg/(\w+)", name)
        if not (found and (kind := getattr(import_ros(f"{found[1]}.msg"), found[2], None))):
            raise SetupError(f"{name} is no type of message here.", fix="Source the workspace that has it.")
        return kind

    def absence(self, what: str) -> DeviceError:
        domains = advice.domains_in(Path("/proc/net/udp").read_text())
        return advice.absence(what, self.topics(), self.domain, domains)

    def judge_qos(self, subscription: Subscription) -> Iterator[Finding]:
        """Ours follows the publishers'. Another node's that does not gets nothing, and shows no error."""
        topic, qos = subscription.topic, self.qos
        publishers = self.publishers(topic)
        for reader in self.rclpy_node.get_subscriptions_info_by_topic(topic):
            for writer in publishers:
                verdict, why = qos.qos_check_compatible(writer.qos_profile, reader.qos_profile)
                if verdict == qos.QoSCompatibility.ERROR:
                    why = why.removeprefix("ERROR: ").rstrip(";")
                    text = f"{reader.node_name} gets nothing from {writer.node_name} on {topic}: {why}"
                    yield Finding("qos", "warn", text, "Give the two the same quality of service.")
        if subscription.is_reliable:
            yield Finding("qos", "ok", f"{topic} is reliable, in ROS domain {self.domain}")
        elif lossy := [p for p in publishers if p.qos_profile.reliability != qos.ReliabilityPolicy.RELIABLE]:
            text = f"{lossy[0].node_name} publishes {topic} as best effort, so what is lost is not sent again"
            yield Finding("qos", "warn", text, "Set that publisher's reliability to reliable.")

    def facts(self) -> dict[str, Any]:
        """For a driver's `open` to return."""
        topics = {each.topic: each.facts() for each in self.subscriptions}
        return {"ros": {"domain": self.domain, "middleware": self.middleware, "topics": topics}}

    def close(self) -> None:
        self._wait_sets.clear()
        self.rclpy_node.destroy_node()
        self._context.try_shutdown()


class RosDriver(Driver):
    """Comes before a driver's kind among its bases. Its `open` calls `join`."""

    node: Node | None = None

    def join(self) -> Node:
        self.close()
        self.node = Node(self.context.name)
        return self.node

    def close(self) -> None:
        node, self.node = self.node, None
        if node:
            node.close()

    def _subscriptions(self) -> list[Subscription]:
        return self.node.subscriptions if self.node else []

    def detail(self) -> dict[str, Any]:
        return {"topics": {each.topic: dict(each.arrivals.counts) for each in self._subscriptions()}}

    def live_findings(self) -> Sequence[Finding]:
        return [finding for each in self._subscriptions() for finding in each.findings()]

    def diagnose(self) -> Sequence[Finding]:
        if not (node := self.node):
            return []
        node.await_discovery()
        return [finding for each in node.subscriptions for finding in node.judge_qos(each)]
