"""`ros2-arm`: joint states by name, and a ros2_control controller to command or another node to listen to."""

import math
import time
from collections import deque
from collections.abc import Sequence
from typing import Any

from recorder.device.driver import Arm, ArmState, Context, DeviceError, Extra, Finding, Gripper, SetupError
from recorder.device.targets import PartOrder
from recorder.ros.arm import EFFORT, ArmMessages, arm_extras
from recorder.ros.arrivals import Received
from recorder.ros.joints import OtherJoints, measured, names_in
from recorder.ros.options import RosArmOptions
from recorder_drivers.ros2.driving import Driving
from recorder_drivers.ros2.graph import Graph
from recorder_drivers.ros2.listening import Listening
from recorder_drivers.ros2.node import RosDriver
from recorder_drivers.ros2.subscription import MOST_DEPTH, Subscription

_DRIVEN_RATES_HZ = range(20, 1001)
_VELOCITY_NS = 20_000_000  # a shorter difference of positions is mostly noise


class RosGripper(Gripper):
    """Its arm's thread does all that touches ROS, and the gripper's thread only finds the results here."""

    def __init__(self, options: RosArmOptions) -> None:
        self.rate_hz, self._options = options.gripper_rate_hz or options.rate_hz, options
        self.at: float | None = None  # in its joint's own unit, like the goal
        self.goal: float | None = None
        self._position, self._fault, self._last_ns = 0.0, "", 0
        self._readings = deque[tuple[int, float]](maxlen=2 * MOST_DEPTH)

    def add(self, at: float, got: Received) -> None:
        try:
            self._position, self._fault, self.at = self._options.closedness(at), "", at
        except ValueError as error:
            self._fault = f"{error}; correct them"
            return
        self._last_ns = max(got.host_ns or got.sent_ns, self._last_ns + 1)
        self._readings.append((self._last_ns, self._position))

    def expect(self, by_ns: int) -> None:
        """The arm was measured at this time, so the gripper should have been too."""
        if by_ns - self._last_ns > max(0.25, 3 / self.rate_hz) * 1e9:
            self._fault = (
                self._fault or f"{self._options.gripper_joint} gives no usable state; check its node"
            )

    def open(self) -> None:
        pass

    def activate(self) -> None:
        self.goal = None

    def read(self) -> float:
        if self._fault:
            raise DeviceError(self._fault)
        return self._position

    def readings(self) -> Sequence[tuple[int, float]]:
        return [self._readings.popleft() for _ in range(len(self._readings))]

    def move(self, position: float) -> None:
        opened, closed = self._options.gripper_open, self._options.gripper_closed
        assert opened is not None and closed is not None
        self.goal = opened + (closed - opened) * position

    def close(self) -> None:
        pass


