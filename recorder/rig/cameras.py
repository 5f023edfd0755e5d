"""The camera keys that must agree with the rig's other devices."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from recorder.device.settings import CameraSettings
from recorder.rig.text import RigError, nearest


def mounted(
    settings: CameraSettings, arms: Sequence[str], handheld: Sequence[str], where: str
) -> CameraSettings:
    """A wrist camera's settings, whose extrinsics then say that they are in the tool's frame."""
    if (mount := settings.mount or "") not in (carriers := [*arms, *handheld]):
        fix = nearest(mount, carriers) if carriers else "Remove the key."
        raise RigError(f"{where}.mount: the rig has no {'tracker' if handheld else 'arm'} `{mount}`. {fix}")
    if settings.extrinsics and handheld:
        raise RigError(f"{where}.extrinsics: have no effect on a handheld gripper. Remove them.")
    if (extrinsics := settings.extrinsics) and extrinsics.view:
        raise RigError(
            f"{where}.extrinsics: were measured while the camera was fixed, and it now has a `mount`. "
            "Remove them, and run `recorder calibrate cameras --write` again."
        )
    return replace(settings, extrinsics=extrinsics and replace(extrinsics, frame="tool"))


def check_cable(cameras: Mapping[str, tuple[str, int]]) -> None:
    """By name, the role and the fps of each camera that has `sync`."""
    masters = [name for name, (role, _) in cameras.items() if role == "master"]
    for name, (_, fps) in cameras.items():
        if len(masters) != 1:
            raise RigError(
                f"devices.{name}.sync: a trigger cable has one master, and the rig has {len(masters)}. "
                'Give one camera sync = "master", and the others "follower".'
            )
        if fps != (master_fps := cameras[masters[0]][1]):
            raise RigError(f"devices.{name}.fps: a follower needs its master's rate. Set it to {master_fps}.")
