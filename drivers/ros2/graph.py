"""Who takes an arm's commands and who else gives them. It asks through a node of its own, which it spins."""

import time
from collections.abc import Callable, Collection
from typing import Any

from recorder.device.driver import DeviceError
from recorder.ros.controllers import NUMBERS, Controller, state_in
from recorder_drivers.ros2.node import Node, import_ros

ANSWER_S = 2.0


def name_of(endpoint: Any) -> str:
    return f"{endpoint.node_namespace.rstrip('/')}/{endpoint.node_name}"


def interface(name: str) -> Any:
    """From a name such as rcl_interfaces/srv/GetParameters."""
    module, _, kind = name.rpartition("/")
    return getattr(import_ros(module.replace("/", ".")), kind)


class Graph:
    """Spinning the driver's first node would take the messages of its subscriptions."""

    def __init__(self, node: Node) -> None:
        self.rclpy_node, self.qos = node.new_rclpy_node(f"{node.rclpy_node.get_name()}_commands"), node.qos
        self.name: str = self.rclpy_node.get_fully_qualified_name()
        self._executor = import_ros("rclpy.executors").SingleThreadedExecutor(context=self.rclpy_node.context)
        self._executor.add_node(self.rclpy_node)
        self._clients: dict[str, Any] = {}

    def spin(self, timeout_s: float = 0.0) -> None:
        self._executor.spin_once(timeout_s)

    def until(self, condition: Callable[[], Any], timeout_s: float = ANSWER_S) -> Any:
        """The condition's value, as soon as it is true or the time is up."""
        end_s = time.monotonic() + timeout_s
        while not (value := condition()) and time.monotonic() < end_s:
            self.spin(0.005)
        return value

    def client(self, service: str, kind: str) -> Any:
        if service not in self._clients:
            self._clients[service] = self.rclpy_node.create_client(interface(kind), service)
        return self._clients[service]

    def call(self, client: Any, **request: Any) -> Any:
        if self.until(client.service_is_ready):
            future = client.call_async(client.srv_type.Request(**request))
            if self.until(future.done):
                return future.result()
            client.remove_pending_request(future)
        raise DeviceError(f"{client.srv_name} does not answer.", fix="Check its node, and try again.")

    def _parameter(self, node: str, name: str) -> Any:
        """One at a time, since a node that lacks one of several gives none."""
        client = self.client(f"{node}/get_parameters", "rcl_interfaces/srv/GetParameters")
        return next(iter(self.call(client, names=[name]).values), None)

    def manager_of(self, node: str) -> Any:
        """The client that lists it, if it has a controller manager, which shares its namespace."""
        for service, kinds in self.rclpy_node.get_service_names_and_types():
            if service.endswith("/list_controllers") and service.rsplit("/", 2)[0] == node.rpartition("/")[0]:
                return self.client(service, kinds[0])
        return None

    def controller(self, topic: str) -> Controller | None:
        """The subscriber that names its `joints`. Others, such as a bag's recorder, only look on."""
        services = dict(self.rclpy_node.get_service_names_and_types())
        readers = {
            name_of(each): each.topic_type for each in self.rclpy_node.get_subscriptions_info_by_topic(topic)
        }
        owner = topic.rpartition("/")[0]
        for node in [owner] if owner in readers else sorted(readers):
            joints = self._parameter(node, "joints") if f"{node}/get_parameters" in services else None
            if names := tuple(joints.string_array_value if joints else ()):
                written = self._parameter(node, "interface_name") if readers[node] == NUMBERS else None
                return Controller(node, readers[node], names, written.string_value if written else "")
        return None

    def state_of(self, node: str) -> str | None:
        return state_in(self.call(manager), node) if (manager := self.manager_of(node)) else None

    def readers(self, topic: str, node: str) -> set[bytes]:
        """A node that has restarted has another id, and perhaps other joints."""
        found = self.rclpy_node.get_subscriptions_info_by_topic(topic)
        return {bytes(each.endpoint_gid) for each in found if name_of(each) == node}

    def writers(self, topic: str, but: Collection[str]) -> list[str]:
        found = map(name_of, self.rclpy_node.get_publishers_info_by_topic(topic))
        return sorted({*found} - {self.name, *but})

    def close(self) -> None:
        self._executor.shutdown(0)
        self.rclpy_node.destroy_node()
