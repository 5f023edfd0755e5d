"""Taking control of an arm and giving it up. Enabling takes several ticks, and may fail at any of them."""

import math
import signal
import time

from recorder.bus.messages import MOVE_GRIPPER, Order
from recorder.child import on_parent_death
from recorder.device.driver import Arm, DeviceError
from recorder.device.process.arm_report import ArmReport
from recorder.device.process.gripper_thread import GripperThread
from recorder.device.process.lifeline import Lifeline
from recorder.device.process.priority import at_normal_priority
from recorder.motion.pilot import Pilot
from recorder.schema.problems import Problem

_ENABLE_TIMEOUT_NS = 15_000_000_000
_FIRST_STATE_TIMEOUT_NS = 1_000_000_000
_FORCE_AT_REST_SHARE = 0.15  # of max_force_n
_MUST_MOVE = Problem(
    MOVE_GRIPPER,
    "its gripper must open and close to activate",
    "empty it, keep clear of it, and agree on the console or with `recorder enable` "
    "(a script adds --yes, and a program sets move_gripper)",
)


class Engagement:
    """Activates the gripper, engages the arm, and then enables the gate from the first state after that."""

    def __init__(
        self, arm: Arm, gripper: GripperThread | None, pilot: Pilot, report: ArmReport, lifeline: Lifeline
    ) -> None:
        self.order: Order | None = None  # the `enable` that is under way
        self._arm, self._gripper, self._pilot, self._gate = arm, gripper, pilot, pilot.gate
        self._report, self._lifeline = report, lifeline
        self._engaged_ns: int | None = None

    def refusal(self, now_ns: int) -> str | None:
        """Why an `enable` would be refused at once."""
        gripper_problem = self._gripper.problem if self._gripper else None
        return self._gate.refusal(now_ns) or gripper_problem or self._pilot.refusal(now_ns)

    def begin(self, order: Order, now_ns: int) -> None:
        if self._gate.state == "enabled":
            self._report.answer(order)
        elif self.order:
            self._report.answer(order, "it is already being enabled")
        elif refusal := self.refusal(now_ns):
            self._report.answer(order, refusal)
        else:
            self.release()  # a stop and an enable can arrive in one tick
            self.order = order
            if self._gripper:
                self._gripper.may_move = order.text == MOVE_GRIPPER
                self._gripper.goal, self._gripper.activating = None, True

    def go_on(self, now_ns: int) -> None:
        if self.order is None:
            return
        gate = self._gate
        if self._gripper and self._gripper.activating:
            if now_ns - self.order.capture_ns > _ENABLE_TIMEOUT_NS:
                self.end("the gripper did not activate; check its cable and power")
        elif self._gripper and self._gripper.must_move:
            self.end(_MUST_MOVE)
        elif self._engaged_ns is None:
            self._engage()
        elif gate.hazard(now_ns) is None or now_ns - self._engaged_ns > _FIRST_STATE_TIMEOUT_NS:
            self.end(self._pilot.refusal(now_ns) or gate.enable(now_ns) or "")
            if gate.state == "enabled":
                self._warn_of_force_at_rest()
                if self._pilot.leader:
                    self._pilot.leader.why = "the clutch has not taken hold"

    def _engage(self) -> None:
        self._lifeline.announce(busy=True)
        self._lifeline.publisher.flush()
        try:
            with at_normal_priority():
                self._arm.engage()
        except DeviceError as error:
            self.end(str(error))
        # Even after a failure, so that whatever was half done gets released.
        self._engaged_ns = time.monotonic_ns()
        self._gate.measured = None
        if kinematics := self._arm.kinematic_model():
            self._gate.use_geometry(kinematics, self._arm.joint_limits_rad)
        # A chance to stop the arm ourselves, ahead of its watchdog. SIGCONT wakes a stopped process too.
        on_parent_death(signal.SIGCONT)

    def _warn_of_force_at_rest(self) -> None:
        gate = self._gate
        force_n = math.hypot(*gate.measured.wrench[:3]) if gate.measured else 0.0
        if force_n > gate.limits.max_force_n * _FORCE_AT_REST_SHARE:
            text = f"it reads {force_n:.0f} N at rest; if the tool touches nothing, run `recorder zero`"
            self._pilot.events.append(("force_at_rest", text))

    def end(self, refusal: Problem | str) -> None:
        """Answer the `enable` that is under way, if there is one. No refusal means that it has succeeded."""
        if self.order:
            self._report.answer(self.order, refusal)
            self.order = None
            if self._gripper:  # an activation that has not begun must not outlive a stop
                self._gripper.may_move = False

    def release(self) -> None:
        if self._engaged_ns is not None:
            self._engaged_ns = None
            self._arm.release()
