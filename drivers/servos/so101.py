"""What an SO-101's leader and follower have in common: their servos, and the calibration kept in those."""

import math
from dataclasses import replace
from typing import NamedTuple

from recorder.device import DeviceError, Found, SetupError
from recorder.model.bundled import SO101

from .bus import RAD_A_TICK, FeetechBus
from .calibration import Posture
from .discovery import search
from .mounting import Mounting
from .port import adapters

IDS, JOINTS = range(1, 7), 5
LAST_TICK = 4095
# It is light, and its servos are slower to answer than an industrial arm's.
SAFETY_DEFAULTS = {
    "max_joint_speed_rad_s": 3.0,
    "max_joint_accel_rad_s2": 30.0,
    "max_turn_rad_s": 6.0,
    "max_lead_rad": 0.5,
}
POSTURE = Posture(
    SO101,
    (0.0,) * JOINTS,
    "the upper arm straight up, the forearm and the hand level and pointing ahead, the moving jaw on top",
    centred=4,
)
_ADAPTERS = ("usb-1a86_USB_Single_Serial",)  # the CH343 of the bus boards that come with the arm
_STS3215 = 777
_MODEL, _LIMITS, _PHASE, _HOMING = 3, 9, 18, 31  # addresses in a servo
_COUNTS_TURNS = 0x10  # of the phase
_HOMING_SIGN_BIT = 11


class Memory(NamedTuple):
    """The settings that one servo keeps through a power-off. They are never written here."""

    low: int  # the goals that it accepts, in ticks as it reports them
    high: int
    homing: int  # it reports its encoder less this
    mode: int  # 0 is position
    counts_turns: bool  # its count goes on below 0 and above LAST_TICK, where no goal can follow


def read_memories(bus: FeetechBus) -> list[Memory]:
    for servo, reply in zip(IDS, bus.insist(IDS, _MODEL, 2), strict=True):
        if (model := bus.number(reply.data)) != _STS3215:
            raise SetupError(
                f"Servo {servo} on {bus.port.path} is model {model}, not an STS3215.", fix="Correct `port`."
            )
    limits, settings = bus.insist(IDS, _LIMITS, 4), bus.insist(IDS, _HOMING, 3)
    phases = bus.insist(IDS, _PHASE, 1)
    return [
        Memory(
            bus.number(ends.data[:2]),
            bus.number(ends.data[2:]),
            bus.number(rest.data[:2], _HOMING_SIGN_BIT),
            rest.data[2],
            bool(phase.data[0] & _COUNTS_TURNS),
        )
        for ends, rest, phase in zip(limits, settings, phases, strict=True)
    ]


def mounting_of(options: Mounting, memories: list[Memory]) -> Mounting:
    """The rig's calibration, or else the one that LeRobot left in the servos. It is empty with neither.

    The rig's offsets are those of the bare encoders, so they stay true if a servo's homing is changed.
    """
    *joints, wrist, gripper = memories
    if options.signs or any(
        (each.low, each.high) == (0, LAST_TICK) or each.low >= each.high for each in (*joints, gripper)
    ):
        return options
    halves_rad = [(each.high - each.low) / 2 * RAD_A_TICK for each in (*joints, wrist)]
    return Mounting(
        offsets_rad=tuple(
            ((each.low + each.high) / 2 + each.homing) * RAD_A_TICK % math.tau for each in (*joints, wrist)
        ),
        signs=(1, 1, 1, 1, 1),
        ranges_rad=tuple((-half, half) for half in halves_rad),
        gripper_rad=(
            (gripper.high + gripper.homing) * RAD_A_TICK,
            (gripper.low + gripper.homing) * RAD_A_TICK,
        ),
    )


def find_arms() -> list[Found]:
    """Leaders and followers alike. `pairing` tells them apart."""

    def describe(bus: FeetechBus) -> Found:
        try:
            read_memories(bus)
        except DeviceError as error:
            return Found("A Feetech bus", {"port": bus.port.path}, error.what, fix=error.fix)
        return Found("SO-101", {"port": bus.port.path, "baud": bus.port.baud})

    found = search(FeetechBus, _ADAPTERS, describe)
    arms = [each for each in found if not each.problem]
    if len(arms) == 1 and (others := set(adapters(*_ADAPTERS)) - {arms[0].options["port"]}):
        # Or else a pair's leader would pass for a lone follower.
        problem = f"No SO-101 answers on {min(others)}, so this one may be a leader or a follower."
        fix = "Switch the other arm on, or unplug its adapter."
        return [each if each.problem else replace(each, problem=problem, fix=fix) for each in found]
    return found
