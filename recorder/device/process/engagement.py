"""Taking control of a device and giving it up. Enabling takes several ticks, and may fail at any of them."""

import math
from collections.abc import Callable

from recorder.bus.messages import MOVE_GRIPPER, Order
from recorder.device.driver import DeviceError
from recorder.device.process.arm_report import ArmReport
from recorder.device.process.bodies import ArmBody, Body
from recorder.device.process.lifeline import Lifeline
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
    """Activates any gripper, engages the device, and enables the gate from the first state after that."""

    def __init__(
        self, body: Body, pilot: Pilot, report: ArmReport, lifeline: Lifeline, clock_ns: Callable[[], int]
    ) -> None:
        self.order: Order | None = None  # the `enable` that is under way
        self._body, self._gripper, self._pilot, self._gate = body, body.gripper, pilot, pilot.gate
        self._report, self._lifeline, self._clock_ns = report, lifeline, clock_ns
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
            if gate.state == "enabled" and isinstance(self._body, ArmBody):
                self._warn_of_force_at_rest(self._body)

    def _engage(self) -> None:
        try:
            with self._lifeline.engaging():
                self._body.engage()
        except DeviceError as error:
            self.end(str(error))
        # Even after a failure, so that whatever was half done gets released.
        self._engaged_ns = self._clock_ns()
        self._gate.measured = None

    def _warn_of_force_at_rest(self, arm: ArmBody) -> None:
        gate = arm.gate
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
            self._body.release()
