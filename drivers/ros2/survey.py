"""What `recorder init --ros2` and `install-service` ask of ROS. Each runs in a child process."""

import os
import time

from recorder.device.driver import SetupError
from recorder.ros.draft import Topic, draft_rig, rate_hz
from recorder_drivers.ros2.node import Node, import_ros
from recorder_drivers.ros2.subscription import DISCOVERY_S, Subscription

_LONGEST_S, _LOOK_S = 15.0, 0.2
_ENOUGH = 60
_KEPT_BYTES = 4096
_UNWANTED = ("PointCloud2", "Packet")  # they can be no device, and a subscriber sets their nodes to work


def variable_names() -> list[str]:
    """Of this process. It raises SetupError if ROS cannot be imported, and joins no network."""
    import_ros("rclpy.node")
    return list(os.environ)


def survey() -> tuple[list[str], str]:
    """A line for each topic, and the `[devices]` tables to start from. It only listens."""
    node = Node("init")
    try:
        heard = _listen(node)
        if not heard:
            raise node.absence("any topic")
    finally:
        node.close()
    width = max(len(each.name) for each in heard)
    lines = [f"{each.name:{width}}  {each.type}, {each.summary()}" for each in heard]
    return lines, draft_rig([Topic(each.name, each.type, each.messages, each.times_ns) for each in heard])


def _listen(node: Node) -> list["_Heard"]:
    """Nodes are found one by one, and nothing says when the last has been. So each new topic buys time."""
    heard: dict[str, _Heard] = {}
    start_s = news_s = look_s = time.monotonic()
    while (now_s := time.monotonic()) < min(news_s + DISCOVERY_S, start_s + _LONGEST_S):
        if now_s >= look_s:
            for name in node.topics():
                # An action's own topics are hidden.
                if name not in heard and "/_" not in name and (publishers := node.publishers(name)):
                    heard[name], news_s = _Heard(node, name, publishers[0].topic_type), now_s
            look_s = time.monotonic() + _LOOK_S
        node.wait([each.stream for each in heard.values() if each.stream], _LOOK_S)
        for each in heard.values():
            each.take()
    return [heard[name] for name in sorted(heard)]


class _Heard:
    """One topic's first messages."""

    def __init__(self, node: Node, name: str, kind: str) -> None:
        self.name, self.type, self.messages, self.times_ns = name, kind, list[object](), list[int]()
        self.stream: Subscription | None = None
        self._silence = "not listened to"
        if not kind.endswith(_UNWANTED):
            try:
                self.stream = node.subscribe(name, lambda message: message, depth=_ENOUGH, is_order=True)
                self._silence = "silent"
            except SetupError:
                self._silence = "whose package is not sourced"

    def take(self) -> None:
        if self.stream and (got := self.stream.take()):
            self.times_ns.append(got.device_ns or got.sent_ns)
            data = getattr(got.value, "data", ())
            if not self.messages or not hasattr(data, "__len__") or len(data) < _KEPT_BYTES:
                self.messages.append(got.value)
            if len(self.times_ns) == _ENOUGH:
                self.stream.close()
                self.stream = None

    def summary(self) -> str:
        hz = rate_hz(self.times_ns)
        return f"at {hz:.4g} Hz" if hz else "one message" if self.messages else self._silence
