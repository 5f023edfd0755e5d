"""What ros2_control's controllers do with a command, and so which of them may be given one. No I/O."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from recorder.schema.problems import Problem

NUMBERS, TRAJECTORY = "std_msgs/msg/Float64MultiArray", "trajectory_msgs/msg/JointTrajectory"
GRIPPER_ACTIONS = ("control_msgs/action/GripperCommand", "control_msgs/action/ParallelGripperCommand")
_NAME_ANOTHER = "Name a position or a trajectory controller's topic."
_UNDER_WAY = (1, 2, 3)  # a GoalStatus that is accepted, executing or being cancelled
_SLACK_RAD, _BRAKING_S = 0.02, 0.05
_LEAP_RAD = 0.5  # a state this far from its target is wrong, or has wrapped round, and must not be followed
_SETTLED_NS, _STILL_RAD = 500_000_000, 0.005


@dataclass(frozen=True)
class Controller:
    """A node that subscribes to commands, with what its parameters and its manager say of it."""

    node: str
    type: str  # of its commands
    joints: Sequence[str] = ()
    interface: str = ""  # what a forward controller writes its numbers to
    state: str | None = None  # None if no controller manager lists it

    def fault(self, needed: Sequence[str], spare: str | None = None) -> Problem | None:
        """Why it must not be sent the positions of these joints. It may have the `spare` one as well."""
        if self.type not in (NUMBERS, TRAJECTORY):
            return Problem("controller", f"{self.node} takes a {self.type}.", _NAME_ANOTHER)
        if sorted(self.joints) not in (sorted(needed), sorted([*needed, spare or ""])):
            return Problem(
                "controller",
                f"{self.node} commands {', '.join(self.joints)}, and the rig has {', '.join(needed)}.",
                "Correct the rig's joints, or name another controller's topic.",
            )
        # A velocity controller takes the same message, and would run off at these numbers.
        if self.type == NUMBERS and self.interface != "position":
            return Problem(
                "controller",
                f"the interface_name of {self.node} is {self.interface or 'not set'}, so it may not take its "
                "numbers as positions.",
                _NAME_ANOTHER,
            )
        if self.state not in (None, "active"):
            fix = f"Run `ros2 control switch_controllers --activate {self.node.rpartition('/')[2]}`."
            return Problem("controller", f"{self.node} is {self.state}.", fix)
        return None


def state_in(listed: Any, node: str) -> str | None:
    """From a controller manager's answer to ListControllers."""
    return next((each.state for each in listed.controller if each.name == node.rpartition("/")[2]), None)


def is_under_way(statuses: Any) -> bool:
    """Of an action's GoalStatusArray."""
    return any(each.status in _UNDER_WAY for each in statuses.status_list)


def fill_gripper_goal(command: Any, joint: str, position: float, effort: float | None) -> None:
    """That of a ParallelGripperCommand is a JointState, and is rejected unless it has one position."""
    if hasattr(command, "max_effort"):
        command.position, command.max_effort = position, effort or 0.0
    else:
        command.name, command.position, command.effort = [joint], [position], [effort] if effort else []


class HeldTarget:
    """Controllers have no timeout and no stop, so an arm that we let go of holds what it was last sent."""

    def __init__(self, joints: Sequence[str], sag_rad: float) -> None:
        self.positions: dict[str, float] = {}  # empty once the arm may hold something else
        self._joints, self._near_rad = joints, sag_rad + _SLACK_RAD
        self._since_ns = 0
        self._rest: Sequence[float] = ()

    def stop(
        self, sent: Mapping[str, float], joint: Sequence[float], joint_vel: Sequence[float], now_ns: int
    ) -> Mapping[str, float]:
        """The last target, drawn back to where the arm can stop.

        The measured joints would not do, since they lie behind a moving arm and below a sagging one.
        """
        self.positions, self._since_ns, self._rest = dict(sent), now_ns, ()
        if _furthest(joint, map(sent.__getitem__, self._joints)) > _LEAP_RAD:
            return self.positions
        for name, at, speed in zip(self._joints, joint, joint_vel, strict=True):
            reach = self._near_rad + abs(speed) * _BRAKING_S
            self.positions[name] = min(max(sent[name], at - reach), at + reach)
        return self.positions

    def holding(self, joint: Sequence[float], grip_at: float, now_ns: int) -> Sequence[float]:
        """The target to go on from, if the arm and its gripper have stayed where it left them."""
        if not self.positions:
            return ()
        target = [self.positions[name] for name in self._joints]
        if now_ns - self._since_ns < _SETTLED_NS or not self._rest:
            self._rest = [*joint, grip_at]
        elif _furthest([*joint, grip_at], self._rest) > _STILL_RAD:
            self.positions = {}
            return ()
        return target if _furthest(joint, target) < self._near_rad else ()


def _furthest(these: Iterable[float], those: Iterable[float]) -> float:
    return max(abs(a - b) for a, b in zip(these, those, strict=True))
