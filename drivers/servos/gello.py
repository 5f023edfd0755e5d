"""GELLO, a leader arm of Dynamixel servos, through ROBOTIS' SDK."""

import math
from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta

from recorder.device import Found, SetupError
from recorder.model.bundled import FR3
from recorder.model.ur import UR5E

from .bus import Bus, DynamixelBus
from .calibration import Posture
from .discovery import search
from .leader import Baud, LeaderOptions, ServoLeader

_ADAPTERS = ("usb-FTDI_USB__-__Serial_Converter", "usb-ROBOTIS_OpenRB")  # the U2D2, and the OpenRB-150
_SQUARE = math.pi / 2
_BENT = "the upper arm straight up, the forearm level and pointing ahead, the tool pointing straight down"
# By the number of joints. These are the poses in which GELLO's own software takes its offsets.
_POSTURES = {
    6: Posture(
        UR5E,
        (0, -_SQUARE, _SQUARE, -_SQUARE, -_SQUARE, 0),
        f"as a UR at (0, -90, 90, -90, -90, 0) degrees, with {_BENT}",
        snaps=True,
    ),
    7: Posture(
        FR3,
        (0, 0, 0, -_SQUARE, 0, _SQUARE, 0),
        f"as a Franka at (0, 0, 0, -90, 0, 90, 0) degrees, with {_BENT}",
        snaps=True,
    ),
}


class GelloOptions(LeaderOptions, kw_only=True, frozen=True):
    baud: Baud = 57_600
    joints: Annotated[int, Meta(ge=1, le=12)] = 6
    trigger: bool = True

    def __post_init__(self) -> None:
        self.check(self.joints, gripper=self.trigger)


class Gello(ServoLeader):
    options_type = GelloOptions
    options: GelloOptions
    bus_type, model = DynamixelBus, "GELLO"

    @property
    def ids(self) -> Sequence[int]:
        return range(1, self.options.joints + self.options.trigger + 1)

    def posture(self) -> Posture:
        if self.options.joints not in _POSTURES:
            fix = "Write its offsets_rad, signs and gripper_rad by hand, as docs/leaders.md says."
            raise SetupError("The routine knows the leaders of a UR (6 joints) and a Franka (7).", fix=fix)
        return _POSTURES[self.options.joints]

    @classmethod
    def discover(cls, host: str | None) -> list[Found]:
        def describe(bus: Bus) -> Found | None:
            servos = len(bus.present(range(1, 9)))
            options = {"port": bus.port.path, "baud": bus.port.baud, "joints": servos - 1}
            return (
                Found(f"GELLO leader of {servos} servos, the last taken as its trigger", options)
                if servos > 1
                else None
            )

        return search(DynamixelBus, _ADAPTERS, describe)
