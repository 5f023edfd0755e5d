"""An arm's kinematics, for the commands that plan its motions."""

import weakref
from collections.abc import Sequence
from typing import Any

from recorder.child.calls import Callee
from recorder.device.process.lifeline import BLOCKING_CALL_S
from recorder.device.settings import Launch
from recorder.model.bundled import MODELS
from recorder.model.kinematics import Kinematics
from recorder.pose.jacobians import Jacobian
from recorder.rig.file import Device

_adopted: list[Kinematics] = []  # in the child


def kinematics_of(arm: Device, status: dict[str, Any]) -> Kinematics:
    """Those of the model that the running driver has found, which it cannot know before it has connected."""
    known = MODELS.get(status["controller"].get("model")) or MODELS.get(arm.description.kinematics or "")
    return known or _DriversOwn(arm)


class _DriversOwn(Kinematics):
    """They are the driver's code, so a process in its interpreter works them out. It opens no device."""

    def __init__(self, arm: Device) -> None:
        self._callee = Callee(arm.python)
        weakref.finalize(self, self._callee.close)
        self.joint_names = self._call("adopt", arm.launch(), list[str])

    def _call(self, function: str, argument: Any, returns: Any) -> Any:
        name = f"{__name__}:{function}"
        return self._callee.call(name, argument, returns=returns, timeout_s=BLOCKING_CALL_S)

    def forward(self, joint: Sequence[float]) -> Sequence[float]:
        return self._call("forward", joint, list[float])

    def jacobian(self, joint: Sequence[float]) -> Jacobian:
        return self._call("jacobian", joint, list[list[float]])


def adopt(launch: Launch) -> Sequence[str]:
    arm: Any = launch.driver()
    _adopted.append(arm.kinematic_model())
    return _adopted[0].joint_names


def forward(joint: list[float]) -> Sequence[float]:
    return _adopted[0].forward(joint)


def jacobian(joint: list[float]) -> Jacobian:
    return _adopted[0].jacobian(joint)
