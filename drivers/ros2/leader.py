"""`ros2-leader`: a leader arm whose joint states are on a topic."""

import time
from typing import Any

from recorder.device.driver import Leader, LeaderReport, Options
from recorder.ros.joints import measured
from recorder_drivers.ros2.node import RosDriver

_STALE_NS = 100_000_000  # the hand has moved on since a reading that was held up for this long


class RosLeaderOptions(Options, kw_only=True, frozen=True):
    topic: str
    joints: tuple[str, ...]  # in the order of the follower's
    gripper_joint: str | None = None
    gripper_open: float | None = None
    gripper_closed: float | None = None

    def __post_init__(self) -> None:
        if not self.joints or len({*self.joints, self.gripper_joint}) <= len(self.joints):
            raise ValueError("joints must name each joint once, and leave out the gripper_joint")
        ends = {self.gripper_open, self.gripper_closed} - {None}
        if len(ends) != 2 * bool(self.gripper_joint):
            raise ValueError(
                "a gripper_joint goes with gripper_open and gripper_closed, two of its positions"
            )

    def report(self, message: Any) -> LeaderReport:
        """Raises ValueError."""
        joint = measured(message, self.joints)
        if not self.gripper_joint:
            return LeaderReport(joint)
        assert self.gripper_open is not None and self.gripper_closed is not None
        travel = measured(message, [self.gripper_joint])[0] - self.gripper_open
        return LeaderReport(joint, travel / (self.gripper_closed - self.gripper_open))


class RosLeader(RosDriver, Leader):
    """Only the newest message counts, and one that is late, repeated or unusable is silence."""

    options_type = RosLeaderOptions
    options: RosLeaderOptions

    def open(self) -> dict[str, Any]:
        node = self.join()
        self._stream = node.subscribe(self.options.topic, self.options.report)
        self._stream.first()
        return node.facts()

    def read(self, timeout_s: float) -> LeaderReport | None:
        got = self._stream.read(timeout_s)
        got = got and (self._stream.newest() or got)
        if not got or time.monotonic_ns() - got.sent_ns > _STALE_NS:
            return None
        return LeaderReport(got.value.joint, got.value.gripper, device_ns=got.device_ns)