class RosArm(RosDriver, Arm):
    """With no command_topic, it only listens."""

    options_type = RosArmOptions
    options: RosArmOptions
    has_wrench = False

    def __init__(self, options: RosArmOptions, context: Context) -> None:
        super().__init__(options, context)
        try:
            self._messages = ArmMessages(context.name, options, context.robot)
        except ValueError as error:
            raise SetupError(f"{error}.") from error
        if not options.targets_topic:
            raise SetupError(
                "it needs a command_topic to be driven, or an action_topic on which another node drives it.",
                fix="For an arm that is guided by hand, the action_topic is its own topic.",
            )
        if options.command_topic and options.rate_hz not in _DRIVEN_RATES_HZ:
            raise SetupError("an arm with a command_topic needs a rate_hz from 20 to 1000.")
        if not context.robot:
            self.joint_limits_rad = [(-math.tau, math.tau)] * len(self._messages.joints)
        self.only_listens, self.has_velocity = not options.command_topic, options.velocity
        self.sag_rad = options.sag_rad
        self._gripper = RosGripper(options) if options.gripper_joint else None
        self._graph: Graph | None = None
        self._driving: Driving | None = None
        self._listening: Listening | None = None
        self._hand: Subscription | None = None
        self._state, self._measured_ns = ArmState(), 0
        self._path = deque[tuple[int, Sequence[float]]](maxlen=MOST_DEPTH)

    def extras(self) -> Sequence[Extra]:
        return arm_extras(self.options, len(self._messages.joints))

    def gripper(self) -> RosGripper | None:
        return self._gripper

    def open(self) -> dict[str, Any]:
        options, node = self.options, self.join()
        self._stream = node.subscribe(options.topic, self._convert)
        state, grip_at = (first := self._stream.first()).value
        if state.stop:
            raise DeviceError(f"{state.stop}.")
        if self._gripper:
            if grip_at is None:
                names = [str(options.gripper_joint)]
                self._hand = node.subscribe(
                    options.gripper_topic or options.topic, lambda m: measured(m, names)[0]
                )
                grip_at = (first := self._hand.first()).value
            self._gripper.add(grip_at, first)
            self._gripper.read()
        self._graph = Graph(node)
        if self.only_listens:
            self._listening = Listening(node, self._graph, options, self._messages)
        else:
            nodes_file = self.context.runtime_dir / f"{self.context.name}.nodes"
            self._driving = Driving(self._graph, options, self._messages.joints, nodes_file)
        self.read_all()
        return node.facts() | {"joints": list(self._messages.joints)}

    def _convert(self, message: Any) -> tuple[ArmState, float | None]:
        """One that cannot be used is passed on as NaN with its cause, so that it stops the arm at once."""
        gripper, grip_at = self.options.gripper_joint, None
        try:
            values = self._messages.joint_state(message)
            if gripper and not (self._hand or self.options.gripper_topic) and gripper in names_in(message):
                grip_at = measured(message, [gripper])[0]
        except OtherJoints:
            raise
        except ValueError as error:
            unknown = [math.nan] * len(self._messages.joints)
            stop = f"{self.options.topic} cannot be used, as {error}"
            return ArmState(joint=unknown, joint_vel=unknown, stop=stop), None
        extras = {EFFORT: values[EFFORT]} if EFFORT in values else {}
        return ArmState(joint=values["joint"], joint_vel=values.get("joint_vel", ()), extras=extras), grip_at

    def read(self) -> ArmState | None:
        return states[-1] if (states := self.read_all()) else None

    def read_all(self) -> list[ArmState]:
        states: list[ArmState] = []
        while len(states) < MOST_DEPTH and (got := self._stream.take()):
            states.append(self._state_of(got))
        if self._gripper:
            for _ in range(MOST_DEPTH):
                if not (self._hand and (got := self._hand.take())):
                    break
                self._gripper.add(got.value, got)
            self._gripper.expect(self._measured_ns)
            if self.only_listens:
                self._gripper.read()
        return states

    def _state_of(self, got: Received) -> ArmState:
        state: ArmState = got.value[0]
        state.device_ns, state.host_ns = got.device_ns, got.host_ns
        state.number = got.number if got.is_counted else None
        self._state, at_ns, driving = state, got.host_ns or got.sent_ns, self._driving
        if not state.stop:
            self._measured_ns = at_ns
            state.joint_vel = state.joint_vel or self._velocity(state.joint, at_ns)
        if self._gripper and got.value[1] is not None:
            self._gripper.add(got.value[1], got)
        if driving and driving.is_engaged:  # a later state must not hide the fault from the gate
            state.stop = driving.stop = driving.stop or state.stop
        if driving and not state.stop:
            grip_at = (self._gripper.at if self._gripper else None) or 0.0
            state.holding = driving.held.holding(state.joint, grip_at, time.monotonic_ns())
        return state

    def _velocity(self, joint: Sequence[float], at_ns: int) -> list[float]:
        path = self._path
        path.append((at_ns, joint))
        while len(path) > 2 and at_ns - path[1][0] >= _VELOCITY_NS:
            path.popleft()
        span_s = max(at_ns - path[0][0], _VELOCITY_NS) / 1e9
        return [(now - before) / span_s for now, before in zip(joint, path[0][1], strict=True)]

    def listen(self, action: str, base_link: str | None) -> None:
        self._messages.expect(action, base_link)

    def orders(self) -> Sequence[PartOrder]:
        assert self._listening
        state = self._state
        if not state.joint or state.stop:
            return ()
        return self._listening.orders({"joint": state.joint}, self._measured_ns - (state.device_ns or 0))

    def engage(self) -> None:
        assert self._driving
        self._driving.engage()

    def servo_joint(self, joint: Sequence[float]) -> None:
        assert self._driving
        gripper = self._gripper
        self._driving.send(joint, gripper.goal if gripper else None, gripper.at if gripper else None)

    def release(self) -> None:
        if self._driving:
            self._driving.release(self._state, self._measured_ns)

    def diagnose(self) -> Sequence[Finding]:
        findings = list(super().diagnose())
        try:
            if self._driving:
                findings.append(Finding("controller", "ok", f"{self._driving.confirm()} takes its positions"))
        except DeviceError as error:
            findings.append(Finding("controller", "fail", error.what, error.fix))
        return findings

    def close(self) -> None:
        graph, self._graph, self._driving, self._listening, self._hand = self._graph, None, None, None, None
        if graph:
            graph.close()
        RosDriver.close(self)
