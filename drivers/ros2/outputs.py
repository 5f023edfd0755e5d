"""The ways in which a target reaches a controller. Nothing is sent until `send` is called."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from recorder.device.driver import DeviceError
from recorder.ros.controllers import (
    GRIPPER_ACTIONS,
    NUMBERS,
    Controller,
    fill_gripper_goal,
    is_under_way,
    state_in,
)
from recorder.schema.problems import Problem
from recorder_drivers.ros2.graph import ANSWER_S, Graph, interface
from recorder_drivers.ros2.node import import_ros

_ASK_EVERY_S = 0.5


class TopicOutput:
    """A forward position controller or a trajectory controller.

    `ours` are the nodes of this driver's earlier processes, which stay in the graph a while after a kill.
    """

    def __init__(self, graph: Graph, topic: str, ours: Collection[str]) -> None:
        self._graph, self._ours = graph, ours
        self.topic: str = graph.rclpy_node.resolve_topic_name(topic)
        self.controller = Controller("", "")
        self._publisher: Any = None
        self._goals: Any = None
        self._readers: set[bytes] = set()
        self._has_goal = False
        self._counts = (0, 0)
        self._manager: Any = None
        self._question: Any = None
        self._asked_s = 0.0

    def confirm(self, needed: Sequence[str], spare: str | None = None) -> None:
        """Ask the controller what it would do with a command. Raises DeviceError if it must not get one."""
        graph = self._graph
        if not (controller := graph.until(lambda: graph.controller(self.topic))):
            raise DeviceError(
                f"no subscriber of {self.topic} has a `joints` parameter, so the order of the joints "
                "cannot be confirmed.",
                fix="Load the controller, or correct the topic.",
            )
        self.controller = replace(controller, state=graph.state_of(controller.node))
        self._readers = graph.readers(self.topic, controller.node)
        if fault := self.controller.fault(needed, spare) or self._rival():
            raise DeviceError(fault.what, fix=fault.fix)

    def connect(self) -> None:
        """After `confirm`. The publisher stays until the next, so that the last target is still delivered."""
        graph, node, qos, kind = self._graph, self._graph.rclpy_node, self._graph.qos, self.controller.type
        self.close()
        self._manager = graph.manager_of(self.controller.node)
        self._publisher = node.create_publisher(interface(kind), self.topic, qos.QoSProfile(depth=1))
        self._message = self._publisher.msg_type()
        if kind != NUMBERS:
            # With no stamp and no time to get there, the point holds at once, on any clock.
            # Any other would be approached from the measured joints, anew with each message.
            self._message.joint_names = list(self.controller.joints)
            self._message.points = [interface(f"{kind}Point")()]
            self._watch_goals(f"{self.controller.node}/follow_joint_trajectory/_action/status")
        if not graph.until(self._publisher.get_subscription_count):
            raise DeviceError(
                f"{self.controller.node} does not connect.", fix="Check its quality of service."
            )
        if trouble := self.trouble():
            raise DeviceError(trouble)

    def _watch_goals(self, topic: str) -> None:
        """MoveIt commands through an action, and is no publisher of the topic."""
        graph, heard = self._graph, list[bool]()

        def hear(statuses: Any) -> None:
            self._has_goal, heard[:] = is_under_way(statuses), [True]

        kind = interface("action_msgs/msg/GoalStatusArray")
        profile = graph.qos.qos_profile_action_status_default
        self._goals = graph.rclpy_node.create_subscription(kind, topic, hear, profile)
        if graph.rclpy_node.count_publishers(topic):
            graph.until(lambda: heard, 0.3)  # one that has never had a goal says nothing

    def _rival(self) -> Problem | None:
        if others := self._graph.writers(self.topic, self._ours):
            return Problem("controller", f"{others[0]} also publishes {self.topic}.", "Stop that node.")
        return None

    def has_news(self) -> bool:
        """Whether a node has come or gone. It is quick enough to ask before each target."""
        before, node = self._counts, self._graph.rclpy_node
        self._counts = node.count_publishers(self.topic), node.count_subscribers(self.topic)
        return self._counts != before

    def trouble(self) -> str | None:
        """Why it must be sent nothing more."""
        node = self.controller.node
        if not (readers := self._graph.readers(self.topic, node)) or readers - self._readers:
            return f"{node} has stopped or restarted"
        if self._has_goal:
            return f"another node has given {node} a goal; let it finish, or cancel it"
        if self._question and self._question.done():
            state, self._question = state_in(self._question.result(), node), None
            if state not in (None, "active"):
                return f"{node} has become {state}"
        if self._manager and not self._question and time.monotonic() > self._asked_s + _ASK_EVERY_S:
            self._question = self._manager.call_async(self._manager.srv_type.Request())
            self._asked_s = time.monotonic()
        return str(rival) if (rival := self._rival()) else None

    def send(self, positions: Mapping[str, float]) -> None:
        numbers = [float(positions[joint]) for joint in self.controller.joints]
        if self.controller.type == NUMBERS:
            self._message.data = numbers
        else:
            self._message.points[0].positions = numbers
        self._publisher.publish(self._message)

    def close(self) -> None:
        if self._publisher:
            self._graph.rclpy_node.destroy_publisher(self._publisher)
        if self._goals:
            self._graph.rclpy_node.destroy_subscription(self._goals)
        self._publisher = self._goals = self._question = None
        self._has_goal = False


class ActionOutput:
    """A gripper's action. A new goal replaces the last, and none is sent until the last has been answered."""

    def __init__(self, graph: Graph, name: str, kind: str, effort: float | None) -> None:
        self._graph, self.topic, self._effort, self._type = graph, name, effort, interface(kind)
        self._client = import_ros("rclpy.action").ActionClient(graph.rclpy_node, self._type, name)
        self._sent: Mapping[str, float] = {}
        self._answer: Any = None
        self._sent_s = 0.0

    def confirm(self, needed: Sequence[str]) -> None:
        if not self._graph.until(self._client.server_is_ready):
            raise DeviceError(
                f"nobody serves the action {self.topic}.", fix="Start the gripper's controller."
            )

    def connect(self) -> None:
        self._sent, self._answer = {}, None

    def has_news(self) -> bool:
        return False

    def trouble(self) -> str | None:
        if self._answer and self._answer.done():
            return None if self._answer.result().accepted else f"{self.topic} rejected its goal"
        is_late = self._answer and time.monotonic() > self._sent_s + ANSWER_S
        return f"{self.topic} does not answer" if is_late else None

    def send(self, positions: Mapping[str, float]) -> None:
        if positions != self._sent and (not self._answer or self._answer.done()):
            goal, [(joint, position)] = self._type.Goal(), positions.items()
            fill_gripper_goal(goal.command, joint, position, self._effort)
            self._answer, self._sent, self._sent_s = (
                self._client.send_goal_async(goal),
                positions,
                time.monotonic(),
            )


def gripper_output(
    graph: Graph, name: str, ours: Collection[str], effort: float | None
) -> TopicOutput | ActionOutput:
    node, name = graph.rclpy_node, graph.rclpy_node.resolve_topic_name(name)

    def kinds() -> list[str]:
        return list(dict(import_ros("rclpy.action").get_action_names_and_types(node)).get(name, ()))

    if not graph.until(lambda: kinds() or node.count_subscribers(name)):
        raise DeviceError(
            f"nobody takes commands on {name}.", fix="Load the gripper's controller, or correct the name."
        )
    if not (served := kinds()):
        return TopicOutput(graph, name, ours)
    if served[0] not in GRIPPER_ACTIONS:
        raise DeviceError(f"{name} is a {served[0]}.", fix="Name a gripper's action or a controller's topic.")
    return ActionOutput(graph, name, served[0], effort)
