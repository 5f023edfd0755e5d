"""What an arm's messages mean, for a recording and for a bag alike. An unusable one raises ValueError."""

from collections.abc import Mapping, Sequence
from typing import Any

from recorder.device.driver import Extra
from recorder.device.targets import PartOrder, Waypoints
from recorder.model.chain import chain_of
from recorder.model.robot import Robot
from recorder.pose.jacobians import tool_motion
from recorder.ros import joints
from recorder.ros.fields import nanoseconds
from recorder.ros.options import RosArmOptions
from recorder.schema.actions import joint_columns

EFFORT = "joint_effort"
TARGETS_TO_JUDGE = 60  # fewer may each be far ahead of an arm that is sent from place to place
_FAR_RAD, _CLEARLY = 0.5, 3  # no position controller lags this far on average


def arm_extras(options: RosArmOptions, count: int) -> list[Extra]:
    """Drivers give a current as often as a torque here, so no unit is stated."""
    return [Extra(EFFORT, (count,), columns=joint_columns(count))] * options.effort


class ArmMessages:
    """Its state, its gripper's, and the targets of both. The time of each is left to the caller."""

    def __init__(self, name: str, options: RosArmOptions, robot: Robot | None) -> None:
        self.joints = options.joint_names(robot)
        self.order: Sequence[str] = options.target_order or self.joints  # of targets that have no names
        self._name, self._options, self._robot = name, options, robot
        self._chain = robot and chain_of(robot)
        self._gripper = options.gripper_joint or ""
        self.expect("joint", None)

    def expect(self, action: str, base_link: str | None) -> None:
        """The rig's keys of these names say what form a target takes."""
        self._action, self._frame = action, self._robot and (base_link or self._robot.links[0].name)

    def joint_state(self, message: Any) -> dict[str, Any]:
        values = {"joint": joints.measured(message, self.joints)}
        for name, key in (("joint_vel", "velocity"), (EFFORT, "effort")):
            try:
                if getattr(self._options, key):
                    values[name] = joints.measured(message, self.joints, key)
            except ValueError as error:
                raise ValueError(f"{error}. Set {key} = false") from error
        return values

    def state(self, message: Any) -> dict[str, Any]:
        """With the tool's pose, if a URDF gives that."""
        values = self.joint_state(message)
        if self._chain:
            values["eef_pose"] = self._chain.forward(joint := tuple(values["joint"]))
            if self._options.velocity:
                values["eef_pose_vel"] = tool_motion(self._chain.jacobian(joint), values["joint_vel"])
        return values

    def closedness(self, message: Any) -> float:
        return self._options.closedness(*joints.measured(message, [self._gripper]))

    def _by_name(self, numbers: Sequence[float]) -> dict[str, float]:
        """One number more than `order` has names for is a gripper's."""
        if len(numbers) not in (len(self.order), len(self.joints) + 1):
            raise ValueError(f"it has {len(numbers)} numbers, for {len(self.order)} joints")
        return dict(zip([*self.order, self._gripper], numbers, strict=False))

    def unnamed_target(self, message: Any) -> list[float] | None:
        """In the order of `joints`. None for a message that has names."""
        if (numbers := joints.unnamed_numbers(message)) is None:
            return None
        by_name = self._by_name(numbers)
        return [by_name[joint] for joint in self.joints]

    def target(self, message: Any) -> PartOrder:
        if hasattr(message, "pose") and self._action != "pose":
            raise ValueError('it is a pose. Set action = "pose", with a `urdf` and a `tool_link`')
        if self._frame and (pose := joints.pose_target(message, self._frame)):
            return self._order(0, [(0, pose)], message)
        names = self._options.action_joints[: len(self.joints)] or self.joints
        numbers = self.unnamed_target(message)
        points = [(0, numbers)] if numbers else joints.joint_targets(message, names)
        if self._chain and self._action == "pose":
            points = [(due_ns, list(self._chain.forward(tuple(joint)))) for due_ns, joint in points]
        return self._order(0, points, message)

    def gripper_target(self, message: Any) -> PartOrder:
        options, count = self._options, len(self.joints)
        is_apart = options.gripper_targets_topic != options.targets_topic
        try:
            if (numbers := joints.unnamed_numbers(message)) is None:
                points = joints.joint_targets(message, options.action_joints[count:] or [self._gripper])
            elif len(numbers) == (1 if is_apart else count + 1):
                points = [(0, numbers if is_apart else [self._by_name(numbers)[self._gripper]])]
            else:
                raise ValueError(f"none of its {len(numbers)} numbers is known to be the gripper's")
        except ValueError as error:
            fix = (
                "Set gripper_action_topic to the topic of the gripper's targets, or else to that of its state"
            )
            raise type(error)(f"{error}. {fix}") from error
        return self._order(1, [(at, [options.closedness(*own)]) for at, own in points], message)

    def _order(self, part: int, points: Waypoints, message: Any) -> PartOrder:
        start_ns = nanoseconds(message.header.stamp) if hasattr(message, "points") else 0
        stream = f"{self._name}/order"
        return PartOrder(
            stream=stream, capture_ns=0, arrival_ns=0, part=part, points=points, start_ns=start_ns
        )

    def misorder(self, targets: Sequence[Sequence[float]], states: Sequence[Mapping[str, Any]]) -> str | None:
        """Why these results of `unnamed_target` cannot be right, given the states beside them."""
        import numpy as np
        from scipy.optimize import linear_sum_assignment

        angles = np.array([state["joint"] for state in states])
        gaps = np.abs(np.array(targets)[:, :, None] - angles[:, None]).mean(axis=0)
        best = gaps[found := linear_sum_assignment(gaps)]
        if best.max() < _FAR_RAD and gaps.trace() > _CLEARLY * best.sum() + 1e-3:
            truly = {joint: self.joints[at] for joint, at in zip(self.joints, found[1], strict=True)}
            order = ", ".join(f'"{truly.get(joint, joint)}"' for joint in self.order)
            key = "target_order" if self._chain or self._options.target_order else "joints"
            return f"its numbers follow the joints in another order. Set {key} = [{order}]"
        if (worst := gaps.diagonal().max()) > _FAR_RAD:
            return (
                f"its numbers are {worst:.2g} from {self.joints[gaps.diagonal().argmax()]} on average, "
                "so they are not its positions. Choose another action_topic"
            )
        return None
