"""The rig's `[headset]` table, and the devices that are its controllers."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Literal

import msgspec

from recorder.bus.headset import CONTROLLER_BUTTONS
from recorder.device.description import DriverDescription
from recorder.motion.buttons import LONG
from recorder.rig.text import RigError, nearest


class HeadsetSettings(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, frozen=True):
    link: Literal["usb", "wifi"] = "usb"
    host: str | None = None
    port: Annotated[int, msgspec.Meta(ge=0, le=65535)] | None = None

    def __post_init__(self) -> None:
        if self.link == "usb" and self.host is not None:
            raise ValueError('host is only for link = "wifi"; remove it, or set that')

    @property
    def address(self) -> str:
        """To listen on. `adb reverse` delivers a headset's calls to this machine's loopback."""
        return self.host or ("127.0.0.1" if self.link == "usb" else "0.0.0.0")


def check_hands(devices: Mapping[str, DriverDescription]) -> None:
    """One controller that drove two arms would move the one that nobody is watching."""
    taken: dict[str, str] = {}
    for name, described in devices.items():
        if (side := described.headset_hand) and taken.setdefault(side, name) != name:
            raise RigError(
                f"devices.{name}.hand: {taken[side]} is already the {side} controller. "
                'Give one hand = "left", and the other hand = "right".'
            )


def check_buttons(given: Iterable[str], where: str) -> None:
    """A stop on a button that a controller lacks would never come."""
    free = [name for name in CONTROLLER_BUTTONS if name != "grip"]
    for button in given:
        if button.removesuffix(LONG) not in free:
            raise RigError(
                f"{where}.buttons: a controller has no free button `{button}`. {nearest(button, free)}"
            )
