"""Which arm or actuator each input device of a rig drives."""

from collections.abc import Mapping, Set

from recorder.device.description import DriverDescription
from recorder.motion.buttons import ARM_ACTIONS
from recorder.motion.gates.actuator import parts_steered
from recorder.motion.gates.gate import GoalForm
from recorder.rig.text import RigError, nearest

_NEEDS = {"twist": "a body's velocity", "joints": "joints", "pose": "a tool"}


def driven_by(
    name: str, stated: str | None, movers: Mapping[str, DriverDescription], actions: Set[str], *, steers: bool
) -> str | None:
    """Unless the rig says, it is the only arm, or with no arm the only actuator."""
    # A pedal that seemed to hold the whole rig, and held only its arm, would be a trap.
    is_ambiguous = "hold_to_move" in actions and not steers
    usual = [mover for mover in movers if movers[mover].kind == "arm" or is_ambiguous] or list(movers)
    needs_one = steers or not actions.isdisjoint(ARM_ACTIONS)
    if stated is None and len(usual) > 1 and needs_one:
        raise RigError(f"devices.{name}.arm: needed with several arms or actuators. {nearest('', movers)}")
    if stated is not None and stated not in movers:
        raise RigError(
            f"devices.{name}.arm: the rig has no arm or actuator `{stated}`. {nearest(stated, movers)}"
        )
    return stated or (usual[0] if len(usual) == 1 else None)


def steered_parts(name: str, form: GoalForm, mover: str, described: DriverDescription) -> list[str]:
    """What an input with goals of this form would move. An arm is moved as a whole."""
    if described.kind == "arm":
        if form == "joints" and described.kinematics is None:
            raise RigError(
                f"devices.{name}: {mover} cannot follow joints, as its driver has no kinematic_model."
            )
        return [mover]
    parts = [f"the {part.name} of {mover}" for part in parts_steered(described.parts, form)]
    has_gripper = described.parts.places != described.parts
    if not parts and not (has_gripper and form == "twist"):  # a puck's button can work that alone
        raise RigError(f"devices.{name}: it steers {_NEEDS[form]}, which {mover} lacks. Correct its `arm`.")
    return parts
