"""The keys that make a tracker a handheld gripper, which it is in a rig that has nothing for it to drive."""

from msgspec.structs import replace

from recorder.device.settings import TrackerSettings
from recorder.rig.text import RigError
from recorder.schema.world import ORIGIN

_SIMULATED_WIDTH_M = 0.085
_NEEDED = {
    "fingertips": "Give the pose of the point between its fingertips in the tracker's frame, with the axes "
    "of the arm's tool, as in fingertips = [0, 0, 0.15, 0, 0, 0]",
    "gripper_width_m": "Give the gap between its open fingers, or 0 if it has none",
}
_FOR_DRIVING = ("scale", "facing_deg", "locked_axes", "slow_factor")


def check_driving(settings: TrackerSettings, where: str) -> None:
    if stray := next((key for key in _NEEDED if getattr(settings, key) is not None), None):
        raise RigError(
            f"{where}.{stray}: is for a handheld gripper, whose rig has no arm or actuator. "
            "Remove it, or record with a rig file that has only the trackers, cameras and sensors."
        )


def handheld_settings(
    settings: TrackerSettings, mapping: object, where: str, *, simulated: bool
) -> TrackerSettings:
    usual = type(mapping)()
    if idle := next((key for key in _FOR_DRIVING if getattr(mapping, key) != getattr(usual, key)), None):
        raise RigError(f"{where}.{idle}: has no effect, since the rig has no arm to drive. Remove it.")
    defaults = {"fingertips": ORIGIN, "gripper_width_m": _SIMULATED_WIDTH_M}
    missing = [key for key in _NEEDED if getattr(settings, key) is None]
    if missing and not simulated:
        raise RigError(
            f"{where}.{missing[0]}: is needed, since a tracker with no arm is a handheld gripper. "
            f"{_NEEDED[missing[0]]}."
        )
    return replace(settings, **{key: defaults[key] for key in missing})
