"""The force sensor in an arm's process: its offset, and the order that sets it."""

import math
from collections.abc import Sequence

from recorder.bus.messages import Order
from recorder.device.driver import Arm, ArmState
from recorder.motion.force import ForceFilter, Zeroing, without_offset


class ForceSensor:
    """Zeroing is done here and not on the controller, so it works for every arm and the offset is known."""

    def __init__(self, arm: Arm, offset: Sequence[float]) -> None:
        self.offset = offset
        self.filter = ForceFilter(1 / arm.options.rate_hz)
        self._arm = arm
        self._zeroing: Zeroing | None = None
        self._orders: list[Order] = []

    def read(self, state: ArmState, wrench: Sequence[float]) -> Sequence[float]:
        """The state's wrench, less the offset."""
        if not (self._zeroing or any(self.offset)) or not math.isfinite(sum(state.joint) + sum(state.pose)):
            return wrench
        # The flange's rotation, where it is known, does not depend on which tool is active.
        kinematics = self._arm.kinematic_model()
        flange = (kinematics.forward(state.joint) if kinematics else state.pose)[3:]
        if self._zeroing:
            self._zeroing.add(wrench, flange, state.pose_vel, state.stop)
        return without_offset(wrench, self.offset, flange)

    def begin_zeroing(self, order: Order, now_ns: int) -> None:
        self._zeroing = self._zeroing or Zeroing(now_ns)
        self._orders.append(order)

    def tend(self, now_ns: int) -> list[tuple[Order, str | None]]:
        """The orders that can now be answered, each with its refusal."""
        if not (zeroing := self._zeroing) or now_ns < zeroing.end_ns:
            return []
        self.offset = self.offset if zeroing.refusal else zeroing.offset
        orders, self._zeroing, self._orders = self._orders, None, []
        return [(order, zeroing.refusal) for order in orders]
