"""Commanding an arm's controllers, from `enable` until it is stopped."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from recorder.device.driver import ArmState, DeviceError
from recorder.ros.controllers import HeldTarget
from recorder.ros.options import RosArmOptions
from recorder_drivers.ros2.graph import Graph
from recorder_drivers.ros2.outputs import ActionOutput, TopicOutput, gripper_output

_TEND_NS, _FRESH_NS = 50_000_000, 100_000_000
_NODES_REMEMBERED = 16


class Driving:
    """Once it has a `stop` it sends nothing more, since the arm may then be another node's."""

    def __init__(self, graph: Graph, options: RosArmOptions, joints: Sequence[str], nodes_file: Path) -> None:
        self.is_engaged = False
        self.stop: str | None = None
        self.held = HeldTarget(joints, options.sag_rad)
        self._graph, self._options, self._joints = graph, options, joints
        self._ours = nodes_file.read_text().split()[-_NODES_REMEMBERED:] if nodes_file.exists() else []
        nodes_file.write_text("\n".join([*self._ours, graph.name]))
        self._arm = TopicOutput(graph, str(options.command_topic), self._ours)
        self._hand: TopicOutput | ActionOutput | None = None
        self._sent: Mapping[str, float] = {}
        self._grip: float | None = None  # the last position that the gripper was sent, in its joint's unit
        self._tend_ns = 0

    @property
    def _outputs(self) -> list[TopicOutput | ActionOutput]:
        return [self._arm, self._hand] if self._hand else [self._arm]

    def confirm(self) -> str:
        """Raises DeviceError, or names the controller. It creates no publisher."""
        options, gripper = self._options, self._options.gripper_joint
        self._arm.confirm(self._joints, None if options.gripper_command_topic else gripper)
        if gripper and (name := options.gripper_command_topic):
            self._hand = self._hand or gripper_output(
                self._graph, name, self._ours, options.gripper_max_effort
            )
            self._hand.confirm([gripper])
        elif gripper and gripper not in self._arm.controller.joints:
            raise DeviceError(
                f"{self._arm.controller.node} lacks {gripper}.", fix="Give the arm a gripper_command_topic."
            )
        return self._arm.controller.node

    def engage(self) -> None:
        self.confirm()
        for output in self._outputs:
            output.connect()
        # A gripper that shares the controller must keep its grasp, which lies past where it is measured.
        self._grip = self.held.positions.get(self._options.gripper_joint or "")
        self.is_engaged, self.stop, self._sent = True, None, {}

    def send(self, joint: Sequence[float], grip_goal: float | None, grip_at: float | None) -> None:
        """The gripper's goal is None until something asks for one."""
        now_ns, gripper = time.monotonic_ns(), self._options.gripper_joint
        if (is_due := now_ns >= self._tend_ns) | any([output.has_news() for output in self._outputs]):
            self._tend_ns = now_ns + _TEND_NS
            self._graph.spin()
            self._look()
        if self.stop:
            return
        positions = dict(zip(self._joints, joint, strict=True))
        if gripper and self._hand and grip_goal is not None and (is_due or grip_goal != self._grip):
            self._hand.send({gripper: grip_goal})
        self._grip = next((each for each in (grip_goal, self._grip, grip_at) if each is not None), None)
        if gripper and not self._hand and self._grip is not None:
            positions[gripper] = self._grip
        self._arm.send(positions)
        self._sent, self.held.positions = positions, {}

    def _look(self) -> None:
        self.stop = self.stop or next(filter(None, (output.trouble() for output in self._outputs)), None)

    def release(self, state: ArmState, measured_ns: int) -> None:
        """Without a fresh state there is nothing to draw the target back to, and the last one stands."""
        if not self.is_engaged:
            return
        self.is_engaged, now_ns = False, time.monotonic_ns()
        self._look()
        if self.stop or state.stop or now_ns - measured_ns > _FRESH_NS:
            self.held.positions = {}
        elif self._sent:
            self._arm.send(self.held.stop(self._sent, state.joint, state.joint_vel, now_ns))
        self.stop = None
