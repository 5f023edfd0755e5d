"""An arm's kinematics, for the commands that plan its motions."""

import weakref
from collections.abc import Sequence
from typing import Any

from recorder.child.calls import Callee
from recorder.device.process.lifeline import BLOCKING_CALL_S
from recorder.device.settings import Launch
from recorder.model.bundled import MODELS
from recorder.model.chain import chain_of
from recorder.model.kinematics import Kinematics
from recorder.pose.jacobians import Jacobian
from recorder.rig.file import Device
from recorder.schema.actions import model_name

_adopted: list[Kinematics] = []  # in the child


def kinematics_of(arm: Device, status: dict[str, Any]) -> Kinematics:
    """Those of the model that the running driver has found, which it cannot know before it has connected."""
    if robot := arm.description.own_robot:
        return chain_of(robot)
    known = MODELS.get(model_name(status)) or MODELS.get(arm.description.kinematics or "")
    return known or _DriversOwn(arm)


class _DriversOwn(Kinematics):
    """No links in a row move as they do, so a process in the driver's interpreter works them out."""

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
